"""ETS in pure JAX. Every function takes one series and works under `jit`, `vmap` and `grad`."""

from etsjax.core import losses
from etsjax.core._filter import Filtered, admissible, filter, log_likelihood, update
from etsjax.core._fit import Fit, fit
from etsjax.core._forecast import Forecast, forecast, simulate
from etsjax.core._model import Model, Params, State

__all__ = [
    "Filtered",
    "Fit",
    "Forecast",
    "Model",
    "Params",
    "State",
    "admissible",
    "filter",
    "fit",
    "forecast",
    "log_likelihood",
    "losses",
    "simulate",
    "update",
]
