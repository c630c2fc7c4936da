"""Run a model with known parameters over one series."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from etsjax.core import _inputs
from etsjax.core._admissibility import is_admissible
from etsjax.core._likelihood import log_density, sums
from etsjax.core._model import Array, Model, Params, Smoothing, State
from etsjax.core._recursion import Step, history, run, state_after, step


class Filtered(NamedTuple):
    """A value for each row of y. At a missing one, the residual and the innovation are 0."""

    fitted: Array  # the one-step forecast
    residuals: Array
    innovations: Array  # the residuals, over the model's mean if the error is multiplicative
    observed: Array
    states: State  # after each row; `season` is the one seasonal state that the row updated
    final: State  # after the last row, or `length` rows


class Pass(NamedTuple):
    data: _inputs.Observed
    smoothing: Smoothing
    steps: Step
    states: State  # as `history` gives them
    effect: Array  # of the regressors


def one_pass(
    model: Model, params: Params, y: Array, length: Array, regressors: Array, ahead: int = 0
) -> Pass:
    """Filter y. Parameters that vary over time have `ahead` more values than y has."""
    data = _inputs.observed(y, length)
    rows, dtype = len(data.y), data.y.dtype
    smoothing = _inputs.smoothing_of(model, params, dtype, rows + ahead)
    initial = _inputs.state_of(model, params.initial, dtype)
    effect = _inputs.regression(params, regressors, rows, dtype, "regressors")
    data = data._replace(seen=data.seen & (effect == effect))
    past = Smoothing(*(p[:rows] if p.ndim else p for p in smoothing))
    steps = run(model.form, past, initial, data.y - effect, data.seen)
    return Pass(data, smoothing, steps, history(initial, steps), effect)


def filter(
    model: Model, params: Params, y: Array, *, length: Array = None, regressors: Array = None
) -> Filtered:
    """One-step forecasts, errors and states. A smoothing parameter may have the shape of y."""
    _inputs.check_model(model)
    return _filter(model, params, _inputs.series(y, length), length, regressors)


@partial(jax.jit, static_argnums=0)
def _filter(model: Model, params: Params, y: Array, length: Array, regressors: Array) -> Filtered:
    data, _, steps, states, effect = one_pass(model, params, y, length, regressors)
    after = _inputs.public_state(model, State(steps.level, steps.slope, steps.season))
    final = _inputs.public_state(model, state_after(states, data.length))
    return Filtered(steps.mean + effect, steps.error, steps.innovation, data.seen, after, final)


def log_likelihood(
    model: Model, params: Params, y: Array, *, length: Array = None, regressors: Array = None
) -> Array:
    """The log density of y's observed values, with innovations of variance `params.sigma2`.

    That is −(n log 2πσ² + Σε²/σ²)/2, less Σ log |μ| if the error is multiplicative.
    """
    _inputs.check_model(model)
    return _log_likelihood(model, params, _inputs.series(y, length), length, regressors)


@partial(jax.jit, static_argnums=0)
def _log_likelihood(
    model: Model, params: Params, y: Array, length: Array, regressors: Array
) -> Array:
    data, _, steps, _, _ = one_pass(model, params, y, length, regressors)
    count = data.seen.sum().astype(y.dtype)
    return log_density(sums(steps), count, _inputs.variance_of(model, params, y.dtype))


def update(
    model: Model, params: Params, state: State, y: Array, *, regressors: Array = None
) -> State:
    """The state after one more observation, for streaming. `regressors` is that row's."""
    y = _inputs.floating(y, "y")
    if y.ndim:
        raise ValueError(f"update takes one observation, not shape {y.shape}; `filter` takes many")
    smoothing = _inputs.smoothing_of(model, params, y.dtype)
    state = _inputs.state_of(model, state, y.dtype)
    row = None if regressors is None else jnp.reshape(jnp.asarray(regressors), (1, -1))
    y = y - _inputs.regression(params, row, 1, y.dtype, "regressors")[0]
    due = state.replace(season=state.season[0] if model.seasonal else None)
    after = step(model.form, smoothing, due, jnp.where(y == y, y, 0), y == y)
    season = jnp.append(state.season[1:], after.season) if model.seasonal else None
    return _inputs.public_state(model, State(after.level, after.slope, season))


def admissible(model: Model, params: Params) -> Array:
    """Whether the weight of the distant past in a forecast dies away."""
    return is_admissible(model, _inputs.smoothing_of(model, params, _inputs.dtype_of(params)))
