import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from etsjax.core._model.admissibility import beta_ceiling, is_admissible
from etsjax.core._model.names import Model
from etsjax.core._model.types import Smoothing


@pytest.mark.parametrize("period", [1, 2, 3, 4, 7, 12, 52])
def test_the_ceiling_on_beta_is_where_schur_cohn_turns(period):
    rng = np.random.default_rng(period)
    alpha = 10 ** rng.uniform(-3, 0, 400) * 0.999
    gamma = (1 - alpha) * 10 ** rng.uniform(-3, 0, 400) * (period > 1)
    phi = np.where(rng.random(400) < 0.5, 1, rng.uniform(0.8, 0.98, 400))
    model = Model("AAdA" if period > 1 else "AAdN", period)

    @jax.jit
    @jax.vmap
    def either_side(alpha, gamma, phi):
        ceiling = beta_ceiling(alpha, gamma, phi, period)
        below, above = (Smoothing(alpha, ceiling * f, gamma, phi) for f in (1 - 1e-5, 1 + 1e-4))
        return is_admissible(model, below), is_admissible(model, above)

    below, above = either_side(alpha, gamma, phi)
    assert below.all()
    assert not above.any()


def test_the_ceilings_derivatives():
    check_grads(jax.jit(lambda a, g, p: beta_ceiling(a, g, p, 12)), (0.3, 0.4, 0.95), order=2)
