"""ETS in pure JAX. Functions take one series and work under `jit`, `vmap` and `grad`."""

from etsjax.core import losses
from etsjax.core._bijection import constrain, log_jacobian, unconstrain
from etsjax.core._filter import Filtered, admissible, filter, log_likelihood, update
from etsjax.core._fit import Fit, fit
from etsjax.core._forecast import Forecast, forecast, simulate
from etsjax.core._model import Model, Params, State
from etsjax.core._pooled import fit_pooled

__all__ = [
    "Filtered",
    "Fit",
    "Forecast",
    "Model",
    "Params",
    "State",
    "admissible",
    "constrain",
    "filter",
    "fit",
    "fit_pooled",
    "forecast",
    "log_jacobian",
    "log_likelihood",
    "losses",
    "simulate",
    "unconstrain",
    "update",
]
