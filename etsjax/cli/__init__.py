"""The command line: `etsjax forecast`, `etsjax backtest` and `etsjax report`."""

from etsjax.cli._process import main, run

__all__ = ["main", "run"]
