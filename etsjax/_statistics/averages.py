"""Weighted moving averages of every series."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from etsjax._batch.panel import Panel, ranges

MAX_WINDOW = 1_000_000


def check_count(value: Any, name: str, most: int) -> None:
    if not (np.issubdtype(type(value), np.integer) and 1 <= value <= most):
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")


def window_weights(k: Any, weights: ArrayLike | None) -> np.ndarray:
    """A user's window as `k` weights that sum to 1, oldest first."""
    check_count(k, "the window k", MAX_WINDOW)
    given = np.ones(int(k)) if weights is None else np.asarray(weights)
    if given.shape != (k,) or given.dtype.kind not in "iuf":
        raise ValueError(f"weights must be k = {k} numbers, oldest first, not {weights!r}")
    if not (np.isfinite(given).all() and given.sum() > 0):
        raise ValueError(f"weights must be finite and have a positive sum, not {weights!r}")
    return given.astype(np.float64) / given.sum()


def centred(weights: np.ndarray) -> np.ndarray:
    """An even window averaged with the next one (2×k), so that it has a middle."""
    return weights if len(weights) % 2 else np.convolve(weights, [0.5, 0.5])


def moving_average(panel: Panel, weights: np.ndarray, lead: int = 0) -> np.ndarray:
    """The average of the window that ends `lead` steps after each point, weights oldest first.

    NaN where the window holds a gap or runs past an end of the series.
    """
    k = len(weights)
    if k > panel.lengths.max(initial=0):
        return np.full(len(panel.values), np.nan)
    averages = scipy.ndimage.correlate1d(panel.values, weights, origin=(k - 1) // 2)
    averages[ranges(panel.offsets, panel.lengths.clip(max=k - 1))] = np.nan
    return np.roll(averages, -lead)  # which brings the next series' NaN to the end of each
