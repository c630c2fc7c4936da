"""Each distribution against SciPy's, and its gradients against differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from etsjax import core
from etsjax.core._predict import distributions as own
from etsjax.core._predict.special import incomplete_beta, student

ONE = np.ones(1)
SKEW = stats.lognorm(0.4, loc=1, scale=3)


def counts(mean, dispersion):
    return stats.nbinom(mean / (dispersion - 1), 1 / dispersion)


CASES = {
    "normal": (own.Normal(4 * ONE, 2 * ONE), stats.norm(4, 2**0.5)),
    "student": (own.StudentT(4 * ONE, 2 * ONE, 3.3 * ONE), stats.t(3.3, 4, 2)),
    "sparse": (own.NegativeBinomial(0.1 * ONE, 3 * ONE), counts(0.1, 3)),
    "poisson": (own.NegativeBinomial(4 * ONE, 1.001 * ONE), counts(4, 1.001)),
    "large": (own.NegativeBinomial(900 * ONE, 5 * ONE), counts(900, 5)),
    "skewed": (own.ShiftedLognormal(*(ONE * each for each in SKEW.stats("mvs"))), SKEW),
    "sampled": (own.Sampled(tuple(4 + 2 * s * ONE for s in own.SCORES), 4 * ONE), stats.norm(4, 2)),
}


def true_crps(known, y, low=-np.inf, high=np.inf):
    if hasattr(known, "pmf"):
        k = np.arange(5000)
        return np.sum((np.where(k < high, known.cdf(k), 1) - (y <= k)) ** 2)
    below = integrate.quad(lambda x: known.cdf(x) ** 2, low, y)[0]
    return below + integrate.quad(lambda x: known.sf(x) ** 2, y, high)[0]


def forecast_of(distribution):
    return core.Forecast(ONE, ONE, distribution=jax.tree.map(jnp.asarray, distribution))


@jax.jit
def scores(forecast, y):
    return jnp.stack([forecast.cdf(y), forecast.log_prob(y), forecast.crps(y)])[..., 0]


@pytest.mark.parametrize("name", CASES)
def test_scores_are_scipys(name):
    distribution, known = CASES[name]
    y = known.ppf([1e-4, 0.3, 0.5, 0.97, 0.9999])
    cdf, log_prob, crps = scores(forecast_of(distribution), y[:, None])
    np.testing.assert_allclose(cdf, known.cdf(y), rtol=1e-6)
    np.testing.assert_allclose(
        log_prob, (known.logpmf if hasattr(known, "pmf") else known.logpdf)(y), rtol=1e-6
    )
    np.testing.assert_allclose(crps, [true_crps(known, each) for each in y], rtol=2e-3)


@pytest.mark.parametrize(("name", "high"), [("student", 6.0), ("poisson", 5.0)])
def test_a_limit_has_the_probability_of_all_beyond_it(name, high):
    distribution, known = CASES[name]
    y = np.array([-1, 0, 3, high, 9])
    cdf, log_prob, crps = scores(forecast_of(distribution).within(0.0, high), y[:, None])
    np.testing.assert_allclose(cdf, [0, *known.cdf([0, 3]), 1, 1], rtol=1e-6)
    masses = 0, known.cdf(0), known.sf(high - 1e-9), 0
    np.testing.assert_allclose(np.exp(log_prob)[[0, 1, 3, 4]], masses, rtol=1e-6)
    inside = y.clip(0, high)
    expected = [true_crps(known, each, 0, high) for each in inside] + np.abs(y - inside)
    np.testing.assert_allclose(crps, expected, rtol=2e-3)


@pytest.mark.parametrize("family", ["student", "negative-binomial"])
def test_scores_have_gradients_in_every_parameter_despite_a_missing_value(jit, family):
    def total(x):
        dof = x[3] if family == "student" else None
        params = core.Params(alpha=x[0], initial=core.State(x[1]), sigma2=x[2], dof=dof)
        ahead = core.forecast(core.Model("ANN", family=family), params, np.array([2.0, 5.0]), 3)
        return jnp.nansum(scores(ahead, np.array([[6.0, np.nan, 1.0]]).T), axis=1)

    run, x = jit(lambda x: (total(x), jax.jacrev(total)(x))), np.array([0.3, 3.0, 2.0, 4.0])
    differences = [(run(x + step)[0] - run(x - step)[0]) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(run(x)[1].T, differences, rtol=2e-3, atol=1e-4)


def test_paths_of_counts_have_the_gradient_of_their_moments(jit):
    model = core.Model("ANN", family="negative-binomial")

    def moments(x):
        params = core.Params(alpha=0.3, initial=core.State(x[0]), sigma2=x[1])
        paths = core.simulate(model, params, ONE, 2, jax.random.key(0), n=20_000)
        mean, variance, _ = core.forecast(model, params, ONE, 2)
        sampled = jnp.hstack([paths.mean(axis=0), jnp.mean(paths**2, axis=0)])
        return jnp.stack([sampled, jnp.hstack([mean, variance + mean**2])]), paths

    (sampled, exact), paths = jit(jax.jacfwd(moments, has_aux=True))(np.array([3.0, 2.0]))
    assert (paths % 1 == 0).all()
    np.testing.assert_allclose(sampled, exact, rtol=0.06, atol=0.03)


def test_students_quantiles_are_scipys():
    dof = np.array([3, 3.5, 4, 7.3, 30, 1e4])[:, None]
    q = np.array([1e-9, 1e-3, 0.07, 0.5, 0.6, 0.975])
    found = student(jnp.asarray(stats.norm.ppf(q)), jnp.asarray(dof))
    np.testing.assert_allclose(found, stats.t.ppf(q, dof), rtol=1e-4, atol=1e-12)


def test_the_incomplete_beta_holds_for_counts_in_the_millions():
    size = np.array([1e6, 1e6, 3e3])
    count = np.array([1e6, 1.001e6, 3e6])
    logit = np.log(size / np.array([1e6, 1e6, 3.01e6]))
    expected = stats.beta.cdf(1 / (1 + np.exp(-logit)), size, count)
    np.testing.assert_allclose(incomplete_beta(size, count, logit), expected, rtol=1e-3)
