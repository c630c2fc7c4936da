"""What the gate is told: each recursion's past errors, and a few facts about the series.

Errors are averaged with weights that fade exponentially with age, at three memories. No feature
has a unit, so a forecast scales with its data. Whole numbers are the one exception.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._default.bank import RECURSIONS, ByRecursion, States
from etsjax.core._default.timescale import BANKS, Timescale
from etsjax.core._default.views import RATIO, Units, Views, strengths_of
from etsjax.core._effects.profiles import Steps
from etsjax.core._model.arrays import Block, PerSeries, SeriesAhead, Values, added, time_axis
from etsjax.core._solve.xla import column_sums, kept

LATEST, RECENT, LONG = range(3)  # memories
LEADS = 5  # the four that are measured, and one beyond


class Evidence(NamedTuple):
    recursions: Float[Array, "features recursions series"]
    series: Float[Array, "features series"]
    steps: Float[Array, "features steps series"]
    landmarks: Float[Array, "5 steps series"]  # other forecasts, to compare the mixture with
    lead_shares: Float[Array, "leads steps series"]  # each step lies between two of the leads
    forecasts: Float[Array, "steps recursions series"]
    scale: SeriesAhead  # the size of past errors that far ahead
    bank: Float[Array, "banks series"]  # 1 for the one in use


class _Errors(NamedTuple):
    """What the errors at each lead say."""

    recursions: Float[Array, "features recursions series"]
    series: Float[Array, "features series"]
    scale: Float[Array, "leads series"]
    # Rough weights, whose mixture is the yardstick.
    pilot: Float[Array, "leads recursions series"]
    latest: Float[Array, "rows leads series"]  # that mixture's last errors, over the scale


def signed_log(x: Values) -> Values:
    return jnp.where(x < 0, -1, 1) * jnp.log1p(jnp.where(x < 0, -x, x))


def evidence_of(
    timescale: Timescale, units: Units, views: Views, states: States, ahead: Steps
) -> Evidence:
    u, weights = views.u, views.weights
    count = views.trust.sum(axis=0).clip(1)
    pairs = weights[1:] * weights[:-1]
    changes = jnp.sum(pairs * jnp.abs(u[1:] - u[:-1]), axis=0)
    spread = u.max(axis=0) - jnp.where(views.trust > 0, u, jnp.inf).min(axis=0)
    # A few changes may be small by chance, so they start from a share of the series' size.
    prior = 0.2 / count**2 * jnp.where(count < 8, 1, (100 * spread).clip(0, 1))
    noise = (changes + prior) / (pairs.sum(axis=0) + 1) + 1e-6

    found = _judged(timescale, views, states, noise)

    fading = _fading(timescale, np.arange(len(u)), len(u), u.dtype)
    levels = _faded_mean(fading, u, weights) + 1e-3
    forecasts = _forecasts(views, states, ahead)
    log_lead = jnp.log(ahead.astype(u.dtype)) + jnp.zeros_like(noise)
    position, scale = _at_leads(timescale, found.scale, log_lead)
    lead_shares = (1 - jnp.abs(position - time_axis(LEADS, 3))).clip(0)
    steps = [
        position / 2 - 1,
        (log_lead - jnp.log(count)).clip(-4, 2) / 2,
        jnp.log(scale / found.scale[0]).clip(max=4),
        *_places(timescale, views, ahead),
    ]

    longest = max(timescale.seasons, default=1)
    last_cycle = jnp.where(weights > 0.5, u, levels[RECENT])[-longest:]
    factor = views.seasonal(views.patterns)[0][len(u) :, RATIO, 0]
    landmarks = jnp.broadcast_arrays(
        levels[RECENT],
        last_cycle[-1],
        jnp.take_along_axis(last_cycle, _place(ahead, longest, len(last_cycle)), axis=0),
        lax.stop_gradient(jnp.sum(found.pilot[-1] * forecasts, axis=1)),
        levels[LONG] * factor,
    )
    return Evidence(
        recursions=found.recursions,
        series=_facts(timescale, units, views, found, levels, noise),
        steps=jnp.stack(jnp.broadcast_arrays(*kept(steps))),
        landmarks=jnp.stack(landmarks),
        lead_shares=lead_shares,
        forecasts=forecasts,
        scale=scale,
        bank=(time_axis(len(BANKS), 2) == timescale.bank) + jnp.zeros_like(noise),
    )


def paths_ahead(states: States, ahead: Steps) -> tuple[ByRecursion, list[ByRecursion]]:
    """Each recursion's trend at these steps after the last row, and each of its seasons."""
    lead = ahead[:, None, None]
    trend = states.level[-1] + states.rise(states.slope[-1], lead.astype(states.level.dtype))
    pairs = zip(states.seasons, states.due(len(states.level) - 1, lead), strict=True)
    return trend, [jnp.take_along_axis(*pair, axis=0, mode="promise_in_bounds") for pair in pairs]


