"""The recursion with several seasons, or with one whose period is fractional.

Their sum, or their product, is the season of the one `step`, and each then takes its own share γ of
that step's correction (Taylor, 2003). `State.season` is a tuple of tables. A whole period's is in
order of use. A fractional one's has about as many slots, and is read between two of them.
"""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any, TypeAlias, cast

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from etsjax.core._model.arrays import Index, Lanes, RowInts, Rows, row, time_axis, with_row
from etsjax.core._model.recursion import Step, step
from etsjax.core._model.types import Form, Group, State, choose, present

Table: TypeAlias = Float[Array, "slots *lanes"]  # of one season


def tables_of(state: State) -> tuple[Table, ...]:
    """A cast, for the state of a model whose form has `periods`."""
    return cast(tuple, state.season)


def slots(period: float) -> int:
    return max(2, round(period))


def read(table: Table, period: float, steps: RowInts, elapsed: Lanes | float) -> Rows:
    """A season's value at each of these steps, which count from the state that holds the table."""
    if not period % 1:
        return jnp.take_along_axis(table, steps % len(table), axis=0)
    below, share = _between(period, steps + elapsed)
    low, high = (jnp.take_along_axis(table, (below + i) % len(table), axis=0) for i in (0, 1))
    return low + share * (high - low)


def _between(period: float, steps: Lanes) -> tuple[Int[Array, "..."], Lanes]:
    place = steps % period * (slots(period) / period)
    return jnp.floor(place).astype(jnp.int32), place - jnp.floor(place)


def combined(form: Form, parts: Sequence[Lanes]) -> Lanes:
    return choose(form.relative_season, math.prod(parts), sum(parts))


def run_cycles(group: Group, y: Rows, seen: Array, reached: Array) -> tuple[Step, State[Any]]:
    """Each row's `Step`, with a tuple of seasons, and the state after `reached` rows."""
    form, periods, initial = group.form, present(group.form.periods), group.initial
    elapsed, gammas = present(initial.elapsed), present(group.gammas)
    smoothing = group.smoothing._replace(gamma=cast(Array, 1.0))

    def due(table: Table, period: float, t: Index) -> Lanes:
        if period % 1:
            return jnp.sum(table * _shares(period, t + elapsed), axis=0)
        return row(table, t % len(table))

    def changed(table: Table, period: float, t: Index, old: Lanes, new: Lanes) -> Table:
        if period % 1:
            return table + _shares(period, t + elapsed) * (new - old)
        return with_row(table, t % len(table), new)

    def advance(carry: Any, inputs: tuple[Array, ...]) -> tuple[Any, Step]:
        (level, slope, tables, parts), (t, y, seen) = carry, inputs
        whole = combined(form, parts)
        after = step(form, smoothing, State(level, slope, whole), y, seen)
        relative = form.relative_season
        changes = gammas * (present(after.season) - whole) / choose(relative, whole, 1)
        updated = [a + choose(relative, a, 1) * b for a, b in zip(parts, changes, strict=True)]
        tables = tuple(map(changed, tables, periods, repeat(t), parts, updated))
        level = jnp.where(t < reached, after.level, level)
        slope = jnp.where(t < reached, after.slope, slope)
        # Reading the next seasons after the write lets XLA update the tables in place.
        parts = tuple(map(due, tables, periods, repeat(t + 1)))
        return (level, slope, tables, parts), after._replace(season=cast(Array, tuple(updated)))

    rows = jnp.arange(len(y), dtype=jnp.int32), jnp.where(seen, y, 0), seen
    first = tuple(map(due, tables_of(initial), periods, repeat(jnp.int32(0))))
    start = initial.level, initial.slope, tables_of(initial), first
    (level, slope, tables, _), steps = lax.scan(advance, start, rows)

    def turned(table: Table, period: float) -> Table:
        later = time_axis(len(table), table.ndim) + reached
        return table if period % 1 else read(table, period, later, 0)

    return steps, State(level, slope, tuple(map(turned, tables, periods)), elapsed + reached)


def _shares(period: float, steps: Lanes) -> Table:
    """How much of each slot a fractional season's value is."""
    below, share = _between(period, steps)
    slot = time_axis(slots(period), below.ndim + 1)
    return (slot == below) * (1 - share) + (slot == (below + 1) % slots(period)) * share
