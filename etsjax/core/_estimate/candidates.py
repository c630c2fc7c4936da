"""Which models each series can take, why it can take none, and what they are compared by."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from etsjax.core._estimate.data import Data, Series, at_unit_size
from etsjax.core._model.arrays import CandidateMask, PerCandidate, PerSeries, SeriesInts, time_axis
from etsjax.core._model.bounds import Bounds, free_parameters
from etsjax.core._model.cycles import slots
from etsjax.core._model.errors import parameter_count
from etsjax.core._model.types import Form, Group, State
from etsjax.core._settings import MAX_FREE_SEASON


class Status(IntEnum):
    OK = 0
    NO_VALUES = 1
    NOT_POSITIVE = 2
    TOO_SHORT = 3
    NO_OPTIMUM = 4
    RUNS_AWAY = 5


class Task(NamedTuple):
    """The models of one group, and what is known of them. Arrays end in (candidates, series)."""

    form: Form
    bounds: Bounds
    wanted: CandidateMask  # whether to fit each
    given: State | None = None  # each series' initial states to hold fixed; NaN is estimated
    warm: Group | None = None  # earlier estimates to start from


class Tried(NamedTuple):
    """What the candidates are compared by."""

    deviance: PerCandidate  # −2 log L in R's convention; NaN where nothing was found
    parameters: PerCandidate  # k; 0 where the series cannot take the model
    overshoot: PerCandidate  # above 1 the forecast runs away; infinite where nothing was found
    converged: CandidateMask
    evaluations: Int[Array, "candidates series"]


class Admitted(NamedTuple):
    wanted: list[CandidateMask]  # for each group, which candidates to fit
    able: CandidateMask  # whether each can take the values, however many they are
    needed: PerSeries  # the values that the simplest candidate needs

    def status(self, count: SeriesInts, found: CandidateMask, weights: PerCandidate) -> SeriesInts:
        none_wanted = ~jnp.concatenate(self.wanted).any(axis=0)
        faults = {
            Status.NO_VALUES: count == 0,
            Status.NOT_POSITIVE: none_wanted & ~self.able[0],
            Status.TOO_SHORT: none_wanted,
            Status.NO_OPTIMUM: ~found.any(axis=0),
            Status.RUNS_AWAY: weights.sum(axis=0) == 0,
        }
        return jnp.select([*faults.values()], [*map(jnp.int8, faults)], jnp.int8(Status.OK))


def admit(
    periods: tuple[int, ...], forms: Sequence[Form], bounds: Bounds, data: Data
) -> tuple[Series, Admitted]:
    """The series at unit size, and the candidates that each is to be fitted by: those that can be
    compared, or else the simplest that can be fitted."""
    series = at_unit_size(data)
    count = jnp.sum(~jnp.isnan(series.y), axis=0)
    able = jnp.concatenate([series.suits(form) for form in forms])
    needs = [_values_needed(*pair, bounds, series) for pair in zip(forms, periods, strict=True)]
    to_fit, to_compare = map(jnp.concatenate, zip(*needs, strict=True))
    possible = able & (count >= to_fit)
    comparable = possible & (count >= to_compare)
    simplest = possible & (time_axis(len(possible), 2) == jnp.argmax(possible, axis=0))
    wanted = jnp.where(comparable.any(axis=0), comparable, simplest)
    edges = np.cumsum([len(fewest) for fewest, _ in needs])
    return series, Admitted(jnp.split(wanted, edges[:-1]), able, to_fit[0])


def _values_needed(
    form: Form, period: int | tuple[float, ...], bounds: Bounds, series: Series
) -> tuple[PerCandidate, PerCandidate]:
    """The fewest values to fit each model with, and to compare it by."""
    if isinstance(period, tuple):
        needed = jnp.full(np.shape(form.trended), 2 * slots(max(period)), series.y.dtype)
        return needed, needed
    long, free = period > MAX_FREE_SEASON, free_parameters(form, period > 1, bounds)
    k = parameter_count(form, free, 0 if long else period - 1, series.columns)
    # A long season is an average over cycles, so it needs two.
    needed = jnp.maximum(k, 2 * period * long)
    level_alone = ~form.trended & (period == 1) & (series.columns == 0)
    return jnp.where(level_alone, 1, needed), jnp.maximum(needed, k + 2)