def _forecasts(views: Views, states: States, ahead: Steps) -> Float[Array, "steps 16 series"]:
    rows = len(views.u)
    trend, seasons = paths_ahead(states, ahead)
    factor, effect = views.seasonal(views.patterns)
    forecasts = views.restored((trend + sum(seasons)) * factor[rows:] + effect[rows:])
    return kept(forecasts).reshape(len(ahead), RECURSIONS, -1)


def _place(ahead: Steps, period: int, rows: int) -> Steps:
    """The last of these rows that is at each step's place in the period."""
    return ((ahead - 1) % period + rows - period).clip(0)


def _fading(timescale: Timescale, rows: np.ndarray, count: int, dtype: jnp.dtype) -> np.ndarray:
    """(memories, rows). They are common to all series, so a faded sum is a matrix product."""
    memories = np.array([3, max(8, 2 * timescale.leads[2]), timescale.smoothed / 2])[:, None]
    fading = np.exp((rows + 1 - count) / memories)
    return np.where(fading > 1e-12, fading, 0).astype(dtype)  # denormal numbers are slow


def _faded_sum(fading: np.ndarray, values: Values) -> Values:
    return jnp.tensordot(fading, values, 1, precision="highest")


def _faded_mean(fading: np.ndarray, values: Block, weights: Block) -> Values:
    return _faded_sum(fading, values * weights) / (_faded_sum(fading, weights) + 1e-3)


def _errors_of(
    timescale: Timescale, views: Views, states: States
) -> tuple[Float[Array, "scored leads recursions series"], Float[Array, "scored leads series"]]:
    """The errors at the scored rows, from each lead before, times their weights; and those."""
    rows = timescale.scored(len(views.u))[0][:, None]
    leads = np.array(timescale.leads, np.int32)
    origins = (rows - leads).clip(0)
    begun = (rows - leads)[..., None] >= jnp.argmax(views.trust > 0, axis=0)
    weights = kept(views.weights[rows] * begun)
    path = states.level[origins] + states.rise(
        states.slope[origins], leads[:, None, None, None].astype(weights.dtype)
    )
    for season, due in zip(states.seasons, states.due(origins, leads), strict=True):
        path += season[due]
    factor, effect = views.seasonal(views.patterns)
    u, factor, effect = kept((views.u[rows], factor[rows], effect[rows]))
    errors = u[:, :, None, None] - views.restored(path * factor + effect)
    errors = kept(weights[:, :, None, None] * errors)
    return errors.reshape(*origins.shape, RECURSIONS, -1), weights


