"""A smoothed rate: the mean of a small count, or the chance that there is a sale at all.

    mean  = level × season × effect of the regressors
    usual += u (y − usual)
    level  = usual + φ (level + α (y − mean) − usual)

A few sets of (α, φ, u) run side by side. Each is weighted by its recent likelihood, negative
binomial for a count and Bernoulli for a sale, so the weights move on with every new value.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

from etsjax.core._calendar.profiles import year_profile
from etsjax.core._estimate.data import centred_columns
from etsjax.core._estimate.initial import window_sums
from etsjax.core._model.arrays import (
    Block,
    BlockColumns,
    BlockMask,
    Index,
    PerRegressor,
    PerSeries,
    SeriesAhead,
    Values,
    present,
    time_axis,
)
from etsjax.core._model.dates import Places
from etsjax.core._model.errors import resolution
from etsjax.core._settings import (
    COUNT_SETS,
    DISPERSION_CREDIT,
    EFFECT_PRIOR,
    FADING,
    INTERRUPTION_DAYS,
    LARGEST_STEP,
    LAUNCH,
    LEAST_CHANCE,
    LEAST_DISPERSION,
    LEVEL_DOUBT,
    LOCAL_ROWS,
    LONG_FADING,
    MOST_LOG_EFFECT,
    OFF_SEASON,
    SALE_SETS,
    SEASON_NOISE,
    SETBACK,
    YEAR_EVIDENCE,
    YEAR_STRENGTHS,
)
from etsjax.core._solve.linalg import inverse
from etsjax.core._solve.xla import each_lane


class RateState(NamedTuple):
    """Of each set of smoothing parameters, and of the zeros since the last sale."""

    level: Float[Array, "sets series"]
    usual: Float[Array, "sets series"]
    evidence: Float[Array, "sets series"]  # the log likelihood, fading with age
    squares: Float[Array, "sets series"]  # of the errors, fading likewise
    total: Float[Array, "sets series"]  # of the means, fading likewise
    before: PerSeries  # the weighted level after that sale
    zeros: PerSeries  # their number
    surprise: PerSeries  # minus their log probability at that level


class Rates(NamedTuple):
    state: RateState | None  # after the last row; None before the first
    counts: PerSeries  # 1 for the mean of a count, and 0 for the chance of a sale
    mean: PerSeries  # over the fitted values
    dispersion: PerSeries  # a first guess at a count's variance over its mean
    seasons: tuple[Float[Array, "period series"], ...]  # the factors of each whole period
    coefficients: PerRegressor | None  # of the log of the mean
    centres: PerRegressor | None  # what the regressors are measured from
    errors: PerRegressor | None = None  # the standard errors of the coefficients
    year: Float[Array, "366 series"] | None = None  # the factor of each day of it


class Expected(NamedTuple):
    mean: SeriesAhead
    variance: SeriesAhead  # of a count


def fit_rates(
    y: Block,
    counts: PerSeries,
    positions: Sequence[tuple[Int[Array, "time series"], int]],
    regressors: BlockColumns | None,
    dates: tuple[Places, float] | None,
) -> Rates:
    """`positions` has each season's places and its period, and `dates` ends in the days a step."""
    y, seen = _outcomes(y, counts)
    age = seen.sum(axis=0) - jnp.cumsum(seen, axis=0)
    say = seen * jnp.exp(math.log(FADING) * age.astype(y.dtype))
    mean = jnp.sum(say * y, axis=0) / say.sum(axis=0).clip(1)
    expected, seasons = mean * seen, []
    for place, period in positions:
        seasons.append(_season(y, expected, say, place, period))
        expected *= jnp.take_along_axis(seasons[-1], place, axis=0)
    places, year = [each for each, _ in positions], None
    if dates is not None:
        year, own = _year(y, seen, *dates)
        places, expected = [*places, dates[0].day_of_year], expected * own

    def dispersion_about(expected: Block) -> PerSeries:
        pairs, changes = say[1:] * seen[:-1], jnp.diff(y - expected, axis=0)
        variance = jnp.sum(pairs * changes**2, axis=0) / (2 * pairs.sum(axis=0) + 1e-9)
        return jnp.maximum(variance.astype(y.dtype) / (mean + _tiny(y)), LEAST_DISPERSION)

    rates = Rates(
        None, counts, mean, dispersion_about(expected), tuple(seasons), None, None, None, year
    )
    if regressors is not None:
        columns, centres = centred_columns(regressors, seen[:, None])
        coefficients, doubts = _coefficients(y, expected, rates.dispersion, columns)
        rates = rates._replace(coefficients=coefficients, centres=centres, errors=doubts)
    factors = factors_of(rates, places, regressors)
    if regressors is not None:  # whose effects were taken for noise at first
        level = jnp.sum(say * y, axis=0) / (jnp.sum(say * factors, axis=0) + _tiny(y))
        rates = rates._replace(dispersion=dispersion_about(level * factors * seen))
    say = seen * jnp.exp(math.log(LONG_FADING) * age.astype(y.dtype))
    return rates._replace(
        mean=jnp.sum(say * y, axis=0) / (jnp.sum(say * factors, axis=0) + _tiny(y))
    )


