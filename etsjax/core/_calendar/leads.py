"""Smoothing for long seasons, where errors run in streaks and the likelihood would chase them.

A grid of smoothing parameters runs side by side. At each of a few leads, a share of the last error
is carried forward, and the candidates are weighted by the errors that they then made that far
ahead. The same errors give the intervals. Other leads are read between these.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from etsjax.core._calendar.profiles import window_of
from etsjax.core._estimate.initial import guess
from etsjax.core._model.arrays import (
    UNSET,
    Block,
    Index,
    Paths,
    PerCandidate,
    PerSeries,
    Rows,
    SeriesAhead,
    advanced,
    last_observed,
    time_axis,
)
from etsjax.core._model.cycles import run_cycles, tables_of
from etsjax.core._model.errors import resolution
from etsjax.core._model.names import Model
from etsjax.core._model.types import Form, Group, Smoothing, State
from etsjax.core._predict.cycles import damped_sum
from etsjax.core._predict.future import Draws
from etsjax.core._settings import (
    ERROR_MEMORY,
    FAR_LEAD,
    FINE_TRENDS,
    FIRST_GAINS,
    GAINS,
    LEAD_CREDIT,
    LEADS,
    LEAST_MEMORY,
    LONE_VALUE_SPREAD,
    MOST_ORIGINS,
    SHARE_CREDIT,
    SHARPNESS,
    SMALL_SAMPLE,
    SPREAD_CREDIT,
    TREND_GAP,
    TREND_VALUES,
    TRENDS,
)
from etsjax.core._solve.xla import kernel_if

_FIRST_STREAK = 1 << 21  # where the streaks' draws start among the numbers of `Draws.others`


class Leads(NamedTuple):
    """What the past errors say of each of `leads_of` a model."""

    weights: Float[Array, "leads candidates series"]
    carried: Float[Array, "leads candidates series"]  # the share of the last error
    scale: Float[Array, "leads series"]  # of Student's t
    dof: PerSeries
    spread: Float[Array, "period series"]  # the errors' relative size at each place
    lasting: PerSeries  # the share of a far error's variance that runs in streaks
    decay: PerSeries  # and how much of a streak is left a step later
    record: PerCandidate  # the largest one-step error before the last few


def leads_of(model: Model) -> np.ndarray:
    whole = [period for period in model.whole_periods if period > 7]
    return np.unique([*LEADS, *whole, *(cycles * min(whole) for cycles in (2, 4) if whole)])


def grid_of(model: Model) -> tuple[Smoothing[np.ndarray], np.ndarray]:
    """Each candidate's parameters, and its γ for each whole period."""
    whole = model.whole_periods
    sub_daily = len(whole) > 1 or any(period > 7 for period in whole)
    gains: list[tuple[float, ...]] = [
        FIRST_GAINS if i == 0 and sub_daily else GAINS for i in range(min(len(whole), 2))
    ]
    gains += [GAINS[1:2]] * (len(whole) - 2)
    rows = [
        (*trend, *own)
        for trend in (FINE_TRENDS if sub_daily else TRENDS)
        for own in product(*gains)
    ]
    alpha, beta, phi, *gammas = np.array(rows).T
    gammas = np.reshape(gammas, (len(whole), len(rows))) * (1 - alpha)
    return Smoothing(alpha, alpha * beta, gammas.sum(axis=0), phi), gammas


def started(
    model: Model, form: Form, z: Block, tables: Sequence[Float[Array, "period series"]]
) -> Group:
    """The grid at the first row of values that have no season left."""
    (smoothing, gammas), first = grid_of(model), guess(z, z == z, 1, False)
    zero = jnp.zeros((len(smoothing.alpha), z.shape[1]), z.dtype)
    smoothing, gammas = jax.tree.map(
        lambda p: zero + p.astype(z.dtype)[..., None], (smoothing, gammas)
    )
    trended = smoothing.beta > 0
    level, slope = jnp.where(trended, first.level, first.flat_level), trended * first.slope
    initial: State[Any] = State(
        level, slope, tuple(table[:, None] + zero for table in tables), zero
    )
    form = form._replace(
        trended=trended, damped=smoothing.phi < 1, logarithmic=form.logarithmic & (zero == 0)
    )
    return Group(form, smoothing, initial, UNSET, zero, None, zero, zero, None, gammas)


