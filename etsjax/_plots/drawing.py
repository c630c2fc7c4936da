"""What the pictures share: grids, legends, and a series on its time axis."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib import dates as mdates
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from etsjax._tables.dataset import Dataset

_DATA_COLOUR = "0.15"
_MOST_CHARTS = 100

Labelled = list[tuple[str, np.ndarray]]


def legend(place: Figure | Axes, entries: Mapping[str, Artist]) -> None:
    handles, blanks = entries.values(), [" "] * len(entries)
    if isinstance(place, Figure):
        box = place.legend(handles, blanks, loc="outside lower center", ncols=6, frameon=False)
    else:
        box = place.legend(handles, blanks, fontsize="small", edgecolor="none")
    for label, name in zip(box.get_texts(), entries, strict=True):
        label.set(text=name, parse_math=False)  # set here, as a legend hides names like "_a"


def grid(count: int) -> list[Axes]:
    if count > _MOST_CHARTS:
        raise ValueError(f"a grid of {count:,} series is past the limit of {_MOST_CHARTS}")
    columns = 1 if count <= 2 else 2 if count <= 6 else 3
    rows = math.ceil(count / columns)
    size = (8, 4.2) if count == 1 else (max(8, 4.2 * columns), 0.4 + 2.4 * rows)
    figure = plt.figure(figsize=size, layout="constrained")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def value_label(dataset: Dataset) -> str:
    return dataset.ids.title(0) if dataset.single else dataset.names.target


def series_values(dataset: Dataset, row: int, points: np.ndarray) -> np.ndarray:
    first = dataset.history.offsets[row]
    return np.asarray(points[first : first + dataset.lengths[row]], dtype=np.float64)


def axis_times(ax: Axes, dataset: Dataset, row: int, steps: np.ndarray) -> np.ndarray:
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


def future_times(ax: Axes, dataset: Dataset, row: int, steps: int) -> np.ndarray:
    return axis_times(ax, dataset, row, dataset.lengths[row] + np.arange(steps))


def line(ax: Axes, dataset: Dataset, row: int, points: np.ndarray, last: int | None = None) -> None:
    """One series of `points`, which line up with the history."""
    values = series_values(dataset, row, points)
    steps = np.arange(len(values))[-(last or len(values)) :]
    times, values = axis_times(ax, dataset, row, steps), values[steps]
    # A value between two gaps is on no line, so it gets a dot.
    missing = np.pad(np.isnan(values), 1, constant_values=True)
    alone = missing[:-2] & missing[2:]
    ax.plot(times, values, color=_DATA_COLOUR, linewidth=1, marker=".", markevery=alone)
    # The axis spans the rows even if they have no values, where it would fall back on 1970.
    ax.update_datalim(np.column_stack([ax.convert_xunits(times), 0 * steps]), updatey=False)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)


def stack(
    dataset: Dataset, row: int, parts: Labelled, title: str, figure: Figure | None, last: int | None
) -> Figure:
    """A chart for each labelled part of one series, one above the other."""
    figure = figure or plt.figure(figsize=(8, 1 + 1.5 * len(parts)), layout="constrained")
    axes = figure.subplots(len(parts), sharex=True, squeeze=False)[:, 0]
    for chart, (label, points) in zip(axes, parts, strict=True):
        line(chart, dataset, row, points, last)
        chart.set_ylabel(label, parse_math=False)
    figure.align_ylabels()
    figure.suptitle(title, parse_math=False)
    return figure


def band(
    ax: Axes, times: np.ndarray, ends: tuple[np.ndarray, np.ndarray], colour: str, alpha: float
) -> Artist:
    if len(times) == 1:
        return ax.vlines(times, *ends, color=colour, alpha=alpha, linewidth=8)
    return ax.fill_between(times, *ends, color=colour, alpha=alpha, linewidth=0)