def factors_of(
    rates: Rates, places: Sequence[Int[Array, "time series"]], regressors: BlockColumns | None
) -> Float[Array, "*time series"]:
    """What multiplies the level in each row."""
    tables = rates.seasons if rates.year is None else (*rates.seasons, rates.year)
    parts = [jnp.take_along_axis(*pair, axis=0) for pair in zip(tables, places, strict=True)]
    if regressors is not None:
        effect = jnp.sum(
            jnp.nan_to_num(regressors - present(rates.centres)) * present(rates.coefficients),
            axis=1,
        )
        parts.append(jnp.exp(effect.clip(-MOST_LOG_EFFECT, MOST_LOG_EFFECT)))
    return math.prod(parts, start=jnp.ones_like(rates.mean))


def smooth(rates: Rates, y: Block, factors: Float[Array, "*time series"]) -> tuple[Rates, Block]:
    """The rates after these rows, and each row's one-step mean."""
    (alpha, phi, drift, prior), counts = _parameters(rates), rates.counts > 0
    y, seen = _outcomes(y, rates.counts)
    extra, tiny = rates.dispersion - 1, _tiny(y)

    def advance(
        state: RateState, now: tuple[Shaped[Array, "series"], ...]
    ) -> tuple[RateState, PerSeries]:
        y, seen, factor = now
        mean = jnp.where(counts, state.level * factor, jnp.minimum(state.level * factor, 1))
        error, size = y - mean, (mean + tiny) / extra
        chance = jnp.maximum(1 - jnp.abs(error), jnp.where(y > 0, *LEAST_CHANCE[::-1]))
        term = jnp.log(jnp.where(counts, size / (y + size), chance))
        rising = _log_gamma(y + size + 1) - _log_gamma(size + 1) - size * jnp.log(rates.dispersion)
        # One large sale moves the level only so far.
        step = jnp.minimum(error, LARGEST_STEP * jnp.sqrt(rates.dispersion * (mean + 1)))
        usual = state.usual + drift * (y - state.usual * factor) / jnp.maximum(factor, 1)
        level = (usual + phi * (state.level + alpha * step / jnp.maximum(factor, 1) - usual)).clip(
            0
        )
        evidence = FADING * (state.evidence - prior) + prior + term + jnp.where(counts, rising, 0)
        weights, usually = _weights(rates, state), state.before * factor
        surprise = jnp.where(
            counts,
            usually * jnp.log(rates.dispersion) / extra,
            -jnp.log(jnp.maximum(1 - usually, LEAST_CHANCE[0])),
        )
        after = RateState(
            level,
            usual,
            jnp.maximum(evidence - evidence.max(axis=0), -jnp.where(counts, *SETBACK[::-1])),
            FADING * state.squares + error**2,
            FADING * state.total + mean,
            jnp.where(y > 0, jnp.sum(weights * level, axis=0), state.before),
            (y == 0) * (state.zeros + 1),
            (y == 0) * (state.surprise + surprise),
        )
        expected = jnp.sum(weights * mean, axis=0)
        return jax.tree.map(partial(jnp.where, seen), after, state), expected

    state, means = lax.scan(advance, _state(rates), (y, seen, jnp.broadcast_to(factors, y.shape)))
    return rates._replace(state=state), means


