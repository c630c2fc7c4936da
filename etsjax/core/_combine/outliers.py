"""The one rule for odd values, which a fit and an update both set aside as if they were missing.

A value is odd if it stands far from the values before and after it, in the same direction, by more
than its place in the nearby cycles does. Far is measured against the series' usual changes and its
other such bumps, so that what recurs stays in. Zeros are not judged: they have their own process.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._estimate.initial import guess_coefficients
from etsjax.core._model.arrays import Block, BlockColumns, BlockMask, PerSeries, Rows, SeriesMask
from etsjax.core._model.errors import resolution
from etsjax.core._settings import BURST, ODD, ODD_IN_CONSTANT, ODD_MEMORY
from etsjax.core._solve.xla import materialised

_FEWEST_VALUES = 5  # for each row of reach


def odd_values(y: Block, regressors: BlockColumns | None, period: int) -> BlockMask:
    """Which values are odd, once any regressors' effects are taken out."""
    y = lax.stop_gradient(y)
    signed = jnp.any(y < 0, axis=0)
    seen = (y == y) & (signed | (y != 0))
    y = jnp.where(seen, y, 0)
    y /= jnp.abs(y).max(axis=0).clip(jnp.finfo(y.dtype).tiny)
    # Noise often grows with the level, and a square root evens much of that out.
    z = jnp.where(signed, y, jnp.sqrt(jnp.abs(y)))
    if regressors is None:
        return _odd(z, seen, period)
    columns = lax.stop_gradient(jnp.where(seen[:, None], regressors, 0))
    odd = jnp.zeros_like(seen)
    for _ in range(2):  # an odd value misleads the first regression
        coefficients = guess_coefficients(z, seen & ~odd, columns)[0]
        odd = _odd(z - jnp.sum(columns * coefficients, axis=1), seen, period)
    return odd


def odd_about(
    logs: SeriesMask, offset: PerSeries, y: Block, effect: Block, period: int
) -> BlockMask:
    """The same, once a known effect on the grid's scale is taken out."""
    adjusted = jnp.where(logs, (y + offset) * jnp.exp(-effect), y - effect)
    signed = jnp.any(y < 0, axis=0)
    return odd_values(jnp.where(signed | (y != 0), adjusted, jnp.nan), None, period)


def _odd(z: Block, seen: BlockMask, period: int) -> BlockMask:
    """Compare each value with its neighbours, and then with those past a short burst."""
    count, reaches = seen.sum(axis=0).astype(z.dtype), np.array([1, BURST])
    before, after = _neighbours(z, seen, reverse=False), _neighbours(z, seen, reverse=True)
    value = jnp.where(seen, z, jnp.nan)[:, None]
    rise, fall = materialised((value - before, value - after))  # (time, reaches, series)
    noise, flat = _noise(rise[:, 0], period)
    # The last value has nothing after it. One from a cycle or more before stands in, so that a
    # return to the usual is not odd.
    earlier = value - _lagged(before[:, :1], period * -(-ODD_MEMORY // period) - 1)
    last = (seen & jnp.isnan(after[:, 0]))[:, None] & (reaches == 1)[:, None]
    first = (seen & jnp.isnan(before[:, 0]))[:, None] & (reaches == 1)[:, None]
    fall = jnp.where(last, jnp.where(earlier == earlier, earlier, rise), _unusual(fall, period))
    rise = jnp.where(first, fall[:, 1:], _unusual(rise, period))
    bump = jnp.nan_to_num(jnp.clip(rise, jnp.minimum(fall, 0), jnp.maximum(fall, 0)))

    squares = materialised(bump**2)
    own = sum(_lagged(squares, lag, 0) for lag in range(1 - BURST, BURST))
    others = (squares.sum(axis=0) - own).clip(0) / count.clip(1)
    # Where the series has begun to move faster, so has its noise.
    lately = jnp.nan_to_num(jnp.abs(before[:, :1] - before[:, 1:]) / (BURST - 1))
    lately = jnp.where(last, jnp.fmin(lately, jnp.abs(_lagged(materialised(rise), 1))), 0)
    scale = jnp.sqrt(others + jnp.maximum(noise, lately / 2) ** 2)
    # A scale from few values may be far too small by chance. With no noise to go by, as in a
    # price, a bump must be a good share of the usual value.
    scale *= 1 + (2 * _FEWEST_VALUES * reaches[:, None] / count.clip(1)) ** 2
    usual = jnp.sum(jnp.abs(z) * seen, axis=0) / count.clip(1)
    limit = jnp.maximum(ODD * scale, flat * ODD_IN_CONSTANT * usual)
    odd = (squares > limit**2) & (count >= _FEWEST_VALUES * reaches[:, None])
    return odd[:, 0] | odd[:, 1]


def _neighbours(z: Block, seen: BlockMask, reverse: bool) -> Float[Array, "time 2 series"]:
    """The observed values 1 and `BURST` places away. NaN past the end."""

    def advance(
        kept: Float[Array, "burst series"], now: tuple[PerSeries, SeriesMask]
    ) -> tuple[Float[Array, "burst series"], Float[Array, "2 series"]]:
        moved = jnp.where(now[1], jnp.concatenate([now[0][None], kept[:-1]]), kept)
        return moved, kept[:: BURST - 1]

    none = jnp.full((BURST, *z.shape[1:]), jnp.nan, z.dtype)
    return lax.scan(advance, none, (z, seen), reverse=reverse)[1]


def _unusual(change: Float[Array, "time 2 series"], period: int) -> Float[Array, "time 2 series"]:
    """The part of each change that no change at its place in the nearest four cycles matches."""
    if period == 1:
        return change
    others = [_lagged(change, cycles * period) for cycles in (-2, -1, 1, 2)]
    others = materialised(others)
    # One other cycle does not show a season, so then no change at all is usual too.
    low = high = jnp.where(sum(1 * (other == other) for other in others) > 1, jnp.nan, 0 * change)
    for other in others:
        low, high = jnp.fmin(low, other), jnp.fmax(high, other)
    return change - jnp.clip(change, low, high)


def _noise(changes: Block, period: int) -> tuple[PerSeries, SeriesMask]:
    """The usual size of a change, less any season's part in it. A few large ones hardly count.
    Also gives whether most values do not change at all."""
    views = [changes] + [(changes - _lagged(changes, period)) / math.sqrt(2)] * (period > 1)
    sizes = jnp.abs(jnp.stack(views, axis=1))
    known = sizes == sizes
    sizes, count = jnp.where(known, sizes, 0), known.sum(axis=0)
    mean: Float[Array, "views series"] | float = jnp.inf
    for _ in range(5):
        mean = jnp.minimum(sizes, 3 * mean).sum(axis=0) / count.clip(1).astype(sizes.dtype)
    used = count >= jnp.minimum(count[0], _FEWEST_VALUES)
    flat = used & (2 * jnp.sum(sizes > 100 * resolution(sizes.dtype), axis=0) <= count)
    return jnp.where(used, mean, jnp.inf).min(axis=0), flat.any(axis=0)


def _lagged(values: Rows, lag: int, edge: float = math.nan) -> Rows:
    """`values[t - lag]`, and `edge` beyond the ends."""
    lag = max(-len(values), min(lag, len(values)))
    padding = [(lag, -lag, 0)] + [(0, 0, 0)] * (values.ndim - 1)
    return lax.pad(values, jnp.array(edge, values.dtype), padding)
