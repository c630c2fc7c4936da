"""Values that the default forecast sets aside, as if they were missing.

A spike is one value far from both of its neighbours, and from its place in the other cycles. Two
in a row are not a spike, so a lasting shift is followed from its second value.
"""

import numpy as np

from etsjax._classical.least_squares import least_squares
from etsjax._panel import Panel

THRESHOLD = 12.0  # in changes of the median-smoothed series, which are about 0.7 of the noise
SURPRISE = 8.0  # the same for an update, in deviations of the one-step error
_RARE = 0.04  # more of a series than this are its character, not accidents
_STRETCH_POINTS = 1 << 15
_LAUNCH = 4  # the fewest zeros before a launch, and the fewest values after it


def zeros_before_launch(panel: Panel) -> np.ndarray:
    """The places of a series' leading zeros, where it has none later: it had not begun."""
    zero = panel.values == 0
    if not zero.any():
        return np.zeros(0, np.int64)
    rest = panel.with_values(np.where(zero, np.nan, panel.values))
    leading = zero & (panel.positions < rest.first_observed[panel.rows])
    count = panel.reduce(np.add, leading.astype(np.int64), 0)
    launched = (count + rest.counts == panel.counts) & (np.minimum(count, rest.counts) >= _LAUNCH)
    return np.flatnonzero(leading & launched[panel.rows])


def ordinary_errors(panel: Panel) -> np.ndarray:
    """For each series at unit size, the error up to which an update sees no spike.

    Few values say little of what is ordinary, and among zeros any usual sale is.
    """
    sales = panel.reduce(np.add, (np.abs(panel.values) > 0).astype(np.int64), 0)
    typical = panel.counts / np.maximum(sales, 1)  # the mean size of all the values is 1
    ordinary = np.where(2 * sales < panel.counts, SURPRISE * typical, 1e-9)
    return np.where((panel.counts < 5) | (sales == 0), np.inf, ordinary)


def find(panel: Panel) -> np.ndarray:
    """The places of the spikes in `panel.values`, found in stretches that fit a CPU's cache."""
    edges = np.flatnonzero(np.diff(panel.offsets // _STRETCH_POINTS)) + 1
    stretches = np.split(np.arange(len(panel)), edges)
    return np.concatenate([panel.offsets[rows[0]] + _find(panel.take(rows)) for rows in stretches])


def _find(panel: Panel) -> np.ndarray:
    y = panel.values / panel.units[panel.rows]
    sizes = _spike_sizes(panel, y)
    rows = np.unique(panel.rows[sizes != 0])
    if not len(rows):
        return rows
    points = np.flatnonzero(np.isin(panel.rows, rows))
    suspects, y, sizes = panel.take(rows), y[points], sizes[points]
    # Noise often grows with the level, so in a positive series a spike is one in logs too.
    positive = (suspects.extremes[0] > 0)[suspects.rows]
    sizes[positive & (_spike_sizes(suspects, np.log(np.where(positive, y, np.nan))) == 0)] = 0
    if suspects.regressors:
        unexplained = _bumps(suspects, _less_regression(suspects.with_values(y)))[0]
        sizes[~(unexplained * sizes > sizes**2 / 2)] = 0
    return points[_stand_alone(suspects, y, sizes)]


def _spike_sizes(panel: Panel, y: np.ndarray) -> np.ndarray:
    """How far each value stands out, or 0 where that is not far."""
    bump, limit = _bumps(panel, y)
    outlying = np.abs(bump) > limit
    if panel.period == 1:
        return np.where(outlying, bump, 0)
    # Compare with up to four other cycles. All that there are must agree.
    views, least, most, agreed = 0, np.full(len(y), np.inf), np.full(len(y), -np.inf), True
    for lag in (panel.period, 2 * panel.period):
        later, limit = _bumps(panel, y - panel.lagged(y, lag))
        far = np.abs(later) > limit
        for view, stands_out in ((later, far), (-np.roll(later, -lag), np.roll(far, -lag))):
            absent = np.isnan(view)  # as is what rolls in from the next series' first cycle
            views, agreed = views + ~absent, agreed & (stands_out | absent)
            least, most = np.fmin(least, view), np.fmax(most, view)
    size = np.where(views == 0, bump, np.where(least > 0, least, np.minimum(most, 0)))
    # Of two cycles that differ, the odd one is that which also differs from its neighbours.
    backed = (views > 1) | (bump * size > size**2 / 2)
    return np.where(np.where(views == 0, outlying, agreed & backed), size, 0)


def _bumps(panel: Panel, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value less the median of it and its neighbours, and the most that is ordinary."""
    known = y == y
    counts = panel.reduce(np.add, known.astype(np.int64), 0)
    seen = Panel(y[known], counts, 1)
    values, judged = seen.values, counts >= 5
    before, after = np.roll(values, 1), np.roll(values, -1)
    smooth = np.clip(values, np.minimum(before, after), np.maximum(before, after))
    first, last = seen.offsets[judged], (seen.offsets + counts - 1)[judged]
    smooth[first], smooth[last] = smooth[first + 1], smooth[last - 1]
    changes = smooth - np.roll(smooth, 1)
    changes[first] = 0
    scale = np.sqrt(seen.reduce(np.add, changes**2, 0.0) / np.maximum(counts - 3, 1))
    # A scale from few values may be far too small by chance.
    limit = THRESHOLD * (1 + (10 / np.maximum(counts, 1)) ** 2) * scale + 1e-9
    bump = np.full(len(y), np.nan)
    bump[known] = np.where(np.repeat(judged, counts), values - smooth, np.nan)
    return bump, np.repeat(limit, panel.lengths)


def _less_regression(panel: Panel) -> np.ndarray:
    columns = [panel.positions * 1.0, *panel.regressors.values()]
    estimates = least_squares(panel, columns, 1)
    seasons = np.zeros_like(panel.rows)
    return panel.values - estimates.predict(panel.rows, seasons, np.stack(columns, axis=1))


def _stand_alone(panel: Panel, y: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Where jumps are common, or are sales among zeros, a spike must dwarf the others too."""
    found, sizes = sizes != 0, np.abs(sizes)
    count = panel.reduce(np.add, found.astype(np.int64), 0)
    zeros = panel.reduce(np.add, (y == 0).astype(np.int64), 0)
    common = (count > np.maximum(2, _RARE * panel.counts)) | (2 * zeros > panel.counts)
    jumps = np.where((2 * zeros > panel.counts)[panel.rows], np.abs(np.nan_to_num(y)), sizes)
    total, number = (panel.reduce(np.add, 1.0 * x, 0.0)[panel.rows] for x in (jumps, jumps > 0))
    dwarfs = (number > 1) & (jumps * (number - 1) > THRESHOLD * (total - jumps))
    return found & (dwarfs | ~common[panel.rows])
