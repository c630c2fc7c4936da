"""What a search minimises, as a function of its position.

`objective` defines it, by a plain scan. `swept` is the same for the likelihood and for any one-step
loss, by the fast sweep.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from etsjax.core._estimate.coordinates import Point, point_at
from etsjax.core._estimate.data import Series
from etsjax.core._estimate.problem import Estimate, Family, Problem, Recipe
from etsjax.core._model.arrays import Index, Lanes, OneMask, OneSeries, Position, Rows, Scalar
from etsjax.core._model.errors import Sums, deviance, dispersion_at, log_densities, resolution, sums
from etsjax.core._model.recursion import predict, state_after
from etsjax.core._model.types import COUNTS, NORMAL, Form, State, present
from etsjax.core._predict.filter import run_group
from etsjax.core._solve.sweep import Inputs, Sweep, Tape, backward, by_cycles, forward
from etsjax.core._solve.xla import kernel_if
from etsjax.core.losses import ErrorLoss, Likelihood


def objective(
    recipe: Recipe, problem: Problem, series: Series, x: Position
) -> tuple[Scalar, Estimate]:
    """The objective of one lane, for any loss. It has derivatives of every order.

    For the likelihood it is −2 log(likelihood × prior). Otherwise it is the total loss less the
    log prior, in the series' own units, times any `problem.factor`.
    """
    form, point = problem.space.form, point_at(problem.space, x)
    loss, estimate, spread, weights = _bare_loss(recipe, problem, series, point)
    likelihood, counted = isinstance(recipe.loss, Likelihood), weights > 0
    if recipe.log_prior is not None:
        prior = recipe.log_prior(estimate.params(form, series, weights.sum()))
        if jnp.shape(prior) != ():
            raise ValueError(f"log_prior must return one number, not shape {jnp.shape(prior)}")
        loss -= (2 if likelihood else 1) * jnp.asarray(prior, x.dtype)
    if form.relative_error is not False and form.family != COUNTS:
        spread = jnp.where(counted, spread, 1)
        if not likelihood:
            typical = _typical_loss(recipe.loss, series, problem.noise, counted)
            loss += jnp.sum(weights * problem.barrier(typical).at(spread))
        loss = jnp.where(jnp.all(spread > 0), loss, jnp.inf)
    if problem.factor is not None:
        loss *= problem.factor
    return loss + point.penalty, estimate


def with_gradient(
    recipe: Recipe, problem: Problem, series: Series, x: Position
) -> tuple[Position, tuple[Scalar, Estimate]]:
    """The gradient, and the `objective`. In reverse mode, each step of several seasons would cost
    as much as their tables are long."""

    def twice(x: Position) -> tuple[Scalar, tuple[Scalar, Estimate]]:
        found = objective(recipe, problem, series, x)
        return found[0], found

    return (jax.jacfwd if problem.space.form.periods else jax.grad)(twice, has_aux=True)(x)


def _bare_loss(
    recipe: Recipe, problem: Problem, series: Series, point: Point
) -> tuple[Scalar, Estimate, OneSeries, OneSeries]:
    """The deviance or the total loss, the estimate, and each step's spread and weight."""
    form, seen = problem.space.form, series.y == series.y
    series = series._replace(y=jnp.where(seen, series.y, 0))
    y = series.less_regression(point.coefficients)
    group, steps, states = run_group(point.group(form), y, seen)
    weights = jnp.where(seen, 1 if series.weights is None else series.weights, 0).astype(y.dtype)
    estimate = Estimate(point, group.final, sums(steps, weights))
    if form.family != NORMAL:
        dispersion = dispersion_at(form, present(point.dispersion), series.unit)
        terms = log_densities(form, steps, series.y - y, dispersion, series.unit)
        loss = -2 * jnp.sum(weights * terms)
        estimate = estimate._replace(family=Family(loss, *dispersion))
    elif isinstance(recipe.loss, Likelihood):
        loss = deviance(estimate.total, weights.sum())
    elif isinstance(recipe.loss, ErrorLoss):
        loss = error_loss(recipe.loss, form, point.smoothing.phi, states, y, weights, problem.noise)
        loss *= series.unit**recipe.loss.degree
    else:
        loss = jnp.sum(weights * _user_terms(recipe.loss, series, seen, series.y - y + steps.mean))
    return loss, estimate, steps.spread, weights


def _typical_loss(loss: Any, series: Series, noise: Scalar, counted: OneMask) -> Scalar:
    """About what an error the size of the noise costs."""
    if isinstance(loss, ErrorLoss):
        return (noise * series.unit) ** loss.degree
    series = series._replace(y=jnp.where(counted, series.y, 1))
    near, far = (_user_terms(loss, series, True, series.y + k * noise) for k in (0.5, 1))
    rises = jnp.abs(far - near)
    return jnp.sum(jnp.where(counted & jnp.isfinite(rises), rises, 0)) / counted.sum().clip(1)