def judged(model: Model, form: Form, rest: Block, fused: bool) -> tuple[Leads, PerCandidate]:
    """From the last rows of values with the profiles taken out. Also gives each
    candidate's one-step variance."""
    rows = min(window_of(model), len(rest))
    skipped = (last_observed(rest == rest) - rows).clip(0)
    z = advanced(rest, skipped)[:rows]
    whole = model.whole_periods
    group = started(model, form, z, [jnp.zeros((period, z.shape[1]), z.dtype) for period in whole])
    seen, leads = z == z, leads_of(model)
    steps = kernel_if(fused, lambda: run_cycles(group, z[:, None], seen[:, None])[0])()

    # Neighbouring origins make nearly the same errors.
    every = next(
        n for n in (1, 5, 11, 23, 47, 97) if window_of(model) <= n * MOST_ORIGINS or n == 97
    )
    age = (last_observed(seen) - time_axis(rows, 2)).clip(0).astype(z.dtype)
    memory = jnp.maximum(ERROR_MEMORY * seen.sum(axis=0), LEAST_MEMORY).astype(z.dtype)
    # A missing row is an origin too, or a series of one value a week would have no short lead.
    say = jnp.exp(-age / memory)[::every]
    # A few values lie near some line by chance, and a slope runs unchecked through a long gap.
    count, steps_in = seen.sum(axis=0).astype(z.dtype), time_axis(rows, 2)
    gap = jnp.max((age > 0) * (steps_in - lax.cummax(seen * steps_in)), axis=0).astype(z.dtype)
    prior = -1 * group.form.trended * ((TREND_VALUES / count.clip(1)) ** 2 + (gap / TREND_GAP) ** 2)
    later = jnp.pad(z, ((0, leads[-1]), (0, 0)), constant_values=jnp.nan)
    tapes = [
        jnp.concatenate(pair) for pair in zip(tables_of(group.initial), steps.season, strict=True)
    ]
    level, slope, last = (part[::every] for part in (steps.level, steps.slope, steps.error))
    tiny, origins = resolution(z.dtype), np.arange(0, rows, every, dtype=np.int32)

    def at_lead(
        before: tuple[Array, ...], ahead: tuple[Index, PerCandidate]
    ) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        (earlier_lead, earlier_share, earlier_sizes, earlier_scale), (lead, slopes) = before, ahead

        def window(values: Rows, start: Index) -> Float[Array, "origins *lanes"]:
            return values.at[origins + start].get(mode="promise_in_bounds")

        actual = window(later, lead)
        scored = (say * (actual == actual))[:, None]
        errors = jnp.nan_to_num(actual)[:, None] - level - slope * slopes
        errors -= sum(
            window(tape, 1 + (lead - 1) % period) for tape, period in zip(tapes, whole, strict=True)
        )
        share = jnp.sum(scored * errors * last, axis=0) / (
            jnp.sum(scored * last**2, axis=0) + tiny**2
        )
        # Errors this far apart overlap, and are worth fewer.
        total, count = (
            scored.sum(axis=0)[0],
            scored.sum(axis=0)[0] * every / jnp.sqrt(lead.astype(z.dtype)),
        )
        share *= count / (count + SHARE_CREDIT)
        share = share.clip(
            jnp.where(earlier_lead == 0, -1, earlier_share.clip(max=0)),
            jnp.where(earlier_lead == 0, 1, earlier_share.clip(0)),
        )
        errors -= share * last
        # With few errors, go on from the lead before as a random walk would.
        trust = jnp.where(earlier_lead == 0, 1, count / (count + LEAD_CREDIT))
        growth = jnp.sqrt(lead / earlier_lead.clip(1)).astype(z.dtype)
        sizes = jnp.sum(scored * jnp.abs(errors), axis=0) / total.clip(1e-9) + tiny
        sizes = trust * sizes + (1 - trust) * growth * earlier_sizes
        sharpness = jnp.minimum(count * SHARPNESS[0], SHARPNESS[1]) + 2
        weights = jax.nn.softmax(prior - sharpness * jnp.log(sizes), axis=0)
        mixed = jnp.sum(weights * errors, axis=1) * (scored[:, 0] > 0)
        scale = jnp.sum(scored[:, 0] * jnp.abs(mixed), axis=0) / total.clip(1e-9) + tiny
        scale = trust * scale + (1 - trust) * growth * earlier_scale
        return (lead, share, sizes, scale), (weights, share, scale, mixed / scale, scored[:, 0])

    start: tuple[Array, ...] = (
        jnp.int32(0),
        *[jnp.zeros_like(group.weight)] * 2,
        jnp.zeros_like(z[0]),
    )
    ahead = (
        cast(Array, leads.astype(np.int32)),
        damped_sum(group.smoothing.phi, jnp.array(leads)[:, None, None]),
    )
    weights, carried, scale, errors, scored = lax.scan(at_lead, start, ahead)[1]

    shortest = min(whole, default=1)
    places = (origins + leads[:, None])[..., None] + skipped
    spread = _spread(errors, scored, places % shortest, shortest)
    errors /= jnp.take_along_axis(spread[None], places % shortest, axis=1)
    dof, mean_size = _tails(errors, scored, count)
    scale *= (1 + SMALL_SAMPLE / count.clip(1)) / mean_size
    scale = jnp.where(
        count > 2, scale, LONE_VALUE_SPREAD * jnp.sqrt(leads.astype(z.dtype))[:, None]
    )
    far = min(len(leads) - 1, FAR_LEAD)
    sigma2 = jnp.sum(steps.error**2, axis=0) / count.clip(1) + tiny**2
    earlier = (seen & (age > LEADS[-1]))[:, None]
    record = jnp.where(earlier, jnp.abs(steps.error), 0).max(axis=0)
    record = jnp.where(earlier.sum(axis=0) > LEADS[-1], record, jnp.inf)
    streaks = _streaks(errors[far], every)
    return Leads(weights, carried, scale, dof, spread, *streaks, record), sigma2


