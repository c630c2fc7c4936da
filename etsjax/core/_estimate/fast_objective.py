"""The objective of the likelihood and of any one-step loss, by the fast sweep."""

from typing import Any

import jax
import jax.numpy as jnp

from etsjax.core._estimate.coordinates import Point, point_at
from etsjax.core._estimate.problem import Estimate, Problem, Recipe, Series
from etsjax.core._model.arrays import Lanes, Position
from etsjax.core._model.errors import Sums, deviance
from etsjax.core._model.positivity import Barrier, make_barrier
from etsjax.core._model.recursion import state_after
from etsjax.core._model.types import State, present
from etsjax.core._solve import sweep as _sweep
from etsjax.core._solve.sweep import Tape
from etsjax.core._solve.xla import kernel_if


def swept_barrier(recipe: Recipe, problem: Problem, lowest: Lanes) -> Barrier | None:
    """What `swept` needs in a problem whose series have these `lowest_counted` values."""
    form = problem.space.form
    additive = form.classical or form.relative_error is False
    if additive or recipe.error_loss is None:
        return None
    return make_barrier(form, lowest, problem.noise**recipe.error_loss.degree)


def swept(
    recipe: Recipe, problem: Problem, series: Series, x: Position, tape: Tape | None, fused: bool
) -> tuple[Lanes, Position, Estimate, Tape | None]:
    """The objective's value and gradient for a block of lanes, by the fast sweep.

    Without a tape, it takes the accelerator's sweep, `by_cycles`.
    """

    def decode(x: Position) -> tuple[tuple[_sweep.Inputs, State, Lanes], Point]:
        point = point_at(problem.space, x)
        inputs = _sweep.Inputs(point.smoothing, point.coefficients)
        return (inputs, point.initial, point.penalty), point

    decoded, to_position, point = jax.vjp(decode, x, has_aux=True)
    inputs, initial, extra = decoded
    loss, steps, form = recipe.error_loss, jnp.max(problem.length), problem.space.form
    barrier = problem.barrier
    sweep = _sweep.Sweep(form, series.y, series.regressors, steps, loss, problem.noise, barrier)

    def criterion(total: Sums) -> Lanes:
        return deviance(Sums(present(total.loss), 0) if loss else total, problem.count)

    def by_cycles(inputs: _sweep.Inputs, initial: State) -> tuple[Lanes, tuple[Sums, State]]:
        total, final = _sweep.by_cycles(sweep, inputs, initial, problem.length)
        return criterion(total), (total, final)

    def both_ways(tape: Tape) -> Any:
        total, tape = _sweep.forward(sweep, inputs, initial, tape)
        value, to_sums = jax.vjp(criterion, total)
        return value, total, *_sweep.backward(sweep, inputs, tape, *to_sums(jnp.ones_like(value)))

    if tape is None:
        value, pull, found = jax.vjp(by_cycles, inputs, initial, has_aux=True)
        total, final = found
        adjoints = pull(jnp.ones_like(value))
    else:
        value, total, *adjoints, tape = kernel_if(fused, both_ways)(tape)
        final = state_after(tape.states, problem.length)
    if barrier is not None:
        value = jnp.where(jnp.isfinite(total.log_spread), value, jnp.inf)
    (gradient,) = to_position((*adjoints, jnp.ones_like(value)))
    return value + extra, gradient, Estimate.at(point, final, total), tape
