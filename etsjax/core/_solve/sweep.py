"""The likelihood's sums and their gradient for a block of lanes: the hot loop of every fit.

`jax.grad` of a scan needs a length known at trace time, and stores every intermediate value. This
runs the same `step`, and its automatic derivative, for a length given at run time, and keeps only
the states. So one program serves series of any length up to its capacity, at their own cost.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from etsjax.core._model.arrays import Array
from etsjax.core._model.errors import Sums
from etsjax.core._model.positivity import Barrier
from etsjax.core._model.recursion import Step, less_regression, reciprocal, step
from etsjax.core._model.types import Form, Smoothing, State
from etsjax.core._solve.xla import row, with_row


class Tape(NamedTuple):
    """Working memory, which is handed on because clearing it would cost as much as using it."""

    states: State  # as `history` gives them
    season_adjoint: Array  # None without a season


class Inputs(NamedTuple):
    """What the sums are differentiated with respect to, beside the initial state."""

    smoothing: Smoothing
    coefficients: Array  # (columns, lanes), or None


class Sweep(NamedTuple):
    """What stays the same while parameters are tried."""

    form: Form
    y: Array  # (capacity, lanes), NaN where missing
    regressors: Array  # (capacity, columns, lanes), or None
    steps: Array  # a scalar: no lane has a value after this many
    error_squares: bool  # whether to add these up too
    barrier: Barrier | None = None  # to add to them

    def step(self, t: Array, inputs: Inputs, state: State) -> Step:
        y = row(self.y, t)
        rest = less_regression(y, row(self.regressors, t), inputs.coefficients)
        return step(self.form, inputs.smoothing, state, rest, y == y)

    def squared_loss(self, after: Step) -> Array:
        loss = after.error**2
        return loss if self.barrier is None else loss + self.barrier.at(after.spread)


def blank_tape(y: Array, period: int) -> Tape:
    def rows(extra: int) -> Array:
        return jnp.zeros((len(y) + extra, *y.shape[1:]), y.dtype)

    season = rows(period) if period > 1 else None
    return Tape(State(rows(1), rows(1), season), season)


def forward(sweep: Sweep, inputs: Inputs, initial: State, tape: Tape) -> tuple[Sums, Tape]:
    period = 1 if initial.season is None else len(initial.season)
    # A logarithm costs several steps, so take one of each run's product, well short of overflow.
    run = 16 if sweep.y.dtype == jnp.float64 else 4

    def advance(t: Array, carry: Any) -> Any:
        state, states, total, product = carry
        after = sweep.step(t, inputs, state)
        states = State(
            with_row(states.level, t + 1, after.level),
            with_row(states.slope, t + 1, after.slope),
            with_row(states.season, t + period, after.season),
        )
        # Reading the next season after the write lets XLA update the tape in place.
        state = State(after.level, after.slope, row(states.season, t + 1))
        total = total._replace(
            squares=total.squares + after.innovation**2,
            absolutes=total.absolutes + jnp.abs(after.innovation),
        )
        if sweep.error_squares:
            total = total._replace(error_squares=total.error_squares + sweep.squared_loss(after))
        # A mean that is not positive leaves no finite `log_spread`; `_positivity` says why.
        return state, states, total, product * jnp.maximum(after.spread, 0)

    def advance_run(index: Array, carry: Any) -> Any:
        stop = jnp.minimum(sweep.steps, (index + 1) * run)
        state, states, total, product = lax.fori_loop(
            index * run, stop, advance, (*carry, zero + 1)
        )
        log_spread = total.log_spread + jnp.log(product)
        return state, states, total._replace(log_spread=log_spread)

    first, zero = jnp.int32(0), jnp.zeros_like(initial.level)
    states = jax.tree.map(lambda tape, part: with_row(tape, first, part), tape.states, initial)
    state = initial.replace(season=row(initial.season, first))
    total = Sums(zero, zero, zero, zero if sweep.error_squares else None)
    runs = lax.div(sweep.steps + (run - 1), jnp.int32(run))
    _, states, total = lax.fori_loop(first, runs, advance_run, (state, states, total))
    return total, tape._replace(states=states)


def backward(sweep: Sweep, inputs: Inputs, tape: Tape, adjoint: Sums) -> tuple[Inputs, State, Tape]:
    """Pull an adjoint of the sums back to the inputs and the initial state."""
    states, zero = tape.states, jnp.zeros_like(adjoint.squares)
    period = 1 if states.season is None else len(states.season) - len(sweep.y)

    def retreat(taken: Array, carry: Any) -> Any:
        later, total, seasons = carry
        t = sweep.steps - 1 - taken

        def outputs(inputs: Inputs, state: State) -> Any:
            after = sweep.step(t, inputs, state)
            squared = sweep.error_squares
            terms = (sweep.squared_loss(after),) if squared else (after.innovation, after.spread)
            return (State(after.level, after.slope, after.season), *terms), after

        state = jax.tree.map(lambda part: row(part, t), states)
        _, pull, after = jax.vjp(outputs, inputs, state, has_aux=True)
        if sweep.error_squares:
            term, now = pull((later, adjoint.error_squares))
        else:
            spread = adjoint.log_spread * reciprocal(after.spread)
            term, now = pull((later, 2 * adjoint.squares * after.innovation, spread))
        seasons = with_row(seasons, t, now.season)
        now = now.replace(season=row(seasons, t + (period - 1)))
        return now, jax.tree.map(jnp.add, total, term), seasons

    seasons, last = tape.season_adjoint, State(zero, zero)
    if seasons is not None:
        seasons = with_row(seasons, sweep.steps, jnp.zeros((period, *zero.shape), zero.dtype))
        last = last.replace(season=zero)
    carry = (last, jax.tree.map(jnp.zeros_like, inputs), seasons)
    initial, total, seasons = lax.fori_loop(jnp.int32(0), sweep.steps, retreat, carry)
    initial = initial.replace(season=None if seasons is None else seasons[:period])
    return total, initial, Tape(states, seasons)
