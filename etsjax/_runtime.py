"""How work is run, as opposed to what is computed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Runtime:
    workers: int | None = None  # threads on a CPU; None is every core that the process may use
    dtype: str | None = None  # "float32" or "float64"; None is float64 except on a TPU
    progress: bool = True  # a bar on long work, where standard error is a terminal or notebook
