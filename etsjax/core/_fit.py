"""Fit one model to one series, traceably and differentiably."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from etsjax.core import _inputs
from etsjax.core._bounds import Bounds, Limit, check_limits_apply, free_parameters, make_bounds
from etsjax.core._kernel import with_lanes_merged
from etsjax.core._likelihood import parameter_count, residual_dof
from etsjax.core._model import Array, Model, Params, Smoothing, take_lanes
from etsjax.core._objective import loss_factor, objective, params_of
from etsjax.core._problem import Problem, Recipe, Series
from etsjax.core._search import Layout, Optimum, Stopping, search, split_scalars
from etsjax.core._setup import Lanes, set_up
from etsjax.core._space import STARTS
from etsjax.core.losses import ErrorLoss, Likelihood, Loss, as_loss


class Fit(NamedTuple):
    params: Params
    converged: Array  # False too where the model cannot take the series
    evaluations: Array  # of the loss and its gradient, from the start that won


class _Data(NamedTuple):
    y: Array
    length: Array
    weights: Array
    regressors: Array


def fit(
    model: Model,
    y: Array,
    *,
    length: Array = None,
    regressors: Array = None,
    loss: str | Loss = "likelihood",
    weights: Array = None,
    log_prior: Callable[[Params], Array] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int | None = None,
    alpha: Limit = None,
    beta: Limit = None,
    gamma: Limit = None,
    phi: Limit = None,
) -> Fit:
    """Estimate the smoothing parameters, the initial state and the variance, from three starts.

    A number fixes a smoothing parameter and a pair bounds it. `optimizer` is any optax one; the
    default is a BFGS made for this problem. The result is differentiable in y, and in whatever
    `loss` and `log_prior` close over, by the implicit function theorem at the optimum.
    """
    _inputs.check_model(model)
    limits = Smoothing(alpha, beta, gamma, phi)
    check_limits_apply(model.code, limits)
    recipe = Recipe(model.cycle, as_loss(loss), optimizer, log_prior)
    steps = recipe.max_steps if max_steps is None else _inputs.count_of(max_steps, "max_steps")
    data = _Data(_inputs.floating(y, "y"), length, weights, regressors)
    # A user's function may close over traced values, which a cached program must not keep.
    built_in = isinstance(recipe.loss, Likelihood | ErrorLoss) and not (log_prior or optimizer)
    return (_cached_fit if built_in else _fit)(model, recipe, make_bounds(limits), steps, data)


def _fit(model: Model, recipe: Recipe, bounds: Bounds, max_steps: int, data: _Data) -> Fit:
    series = _unit_sized(data)
    dtype = series.y.dtype
    lanes = Lanes(np.zeros(len(STARTS), np.int32), model.form, jnp.array(STARTS, dtype).T)
    block = jax.tree.map(lambda a: a[..., None], series)
    problems, season_dof = set_up(recipe.period, block, lanes, bounds, 0.0, None)
    # The origin and the scales only guide the search, and move no optimum.
    guides = {
        name: lax.stop_gradient(getattr(problems.space, name)) for name in ("origin", "scale")
    }
    problems = problems._replace(space=problems.space._replace(**guides))
    stopping = Stopping(1e-10 if dtype == jnp.float64 else 1e-4, max_steps)
    optima = _search_starts(recipe, stopping, *_constant((problems, block)))
    winner = jnp.argmin(jnp.where(optima.value == optima.value, optima.value, jnp.inf))
    problem, optimum = take_lanes((problems, optima), winner)

    evaluate = partial(objective, recipe, problem, series)
    factor = loss_factor(recipe, problem, series)
    x = _implicit(lambda x: evaluate(x, factor)[0], optimum.x)
    estimate = evaluate(x, factor)[1]
    free = free_parameters(model.form, model.seasonal, bounds)
    columns = 0 if series.regressors is None else series.regressors.shape[1]
    k = parameter_count(model.form, free, season_dof[0], columns)
    count = problem.count if series.weights is None else series.weights.sum()
    params = params_of(model.form, estimate, series.unit, residual_dof(count, k))
    positive = "M" not in model.code or ~jnp.any(series.y <= 0)
    possible = positive & (problem.count >= k - 1) & (estimate.excess < 1e-6)
    return Fit(params, optimum.converged & possible, optimum.evaluations)


_cached_fit = jax.jit(_fit, static_argnums=(0, 1, 2, 3))


def _constant(tree: Any) -> Any:
    arrays, rebuild = split_scalars(tree)
    return rebuild(lax.stop_gradient(arrays))


def _unit_sized(data: _Data) -> Series:
    y, seen, _ = _inputs.observed(data.y, data.length)
    regressors, weights = data.regressors, data.weights
    if regressors is not None:
        regressors = _inputs.regressors_of(regressors, len(y), y.dtype, "regressors")
        seen &= (regressors == regressors).all(axis=1)
        regressors = jnp.where(seen[:, None], regressors, 0)
    if weights is not None:
        weights = jnp.asarray(weights, y.dtype)
        if weights.shape != y.shape:
            raise ValueError(f"weights must have the shape of y, {y.shape}, not {weights.shape}")
        weights = jnp.where(seen, weights, 0)
    size = lax.stop_gradient(jnp.sum(jnp.abs(y)) / jnp.maximum(seen.sum(), 1).astype(y.dtype))
    unit = jnp.where(size > 0, size, 1)
    return Series(jnp.where(seen, y / unit, jnp.nan), unit, regressors, weights)


def _search_starts(recipe: Recipe, stopping: Stopping, problems: Problem, block: Series) -> Optimum:
    arrays, rebuild = split_scalars((problems, block))

    def run(layout: Callable[[int], Layout], *arrays: Array) -> Optimum:
        problems, block = rebuild(list(arrays))
        lanes = len(problems.count)
        which = jnp.arange(lanes, dtype=jnp.int32) // len(STARTS)
        return search(recipe, problems, block, which, jnp.int32(lanes), stopping, layout(lanes))

    def on_any_platform(*arrays: Array) -> Optimum:
        cpu = partial(run, lambda lanes: Layout(min(lanes, 64), "sweep" if lanes >= 64 else None))
        accelerator = partial(run, lambda lanes: Layout(min(lanes, 1 << 18), None))
        return lax.platform_dependent(*arrays, cpu=cpu, default=accelerator)

    if recipe.sweeps and block.weights is None:
        return with_lanes_merged(on_any_platform)(*arrays)
    return run(lambda lanes: Layout(lanes, None), *arrays)


def _implicit(function: Callable[[Array], Array], optimum: Array) -> Array:
    """`optimum`, with the derivatives that keep the gradient of `function` at zero there."""

    def solve_linear(hessian_times: Callable[[Array], Array], vector: Array) -> Array:
        hessian = jax.jacfwd(hessian_times)(jnp.zeros_like(optimum))
        return jnp.linalg.pinv(hessian, hermitian=True, rtol=1e-9) @ vector

    return lax.custom_root(jax.grad(function), optimum, lambda _, x: x, solve_linear)
