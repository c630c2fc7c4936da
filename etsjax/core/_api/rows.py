"""One series as a user gives it, as a block of one that starts where its model does."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from etsjax.core._api import checks
from etsjax.core._api.combined import Series
from etsjax.core._api.mixture import Mixture, ensemble_of
from etsjax.core._estimate.data import Data
from etsjax.core._model.arrays import Index, OneSeries, with_lane_axis
from etsjax.core._model.dates import Calendar
from etsjax.core._model.names import Model
from etsjax.core._model.types import Params
from etsjax.core._predict.filter import Pass, run_over


class Rows(NamedTuple):
    data: Data  # NaN where missing, and past the end
    length: Index  # the rows in use
    places: Int[Array, "time"] | None  # where each of the user's rows went, if any moved
    # Where each of the user's future steps is on the local clock, if a change may skip some.
    future: Int[Array, "h"] | None = None
    spare: int = 0  # the most that it may skip


def rows_of(model: Model, given: Series, weights: OneSeries | None = None, h: int = 0) -> Rows:
    y, seen, length = checks.observed(given.y, given.length)
    calendar = given.calendar
    regressors = None
    if given.regressors is not None:
        regressors = checks.regressors_of(given.regressors, len(y), y.dtype, "regressors")
        seen &= (regressors == regressors).all(axis=1)
    if weights is not None:
        weights = jnp.asarray(weights, y.dtype)
        if weights.shape != y.shape:
            raise ValueError(f"weights must have the shape of y, {y.shape}, not {weights.shape}")
    data = Data(jnp.where(seen, y, jnp.nan), regressors, weights)
    if calendar is None and not model.skip_leading:
        return Rows(with_lane_axis(data), length, None)
    steps, spare = jnp.arange(len(y) + h), 0
    if calendar is not None:
        if len(calendar.steps) < len(y) + h:
            raise ValueError(
                f"the calendar has {len(calendar.steps)} steps, "
                f"but y and the horizon have {len(y) + h}"
            )
        steps, spare = jnp.asarray(calendar.steps)[: len(y) + h], _spare_steps(calendar)
    # Each row goes to its step on the local clock. Of a repeated hour, the first is kept.
    first = jnp.argmax(seen) if model.skip_leading else 0
    steps -= steps[first]
    reach, size = lax.cummax(steps), len(y) + spare
    fresh = (jnp.diff(reach, prepend=reach[0] - 1) > 0) & (steps >= 0)
    targets = jnp.where(fresh, steps, size)[: len(y)]

    def spread(part: Float[Array, "given ..."]) -> Float[Array, "rows ..."]:
        blank = jnp.full((size, *part.shape[1:]), jnp.nan, y.dtype)
        return blank.at[targets].set(part, mode="drop")

    used = jnp.where(length > 0, reach[length - 1] + 1, 0).astype(jnp.int32)
    future = None
    if spare:
        future = (lax.dynamic_slice_in_dim(steps, length, h) - used).clip(0, h + spare - 1)
    return Rows(with_lane_axis(jax.tree.map(spread, data)), used, steps[: len(y)], future, spare)


def _spare_steps(calendar: Calendar) -> int:
    """Those that a change of the clocks may skip."""
    hours = 24 * calendar.days_per_step
    return round(1 / hours) if hours <= 1 + 24e-9 else 0


def filtered(model: Model, params: Params | Mixture, rows: Rows, ahead: int = 0) -> Pass:
    """Run over the rows. Parameters that vary over time have `ahead` more values than there are."""
    y, regressors = rows.data.y, rows.data.regressors
    ensemble = ensemble_of(model, params, y.dtype, len(y) + ahead)
    checks.check_columns(ensemble, regressors, "regressors")
    if model.chooses:
        ensemble = ensemble.able_to_take(y)[0]
    return run_over(ensemble, y, regressors)
