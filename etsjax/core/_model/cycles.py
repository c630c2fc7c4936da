"""The recursion with several seasons, or with one whose period is fractional.

Their sum, or their product, is the season of the one `step`, and each then takes its own share γ of
that step's correction (Taylor, 2003). `State.season` is a tuple of tables. A whole period's is in
order of use. A fractional one's has about as many slots, and is read between two of them.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from etsjax.core._model.arrays import Index, Lanes, RowMask, Rows, last_observed, time_axis
from etsjax.core._model.recursion import Step, step
from etsjax.core._model.types import Form, Group, State, choose, present

Table: TypeAlias = Float[Array, "slots candidates series"]  # of one season


def tables_of(state: State) -> tuple[Table, ...]:
    """A cast, for the state of a model whose form has `periods`."""
    return cast(tuple, state.season)


def slots(period: float) -> int:
    return max(2, round(period))


def read(
    table: Table, period: float, steps: Int[Array, "time series"], elapsed: Lanes | float
) -> Rows:
    """A season's value at each of these steps, which count from the state that holds the table."""
    if not period % 1:
        return jnp.take_along_axis(table, (steps % len(table))[:, None], axis=0)
    below, share = _between(period, steps[:, None] + elapsed)
    low, high = (jnp.take_along_axis(table, (below + i) % len(table), axis=0) for i in (0, 1))
    return low + share * (high - low)


def _between(period: float, steps: Lanes) -> tuple[Int[Array, "..."], Lanes]:
    place = steps % period * (slots(period) / period)
    return jnp.floor(place).astype(jnp.int32), place - jnp.floor(place)


def combined(form: Form, parts: Sequence[Lanes]) -> Lanes:
    return choose(form.relative_season, math.prod(parts), sum(parts))


def run_cycles(group: Group, y: Rows, seen: RowMask) -> tuple[Step, State[Any]]:
    """Each row's `Step`, with a tuple of seasons, and the state after the last observed value."""
    form, periods, initial = group.form, group.form.periods, group.initial
    assert periods is not None
    elapsed, gammas = present(initial.elapsed), present(group.gammas)
    smoothing, reached = group.smoothing._replace(gamma=cast(Array, 1.0)), last_observed(seen)

    def due_at(tables: Sequence[Table], t: Index) -> tuple[Lanes, ...]:
        shares = [_shares(period, t + elapsed) for period in periods]
        return tuple(
            _row(table, t) if share is None else jnp.sum(table * share, axis=0)
            for table, share in zip(tables, shares, strict=True)
        )

    def advance(carry: tuple[State, Any], inputs: tuple[Array, ...]) -> tuple[Any, Step]:
        (state, due), (t, y, seen) = carry, inputs
        whole = combined(form, due)
        after = step(form, smoothing, State(state.level, state.slope, whole), y, seen)
        tables, values = [], []
        for table, period, own, gamma in zip(tables_of(state), periods, due, gammas, strict=True):
            change, share = gamma * (present(after.season) - whole), _shares(period, t + elapsed)
            if (relative := form.relative_season) is not False:
                change *= jnp.where(relative, own / jnp.where(relative, whole, 1), 1)
            values.append(own + change)
            tables.append(_row(table, t, own + change) if share is None else table + share * change)
        level = jnp.where(t < reached, after.level, state.level)
        slope = jnp.where(t < reached, after.slope, present(state.slope))
        # Reading the next seasons after the write lets XLA update the tables in place.
        moved = State(level, slope, tuple(tables)), due_at(tables, t + 1)
        return moved, after._replace(season=cast(Array, tuple(values)))

    rows = jnp.arange(len(y), dtype=jnp.int32), jnp.where(seen, y, 0), seen
    start = initial.replace(elapsed=None), due_at(tables_of(initial), jnp.int32(0))
    (state, _), steps = lax.scan(advance, start, rows)

    def turned(table: Table, period: float) -> Table:
        later = time_axis(len(table), 2) + reached.reshape(-1)
        return table if period % 1 else read(table, period, later, 0)

    tables = tuple(map(turned, tables_of(state), periods))
    return steps, State(state.level, state.slope, tables, elapsed + reached)


def _row(table: Table, t: Index, values: Lanes | None = None) -> Lanes:
    place = lax.rem(t, jnp.int32(len(table)))
    if values is None:
        return lax.dynamic_index_in_dim(table, place, keepdims=False, allow_negative_indices=False)
    return lax.dynamic_update_index_in_dim(table, values, place, 0, allow_negative_indices=False)


def _shares(period: float, steps: Lanes) -> Table | None:
    """How much of each slot a fractional season's value is."""
    if not period % 1:
        return None
    below, share = _between(period, steps)
    slot = time_axis(slots(period), below.ndim + 1)
    return (slot == below) * (1 - share) + (slot == (below + 1) % slots(period)) * share
