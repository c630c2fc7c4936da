"""One step of the state equations, and the scans that filter and simulate with it.

The equations are those of Hyndman, Koehler, Ord and Snyder (2008), *Forecasting with Exponential
Smoothing*; docs/models.md writes them out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from etsjax.core._model.arrays import LaneInts, Lanes, RowMask, Rows, Values, in_cycles, time_axis
from etsjax.core._model.types import Flag, Form, Smoothing, State, choose, present


class Step(NamedTuple):
    """The state after an observation, and what was expected of it.

    Each array has the shape of the lanes, with time before them once a scan has stacked the steps.
    From `run_cycles`, `season` is a tuple with an array for each season.
    """

    level: Values
    slope: Values
    season: Values | None  # the one seasonal state that was used, updated; None without a season
    mean: Values
    error: Values  # y less the mean; 0 at a missing value
    innovation: Values
    spread: Values  # what the error was divided by to give the innovation


@jax.custom_jvp
def reciprocal(x: Values) -> Values:
    """1 / x, whose derivative reuses the result: division is the step's slowest operation."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_jvp(primals: tuple[Values], tangents: tuple[Values]) -> tuple[Values, Values]:
    result = reciprocal(*primals)
    return result, -(tangents[0] * result) * result


def predict(form: Form, phi: Lanes, state: State) -> tuple[Lanes, Lanes, Lanes]:
    """The damped slope, the trend and the mean. `state.season` is the one that is due."""
    slope = present(state.slope)
    drift = phi * slope
    trend = state.level + drift
    if form.relative_trend is not False:
        # A fractional power of a negative slope would be NaN, even in a branch that is not taken.
        base = jnp.where(form.relative_trend & (slope > 0), slope, 1)
        growth = slope
        if form.damped is not False:
            growth = jnp.where(slope > 0, jnp.exp(phi * jnp.log(base)), slope)
        drift = choose(form.relative_trend, growth, drift)
        trend = choose(form.relative_trend, state.level * growth, trend)
    if state.season is None:
        return drift, trend, trend
    return drift, trend, choose(form.relative_season, trend * state.season, trend + state.season)


def step(form: Form, smoothing: Smoothing, state: State, y: Lanes, seen: Flag) -> Step:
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


def less_regression(y: Values, columns: Values | None, coefficients: Values | None) -> Values:
    """What the regressors leave for the recursion to explain. Both have the regressors first."""
    if coefficients is None:
        return y
    return y - sum(b * x for b, x in zip(coefficients, present(columns), strict=True))


def scan(
    advance: Callable[[State, Any], tuple[Step, Any]], initial: State, inputs: Any
) -> tuple[Step, Any]:
    """Stack `advance(state, inputs[t]) -> (step, extra)` over time.

    The outer scan runs over cycles and the inner one over their positions, with the seasonal
    states as its inputs and outputs, so that a step costs the same at any period.
    """

    def position(trend: Any, due: Any) -> tuple[Any, Any]:
        result, extra = advance(State(trend[0], trend[1], due[0]), due[1])
        return (result.level, result.slope), (result, extra)

    def cycle(carry: Any, inputs: Any) -> tuple[Any, Any]:
        trend, outputs = lax.scan(position, carry[0], (carry[1], inputs))
        return (trend, outputs[0].season), outputs

    trend = initial.level, initial.slope
    if initial.season is None:
        return lax.scan(position, trend, (None, inputs))[1]
    cycles = jax.tree.map(partial(in_cycles, period=len(initial.season)), inputs)
    _, outputs = lax.scan(cycle, (trend, initial.season), cycles)
    steps = len(jax.tree.leaves(inputs)[0])
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:steps], outputs)


def varying(smoothing: Smoothing, ndim: int) -> dict[str, Rows]:
    """The parameters that have a time axis, for a scan to take a row of at each step."""
    return {name: p for name, p in smoothing._asdict().items() if jnp.ndim(p) == ndim}


def run(form: Form, smoothing: Smoothing, initial: State, y: Rows, seen: RowMask) -> Step:
    """Filter a series. A smoothing parameter with as many axes as `y` varies over time."""

    def advance(state: State, inputs: Any) -> tuple[Step, None]:
        y, seen, now = inputs
        return step(form, smoothing._replace(**now), state, y, seen), None

    return scan(advance, initial, (jnp.where(seen, y, 0), seen, varying(smoothing, y.ndim)))[0]


def drawn(form: Form, phi: Lanes, state: State, innovation: Lanes) -> Lanes:
    """The next value, given its innovation. `state.season` is the one that is due."""
    mean = predict(form, phi, state)[2]
    return mean + innovation * choose(form.relative_error, mean, 1)


def paths(form: Form, smoothing: Smoothing, state: State, innovations: Rows) -> Rows:
    """The future values that these innovations (time first) would bring about."""

    def advance(state: State, inputs: Any) -> tuple[Step, Lanes]:
        innovation, live, now = inputs[0], inputs[1], smoothing._replace(**inputs[2])
        y = drawn(form, now.phi, state, innovation)
        return step(form, now, state, y, live), y

    live = jnp.ones(len(innovations), bool)  # what `scan` pads to a whole cycle is not
    return scan(advance, state, (innovations, live, varying(smoothing, innovations.ndim)))[1]


def history(initial: State, steps: Step) -> State:
    """Every state, from the initial one on. Entry `t` of each part is what step `t` uses."""
    level = jnp.concatenate([initial.level[None], steps.level])
    slope = jnp.concatenate([present(initial.slope)[None], steps.slope])
    if initial.season is None:
        return State(level, slope)
    return State(level, slope, jnp.concatenate([initial.season, present(steps.season)]))


def state_after(states: State, count: LaneInts) -> State:
    """Pick from a `history` each lane's state once it has taken `count` steps."""

    def pick(part: Rows, width: int) -> Rows:
        rows = jnp.broadcast_to(count + time_axis(width, part.ndim), (width, *part.shape[1:]))
        return jnp.take_along_axis(part, rows, axis=0, mode="clip")

    level, slope = pick(states.level, 1)[0], pick(present(states.slope), 1)[0]
    if states.season is None:
        return State(level, slope)
    return State(level, slope, pick(states.season, len(states.season) - len(states.level) + 1))
