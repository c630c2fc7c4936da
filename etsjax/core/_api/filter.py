"""Run a model with known parameters over one series."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from etsjax.core._api import checks
from etsjax.core._model.admissibility import is_admissible
from etsjax.core._model.errors import log_density, sums
from etsjax.core._model.recursion import Step, history, run, state_after, step
from etsjax.core._model.types import Array, Model, Params, Smoothing, State


class Filtered(NamedTuple):
    """A value for each row of y. At a missing one, the residual and the innovation are 0."""

    fitted: Array  # the one-step forecast
    residuals: Array
    innovations: Array  # the residuals, over the model's mean if the error is multiplicative
    observed: Array
    states: State  # after each row; `season` is the one seasonal state that the row updated
    final: State  # after the last row, or `length` rows


class Pass(NamedTuple):
    data: checks.Observed
    smoothing: Smoothing
    steps: Step
    states: State  # as `history` gives them
    effect: Array  # of the regressors


def one_pass(
    model: Model, params: Params, y: Array, length: Array, regressors: Array, ahead: int = 0
) -> Pass:
    """Filter y. Parameters that vary over time have `ahead` more values than y has."""
    data = checks.observed(y, length)
    rows, dtype = len(data.y), data.y.dtype
    smoothing = checks.smoothing_of(model, params, dtype, rows + ahead)
    initial = checks.state_of(model, params.initial, dtype)
    effect = checks.regression(params, regressors, rows, dtype, "regressors")
    data = data._replace(seen=data.seen & (effect == effect))
    past = Smoothing(*(p[:rows] if p.ndim else p for p in smoothing))
    steps = run(model.form, past, initial, data.y - effect, data.seen)
    return Pass(data, smoothing, steps, history(initial, steps), effect)


def filter(
    model: Model, params: Params, y: Array, *, length: Array = None, regressors: Array = None
) -> Filtered:
    """One-step forecasts, errors and states. A smoothing parameter may have the shape of y."""
    checks.check_model(model)
    return _filter(model, params, checks.series(y, length), length, regressors)


@partial(jax.jit, static_argnums=0)
def _filter(model: Model, params: Params, y: Array, length: Array, regressors: Array) -> Filtered:
    data, _, steps, states, effect = one_pass(model, params, y, length, regressors)
    after = checks.public_state(model, State(steps.level, steps.slope, steps.season))
    final = checks.public_state(model, state_after(states, data.length))
    return Filtered(steps.mean + effect, steps.error, steps.innovation, data.seen, after, final)


def log_likelihood(
    model: Model, params: Params, y: Array, *, length: Array = None, regressors: Array = None
) -> Array:
    """The log density of y's observed values, with innovations of variance `params.sigma2`.

    That is −(n log 2πσ² + Σε²/σ²)/2, less Σ log |μ| if the error is multiplicative.
    """
    checks.check_model(model)
    return _log_likelihood(model, params, checks.series(y, length), length, regressors)


@partial(jax.jit, static_argnums=0)
def _log_likelihood(
    model: Model, params: Params, y: Array, length: Array, regressors: Array
) -> Array:
    data, _, steps, _, _ = one_pass(model, params, y, length, regressors)
    count = data.seen.sum().astype(y.dtype)
    return log_density(sums(steps), count, checks.variance_of(model, params, y.dtype))


def update(
    model: Model, params: Params, state: State, y: Array, *, regressors: Array = None
) -> State:
    """The state after one more observation, for streaming. `regressors` is that row's."""
    y = checks.floating(y, "y")
    if y.ndim:
        raise ValueError(f"update takes one observation, not shape {y.shape}; `filter` takes many")
    smoothing = checks.smoothing_of(model, params, y.dtype)
    state = checks.state_of(model, state, y.dtype)
    row = None if regressors is None else jnp.reshape(jnp.asarray(regressors), (1, -1))
    y = y - checks.regression(params, row, 1, y.dtype, "regressors")[0]
    due = state.replace(season=state.season[0] if model.seasonal else None)
    after = step(model.form, smoothing, due, jnp.where(y == y, y, 0), y == y)
    season = jnp.append(state.season[1:], after.season) if model.seasonal else None
    return checks.public_state(model, State(after.level, after.slope, season))


def admissible(model: Model, params: Params) -> Array:
    """Whether the weight of the distant past in a forecast dies away."""
    return is_admissible(model, checks.smoothing_of(model, params, checks.dtype_of(params)))
