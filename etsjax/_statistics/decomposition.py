"""Classical decomposition: a centred moving average, and each season's mean departure from it."""

from collections.abc import Callable

import numpy as np

from etsjax._batch.panel import Panel, ranges
from etsjax._statistics.averages import centred, moving_average
from etsjax._statistics.series import by_season, check_seasons


def is_multiplicative(kind: object) -> bool:
    if kind not in ("additive", "multiplicative"):
        raise ValueError(f"kind must be 'additive' or 'multiplicative', not {kind!r}")
    return kind == "multiplicative"


def not_positive(value: float) -> str:
    return f"has the value {value:g}, but a multiplicative season needs values > 0"


def remove(values: np.ndarray, part: np.ndarray, multiplicative: bool) -> np.ndarray:
    return values / part if multiplicative else values - part


def decompose(panel: Panel, multiplicative: bool) -> tuple[np.ndarray, np.ndarray, Callable]:
    """The trend, lined up with `values`; the seasonal figure `(series, period)`, from the first
    row's season; and a function of the row that says why a series' results are NaN."""
    period = panel.period
    if period < 2:
        raise ValueError("a seasonal decomposition needs a period of 2 or more; pass period=")
    check_seasons(panel, period)
    smallest = panel.extremes[0]
    short, refused = panel.lengths < 2 * period, multiplicative & (smallest <= 0)
    values = np.where((short | refused)[panel.rows], np.nan, panel.values)

    seasons, places = by_season(panel.with_values(values), period)
    bridged = values.copy()
    bridged[places] = _bridged(seasons)
    weights = centred(np.full(period, 1 / period))
    trend = moving_average(panel.with_values(bridged), weights, lead=period // 2)

    means = seasons.mean(remove(values, trend, multiplicative)[places]).reshape(-1, period)
    figure = remove(means, means.mean(axis=1, keepdims=True), multiplicative)

    def cause(row: int) -> str:
        if short[row]:
            length = panel.lengths[row]
            return f"has {length} rows, but a decomposition needs two cycles of {period}"
        if refused[row]:
            return not_positive(smallest[row])
        return f"has too many gaps to estimate each of its {period} seasons"

    trend[np.isnan(figure[:, 0])[panel.rows]] = np.nan
    return trend, figure, cause


def _bridged(seasons: Panel) -> np.ndarray:
    """With each gap filled on the line between the nearest values of the same season.

    Otherwise one gap would blank a whole cycle of the trend, and a few would blank all of it.
    """
    values, known = seasons.values.copy(), np.flatnonzero(~np.isnan(seasons.values))
    spans = (seasons.last_observed - seasons.first_observed) * (seasons.counts > 0)
    if spans.sum() > len(known):
        inside = ranges(seasons.offsets + seasons.first_observed, spans)
        values[inside] = np.interp(inside, known, values[known])
    return values
