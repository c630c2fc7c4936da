"""ETS in pure JAX. Functions take one series and work under `jit`, `vmap` and `grad`."""

from etsjax.core import losses
from etsjax.core._api.bijection import constrain, log_jacobian, unconstrain
from etsjax.core._api.combined import Combination
from etsjax.core._api.filter import admissible, filter, log_likelihood, update
from etsjax.core._api.fit import Fit, fit
from etsjax.core._api.forecast import forecast, simulate
from etsjax.core._api.mixture import Mixture
from etsjax.core._api.pooled import fit_pooled
from etsjax.core._api.reconcile import reconcile
from etsjax.core._default.learned import pretrained
from etsjax.core._model.dates import Calendar
from etsjax.core._model.names import Model
from etsjax.core._model.types import Filtered, Params, State
from etsjax.core._predict.distributions import Forecast

__all__ = [
    "Calendar",
    "Combination",
    "Filtered",
    "Fit",
    "Forecast",
    "Mixture",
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
    "pretrained",
    "reconcile",
    "simulate",
    "unconstrain",
    "update",
]
