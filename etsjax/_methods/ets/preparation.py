"""A panel as the engine takes it: trimmed, at unit size, and for a robust fit without spikes."""

from dataclasses import dataclass

import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._methods.base import statuses
from etsjax._methods.ets import spikes
from etsjax._methods.protocol import Columns
from etsjax._statistics.least_squares import collinearity, least_squares


@dataclass(frozen=True)
class Prepared:
    panel: Panel  # from each series' first value to its last; regressors are standardised
    unit: np.ndarray
    first: np.ndarray  # rows dropped before
    gap: np.ndarray  # rows dropped after
    centres: Columns  # each regressor's mean in each series
    spreads: Columns  # and its standard deviation, 0 where it is constant
    ranges: np.ndarray  # (2, regressors, series) its lowest and highest value
    discounted: np.ndarray  # (2, points) the series and step of each value that was set aside
    lengths: np.ndarray  # of the series as they came
    status: np.ndarray


def prepare(original: Panel, robust: bool, hardware: Hardware) -> Prepared:
    panel, discounted = original, np.zeros(0, np.int64)
    if robust:
        panel = panel.without(zeros := spikes.zeros_before_launch(panel))
        panel = panel.without(outlying := spikes.find(panel, hardware))
        discounted = np.concatenate([zeros, outlying])
    stop = panel.last_observed
    first = np.minimum(panel.first_observed, stop)
    if (stop - first < panel.lengths).any():
        panel = panel.windows(np.arange(len(panel)), first, stop)
    unit = panel.units
    centres, spreads, regressors = {}, {}, {}
    ranges = np.empty((2, len(panel.regressors), len(panel)))
    for i, (name, column) in enumerate(panel.regressors.items()):
        used = panel.with_values(np.where(np.isnan(panel.values), np.nan, column))
        centres[name], spreads[name], regressors[name] = _standardised(used)
        ranges[:, i] = used.extremes
    panel = Panel(panel.values / unit[panel.rows], panel.lengths, panel.period, regressors)
    row = np.searchsorted(original.offsets, discounted, side="right") - 1
    places = np.stack([row, discounted - original.offsets[row]])
    gap, status = original.lengths - stop, _collinear(panel, spreads)
    return Prepared(
        panel, unit, first, gap, centres, spreads, ranges, places, original.lengths, status
    )


def _standardised(used: Panel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A column that is constant says nothing that the level does not, and becomes zeros."""
    centre, (low, high) = used.mean(used.values), used.extremes
    varies = high - low > 1e-13 * np.abs(centre)
    width = np.where(varies, high - low, np.inf)
    centred = (used.values - centre[used.rows]) / width[used.rows]
    deviation = np.where(varies, np.sqrt(used.mean(centred**2)), 1)
    return centre, np.where(varies, deviation * width, 0), centred / deviation[used.rows]


def _collinear(panel: Panel, spreads: Columns) -> np.ndarray:
    """Name the columns whose effects cannot be told apart."""
    names, status = list(spreads), statuses((np.zeros(len(panel), bool), ""))
    if len(names) < 2:
        return status
    varying = np.stack([spread > 0 for spread in spreads.values()], axis=1)
    patterns, pattern_of = np.unique(varying, axis=0, return_inverse=True)
    for index in np.flatnonzero(patterns.sum(axis=1) > 1):
        rows, used = (
            np.flatnonzero(pattern_of == index),
            np.compress(patterns[index], names).tolist(),
        )
        part = panel.take(rows)
        members = least_squares(part, [part.regressors[name] for name in used], 1).collinear
        for i in np.flatnonzero(members.any(axis=1)):
            status[rows[i]] = f"has {collinearity(used, members[i], 1)}"
    return status
