"""Whether a fitted model's forecast leaves the scale of its data.

It is judged when fitting, over a fixed horizon, so that no result depends on the one asked for.
"""

import jax.numpy as jnp

from etsjax.core._model.arrays import Lanes
from etsjax.core._model.types import COUNTS, Form, Group, State, choose, present
from etsjax.core._predict.moments import moments_from, tracks_of
from etsjax.core._settings import RUNAWAY_PACE

_LEADS = 1, 6, 12, 24  # the steps ahead at which a model is judged


def overshoot(group: Group, lowest: Lanes, highest: Lanes, count: Lanes) -> Lanes:
    """How far each lane's mean or deviation goes, as a multiple of the most that is plausible.

    Plausible is the range of the data, which is of unit size, and more at each step: a short
    series may have only begun to move. A linear model with additive errors cannot run away.
    Counts and several seasons are not judged.
    """
    form, state = group.form, group.final
    if form.multiplicative is False or form.family == COUNTS or form.periods:
        return jnp.zeros_like(state.level)
    peak = _at_peak(group)
    tracks = tracks_of(peak.form, peak.final)
    found = moments_from(peak.form, peak.smoothing, tracks, peak.sigma2, max(_LEADS))
    pace, result = jnp.minimum(1, RUNAWAY_PACE / count), jnp.zeros_like(state.level)
    for lead in _LEADS:
        mean, variance = (part[lead - 1] for part in found)
        moved = jnp.maximum(mean - highest, 2 * (lowest - mean))
        allowed = (highest - lowest + 1e-4) * (1 + pace * lead)
        result = jnp.maximum(result, jnp.maximum(moved, jnp.sqrt(variance) / 2) / allowed)
    largest = jnp.finfo(result.dtype).max  # what overflows has run away
    result = jnp.where(form.multiplicative, jnp.nan_to_num(result, nan=largest), 0)
    if state.season is None:
        return result
    # A multiplicative error needs a positive mean, at the season's low point too.
    trough = state.level + state.season.min(axis=0)
    below_zero = form.relative_error & (form.relative_season ^ True) & (trough <= 0)
    return jnp.where(below_zero, jnp.maximum(result, 2), result)


def _at_peak(group: Group) -> Group:
    """A cheap stand-in with exact moments: the season stays at its peak, growth becomes a slope,
    and an error beside a multiplicative season becomes relative."""
    form, state = group.form, group.final
    level = state.level
    slope = choose(form.relative_trend, level * (present(state.slope) - 1), present(state.slope))
    absolute = form.relative_season & (form.relative_error ^ True)
    sigma2 = choose(absolute, group.sigma2 / level**2, group.sigma2)
    if state.season is not None:
        peak = state.season.max(axis=0)
        level = choose(form.relative_season, level * peak, level + peak)
        slope = choose(form.relative_season, slope * peak, slope)
    form = Form(form.relative_error | form.relative_season, form.trended, form.damped, False, False)
    smoothing = group.smoothing._replace(gamma=jnp.zeros_like(level))
    return group._replace(form=form, smoothing=smoothing, final=State(level, slope), sigma2=sigma2)
