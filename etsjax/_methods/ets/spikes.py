"""Values that the default forecast sets aside, as if they were missing.

A spike is one value, or a burst of up to three, far from what came before and after it, and from
its place in the other cycles. At the end only one value can be a spike, so a lasting shift is
followed from its second.
"""

import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._statistics.least_squares import least_squares
from etsjax.core._settings import (
    BURST,
    LAUNCH,
    MAX_FREE_SEASON,
    RARE,
    SPIKE,
    SPIKE_IN_LOGS,
    SPIKE_LEFT,
    SURPRISE,
)

_REGRESSIONS = 4
_STRETCH_POINTS = 1 << 15


def zeros_before_launch(panel: Panel) -> np.ndarray:
    """The places of a series' leading zeros, where it has none later: it had not begun."""
    zero = panel.values == 0
    if not zero.any():
        return np.zeros(0, np.int64)
    rest = panel.with_values(np.where(zero, np.nan, panel.values))
    leading = zero & (panel.positions < rest.first_observed[panel.rows])
    count = panel.reduce(np.add, leading.astype(np.int64), 0)
    launched = (count + rest.counts == panel.counts) & (np.minimum(count, rest.counts) >= LAUNCH)
    return np.flatnonzero(leading & launched[panel.rows])


def ordinary_errors(panel: Panel) -> np.ndarray:
    """For each series at unit size, the error up to which an update sees no spike.

    Few values say little of what is ordinary, nor does a constant, and among zeros any usual
    sale is.
    """
    sales = panel.reduce(np.add, (np.abs(panel.values) > 0).astype(np.int64), 0)
    typical = panel.counts / np.maximum(sales, 1)  # the mean size of all the values is 1
    constant = np.equal(*panel.extremes)
    ordinary = np.where(2 * sales < panel.counts, SURPRISE * typical, np.where(constant, 1, 1e-9))
    return np.where((panel.counts < 5) | (sales == 0), np.inf, ordinary)


