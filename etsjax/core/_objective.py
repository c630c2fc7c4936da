"""What a search minimises, as a function of its position."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from etsjax.core._likelihood import deviance, resolution, sums
from etsjax.core._model import Array, Form, Params, Smoothing, State, rescaled
from etsjax.core._problem import Estimate, Problem, Recipe, Series, estimate_at, penalty
from etsjax.core._recursion import history, predict, run
from etsjax.core._space import Point, point_at
from etsjax.core.losses import ErrorLoss, Likelihood


def objective(
    recipe: Recipe, problem: Problem, series: Series, x: Array, factor: Array
) -> tuple[Array, Estimate]:
    """The objective of one lane, for any loss. It has derivatives of every order.

    For the likelihood it is −2 log(likelihood × prior). Otherwise it is `factor` times the total
    loss less the log prior, in the series' own units.
    """
    point = point_at(problem.space, x, recipe.classical)
    value, estimate = misfit(recipe, problem, series, point, factor)
    return value + penalty(problem, point), estimate


def misfit(
    recipe: Recipe, problem: Problem, series: Series, point: Point, factor: Array
) -> tuple[Array, Estimate]:
    """The objective at a point, without the search's own penalties."""
    form, seen = problem.space.form, series.y == series.y
    series = series._replace(y=jnp.where(seen, series.y, 0))
    y = series.less_regression(point.coefficients)
    steps = run(form, point.smoothing, point.initial, y, seen, recipe.classical)
    weights = jnp.where(seen, 1 if series.weights is None else series.weights, 0).astype(y.dtype)
    states, count = history(point.initial, steps), weights.sum()
    estimate = estimate_at(problem, point, states, sums(steps, weights))
    log_prior = 0.0
    if recipe.log_prior is not None:
        log_prior = _prior_term(recipe.log_prior, params_of(form, estimate, series.unit, count))
    if isinstance(recipe.loss, Likelihood):
        return deviance(estimate.total, count) - 2 * log_prior, estimate
    if isinstance(recipe.loss, ErrorLoss):
        loss = error_loss(recipe.loss, form, point.smoothing, states, y, weights, problem.noise)
        loss *= series.unit**recipe.loss.degree
    else:
        loss = jnp.sum(weights * _user_terms(recipe.loss, series, seen, series.y - y + steps.mean))
    return factor * (loss - log_prior), estimate


def _prior_term(log_prior: Any, params: Params) -> Array:
    term = log_prior(params)
    if jnp.shape(term) != ():
        raise ValueError(f"log_prior must return one number, not shape {jnp.shape(term)}")
    return jnp.asarray(term, params.alpha.dtype)


def _user_terms(loss: Any, series: Series, seen: Array, fitted: Array) -> Array:
    terms = loss(jnp.where(seen, series.y, fitted) * series.unit, fitted * series.unit)
    if jnp.shape(terms) != fitted.shape:
        raise ValueError(
            f"a loss function must return one loss for each observation, not shape "
            f"{jnp.shape(terms)}; the fit weights them, leaves out the missing and adds them up"
        )
    return terms.astype(fitted.dtype)


def loss_factor(recipe: Recipe, problem: Problem, series: Series) -> Array:
    """The `factor` that gives a loss about the curvature of a deviance. It moves no optimum."""
    if isinstance(recipe.loss, Likelihood):
        return jnp.ones_like(problem.noise)
    start = point_at(problem.space, jnp.zeros_like(problem.space.origin), recipe.classical)
    bare = Recipe(recipe.period, recipe.loss, classical=recipe.classical)
    size = jnp.abs(misfit(bare, problem, series, start, 1.0)[0])
    usable = size > resolution(size.dtype) ** 2 * jnp.minimum(series.unit, series.unit**2)
    return lax.stop_gradient(problem.count / jnp.where(usable, size, series.unit))


def error_loss(
    loss: ErrorLoss,
    form: Form,
    smoothing: Smoothing,
    states: State,
    y: Array,
    weights: Array,
    noise: Array,
) -> Array:
    """The total loss, averaged over forecasts from 1 to `loss.steps` steps ahead of each state."""
    length = len(y)
    period = 1 if states.season is None else len(states.season) - length
    y, later_weights = (jnp.pad(a, (0, loss.steps)) for a in (y, weights))

    def further(trend: tuple[Array, Array], lead: Array) -> tuple[tuple[Array, Array], Array]:
        def window(values: Array, start: Array) -> Array:
            return None if values is None else lax.dynamic_slice_in_dim(values, start, length)

        state = State(*trend, window(states.season, lead % period))
        slope, level, mean = predict(form, smoothing.phi, state)
        scored = window(later_weights, lead)
        errors = jnp.where(scored > 0, window(y, lead) - mean, 0)
        total, count = jnp.sum(scored * loss.of(errors, noise)), scored.sum()
        return (level, slope), (total / jnp.where(count > 0, count, 1), count > 0)

    origins = (states.level[:-1], states.slope[:-1])
    means, scored = lax.scan(further, origins, jnp.arange(loss.steps))[1]
    return weights.sum() * means.sum() / jnp.maximum(scored.sum(), 1)


def params_of(form: Form, point: Estimate, unit: Array, dof: Array) -> Params:
    """An estimate of one known model, as the public parameters in the series' own units."""
    initial = rescaled(form, point.initial, unit)
    alpha, beta, gamma, phi = point.smoothing
    variance = point.total.squares / dof + resolution(point.total.squares.dtype) ** 2
    return Params(
        alpha=alpha,
        beta=beta if form.trended else None,
        gamma=None if initial.season is None else gamma,
        phi=phi if form.damped else None,
        initial=initial if form.trended else initial.replace(slope=None),
        sigma2=variance * (1 if form.relative_error else unit**2),
        coefficients=None if point.coefficients is None else point.coefficients * unit,
    )
