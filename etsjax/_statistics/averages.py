"""Weighted moving averages of every series."""

from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from etsjax._batch.panel import Panel
from etsjax._statistics.blocks import map_blocks

MAX_WINDOW = 1_000_000


def window_weights(k: object, weights: ArrayLike | None) -> np.ndarray:
    """A user's window as `k` weights that sum to 1, oldest first."""
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= MAX_WINDOW:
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

    def average(block: np.ndarray) -> jax.Array:
        return _filter_block(block[:, 0], pad_weights(weights, block.shape[-1]), len(weights), lead)

    averages = np.empty_like(panel.values)
    for rows, block in map_blocks(average, panel, [panel.values]):
        panel.unpad(rows, block, averages)
    return averages


def pad_weights(weights: np.ndarray, length: int) -> np.ndarray:
    """Weights as long as the series, so that every window shares one compiled program."""
    padded = np.zeros(length)
    padded[: len(weights)] = weights[:length]
    return padded


def window_sums(y: jax.Array, weights: jax.Array, k: int, lead: int) -> jax.Array:
    """`moving_average` of one series, with the first `k` of the padded weights."""
    length = len(y)
    padded = jnp.pad(y, length, constant_values=jnp.nan)

    def add(j: int, total: jax.Array) -> jax.Array:
        start = length + lead - (k - 1) + j
        return total + weights[j] * jax.lax.dynamic_slice_in_dim(padded, start, length)

    fits = k <= length
    return jax.lax.fori_loop(0, k * fits, add, jnp.full_like(y, jnp.where(fits, 0.0, jnp.nan)))


_filter_block = jax.jit(jax.vmap(window_sums, in_axes=(0, None, None, None)))
