"""The future of one series: moments and sample paths."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from etsjax.core._api import checks
from etsjax.core._api.filter import Pass, one_pass
from etsjax.core._estimate.setup import last_observed
from etsjax.core._model.recursion import drawn, paths, state_after, step, varying
from etsjax.core._model.types import Array, Model, Params, Smoothing, State, Tree, has_exact_moments
from etsjax.core._predict.moments import Track, moments_from, track_step, tracks_of
from etsjax.core._solve.loops import repeat
from etsjax.core._solve.xla import row, with_row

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
    checks.check_model(model)
    data = checks.series(y, length), length, regressors, future_regressors
    most = checks.MAX_HORIZON if has_exact_moments(model.form) else MAX_DRAWS // SIMULATED_PATHS
    return _forecast(model, checks.count_of(h, "h", most), params, *data, key)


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
    sigma2 = checks.variance_of(model, params, y.dtype)
    effect = checks.regression(params, future, h, y.dtype, "future_regressors")

    point = _paths(model, past, h, lambda steps: jnp.zeros((len(steps), 1), y.dtype))[:, 0]
    if has_exact_moments(model.form):
        mean, variance = _exact_moments(model, past, h, sigma2)
    else:
        key, sigma = jax.random.key(0) if key is None else key, jnp.sqrt(sigma2)
        values = _paths(model, past, h, lambda steps: sigma * _in_pairs(key, steps, y.dtype))
        mean, variance = values.mean(axis=1), values.var(axis=1)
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
    checks.check_model(model)
    h = checks.count_of(h, "h")
    sizes = h, checks.count_of(n, "n", MAX_DRAWS // h)
    data = checks.series(y, length), length, regressors, future_regressors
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
    sigma = jnp.sqrt(checks.variance_of(model, params, y.dtype))
    effect = checks.regression(params, future, h, y.dtype, "future_regressors")
    return _paths(model, past, h, lambda steps: sigma * _shocks(key, steps, n, y.dtype)).T + effect


class _Gap(NamedTuple):
    """The missing values between the last observed one and the end of the series."""

    past: Pass
    start: Array

    @classmethod
    def of(cls, past: Pass) -> "_Gap":
        return cls(past, last_observed(past.data.seen))

    def state_before(self) -> State:
        return state_after(self.past.states, self.start)

    def crossed(self, advance: Callable[[Tree, Array, Smoothing], Tree], carry: Tree) -> Tree:
        """`advance(carry, i, smoothing)` for each step `i` of the gap."""
        most, count = len(self.past.data.y), self.past.data.length - self.start
        smoothing = self._smoothing(self.start, most)

        def with_smoothing(carry: Tree, i: Array, now: dict[str, Array]) -> Tree:
            return advance(carry, i, smoothing._replace(**now))

        return repeat(with_smoothing, carry, varying(smoothing, 1), count, most)

    def due_after(self, cycle: Array, h: int) -> Array:
        """The positions of a cycle that the `h` steps after the gap use, in order."""
        count, period = self.past.data.length - self.start, len(cycle)
        return cycle[(count + jnp.arange(min(h, period))) % period]

    def smoothing_after(self, h: int) -> Smoothing:
        return self._smoothing(self.past.data.length, h)

    def _smoothing(self, first: Array, steps: int) -> Smoothing:
        rows = first + jnp.arange(steps)
        return Smoothing(*(p.take(rows, mode="clip") if p.ndim else p for p in self.past.smoothing))


def _exact_moments(model: Model, past: Pass, h: int, sigma2: Array) -> tuple[Array, Array]:
    def advance(tracks: Track, i: Array, smoothing: Smoothing) -> Track:
        return track_step(model.form, smoothing, tracks, sigma2, i % model.cycle)[0]

    gap = _Gap.of(past)
    tracks = gap.crossed(advance, tracks_of(model.form, gap.state_before()))
    tracks = Track(*(gap.due_after(part, h) for part in tracks))
    return moments_from(model.form, gap.smoothing_after(h), tracks, sigma2, h)


def _paths(model: Model, past: Pass, h: int, innovations: Callable[[Array], Array]) -> Array:
    """(h, n) future values. `innovations(steps)` is (steps, n); the gap's steps are negative."""

    def advance(state: State, i: Array, smoothing: Smoothing) -> State:
        due = state.replace(season=row(state.season, i % model.cycle))
        y = drawn(model.form, smoothing.phi, due, innovations(-1 - i[None])[0])
        after = step(model.form, smoothing, due, y, True)
        season = with_row(state.season, i % model.cycle, after.season)
        return State(after.level, after.slope, season)

    gap, future = _Gap.of(past), innovations(jnp.arange(h, dtype=jnp.int32))
    state = jax.tree.map(lambda a: a[..., None].repeat(future.shape[1], -1), gap.state_before())
    state = gap.crossed(advance, state)
    if model.seasonal:
        state = state.replace(season=gap.due_after(state.season, h))
    smoothing = Smoothing(*(p[:, None] if p.ndim else p for p in gap.smoothing_after(h)))
    return paths(model.form, smoothing, state, future)


def _shocks(key: Array, steps: Array, n: int, dtype: jnp.dtype) -> Array:
    """Standard normal draws, (steps, n). A step's do not depend on which others are drawn."""
    keys = jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, steps)
    return jax.vmap(lambda key: jax.random.normal(key, (n,), dtype))(keys)


def _in_pairs(key: Array, steps: Array, dtype: jnp.dtype) -> Array:
    half = _shocks(key, steps, SIMULATED_PATHS // 2, dtype)
    half /= jnp.sqrt(jnp.mean(half**2, axis=1, keepdims=True))
    return jnp.concatenate([half, -half], axis=1)


def antithetic(key: Array, steps: int, dtype: jnp.dtype) -> Array:
    """Draws for estimating moments: in opposite pairs, with a variance of exactly 1."""
    return _in_pairs(key, jnp.arange(steps), dtype)
