"""The likelihood's sums and their gradient for a block of lanes: the hot loop of every fit.

`jax.grad` of a scan needs a length known at trace time, and stores every intermediate value. This
runs the same `step`, and its automatic derivative, for a length given at run time, and keeps only
the states. So one program serves series of any length up to its capacity, at their own cost.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._model.arrays import Coefficients, Index, LaneInts, Lanes, in_cycles, row, with_row
from etsjax.core._model.errors import Barrier, Sums
from etsjax.core._model.recursion import Step, less_regression, reciprocal, step
from etsjax.core._model.types import Form, Smoothing, State, present
from etsjax.core.losses import ErrorLoss

UNROLLED = 12  # the fewest steps in a row of `by_cycles`


class Tape(NamedTuple):
    """Working memory, which is handed on because clearing it would cost as much as using it."""

    states: State  # as `history` gives them
    season_adjoint: Float[Array, "capacity+period *lanes"] | None  # None without a season


class Inputs(NamedTuple):
    """What the sums are differentiated with respect to, beside the initial state."""

    smoothing: Smoothing
    coefficients: Coefficients | None


class Sweep(NamedTuple):
    """What stays the same while parameters are tried."""

    form: Form
    y: Float[Array, "capacity *lanes"]  # NaN where missing
    regressors: Float[Array, "capacity regressors *lanes"] | None
    steps: Index  # no lane has a value after this many
    loss: ErrorLoss | None  # of each one-step error, to add up too
    noise: Lanes  # what the loss measures errors by
    barrier: Barrier | None = None  # to add to it

    def step(self, t: Index | int, inputs: Inputs, state: State) -> Step:
        y = row(self.y, t)
        rest = less_regression(y, row(self.regressors, t), inputs.coefficients)
        return step(self.form, inputs.smoothing, state, rest, y == y)

    def loss_at(self, t: Index | int, after: Step) -> Lanes:
        assert self.loss is not None
        loss = jnp.where(row(self.y, t) == row(self.y, t), self.loss.of(after.error, self.noise), 0)
        return loss if self.barrier is None else loss + self.barrier.at(after.spread)

    def zeros(self) -> Sums:
        zero = jnp.zeros_like(self.noise)
        return Sums(zero, zero, zero if self.loss else None)

    def added(self, total: Sums, t: Index | int, after: Step) -> Sums:
        """All but the logarithm, which costs several steps and so is taken of a run's product."""
        loss = present(total.loss) + self.loss_at(t, after) if self.loss else None
        return total._replace(squares=total.squares + after.innovation**2, loss=loss)


def blank_tape(y: Float[Array, "capacity *lanes"], period: int) -> Tape:
    def rows(extra: int) -> Float[Array, "rows *lanes"]:
        return jnp.zeros((len(y) + extra, *y.shape[1:]), y.dtype)

    season = rows(period) if period > 1 else None
    return Tape(State(rows(1), rows(1), season), season)


def forward(sweep: Sweep, inputs: Inputs, initial: State, tape: Tape) -> tuple[Sums, Tape]:
    period = 1 if initial.season is None else len(initial.season)
    run = _run_of(sweep)

    def advance(t: Index, carry: Any) -> Any:
        state, states, total, product = carry
        after = sweep.step(t, inputs, state)
        states = State(
            with_row(states.level, t + 1, after.level),
            with_row(states.slope, t + 1, after.slope),
            with_row(states.season, t + period, after.season),
        )
        # Reading the next season after the write lets XLA update the tape in place.
        state = State(after.level, after.slope, row(states.season, t + 1))
        # A mean that is not positive leaves no finite `log_spread`; `Barrier` says why.
        return state, states, sweep.added(total, t, after), product * jnp.maximum(after.spread, 0)

    def advance_run(index: Index, carry: Any) -> Any:
        stop = jnp.minimum(sweep.steps, (index + 1) * run)
        start = *carry, zero + 1
        state, states, total, product = lax.fori_loop(index * run, stop, advance, start)
        log_spread = total.log_spread + jnp.log(product)
        return state, states, total._replace(log_spread=log_spread)

    first, zero = jnp.int32(0), jnp.zeros_like(initial.level)
    states = jax.tree.map(lambda tape, part: with_row(tape, first, part), tape.states, initial)
    state = initial.replace(season=row(initial.season, first))
    total = sweep.zeros()
    runs = lax.div(sweep.steps + (run - 1), jnp.int32(run))
    _, states, total = lax.fori_loop(first, runs, advance_run, (state, states, total))
    return total, tape._replace(states=states)


