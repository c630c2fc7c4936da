"""Future paths, from normal or resampled errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from etsjax._batch.panel import Panel
from etsjax._methods.protocol import Fitted, Horizon
from etsjax._methods.streams import Streams

_BATCH_VALUES = 1 << 22


@dataclass(frozen=True)
class Sampler:
    fitted: Fitted
    horizon: Horizon
    errors: Panel | None  # to resample, from `standardised`; None for normal errors
    keys: np.ndarray  # (series,) from each one's id and the seed

    def paths(self, numbers: range) -> np.ndarray:
        """`(paths, series, steps)`"""
        streams = Streams(self.keys, numbers)
        shocks = streams.normal(self.horizon.steps)
        if self.errors is not None:
            rows = np.flatnonzero(self.errors.lengths)
            sizes, offsets = self.errors.lengths[rows, None], self.errors.offsets[rows, None]
            picks = (streams.uniform(self.horizon.steps)[:, rows] * sizes).astype(int)
            shocks[:, rows] = self.errors.values[offsets + picks]
        return self.fitted.simulate(self.horizon, shocks, streams)

    def totals(self, n: int) -> np.ndarray:
        """`(n, series)` sums over the horizon, without holding all the paths at once."""
        totals = np.empty((n, len(self.keys)))
        size = max(1, _BATCH_VALUES // (totals.shape[1] * self.horizon.steps))
        for first in range(0, n, size):
            totals[first : first + size] = self.paths(range(n)[first : first + size]).sum(axis=-1)
        return totals


def keys_of(ids: np.ndarray, seed: int) -> np.ndarray:
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return pd.util.hash_array(np.array([*map(str, ids.tolist())], dtype=object)) ^ salt


def standardised(history: Panel, innovations: np.ndarray) -> Panel:
    """Each series' known innovations at mean 0 and variance 1; none where they do not vary."""
    spread = history.reduce(np.fmax, innovations, np.nan)
    spread -= history.reduce(np.fmin, innovations, np.nan)
    centred = innovations - history.mean(innovations)[history.rows]
    centred /= np.where(spread > 0, spread, np.nan)[history.rows]
    scores = history.with_values(centred / np.sqrt(history.mean(centred**2))[history.rows])
    return Panel(scores.values[~np.isnan(scores.values)], scores.counts, history.period)
