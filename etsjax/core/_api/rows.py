"""One series as a user gives it, as a block of one that starts where its model does."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from etsjax.core._api import checks
from etsjax.core._api.mixture import Mixture, ensemble_of
from etsjax.core._combine.ensemble import Kind, able_to_take
from etsjax.core._combine.filter import Pass, odd_in, restart, run_over
from etsjax.core._estimate.data import Data
from etsjax.core._model.arrays import BlockMask, Index, with_lane_axis
from etsjax.core._model.dates import Calendar, Timing
from etsjax.core._model.names import Model
from etsjax.core._model.types import Params


class Rows(NamedTuple):
    data: Data  # NaN where missing, and past the end
    length: Index  # the rows in use
    places: Int[Array, "time"] | None  # where each of the user's rows went, if any moved
    ahead: Timing | None = None  # of the steps after the rows in use
    future: Int[Array, "h"] | None = None  # where each of the user's future steps is among those


def on_calendar(model: Model, calendar: Calendar | None, params: object = None) -> Model:
    """The model as it is for these dates, and as these parameters were fitted."""
    checks.check_model(model)
    if isinstance(calendar, Calendar):
        model = model.on(calendar.periods, calendar.days_per_step, calendar.holidays is not None)
    elif calendar is not None:
        raise ValueError(
            f"calendar must come from etsjax.calendar, not be a {type(calendar).__name__}"
        )
    elif model.dated or model.holidays:
        raise ValueError(f"this {model} was fitted to dates, so it needs calendar=")
    return model.by_search() if isinstance(params, Mixture) and params.grid is None else model


def rows_of(
    model: Model,
    y: Float[ArrayLike, "time"],
    length: Int[ArrayLike, ""] | None,
    regressors: Float[ArrayLike, "time columns"] | None,
    weights: Float[ArrayLike, "time"] | None = None,
    calendar: Calendar | None = None,
    h: int = 0,
) -> Rows:
    y, seen, length = checks.observed(y, length)
    if regressors is not None:
        regressors = checks.regressors_of(regressors, len(y), y.dtype, "regressors")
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
    clock, steps = steps[first] - steps[0], steps - steps[first]
    reach, size = lax.cummax(steps), len(y) + spare
    fresh = (jnp.diff(reach, prepend=reach[0] - 1) > 0) & (steps >= 0)
    targets = jnp.where(fresh, steps, size + h + spare)

    def spread(part: Shaped[Array, "given ..."], rows: int) -> Float[Array, "rows ..."]:
        blank = jnp.full((rows, *part.shape[1:]), jnp.nan, y.dtype)
        return blank.at[targets[: len(part)]].set(part.astype(y.dtype), mode="drop")

    used = jnp.where(length > 0, reach[length - 1] + 1, 0).astype(jnp.int32)
    data = jax.tree.map(lambda part: spread(part, size), data)
    timing = Timing((clock + jnp.arange(size + h + spare)).astype(y.dtype))
    if calendar is not None:
        known = jax.tree.map(
            lambda part: jnp.asarray(part)[: len(y) + h],
            (calendar.days, calendar.holidays, calendar.closed),
        )
        days, *marks = jax.tree.map(lambda part: spread(part, len(timing.steps)), known)
        timing = Timing(
            timing.steps, lax.cummax(jnp.nan_to_num(days, nan=-jnp.inf)).clip(known[0][0]), *marks
        )
    data = data._replace(timing=jax.tree.map(lambda part: part[:size], timing))
    ahead = jax.tree.map(lambda part: lax.dynamic_slice_in_dim(part, used, h + spare), timing)
    future = (
        (lax.dynamic_slice_in_dim(steps, length, h) - used).clip(0, h + spare - 1)
        if spare
        else None
    )
    return Rows(with_lane_axis(data), used, steps[: len(y)], with_lane_axis(ahead), future)


def _spare_steps(calendar: Calendar) -> int:
    """Those that a change of the clocks may skip."""
    return (
        round(1 / (24 * calendar.days_per_step)) if calendar.days_per_step <= 1 / 24 + 1e-9 else 0
    )


def filtered(model: Model, params: Params | Mixture, rows: Rows, ahead: int = 0) -> Pass:
    """Run over the rows. Parameters that vary over time have `ahead` more values than there are."""
    y, regressors = rows.data.y, rows.data.regressors
    ensemble = ensemble_of(model, params, y.dtype, len(y) + ahead)
    checks.check_columns(ensemble, regressors, "regressors")
    if ensemble.grid is not None:
        fitted, timing = ensemble.grid.profiles.holidays, rows.data.timing
        given = 0 if timing is None or timing.holidays is None else timing.holidays.shape[1]
        if fitted is not None and len(fitted) != given:
            raise ValueError(
                f"the parameters have {len(fitted)} holidays and the calendar has {given}: "
                "make it with the holidays= of the fit"
            )
    odd: BlockMask | bool = False
    if model.combined:
        ensemble = restart(ensemble)
        odd = odd_in(ensemble, rows.data, model.first_period)
    if model.chooses:
        ensemble = able_to_take(ensemble, jnp.where(odd, jnp.nan, y), model.nonnegative is None)[0]
    return run_over(Kind.of(model), ensemble, rows.data, odd)
