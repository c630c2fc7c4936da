"""A till's absent rows, in which nothing was sold, and the regressors that they must have had."""

from dataclasses import replace

import numpy as np

from etsjax._batch.panel import Panel

_USUAL_ROWS = 9  # a regressor's usual value is its median over so many rows before a gap


def with_zeros(panel: Panel, present: np.ndarray | None) -> Panel:
    """A regressor in a gap is the median of its usual value and of those on each side.

    So a promotion covers a gap within it, but not the days without a sale that follow it.
    """
    if present is None:
        return panel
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
