"""The default for long seasons and for dates: profiles, and a grid that is weighted lead by lead.

Its amounts are smoothed on the log scale, unless the series has negative values.
"""

import math
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp

from etsjax.core._calendar.leads import Leads, at_leads, leads_of, scale_at
from etsjax.core._calendar.profiles import Profiles, profile_effects
from etsjax.core._model.arrays import Array, choose, time_axis
from etsjax.core._model.dates import Timing
from etsjax.core._model.names import Model
from etsjax.core._model.types import Group
from etsjax.core._predict.cycles import cycle_means
from etsjax.core._predict.future import Ahead


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid:
    """What such an ensemble has beside its one group. Arrays have the series last."""

    profiles: Profiles
    leads: Leads
    offset: Array  # added before the log, so that a value near zero is not far off
    strengths: Array  # (parts, series) the variance of each of `season_names`
    last_error: Array  # (candidates, series)
    model: Model = field(metadata={"static": True})


def to_scale(logs: Array, offset: Array, y: Array) -> Array:
    return jnp.where(logs, jnp.log(jnp.where(logs & (y + offset > 0), y + offset, 1)), y) + 0 * y


def from_scale(logs: Array, offset: Array, z: Array) -> Array:
    most = math.log(jnp.finfo(z.dtype).max) / 3
    return jnp.where(logs, jnp.exp(jnp.where(logs, z, 0).clip(max=most)) - offset, z)


def with_calendar(
    grid: Grid | None, regressors: Array | None, timing: Timing | None
) -> Array | None:
    """The profiles' effect is one more regressor, whose coefficient is 1."""
    if grid is None:
        return regressors
    effects = profile_effects(grid.profiles, timing, grid.model.fractional)
    effect = sum(effects, jnp.zeros_like(timing.steps))[:, None]
    return effect if regressors is None else jnp.concatenate([regressors, effect], axis=1)


def rescaled_grid(grid: Grid, logs: Array, factor: Array) -> Grid:
    same = choose(logs, 1, factor)
    return replace(
        grid,
        profiles=jax.tree.map(lambda part: part * same, grid.profiles),
        leads=grid.leads._replace(scale=grid.leads.scale * same),
        offset=grid.offset * factor,
        last_error=grid.last_error * same,
    )


def grid_amounts(
    grid: Grid, group: Group, effect: Array, phase: Array, ahead: Ahead
) -> tuple[Array, Array]:
    """The median and the scale of each step's amount."""
    leads, steps = leads_of(grid.model), time_axis(ahead.steps, 2) + ahead.gap + 1
    found, logs = grid.leads, group.form.logarithmic[0]
    shares = at_leads(found.weights * found.carried * grid.last_error, leads, steps).sum(axis=1)
    means = jnp.sum(
        at_leads(found.weights, leads, steps) * (cycle_means(group, ahead) + effect), axis=1
    )
    median = from_scale(
        logs, grid.offset, means + shares * (leads[-1] / steps).clip(max=1).astype(means.dtype)
    )
    places = (phase.astype(jnp.int32) + steps - 1) % len(found.spread)
    scale = scale_at(found, leads, steps) * jnp.take_along_axis(found.spread, places, axis=0)
    return median, scale * jnp.where(logs, median + grid.offset, 1)
