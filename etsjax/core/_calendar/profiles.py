"""Patterns that are solved for directly: the year, the month, holidays, and each season's start.

Each cycle is explained by the other cycles alone, smoothed at a few bandwidths, and those are
stacked by non-negative least squares. So a pattern that does not recur gets no weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Num

from etsjax.core._estimate.initial import window_sums
from etsjax.core._model.arrays import (
    Block,
    Index,
    OneMask,
    OneSeries,
    RowInts,
    Rows,
    Scalar,
    last_observed,
    present,
    time_axis,
)
from etsjax.core._model.cycles import slots
from etsjax.core._model.dates import MONTH_DAYS, YEAR_DAYS, Places, Timing, places_of
from etsjax.core._model.errors import resolution
from etsjax.core._model.names import Model
from etsjax.core._settings import (
    CONFIRMED,
    EFFECT_NOISE,
    EMPTY_WEIGHT,
    HOLIDAY_NOISE,
    HOLIDAY_SPAN,
    LONGEST_STREAK,
    MONTH_WIDTHS,
    MONTHS_NEEDED,
    MOST_STACKED,
    OLD_SAY,
    PROFILE_NOISE,
    REGRESSOR_MEMORY,
    SEASON_WIDTHS,
    WINDOW_CYCLES,
    WINDOW_ROWS,
    YEAR_STEP_WIDTH,
    YEAR_WIDTHS,
    YEARS_NEEDED,
)
from etsjax.core._solve.linalg import inverse


class Profiles(NamedTuple):
    """Effects on the scale of the recursion, with the series last. What is not sought is None."""

    year: Float[Array, "366 *series"] | None
    month: Float[Array, "2 31 *series"] | None  # by the day from its start, and from its end
    holidays: Float[Array, "names *series"] | None
    fractional: tuple[Float[Array, "slots *series"], ...]  # for each fractional period
    # The standard error of each effect, before it was shrunk.
    holiday_errors: Float[Array, "names *series"] | None = None


class Solved(NamedTuple):
    profiles: Profiles
    tables: tuple[Float[Array, "period"], ...]  # for each whole period
    coefficients: Float[Array, "regressors"] | None  # of the regressors
    errors: Float[Array, "regressors"] | None  # their standard errors
    rest: OneSeries  # the series less all these, with each cycle's part found from the other cycles
    strengths: Float[Array, "parts"]  # the variance of each part, in the order of `season_names`
    held_out: OneSeries  # the profiles' effect on each row, as the other cycles alone give it


def profile_effects(profiles: Profiles, timing: Timing, periods: Sequence[float]) -> list[Block]:
    """In order, those of the fractional `periods`, holidays, the month, the year."""

    def at(table: Float[Array, "places series"], places: Int[Array, "time series"]) -> Block:
        return jnp.take_along_axis(table, places, axis=0)

    pairs = zip(profiles.fractional, periods, strict=True)
    effects = [at(table, slot_of(timing.steps, period)) for table, period in pairs]
    if profiles.holidays is not None:
        effects.append(
            jnp.sum(jnp.nan_to_num(present(timing.holidays)) * profiles.holidays, axis=1)
        )
    if profiles.year is not None:
        places = places_of(present(timing.days))
        if (month := profiles.month) is not None:
            effects.append(at(month[0], places.day_of_month) + at(month[1], places.days_left))
        effects.append(at(profiles.year, places.day_of_year))
    return effects


def solved(
    model: Model, z: OneSeries, regressors: Float[Array, "time regressors"] | None, timing: Timing
) -> Solved:
    """For one series, which is NaN where missing. The regressors are centred."""
    seen, rows = z == z, len(z)
    z, steps = jnp.where(seen, z, 0), jnp.arange(rows, dtype=jnp.int32)
    whole = model.whole_periods
    longest, fractional = max(whole, default=1), model.fractional
    tables, strengths, coefficients, standard_errors = [], [], None, None

    def take_out(effect: OneSeries) -> OneSeries:
        strengths.append(_mean(effect**2, seen))
        return z - effect

    if regressors is not None:
        coefficients, standard_errors = _coefficients(z, seen, regressors, longest)
        z -= regressors @ coefficients
    # Old cycles say little of a season that is smoothed too.
    recent = seen & (steps >= last_observed(seen) - window_of(model))
    trend = centred_mean(z, seen, longest)
    for size in whole:
        table, own = recurring(
            z - trend,
            recent,
            steps // size,
            steps % size,
            (rows // size + 1, size),
            season_widths(size),
        )
        tables.append(table)
        z = take_out(jnp.where(recent, own, table[steps % size]))
    profiles, unseasoned = Profiles(None, None, None, ()), z
    for period in fractional:
        clock = jnp.nan_to_num(timing.steps)
        cycle, shape = (
            _from_zero(jnp.floor(clock / period), seen),
            (int(rows / period) + 2, slots(period)),
        )
        table, own = recurring(
            _about_trend(z, seen, round(period)),
            seen,
            cycle,
            slot_of(clock, period),
            shape,
            season_widths(slots(period)),
        )
        profiles, z = profiles._replace(fractional=(*profiles.fractional, table)), take_out(own)
    days = model.days_per_step or 1.0
    if timing.holidays is not None:
        holidays = jnp.nan_to_num(timing.holidays)
        effects, errors = _holiday_effects(z, seen, holidays, days)
        profiles = profiles._replace(holidays=effects, holiday_errors=errors)
        z = take_out(holidays @ effects)
    if model.dated:
        places, reached = places_of(present(timing.days)), last_observed(seen) - jnp.argmax(seen)
        if days < 2:
            month, own = _month_profile(z, seen, places, days, reached * days)
            profiles, z = profiles._replace(month=month), take_out(own)
        year, own = year_profile(z, seen, places, days)
        profiles, z = profiles._replace(year=year), take_out(own)
    return Solved(
        profiles,
        tuple(tables),
        coefficients,
        standard_errors,
        jnp.where(seen, z, jnp.nan),
        jnp.array(strengths, z.dtype),
        unseasoned - z,
    )


def _month_profile(
    z: OneSeries, seen: OneMask, places: Places, days_per_step: float, days: Scalar
) -> tuple[Float[Array, "2 31"], OneSeries]:
    """By the day from the month's start, and then by the day from its end."""
    span, needed = len(z) * days_per_step, MONTHS_NEEDED * MONTH_DAYS
    if span <= needed:
        return jnp.zeros((2, MONTH_DAYS), z.dtype), jnp.zeros_like(z)
    month, shape = _from_zero(places.month, seen), (int(span / 28) + 2, MONTH_DAYS)
    z -= centred_mean(z, seen, round(MONTH_DAYS / days_per_step))
    forwards, first = recurring(z, seen, month, places.day_of_month, shape, MONTH_WIDTHS)
    backwards, second = recurring(z - first, seen, month, places.days_left, shape, MONTH_WIDTHS)
    return jnp.stack([forwards, backwards]) * (days > needed), (first + second) * (days > needed)


