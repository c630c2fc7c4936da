"""The default's compiled programs, each of which takes a block."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from etsjax._batch.blocks import ByRow
from etsjax._batch.programs import Common, Target
from etsjax.core._default.components import Parts, Past, parts_ahead, past_of
from etsjax.core._default.distribution import Piecewise
from etsjax.core._default.learned import Learned
from etsjax.core._default.model import Given, Options, Prepared, forecast, prepare
from etsjax.core._default.paths import Dependence
from etsjax.core._default.timescale import Timescale
from etsjax.core._default.views import strengths_of
from etsjax.core._model.arrays import PerSeries, Scalar, SeriesAhead, SeriesMask
from etsjax.core._solve.xla import kept


class Job(NamedTuple):
    """A block, as the arguments of `forecast`."""

    timescale: Timescale
    learned: Learned
    given: Given
    options: Options
    dtype: np.dtype

    def prepared(self) -> Prepared:
        return prepare(self.timescale, self.given, self.options.signed, self.dtype)

    def past(self, weights: Float[Array, "recursions series"]) -> Past:
        weights = weights.astype(self.dtype)
        return past_of(self.timescale, self.learned, self.given, self.options, weights)


def _program(function: Callable[..., Any]) -> Callable[..., Any]:
    """With the arguments that `Blocks.map` gives."""

    @wraps(function)
    def program(target: Target, timescale: Timescale, dtype: np.dtype, *data: Any) -> Any:
        given, learned, options, *rest = data
        return function(Job(timescale, learned.value, given, options, dtype), *rest)

    return program


class Found(NamedTuple):
    """One program serves the forecast and the summary, so that a process compiles only once."""

    mean: SeriesAhead
    distribution: Piecewise
    dependence: Dependence
    weights: Float[Array, "recursions series"]  # one step after the last value
    strengths: Float[Array, "cycles series"]  # each pattern's mean size, in the units of y


@_program
def forecasts(job: Job) -> Found:
    (units, effects, views), _, gated, distribution = forecast(*job)
    strengths = units.size * jnp.stack(strengths_of(views))
    if effects is not None and job.given.group is not None:
        pooled = effects.shares["seasons"] + effects.additions["seasons"]
        strengths += units.size * jnp.abs(pooled).sum(axis=0) / (pooled != 0).sum(axis=0).clip(1)
    return Found(distribution.mean, distribution, gated.dependence, gated.first_weights, strengths)


def quantiles(target: Target, distribution: Piecewise, score: Scalar) -> SeriesAhead:
    return distribution.at_score(score)


def crps(target: Target, distribution: Piecewise, y: SeriesAhead) -> SeriesAhead:
    amounts = distribution._replace(counts=jnp.array(False))  # which are far quicker
    return lax.cond(distribution.counts.any(), distribution.crps, amounts.crps, y)


@_program
def table(job: Job, scores: Common) -> list[SeriesAhead]:
    """The mean and these quantiles alone, for a panel so large that the rest is worth leaving."""
    distribution = kept(forecast(*job).distribution)
    return [distribution.mean, *map(distribution.at_score, scores.value)]


@_program
def adjusted(job: Job) -> ByRow:
    units, _, views = job.prepared()
    values = jnp.where(views.trust > 0.1, units.base + units.size * views.u, jnp.nan)
    return ByRow(values, at_end=True)


def first_step(target: Target, distribution: Piecewise) -> tuple[PerSeries, PerSeries, PerSeries]:
    """The variance, the chance of a value above zero, and the deviation were it not closed."""
    chance = 1 - distribution.cdf(jnp.zeros_like(distribution.floor))
    unlimited = distribution._replace(ceiling=distribution.ceiling + jnp.inf)
    return distribution.variance[0], chance[0], jnp.sqrt(unlimited.variance[0])


@_program
def components(job: Job) -> Parts:
    return parts_ahead(job.timescale, forecast(*job), job.given)


@_program
def coefficients(job: Job) -> tuple[Float[Array, "2 terms series"], SeriesMask]:
    """With their standard errors, and whether they are on the log scale."""
    units, effects, _ = job.prepared()
    assert effects is not None
    # Far above its base, a series' log is a straight line.
    logarithmic = effects.logarithmic & (units.base == 0)
    found = jnp.stack([effects.coefficients, effects.standard_errors])
    return found * jnp.where(logarithmic, 1, units.size), logarithmic


@_program
def fitted(job: Job, weights: Float[Array, "recursions series"]) -> ByRow:
    past = job.past(weights)
    return ByRow((past.fitted, past.discounted), at_end=True)


@_program
def history(job: Job, weights: Float[Array, "recursions series"]) -> ByRow:
    past = job.past(weights)
    effects = dict(past.parts.effects)
    if "regressors" in effects:
        effects["regressors"] = list(effects["regressors"].swapaxes(0, 1))  # type: ignore[assignment]
    return ByRow(past._replace(parts=past.parts._replace(effects=effects)), at_end=True)