def backward(sweep: Sweep, inputs: Inputs, tape: Tape, adjoint: Sums) -> tuple[Inputs, State, Tape]:
    """Pull an adjoint of the sums back to the inputs and the initial state."""
    states, zero = tape.states, jnp.zeros_like(adjoint.squares)
    period = 1 if states.season is None else len(states.season) - len(sweep.y)

    def retreat(taken: Index, carry: Any) -> Any:
        later, total, seasons = carry
        t = sweep.steps - 1 - taken

        def outputs(inputs: Inputs, state: State) -> Any:
            after = sweep.step(t, inputs, state)
            terms = (sweep.loss_at(t, after),) if sweep.loss else (after.innovation, after.spread)
            return (State(after.level, after.slope, after.season), *terms), after

        state = jax.tree.map(lambda part: row(part, t), states)
        _, pull, after = jax.vjp(outputs, inputs, state, has_aux=True)
        if sweep.loss:
            term, now = pull((later, adjoint.loss))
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


def by_cycles(sweep: Sweep, inputs: Inputs, initial: State, length: LaneInts) -> tuple[Sums, State]:
    """The sums and the final state, for an accelerator. `jax.vjp` gives the gradient.

    The scan has a static length, so the host never waits for it. Each cycle is unrolled into a
    few kernels, and only its first state is stored. A CPU's compiler cannot cope with that.
    """
    period = 1 if initial.season is None else len(initial.season)
    unrolled, run = period * -(-UNROLLED // period), _run_of(sweep)

    @partial(jax.checkpoint, prevent_cse=False)
    def cycle(carry: Any, rows: Any) -> tuple[Any, None]:
        (level, slope, seasons, total), (first, y, regressors) = carry, rows
        own = sweep._replace(y=y, regressors=regressors)
        product: Lanes | float = 1.0
        for t in range(unrolled):
            after = own.step(t, inputs, State(level, slope, seasons[0]))
            level = jnp.where(first + t < length, after.level, level)
            slope = jnp.where(first + t < length, after.slope, slope)
            seasons, total = [*seasons[1:], after.season], own.added(total, t, after)
            product *= jnp.maximum(after.spread, 0)
            if (t + 1) % run == 0 or t + 1 == unrolled:
                total, product = total._replace(log_spread=total.log_spread + jnp.log(product)), 1.0
        return (level, slope, seasons, total), None

    seasons: list[Any] = [None] if initial.season is None else list(initial.season)
    y = in_cycles(sweep.y, unrolled, jnp.nan)
    regressors = None if sweep.regressors is None else in_cycles(sweep.regressors, unrolled)
    rows = unrolled * jnp.arange(len(y), dtype=jnp.int32), y, regressors
    start = initial.level, initial.slope, seasons, sweep.zeros()
    level, slope, seasons, total = lax.scan(cycle, start, rows)[0]
    if period == 1:
        return total, State(level, slope)
    due = (jnp.arange(period, dtype=jnp.int32)[:, None] + length.astype(jnp.int32)) % period
    return total, State(level, slope, jnp.take_along_axis(jnp.stack(seasons), due, axis=0))


def _run_of(sweep: Sweep) -> int:
    """The steps whose spreads can be multiplied, well short of overflow."""
    return 16 if sweep.y.dtype == jnp.float64 else 4
