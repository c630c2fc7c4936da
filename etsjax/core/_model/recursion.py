"""One step of the state equations, and the scans that filter and simulate with it.

The equations are those of Hyndman, Koehler, Ord and Snyder (2008), *Forecasting with Exponential
Smoothing*; docs/models.md writes them out.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from etsjax.core._model.arrays import Array, choose, time_axis
from etsjax.core._model.types import Form, Smoothing, State


class Step(NamedTuple):
    """The state after an observation, and what was expected of it."""

    level: Array
    slope: Array
    season: Array  # the one seasonal state that was used, updated; None without a season
    mean: Array
    error: Array  # y less the mean; 0 at a missing value
    innovation: Array
    spread: Array  # what the error was divided by to give the innovation


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1 / x, whose derivative reuses the result: division is the step's slowest operation."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = reciprocal(*primals)
    return result, -(tangents[0] * result) * result


def predict(form: Form, phi: Array, state: State) -> tuple[Array, Array, Array]:
    """The damped slope, the trend and the mean. `state.season` is the one that is due."""
    drift = phi * state.slope
    trend = state.level + drift
    if form.relative_trend is not False:
        # A fractional power of a negative slope would be NaN, even in a branch that is not taken.
        base = jnp.where(form.relative_trend & (state.slope > 0), state.slope, 1)
        growth = state.slope
        if form.damped is not False:
            growth = jnp.where(state.slope > 0, jnp.exp(phi * jnp.log(base)), state.slope)
        drift = choose(form.relative_trend, growth, drift)
        trend = choose(form.relative_trend, state.level * growth, trend)
    if state.season is None:
        return drift, trend, trend
    return drift, trend, choose(form.relative_season, trend * state.season, trend + state.season)


def step(form: Form, smoothing: Smoothing, state: State, y: Array, seen: Array) -> Step:
    """Take in one observation, or move on with no error where it is not `seen`."""
    alpha, beta, gamma, phi = smoothing
    drift, trend, mean = predict(form, phi, state)
    error = jnp.where(seen, y - mean, 0)
    # One division serves the innovation, the level and the season: u/s = T·u/μ and u/T = s·u/μ.
    divides = form.relative_error | form.relative_season
    divisor = choose(False if divides is False else divides & seen, mean, 1.0)
    ratio = error if divides is False else error * reciprocal(divisor)
    change = choose(form.relative_season, trend * ratio, error)
    level = trend + alpha * change
    if form.relative_trend is not False:
        change /= jnp.where(form.relative_trend & seen, state.level, 1)
    season = state.season
    if season is not None:
        relative = season * ratio
        if form.classical:
            relative = error / jnp.where(form.relative_season & seen, level, 1)
        season = season + gamma * choose(form.relative_season, relative, error)
    innovation = choose(form.relative_error, ratio, error)
    spread = choose(form.relative_error, divisor, jnp.ones_like(mean))
    return Step(level, drift + beta * change, season, mean, error, innovation, spread)


def less_regression(y: Array, columns: Array, coefficients: Array) -> Array:
    """What the regressors leave for the recursion to explain. `columns` has one for each."""
    if coefficients is None:
        return y
    return y - sum(b * x for b, x in zip(coefficients, columns, strict=True))


def scan(
    advance: Callable[[State, Any, Any], tuple[Step, Any, Any]],
    initial: State,
    inputs: Any,
    memory: Any = None,
) -> tuple[Step, Any]:
    """Stack `advance(state, memory, inputs[t]) -> (step, memory, extra)` over time.

    The outer scan runs over cycles and the inner one over their positions, with the seasonal
    states as its inputs and outputs, so that a step costs the same at any period.
    """

    def position(carry: Any, due: Any) -> tuple[Any, Any]:
        level, slope, memory = carry
        result, memory, extra = advance(State(level, slope, due[0]), memory, due[1])
        return (result.level, result.slope, memory), (result, extra)

    def cycle(carry: Any, inputs: Any) -> tuple[Any, Any]:
        trend, outputs = lax.scan(position, carry[0], (carry[1], inputs))
        return (trend, outputs[0].season), outputs

    trend = (initial.level, initial.slope, memory)
    if initial.season is None:
        return lax.scan(position, trend, (None, inputs))[1]
    period, steps = len(initial.season), len(jax.tree.leaves(inputs)[0])

    def in_cycles(a: Array) -> Array:
        whole = jnp.pad(a, [(0, -steps % period)] + [(0, 0)] * (a.ndim - 1))
        return whole.reshape(-1, period, *a.shape[1:])

    _, outputs = lax.scan(cycle, (trend, initial.season), jax.tree.map(in_cycles, inputs))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:steps], outputs)


def varying(smoothing: Smoothing, ndim: int) -> dict[str, Array]:
    """The parameters that have a time axis, for a scan to take a row of at each step."""
    return {name: p for name, p in smoothing._asdict().items() if jnp.ndim(p) == ndim}


def run(form: Form, smoothing: Smoothing, initial: State, y: Array, seen: Array) -> Step:
    """Filter a series. A smoothing parameter with as many axes as `y` varies over time."""

    def advance(state: State, _: None, inputs: Any) -> tuple[Step, None, None]:
        y, seen, now = inputs
        return step(form, smoothing._replace(**now), state, y, seen), None, None

    return scan(advance, initial, (jnp.where(seen, y, 0), seen, varying(smoothing, y.ndim)))[0]


def drawn(form: Form, phi: Array, state: State, innovation: Array) -> Array:
    """The next value, given its innovation. `state.season` is the one that is due."""
    mean = predict(form, phi, state)[2]
    return mean + innovation * choose(form.relative_error, mean, 1)


def paths(form: Form, smoothing: Smoothing, state: State, innovations: Array) -> Array:
    """The future values that these innovations (time first) would bring about."""

    def advance(state: State, _: None, inputs: Any) -> tuple[Step, None, Array]:
        innovation, live, now = inputs[0], inputs[1], smoothing._replace(**inputs[2])
        y = drawn(form, now.phi, state, innovation)
        return step(form, now, state, y, live), None, y

    lanes = innovations.shape[1:]
    season = state.season
    if season is not None:
        season = jnp.broadcast_to(season, (len(season), *lanes))
    state = State(
        jnp.broadcast_to(state.level, lanes), jnp.broadcast_to(state.slope, lanes), season
    )
    live = jnp.ones(len(innovations), bool)  # what `scan` pads to a whole cycle is not
    return scan(advance, state, (innovations, live, varying(smoothing, innovations.ndim)))[1]


def history(initial: State, steps: Step) -> State:
    """Every state, from the initial one on. Entry `t` of each part is what step `t` uses."""
    level = jnp.concatenate([initial.level[None], steps.level])
    slope = jnp.concatenate([initial.slope[None], steps.slope])
    if initial.season is None:
        return State(level, slope)
    return State(level, slope, jnp.concatenate([initial.season, steps.season]))


def state_after(states: State, count: Array) -> State:
    """Pick from a `history` each lane's state once it has taken `count` steps."""

    def pick(part: Array, width: int) -> Array:
        rows = jnp.broadcast_to(count + time_axis(width, part.ndim), (width, *part.shape[1:]))
        return jnp.take_along_axis(part, rows, axis=0, mode="clip")

    level, slope = pick(states.level, 1)[0], pick(states.slope, 1)[0]
    if states.season is None:
        return State(level, slope)
    return State(level, slope, pick(states.season, len(states.season) - len(states.level) + 1))
