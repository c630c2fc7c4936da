"""Whether a fitted model's forecast leaves the scale of its data.

It is judged when fitting, over a fixed horizon, so that no result depends on the one asked for.
"""

import numpy as np

from etsjax._engine.hardware import Hardware
from etsjax._engine.models import Models, exact_moments
from etsjax._panel import Panel
from etsjax.core._model import take_lanes

CHECKED_STEPS = 24


def overshoot(panel: Panel, row: np.ndarray, models: Models, hardware: Hardware) -> np.ndarray:
    """How far each lane's mean or deviation goes, as a multiple of the most that is plausible.

    Plausible is the data's range, and more at each step: a short series may have only begun to
    move. A linear model with additive errors cannot run away.
    """
    form, result = models.form, np.zeros(len(row))
    lanes = np.flatnonzero(form.relative_error | form.relative_trend | form.relative_season)
    if not len(lanes):
        return result
    row, models = row[lanes], take_lanes(models, lanes)
    with np.errstate(all="ignore"):  # what overflows has run away
        mean, variance = exact_moments(_with_exact_moments(models), CHECKED_STEPS, hardware)
        low, high = (extreme[row] for extreme in panel.extremes)
        steps = np.arange(1, CHECKED_STEPS + 1)[:, None]
        pace = np.minimum(1, 6 / panel.counts[row])
        allowed = (high - low + 1e-4) * (1 + pace * steps)
        reached = (
            np.maximum(np.maximum(mean - high, 2 * (low - mean)), np.sqrt(variance) / 2) / allowed
        )
    result[lanes] = np.nan_to_num(reached.max(axis=0), nan=np.inf, posinf=np.inf)
    return result


def _with_exact_moments(models: Models) -> Models:
    """The nearest model of classes 1 to 3: growth becomes a slope, and an error relative."""
    form, state = models.form, models.final
    slope = np.where(form.relative_trend, state.level * (state.slope - 1), state.slope)
    absolute = form.relative_season & ~form.relative_error
    sigma2 = np.where(absolute, models.sigma2 / state.level**2, models.sigma2)
    form = form._replace(relative_error=form.relative_error | form.relative_season)
    return models._replace(form=form, final=state.replace(slope=slope), sigma2=sigma2)
