"""A block of series as it is given to a fit, and as the search wants it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from etsjax.core._estimate.problem import Series
from etsjax.core._model.arrays import Block, BlockColumns, BlockMask, PerRegressor, PerSeries


class Data(NamedTuple):
    """Time is the first axis, and series the last."""

    y: Block  # NaN where missing
    regressors: BlockColumns | None = None
    weights: Block | None = None
    # What y was divided by already, for a loss that is in the user's units.
    unit: PerSeries | None = None


class Scaled(NamedTuple):
    series: Series
    size: PerSeries  # what y was divided by
    centres: PerRegressor | None  # what was taken off the regressors


def at_unit_size(data: Data) -> Scaled:
    """Series whose mean size is 1, so that one set of scales and tolerances serves all."""
    y, regressors, weights, centres = data.y, data.regressors, data.weights, None
    seen = y == y
    if regressors is not None:
        seen &= (regressors == regressors).all(axis=1)
        regressors, centres = centred_columns(regressors, seen)
    if weights is not None:
        weights = jnp.where(seen, weights, 0)
    y, count = jnp.where(seen, y, 0), seen.sum(axis=0).clip(1).astype(y.dtype)
    size = lax.stop_gradient(jnp.abs(y).sum(axis=0) / count)
    size = jnp.where(size > 0, size, 1)
    unit = size if data.unit is None else size * data.unit
    series = Series(jnp.where(seen, y / size, jnp.nan), unit, regressors, weights)
    return Scaled(series, size, centres)


def centred_columns(regressors: BlockColumns, seen: BlockMask) -> tuple[BlockColumns, PerRegressor]:
    """Columns less their means, so that the level stays the level of y.

    They are first measured from one of their own rows. A column that then holds only rounding says
    nothing that the level does not, and becomes exactly 0.
    """
    seen = seen[:, None]
    rows = jnp.broadcast_to(jnp.argmax(seen, axis=0), regressors.shape[1:])
    first = jnp.nan_to_num(jnp.take_along_axis(regressors, rows[None], axis=0)[0])
    moved = jnp.where(seen, regressors - first, 0)
    varies = jnp.abs(moved).max(axis=0) > 1e-13 * jnp.abs(first)
    mean = moved.sum(axis=0) / seen.sum(axis=0).clip(1).astype(moved.dtype)
    return jnp.where(seen & varies, moved - mean, 0), first + mean


def extremes(y: Block) -> tuple[PerSeries, PerSeries]:
    """Each series' lowest and highest value: +∞ and −∞ if it has none."""
    seen = y == y
    return jnp.where(seen, y, jnp.inf).min(axis=0), jnp.where(seen, y, -jnp.inf).max(axis=0)
