"""The default for long seasons and for dates: profiles, and a grid that is weighted lead by lead.

Its amounts are smoothed on the scale where their errors are most even: a log, or as they are.
"""

import math
from dataclasses import dataclass, field, replace
from typing import cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._calendar.leads import Leads, at_leads, leads_of, scale_at
from etsjax.core._calendar.profiles import Profiles, profile_effects
from etsjax.core._estimate.initial import guess_coefficients
from etsjax.core._model.arrays import (
    Block,
    BlockColumns,
    CandidatesAhead,
    Flag,
    Lanes,
    PerCandidate,
    PerSeries,
    Rows,
    SeriesAhead,
    SeriesMask,
    choose,
    present,
    time_axis,
)
from etsjax.core._model.dates import Timing
from etsjax.core._model.errors import resolution
from etsjax.core._model.names import Model
from etsjax.core._model.types import Group
from etsjax.core._predict.cycles import cycle_means, damped_sum
from etsjax.core._predict.future import Ahead
from etsjax.core._settings import COMPOUND_GROWTH, ERROR_MEMORY, LOG_CREDIT, OFFSETS, RECORD_MARGIN


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid:
    """What such an ensemble has beside its one group. Arrays have the series last."""

    profiles: Profiles
    leads: Leads
    offset: PerSeries  # added before the log, so that a value near zero is not far off
    strengths: Float[Array, "parts series"]  # the variance of each of `season_names`
    last_error: PerCandidate
    model: Model = field(metadata={"static": True})


def scale_of(
    y: Block, regressors: BlockColumns | None, able: SeriesMask, counts: SeriesMask, lag: int
) -> tuple[SeriesMask, PerSeries]:
    """Whether to take the log of each series that is `able` to, and what to add first.

    The scales are compared by the Laplace likelihood of the latest changes from one cycle's step
    to the next's. A count's profiles take in its zeros, which an offset keeps near its sales.
    """
    sales = jnp.sum(jnp.abs(y) > 0, axis=0).clip(1).astype(y.dtype)
    typical = jnp.nansum(jnp.abs(y), axis=0) / sales
    typical += typical == 0
    offsets = jnp.array(OFFSETS, y.dtype)[:, None] * typical
    values = lax.stop_gradient(y[:, None].clip(0) + offsets)
    scales = jnp.concatenate([jnp.log(values), values[:, :1]], axis=1)
    plain, seen = scales, y == y
    if regressors is not None:  # an effect may be even on one scale and not on another
        columns = lax.stop_gradient(regressors)
        slopes = jax.vmap(lambda z: guess_coefficients(jnp.where(seen, z, 0), seen, columns)[0], 1)
        plain -= jnp.einsum("tcs,kcs->tks", columns, slopes(scales), precision="highest")
    steps = jnp.diff(plain, axis=0)
    lag = lag if 1 < lag < len(y) - 1 else 0
    changes = steps[lag:] - steps[:-lag] if lag else steps
    known = changes == changes
    age = (known.sum(axis=0) - jnp.cumsum(known, axis=0)).astype(y.dtype)
    say = known * jnp.exp(-age / (ERROR_MEMORY * known.sum(axis=0).clip(1)).astype(y.dtype))

    def mean(rows: Float[Array, "time scales series"]) -> Float[Array, "scales series"]:
        return jnp.sum(say * jnp.nan_to_num(rows), axis=0) / say.sum(axis=0).clip(1e-9)

    stretch = mean(scales[lag + 1 :]).at[-1].set(0)  # the log of dy/dz
    score = jnp.log(mean(jnp.abs(changes)) + resolution(y.dtype)) + stretch
    best = jnp.where(counts, len(OFFSETS) - 1, jnp.argmin(score.at[0].add(-LOG_CREDIT), axis=0))
    logs = able & (best < len(OFFSETS))
    return logs, jnp.sum(offsets * (logs & (time_axis(len(OFFSETS), 2) == best)), axis=0)


def to_scale(logs: Flag, offset: Lanes, y: Rows) -> Rows:
    return jnp.where(logs, jnp.log(jnp.where(logs & (y + offset > 0), y + offset, 1)), y) + 0 * y


def from_scale(logs: Flag, offset: Lanes, z: Rows) -> Rows:
    most = math.log(jnp.finfo(z.dtype).max) / 3
    return jnp.where(logs, jnp.exp(jnp.where(logs, z, 0).clip(max=most)) - offset, z)


def with_calendar(
    grid: Grid | None, regressors: BlockColumns | None, timing: Timing | None
) -> BlockColumns | None:
    """The profiles' effect is one more regressor, whose coefficient is 1."""
    if grid is None:
        return regressors
    timing = present(timing)
    effects = profile_effects(grid.profiles, timing, grid.model.fractional)
    effect = sum(effects, jnp.zeros_like(timing.steps))[:, None]
    return effect if regressors is None else jnp.concatenate([regressors, effect], axis=1)


def rescaled_grid(grid: Grid, logs: SeriesMask, factor: PerSeries) -> Grid:
    same = choose(logs, 1, factor)
    return replace(
        grid,
        profiles=jax.tree.map(lambda part: part * same, grid.profiles),
        leads=grid.leads._replace(scale=grid.leads.scale * same, record=grid.leads.record * same),
        offset=grid.offset * factor,
        last_error=grid.last_error * same,
    )


def grid_amounts(
    grid: Grid, group: Group, effect: CandidatesAhead | float, phase: PerSeries, ahead: Ahead
) -> tuple[SeriesAhead, SeriesAhead]:
    """The median and the scale of each step's amount."""
    leads, steps = leads_of(grid.model), time_axis(ahead.steps, 2) + ahead.gap + 1
    found, logs = grid.leads, cast(Array, group.form.logarithmic)[0]
    # History says nothing of an error past all earlier ones, so that part is taken for a shift.
    usual = grid.last_error.clip(-RECORD_MARGIN * found.record, RECORD_MARGIN * found.record)
    shift = (1 - group.smoothing.alpha) * (grid.last_error - usual)
    carried = at_leads(found.weights * found.carried * usual, leads, steps).sum(axis=1)
    carried *= (int(leads[-1]) / steps.astype(carried.dtype)).clip(max=1)
    # Growth compounds only so far and then goes on in a line, as a jump looks like fast growth.
    rise = present(group.final.slope) * damped_sum(group.smoothing.phi, steps[:, None])
    excess = logs * (rise - COMPOUND_GROWTH).clip(0)
    means = cycle_means(group, ahead) + effect + shift - excess + jnp.log1p(excess)
    mean = jnp.sum(at_leads(found.weights, leads, steps) * means, axis=1)
    median = from_scale(logs, grid.offset, mean + carried)
    places = (phase.astype(jnp.int32) + steps - 1) % len(found.spread)
    scale = scale_at(found, leads, steps) * jnp.take_along_axis(found.spread, places, axis=0)
    return median, scale * jnp.where(logs, median + grid.offset, 1)
