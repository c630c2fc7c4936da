"""How the combination fits a long season.

Within one the errors run in streaks, and the likelihood chases each with a high alpha, which
spoils the forecast of the next cycle. So each model is also fitted with alpha held low, and is
judged by its errors many steps ahead.
"""

from dataclasses import replace

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._engine.fitting import Request

_LONG = 24
_CAPS = (1.0, 0.1, 0.01)
_SHIFT = 5.0  # mean absolute changes, which is four normal deviations


def far_ahead(request: Request) -> Request:
    starts = tuple((0.7, 0.01, 0.15, 0.8, 1.0, cap) for cap in _CAPS)
    return replace(request, far_ahead=True, starts=starts)


def suited(panel: Panel) -> np.ndarray:
    """The series that are more alike a cycle apart than part of one, and are long enough for
    multi-step errors to be trusted. On others, a low alpha would win by fitting their mean."""
    period, y = panel.period, panel.values
    if period < _LONG:
        return np.zeros(len(panel), bool)
    whole, half, third = (panel.mean((y - panel.lagged(y, period // n)) ** 2) for n in (1, 2, 3))
    enough = np.clip(336, 2 * period, 5 * period)
    return (panel.counts >= enough) & (whole < (half + third) / 2) & ~_just_shifted(panel)


def _just_shifted(panel: Panel) -> np.ndarray:
    """Whether the last two changes from a cycle before are both far larger than earlier ones,
    which a low alpha could not follow."""
    changes = panel.values - panel.lagged(panel.values, panel.period)
    known = changes == changes
    seen = Panel(np.abs(changes[known]), panel.reduce(np.add, 1 * known, 0), 1)
    from_end = seen.lengths[seen.rows] - seen.positions
    typical = seen.mean(np.where(from_end > panel.period // 2, seen.values, np.nan))
    last = seen.reduce(np.fmin, np.where(from_end <= 2, seen.values, np.nan), np.nan)
    return last > _SHIFT * typical
