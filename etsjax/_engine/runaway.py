"""Whether a fitted model's forecast leaves the scale of its data.

It is judged when fitting, over a fixed horizon, so that no result depends on the one asked for.
"""

import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._engine.models import Models, exact_moments
from etsjax.core._model.types import State, take_lanes

_STEPS = np.array([1, 6, 12, 24])


def overshoot(panel: Panel, row: np.ndarray, models: Models, hardware: Hardware) -> np.ndarray:
    """How far each lane's mean or deviation goes, as a multiple of the most that is plausible.

    Plausible is the data's range, and more at each step: a short series may have only begun to
    move. A linear model with additive errors cannot run away.
    """
    form, result = models.form, np.zeros(len(row))
    lanes = np.flatnonzero(form.relative_error | form.relative_trend | form.relative_season)
    if not len(lanes):
        return result
    row = row[lanes]
    with np.errstate(all="ignore"):  # what overflows has run away
        peak = _at_peak(take_lanes(models._replace(initial=State(None)), lanes))
        mean, variance = (part[_STEPS - 1] for part in exact_moments(peak, _STEPS[-1], hardware))
        low, high = (extreme[row] for extreme in panel.extremes)
        pace = np.minimum(1, 6 / panel.counts[row])
        allowed = (high - low + 1e-4) * (1 + pace * _STEPS[:, None])
        reached = np.maximum(np.maximum(mean - high, 2 * (low - mean)), np.sqrt(variance) / 2)
        result[lanes] = np.nan_to_num((reached / allowed).max(axis=0), nan=np.inf, posinf=np.inf)
    if models.final.season is not None:
        # A multiplicative error needs a positive mean, at the season's low point too.
        trough = models.final.level + models.final.season.min(axis=0)
        below_zero = form.relative_error & ~form.relative_season & (trough <= 0)
        result = np.where(below_zero, np.maximum(result, 2), result)
    return result


def _at_peak(models: Models) -> Models:
    """A cheap stand-in with exact moments: the season stays at its peak, growth becomes a slope,
    and an error beside a multiplicative season becomes relative."""
    form, state = models.form, models.final
    level = state.level
    slope = np.where(form.relative_trend, level * (state.slope - 1), state.slope)
    absolute = form.relative_season & ~form.relative_error
    sigma2 = np.where(absolute, models.sigma2 / level**2, models.sigma2)
    if state.season is not None:
        peak = state.season.max(axis=0)
        level = np.where(form.relative_season, level * peak, level + peak)
        slope = np.where(form.relative_season, slope * peak, slope)
    form = form._replace(relative_error=form.relative_error | form.relative_season)
    smoothing = models.smoothing._replace(gamma=np.zeros_like(level))
    return models._replace(form=form, smoothing=smoothing, final=State(level, slope), sigma2=sigma2)
