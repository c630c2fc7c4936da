"""Fan charts, and a backtest's windows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import narwhals as nw
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from etsjax._batch.panel import Panel
from etsjax._methods.distributions import Distribution
from etsjax._methods.protocol import Columns
from etsjax._plots import drawing
from etsjax._tables import limits
from etsjax._tables.dataset import Dataset
from etsjax._tables.ids import ids_in


def fan_charts(
    dataset: Dataset,
    forecasts: Mapping[str, Distribution],
    rows: np.ndarray,
    levels: list[float],
    history: int | None,
    ax: Axes | Iterable[Axes] | None,
    actual: Panel | None = None,
) -> Axes | Figure:
    axes = drawing.grid(len(rows)) if ax is None else list(np.ravel(np.array(ax, dtype=object)))
    if len(axes) < len(rows):
        raise ValueError(f"{len(rows)} series need as many axes, not {len(axes)}: pass series=")
    charts = list(zip(rows.tolist(), axes, strict=False))
    for row, chart in charts:
        drawing.line(chart, dataset, row, dataset.history.values, history)
        if not dataset.single:
            chart.set_title(dataset.ids.title(row), parse_math=False, fontsize="medium")
    entries = _fans(charts, dataset, forecasts, levels)
    steps = next(iter(forecasts.values())).mean.shape[1]
    if actual is not None:
        for row, chart in charts:
            times = drawing.future_times(chart, dataset, row, steps)
            values = actual.padded(np.array([row]), steps)[0]
            entries["actual"] = chart.plot(times, values, ".-", c="0.15", lw=0.6, ms=3, zorder=4)[0]
    figure, own_grid = cast(Figure, axes[0].figure), ax is None and len(rows) > 1
    drawing.legend(figure if own_grid else axes[0], entries)
    if own_grid and len(rows) < len(dataset):
        figure.suptitle(f"{len(rows)} of {len(dataset):,} series")
    if len(rows) > 1:
        return figure
    axes[0].set_ylabel(drawing.value_label(dataset), parse_math=False)
    return axes[0]


def _fans(
    charts: list[tuple[int, Axes]],
    dataset: Dataset,
    forecasts: Mapping[str, Distribution],
    levels: list[float],
) -> dict[str, Artist]:
    """Draw every model on every chart, and return the entries of the legend."""
    entries: dict[str, Artist] = {}
    for number, (name, forecast) in enumerate(forecasts.items()):
        colour, mean = f"C{number}", forecast.mean
        widest_first = sorted(levels, reverse=True)
        bands = {level: [*map(forecast.quantile, limits.tails(level))] for level in widest_first}
        for row, chart in charts:
            times = drawing.future_times(chart, dataset, row, mean.shape[1])
            marker = "o" if len(times) == 1 else None
            entries[name] = chart.plot(times, mean[row], color=colour, marker=marker, zorder=3)[0]
            for depth, (level, (lower, upper)) in enumerate(bands.items()):
                alpha = (0.15 + 0.2 * depth / len(bands)) / math.sqrt(len(forecasts))
                band = drawing.band(chart, times, (lower[row], upper[row]), colour, alpha)
                if len(forecasts) == 1:
                    entries[f"{level:g}%"] = band
    return entries


def explanation_figure(
    dataset: Dataset, row: int, past: Columns, ahead: Columns, history: int, figure: Figure | None
) -> Figure:
    """A chart of the mean, and beneath it one of each part that is not all zeros."""
    blank = np.full(len(past["mean"]), np.nan)
    parts = {"mean": ahead["mean"]}
    for name, part in ahead.items():
        before = drawing.series_values(dataset, row, past.get(name, blank))
        if np.nan_to_num(np.append(before, part[row])).any():
            parts[name] = part
    labels = {"mean": drawing.value_label(dataset)}
    earlier = [(labels.get(name, name), past.get(name, blank)) for name in parts]
    figure = drawing.stack(dataset, row, earlier, dataset.ids.title(row), figure, history)
    for chart, part in zip(figure.axes[-len(parts) :], parts.values(), strict=True):
        times = drawing.future_times(chart, dataset, row, part.shape[1])
        chart.plot(times, part[row], color="C0", marker="o" if len(times) == 1 else None)
    return figure


def backtest_figure(
    dataset: Dataset, table: pd.DataFrame, models: Sequence[str], series: Sequence[object] | None
) -> Figure:
    """Each series, under every window's forecasts and their intervals."""
    rows, names = dataset.find(series, default=12), dataset.names
    charts, entries = drawing.grid(len(rows)), dict[str, Artist]()
    owners = ids_in(nw.from_native(table), names.keys, dataset.ids)
    for row, chart in zip(rows.tolist(), charts, strict=True):
        drawing.line(chart, dataset, row, dataset.history.values)
        chart.set_title(dataset.ids.title(row), parse_math=False, fontsize="medium")
        for _, window in table[owners == row].groupby("cutoff"):
            times = window[names.time].to_numpy()
            for number, name in enumerate(models):
                colour = f"C{number}"
                entries[name] = chart.plot(times, window[name], color=colour, marker=".")[0]
                for lower in window.columns[window.columns.str.startswith(f"{name}-lo-")]:
                    upper = f"{name}-hi-{lower.rsplit('-', 1)[1]}"
                    ends = window[lower].to_numpy(), window[upper].to_numpy()
                    drawing.band(chart, times, ends, colour, 0.15)
    figure = cast(Figure, charts[0].figure)
    drawing.legend(figure, entries)
    return figure
