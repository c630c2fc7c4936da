"""Losses, optimisers, weights, regressors and standard errors, against independent answers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize
from support import seasonal_series

import etsjax
from etsjax import core
from etsjax.core import losses

SIMPLE = core.Model("ANN")
Y = seasonal_series(5, n=60, period=1)
TYPICAL = np.abs(np.diff(Y) - np.diff(Y).mean()).mean()


def errors(alpha, level, steps=1):
    levels = [level]
    for value in Y[:-steps]:
        levels.append(levels[-1] + alpha * (value - levels[-1]))
    return Y[steps - 1 :] - levels


def rounded(e):
    return np.hypot(e, 0.05 * TYPICAL)


def huber(e, corner=1.345 * TYPICAL):
    return np.where(abs(e) < corner, e**2 / 2, corner * (abs(e) - corner / 2))


def lowest(function):
    options = {"xatol": 1e-8, "fatol": 1e-10}
    return minimize(lambda p: function(*p), [0.4, Y[0]], method="Nelder-Mead", options=options)


CRITERIA = {
    "huber": lambda *p: huber(errors(*p)).sum(),
    "multistep": lambda *p: sum(np.mean(errors(*p, steps) ** 2) for steps in (1, 2, 3)),
    losses.Pinball(0.7): lambda *p: np.sum(0.2 * errors(*p) + rounded(errors(*p)) / 2),
}


@pytest.mark.parametrize("loss", CRITERIA, ids=str)
def test_each_loss_is_minimised(jit, loss):
    fit = jit(partial(core.fit, SIMPLE, loss=loss))(Y)
    assert fit.converged
    found = fit.params.alpha, fit.params.initial.level
    np.testing.assert_allclose(found, lowest(CRITERIA[loss]).x, rtol=1e-4)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.chain(
            optax.clip(5.0), optax.adam(optax.warmup_cosine_decay_schedule(0, 0.3, 9, 900))
        ),
    ],
    ids=["lbfgs", "chain"],
)
def test_an_optax_optimiser_reaches_the_optimum(jit, optimizer):
    fit = jit(partial(core.fit, SIMPLE, optimizer=optimizer))(Y)
    assert fit.converged
    best = lowest(lambda *p: np.sum(errors(*p) ** 2))
    np.testing.assert_allclose((fit.params.alpha, fit.params.initial.level), best.x, rtol=1e-4)


def test_a_table_takes_the_same_losses_and_optimisers():
    def cost(y, fitted):
        return jnp.hypot(y - fitted, 2.0)  # in the units of y

    fit = etsjax.fit(np.stack([Y, Y + 50]), "ANN", loss=cost, optimizer=optax.adam(0.05))
    best = lowest(lambda *p: np.hypot(errors(*p), 2.0).sum())
    np.testing.assert_allclose(fit.summary()["alpha"], best.x[0], atol=2e-3)


def test_converged_is_false_for_what_the_model_cannot_take(jit):
    y, weights = np.tile(Y, (6, 1)), np.ones((6, 60))
    y[1, 9], y[2], y[3, 1:], y[4, 9], weights[5, 9] = 0, np.nan, np.nan, np.inf, -1
    fit = jit(jax.vmap(lambda y, w: core.fit(core.Model("MNN"), y, weights=w)))(y, weights)
    assert fit.converged.tolist() == [True] + [False] * 5


FALLING = np.maximum(100 - 4 * np.arange(30) + np.random.default_rng(0).normal(0, 4, (8, 30)), 1)
ERRATIC = np.random.default_rng(0).lognormal(0, 1.3, (8, 30))


@pytest.mark.parametrize("loss", ["likelihood", "squared"])
def test_both_searches_keep_a_multiplicative_errors_means_positive(jit, loss):
    model = core.Model("MAN")

    def fitted(y, weights):
        fit = core.fit(model, y, loss=loss, weights=weights)
        return fit.converged, core.filter(model, fit.params, y).fitted

    both = jax.vmap(lambda y: (fitted(y, None), fitted(y, np.ones(30))))
    swept, plain = jit(both)(np.vstack([FALLING, ERRATIC]))
    assert (swept[0] & plain[0]).all()
    assert (swept[1][:8] > 0.1).all()
    assert (swept[1] > 0).all()
    np.testing.assert_allclose(plain[1], swept[1], rtol=1e-3)


def test_standard_errors_invert_the_information_and_are_zero_on_a_bound(jit):
    model = core.Model("AAN")

    def both(y):
        fit = core.fit(model, y, standard_errors=True)

        def profile(free):
            params = fit.params.replace(alpha=free[0], initial=core.State(free[1], free[2]))
            return 30 * jnp.log(jnp.sum(core.filter(model, params, y).residuals ** 2))

        free = jnp.stack([fit.params.alpha, fit.params.initial.level, fit.params.initial.slope])
        return fit, jax.hessian(profile)(free)

    fit, information = jit(both)(Y)
    found = fit.standard_errors
    assert fit.params.beta == pytest.approx(1e-4)
    assert found.beta == 0
    expected = np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose([found.alpha, found.initial.level, found.initial.slope], expected)


def test_weighted_squares_without_smoothing_are_a_regression_with_robust_errors(jit):
    rng = np.random.default_rng(0)
    x = np.stack([100 + rng.normal(size=60), 1e6 * rng.uniform(size=60)], axis=1)
    y, weights = x @ [3, 1e-5] + rng.normal(size=60), rng.integers(0, 3, 60)
    options = {"loss": "squared", "alpha": 0, "standard_errors": True}
    fit = jit(partial(core.fit, SIMPLE, **options))(y, regressors=x, weights=weights)

    design = np.column_stack([np.ones(60), x - x.mean(axis=0)])
    hat = np.linalg.solve(design.T * weights @ design, design.T * weights)
    residuals = y - design @ (hat @ y)
    found, deviations = fit.params, fit.standard_errors
    np.testing.assert_allclose([found.initial.level, *found.coefficients], hat @ y, rtol=1e-5)
    np.testing.assert_allclose(found.centres, x.mean(axis=0))
    robust = np.linalg.norm(hat * residuals, axis=1)
    np.testing.assert_allclose([deviations.initial.level, *deviations.coefficients], robust, 1e-4)


def test_a_raw_price_suits_a_multiplicative_model(jit):
    price = 100 + 3 * np.random.default_rng(0).normal(size=60)
    y = (seasonal_series(1, n=60, period=4, noise=0.01) + 2 * (price - 100)).round().astype(int)
    fit = jit(partial(core.fit, core.Model("MNM", 4)))(y, regressors=price)
    assert fit.converged
    assert fit.params.coefficients[0] == pytest.approx(2, abs=0.15)
    assert fit.params.initial.level == pytest.approx(100, abs=5)
