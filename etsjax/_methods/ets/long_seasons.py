"""How the combination fits a long season.

Within one the errors run in streaks, and the likelihood chases each with a high alpha, which
spoils the forecast of the next cycle. So each model is also fitted with alpha held low, and is
judged by its errors many steps ahead.
"""

import numpy as np

from etsjax._batch.panel import Panel
from etsjax.core._settings import FAR_CYCLES, FAR_SHIFT, FAR_VALUES, LONG_PERIOD


def suited(panel: Panel) -> np.ndarray:
    """The series that are more alike a cycle apart than part of one, and are long enough for
    multi-step errors to be trusted. On others, a low alpha would win by fitting their mean."""
    period, y = panel.period, panel.values
    if period < LONG_PERIOD:
        return np.zeros(len(panel), bool)
    whole, half, third = (panel.mean((y - panel.lagged(y, period // n)) ** 2) for n in (1, 2, 3))
    enough = np.clip(FAR_VALUES, *(cycles * period for cycles in FAR_CYCLES))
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
    return last > FAR_SHIFT * typical