def year_profile(
    z: OneSeries, seen: OneMask, places: Places, days_per_step: float
) -> tuple[Float[Array, "366"], OneSeries]:
    span, needed = len(z) * days_per_step, YEARS_NEEDED * YEAR_DAYS
    if span <= needed:
        return jnp.zeros(YEAR_DAYS, z.dtype), jnp.zeros_like(z)
    year, shape = _from_zero(places.year, seen), (int(span / 365) + 2, YEAR_DAYS)
    widths = [max(width, YEAR_STEP_WIDTH * days_per_step) for width in YEAR_WIDTHS]
    z = _about_trend(z, seen, round(365.25 / days_per_step))
    days = (last_observed(seen) - jnp.argmax(seen)) * days_per_step
    table, own = recurring(z, seen, year, places.day_of_year, shape, widths)
    return table * (days > needed), own * (days > needed)


def window_of(model: Model) -> int:
    """The last rows that the smoothing is judged on."""
    longest = max(model.whole_periods, default=1)
    return max(min(max(WINDOW_CYCLES * longest, WINDOW_ROWS[0]), WINDOW_ROWS[1]), 4 * longest)


def recurring(
    values: OneSeries,
    seen: OneMask,
    cycle: Int[Array, "time"],
    place: Int[Array, "time"],
    shape: tuple[int, int],
    widths: Sequence[float],
) -> tuple[Float[Array, "places"], OneSeries]:
    """The effect of each place, and each row's effect as the other cycles alone give it."""

    def by_cell(rows: OneSeries) -> Float[Array, "cycles places"]:
        return jnp.zeros(shape, values.dtype).at[cycle, place].add(rows, mode="drop")

    counts = by_cell(seen.astype(values.dtype))
    known, cells = counts > 0, by_cell(jnp.where(seen, values, 0)) / counts.clip(1)
    cells = _confirmed(cells, known)
    distance = np.minimum(np.arange(shape[1]), shape[1] - np.arange(shape[1]))
    kernels = np.exp(-((distance / np.array(widths)[:, None]) ** 2) / 2)
    spectra = jnp.asarray(np.fft.rfft(kernels).real, values.dtype)[:, None, None]
    both = jnp.stack([cells, known.astype(values.dtype)])
    sums, weights = jnp.moveaxis(jnp.fft.irfft(spectra * jnp.fft.rfft(both), shape[1]), 1, 0)
    total, weight = sums.sum(axis=1, keepdims=True), weights.sum(axis=1, keepdims=True)
    others = (total - sums) / (weight - weights + EMPTY_WEIGHT)
    stack = _nonnegative_fit((others * known).reshape(len(widths), -1), cells.ravel())
    own = jnp.tensordot(stack, others, 1)
    return stack @ (total / (weight + EMPTY_WEIGHT))[:, 0], own[cycle.clip(0, shape[0] - 1), place]


