"""Which models each series can take, and why it can take none."""

from enum import IntEnum
from typing import cast

import jax.numpy as jnp
from jaxtyping import Array

from etsjax.core._estimate.problem import Series
from etsjax.core._model.arrays import CandidateMask, PerCandidate, SeriesInts, time_axis
from etsjax.core._model.bounds import Bounds, free_parameters
from etsjax.core._model.cycles import slots
from etsjax.core._model.errors import parameter_count
from etsjax.core._model.types import Form
from etsjax.core._settings import MAX_FREE_SEASON


class Status(IntEnum):
    OK = 0
    NO_VALUES = 1
    NOT_POSITIVE = 2
    TOO_SHORT = 3
    NO_OPTIMUM = 4
    RUNS_AWAY = 5


def values_needed(
    form: Form, period: int | tuple[float, ...], bounds: Bounds, series: Series
) -> tuple[PerCandidate, PerCandidate]:
    """The fewest values to fit each model with, and to compare it by."""
    if isinstance(period, tuple):
        needed = (
            jnp.full(cast(Array, form.trended).shape, 2 * slots(max(period)), series.y.dtype)
            + 0 * series.unit
        )
        return needed, needed
    long, free = period > MAX_FREE_SEASON, free_parameters(form, period > 1, bounds)
    k = parameter_count(form, free, 0 if long else period - 1, series.columns)
    # A long season is an average over cycles, so it needs two.
    needed = jnp.maximum(k, 2 * period * long)
    level_alone = ~form.trended & (period == 1) & (series.columns == 0)
    return jnp.where(level_alone, 1, needed), jnp.maximum(needed, k + 2)


def eligible(
    able: CandidateMask, count: SeriesInts, to_fit: PerCandidate, to_compare: PerCandidate
) -> CandidateMask:
    """The candidates that can be compared, or else the simplest that can be fitted."""
    possible = able & (count >= to_fit)
    comparable = possible & (count >= to_compare)
    simplest = possible & (time_axis(len(possible), 2) == jnp.argmax(possible, axis=0))
    return jnp.where(comparable.any(axis=0), comparable, simplest)


def status_of(
    count: SeriesInts,
    able: CandidateMask,
    wanted: CandidateMask,
    found: CandidateMask,
    weights: PerCandidate,
) -> SeriesInts:
    faults = {
        Status.NO_VALUES: count == 0,
        Status.NOT_POSITIVE: ~wanted.any(axis=0) & ~able[0],
        Status.TOO_SHORT: ~wanted.any(axis=0),
        Status.NO_OPTIMUM: ~found.any(axis=0),
        Status.RUNS_AWAY: weights.sum(axis=0) == 0,
    }
    status = jnp.zeros(count.shape, jnp.int8)
    for fault, present in reversed(faults.items()):
        status = jnp.where(present, jnp.int8(fault), status)
    return status
