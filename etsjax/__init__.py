"""Exponential smoothing (ETS) in JAX: fast, batched and differentiable."""

from etsjax import core, explore, stats
from etsjax._api import backtest, calendar, fit, forecast, from_core
from etsjax._methods import (
    Best,
    Croston,
    Deseasonalised,
    Drift,
    HoltWinters,
    Mean,
    MovingAverage,
    Naive,
    Regression,
    SeasonalNaive,
)
from etsjax._methods.ets import ETS
from etsjax._results.fit import Fit, load
from etsjax._results.forecast import Forecast
from etsjax._results.models import FitWarning
from etsjax._scores import scores
from etsjax._train import train

__all__ = [
    "ETS",
    "Best",
    "Croston",
    "Deseasonalised",
    "Drift",
    "Fit",
    "FitWarning",
    "Forecast",
    "HoltWinters",
    "Mean",
    "MovingAverage",
    "Naive",
    "Regression",
    "SeasonalNaive",
    "backtest",
    "calendar",
    "core",
    "explore",
    "fit",
    "forecast",
    "from_core",
    "load",
    "scores",
    "stats",
    "train",
]
