"""A block of series as it is given to a fit, and as the search wants it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from etsjax.core._model.arrays import Coefficients, Columns, LaneMask, Lanes, RowMask, Rows
from etsjax.core._model.recursion import less_regression
from etsjax.core._model.types import COUNTS, Form


class Data(NamedTuple):
    """Time is the first axis, and series the last."""

    y: Rows  # NaN where missing
    regressors: Columns | None = None
    weights: Rows | None = None
    # What y was divided by already, for a loss that is in the user's units.
    unit: Lanes | None = None


class Series(NamedTuple):
    """Series of unit size, time first and lanes last."""

    y: Rows  # NaN where missing
    size: Lanes  # what the given values were divided by
    unit: Lanes  # and the user's
    regressors: Columns | None = None  # 0 where y is missing
    centres: Coefficients | None = None  # what was taken off them
    weights: Rows | None = None

    @property
    def count(self) -> Lanes:  # type: ignore[override]
        """The observed values, each as many times as its weight."""
        seen = self.y == self.y if self.weights is None else self.weights
        return seen.sum(axis=0).astype(self.y.dtype)

    @property
    def columns(self) -> Lanes:
        """How many regressors vary, and so have a coefficient to estimate."""
        if self.regressors is None:
            return jnp.zeros_like(self.unit)
        return jnp.any(self.regressors != 0, axis=0).sum(axis=0).astype(self.y.dtype)

    def suits(self, form: Form) -> LaneMask:
        """Whether a model can take these values, however many they are."""
        able = jnp.isfinite(self.unit) & ~(form.needs_positive & jnp.any(self.y <= 0, axis=0))
        if form.family == COUNTS:
            able &= ~jnp.any(self.y < 0, axis=0)
        if self.weights is None:
            return able
        return able & jnp.all(self.weights >= 0, axis=0) & jnp.any(self.weights > 0, axis=0)

    def less_regression(self, coefficients: Coefficients | None) -> Rows:
        columns = None if self.regressors is None else jnp.swapaxes(self.regressors, 0, 1)
        return less_regression(self.y, columns, coefficients)


def at_unit_size(data: Data) -> Series:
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
    return Series(jnp.where(seen, y / size, jnp.nan), size, unit, regressors, centres, weights)


def centred_columns(regressors: Columns, seen: RowMask) -> tuple[Columns, Coefficients]:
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