def _judged(timescale: Timescale, views: Views, states: States, noise: PerSeries) -> _Errors:
    errors, weights = _errors_of(timescale, views, states)
    rows, spans = timescale.scored(len(views.u))
    fading = _fading(timescale, rows, len(views.u), noise.dtype) * spans.astype(noise.dtype)
    mass = _faded_sum(fading, weights)[:, :, None] + 1e-3
    leads = np.array(timescale.leads, noise.dtype)[:, None, None]
    # With few errors, suppose those of a random walk.
    credibility = (mass[LONG] - 1e-3) / (mass[LONG] + 0.3)
    prior = noise * ((1 - credibility) * np.sqrt(leads) + 1e-3)

    def mean(values: Values) -> Values:
        return _faded_sum(fading, values) / mass

    def moments(errors: Values) -> tuple[Values, Values, Values]:
        absolute = credibility * mean(kept(jnp.abs(errors))) + prior
        squares = _faded_sum(fading[LONG], kept(errors**2)) / mass[LONG]
        root = credibility * jnp.sqrt(squares + 1e-14) + prior
        return kept((mean(errors), absolute + 0.02 * absolute[LONG], root))

    bias, mae, rmse = moments(errors)
    pilot = kept(lax.stop_gradient(jax.nn.softmax(-8 * jnp.log(rmse), axis=1)))
    mixed = added(pilot[:, each] * errors[:, :, each] for each in range(RECURSIONS))
    mixed = kept(lax.stop_gradient(mixed))[:, :, None]
    mixed_bias, mixed_mae, mixed_rmse = moments(mixed)
    scale = mixed_mae[LONG]
    rise = states.rise(states.slope[-1], leads[..., None]).reshape(rmse.shape)
    recursions = [
        3 * jnp.log(rmse / mixed_rmse),
        3 * jnp.log(mae[LONG] / scale),
        2 * jnp.log(mae[RECENT] / mixed_mae[RECENT]),
        bias[LONG] / mae[LONG],
        signed_log(rise / scale),
    ]
    at_first_lead = [
        jnp.log(mae[LATEST, :1] / scale[0] + 0.1),
        signed_log(bias[:LONG, 0] / scale[0]),
        signed_log(errors[-1, :1] / scale[0]),
    ]
    series = [
        jnp.log(scale / noise),
        jnp.log(mixed_mae[RECENT] / scale),
        jnp.log(mixed_rmse / scale),
        mixed_bias[LONG] / scale,
        mean(mixed / (jnp.abs(mixed) + 0.03 * scale))[LONG],
        mean(mixed * jnp.abs(mixed))[LONG] / mixed_rmse**2,
    ]
    return _Errors(
        recursions=_joined(recursions + at_first_lead),
        series=_joined(series)[:, 0],
        scale=scale[:, 0],
        pilot=pilot,
        latest=(mixed / scale)[-48:, :, 0],
    )


def _joined(features: list[Values]) -> Values:
    """Each is worked out apart, since XLA uses no vectors within a concatenation."""
    return kept(jnp.concatenate(kept(features)))


def _at_leads(
    timescale: Timescale, scales: Float[Array, "4 series"], log_lead: SeriesAhead
) -> tuple[SeriesAhead, SeriesAhead]:
    """Where each step lies among the leads, and the size of an error there."""
    logs = np.log([*timescale.leads, 4 * timescale.leads[-1]]).astype(scales.dtype)
    widths = np.diff(logs)
    passed = ((log_lead - logs[:-1, None, None]) / widths[:, None, None]).clip(0, 1)
    rises = jnp.diff(jnp.log(scales), axis=0)
    pace = (rises[-1] / widths[-2]).clip(0, 0.5)  # no faster than a random walk's
    beyond = pace * (log_lead - logs[-2]).clip(0)
    growth = sum(passed[:-1] * rises[:, None]) + beyond
    return kept((added(passed), scales[0] * jnp.exp(growth)))


def _places(timescale: Timescale, views: Views, ahead: Steps) -> list[SeriesAhead]:
    """What each step's place in the cycles has shown: its errors' size, and its zeros."""
    rows = len(views.u)
    scatters = [jnp.log(pattern.scatter + 0.02) for pattern in views.patterns]
    nothing = jnp.zeros_like(scatters[0])
    year = scatters.pop() if timescale.dated else nothing
    shortest, *others = scatters or [nothing]

    period = max(timescale.seasons, default=1)
    padding = ((-rows % period, 0), (0, 0))
    zeros, weights = (
        jnp.pad(each, padding).reshape(-1, period, each.shape[-1])
        for each in (views.zeros * views.weights, views.weights)
    )
    memories = np.array([timescale.smoothed / 2 / period, 3])[:, None]
    fading = np.exp(-np.arange(len(zeros))[::-1].clip(max=30 * memories) / memories)
    fading = fading.astype(zeros.dtype)
    shares = _faded_sum(fading, zeros) / (_faded_sum(fading, weights) + 0.5)
    shares = jnp.take_along_axis(shares, (ahead[None] - 1) % period, axis=1)
    factor = views.seasonal(views.patterns)[0][rows:, RATIO, 0]
    return [
        shortest[rows:],
        *shares,
        sum(others, nothing)[rows:],
        year[rows:],
        year[rows - 1],
        jnp.log(factor) / 2,
    ]


