"""One series as a user gives it, as a block of one that starts where its model does."""

from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from etsjax.core._api import checks
from etsjax.core._api.mixture import Mixture, ensemble_of
from etsjax.core._estimate.data import Data
from etsjax.core._model.arrays import Columns, Index, OneMask, OneSeries, with_lane_axis
from etsjax.core._model.dates import Calendar
from etsjax.core._model.names import Model
from etsjax.core._model.types import Params
from etsjax.core._predict.filter import Pass, run_over


class Series(NamedTuple):
    """The arguments of a public function, as arrays of the right shapes."""

    y: OneSeries
    length: Index
    regressors: Columns | None
    future: Columns | None
    weights: OneSeries | None
    calendar: Calendar | None

    @property
    def seen(self) -> OneMask:
        """A row that lacks a regressor is missing too."""
        seen = ~jnp.isnan(self.y) & (jnp.arange(len(self.y)) < self.length)
        return seen if self.regressors is None else seen & ~jnp.isnan(self.regressors).any(axis=1)

    def clock(self, h: int) -> tuple[Int[Array, "time+h"], int]:
        """Each row's step on the local clock, and the most that a change of the clocks may skip."""
        count = len(self.y) + h
        if self.calendar is None:
            return jnp.arange(count), 0
        steps, hours = jnp.asarray(self.calendar.steps), 24 * self.calendar.days_per_step
        if len(steps) < count:
            raise ValueError(f"the calendar has {len(steps)} steps, but y and h need {count}")
        return steps[:count], round(1 / hours) if hours <= 1 + 24e-9 else 0


def series_of(
    model: Model,
    y: ArrayLike,
    length: ArrayLike | None,
    regressors: ArrayLike | None,
    calendar: Calendar | None = None,
    weights: ArrayLike | None = None,
) -> Series:
    checks.check_model(model)
    if not isinstance(calendar, Calendar | None):
        raise ValueError(
            f"calendar must come from etsjax.calendar, not be a {type(calendar).__name__}"
        )
    if calendar is not None and calendar.holidays is not None and not model.combined:
        raise ValueError(f"holidays need the default model; give {model} its own as regressors")
    y = checks.floating(y, "y")
    if y.ndim != 1 or y.size == 0:
        raise ValueError(
            f"y must be one series, of shape (time,), not {y.shape}; use jax.vmap for several"
        )
    if isinstance(length, Integral) and not 0 <= int(length) <= len(y):
        raise ValueError(f"length must be from 0 to {len(y)}, the size of y, not {length}")
    length = jnp.asarray(len(y) if length is None else length)
    if length.ndim or not jnp.issubdtype(length.dtype, jnp.integer):
        raise ValueError(f"length must be one integer, not {length.dtype}{list(length.shape)}")
    weights = None if weights is None else jnp.asarray(weights, y.dtype)
    if weights is not None and weights.shape != y.shape:
        raise ValueError(f"weights must have the shape of y, {y.shape}, not {weights.shape}")
    columns = _columns(regressors, len(y), y.dtype, "regressors")
    return Series(y, length.clip(0, len(y)).astype(jnp.int32), columns, None, weights, calendar)


def with_future(series: Series, regressors: ArrayLike | None, h: int) -> Series:
    past, future = series.regressors, _columns(regressors, h, series.y.dtype, "future_regressors")
    before, ahead = (0 if each is None else each.shape[1] for each in (past, future))
    if ahead != before:
        raise ValueError(f"future_regressors has {ahead} columns, but regressors has {before}")
    return series._replace(future=future)


def _columns(given: ArrayLike | None, rows: int, dtype: jnp.dtype, name: str) -> Columns | None:
    """One column may be given as a vector."""
    if given is None:
        return None
    given = jnp.asarray(given, dtype)
    if given.ndim not in (1, 2) or len(given) != rows:
        raise ValueError(f"{name} must have shape ({rows}, columns), not {given.shape}")
    return given.reshape(rows, -1)


class Rows(NamedTuple):
    data: Data  # NaN where missing, and past the end
    length: Index  # the rows in use
    places: Int[Array, "time"] | None = None  # where each of the user's rows went, if any moved
    # Where each of the user's future steps is on the local clock, if a change may skip some.
    future: Int[Array, "h"] | slice = slice(None)
    spare: int = 0  # the most that it may skip


def rows_of(model: Model, given: Series, h: int = 0) -> Rows:
    y, length, seen = given.y, given.length, given.seen
    data = Data(jnp.where(seen, y, jnp.nan), given.regressors, given.weights)
    if given.calendar is None and not model.skip_leading:
        return Rows(with_lane_axis(data), length)
    # Each row goes to its step on the local clock. Of a repeated hour, the first is kept.
    steps, spare = given.clock(h)
    steps -= steps[jnp.argmax(seen) if model.skip_leading else 0]
    reach, size = lax.cummax(steps), len(y) + spare
    fresh = (jnp.diff(reach, prepend=reach[0] - 1) > 0) & (steps >= 0)
    targets = jnp.where(fresh, steps, size)[: len(y)]

    def spread(part: Float[Array, "given ..."]) -> Float[Array, "rows ..."]:
        blank = jnp.full((size, *part.shape[1:]), jnp.nan, y.dtype)
        return blank.at[targets].set(part, mode="drop")

    used = jnp.where(length > 0, reach[length - 1] + 1, 0).astype(jnp.int32)
    rows = Rows(with_lane_axis(jax.tree.map(spread, data)), used, steps[: len(y)])
    future = (lax.dynamic_slice_in_dim(steps, length, h) - used).clip(0, h + spare - 1)
    return rows._replace(future=future, spare=spare) if spare else rows


def filtered(model: Model, params: Params | Mixture, rows: Rows, ahead: int = 0) -> Pass:
    """Run over the rows. Parameters that vary over time have `ahead` more values than there are."""
    y, regressors = rows.data.y, rows.data.regressors
    ensemble = ensemble_of(model, params, y.dtype, len(y) + ahead)
    checks.check_columns(ensemble, regressors)
    if model.chooses:
        ensemble = ensemble.able_to_take(y)[0]
    return run_over(ensemble, y, regressors)
