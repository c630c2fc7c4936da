"""What kind of values a series has: never negative, with zeros, small counts.

The default takes y to be (whether there was a sale) × (how much). The ETS candidates see the
amounts alone, and a smoothed rate gives the chance of a sale. Small counts are instead negative
binomial about such a rate.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from etsjax.core._combine.rates import Expected, Rates, RateState, factors_of, mean_smoothing
from etsjax.core._model.arrays import (
    Block,
    BlockColumns,
    BlockMask,
    Paths,
    PerSeries,
    SeriesAhead,
    SeriesInts,
    SeriesMask,
    last_observed,
    present,
    time_axis,
)
from etsjax.core._model.dates import YEAR_DAYS, Timing, places_of
from etsjax.core._model.names import Model
from etsjax.core._predict.distributions import Forecast
from etsjax.core._predict.future import Draws
from etsjax.core._predict.shapes import Shape, softly_positive
from etsjax.core._settings import (
    ABSURD_SHIFT,
    CLOSED_BY_CHANCE,
    COUNT_SCATTER,
    LARGEST_SHIFT,
    LAUNCH,
    LEAST_DISPERSION,
    MEDIAN_KNEE,
    RAMP_ROWS,
    RECURRING_ZEROS,
    SALE_SETS,
    SMALL_COUNT,
    SMALL_WHOLE,
    WIDEST,
    ZERO_SHARPNESS,
)

_FIRST_SALE = 1 << 20  # where the sales' draws start among the numbers of `Draws.others`


class Demand(NamedTuple):
    """For each series. Flags are 0 or 1, so that the whole is a pytree of floats."""

    rates: Rates
    nonnegative: PerSeries
    zeros_apart: PerSeries  # whether zeros are left to the rates
    whole: PerSeries  # whether forecasts are rounded to whole numbers
    ceiling: PerSeries  # infinite if there is none
    delay: PerSeries  # the rows before the candidates start: up to the first sale, or a ramp's end
    launched: PerSeries  # whether those rows are before a launch, and so say nothing of the rate
    phase: PerSeries  # the rows from the first one to the candidates' final states
    surprise: PerSeries  # the error of the last value if it was odd, and else 0
    inflation: PerSeries  # of the variance, by the errors since the fit


def kind_of(
    y: Block, period: int, nonnegative: bool | None
) -> tuple[SeriesMask, SeriesMask, SeriesMask]:
    """Whether each series is non-negative, has small whole values, and is a count."""
    y = lax.stop_gradient(y)
    seen = y == y
    values, positive = jnp.where(seen, y, 0), ~jnp.any(y < 0, axis=0)
    sales = jnp.sum(values > 0, axis=0).clip(1).astype(y.dtype)
    size, mean = values.sum(axis=0) / sales, values.sum(axis=0) / seen.sum(axis=0).clip(1)
    whole = jnp.all(values == jnp.round(values), axis=0) & positive & (nonnegative is not False)

    def scatter(lag: int) -> PerSeries:
        changes = y[lag:] - y[: max(len(y) - lag, 0)]
        known = changes == changes
        count, changes = known.sum(axis=0), jnp.where(known, changes, 0)
        about = jnp.where(known, changes - changes.sum(axis=0) / count.clip(1), 0)
        return jnp.where(count > 2, jnp.sum(about**2, axis=0) / (2 * count.clip(1)), jnp.inf)

    # Whole numbers that follow a line or a season far more closely than counts can are not counts.
    least = jnp.minimum(scatter(1), scatter(period)) if period > 1 else scatter(1)
    random = (least >= COUNT_SCATTER * mean) & ((least < jnp.inf) | jnp.any(y == 0, axis=0))
    counts = whole & (size < SMALL_COUNT) & random & seen.any(axis=0)
    chosen = positive if nonnegative is None else jnp.full_like(positive, nonnegative)
    return chosen, whole & (size < SMALL_WHOLE), counts


def zeros_recur(y: Block, period: int) -> SeriesMask:
    """Whether zeros come in streaks at much the same part of each cycle, as at night, so that
    they are the season's low and no process of their own."""
    zeros = y == 0
    if not 7 < period < len(y):
        return jnp.zeros(y.shape[1:], bool)
    step, half, whole = (
        jnp.sum(zeros[lag:] & zeros[:-lag], axis=0) / zeros[lag:].sum(axis=0).clip(1)
        for lag in (1, period // 2, period)
    )
    return (step > RECURRING_ZEROS) & (whole - half > RECURRING_ZEROS)


def holiday_closures(y: Block, model: Model, timing: Timing | None) -> BlockMask:
    """The zeros that a holiday explains. Its effect takes these in, as the lowest of amounts."""
    seen, zeros, days = y == y, y == 0, model.days_per_step or 1.0
    if timing is None or timing.holidays is None:
        return jnp.zeros_like(zeros)
    day, named = max(round(1 / days), 1), (timing.holidays > 0) & seen[:, None]
    sold = jnp.pad(y > 0, ((day, day), (0, 0)))
    alone = zeros & (sold[: len(y)] | sold[2 * day :])  # and so is no stock-out
    shut = jnp.sum(named & alone[:, None], axis=0).astype(y.dtype)
    share = (zeros.sum(axis=0) / seen.sum(axis=0).clip(1)).astype(y.dtype)
    closed = (2 * shut > named.sum(axis=0)) & (share ** (shut * min(days, 1)) < CLOSED_BY_CHANCE)
    return zeros & jnp.any(named & closed, axis=1)


def launch_of(y: Block) -> tuple[SeriesInts, SeriesMask]:
    """The rows before the first sale, and whether they hold more zeros than the later ones explain.

    After such a launch the first rise is a ramp, which says little of the level or the noise to
    come, so its rows are passed over too.
    """
    delay = jnp.argmax((y == y) & (y != 0), axis=0)
    before, later = time_axis(len(y), 2) < delay, last_observed(y == y) - delay
    zeros = jnp.sum(before & (y == 0), axis=0), jnp.sum(~before & (y == 0), axis=0)
    chance = ((zeros[1] + 1) / (later + 2)).astype(y.dtype)
    launched = (later > 1) & (zeros[0] * jnp.log(chance) < -LAUNCH)
    first = jnp.take_along_axis(y, (delay + time_axis(RAMP_ROWS + 1, 2)).clip(max=len(y) - 1), 0)
    ramp = jnp.cumprod(first[:-1] < first[1:], axis=0).sum(axis=0)
    return delay + launched * jnp.minimum(ramp, later - 1), launched


def since_launch(demand: Demand, y: Block) -> Block:
    return jnp.where(time_axis(len(y), 2) < demand.delay * demand.launched, jnp.nan, y)


def amounts_of(demand: Demand, y: Block) -> Block:
    """What the ETS candidates see: nothing of a count, and no zeros that are apart or first."""
    hidden = (demand.rates.counts > 0) | ((demand.zeros_apart > 0) & (y == 0))
    return jnp.where(hidden | (time_axis(len(y), 2) < demand.delay), jnp.nan, y)


def plain_demand(nonnegative: PerSeries | np.ndarray, model: Model, columns: int) -> Demand:
    """That of series with no zero, no count and no limit. It works on NumPy arrays too."""
    columns += model.gridded  # the calendar's effect
    nonnegative = cast(PerSeries, nonnegative)
    xp, one = nonnegative.__array_namespace__(), 0 * nonnegative + 1

    def full(value: float, rows: int) -> Float[Array, "rows series"]:
        return xp.zeros((rows, len(one)), one.dtype) + value

    priors = xp.asarray(SALE_SETS, dtype=one.dtype)[:, 3:]
    ones, zeros = full(1, len(priors)), full(0, len(priors))
    state = RateState(ones, ones, zeros + priors, zeros, zeros, one, 0 * one, 0 * one)
    seasons, coefficients = (
        tuple(full(1, period) for period in model.whole_periods),
        full(0, columns) if columns else None,
    )
    rates = Rates(state, 0 * one, one, LEAST_DISPERSION * one, seasons, *[coefficients] * 3)
    rates = rates._replace(year=full(1, YEAR_DAYS) if model.dated else None)
    whole, ceiling, zero = 0 * one, np.inf * one, 0 * one
    return Demand(rates, nonnegative, nonnegative, whole, ceiling, zero, zero, zero, zero, one)


def restarted(demand: Demand) -> Demand:
    """As it is before the first row."""
    return demand._replace(rates=demand.rates._replace(state=None), phase=0 * demand.phase)


def places_from(rates: Rates, first: PerSeries, rows: int) -> list[Int[Array, "rows series"]]:
    """Each season's place in these rows, counted in steps."""
    steps = time_axis(rows, 2) + first.astype(jnp.int32)
    return [steps % len(season) for season in rates.seasons]


def rate_factors(
    rates: Rates, first: PerSeries, rows: int, columns: BlockColumns | None, timing: Timing | None
) -> Float[Array, "*rows series"]:
    """What multiplies the rate in these rows."""
    places = places_from(rates, first, rows)
    if rates.year is not None:
        places.append(places_of(present(present(timing).days)).day_of_year)
    return factors_of(rates, places, columns)


def demand_forecast(
    demand: Demand,
    mean: SeriesAhead,
    variance: SeriesAhead,
    dof: Float[Array, "*horizon series"],
    rate: Expected,
    closed: SeriesAhead | None,
    median: SeriesAhead | None,
) -> Forecast:
    """The whole distribution, from the rate and the amount's mean.

    With `median`, that is instead its median, as far as this share says.
    """
    positive, counts, deviation = (
        demand.nonnegative > 0,
        demand.rates.counts > 0,
        jnp.sqrt(variance),
    )
    chance = jnp.where((demand.zeros_apart == 0) | (rate.mean > 1 - 1e-6), 1, rate.mean)
    if median is not None:  # zeros that are the season's low come where it reaches down to them
        low = positive & (demand.zeros_apart == 0)
        chance = jnp.where(low, jax.nn.sigmoid(ZERO_SHARPNESS * mean / deviation), chance)
    mean = jnp.where(
        positive, softly_positive(mean, (median is not None) * MEDIAN_KNEE * deviation), mean
    )
    size = jnp.where(positive, mean, 1)
    spread = jnp.minimum(deviation, WIDEST * size) / size
    # A shift is a share of the level if that is positive, and else a distance.
    reach = LARGEST_SHIFT * jnp.abs(mean[0]) + jnp.where(positive, 0, 100 * deviation[0])
    shift = jnp.clip(demand.surprise, -reach, reach) / size[0]
    shift *= ~positive | (demand.surprise < ABSURD_SHIFT * size[0])
    shape = Shape.of(
        mean,
        scale=jnp.where(positive, spread, deviation),
        dof=dof,
        skewed=positive & ~counts,
        chance=jnp.where(counts, 1, chance),
        dispersion=counts * jnp.maximum(rate.variance / (rate.mean + 1e-12), 1),
        shift=jnp.where(positive, shift.clip(-1), shift),
        ceiling=demand.ceiling,
        whole=demand.whole,
    )
    mean = jnp.where(counts, rate.mean, mean)
    if closed is not None:
        shape = shape._replace(chance=jnp.where(closed > 0, 0, shape.chance))
    if median is not None:
        mean = jnp.where(positive, mean * shape.skew() ** median, mean)
    shape = shape.with_mean(mean)
    return Forecast(*shape.moments(mean), shape=shape)


def rate_scores(demand: Demand, draws: Draws) -> Paths:
    """Normal scores for the sales or counts of some paths, correlated as the rate's errors are."""
    alpha, phi = mean_smoothing(demand.rates)
    # A count has no amount, so it takes the given shocks, which may be its own errors resampled.
    own = draws.others(_FIRST_SALE + jnp.arange(len(draws.shocks), dtype=jnp.int32))
    shocks = jnp.where(demand.rates.counts > 0, draws.shocks, own)

    def advance(
        carry: tuple[Float[Array, "paths series"], PerSeries], shock: Float[Array, "paths series"]
    ) -> tuple[tuple[Float[Array, "paths series"], PerSeries], Float[Array, "paths series"]]:
        level, variance = carry
        score = (level + shock) / jnp.sqrt(1 + variance)
        return (phi * (level + alpha * shock), phi**2 * (variance + alpha**2)), score

    return lax.scan(advance, (jnp.zeros_like(shocks[0]), jnp.zeros_like(alpha)), shocks)[1]