def _confirmed(
    cells: Float[Array, "cycles places"], known: Bool[Array, "cycles places"]
) -> Float[Array, "cycles places"]:
    """A cycle's value counts only a little past the nearest that another cycle has at its place."""
    others = known.sum(axis=0) > 1
    centre = jnp.sum(cells, axis=0) / known.sum(axis=0).clip(1)
    noise = _mean(jnp.sqrt(jnp.abs(cells - centre).ravel() + 1e-30), (known & others).ravel()) ** 2
    for sign in (1, -1):
        signed = jnp.where(known, sign * cells, -jnp.inf)
        top = time_axis(len(cells), 2) == jnp.argmax(signed, axis=0)
        second = jnp.where(others, jnp.where(top, -jnp.inf, signed).max(axis=0), jnp.inf)
        cells = jnp.where(
            top & known, sign * jnp.minimum(sign * cells, second + CONFIRMED * noise), cells
        )
    return cells


@jax.default_matmul_precision("highest")
def _nonnegative_fit(
    columns: Float[Array, "widths cells"], target: Float[Array, "cells"]
) -> Float[Array, "widths"]:
    """Least squares with no negative weight, by coordinate descent. A weight below its own
    uncertainty is shrunk away, and together they add up to at most about 1."""
    gram, moment = columns @ columns.T, columns @ target
    floor = resolution(target.dtype) ** 2

    def improve(i: Index, weights: Float[Array, "widths"]) -> Float[Array, "widths"]:
        j = i % len(moment)
        free = weights[j] + (moment[j] - gram[j] @ weights) / (gram[j, j] + floor)
        return weights.at[j].set(free.clip(0))

    weights = lax.fori_loop(0, 40 * len(moment), improve, jnp.zeros_like(moment))
    explained, count = weights @ moment, jnp.sum(target != 0).clip(1).astype(target.dtype)
    noise = (target @ target - explained) / count
    weights *= (1 - PROFILE_NOISE * noise / (explained + floor)).clip(0)
    return weights / jnp.maximum(weights.sum() / MOST_STACKED, 1)


def _holiday_effects(
    z: OneSeries, seen: OneMask, holidays: Float[Array, "time names"], days_per_step: float
) -> tuple[Float[Array, "names"], Float[Array, "names"]]:
    """Each one's mean departure from the ordinary days around it, shrunk by its noise, and the
    standard error."""
    ordinary = seen & ~holidays.any(axis=1)
    departures = z - centred_mean(z, ordinary, max(round(HOLIDAY_SPAN / days_per_step), 5))
    noise, x = _mean(departures**2, ordinary), holidays * seen[:, None]
    gram, size = x.T @ x, jnp.sum(x**2, axis=0)
    effects = inverse(gram + jnp.diag(1e-3 * size + (size == 0))) @ (x.T @ departures)
    times = size * min(days_per_step, 1)  # the rows of one day are no separate evidence
    kept = (1 - HOLIDAY_NOISE * noise / (times * effects**2 + 1e-30)).clip(0)
    return effects * kept, lax.stop_gradient(jnp.sqrt(noise / times))


