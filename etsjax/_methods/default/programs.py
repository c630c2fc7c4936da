"""The default's compiled programs, each of which takes a block."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from etsjax._batch.blocks import ByRow
from etsjax._batch.programs import Common, Target
from etsjax.core._default.components import Parts, parts_ahead, past_of
from etsjax.core._default.distribution import Piecewise
from etsjax.core._default.model import Given, Options, forecast, prepare
from etsjax.core._default.paths import Dependence
from etsjax.core._default.timescale import Timescale
from etsjax.core._default.views import strengths_of
from etsjax.core._model.arrays import PerSeries, Scalar, SeriesAhead, SeriesMask
from etsjax.core._solve.xla import kept


class Found(NamedTuple):
    """One program serves the forecast and the summary, so that a session compiles only once."""

    mean: SeriesAhead
    distribution: Piecewise
    dependence: Dependence
    weights: Float[Array, "recursions series"]  # one step after the last value
    strengths: Float[Array, "cycles series"]  # each pattern's mean size, in the units of y


def forecasts(
    target: Target,
    timescale: Timescale,
    dtype: np.dtype,
    given: Given,
    learned: Common,
    options: Options,
) -> Found:
    (units, effects, views), _, gated, distribution = forecast(
        timescale, learned.value, given, options, dtype
    )
    strengths = units.size * jnp.stack(strengths_of(views))
    if effects is not None and given.group is not None:
        pooled = effects.shares["seasons"] + effects.additions["seasons"]
        strengths += units.size * jnp.abs(pooled).sum(axis=0) / (pooled != 0).sum(axis=0).clip(1)
    return Found(distribution.mean, distribution, gated.dependence, gated.first_weights, strengths)


def quantiles(target: Target, distribution: Piecewise, score: Scalar) -> SeriesAhead:
    return distribution.at_score(score)


def table(
    target: Target,
    timescale: Timescale,
    dtype: np.dtype,
    given: Given,
    learned: Common,
    options: Options,
    scores: Common,
) -> list[SeriesAhead]:
    """The mean and these quantiles alone, for a panel so large that the rest is worth leaving."""
    distribution = kept(forecast(timescale, learned.value, given, options, dtype).distribution)
    return [distribution.mean, *map(distribution.at_score, scores.value)]


def adjusted(
    target: Target,
    timescale: Timescale,
    dtype: np.dtype,
    given: Given,
    learned: Common,
    options: Options,
) -> ByRow:
    units, _, views = prepare(timescale, given, options.signed, dtype)
    values = jnp.where(views.trust > 0.1, units.base + units.size * views.u, jnp.nan)
    return ByRow(values, at_end=True)


def first_step(target: Target, distribution: Piecewise) -> tuple[PerSeries, PerSeries]:
    """The variance, and the chance of a value above zero."""
    return distribution.variance[0], 1 - distribution.cdf(jnp.zeros_like(distribution.floor))[0]


def components(
    target: Target,
    timescale: Timescale,
    dtype: np.dtype,
    given: Given,
    learned: Common,
    options: Options,
) -> Parts:
    return parts_ahead(timescale, forecast(timescale, learned.value, given, options, dtype), given)


def coefficients(
    target: Target,
    timescale: Timescale,
    dtype: np.dtype,
    given: Given,
    learned: Common,
    options: Options,
) -> tuple[Float[Array, "2 terms series"], SeriesMask]:
    """With their standard errors, and whether they are on the log scale."""
    units, effects, _ = prepare(timescale, given, options.signed, dtype)
    assert effects is not None
    # Far above its base, a series' log is a straight line.
    logarithmic = effects.logarithmic & (units.base == 0)
    found = jnp.stack([effects.coefficients, effects.standard_errors])
    return found * jnp.where(logarithmic, 1, units.size), logarithmic


def fitted(
    target: Target,
    timescale: Timescale,
    dtype: np.dtype,
    given: Given,
    learned: Common,
    options: Options,
    weights: Float[Array, "recursions series"],
) -> ByRow:
    past = past_of(timescale, learned.value, given, options, weights.astype(dtype))
    return ByRow((past.fitted, past.discounted), at_end=True)


def history(
    target: Target,
    timescale: Timescale,
    dtype: np.dtype,
    given: Given,
    learned: Common,
    options: Options,
    weights: Float[Array, "recursions series"],
) -> ByRow:
    past = past_of(timescale, learned.value, given, options, weights.astype(dtype))
    effects = dict(past.parts.effects)
    if "regressors" in effects:
        effects["regressors"] = list(effects["regressors"].swapaxes(0, 1))  # type: ignore[assignment]
    return ByRow(past._replace(parts=past.parts._replace(effects=effects)), at_end=True)
