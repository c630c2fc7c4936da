"""First guesses at the initial state: a classical decomposition, then a line."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Shaped

from etsjax.core._effects.profiles import Cycle, patterns_of
from etsjax.core._model.arrays import Cycles, Lanes, RowMask, Rows, Season, in_cycles, time_axis
from etsjax.core._model.cycles import read, slots
from etsjax.core._model.errors import resolution
from etsjax.core._model.types import Flag, choose
from etsjax.core._settings import HARMONIC_NOISE, MAX_FREE_SEASON, PROFILE_ROBUSTNESS
from etsjax.core._solve.linalg import inverse
from etsjax.core._solve.xla import running_sum

# The guessed coefficients, and their standard errors for a noise of 1 (0 for a column to leave out)
Regression: TypeAlias = tuple[Float[Array, "regressors *lanes"], Float[Array, "regressors *lanes"]]


class Guess(NamedTuple):
    level: Lanes  # with a trend
    slope: Lanes
    flat_level: Lanes  # without one
    season: Any  # None at period 1, and a tuple for several
    season_dof: Lanes  # how many free values the season amounts to
    noise: Lanes  # about the size of a one-step error
    regression: Regression | None = None


def guess(
    y: Rows, seen: RowMask, period: int | tuple[float, ...], relative: Flag, counted: RowMask
) -> Guess:
    """Guess from a series of unit size (time first), with a `relative` season or an additive.

    The season comes from the `counted` values alone.
    """
    y = jnp.where(seen, y, 0)
    season: Any = None
    season_dof: Lanes | float = 0.0
    if isinstance(period, tuple):
        season, y = _several_seasons(y, counted, period, relative)
        season_dof = sum(slots(each) - 1 for each in period)
    elif period > 1:
        season, season_dof = _season(y, counted, period, relative)
        y = _adjusted(y, season, relative)
    rank = running_sum(seen.astype(jnp.int32))
    time = time_axis(len(y), y.ndim).astype(y.dtype) + 1
    head = seen & (rank <= max(10, 2 * min(np.max(period), MAX_FREE_SEASON)))
    centre, middle = _mean(time, head), _mean(y, head)
    spread = _mean((time - centre) ** 2, head)
    slope = _mean((time - centre) * (y - middle), head) / (spread + 1e-30)
    pairs = seen[1:] & seen[:-1]
    changes = y[1:] - y[:-1]
    jitter = _mean(jnp.abs(changes - _mean(changes, pairs)), pairs)
    about_line = _mean(jnp.abs(y - middle - slope * (time - centre)), head)
    noise = jnp.maximum(jitter, 0.3 * about_line) + resolution(y.dtype)
    flat_level = _mean(y, seen & (rank <= 5))
    dof = jnp.broadcast_to(season_dof, noise.shape).astype(y.dtype)
    return Guess(middle - slope * centre, slope, flat_level, season, dof, noise)


def _mean(values: Rows, weights: Shaped[Array, "time *lanes"]) -> Lanes:
    weights = weights.astype(values.dtype)
    return jnp.sum(weights * values, axis=0) / jnp.maximum(jnp.sum(weights, axis=0), 1e-30)


def _adjusted(y: Rows, season: Season, relative: Flag) -> Rows:
    repeated = season[jnp.arange(len(y)) % len(season)]
    return choose(relative, y / jnp.where(relative, repeated, 1), y - repeated)


def _several_seasons(
    y: Rows, seen: RowMask, periods: tuple[float, ...], relative: Flag
) -> tuple[tuple[Season, ...], Rows]:
    """The default's profile of each, in what the shorter ones leave; and what they all leave."""
    seasons = []
    memory = 2**30  # rows, so that every cycle counts alike
    ratio: Any = jnp.reshape(relative, (1, -1))
    robustness = np.full((1, 1), PROFILE_ROBUSTNESS[0], y.dtype)
    for period in periods:
        # A fractional cycle is made whole by the row that is nearest to each slot. Time runs
        # backwards, so that the steps ahead are the cycle before the first row.
        size = slots(period)
        rows = np.arange(0.5, len(y), period / size).astype(np.int32)[::-1]
        cycle, ahead = Cycle.of_steps(size), time_axis(size, 2)[::-1] + 1
        z, weights = y[rows, None], seen[rows].astype(y.dtype)
        (pattern,) = patterns_of((cycle,), memory, z, weights, ratio, robustness, ahead, None)
        seasons.append(pattern.effect[-size:, 0] + relative)
        y = _adjusted(y, read(seasons[-1], period, time_axis(len(y), 2), 0), relative)
    return tuple(seasons), y


def _season(y: Rows, seen: RowMask, period: int, relative: Flag) -> tuple[Season, Lanes | int]:
    """The mean departure from a centred moving average, at each position of the cycle."""
    half, rank = period // 2, running_sum(seen.astype(jnp.int32))
    inside = (_shifted(rank, half) > 0) & (_shifted(rank, 1 - half, rank[-1]) < rank[-1])
    # Where the window runs off an end it is biased, so it counts only where nothing else does.
    weights = in_cycles(seen * jnp.where(inside, 1, 1e-15).astype(y.dtype), period)
    coverage = _window_sums(seen.astype(y.dtype), period)

    def average(values: Rows) -> Rows:
        return _window_sums(jnp.where(seen, values, 0), period) / jnp.maximum(coverage, 0.5)

    def departures_from(trend: Rows) -> Cycles:
        return in_cycles((y - trend) / jnp.where(relative & (trend > 0), trend, 1), period)

    def season_of(departures: Cycles) -> Season:
        return _normalised(_mean(departures, weights), relative)

    if period <= MAX_FREE_SEASON:
        return season_of(departures_from(average(y))), period - 1

    # No search mends a long season. A window that an end or a gap cuts short would lag the trend,
    # so the drift comes out first. It also leaks the season into the trend, which repeats remove.
    def refined(_: int, departures: Cycles) -> Cycles:
        adjusted = _adjusted(y, season_of(departures), relative)
        drift = _drift(adjusted, seen, period)
        return departures_from(drift + average(adjusted - drift))

    departures = lax.fori_loop(0, 4, refined, jnp.zeros_like(weights))
    effect, dof = _shrunk(departures, in_cycles(seen, period))
    return _normalised(effect, relative), dof


