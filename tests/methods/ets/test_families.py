"""Student's t and negative binomial errors."""

import jax
import numpy as np
import pytest
from scipy import stats

import etsjax
from etsjax import core

RNG = np.random.default_rng(0)
SERIES = {
    "student": 50 + 2 * RNG.standard_t(4, 500),
    "negative-binomial": 1.0 * RNG.negative_binomial(2, 0.4, 500),
}


@pytest.mark.parametrize(
    ("family", "truth", "params"),
    [
        (
            "student",
            stats.t(4, 50, 2),
            core.Params(alpha=0.0, initial=core.State(50.0), sigma2=8.0, dof=4.0),
        ),
        (
            "negative-binomial",
            stats.nbinom(2, 0.4),
            core.Params(alpha=0.0, initial=core.State(3.0), sigma2=2.5),
        ),
    ],
)
def test_the_density_quantiles_and_paths_are_scipys(family, truth, params):
    model, y, q = core.Model("ANN", family=family), SERIES[family], np.array([0.1, 0.6, 0.99])
    with jax.enable_x64(True):
        density, gradient = jax.value_and_grad(core.log_likelihood, argnums=1)(model, params, y)
        quantiles = core.forecast(model, params, y, 1).quantile(q)[:, 0]
        paths = core.simulate(model, params, y, 1, jax.random.key(0), n=40_000)
    assert density == pytest.approx(
        np.sum(truth.logpdf(y) if family == "student" else truth.logpmf(y))
    )
    assert np.isfinite(jax.tree.leaves(gradient)).all()
    np.testing.assert_allclose(quantiles, truth.ppf(q), rtol=1e-4)
    np.testing.assert_allclose(np.quantile(paths, q[:2]), truth.ppf(q[:2]), rtol=0.005)


def test_a_table_fits_the_dispersion():
    student, counts = (
        etsjax.fit(y, etsjax.ETS("ANN", family=family)) for family, y in SERIES.items()
    )
    assert student.summary()["dof"].item() == pytest.approx(4, abs=1.5)
    assert counts.summary()["sigma2"].item() == pytest.approx(2.5, abs=0.5)
    assert (counts.forecast(3).sample(20) % 1 == 0).all()
    with pytest.raises(ValueError, match="whole numbers"):
        counts.update([0.5])
