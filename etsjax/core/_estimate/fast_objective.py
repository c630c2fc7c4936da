"""The objective of the likelihood and of squared error, by the fast sweep."""

from typing import Any

import jax
import jax.numpy as jnp

from etsjax.core._estimate.coordinates import Point, point_at
from etsjax.core._estimate.problem import Estimate, Problem, Recipe, Series, estimate_at, penalty
from etsjax.core._model.arrays import Array
from etsjax.core._model.errors import Sums, deviance
from etsjax.core._model.positivity import Barrier, make_barrier
from etsjax.core._model.types import State
from etsjax.core._solve import sweep as _sweep
from etsjax.core._solve.xla import kernel_if
from etsjax.core.losses import Squared


def swept_barrier(recipe: Recipe, problem: Problem, lowest: Array) -> Barrier | None:
    """What `swept` takes beside a problem whose series have these `lowest_counted` values."""
    form = problem.space.form
    additive = form.classical or form.relative_error is False
    if additive or not isinstance(recipe.loss, Squared):
        return None
    return make_barrier(form, lowest, problem.noise**2)


def swept(
    recipe: Recipe,
    problem: Problem,
    series: Series,
    x: Array,
    tape: _sweep.Tape,
    fused: bool,
    barrier: Barrier | None = None,
) -> tuple[Array, Array, Estimate, _sweep.Tape]:
    """The objective's value and gradient for a block of lanes, by the fast sweep."""

    def decode(x: Array) -> tuple[tuple[_sweep.Inputs, State, Array], Point]:
        point = point_at(problem.space, x)
        inputs = _sweep.Inputs(point.smoothing, point.coefficients)
        return (inputs, point.initial, penalty(recipe, point)), point

    decoded, to_position, point = jax.vjp(decode, x, has_aux=True)
    inputs, initial, extra = decoded
    squared, steps = isinstance(recipe.loss, Squared), jnp.max(problem.length)
    form = problem.space.form
    sweep = _sweep.Sweep(form, series.y, series.regressors, steps, squared, barrier)

    def criterion(total: Sums) -> Array:
        return deviance(Sums(total.error_squares, 0) if squared else total, problem.count)

    def both_ways(tape: _sweep.Tape) -> Any:
        total, tape = _sweep.forward(sweep, inputs, initial, tape)
        value, to_sums = jax.vjp(criterion, total)
        return value, total, *_sweep.backward(sweep, inputs, tape, *to_sums(jnp.ones_like(value)))

    value, total, *adjoints, tape = kernel_if(fused, both_ways)(tape)
    if barrier is not None:
        value = jnp.where(jnp.isfinite(total.log_spread), value, jnp.inf)
    (gradient,) = to_position((*adjoints, jnp.ones_like(value)))
    return value + extra, gradient, estimate_at(problem, point, tape.states, total), tape
