"""Classical decomposition: a centred moving average, and each season's mean departure from it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from etsjax._batch.blocks import ByRow
from etsjax._batch.panel import Panel
from etsjax._statistics.averages import centred, moving_average
from etsjax._statistics.series import by_cycle, check_seasons, for_each_series


def is_multiplicative(kind: object) -> bool:
    if kind not in ("additive", "multiplicative"):
        raise ValueError(f"kind must be 'additive' or 'multiplicative', not {kind!r}")
    return kind == "multiplicative"


def not_positive(value: float) -> str:
    return f"has the value {value:g}, but a multiplicative season needs values > 0"


def remove(values: np.ndarray, part: np.ndarray, multiplicative: bool) -> np.ndarray:
    return values / part if multiplicative else values - part


def decompose(panel: Panel, multiplicative: bool) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """The trend, lined up with `values`; the seasonal figure `(series, period)`, from the first
    row's season; and the cause for each row that cannot be decomposed, whose results are NaN."""
    period = panel.period
    if period < 2:
        raise ValueError("a seasonal decomposition needs a period of 2 or more; pass period=")
    check_seasons(panel, period)
    smallest = panel.extremes[0]
    short, refused = panel.lengths < 2 * period, multiplicative & (smallest <= 0)
    values = np.where((short | refused)[panel.rows], np.nan, panel.values)

    by_season = partial(for_each_series, static=(period,), shortest=period)
    gaps = (panel.counts < panel.lengths).any()
    bridged = by_season(_bridge, panel, [values]) if gaps else values
    weights = centred(np.full(period, 1 / period))
    trend = moving_average(panel.with_values(bridged), weights, lead=period // 2)

    means = by_season(_season_means, panel, [remove(values, trend, multiplicative)])
    figure = remove(means, means.mean(axis=1, keepdims=True), multiplicative)

    def cause(row: int) -> str:
        if short[row]:
            length = panel.lengths[row]
            return f"has {length} rows, but a decomposition needs two cycles of {period}"
        if refused[row]:
            return not_positive(smallest[row])
        return f"has too many gaps to estimate each of its {period} seasons"

    failed = np.isnan(figure[:, 0])
    trend[failed[panel.rows]] = np.nan
    return trend, figure, {row: cause(row) for row in np.flatnonzero(failed).tolist()}


def _season_means(period: int, data: Float[Array, "1 time"]) -> Float[Array, "period"]:
    return jnp.nanmean(by_cycle(data[0], period, jnp.nan), axis=0)


def _bridge(period: int, data: Float[Array, "1 time"]) -> ByRow:
    """Fill each gap on the line between the nearest values of the same season.

    Otherwise one gap would blank a whole cycle of the trend, and a few would blank all of it.
    """
    y = by_cycle(data[0], period, jnp.nan)
    known, cycle = ~jnp.isnan(y), jnp.arange(len(y))[:, None]
    # With no value on one side these point at a gap, so the result stays NaN.
    before = jax.lax.cummax(jnp.where(known, cycle, 0), axis=0)
    after = jax.lax.cummin(jnp.where(known, cycle, len(y) - 1), axis=0, reverse=True)
    start, end = jnp.take_along_axis(y, before, axis=0), jnp.take_along_axis(y, after, axis=0)
    line = start + (end - start) * (cycle - before) / jnp.maximum(after - before, 1)
    return ByRow(line.ravel()[: data.shape[-1]])
