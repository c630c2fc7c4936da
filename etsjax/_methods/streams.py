"""Random draws that depend on a series' own key, and not on its place among the others."""

from collections.abc import Iterator

import numpy as np
import scipy

_SCORES = np.linspace(-6, 6, 241)


class Streams:
    """Each call gives new draws of shape (paths, series, count).

    A draw is a hash of the key, the call, the path and its place, so more of any of them only adds
    to the draws that there were. If they are `shared`, every series has the same key.
    """

    def __init__(
        self, keys: np.ndarray, paths: range, shared: bool = False, calls: int = 0
    ) -> None:
        self._keys, self._paths, self._calls = keys.astype(np.uint64), paths, calls
        self.shared = shared

    def take(self, rows: np.ndarray) -> "Streams":
        return Streams(self._keys[rows], self._paths, self.shared, self._calls)

    def batches(self, size: int) -> Iterator["Streams"]:
        """So many paths at a time, with the draws that they would have had."""
        for first in range(0, len(self._paths), size):
            yield Streams(self._keys, self._paths[first : first + size], self.shared, self._calls)

    def bits(self, count: int, paths: range | None = None) -> np.ndarray:
        self._calls += 1
        paths = self._paths if paths is None else paths
        numbers = np.arange(paths.start, paths.stop, dtype=np.uint64)[:, None, None]
        numbers <<= np.uint64(24)
        places = _mixed(numbers + np.arange(count, dtype=np.uint64))
        return _mixed(places + _mixed(_mixed(self._keys) + np.uint64(self._calls))[:, None])

    def uniform(self, count: int) -> np.ndarray:
        return ((self.bits(count) >> np.uint64(12)) + 0.5) * 2.0**-52

    def normal(self, count: int) -> np.ndarray:
        return scipy.special.ndtri(self.uniform(count))

    def scales(self, dof: np.ndarray) -> np.ndarray:
        """Factors for an uncertain variance, which turn normal paths into Student's t."""
        distinct, which = np.unique(np.where(dof > 0, dof, 1), return_inverse=True)
        # The inverse of χ² is slow, so it is read from a table.
        squares = scipy.special.chdtri(distinct[:, None], scipy.special.ndtr(_SCORES))
        table = np.log(distinct[:, None] / squares)
        place = np.interp(self.normal(1), _SCORES, np.arange(len(_SCORES)))
        below, row = place.astype(int).clip(max=len(_SCORES) - 2), which[:, None]
        low, high = table[row, below], table[row, below + 1]
        logs = low + (place - below) * (high - low)
        return np.where(dof[:, None] > 0, np.exp(logs / 2), np.nan)

    def seeds(self, batches: int) -> np.ndarray:
        """(batches, series) for JAX's generator."""
        first = self._paths.start
        return self.bits(1, range(first, first + batches))[..., 0].astype(np.uint32)


def _mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser (Steele, Lea and Flood, 2014)."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
