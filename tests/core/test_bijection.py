import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from etsjax import core


@pytest.mark.parametrize("model", [core.Model("AAA", 12), core.Model("MMdM", 4)], ids=str)
def test_the_map_is_admissible_and_invertible_with_the_right_jacobian(jit, model):
    initial = core.State(0.0, 0.0, np.zeros(model.period - 1))
    phi = 0.0 if model.form.damped else None
    like = core.Params(alpha=0.0, beta=0.0, gamma=0.0, phi=phi, initial=initial, sigma2=0.0)
    zeros, unravel = ravel_pytree(like)

    def flat(vector):
        params = core.constrain(model, unravel(vector))
        initial = params.initial.replace(season=params.initial.season[:-1])
        return ravel_pytree(params.replace(initial=initial))[0]

    def check(vector):
        params = core.constrain(model, unravel(vector))
        back = ravel_pytree(core.unconstrain(model, params))[0]
        volume = core.log_jacobian(model, unravel(vector))
        return params, core.admissible(model, params), back, volume, jax.jacfwd(flat)(vector)

    vectors = 2 * np.random.default_rng(0).normal(size=(200, len(zeros)))
    params, admissible, back, volume, jacobian = jax.device_get(jit(jax.vmap(check))(vectors))
    assert admissible.all()
    assert ((params.beta < params.alpha) & (params.gamma < 1 - params.alpha)).all()
    total = model.period * model.form.relative_season
    np.testing.assert_allclose(params.initial.season.sum(axis=1), total, atol=1e-12)
    np.testing.assert_allclose(back, vectors, atol=1e-7)
    np.testing.assert_allclose(volume, np.linalg.slogdet(jacobian)[1], atol=1e-6)


def test_parameters_on_a_bound_and_over_time_come_back(jit):
    model, alpha = core.Model("AAdN"), np.array([0, 0.5, 1], np.float32)
    params = core.Params(alpha=alpha, beta=alpha, phi=0.98, initial=core.State(1.0, 0.0))
    free = jit(lambda params: core.unconstrain(model, params))(params)
    back = jit(lambda free: core.constrain(model, free))(free)
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(free))
    assert back.alpha.dtype == np.float32
    np.testing.assert_allclose([back.alpha, back.beta], [alpha, alpha], atol=1e-5)
    with pytest.raises(ValueError, match="one shape"):
        jax.eval_shape(lambda: core.log_jacobian(model, free))