def _facts(
    timescale: Timescale,
    units: Units,
    views: Views,
    found: _Errors,
    levels: Float[Array, "3 series"],
    noise: PerSeries,
) -> Float[Array, "features series"]:
    u, weights, zeros = views.u, views.weights, views.zeros
    rows = len(u)
    level, scale = levels[RECENT], found.scale[0]
    fading = _fading(timescale, np.arange(rows), rows, u.dtype)
    count = views.trust.sum(axis=0).clip(1)
    sold = views.trust * (1 - zeros)
    sales = sold.sum(axis=0)

    age = time_axis(rows, 2)[::-1].astype(u.dtype)
    span = jnp.max((views.trust > 0) * age, axis=0)
    # A zero is moved out of reach by degrees, so that these have no jump.
    unsold = jnp.where(views.trust > 0, zeros * (span + 1), rows)
    since_sale = jnp.minimum(jnp.min(age + unsold, axis=0), span + 1)
    before_launch = span - jnp.max(age - unsold, axis=0).clip(0)
    idle = views.trust * (since_sale - age).clip(0, 1)
    # A zero in the off-season is no surprise.
    missed = column_sums(idle * views.seasonal(views.patterns)[0][:rows, RATIO, 0].clip(max=1))
    idle = column_sums(idle)
    usual_zero = 1 - sales / ((count - idle - before_launch).clip(sales) + 1)

    changes = (u[1:] - u[:-1]) / noise
    pairs = weights[1:] * weights[:-1]
    strengths = strengths_of(views)
    nothing = jnp.zeros_like(level)
    strengths = [strengths[0], sum(strengths[1:-1], nothing), sum(strengths[1:][-1:], nothing)]
    errors = found.latest[:, 0].clip(-4, 4)
    constants = [
        *(timescale.bank == bank for bank in BANKS),
        timescale.shortest == 4,
        timescale.weekly,
        timescale.dated,
        np.log(timescale.shortest) / 3,
        len(timescale.seasons) > 1,
    ]
    facts = [
        *signed_log(found.latest[-3:, 0]),
        *_faded_mean(fading, zeros, weights),
        jnp.log(levels[LATEST] / level + 0.05),
        jnp.log(level) / 2,
        jnp.log(scale / level) / 3,
        jnp.log(jnp.max(u * weights.clip(max=1), axis=0) / level + 0.1) / 2,
        jnp.log(count) / 2 - 2,
        jnp.log(count / timescale.shortest).clip(max=3) / 2,
        jnp.log1p(since_sale) / 2,
        jnp.log1p(-missed * jnp.log(usual_zero)) / 2,  # how unlikely that run of zeros is
        jnp.log1p(before_launch) / 3,
        jnp.log1p(sales) / 3,
        1 - units.signed,
        units.wholeness,
        *(jnp.log1p(strength / scale) for strength in strengths),
        _faded_mean(fading[LONG, 1:], (1 - 30 * jnp.abs(changes)).clip(0), pairs),
        _faded_mean(fading[LONG, 1:], (30 * changes).clip(-1, 1), pairs),
        *signed_log(found.latest[-1, 1:]),
        jnp.sum(errors[1:] * errors[:-1], axis=0) / (jnp.sum(errors**2, axis=0) + 3),
        jnp.log(levels[LONG] / level).clip(-4, 4),
        jnp.log1p(span + 1 - count) / 3,  # missing rows
    ]
    return jnp.concatenate(
        [
            found.series,
            jnp.stack(facts).astype(u.dtype),
            np.array(constants, u.dtype)[:, None] + nothing,
        ]
    )
