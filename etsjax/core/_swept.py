"""The objective of the likelihood and of squared error, by the fast sweep."""

from typing import Any

import jax
import jax.numpy as jnp

from etsjax.core import _sweep
from etsjax.core._kernel import as_one_kernel
from etsjax.core._likelihood import Sums, deviance
from etsjax.core._model import Array, State
from etsjax.core._problem import Estimate, Problem, Recipe, Series, estimate_at, penalty
from etsjax.core._space import Point, point_at
from etsjax.core.losses import Squared


def swept(
    recipe: Recipe, problem: Problem, series: Series, x: Array, tape: _sweep.Tape, fused: bool
) -> tuple[Array, Array, Estimate, _sweep.Tape]:
    """The objective's value and gradient for a block of lanes, by the fast sweep."""

    def decode(x: Array) -> tuple[tuple[_sweep.Inputs, State, Array], Point]:
        point = point_at(problem.space, x, recipe.classical)
        inputs = _sweep.Inputs(point.smoothing, point.coefficients)
        return (inputs, point.initial, penalty(problem, point)), point

    decoded, to_position, point = jax.vjp(decode, x, has_aux=True)
    inputs, initial, extra = decoded
    squared, steps = isinstance(recipe.loss, Squared), jnp.max(problem.length)
    form = problem.space.form
    sweep = _sweep.Sweep(form, series.y, series.regressors, steps, recipe.classical, squared)

    def criterion(total: Sums) -> Array:
        return deviance(Sums(total.error_squares, 0) if squared else total, problem.count)

    def both_ways(tape: _sweep.Tape) -> Any:
        total, tape = _sweep.forward(sweep, inputs, initial, tape)
        value, to_sums = jax.vjp(criterion, total)
        return value, total, *_sweep.backward(sweep, inputs, tape, *to_sums(jnp.ones_like(value)))

    value, total, *adjoints, tape = (as_one_kernel(both_ways) if fused else both_ways)(tape)
    (gradient,) = to_position((*adjoints, jnp.ones_like(value)))
    return value + extra, gradient, estimate_at(problem, point, tape.states, total), tape
