"""Fit one model to one series, traceably and differentiably."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from etsjax.core._api import checks
from etsjax.core._estimate import uncertainty
from etsjax.core._estimate.coordinates import STARTS
from etsjax.core._estimate.data import Data, as_block, check_size, check_values, prepare
from etsjax.core._estimate.objective import loss_factor
from etsjax.core._estimate.problem import Problem, Recipe, Series
from etsjax.core._estimate.search import Layout, Optimum, Stopping, search, split_scalars
from etsjax.core._model.bounds import Bounds, Limit, check_limits_apply, make_bounds
from etsjax.core._model.types import Array, Model, Params, Smoothing, take_lanes
from etsjax.core._solve.implicit import undifferentiated
from etsjax.core._solve.xla import with_lanes_merged
from etsjax.core.losses import ErrorLoss, Likelihood, Loss, as_loss


class Fit(NamedTuple):
    params: Params
    converged: Array  # False too where the model cannot take the series
    evaluations: Array  # of the loss and its gradient, from the start that won
    standard_errors: Params | None = None


@dataclass(frozen=True)
class Plan:
    """All that a fit is compiled for, beside the shapes of its data."""

    model: Model
    recipe: Recipe
    bounds: Bounds
    max_steps: int
    standard_errors: bool = False

    @classmethod
    def of(cls, model: Model, recipe: Recipe, limits: Smoothing, max_steps: int) -> "Plan":
        check_limits_apply(model.code, limits)
        return cls(model, recipe, make_bounds(limits), checks.count_of(max_steps, "max_steps"))

    def run(self, function: Callable[..., Fit], *args: Any) -> Fit:
        """`function(self, *args)`, compiled."""
        recipe = self.recipe
        built_in = isinstance(recipe.loss, Likelihood | ErrorLoss)
        if built_in and recipe.log_prior is None and recipe.optimizer is None:
            return jax.jit(function, static_argnums=0)(self, *args)
        # A user's function may close over traced values, which a cached program must not keep.
        return jax.jit(partial(function, self))(*args)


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
    standard_errors: bool = False,
) -> Fit:
    """Estimate the smoothing parameters, the initial state and the variance, from several starts.

    A number fixes a smoothing parameter and a pair bounds it. `optimizer` is any optax one; the
    default is a BFGS made for this problem. The result is differentiable in y, the weights, the
    regressors and whatever `loss` and `log_prior` close over, by the implicit function theorem at
    the optimum. Those derivatives, and the standard errors, hold only where `converged` does.
    """
    checks.check_model(model)
    recipe = Recipe(model.cycle, as_loss(loss), optimizer, log_prior)
    steps = recipe.max_steps if max_steps is None else max_steps
    plan = Plan.of(model, recipe, Smoothing(alpha, beta, gamma, phi), steps)
    data = Data(checks.series(y, length), *checks.arrays(length, weights, regressors))
    check_size(model, plan.bounds, len(data.y))
    check_values(model, Data(y, length, weights, None))
    return replace(plan, standard_errors=bool(standard_errors)).run(_fit, data)


def tolerance(dtype: jnp.dtype) -> float:
    """On −2 log L. It is far tighter than a forecast needs, so that refits agree with gradients."""
    return 1e-10 if dtype == jnp.float64 else 1e-4


def _fit(plan: Plan, data: Data) -> Fit:
    prepared = prepare(plan.model, plan.bounds, data)
    series, problems = prepared.series, prepared.problems
    recipe = replace(plan.recipe, log_prior=prepared.centred(plan.recipe.log_prior))
    stopping = Stopping(tolerance(series.y.dtype), plan.max_steps)
    optima = undifferentiated(partial(_search_starts, recipe, stopping, problems, as_block(series)))
    winner = jnp.argmin(jnp.where(jnp.isfinite(optima.value), optima.value, jnp.inf))
    problem, optimum = take_lanes((problems, optima), winner)

    factor = loss_factor(recipe, problem, series)
    near = uncertainty.Neighbourhood(recipe, problem, series, factor, optimum.x)
    move = near.optimum_move()
    estimate, params_of = near.estimate(move), partial(prepared.params, plan.model)
    errors = uncertainty.standard_errors(near, move, params_of) if plan.standard_errors else None
    enough = problem.count >= prepared.parameters - 1
    converged = optimum.converged & prepared.suits & enough & (estimate.excess < 1e-6)
    return Fit(params_of(estimate), converged, optimum.evaluations, errors)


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
