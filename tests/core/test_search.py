"""The fast sweep is the same objective as the plain scan, whose gradient is right."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import seasonal_series

from etsjax.core._estimate.coordinates import STARTS
from etsjax.core._estimate.data import Series
from etsjax.core._estimate.objective import objective, swept
from etsjax.core._estimate.problem import Recipe, set_up
from etsjax.core._model.bounds import make_bounds
from etsjax.core._model.names import forms_of
from etsjax.core._model.types import Smoothing
from etsjax.core._solve.optimisers import tracked
from etsjax.core._solve.sweep import blank_tape
from etsjax.core._solve.xla import each_lane


@pytest.mark.parametrize(("period", "seasons"), [(4, "AM"), (1, "N")])
def test_sweep_autodiff_and_finite_differences_agree_on_every_model(period, seasons):
    codes = [e + t + s for e in "AM" for t in ("N", "A", "Ad", "M", "Md") for s in seasons]
    rng, lanes = np.random.default_rng(0), len(codes)
    y = np.stack([seasonal_series(seed, n=48, period=4) / 100 for seed in range(lanes)], axis=1)
    y[rng.random(y.shape) < 0.1] = np.nan
    y[np.arange(48)[:, None] >= rng.integers(25, 45, lanes)] = np.nan
    regressors = np.where(np.isnan(y)[:, None], 0, rng.normal(size=(48, 2, lanes)))
    form = forms_of(codes)
    starts, recipe = np.tile(np.array(STARTS[0])[:, None], lanes), Recipe()
    size = 8 + period * (period > 1)

    @jax.jit
    def both(series, x):
        bounds = make_bounds(Smoothing(None, None, None, None))
        problem, _ = set_up(period, series, form, bounds, jnp.asarray(starts), None)
        dirty = jax.tree.map(lambda a: a + jnp.nan, blank_tape(series.y, period))
        plain = jax.value_and_grad(lambda p, s, x: objective(recipe, p, s, x)[0], argnums=2)
        return swept(recipe, problem, series, x, dirty, False)[:2], each_lane(
            plain, problem, series, x
        )

    series = Series(y, np.ones(lanes), np.ones(lanes), regressors)
    x = rng.normal(0, 0.3, (size, lanes))
    fast, plain = both(series, x)
    np.testing.assert_allclose(fast[0], plain[0], rtol=1e-11)
    np.testing.assert_allclose(fast[1], plain[1], rtol=1e-8, atol=1e-10)
    for axis, step in enumerate(1e-5 * np.eye(size)[..., None]):
        difference = (both(series, x + step)[0][0] - both(series, x - step)[0][0]) / 2e-5
        np.testing.assert_allclose(fast[1][axis], difference, rtol=1e-5, atol=1e-6)


def test_an_optax_optimiser_draws_back_from_a_point_without_a_value(jit):
    optimizer = tracked(optax.sgd(0.3), 1e-10)

    def cost(x):  # its first step is far past zero
        return jnp.sum(x**2 - 2 * jnp.log(x) + 20 * jnp.maximum(x - 2, 0))

    def advance(_, carry):
        x, state = carry
        value, gradient = jax.value_and_grad(cost)(x)
        updates, state = optimizer.update(gradient, state, x, value=value, value_fn=cost)
        return x + updates, state

    state = jit(lambda x: jax.lax.fori_loop(0, 50, advance, (x, optimizer.init(x))))(
        jnp.full(1, 3.0)
    )[1]
    assert state.converged
    np.testing.assert_allclose(state.best, 1, rtol=1e-5)
