"""A fit's derivative is the same in whatever order JAX's transformations are applied."""

import jax
import numpy as np
from support import seasonal_series

from etsjax import core

PANEL = np.stack([seasonal_series(seed, n=24, period=1) for seed in (3, 4, 5)])


def test_the_gradient_of_a_mapped_fit_matches_refits(jit):
    def total(panel):
        return jax.vmap(lambda y: core.fit(core.Model("ANN"), y).params.alpha)(panel).sum()

    run = jit(jax.value_and_grad(total))
    change = 1e-3 * np.random.default_rng(0).normal(size=PANEL.shape)
    refitted = (run(PANEL + change)[0] - run(PANEL - change)[0]) / 2
    assert abs(refitted) > 1e-5
    np.testing.assert_allclose(np.sum(run(PANEL)[1] * change), refitted, rtol=2e-3)


def test_a_setting_that_a_panel_shares_has_derivatives_of_its_shape():
    def outlook(strength):
        def one(y):
            model = core.Model("AAN")
            fit = core.fit(model, y, log_prior=lambda params: -strength * params.alpha**2)
            return core.forecast(model, fit.params, y, 2).mean

        return jax.vmap(one)(PANEL)

    assert jax.eval_shape(jax.jacfwd(outlook), 1.0).shape == (3, 2)
    assert jax.eval_shape(jax.grad(lambda strength: outlook(strength).sum()), 1.0).shape == ()
