"""Fit one series, traceably and differentiably."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from etsjax.core._api import checks, combined
from etsjax.core._api.combined import Combination
from etsjax.core._api.mixture import Mixture, codes_in, ensemble_of, public_params
from etsjax.core._api.rows import Series, rows_of, series_of
from etsjax.core._estimate.candidates import Task
from etsjax.core._estimate.choice import Choice, fit_choice
from etsjax.core._estimate.data import Data, at_unit_size
from etsjax.core._estimate.fit import best_optima
from etsjax.core._estimate.problem import Recipe
from etsjax.core._estimate.search import Plan
from etsjax.core._estimate.uncertainty import Neighbourhood, standard_errors
from etsjax.core._model.arrays import take_lanes, with_lane_axis
from etsjax.core._model.bounds import Bounds, Limit, codes_with, make_bounds
from etsjax.core._model.dates import Calendar
from etsjax.core._model.ensemble import Ensemble
from etsjax.core._model.errors import residual_dof
from etsjax.core._model.meshes import on_any_mesh
from etsjax.core._model.names import Model, by_group, forms_of
from etsjax.core._model.types import Params, Smoothing
from etsjax.core._solve.optimisers import Optimizer
from etsjax.core.losses import ErrorLoss, Likelihood, Loss, as_loss


class Fit(NamedTuple):
    params: Params | Mixture | Combination
    converged: Bool[Array, "*series"]  # False too where the model cannot take the series
    # Of the loss and its gradient, from the start that won, over all candidates.
    evaluations: Int[Array, "*series"]
    standard_errors: Params | None = None


@on_any_mesh
def fit(
    model: Model,
    y: Float[ArrayLike, "time"],
    *,
    length: Int[ArrayLike, ""] | None = None,
    regressors: Float[ArrayLike, "time columns"] | None = None,
    calendar: Calendar | None = None,
    loss: str | Loss = "likelihood",
    weights: Float[ArrayLike, "time"] | None = None,
    log_prior: Callable[[Params], Float[Array, ""]] | None = None,
    optimizer: Optimizer | None = None,
    max_steps: int | None = None,
    tolerance: float | None = None,
    start: Params | Mixture | None = None,
    alpha: Limit = None,
    beta: Limit = None,
    gamma: Limit = None,
    phi: Limit = None,
    criterion: str = "aicc",
    standard_errors: bool = False,
    learned: Any = None,
    signs: Float[ArrayLike, "columns"] | None = None,
) -> Fit:
    """Estimate the smoothing parameters, the initial state and the variance.

    The result is differentiable in y, the weights, the regressors, the fixed parameters and
    whatever `loss` and `log_prior` close over, by the implicit function theorem at each optimum.
    Those derivatives, and the standard errors, hold only where `converged` does.

    Args:
        model: A single model, a choice such as `Model("auto", period=12)`, or the default. That
            has no search, so it refuses the options that say what to search for.
        y: `(time,)`, with NaN for a missing value.
        length: Where a padded series ends.
        regressors: `(time, columns)`. A row that lacks one is missing.
        calendar: From `etsjax.calendar`, for dated rows. Without it, seasons are counted in steps.
        loss: A name, a loss from `losses`, or a function of `(y, fitted)`.
        weights: `(time,)`, how many times each observation counts.
        log_prior: A function of `Params` that gives one number.
        optimizer: Any optax optimiser. The default is a BFGS made for this problem.
        max_steps: The most evaluations from each start.
        tolerance: The gain in −2 log L at which a search stops. The default is far tighter than a
            forecast needs, so that refits agree with gradients.
        start: Earlier parameters to search from, in place of the usual starts.
        alpha, beta, gamma, phi: A number fixes one, and a pair bounds it. They may be traced.
        criterion: What chooses among the candidates: "aicc", "aic" or "bic".
        standard_errors: Whether to find them, for a single model.
        learned: The default's numbers, in place of `pretrained()`. Gradients reach them.
        signs: For the default, the sign of each regressor's effect: 1, -1, or 0 for either.

    Returns:
        A `Fit`, whose `params` are a `Params`, a `Mixture` for a choice of models, or the
        default's `Combination`.

    Example:
        >>> y = jnp.array([10.0, 12.0, 11.0, 13.0, 12.0, 14.0])
        >>> float(fit(Model("ANN"), y, alpha=0.5).params.alpha)
        0.5
    """
    series = series_of(model, y, length, regressors, calendar, weights)
    checks.check_values(model, y, length, weights)
    if standard_errors:
        checks.check_single(model, "standard_errors")
    limits = Smoothing(alpha, beta, gamma, phi)
    recipe = Recipe(as_loss(loss), optimizer, log_prior)
    if model.combined:
        if not recipe.plain or criterion != "aicc" or any(limit is not None for limit in limits):
            raise ValueError(
                "the default has no likelihood search, so it takes no loss, optimizer, log_prior, "
                "criterion or fixed parameter: use Model('auto')"
            )
        return Fit(combined.fit(model, series, learned, signs), series.seen.any(), jnp.int32(0))
    if learned is not None or signs is not None:
        name = "signs" if learned is None else "learned"
        raise ValueError(f"{name}= is for Model('combined'), not {model}")
    codes = codes_with(model.codes, limits)
    plan = plan_of(recipe, series.y.dtype, tolerance, max_steps)
    choice = Choice.of(model, codes, plan, criterion)
    if start is not None:
        if codes_in(model, start) != codes:
            raise ValueError(f"start must hold the candidates {', '.join(codes)}")
        choice = replace(choice, plan=replace(choice.plan, starts=choice.plan.starts[:1]))
    if not model.chooses and not model.cycled:
        checks.check_size(model, limits, len(series.y))
    static = model, codes, choice, bool(standard_errors)
    given = series, make_bounds(limits), start
    if isinstance(recipe.loss, Likelihood | ErrorLoss) and log_prior is optimizer is None:
        return jax.jit(_fit, static_argnums=0)(static, *given)
    # A user's function may close over traced values, which a cached program must not keep.
    return jax.jit(partial(_fit, static))(*given)


def plan_of(
    recipe: Recipe, dtype: jnp.dtype, tolerance: float | None = None, max_steps: int | None = None
) -> Plan:
    if tolerance is None:
        tolerance = 1e-10 if dtype == jnp.float64 else 1e-4
    elif not isinstance(tolerance, Real) or not 0 < float(tolerance) < math.inf:
        raise ValueError(f"tolerance must be a positive number, not {tolerance!r}")
    plan = Plan.of(recipe, float(tolerance))
    if max_steps is None:
        return plan
    return replace(plan, max_steps=checks.count_of(max_steps, "max_steps"))


def _fit(static: Any, given: Series, bounds: Bounds, start: Params | Mixture | None) -> Fit:
    model, codes, choice, with_errors = static
    data, dtype = rows_of(model, given).data, given.y.dtype
    bounds = jax.tree.map(lambda bound: jnp.asarray(bound, dtype), bounds)
    warm = None if start is None else ensemble_of(model, start, dtype)
    if warm is not None:
        checks.check_columns(warm, data.regressors)
        warm = warm.each(lambda group: group._replace(sigma2=group.dof))  # it is not needed
    if not model.chooses and not model.cycled:
        return _fit_single(model, choice.plan, bounds, data, warm, with_errors)
    forms = [with_lane_axis(forms_of(alike, model.family)) for alike in by_group(codes)]
    ensemble, tried, *_ = fit_choice(choice, forms, bounds, data, warm)
    converged = (tried.converged & (ensemble.weights > 0)).any()
    return Fit(public_params(model, codes, ensemble), converged, tried.evaluations.sum())


def _fit_single(
    model: Model, plan: Plan, bounds: Bounds, data: Data, warm: Ensemble | None, with_errors: bool
) -> Fit:
    series = at_unit_size(data)
    task = Task(model.form, bounds, jnp.ones((1, 1), bool), warm=warm and warm.groups[0])
    optima = best_optima(plan, model.cycle, task, series)
    (problem, optimum, k, overshoot), series = take_lanes((optima, series), 0)
    near = Neighbourhood.of(plan.recipe, problem, series, optimum.x)
    move = near.optimum_move()
    params = near.estimate(move).params(model.form, series, residual_dof(series.count, k))
    errors = standard_errors(near, move) if with_errors else None
    sound = series.suits(model.form) & (problem.count >= k - 1) & (overshoot < jnp.inf)
    return Fit(params, optimum.converged & sound, optimum.evaluations, errors)
