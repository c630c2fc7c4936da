"""Weighted moving averages of every series."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from etsjax._batch.blocks import ByRow, rounded_up
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Common
from etsjax._statistics.series import for_each_series
from etsjax.core._model.arrays import Index, OneSeries

MAX_WINDOW = 1_000_000


def is_whole(value: Any, least: int, most: int) -> bool:
    return np.issubdtype(type(value), np.integer) and least <= value <= most


def window_weights(k: Any, weights: ArrayLike | None) -> np.ndarray:
    """A user's window as `k` weights that sum to 1, oldest first."""
    if not is_whole(k, 1, MAX_WINDOW):
        raise ValueError(f"the window k must be a whole number from 1 to {MAX_WINDOW:,}, not {k!r}")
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
    return for_each_series(_average, panel, [panel.values], *window_of(weights), lead)


def _average(data: Float[Array, "1 time"], weights: Common, k: Index, lead: Index) -> ByRow:
    return ByRow(window_sums(data[0], weights.value, k, lead))


def window_of(weights: np.ndarray) -> tuple[Common, int]:
    """The weights, padded so that windows of similar length share a program, and their number."""
    k = len(weights)
    return Common(np.pad(weights, (0, rounded_up(k, 64, 8) - k))), k


def window_sums(
    y: OneSeries, weights: Float[Array, "room"], k: Index, lead: Index | int
) -> OneSeries:
    """`moving_average` of one series, with the first `k` of the padded weights."""
    length = len(y)
    padded = jnp.pad(y, length, constant_values=jnp.nan)

    def add(j: int, total: OneSeries) -> OneSeries:
        start = length + lead - (k - 1) + j
        return total + weights[j] * jax.lax.dynamic_slice_in_dim(padded, start, length)

    fits = k <= length
    return jax.lax.fori_loop(0, k * fits, add, jnp.full_like(y, jnp.where(fits, 0.0, jnp.nan)))