def _user_terms(loss: Any, series: Series, seen: OneMask | bool, fitted: OneSeries) -> OneSeries:
    terms = loss(jnp.where(seen, series.y, fitted) * series.unit, fitted * series.unit)
    if jnp.shape(terms) != fitted.shape:
        raise ValueError(
            f"a loss function must return one loss for each observation, not shape "
            f"{jnp.shape(terms)}; the fit weights them, leaves out the missing and adds them up"
        )
    return terms.astype(fitted.dtype)


def loss_factor(recipe: Recipe, problem: Problem, series: Series) -> Scalar:
    """The `factor` that gives a loss about the curvature of a deviance. It moves no optimum."""
    if isinstance(recipe.loss, Likelihood):
        return jnp.ones_like(problem.noise)
    start = point_at(problem.space, jnp.zeros_like(problem.space.origin))
    size = jnp.abs(_bare_loss(recipe, problem, series, start)[0])
    usable = size > resolution(size.dtype) ** 2 * jnp.minimum(series.unit, series.unit**2)
    return lax.stop_gradient(problem.count / jnp.where(usable, size, series.unit))


def error_loss(
    loss: ErrorLoss, form: Form, phi: Lanes, states: State, y: Rows, weights: Rows, noise: Lanes
) -> Lanes:
    """The total loss, averaged over forecasts from 1 to `loss.steps` steps ahead."""
    length = len(y)
    period = 1 if states.season is None else len(states.season) - length
    padding = [(0, loss.steps)] + [(0, 0)] * (y.ndim - 1)
    y, later_weights = (jnp.pad(a, padding) for a in (y, weights))

    def further(trend: tuple[Rows, Rows], lead: Index) -> tuple[Any, tuple[Lanes, Array]]:
        def window(values: Rows, start: Index) -> Rows:
            return lax.dynamic_slice_in_dim(values, start, length)

        due = lead % period
        state = State(*trend, None if states.season is None else window(states.season, due))
        slope, level, mean = predict(form, phi, state)
        scored = window(later_weights, lead)
        errors = jnp.where(scored > 0, window(y, lead) - mean, 0)
        total, count = jnp.sum(scored * loss.of(errors, noise), axis=0), scored.sum(axis=0)
        return (level, slope), (total / jnp.where(count > 0, count, 1), count > 0)

    origins = (states.level[:-1], present(states.slope)[:-1])
    means, scored = lax.scan(further, origins, jnp.arange(loss.steps))[1]
    return weights.sum(axis=0) * means.sum(axis=0) / jnp.maximum(scored.sum(axis=0), 1)


def swept(
    recipe: Recipe, problem: Problem, series: Series, x: Position, tape: Tape | None, fused: bool
) -> tuple[Lanes, Position, Estimate, Tape | None]:
    """The objective's value and gradient for a block of lanes, by the fast sweep.

    Without a tape, it takes the accelerator's sweep, `by_cycles`.
    """

    def decode(x: Position) -> tuple[tuple[Inputs, State, Lanes], Point]:
        point = point_at(problem.space, x)
        inputs = Inputs(point.smoothing, point.coefficients)
        return (inputs, point.initial, point.penalty), point

    decoded, to_position, point = jax.vjp(decode, x, has_aux=True)
    inputs, initial, extra = decoded
    loss, steps, form = recipe.error_loss, jnp.max(problem.length), problem.space.form
    relative = form.relative_error is not False
    barrier = problem.barrier(problem.noise**loss.degree) if loss and relative else None
    sweep = Sweep(form, series.y, series.regressors, steps, loss, problem.noise, barrier)

    def criterion(total: Sums) -> Lanes:
        if loss and problem.factor is not None:  # on the scale of `objective`
            return problem.factor * series.unit**loss.degree * present(total.loss)
        return deviance(Sums(present(total.loss), 0) if loss else total, problem.count)

    def unrolled(inputs: Inputs, initial: State) -> tuple[Lanes, tuple[Sums, State]]:
        total, final = by_cycles(sweep, inputs, initial, problem.length)
        return criterion(total), (total, final)

    def both_ways(tape: Tape) -> Any:
        total, tape = forward(sweep, inputs, initial, tape)
        value, to_sums = jax.vjp(criterion, total)
        return value, total, *backward(sweep, inputs, tape, *to_sums(jnp.ones_like(value)))

    if tape is None:
        value, pull, found = jax.vjp(unrolled, inputs, initial, has_aux=True)
        total, final = found
        adjoints = pull(jnp.ones_like(value))
    else:
        value, total, *adjoints, tape = kernel_if(fused, both_ways)(tape)
        final = state_after(tape.states, problem.length)
    if barrier is not None:
        value = jnp.where(jnp.isfinite(total.log_spread), value, jnp.inf)
    (gradient,) = to_position((*adjoints, jnp.ones_like(value)))
    return value + extra, gradient, Estimate(point, final, total), tape
