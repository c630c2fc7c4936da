"""The future of one series: moments and sample paths."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from etsjax.core import _inputs
from etsjax.core._filter import Pass, one_pass
from etsjax.core._model import Array, Model, Params, Smoothing, State, has_exact_moments
from etsjax.core._moments import moments
from etsjax.core._recursion import paths, state_after
from etsjax.core._setup import last_observed

SIMULATED_PATHS = 5000
MAX_DRAWS = 100_000_000  # paths times steps


class Forecast(NamedTuple):
    mean: Array
    variance: Array
    point: Array  # the path without errors, which is the mean of a linear model


def forecast(
    model: Model,
    params: Params,
    y: Array,
    h: int,
    *,
    length: Array = None,
    regressors: Array = None,
    future_regressors: Array = None,
    key: Array = None,
) -> Forecast:
    """The next `h` values after the last row of y, or after `length` rows.

    The moments are exact, except with a multiplicative trend, or an additive error and a
    multiplicative season: those come from 5,000 paths drawn with `key`, which has a fixed
    default. Missing values at the end widen the forecast. A smoothing parameter that varies over
    time has `len(y) + h` values.
    """
    _inputs.check_model(model)
    data = _inputs.series(y, length), length, regressors, future_regressors
    most = _inputs.MAX_HORIZON if has_exact_moments(model.form) else MAX_DRAWS // SIMULATED_PATHS
    return _forecast(model, _inputs.count_of(h, "h", most), params, *data, key)


@partial(jax.jit, static_argnums=(0, 1))
def _forecast(
    model: Model,
    h: int,
    params: Params,
    y: Array,
    length: Array,
    x: Array,
    future: Array,
    key: Array,
) -> Forecast:
    past = one_pass(model, params, y, length, x, ahead=h)
    sigma2 = _inputs.variance_of(model, params, y.dtype)
    effect = _inputs.regression(params, future, h, y.dtype, "future_regressors")

    def from_state(smoothing: Smoothing, state: State, steps: int) -> tuple[Array, Array, Array]:
        point = paths(model.form, smoothing, state, jnp.zeros(steps, y.dtype))
        if has_exact_moments(model.form):
            return *moments(model.form, smoothing, state, sigma2, steps), point
        shocks = antithetic(jax.random.key(0) if key is None else key, steps, y.dtype)
        values = _paths(model, smoothing, state, jnp.sqrt(sigma2) * shocks)
        return values.mean(axis=1), values.var(axis=1), point

    mean, variance, point = _after_gap(from_state, past, h)
    return Forecast(mean + effect, variance, point + effect)


def simulate(
    model: Model,
    params: Params,
    y: Array,
    h: int,
    key: Array,
    *,
    n: int = 1,
    length: Array = None,
    regressors: Array = None,
    future_regressors: Array = None,
) -> Array:
    """`(n, h)` future paths, as √sigma2 times standard normal draws, so that they have gradients.

    With `length=0` the paths start from the initial state, and are draws from the model itself.
    """
    _inputs.check_model(model)
    h = _inputs.count_of(h, "h")
    sizes = h, _inputs.count_of(n, "n", MAX_DRAWS // h)
    data = _inputs.series(y, length), length, regressors, future_regressors
    return _simulate(model, sizes, params, *data, key)


@partial(jax.jit, static_argnums=(0, 1))
def _simulate(
    model: Model,
    sizes: tuple[int, int],
    params: Params,
    y: Array,
    length: Array,
    x: Array,
    future: Array,
    key: Array,
) -> Array:
    h, n = sizes
    past = one_pass(model, params, y, length, x, ahead=h)
    sigma = jnp.sqrt(_inputs.variance_of(model, params, y.dtype))

    def from_state(smoothing: Smoothing, state: State, steps: int) -> Array:
        return _paths(model, smoothing, state, sigma * _shocks(key, steps, n, y.dtype))

    effect = _inputs.regression(params, future, h, y.dtype, "future_regressors")
    return _after_gap(from_state, past, h).T + effect


def _after_gap(from_state: Callable[[Smoothing, State, int], Any], past: Pass, h: int) -> Any:
    """Look ahead from the last observed value, and keep the `h` steps after the last row."""
    start = last_observed(past.data.seen)
    state, gap = state_after(past.states, start), past.data.length - start

    def ahead(longest_gap: int) -> Any:
        steps = longest_gap + h
        rows = start + jnp.arange(steps)
        smoothing = Smoothing(*(p.take(rows, mode="clip") if p.ndim else p for p in past.smoothing))
        if longest_gap:  # stand still in the spare steps, where an overflow would spoil a gradient
            smoothing = Smoothing(
                *(jnp.where(rows < past.data.length + h, p, 0) for p in smoothing)
            )
        results = from_state(smoothing, state, steps)
        return jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, gap, h), results)

    # Without the checkpoint, a gradient would make room for the long branch even when not taken.
    over_gap = jax.checkpoint(partial(ahead, len(past.data.y)))
    return lax.cond(_in_any_series(gap > 0), over_gap, partial(ahead, 0))


@custom_vmap
def _in_any_series(flag: Array) -> Array:
    """One flag for a whole `vmap`, so that a `cond` on it does not run both branches."""
    return flag


@_in_any_series.def_vmap
def _any_of_batch(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return _in_any_series(flags.any()), False


def _paths(model: Model, smoothing: Smoothing, state: State, innovations: Array) -> Array:
    """`paths` of one lane, for innovations of shape (steps, n)."""
    smoothing = Smoothing(*(p[:, None] if p.ndim else p for p in smoothing))
    season = None if state.season is None else state.season[:, None]
    return paths(model.form, smoothing, state.replace(season=season), innovations)


def _shocks(key: Array, steps: int, n: int, dtype: jnp.dtype) -> Array:
    """Standard normal draws, (steps, n). Those of a step do not depend on how many follow."""
    keys = jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, jnp.arange(steps))
    return jax.vmap(lambda key: jax.random.normal(key, (n,), dtype))(keys)


def antithetic(key: Array, steps: int, dtype: jnp.dtype) -> Array:
    """Draws for estimating moments: in opposite pairs, with a variance of exactly 1."""
    half = _shocks(key, steps, SIMULATED_PATHS // 2, dtype)
    half /= jnp.sqrt(jnp.mean(half**2, axis=1, keepdims=True))
    return jnp.concatenate([half, -half], axis=1)