def find(panel: Panel, hardware: Hardware) -> np.ndarray:
    """The places of the spikes in `panel.values`, found in stretches that fit a CPU's cache."""
    edges = np.flatnonzero(np.diff(panel.offsets // _STRETCH_POINTS)) + 1
    stretches = np.split(np.arange(len(panel)), edges)

    def within(rows: np.ndarray) -> np.ndarray:
        stretch = panel.take(rows)
        found = _find(stretch, 1)
        found = np.union1d(found, _find(stretch.without(found), BURST))
        if panel.regressors:
            found = np.union1d(found, _behind_regressors(stretch.without(found)))
        return panel.offsets[rows[0]] + found

    return np.concatenate(list(hardware.map(within, stretches)))


def _behind_regressors(panel: Panel) -> np.ndarray:
    """Spikes that the regressors' swings hide. A row with a rare effect, such as a promotion, is
    left alone: effects vary, and the coefficient needs that row."""
    panel = panel.with_values(panel.values / panel.units[panel.rows])
    effect = np.where(np.isnan(panel.values), np.nan, _regression(panel))
    effect -= panel.mean(effect)[panel.rows]
    found = _find(Panel(panel.values - effect, panel.lengths, panel.period), 1)
    return found[effect[found] ** 2 < 6 * panel.mean(effect**2)[panel.rows[found]]]


def _regression(panel: Panel) -> np.ndarray:
    """Least squares on time and the regressors."""
    columns, seasons = [panel.positions * 1.0, *panel.regressors.values()], 0 * panel.rows
    return least_squares(panel, columns, 1).predict(panel.rows, seasons, np.stack(columns, axis=1))


def _find(panel: Panel, reach: int) -> np.ndarray:
    """Compare each value with those `reach` rows away."""
    y = panel.values / panel.units[panel.rows]
    sizes = _spike_sizes(panel, y, reach, SPIKE)
    rows = np.unique(panel.rows[sizes != 0])
    if not len(rows):
        return rows
    points = np.flatnonzero(np.isin(panel.rows, rows))
    suspects, y, sizes = panel.take(rows), y[points], sizes[points]
    # Noise often grows with the level, so in a positive series a spike stands out in logs too.
    positive = (suspects.extremes[0] > 0)[suspects.rows]
    logs = np.log(np.where(positive, y, np.nan))
    sizes[positive & (_spike_sizes(suspects, logs, reach, SPIKE_IN_LOGS) == 0)] = 0
    if suspects.regressors:
        sizes[~_unexplained(suspects.with_values(y), reach, sizes)] = 0
    return points[_stand_alone(suspects, y, reach, sizes)]


def _spike_sizes(panel: Panel, y: np.ndarray, reach: int, threshold: float) -> np.ndarray:
    """How far each value stands out, or 0 where that is not far."""
    bump, scale = _bumps(panel, y, reach)
    outlying = np.abs(bump) > threshold * scale
    if panel.period == 1:
        return np.where(outlying, bump, 0)
    # Compare with up to four other cycles. All that there are must agree.
    views, agreed = np.zeros(len(y), np.int8), True
    least, most = np.full(len(y), np.inf), np.full(len(y), -np.inf)
    for lag in (panel.period, 2 * panel.period):
        later, scale = _bumps(panel, y - panel.lagged(y, lag), reach)
        far = np.abs(later) > threshold * scale
        for view, stands_out in ((later, far), (-np.roll(later, -lag), np.roll(far, -lag))):
            absent = np.isnan(view)  # as is what rolls in from the next series' first cycle
            views, agreed = views + ~absent, agreed & (stands_out | absent)
            least, most = np.fmin(least, view), np.fmax(most, view)
    if panel.period > MAX_FREE_SEASON:
        # Under two cycles no season is fitted, and a last peak would be taken for the new level.
        short = (panel.counts > 0) & (panel.counts < 2 * panel.period)
        views[(panel.offsets + panel.last_observed - 1)[short]] = 0
    if reach > 1:  # a burst is too like a season to be judged without another cycle
        outlying &= views > 0
    size = np.where(views == 0, bump, np.where(least > 0, least, np.minimum(most, 0)))
    # Of two cycles that differ, the odd one is that which also differs from its neighbours.
    unseasonal = (views > 0) & agreed & ((views > 1) | _mostly(bump, size))
    # A difference between cycles is noisier than a value, so it need only confirm a plain spike.
    return np.where(unseasonal | (outlying & _mostly(size, bump)), size, 0)


def _mostly(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part * whole > SPIKE_LEFT * whole**2


def _bumps(panel: Panel, y: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Each value less the median of it and its neighbours, and the scale to judge that by."""
    known = y == y
    counts = panel.reduce(np.add, known.astype(np.int64), 0)
    seen = Panel(y[known], counts, 1)
    values, judged = seen.values, counts >= 5 * reach
    before, after = np.roll(values, reach), np.roll(values, -reach)
    smooth = np.clip(values, np.minimum(before, after), np.maximum(before, after))
    first, last = seen.offsets[judged], (seen.offsets + counts - 1)[judged]
    heads, tails = first + np.arange(reach)[:, None], last - np.arange(reach)[:, None]
    smooth[heads], smooth[tails] = smooth[heads + reach], smooth[tails - reach]
    squares = (smooth - np.roll(smooth, reach)) ** 2
    squares[heads] = 0
    if reach > 1:  # a burst that has not ended may be a shift
        smooth[tails] = np.nan
    # A shift in level says nothing of the noise, so no change counts for more than all the rest.
    total, largest = (seen.reduce(ufunc, squares, 0.0) for ufunc in (np.add, np.maximum))
    total = np.where(counts > 10, np.minimum(total, 2 * (total - largest)), total)
    scale = np.sqrt(total / np.maximum(counts - 3 * reach, 1))
    # A scale from few values may be far too small by chance. With no noise to go by, as in a
    # price, a spike must be as large as the series' usual value.
    scale *= 1 + (10 * reach / np.maximum(counts, 1)) ** 2
    scale[scale < 1e-10] = 1 / SPIKE
    bump = np.full(len(y), np.nan)
    bump[known] = np.where(np.repeat(judged, counts), values - smooth, np.nan)
    return bump, np.repeat(scale, panel.lengths)


def _unexplained(panel: Panel, reach: int, sizes: np.ndarray) -> np.ndarray:
    """Where most of a spike is left after the regressors' effects.

    A spike misleads the regression, so the worst few are taken out of it, one at a time.
    """
    used = panel.values
    for _ in range(_REGRESSIONS):
        left = _bumps(panel, panel.values - _regression(panel.with_values(used)), reach)[0]
        unexplained = _mostly(left, sizes)
        misses = np.where(unexplained & (used == used), np.abs(left), np.nan)
        used = np.where(misses == panel.reduce(np.fmax, misses, np.nan)[panel.rows], np.nan, used)
    return unexplained


def _stand_alone(panel: Panel, y: np.ndarray, reach: int, sizes: np.ndarray) -> np.ndarray:
    """Where jumps are common, or are sales among zeros, a spike must dwarf the others too."""
    found, sizes = sizes != 0, np.abs(sizes)
    count = panel.reduce(np.add, found.astype(np.int64), 0)
    zeros = panel.reduce(np.add, (y == 0).astype(np.int64), 0)
    common = (count > np.maximum(reach + 1, RARE * panel.counts)) | (2 * zeros > panel.counts)
    jumps = np.where((2 * zeros > panel.counts)[panel.rows], np.abs(np.nan_to_num(y)), sizes)
    total, number = (panel.reduce(np.add, 1.0 * x, 0.0)[panel.rows] for x in (jumps, jumps > 0))
    dwarfs = (number > 1) & (jumps * (number - 1) > SPIKE * (total - jumps))
    return found & (dwarfs | ~common[panel.rows])
