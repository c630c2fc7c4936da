"""The pictures of fits and forecasts. Users' text is never read as mathematics."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd
from matplotlib import dates as mdates
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from etsjax._autocorrelation import autocorrelations
from etsjax._classical_plots import correlogram
from etsjax._methods.distributions import Distribution
from etsjax._methods.protocol import Columns
from etsjax._panel import Panel
from etsjax._results.forecast import interval
from etsjax._tables.dataset import Dataset

_DATA_COLOUR = "0.15"
_MOST_CHARTS = 100


def fan_charts(
    dataset: Dataset,
    forecasts: Mapping[str, Distribution],
    rows: np.ndarray,
    levels: list[float],
    history: int | None,
    ax: Axes | Iterable[Axes] | None,
) -> Axes | Figure:
    axes = _grid(len(rows)) if ax is None else list(np.ravel(np.array(ax, dtype=object)))
    if len(axes) < len(rows):
        raise ValueError(f"{len(rows)} series need as many axes, not {len(axes)}: pass series=")
    charts = list(zip(rows.tolist(), axes, strict=False))
    for row, chart in charts:
        _line(chart, dataset, row, _series(dataset, row, dataset.history.values), history)
        if not dataset.single:
            chart.set_title(str(dataset.ids.values[row]), parse_math=False, fontsize="medium")
    entries = _fans(charts, dataset, forecasts, levels)
    figure, own_grid = cast(Figure, axes[0].figure), ax is None and len(rows) > 1
    _legend(figure if own_grid else axes[0], entries)
    if own_grid and len(rows) < len(dataset):
        figure.suptitle(f"{len(rows)} of {len(dataset):,} series")
    if len(rows) > 1:
        return figure
    axes[0].set_ylabel(_value_label(dataset), parse_math=False)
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
        bands = {level: interval(forecast, level) for level in sorted(levels, reverse=True)}
        for row, chart in charts:
            times = _times(chart, dataset, row, dataset.lengths[row] + np.arange(mean.shape[1]))
            marker = "o" if len(times) == 1 else None
            entries[name] = chart.plot(times, mean[row], color=colour, marker=marker, zorder=3)[0]
            for depth, (level, (lower, upper)) in enumerate(bands.items()):
                alpha = (0.15 + 0.2 * depth / len(bands)) / math.sqrt(len(forecasts))
                band = _band(chart, times, (lower[row], upper[row]), colour, alpha)
                if len(forecasts) == 1:
                    entries[f"{level:g}%"] = band
    return entries


def components_figure(
    dataset: Dataset, row: int, components: Columns, title: str, figure: Figure | None
) -> Figure:
    parts = [(_value_label(dataset), dataset.history.values), *components.items()]
    parts = [(name, _series(dataset, row, points)) for name, points in parts]
    parts = [(name, values) for name, values in parts if not np.isnan(values).all()]
    figure = figure or plt.figure(figsize=(8, 1 + 1.5 * len(parts)), layout="constrained")
    axes = figure.subplots(len(parts), sharex=True, squeeze=False)[:, 0]
    for chart, (name, values) in zip(axes, parts, strict=True):
        _line(chart, dataset, row, values)
        chart.set_ylabel(name, parse_math=False)
    figure.align_ylabels()
    figure.suptitle(title, parse_math=False)
    return figure


def residuals_figure(
    dataset: Dataset, row: int, innovations: np.ndarray, title: str, figure: Figure | None
) -> Figure:
    values = _series(dataset, row, innovations)
    known = values[~np.isnan(values)]
    figure = figure or plt.figure(figsize=(8, 5.5), layout="constrained")
    axes = figure.subplot_mosaic([["time", "time"], ["acf", "histogram"]])
    axes["time"].axhline(0, color="0.5", linewidth=0.8)
    _line(axes["time"], dataset, row, values)
    axes["time"].set_ylabel("innovation")
    count = max(len(known), 1)
    lags = min(max(int(10 * math.log10(count)), 2 * dataset.period), count - 1)
    panel = Panel(values, np.array([len(values)]), dataset.period)
    correlations = autocorrelations(panel, values, lags)[0, 1:]
    correlogram(axes["acf"], np.arange(1, lags + 1), correlations, 1.96 / count**0.5, "ACF")
    axes["histogram"].hist(known, bins=min(int(count**0.5) + 3, 60), color="C0", edgecolor="white")
    axes["histogram"].set(xlabel="innovation", ylabel="count")
    axes["histogram"].xaxis.set_major_locator(MaxNLocator(5))
    figure.suptitle(title, parse_math=False)
    return figure


def backtest_figure(
    dataset: Dataset, table: pd.DataFrame, models: Sequence[str], series: Sequence[object] | None
) -> Figure:
    """Each series, under every window's forecasts and their intervals."""
    rows, names = dataset.find(series, default=12), dataset.names
    charts, entries = _grid(len(rows)), dict[str, Artist]()
    for row, chart in zip(rows.tolist(), charts, strict=True):
        _line(chart, dataset, row, _series(dataset, row, dataset.history.values))
        chart.set_title(str(dataset.ids.values[row]), parse_math=False, fontsize="medium")
        for _, window in table[table[names.id] == dataset.ids.values[row]].groupby("cutoff"):
            times = window[names.time].to_numpy()
            for number, name in enumerate(models):
                colour = f"C{number}"
                entries[name] = chart.plot(times, window[name], color=colour, marker=".")[0]
                for lower in window.columns[window.columns.str.startswith(f"{name}-lo-")]:
                    upper = f"{name}-hi-{lower.rsplit('-', 1)[1]}"
                    ends = window[lower].to_numpy(), window[upper].to_numpy()
                    _band(chart, times, ends, colour, 0.15)
    figure = cast(Figure, charts[0].figure)
    _legend(figure, entries)
    return figure


