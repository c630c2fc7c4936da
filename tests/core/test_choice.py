"""A choice of models in `core`, and what steers a fit: traced parameters and warm starts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import seasonal_series

from etsjax import core

MODEL = core.Model("auto", period=4)
Y = np.stack([seasonal_series(seed, n=40, period=4) for seed in range(5)])
Y[1] -= 100  # no multiplicative candidate
Y[2, [0, 1, 17, 39]] = np.nan
Y[3, 9:] = np.nan  # too short for most


@pytest.mark.slow
def test_a_choices_gradient_agrees_with_refits_and_with_a_change_of_units(jit):
    def outlook(y):
        fit = core.fit(MODEL, y)
        ahead = core.forecast(MODEL, fit.params, y, 6)
        paths = core.simulate(MODEL, fit.params, y, 6, jax.random.key(0), n=2)
        return jnp.sum(ahead.mean + ahead.quantile(0.9)) + paths.sum(), fit

    run = jit(jax.vmap(jax.value_and_grad(outlook, has_aux=True)))
    (value, fit), gradient = jax.device_get(run(Y))
    assert fit.converged.all()
    assert not any(weight[1] for code, weight in fit.params.weights.items() if "M" in code)
    np.testing.assert_allclose(np.nansum(gradient * Y, axis=1), value, rtol=1e-5)
    change = 1e-3 * np.random.default_rng(0).normal(size=Y.shape) * (Y == Y)
    refitted = (run(Y + change)[0][0] - run(Y - change)[0][0]) / 2
    error = np.abs(refitted - np.sum(gradient * change, axis=1))
    np.testing.assert_array_less(error, 5e-3 * np.linalg.norm(gradient * change, axis=1))


def test_a_choice_filters_streams_and_simulates_as_it_forecasts(jit):
    model, y = core.Model("ZZN"), Y[2, :-1]

    def everything(y):
        params = core.fit(model, y[:-1]).params
        before, whole = (core.filter(model, params, part) for part in (y[:-1], y))
        ahead = core.forecast(model, params, y[:-1], 3)
        paths = core.simulate(model, params, y[:-1], 3, jax.random.key(0), n=20_000)
        return params, core.update(model, params, before.final, y[-1]), whole, ahead, paths

    params, streamed, whole, ahead, paths = jax.device_get(jit(everything)(y))
    assert sorted(params.weights.values()) == [0] * 5 + [1]
    jax.tree.map(np.testing.assert_allclose, streamed, whole.final)
    np.testing.assert_array_equal(whole.observed, y == y)
    np.testing.assert_allclose((whole.fitted + whole.residuals)[y == y], y[y == y])
    assert whole.fitted[-1] == pytest.approx(ahead.mean[0])
    np.testing.assert_allclose(np.quantile(paths, 0.9, axis=0), ahead.quantile(0.9), rtol=0.005)


def test_a_fixed_parameter_may_be_traced(jit):
    model, y = core.Model("AAN"), Y[0]

    def loss(alpha, beta):
        params = core.fit(model, y, alpha=alpha, beta=beta).params
        return core.forecast(model, params, y, 4).mean.sum(), params

    run, values = jit(jax.vmap(jax.value_and_grad(loss, (0, 1), True))), np.array([0.2, 0.6])
    (_, params), gradients = run(values, values / 10)
    np.testing.assert_allclose([params.alpha, params.beta], [values, values / 10])
    for gradient, (a, b) in zip(gradients, 1e-4 * np.eye(2), strict=True):
        up, down = (run(values + s * a, values / 10 + s * b)[0][0] for s in (1, -1))
        np.testing.assert_allclose(gradient, (up - down) / 2e-4, rtol=1e-3)


@pytest.mark.parametrize("code", ["MAdM", "auto"])
@pytest.mark.slow
def test_a_warm_start_reaches_the_same_optimum_sooner(jit, code):
    model = core.Model(code, 4)

    def both(y):
        earlier = core.fit(model, y, length=39).params
        fits = core.fit(model, y), core.fit(model, y, start=earlier, tolerance=1e-6)
        return [(core.forecast(model, f.params, y, 4).mean, f.evaluations) for f in fits]

    (cold, many), (warm, few) = jit(both)(Y[0])
    np.testing.assert_allclose(warm, cold, rtol=1e-4)
    assert few < many


def test_a_users_weights_are_normalised_and_pass_over_what_was_not_fitted(jit):
    def level(value):
        return core.Params(alpha=0.5, initial=core.State(value), sigma2=value / 1000)

    trend = level(np.nan).replace(beta=np.nan, initial=core.State(np.nan, np.nan))
    candidates = {"ANN": level(10.0), "MNN": level(30.0), "AAN": trend}
    dof = {"ANN": 9.0, "MNN": 9.0, "AAN": 0.0}
    y, key = np.array([20.0]), jax.random.key(0)

    def answers(model, params):
        ahead = core.forecast(model, params, y, 2)
        paths = core.simulate(model, params, y, 2, key)[0]
        return jnp.hstack([*ahead, paths, core.filter(model, params, y).fitted])

    def mixed(weights):
        weights = dict(zip(candidates, weights, strict=True))
        return answers(
            core.Model("ZZN"), core.Mixture(candidates=candidates, weights=weights, dof=dof)
        )

    first, second = (answers(core.Model(code), candidates[code]) for code in ("ANN", "MNN"))
    found, slopes = jit(lambda w: (mixed(w), jax.jacrev(mixed)(w)))(np.array([2.0, 6.0, 5.0]))
    np.testing.assert_allclose(found, (first + 3 * second) / 4)
    np.testing.assert_allclose(slopes, np.outer(first - second, [6, -2, 0]) / 64, atol=1e-12)
    with pytest.raises(ValueError, match="weight for 'MAN'"):
        answers(core.Model("ZZN"), core.Mixture(candidates=candidates, weights={"MAN": 1}, dof=dof))


@pytest.mark.parametrize(
    "option",
    [{"loss": "squared"}, {"alpha": 0.3}, {"criterion": "bic"}, {"log_prior": lambda params: 0.0}],
)
def test_the_default_refuses_what_needs_a_search(option):
    with pytest.raises(ValueError, match="'auto'"):
        core.fit(core.Model("combined"), Y[0], **option)
