"""`--plot`: figures as files, drawn with no display."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import matplotlib
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from etsjax import _plots
from etsjax._tables.dataset import Dataset

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def prepare(path: str) -> None:
    if _format(path) not in _FORMATS:
        raise ValueError(f"a plot is a .png, .svg, .pdf or .jpg file, not {path!r}")
    matplotlib.use("Agg")


def encoded(drawing: Axes | Figure, path: str) -> BinaryIO:
    figure, file = drawing.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(file, format=_format(path), dpi=150)
    plt.close(figure)
    file.seek(0)
    return file


def backtest_figure(
    dataset: Dataset, table: pd.DataFrame, models: Sequence[str], series: Sequence[object] | None
) -> Figure:
    """Each series, under every window's forecasts and their intervals."""
    rows, names = dataset.find(series, default=12), dataset.names
    charts, entries = _plots._grid(len(rows)), dict[str, Artist]()
    for row, chart in zip(rows.tolist(), charts, strict=True):
        _plots._line(chart, dataset, row, _plots._series(dataset, row, dataset.history.values))
        chart.set_title(str(dataset.ids.values[row]), parse_math=False, fontsize="medium")
        for _, window in table[table[names.id] == dataset.ids.values[row]].groupby("cutoff"):
            times = window[names.time].to_numpy()
            for number, name in enumerate(models):
                colour = f"C{number}"
                entries[name] = chart.plot(times, window[name], color=colour, marker=".")[0]
                for lower in window.columns[window.columns.str.startswith(f"{name}-lo-")]:
                    upper = f"{name}-hi-{lower.rsplit('-', 1)[1]}"
                    ends = window[lower].to_numpy(), window[upper].to_numpy()
                    _plots._band(chart, times, ends, colour, 0.15)
    figure = charts[0].figure
    assert isinstance(figure, Figure)
    blanks = [" "] * len(entries)
    legend = figure.legend(
        entries.values(), blanks, loc="outside lower center", ncols=6, frameon=False
    )
    for label, name in zip(legend.get_texts(), entries, strict=True):
        label.set(text=name, parse_math=False)
    return figure


def _format(path: str) -> str:
    return Path(path).suffix.lower().removeprefix(".")
