"""The pictures of `explore` and `stats`, drawn from arrays."""

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from etsjax._tables.frames import Column

Pair = tuple[np.ndarray, np.ndarray]


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=(7, 4), layout="constrained")[1] if ax is None else ax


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


def decomposition_figure(
    times: Column, y: np.ndarray, parts: dict[str, np.ndarray], neutral: float, title: str
) -> Figure:
    figure, axes = plt.subplots(4, sharex=True, figsize=(8, 7), layout="constrained")
    if isinstance(times.dtype, pd.PeriodDtype):
        times = pd.PeriodIndex(times).to_timestamp()
    times = np.asarray(times)
    axes[0].plot(times, y, color="0.2", linewidth=1, label="observed")
    axes[0].plot(times, parts["adjusted"], color="C1", linewidth=1.2, label="seasonally adjusted")
    axes[0].legend(frameon=False, ncols=2)
    axes[0].set_title(title, parse_math=False)
    axes[0].set_ylabel("data")
    for ax, name in zip(axes[1:], ("trend", "season", "remainder"), strict=True):
        ax.plot(times, parts[name], color="C0", linewidth=1.2)
        ax.set_ylabel(name)
    for ax in axes[2:]:
        ax.axhline(neutral, color="0.5", linewidth=0.8, zorder=0)
    figure.align_ylabels()
    return figure