def expected_ahead(
    rates: Rates,
    factors: Float[Array, "*horizon series"],
    steps: int,
    days_per_step: float | None = None,
) -> Expected:
    state, (alpha, phi, _, _) = _state(rates), _parameters(rates)
    weights, leads = _weights(rates, state), time_axis(steps, 3).astype(phi.dtype)
    decay = jnp.exp(leads * jnp.log(phi))
    levels = state.usual + decay * (state.level - state.usual)
    if days_per_step is not None:  # each set may also be back where it was before an interruption
        back = _resumed(state, leads + 1, days_per_step)
        weights = jnp.concatenate([(1 - back) * weights, back * weights], axis=1)
        levels = jnp.concatenate([levels, jnp.maximum(levels, state.before)], axis=1)
    means = levels * factors[..., None, :]
    means = jnp.where(rates.counts > 0, means, jnp.minimum(means, 1))
    mean = jnp.sum(weights * means, axis=1)
    prior = DISPERSION_CREDIT * rates.dispersion
    dispersion = jnp.maximum((state.squares + prior) / (state.total + DISPERSION_CREDIT), 1)
    reach = jnp.where(phi < 1, (1 - decay**2) / jnp.maximum(1 - phi**2, 1e-6), leads)
    ratios = dispersion * (1 + LEVEL_DOUBT * alpha**2 * reach)
    variances = means * jnp.tile(ratios, (1, means.shape[1] // len(alpha), 1))
    return Expected(mean, jnp.sum(weights * (variances + (means - mean[:, None]) ** 2), axis=1))


def _resumed(state: RateState, leads: Values, days_per_step: float) -> Values:
    """The chance that sales are back after a run of zeros that the rate cannot explain.

    A short run is a stock-out or an outage, which lasts about as long again. A long one is the end.
    """
    temporary = 1 / (1 + (state.zeros * days_per_step / INTERRUPTION_DAYS) ** 2)
    return (state.surprise / LAUNCH - 1).clip(0, 1) * temporary * leads / (leads + state.zeros)


def mean_smoothing(rates: Rates) -> tuple[PerSeries, PerSeries]:
    """The weighted α and φ."""
    weights, (alpha, phi, _, _) = _weights(rates, _state(rates)), _parameters(rates)
    return jnp.sum(weights * alpha, axis=0), jnp.sum(weights * phi, axis=0)


def _outcomes(y: Block, counts: PerSeries) -> tuple[Block, BlockMask]:
    seen = y == y
    y = jnp.where(seen, y, 0)
    return jnp.where(counts > 0, y.clip(0), (y != 0).astype(y.dtype)), seen


def _parameters(rates: Rates) -> Float[Array, "4 sets series"]:
    """α, φ, u and the log prior."""
    count, sale = (
        jnp.array(sets, rates.mean.dtype).T[..., None] for sets in (COUNT_SETS, SALE_SETS)
    )
    return jnp.where(rates.counts > 0, count, sale)


def _state(rates: Rates) -> RateState:
    if rates.state is not None:
        return rates.state
    zero = jnp.zeros((len(COUNT_SETS), *rates.mean.shape), rates.mean.dtype)
    level, prior = zero + rates.mean, _parameters(rates)[3]
    return RateState(level, level, prior, zero, zero, rates.mean, zero[0], zero[0])


def _weights(rates: Rates, state: RateState) -> Float[Array, "sets series"]:
    return jax.nn.softmax(state.evidence, axis=0)


def _season(
    y: Block, expected: Block, say: Block, places: Int[Array, "time series"], period: int
) -> Float[Array, "period series"]:
    """Each place's total over what was expected there, shrunk by how much of it is noise."""
    columns = jnp.arange(y.shape[1])

    def by_place(values: Block) -> Float[Array, "period series"]:
        return jnp.zeros((period, y.shape[1]), y.dtype).at[places, columns].add(say * values)

    exposure, tiny = by_place(expected), _tiny(y)
    ratio = (by_place(y) + tiny) / (exposure + tiny)
    used = (exposure > 0).sum(axis=0).astype(y.dtype)
    spare = jnp.sum(say * (expected > 0), axis=0) - used
    errors = y - expected * jnp.take_along_axis(ratio, places, axis=0)
    within = jnp.sum(say * errors**2 / (expected + tiny) * (expected > 0), axis=0) / spare.clip(1)
    between = jnp.sum(exposure * (ratio - 1) ** 2, axis=0) / (used - 1).clip(1)
    kept = (1 - SEASON_NOISE * within / (between + tiny)).clip(0) * (spare > 0.9 * used)
    return 1 + kept * (ratio - 1)


def _year(
    y: Block, seen: BlockMask, places: Places, days_per_step: float
) -> tuple[Float[Array, "366 series"], Block]:
    """The factor of each day of the year, and each row's as the other years alone give it.

    Least squares leaves an off-season a little above zero, so the likelihood sets the strength.
    """
    ratios = y / (y.sum(axis=0) / seen.sum(axis=0).clip(1) + _tiny(y))
    table, own = each_lane(partial(year_profile, days_per_step=days_per_step), ratios, seen, places)
    strengths = jnp.array(YEAR_STRENGTHS, y.dtype)[:, None]
    tried = (1 + strengths * lax.stop_gradient(own)[:, None]).clip(OFF_SEASON)
    fits = jnp.sum(seen[:, None] * (ratios[:, None] * jnp.log(tried) - tried), axis=0)
    fits -= YEAR_EVIDENCE * seen.sum(axis=0) * (strengths > 0)
    strength = strengths[jnp.argmax(fits, axis=0), 0]
    return (1 + strength * table).clip(OFF_SEASON), (1 + strength * own).clip(OFF_SEASON)


def _coefficients(
    y: Block, expected: Block, dispersion: PerSeries, x: BlockColumns
) -> tuple[PerRegressor, PerRegressor]:
    """A Poisson regression about the local level, with a weak prior, and its standard errors."""
    span = x.max(axis=0) - x.min(axis=0)
    ridge = dispersion * (span / EFFECT_PRIOR) ** 2 + (span == 0)
    diagonal = jnp.eye(x.shape[1], dtype=bool)[..., None]

    def improve(
        _: Index, found: tuple[PerRegressor, PerRegressor]
    ) -> tuple[PerRegressor, PerRegressor]:
        coefficients = found[0]
        mean = expected * jnp.exp(jnp.sum(x * coefficients, axis=1).clip(-10, 10))
        mean *= (window_sums(y, LOCAL_ROWS) + 1) / (window_sums(mean, LOCAL_ROWS) + 1)
        score = jnp.sum(x * (y - mean)[:, None], axis=0) - ridge * coefficients
        gram = jnp.einsum("tis,tjs->ijs", x * mean[:, None], x, precision="highest")
        spread = inverse(gram + jnp.where(diagonal, ridge, 0))
        move, variances = jnp.sum(spread * score, axis=1), jnp.sum(spread * diagonal, axis=1)
        return coefficients + move / jnp.maximum(1, jnp.abs(move * span).max(axis=0)), variances

    coefficients, variances = lax.fori_loop(0, 8, improve, (jnp.zeros_like(span),) * 2)
    return coefficients, jnp.where(
        span > 0, lax.stop_gradient(jnp.sqrt(dispersion * variances)), jnp.inf
    )


def _log_gamma(x: Values) -> Values:
    """Stirling's series less its constant, which from 1 up is near enough for a weight."""
    return (x - 0.5) * jnp.log(x) - x + 1 / (12 * x)


def _tiny(like: Values) -> float:
    return resolution(like.dtype)