@jax.default_matmul_precision("highest")
def _coefficients(
    z: OneSeries, seen: OneMask, regressors: Float[Array, "time regressors"], lag: int
) -> tuple[Float[Array, "regressors"], Float[Array, "regressors"]]:
    """Least squares on the changes over a cycle, which hold no level and no season, shrunk by its
    noise.

    The standard errors allow for changes that follow each other as an AR(1) does.
    """
    lag = lag if lag < len(z) else 1
    pairs = seen[lag:] & seen[:-lag]
    age = (last_observed(seen) - jnp.arange(lag, len(z))).clip(0).astype(z.dtype)
    say = pairs * (jnp.exp(-age / max(REGRESSOR_MEMORY[0] * lag, REGRESSOR_MEMORY[1])) + OLD_SAY)
    x, change = regressors[lag:] - regressors[:-lag], z[lag:] - z[:-lag]
    gram, size = (x.T * say) @ x, _mean(regressors.T**2, seen) * say.sum()
    spread = inverse(gram + jnp.diag(1e-4 * size + (size == 0)))
    coefficients = spread @ ((x.T * say) @ change)
    scores = lax.stop_gradient((x.T * say * (change - x @ coefficients)).T @ spread)
    variance = jnp.sum(scores**2, axis=0) + 1e-30
    coefficients *= (1 - EFFECT_NOISE * variance / (coefficients**2 + 1e-30)).clip(0)
    near, cycle = (jnp.sum(scores[k:] * scores[:-k], axis=0) / variance for k in (1, lag))
    near = near.clip(0, LONGEST_STREAK)
    variance *= (1 + near) / (1 - near) * (1 + 2 * cycle.clip(0))
    return coefficients, jnp.where(size > 0, jnp.sqrt(variance), jnp.inf)


def _about_trend(z: OneSeries, seen: OneMask, period: int) -> OneSeries:
    """Less the climb from one cycle to the next and, given three cycles, the level of each."""
    if period >= len(z):
        return z - _mean(z, seen)
    climb = _mean(z[period:] - z[:-period], seen[period:] & seen[:-period]) / period
    z -= climb * jnp.arange(len(z), dtype=z.dtype)
    reached, half = last_observed(seen), period // 2
    inside = jnp.arange(len(z)).clip(half, jnp.maximum(reached - 1 - half, half))
    return z - jnp.where(
        reached >= 3 * period, centred_mean(z, seen, period)[inside], _mean(z, seen)
    )


def centred_mean(z: OneSeries, seen: OneMask, width: int) -> OneSeries:
    """A centred mean. Near an end it is that of the nearest whole window."""
    means = window_sums(jnp.where(seen, z, 0), width) / window_sums(
        seen.astype(z.dtype), width
    ).clip(0.25)
    half = width // 2
    return means[
        jnp.arange(len(z))
        .clip(half, jnp.maximum(last_observed(seen) - 1 - half, half))
        .clip(max=len(z) - 1)
    ]


def _mean(values: Float[Array, "*rows time"], seen: OneMask) -> Float[Array, "*rows"]:
    return jnp.sum(jnp.where(seen, values, 0), axis=-1) / seen.sum().clip(1).astype(values.dtype)


def _from_zero(cycle: Num[Array, "time"], seen: OneMask) -> Int[Array, "time"]:
    return (cycle - cycle[jnp.argmax(seen)]).astype(jnp.int32).clip(0)


def slot_of(steps: Rows, period: float) -> RowInts:
    return jnp.round(jnp.nan_to_num(steps) % period * (slots(period) / period)).astype(
        jnp.int32
    ) % slots(period)


def season_widths(period: int) -> list[float]:
    return [0.1, *(max(share * period, least) for share, least in SEASON_WIDTHS)]
