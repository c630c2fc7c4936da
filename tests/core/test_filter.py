"""Known parameters: streaming, change over time, and the gradients of every output."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from support import seasonal_series

from etsjax import core

MODEL, Y = core.Model("MAdM", 4), seasonal_series(0, n=22, period=4)
INITIAL = core.State(100.0, 0.5, np.array([0.9, 1.2, 1.1, 0.8]))
PARAMS = core.Params(alpha=0.3, beta=0.05, gamma=0.1, phi=0.9, initial=INITIAL, sigma2=0.002)
GAPPY = np.where(np.isin(np.arange(22), [0, 7, 8, 19, 20]), np.nan, Y)


def test_streaming_matches_a_filter_whose_parameters_vary_over_time(jit):
    alpha, gamma = np.linspace(0.1, 0.8, 22), np.linspace(0.2, 0.0, 22)

    def step(state, now):
        params = PARAMS.replace(alpha=now[0], gamma=now[1])
        state = core.update(MODEL, params, state, now[2])
        return state, state.level

    def both(y):
        filtered = core.filter(MODEL, PARAMS.replace(alpha=alpha, gamma=gamma), y)
        streamed = jax.lax.scan(step, INITIAL, (alpha, gamma, y))
        return (filtered.final, filtered.states.level), streamed

    jax.tree.map(np.testing.assert_allclose, *jit(both)(GAPPY))


def test_a_forecast_uses_future_parameters_and_counts_a_trailing_gap(jit):
    model, alpha = core.Model("ANN"), np.linspace(0.1, 0.9, 25)
    params = core.Params(alpha=alpha, initial=core.State(100.0), sigma2=4.0)

    def variances(length):
        paths = core.simulate(model, params, GAPPY, 3, jax.random.key(0), n=9000, length=length)
        return core.forecast(model, params, GAPPY, 3, length=length).variance, paths.var(axis=0)

    exact, sampled = jit(jax.vmap(variances))(np.array([19, 21]))
    expected = 4 * np.cumsum([1, *alpha[19:23] ** 2])
    np.testing.assert_allclose(exact, [expected[:3], expected[2:]])
    np.testing.assert_allclose(sampled, exact, rtol=0.06)


def test_every_output_has_the_right_gradient(jit):
    start, unravel = ravel_pytree((PARAMS, np.zeros(22)))

    def total(vector):
        params, change = unravel(vector)
        y, end = GAPPY + change, {"length": 21}
        filtered = core.filter(MODEL, params, y, **end)
        outputs = (
            (filtered.fitted, filtered.innovations, filtered.states, filtered.final),
            core.log_likelihood(MODEL, params, y, **end),
            core.forecast(MODEL, params, y, 6, **end),
            core.simulate(MODEL, params, y, 6, jax.random.key(0), n=3, **end),
        )
        return sum(jnp.sum(leaf) for leaf in jax.tree.leaves(outputs))

    run = jit(jax.value_and_grad(total))
    differences = [
        (run(start + e)[0] - run(start - e)[0]) / 2e-6 for e in 1e-6 * np.eye(len(start))
    ]
    np.testing.assert_allclose(run(start)[1], differences, rtol=1e-5, atol=1e-5)


def test_steps_that_a_forecast_does_not_need_cannot_spoil_its_gradient(jit):
    model, y = core.Model("MNN"), np.append(np.full(999, 1e3), np.nan).astype(np.float32)

    def variance(alpha):  # it would overflow within len(y) steps
        params = core.Params(alpha=alpha, initial=core.State(1e3), sigma2=0.5)
        return core.forecast(model, params, y, 1).variance[0]

    np.testing.assert_allclose(jit(jax.grad(variance))(0.9), 1e6 * 1.5 * 0.9, rtol=1e-5)


def test_eager_gradients_of_clean_data_make_no_nan():
    model, params = core.Model("ANN"), core.Params(alpha=0.5, initial=core.State(99.0), sigma2=9.0)
    with jax.debug_nans(True):
        gradient = jax.grad(lambda y: core.forecast(model, params, y, 1).mean[0])(Y)
    np.testing.assert_allclose(gradient, 0.5 ** np.arange(22, 0, -1))


def test_a_trailing_gap_is_the_start_of_a_longer_forecast(jit):
    y, ends = np.append(Y, np.full(38, np.nan)), np.array([22, 25, 59])

    def ahead(length):
        paths = core.simulate(MODEL, PARAMS, y, 40, jax.random.key(0), n=4000, length=length)
        forecast = core.forecast(MODEL, PARAMS, y, 40, length=length)
        return jnp.stack([*forecast, paths.mean(axis=0), paths.var(axis=0)])

    whole, *later = jax.device_get(jit(jax.vmap(ahead))(ends))
    for gap, found in zip(ends[1:] - 22, later, strict=True):
        np.testing.assert_allclose(found[:3, :-gap], whole[:3, gap:], rtol=1e-12)
        np.testing.assert_allclose(found[3], found[0], rtol=0.03)
        np.testing.assert_allclose(found[4], found[1], rtol=0.15)


def test_memory_does_not_grow_with_paths_times_the_length_of_y(jit):
    model, y = core.Model("MMN"), np.ones(10_000)

    def mean(alpha, y):
        params = core.Params(alpha=alpha, beta=1e-3, initial=core.State(1.0, 1.0), sigma2=1e-4)
        return core.forecast(model, params, y, 1).mean[0]

    for function, megabytes in ((mean, 2), (jax.grad(mean), 12)):  # every step of each path is 400
        reserved = jit(function).lower(0.1, y).compile().memory_analysis().temp_size_in_bytes
        assert reserved < megabytes * 1e6