def _legend(place: Figure | Axes, entries: Mapping[str, Artist]) -> None:
    handles, blanks = entries.values(), [" "] * len(entries)
    if isinstance(place, Figure):
        legend = place.legend(handles, blanks, loc="outside lower center", ncols=6, frameon=False)
    else:
        legend = place.legend(handles, blanks, fontsize="small", edgecolor="none")
    for label, name in zip(legend.get_texts(), entries, strict=True):
        label.set(text=name, parse_math=False)  # set here, as a legend hides names like "_a"


def _grid(count: int) -> list[Axes]:
    if count > _MOST_CHARTS:
        raise ValueError(f"a grid of {count:,} series is past the limit of {_MOST_CHARTS}")
    columns = 1 if count <= 2 else 2 if count <= 6 else 3
    rows = math.ceil(count / columns)
    size = (8, 4.2) if count == 1 else (max(8, 4.2 * columns), 0.4 + 2.4 * rows)
    figure = plt.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _value_label(dataset: Dataset) -> str:
    return str(dataset.ids.values[0]) if dataset.single else dataset.names.target


def _series(dataset: Dataset, row: int, points: np.ndarray) -> np.ndarray:
    first = dataset.history.offsets[row]
    return np.asarray(points[first : first + dataset.lengths[row]], dtype=np.float64)


def _times(ax: Axes, dataset: Dataset, row: int, steps: np.ndarray) -> np.ndarray:
    """The times of some steps, with the axis made ready for them."""
    ticks, clock = dataset.calendar.ticks(np.full(len(steps), row), steps), dataset.calendar.clock
    if not clock.dated:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        return ticks
    zone = None if clock.zone is None else clock.index(ticks[:0]).tz
    locator = mdates.AutoDateLocator(zone, minticks=3, maxticks=8)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(mdates.ConciseDateFormatter(locator, zone))
    return ticks.view(clock.dtype)


def _line(
    ax: Axes, dataset: Dataset, row: int, values: np.ndarray, last: int | None = None
) -> None:
    steps = np.arange(len(values))[-(last or len(values)) :]
    times, values = _times(ax, dataset, row, steps), values[steps]
    # A value between two gaps is on no line, so it gets a dot.
    missing = np.pad(np.isnan(values), 1, constant_values=True)
    alone = missing[:-2] & missing[2:]
    ax.plot(times, values, color=_DATA_COLOUR, linewidth=1, marker=".", markevery=alone)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)


def _band(
    ax: Axes, times: np.ndarray, ends: tuple[np.ndarray, np.ndarray], colour: str, alpha: float
) -> Artist:
    if len(times) == 1:
        return ax.vlines(times, *ends, color=colour, alpha=alpha, linewidth=8)
    return ax.fill_between(times, *ends, color=colour, alpha=alpha, linewidth=0)