def _drift(y: Rows, seen: RowMask, period: int) -> Rows:
    """A smooth curve that climbs as y does from one cycle to the next, which no season affects."""
    pairs = seen[period:] & seen[:-period]
    slopes = jnp.where(pairs, y[period:] - y[:-period], 0) / period

    def nearby(values: Float[Array, "pairs *lanes"]) -> Rows:
        before = min(period // 2, len(y))  # each pair stands midway between its two values
        padding = [(before, len(y) - len(values) - before)] + [(0, 0)] * (y.ndim - 1)
        return _window_sums(jnp.pad(values, padding), 2 * period)

    # One pair's worth of the overall slope serves where a gap leaves none nearby.
    slope = (nearby(slopes) + _mean(slopes, pairs)) / (nearby(pairs.astype(y.dtype)) + 1)
    return jnp.cumsum(slope, axis=0)


def _normalised(effect: Season, relative: Flag) -> Season:
    factors = jnp.maximum(1 + effect, 1e-3)
    return choose(relative, factors / factors.mean(axis=0), effect - effect.mean(axis=0))


def _shrunk(departures: Cycles, seen: Cycles) -> tuple[Season, Lanes]:
    """The mean cycle, with each harmonic shrunk by its noise, and the degrees of freedom left.

    A harmonic's noise is how much it and its neighbours vary from cycle to cycle.
    """
    period = departures.shape[1]
    counts = seen.sum(axis=0).astype(departures.dtype)
    effect = _filled(_mean(departures, seen), counts > 0)
    scatter = jnp.fft.rfft(jnp.where(seen, departures - effect, 0), axis=1)
    cycles = jnp.maximum(counts.mean(axis=0), 1.5)
    noise = jnp.sum(scatter.real**2 + scatter.imag**2, axis=0) / (cycles * (cycles - 1))
    noise = _window_sums(noise, 5) / _window_sums(jnp.ones_like(noise), 5)
    harmonics = jnp.fft.rfft(effect, axis=0)
    power = harmonics.real**2 + harmonics.imag**2 + resolution(effect.dtype) ** 2
    kept = jnp.maximum(1 - HARMONIC_NOISE * noise / power, 0)
    dof = jnp.minimum(2 * jnp.sum(kept[1:] > 0, axis=0), period - 1)
    return jnp.fft.irfft(kept * harmonics, period, axis=0), dof


def _filled(effect: Season, known: Bool[Array, "period *lanes"]) -> Season:
    """A position that was never observed takes the mean of those near it."""
    near = _window_sums(jnp.where(known, effect, 0), 5)
    return jnp.where(known, effect, near / jnp.maximum(_window_sums(known * 1.0, 5), 1))


def _shifted(values: Rows, lag: int, last: Lanes | int = 0) -> Rows:
    """`values[t - lag]`: 0 before the start and `last` after the end."""
    size = min(abs(lag), len(values))
    edge = jnp.broadcast_to(0 if lag > 0 else last, (size, *values.shape[1:])).astype(values.dtype)
    parts = [edge, values[: len(values) - size]] if lag > 0 else [values[size:], edge]
    return jnp.concatenate(parts)


def _window_sums(values: Rows, width: int) -> Rows:
    """Centred sums of `width` values. An even window takes half of one more at each end."""
    totals = running_sum(values)

    def window(ahead: int) -> Rows:
        return _shifted(totals, -ahead, totals[-1]) - _shifted(totals, width - ahead)

    return (window(width // 2) + window((width - 1) // 2)) / 2


def guess_coefficients(
    y: Rows, seen: RowMask, regressors: Float[Array, "time regressors *lanes"]
) -> Regression:
    """Least squares on the changes."""
    pairs, regressors = seen[1:] & seen[:-1], jnp.swapaxes(regressors, 0, 1)

    def centred_changes(values: Rows) -> Float[Array, "time-1 *lanes"]:
        changes = jnp.where(pairs, values[1:] - values[:-1], 0)
        return jnp.where(pairs, changes - _mean(changes, pairs), 0)

    columns, target = jax.vmap(centred_changes)(regressors), centred_changes(jnp.where(seen, y, 0))
    gram = jnp.einsum("it...,jt...->ij...", columns, columns, precision="highest")
    moment = jnp.einsum("it...,t...->i...", columns, target, precision="highest")
    size = jnp.sum(jnp.where(seen, regressors, 0) ** 2, axis=1)
    index = time_axis(len(size), size.ndim)
    ridge = jnp.where(index[:, None] == index, 1e-4 * size + (size == 0), 0)
    coefficients = jnp.sum(inverse(gram + ridge) * moment, axis=1)
    information = jnp.sum(columns**2, axis=1) + 0.1 * size
    errors = jnp.where(size > 0, jnp.where(size > 0, information, 1) ** -0.5, 0)
    return coefficients, errors
