"""A till's absent rows, in which nothing was sold, and the regressors that they must have had."""

from dataclasses import replace

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._tables.dataset import Dataset

_USUAL_ROWS = 9  # a regressor's usual value is its median over so many rows before a gap
_MOST_ABSENT = 1 / 3
_FEWEST_GAPS = 6
_STRAY_ZEROS = 0.01  # for each absent row: a sale and its return leave a zero even in a till


def refuse_till(dataset: Dataset, present: np.ndarray) -> None:
    """A till has no row where nothing was sold, and to skip those would inflate every forecast.

    The table is judged whole, and each series alone, since slow items may hide among fast ones.
    """
    panel, absent = dataset.stretches[0], ~present
    sparse = panel.reduce(np.add, absent.astype(np.int64), 0) > _MOST_ABSENT * panel.lengths
    if not sparse.any() or np.count_nonzero(panel.values == 0) > _STRAY_ZEROS * absent.sum():
        return
    absent &= ~_regular_gaps(dataset, present)
    counted = panel.reduce(np.logical_and, ~(panel.values % 1 > 0), True)
    missed, spanned, gaps = (
        panel.reduce(np.add, each.astype(np.int64), 0) * counted
        for each in (absent, absent | present, absent & ~np.roll(absent, 1))
    )
    excess = missed - _MOST_ABSENT * spanned
    # Alone, a series must be three standard errors over, or among many one always would be.
    alone = (excess > np.sqrt(2 * spanned)) & (gaps >= _FEWEST_GAPS)
    scattered = gaps.sum() >= _FEWEST_GAPS and gaps.sum() > 1.5 * np.count_nonzero(gaps)
    if alone.any() or (counted.all() and excess.sum() > 0 and scattered):
        row = int(np.argmax(excess * alone if alone.any() else excess))
        raise ValueError(
            f"{dataset.ids.label(row)}: {missed[row] / spanned[row]:.0%} of its dates have no row, "
            "and the table has hardly a 0. Pass absent='zero' if nothing was sold then, or "
            "absent='missing' if those values are not known"
        )


def _regular_gaps(dataset: Dataset, present: np.ndarray) -> np.ndarray:
    """The closed times, and the places in a season that never have a row though most others do."""
    panel, almanac = dataset.stretches[0], dataset.almanac
    places = panel.rows * panel.period + panel.positions % panel.period
    spanned, given = (
        np.bincount(each, minlength=len(panel) * panel.period).reshape(len(panel), -1)
        for each in (places, places[present])
    )
    full = 2 * given.sum(axis=1) >= spanned.sum(axis=1, where=given > 0)
    regular = ((given == 0) & (spanned >= 3) & full[:, None]).ravel()[places]
    if almanac is None or (closures := dataset.closures) is None:
        return regular
    return regular | closures.ravel()[almanac.cells(panel.rows, panel.positions, closures.shape[1])]


def with_zeros(panel: Panel, present: np.ndarray) -> Panel:
    """A regressor in a gap is the median of its usual value and of those on each side.

    So a promotion covers a gap within it, but not the days without a sale that follow it.
    """
    filled = replace(panel, values=np.where(present, panel.values, 0))
    if not panel.regressors:
        return filled
    known, absent = np.flatnonzero(present & ~np.isnan(panel.values)), np.flatnonzero(~present)
    rows, following = panel.rows[absent], np.searchsorted(known, absent)
    _, gaps, which = np.unique(rows + following, return_index=True, return_inverse=True)
    rows, following = rows[gaps], following[gaps]
    first = np.searchsorted(known, panel.offsets)[rows]
    stop = np.searchsorted(known, panel.offsets + panel.lengths)[rows]
    # The known row after each gap, and then those before it. A series with none reads a final 0.
    nearby = (following - np.arange(_USUAL_ROWS + 1)[:, None]).clip(first, stop - 1)
    nearby[:, first == stop] = -1
    regressors = {}
    for name, column in panel.regressors.items():
        values = np.append(column[known], 0)[nearby]
        usual = np.median(values[1:], axis=0)
        after = np.where(following < stop, values[0], usual)
        regressors[name] = column.copy()
        regressors[name][absent] = np.median([values[1], usual, after], axis=0)[which]
    return replace(filled, regressors=regressors)
