"""One series as a user gives it, as a block of one that starts where its model does."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from etsjax.core._api import checks
from etsjax.core._api.mixture import Mixture, ensemble_of
from etsjax.core._combine.demand import restarted
from etsjax.core._combine.ensemble import able_to_take
from etsjax.core._combine.outliers import odd_values
from etsjax.core._combine.predict import Kind, Pass, run_over
from etsjax.core._estimate.data import Data
from etsjax.core._model.arrays import Array, with_lane_axis
from etsjax.core._model.names import Model
from etsjax.core._model.types import Params


class Rows(NamedTuple):
    data: Data  # NaN where missing, and past the end
    length: Array  # the rows in use
    skipped: Array  # missing rows that were dropped from the front


def rows_of(
    model: Model, y: Array, length: Array, regressors: Array, weights: Array = None
) -> Rows:
    y, seen, length = checks.observed(y, length)
    if regressors is not None:
        regressors = checks.regressors_of(regressors, len(y), y.dtype, "regressors")
        seen &= (regressors == regressors).all(axis=1)
    if weights is not None:
        weights = jnp.asarray(weights, y.dtype)
        if weights.shape != y.shape:
            raise ValueError(f"weights must have the shape of y, {y.shape}, not {weights.shape}")
    data, skipped = Data(jnp.where(seen, y, jnp.nan), regressors, weights), jnp.int32(0)
    if model.skip_leading:
        skipped = jnp.argmax(seen).astype(jnp.int32)
        data = jax.tree.map(lambda part: jnp.roll(part, -skipped, axis=0), data)
    return Rows(with_lane_axis(data), length - skipped, skipped)


def filtered(model: Model, params: Params | Mixture, rows: Rows, ahead: int = 0) -> Pass:
    """Run over the rows. Parameters that vary over time have `ahead` more values than there are."""
    y, regressors = rows.data.y, rows.data.regressors
    ensemble = ensemble_of(model, params, y.dtype, len(y) + ahead)
    checks.check_columns(ensemble, regressors, "regressors")
    odd: Array = False
    if (demand := ensemble.demand) is not None:
        odd = odd_values(y, regressors, model.period)
        ensemble = ensemble._replace(demand=restarted(demand))
    if model.chooses:
        ensemble = able_to_take(ensemble, jnp.where(odd, jnp.nan, y), model.nonnegative is None)[0]
    return run_over(Kind.of(model), ensemble, y, regressors, odd)
