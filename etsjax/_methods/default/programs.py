"""The default's compiled programs, each of which takes a block."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from etsjax._batch.blocks import ByRow
from etsjax.core._default.components import past_of
from etsjax.core._default.distribution import Piecewise
from etsjax.core._default.model import Job, forecast, prepare
from etsjax.core._default.paths import Future
from etsjax.core._default.views import strengths_of
from etsjax.core._model.arrays import PerSeries, SeriesAhead, SeriesMask
from etsjax.core._solve.xla import kept


class Found(NamedTuple):
    """One program serves the forecast and the summary, so that a process compiles only once."""

    mean: SeriesAhead
    future: Future
    weights: Float[Array, "recursions series"]  # one step after the last value
    strengths: Float[Array, "cycles series"]  # each pattern's mean size, in the units of y


def forecasts(job: Job) -> Found:
    (units, effects, views), _, gated, future = forecast(job)
    strengths = units.size * jnp.stack(strengths_of(views))
    if effects is not None and job.given.group is not None:
        pooled = effects.shares["seasons"] + effects.additions["seasons"]
        strengths += units.size * jnp.abs(pooled).sum(axis=0) / (pooled != 0).sum(axis=0).clip(1)
    return Found(future.distribution.mean, future, gated.first_weights, strengths)


def crps(distribution: Piecewise, y: SeriesAhead) -> SeriesAhead:
    amounts = distribution._replace(counts=jnp.array(False))  # which are far quicker
    return lax.cond(distribution.counts.any(), distribution.crps, amounts.crps, y)


def table(job: Job, scores: Float[Array, "scores"]) -> list[SeriesAhead]:
    """The mean and these quantiles alone, for a panel so large that the rest is worth leaving."""
    distribution = kept(forecast(job).future.distribution)
    return [distribution.mean, *map(distribution.at_score, scores)]


def adjusted(job: Job) -> ByRow:
    units, _, views = prepare(job)
    values = jnp.where(views.trust > 0.1, units.base + units.size * views.u, jnp.nan)
    return ByRow(values, at_end=True)


def first_step(distribution: Piecewise) -> tuple[PerSeries, PerSeries, PerSeries]:
    """The variance, the chance of a value above zero, and the deviation were it not closed."""
    chance = 1 - distribution.cdf(jnp.zeros_like(distribution.floor))
    unlimited = distribution._replace(ceiling=distribution.ceiling + jnp.inf)
    return distribution.variance[0], chance[0], jnp.sqrt(unlimited.variance[0])


def coefficients(job: Job) -> tuple[Float[Array, "2 terms series"], SeriesMask]:
    """With their standard errors, and whether they are on the log scale."""
    units, effects, _ = prepare(job)
    assert effects is not None
    # Far above its base, a series' log is a straight line.
    logarithmic = effects.logarithmic & (units.base == 0)
    found = jnp.stack([effects.coefficients, effects.standard_errors])
    return found * jnp.where(logarithmic, 1, units.size), logarithmic


def fitted(job: Job, weights: Float[Array, "recursions series"]) -> ByRow:
    past = past_of(job, weights)
    return ByRow((past.fitted, past.discounted), at_end=True)


def history(job: Job, weights: Float[Array, "recursions series"]) -> ByRow:
    return ByRow(past_of(job, weights), at_end=True)
