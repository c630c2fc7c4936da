"""Future paths, from normal or resampled errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from etsjax._batch.panel import Panel
from etsjax._methods.gathering import gathered
from etsjax._methods.protocol import Fitted, Horizon
from etsjax._methods.streams import Streams
from etsjax._results.reconciled import Reconciled
from etsjax._tables.ids import AnyIds

_BATCH_VALUES = 1 << 22
_SHARED_PATHS, _OWN_PATHS = 2048, 10_000  # for a total


@dataclass(frozen=True)
class Sampler:
    fitted: Fitted
    horizon: Horizon
    errors: Panel | None  # to resample, from `standardised`; None for normal errors
    ids: AnyIds
    seed: int
    joint: Reconciled | None = None  # of a hierarchy

    def paths(self, numbers: range) -> np.ndarray:
        """`(paths, series, steps)`"""
        streams = Streams(self._keys, numbers)
        shocks = streams.normal(self.horizon.steps)
        if self.joint is not None:
            shocks = self.joint.shocks(streams, shocks, self.errors is not None)
        elif self.errors is not None:
            rows = np.flatnonzero(self.errors.lengths)
            sizes, offsets = self.errors.lengths[rows, None], self.errors.offsets[rows, None]
            picks = (streams.uniform(self.horizon.steps)[:, rows] * sizes).astype(int)
            shocks[:, rows] = self.errors.values[offsets + picks]
        paths = self.fitted.simulate(self.horizon, shocks, streams)
        return paths if self.joint is None else self.joint.paths(paths, shocks)

    def totals(self, probabilities: np.ndarray, steps: np.ndarray, n: int | None) -> np.ndarray:
        """At `(quantiles, series)` probabilities, of the sums over each series' first steps."""
        series, horizon = len(steps), self.horizon.steps
        if (
            n is None
            and self.errors is None
            and self.joint is None
            and horizon <= _SHARED_PATHS // 4
        ):
            size, found = (
                max(1, 4 * _BATCH_VALUES // (_SHARED_PATHS * horizon)),
                np.empty(probabilities.shape),
            )
            for rows in np.array_split(np.arange(series), -(-series // size)):
                found[:, rows] = _quantiles(
                    _sums(self._shared_paths(rows), steps[rows]), probabilities[:, rows], True
                )
            return found
        n = n or (_OWN_PATHS if self.joint is None else _SHARED_PATHS)
        totals, size = np.empty((n, series)), max(1, _BATCH_VALUES // (series * horizon))
        for first in range(0, n, size):
            totals[first : first + size] = _sums(self.paths(range(n)[first : first + size]), steps)
        return _quantiles(totals, probabilities, False)

    @cached_property
    def _keys(self) -> np.ndarray:
        return keys_of(self.ids.values, self.seed)

    @cached_property
    def _balanced(self) -> np.ndarray:
        """(paths, steps) shocks in opposite pairs, with no correlation. Their sums are spread as
        evenly as can be, which is most of what a total depends on."""
        steps, half = self.horizon.steps, _SHARED_PATHS // 2
        draws = np.random.default_rng(self.seed).standard_normal((half, steps))
        draws[:, 0] = scipy.special.ndtri((np.arange(half) + 0.5) / _SHARED_PATHS)
        basis, sizes = np.linalg.qr(draws)
        waves = np.cos(np.outer(np.arange(steps) + 0.5, np.arange(steps)) * np.pi / steps)
        waves[:, 0] = 1 + np.arange(steps, 0, -1) / steps  # an early error lasts longer
        shocks = basis * np.sign(np.diag(sizes)) * np.sqrt(half) @ np.linalg.qr(waves)[0].T
        return np.concatenate([shocks, -shocks])

    def _shared_paths(self, rows: np.ndarray) -> np.ndarray:
        horizon, whole = self.horizon.take(rows), len(rows) == len(self.ids)
        streams = Streams(
            keys_of(np.zeros(1), self.seed).repeat(len(rows)), range(_SHARED_PATHS), True
        )
        shocks = np.broadcast_to(self._balanced[:, None], (_SHARED_PATHS, len(rows), horizon.steps))
        return (self.fitted if whole else gathered([self.fitted], rows)).simulate(
            horizon, shocks, streams
        )


def _sums(paths: np.ndarray, steps: np.ndarray) -> np.ndarray:
    if (steps < paths.shape[-1]).any():
        paths = np.where(np.arange(paths.shape[-1]) < steps[:, None], paths, 0)
    return paths.sum(axis=-1)


def _quantiles(totals: np.ndarray, probabilities: np.ndarray, smooth: bool) -> np.ndarray:
    """Of `(paths, series)` totals. To be `smooth`, a few neighbouring ranks are averaged, unless
    the totals are whole numbers."""
    totals, rows = np.sort(np.ascontiguousarray(totals.T), axis=1), np.arange(totals.shape[1])
    n = totals.shape[1]

    def at(places: np.ndarray) -> np.ndarray:
        below = places.clip(0, n - 1).astype(int)
        low, high = totals[rows, below], totals[rows, np.minimum(below + 1, n - 1)]
        return np.where(
            np.isnan(totals[:, -1]), np.nan, low + (places - below).clip(0) * (high - low)
        )

    if not smooth:
        return at(probabilities * (n - 1))
    nearby = scipy.special.ndtr(
        scipy.special.ndtri(probabilities) + np.linspace(-0.15, 0.15, 9)[:, None, None]
    )
    whole = (totals[:, :: n // 16] % 1 == 0).all(axis=1)
    return np.where(whole, at(np.floor(probabilities * n)), at(nearby * n - 0.5).mean(axis=0))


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
