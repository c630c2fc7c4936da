"""Components, residuals, correlograms and scatter plots."""

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from etsjax._batch.panel import Panel
from etsjax._methods.protocol import Columns
from etsjax._plots import drawing
from etsjax._statistics.autocorrelation import autocorrelations, usual_lags, white_noise_band
from etsjax._tables.dataset import Dataset

Pair = tuple[np.ndarray, np.ndarray]


def components_figure(
    dataset: Dataset, row: int, components: Columns, title: str, figure: Figure | None
) -> Figure:
    parts = [(drawing.value_label(dataset), dataset.history.values)]
    for name, points in components.items():
        if not np.isnan(drawing.series_values(dataset, row, points)).all():
            parts.append((name, points))
    return drawing.stack(dataset, row, parts, title, figure, None)


def decomposition_figure(
    dataset: Dataset, row: int, parts: Columns, neutral: float, title: str
) -> Figure:
    """`neutral` is the season or remainder that changes nothing."""
    shown = {name: parts[name] for name in ("trend", "season", "remainder")}
    figure = components_figure(dataset, row, shown, title, None)
    observed = figure.axes[0].lines[0]
    adjusted = drawing.series_values(dataset, row, parts["adjusted"])
    over = figure.axes[0].plot(observed.get_xdata(), adjusted, color="C1", linewidth=1.2)[0]
    drawing.legend(figure.axes[0], {"observed": observed, "seasonally adjusted": over})
    for ax in figure.axes[2:]:
        ax.axhline(neutral, color="0.5", linewidth=0.8, zorder=0)
    return figure


def residuals_figure(
    dataset: Dataset, row: int, innovations: np.ndarray, title: str, figure: Figure | None
) -> Figure:
    values = drawing.series_values(dataset, row, innovations)
    known = values[~np.isnan(values)]
    figure = figure or plt.figure(figsize=(8, 5.5), layout="constrained")
    axes = figure.subplot_mosaic([["time", "time"], ["acf", "histogram"]])
    axes["time"].axhline(0, color="0.5", linewidth=0.8)
    drawing.line(axes["time"], dataset, row, innovations)
    axes["time"].set_ylabel("innovation")
    count = max(len(known), 1)
    lags, band = usual_lags(count, dataset.period), float(white_noise_band(np.array(count), 0.975))
    panel = Panel(values, np.array([len(values)]), dataset.period)
    correlations = autocorrelations(panel, values, lags)[0, 1:]
    correlogram(axes["acf"], np.arange(1, lags + 1), correlations, band, "ACF")
    axes["histogram"].hist(known, bins=min(int(count**0.5) + 3, 60), color="C0", edgecolor="white")
    axes["histogram"].set(xlabel="innovation", ylabel="count")
    axes["histogram"].xaxis.set_major_locator(MaxNLocator(5))
    figure.suptitle(title, parse_math=False)
    return figure


def correlogram(
    ax: Axes | None, lags: np.ndarray, values: np.ndarray, band: float, label: str
) -> Axes:
    ax = _axes(ax)
    ax.axhspan(-band, band, color="C0", alpha=0.15, linewidth=0)
    ax.axhline(0, color="0.5", linewidth=0.8)
    ax.vlines(lags, 0, values, color="0.2")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="lag", ylabel=label)
    return ax


def scatter(
    ax: Axes | None, points: Pair, line: Pair, bands: dict[str, Pair], labels: tuple[str, str]
) -> Axes:
    """Points, a line, and bands about the line from the widest to the narrowest."""
    ax = _axes(ax)
    for depth, (label, band) in enumerate(bands.items(), start=1):
        ax.fill_between(line[0], *band, color="C0", alpha=0.13 * depth, linewidth=0, label=label)
    ax.plot(*line, color="C0")
    ax.scatter(*points, s=14, color="0.2", zorder=3)
    ax.set_xlabel(labels[0], parse_math=False)
    ax.set_ylabel(labels[1], parse_math=False)
    if bands:
        ax.legend(frameon=False)
    return ax


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=(7, 4), layout="constrained")[1] if ax is None else ax
