"""One series as a user gives it to a fit, and as the search wants it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from etsjax.core._api import checks
from etsjax.core._estimate.coordinates import STARTS
from etsjax.core._estimate.objective import params_of
from etsjax.core._estimate.problem import Estimate, Problem, Series
from etsjax.core._estimate.setup import Lanes, set_up
from etsjax.core._model.bounds import Bounds, free_parameters
from etsjax.core._model.errors import parameter_count, residual_dof
from etsjax.core._model.types import MAX_FREE_SEASON, Array, Model, Params


class Data(NamedTuple):
    y: Array
    length: Array
    weights: Array
    regressors: Array


class Prepared(NamedTuple):
    series: Series
    centres: Array  # of the regressors, or None
    problems: Problem  # a lane for each start
    parameters: Array  # k
    suits: Array  # whether the model can take these values, however many they are

    def params(self, model: Model, estimate: Estimate) -> Params:
        series = self.series
        count = self.problems.count[0] if series.weights is None else series.weights.sum()
        dof = residual_dof(count, self.parameters)
        return params_of(model.form, estimate, series.unit, dof).replace(centres=self.centres)

    def centred(self, log_prior: Callable[[Params], Array] | None) -> Callable | None:
        return log_prior and (lambda params: log_prior(params.replace(centres=self.centres)))


def prepare(model: Model, bounds: Bounds, data: Data) -> Prepared:
    series, centres = _unit_sized(data)
    starts = jnp.array(STARTS, series.y.dtype).T
    lanes = Lanes(np.zeros(len(STARTS), np.int32), model.form, starts)
    problems, season_dof = set_up(model.cycle, as_block(series), lanes, bounds, 0.0, None)
    # These only guide the search, and move no optimum. A long season is part of the estimate.
    guides = ("origin", "scale") if model.cycle > MAX_FREE_SEASON else ("origin", "scale", "season")
    space = problems.space
    space = space._replace(**{name: lax.stop_gradient(getattr(space, name)) for name in guides})

    free = free_parameters(model.form, model.seasonal, bounds)
    columns = 0 if centres is None else jnp.any(series.regressors != 0, axis=0).sum()
    k = parameter_count(model.form, free, season_dof[0], columns)
    suits = ~jnp.any(series.y <= 0) if "M" in model.code else jnp.array(True)
    suits &= jnp.isfinite(series.unit)
    if series.weights is not None:
        suits &= jnp.all(series.weights >= 0) & jnp.any(series.weights > 0)
    return Prepared(series, centres, problems._replace(space=space), k, suits)


def as_block(series: Series) -> Series:
    return jax.tree.map(lambda a: a[..., None], series)


def _unit_sized(data: Data) -> tuple[Series, Array]:
    y, seen, _ = checks.observed(data.y, data.length)
    regressors, weights, centres = data.regressors, data.weights, None
    if regressors is not None:
        regressors = checks.regressors_of(regressors, len(y), y.dtype, "regressors")
        seen &= (regressors == regressors).all(axis=1)
        regressors, centres = _centred(regressors, seen)
    if weights is not None:
        weights = jnp.asarray(weights, y.dtype)
        if weights.shape != y.shape:
            raise ValueError(f"weights must have the shape of y, {y.shape}, not {weights.shape}")
        weights = jnp.where(seen, weights, 0)
    y = jnp.where(seen, y, 0)
    size = lax.stop_gradient(jnp.sum(jnp.abs(y)) / jnp.maximum(seen.sum(), 1).astype(y.dtype))
    unit = jnp.where(size > 0, size, 1)
    return Series(jnp.where(seen, y / unit, jnp.nan), unit, regressors, weights), centres


def _centred(regressors: Array, seen: Array) -> tuple[Array, Array]:
    """Columns less their means, so that the level stays the level of y.

    They are first measured from one of their own rows, which makes a constant one exactly 0.
    """
    first = regressors[jnp.argmax(seen)]
    first = jnp.where(first == first, first, 0)
    moved = jnp.where(seen[:, None], regressors - first, 0)
    mean = moved.sum(axis=0) / jnp.maximum(seen.sum(), 1).astype(moved.dtype)
    return jnp.where(seen[:, None], moved - mean, 0), first + mean


def check_size(model: Model, bounds: Bounds, rows: int) -> None:
    """Refuse a shape that no values could make enough of."""
    free = free_parameters(model.form, model.seasonal, bounds)
    needed = parameter_count(model.form, free, model.cycle - 1, 0) - 1
    if rows < needed:
        raise ValueError(f"{model} needs at least {needed} values, and y has {rows}")


def check_values(model: Model, data: Data) -> None:
    """Refuse values that the model cannot take, where they are known at trace time."""
    if any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves(data)):
        return
    y = np.asarray(data.y)
    if np.ndim(data.length) or (data.weights is not None and np.shape(data.weights) != y.shape):
        return  # tracing reports the shape
    used = np.arange(len(y)) < (len(y) if data.length is None else np.asarray(data.length))
    if np.isinf(y[used]).any():
        raise ValueError("y has an infinite value; NaN marks a missing one")
    if "M" in model.code and (y[used] <= 0).any():
        raise ValueError(f"{model} needs positive values, and y has {np.nanmin(y[used]):g}")
    if data.weights is not None and not (np.asarray(data.weights)[used & (y == y)] >= 0).all():
        raise ValueError("weights must be 0 or more")
