"""Future paths, from normal or resampled errors."""

from dataclasses import dataclass

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods.protocol import Fitted, Horizon

_BATCH_VALUES = 1 << 22


@dataclass(frozen=True)
class Sampler:
    fitted: Fitted
    horizon: Horizon
    errors: Panel | None  # to resample, from `standardised`; None for normal errors

    def paths(self, n: int, seed: np.random.SeedSequence) -> np.ndarray:
        """`(n, series, steps)`"""
        for_shocks, for_picks, for_method = map(np.random.default_rng, seed.spawn(3))
        # Steps come first in each stream, so a longer horizon only adds to a path.
        shape = (self.horizon.steps, n, len(self.fitted.status))
        shocks = for_shocks.standard_normal(shape)
        if self.errors is not None:
            rows = np.flatnonzero(self.errors.lengths)
            picks = (for_picks.random(shape)[..., rows] * self.errors.lengths[rows]).astype(int)
            shocks[..., rows] = self.errors.values[self.errors.offsets[rows] + picks]
        return self.fitted.simulate(self.horizon, np.moveaxis(shocks, 0, -1), for_method)

    def totals(self, n: int, seed: np.random.SeedSequence) -> np.ndarray:
        """`(n, series)` sums over the horizon, without holding all the paths at once."""
        totals = np.empty((n, len(self.fitted.status)))
        size = max(1, _BATCH_VALUES // (totals.shape[1] * self.horizon.steps))
        for first in range(0, n, size):
            batch = totals[first : first + size]
            batch[:] = self.paths(len(batch), seed.spawn(1)[0]).sum(axis=-1)
        return totals


def standardised(history: Panel, innovations: np.ndarray) -> Panel:
    """Each series' known innovations at mean 0 and variance 1; none where they do not vary."""
    spread = history.reduce(np.fmax, innovations, np.nan)
    spread -= history.reduce(np.fmin, innovations, np.nan)
    centred = innovations - history.mean(innovations)[history.rows]
    centred /= np.where(spread > 0, spread, np.nan)[history.rows]
    scores = history.with_values(centred / np.sqrt(history.mean(centred**2))[history.rows])
    return Panel(scores.values[~np.isnan(scores.values)], scores.counts, history.period)