def _spread(
    errors: Float[Array, "leads origins series"],
    scored: Float[Array, "leads origins series"],
    places: Int[Array, "leads origins series"],
    period: int,
) -> Float[Array, "period series"]:
    """The mean size of the errors at each place of the shortest season, shrunk towards 1."""
    columns = jnp.arange(errors.shape[-1])
    total, count = (
        jnp.zeros((period, len(columns)), errors.dtype).at[places, columns].add(part) / len(errors)
        for part in (scored * jnp.abs(errors), scored)
    )
    if period > 7:
        total, count = (
            cast(Array, sum(jnp.roll(a, shift, axis=0) for shift in (-1, 0, 1)))
            for a in (total, count)
        )
    spread = (total + SPREAD_CREDIT) / (count + SPREAD_CREDIT)
    return spread / ((jnp.sum(spread * count, axis=0) + 1) / (count.sum(axis=0) + 1))


def _tails(
    errors: Float[Array, "leads origins series"],
    scored: Float[Array, "leads origins series"],
    count: PerSeries,
) -> tuple[PerSeries, PerSeries]:
    """The degrees of freedom at which t is as uneven as these errors, and that t's mean size."""
    total = scored.sum(axis=(0, 1)) + 1e-9
    size, root = (
        jnp.sum(scored * (errors**2 + 1e-12) ** p, axis=(0, 1)) / total for p in (0.5, 0.25)
    )
    dofs = np.geomspace(3, 60, 12)

    def moment(p: float) -> np.ndarray:  # of |t|
        ratios = [math.gamma((dof - p) / 2) / math.gamma(dof / 2) for dof in dofs]
        return dofs ** (p / 2) * math.gamma((p + 1) / 2) / math.sqrt(math.pi) * np.array(ratios)

    found = jnp.interp(root**2 / (size + 1e-9), moment(0.5) ** 2 / moment(1), 1 / dofs)
    dof = (1 / (found + 1 / count.clip(1))).clip(3).astype(errors.dtype)
    return dof, jnp.interp(dof, dofs, moment(1)).astype(errors.dtype)


def _streaks(errors: Float[Array, "origins series"], every: int) -> tuple[PerSeries, PerSeries]:
    """Those of an AR(1) plus noise with the same autocorrelations at two lags."""
    near, far = (
        (jnp.sum(errors[lag:] * errors[:-lag], axis=0) / (jnp.sum(errors**2, axis=0) + 1e-9)).clip(
            0.02
        )
        for lag in (1, 6)
    )
    decay = (far / near).clip(0.01, 0.999) ** (1 / (5 * every))
    return (near / decay**every).clip(0, 1), decay


def at_leads(
    values: Float[Array, "leads *rest series"],
    leads: np.ndarray,
    ahead: Int[Array, "horizon series"],
) -> Float[Array, "horizon *rest series"]:
    """The values at these steps ahead, by linear interpolation in the log of the lead."""
    logs, wanted = jnp.log(leads.astype(values.dtype)), jnp.log(ahead.astype(values.dtype))
    place = jnp.interp(wanted, logs, jnp.arange(len(leads), dtype=values.dtype))
    shares = (1 - jnp.abs(place[:, None] - time_axis(len(leads), 2))).clip(0)
    return jnp.einsum("hls,l...s->h...s", shares, values, precision="highest")


def scale_at(found: Leads, leads: np.ndarray, ahead: Int[Array, "horizon series"]) -> SeriesAhead:
    """Past the last lead it grows as it last did, though no faster than a random walk's."""
    logs = jnp.log(found.scale)
    rate = ((logs[-1] - logs[-3]) / math.log(leads[-1] / leads[-3])).clip(0, 0.5)
    beyond = jnp.log(ahead.astype(logs.dtype) / int(leads[-1])).clip(0)
    return jnp.exp(at_leads(logs, leads, ahead) + rate * beyond)


def streak_scores(found: Leads, draws: Draws) -> Paths:
    """Normal scores for some paths, correlated as the far errors were."""
    own = draws.others(_FIRST_STREAK + jnp.arange(len(draws.shocks) + 1, dtype=jnp.int32))

    def advance(
        streak: Float[Array, "paths series"], shock: Float[Array, "paths series"]
    ) -> tuple[Float[Array, "paths series"], Float[Array, "paths series"]]:
        return (found.decay * streak + jnp.sqrt(1 - found.decay**2) * shock,) * 2

    streaks = lax.scan(advance, own[0] + 0 * found.decay, draws.shocks)[1]
    return jnp.sqrt(found.lasting) * streaks + jnp.sqrt((1 - found.lasting).clip(1e-12)) * own[1:]
