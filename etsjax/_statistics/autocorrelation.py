"""Sample autocorrelations of every series of a panel, and the tests built on them.

`points` lines up with `panel.values`. A NaN keeps its place in time and drops out of every sum.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from etsjax._batch.blocks import rounded_up
from etsjax._batch.panel import Panel
from etsjax._statistics.series import for_each_series
from etsjax.core._model.arrays import Index

Counts = int | np.ndarray  # for all the series, or for each


def usual_lags(count: int, period: int) -> int:
    """10 log10(n) or two cycles, whichever is more, as far as the values reach."""
    return min(max(int(10 * np.log10(max(count, 1))), 2 * period), count - 1)


def white_noise_band(counts: np.ndarray, probability: float) -> np.ndarray:
    """A quantile of the autocorrelations of white noise with this many values."""
    return scipy.special.ndtri(probability) / np.sqrt(np.where(counts > 0, counts, np.nan))


def autocorrelations(panel: Panel, points: np.ndarray, lags: int) -> np.ndarray:
    """`(series, lags + 1)` from lag 0. NaN for a constant series, or a lag with no pair."""
    return _correlations_and_pairs(panel, points, lags)[0]


def partial_autocorrelations(panel: Panel, points: np.ndarray, lags: int) -> np.ndarray:
    """`(series, lags)` from lag 1, by the Durbin-Levinson recursion."""
    r = autocorrelations(panel, points, lags)[:, 1:]
    partials, ar = np.empty((2, *r.shape))  # `ar` has the coefficients of the order so far
    for k in range(lags):
        unexplained = r[:, k] - np.sum(ar[:, :k] * r[:, :k][:, ::-1], axis=1)
        partials[:, k] = ar[:, k] = unexplained / (1 - np.sum(ar[:, :k] * r[:, :k], axis=1))
        ar[:, :k] -= ar[:, k, None] * ar[:, :k][:, ::-1]
    return partials


def portmanteau(
    panel: Panel, points: np.ndarray, lag: Counts, dof: Counts, small_sample: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Ljung and Box's Q over lags 1 to `lag`, and its p value on `lag - dof` degrees.

    Q = n (n + 2) Σ r_k² / n_k, where n_k counts the pairs at lag k. That is n - k without gaps, and
    keeps the test's size with them. Without `small_sample` it is Box and Pierce's n Σ r_k².
    """
    lag = np.broadcast_to(lag, len(panel))
    possible = (lag >= 1) & (lag < panel.lengths)
    correlations, pairs = _correlations_and_pairs(panel, points, int(lag[possible].max(initial=0)))
    n = pairs[:, :1]
    weights = n * (n + 2) / np.maximum(pairs[:, 1:], 1) if small_sample else n
    used = np.arange(1, pairs.shape[1]) <= lag[:, None]
    terms = np.where(used, weights * correlations[:, 1:] ** 2, 0.0)
    statistic = np.where(possible, terms.sum(axis=1), np.nan)
    return statistic, scipy.special.chdtrc(np.where(lag > dof, lag - dof, np.nan), statistic)


def _correlations_and_pairs(
    panel: Panel, points: np.ndarray, lags: int
) -> tuple[np.ndarray, np.ndarray]:
    spread = panel.reduce(np.fmax, points, np.nan) - panel.reduce(np.fmin, points, np.nan)
    spread = np.where(spread > 0, spread, np.nan)
    # In units of the spread, squares neither overflow nor vanish.
    centred = (points - panel.mean(points)[panel.rows]) / spread[panel.rows]

    room = rounded_up(lags + 1, 32, 4)
    found = for_each_series(_lagged_sums, panel, [centred], lags, static=(room,))
    sums, pairs = (part[:, : lags + 1] for part in found)
    return sums / np.where(pairs > 0, sums[:, :1], np.nan), pairs


def _lagged_sums(
    room: int, data: Float[Array, "1 time"], lags: Index
) -> tuple[Float[Array, "room"], Float[Array, "room"]]:
    """Σ xₜxₜ₊ₖ and the number of its terms, for each lag k up to `lags`."""
    both, length = jnp.stack([jnp.nan_to_num(data[0]), ~jnp.isnan(data[0])]), data.shape[1]
    padded = jnp.pad(both, ((0, 0), (0, length)))

    def add(lag: Index, found: Float[Array, "2 room"]) -> Float[Array, "2 room"]:
        later = jax.lax.dynamic_slice_in_dim(padded, lag, length, axis=1)
        return found.at[:, lag].set(jnp.sum(both * later, axis=1))

    sums, pairs = jax.lax.fori_loop(0, jnp.minimum(lags + 1, length), add, jnp.zeros((2, room)))
    return sums, pairs
