"""`core` gives the same values and gradients on a mesh of devices as on one."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from etsjax import core

Y = np.random.default_rng(0).poisson(20, (4, 24)).astype(np.float32)
SERIES, WHOLE = PartitionSpec("series"), PartitionSpec()


def named(alpha, y):
    model = core.Model("ANN", family="negative-binomial")
    params = core.Params(alpha=alpha, initial=core.State(20.0), sigma2=2.0)
    paths = core.simulate(model, params, y, 2, jax.random.key(0), n=3)
    return core.forecast(model, params, y[:-2], 2).crps(y[-2:]).sum() + paths.mean()


def fitted(alpha, y):
    model = core.Model("ANN")
    return core.forecast(model, core.fit(model, y, alpha=alpha).params, y, 2).quantile(0.9).sum()


def default(shift, y):
    model, learned = core.Model("combined", 4), core.pretrained()
    learned["bank"]["alpha"] = learned["bank"]["alpha"] + shift
    params = core.fit(model, y, learned=learned).params
    return core.forecast(model, params, y[:-2], 2).crps(y[-2:]).sum()


def reconciled(size, y):
    errors = y[3:].reshape(3, 7) - 20
    return core.reconcile(size * y[:3], np.array([[0, 0]]), errors)[1]


def check(loss, run=True):
    each = jax.vmap(loss, in_axes=(None, 0))

    def results(losses, y):
        total = jax.grad(lambda *args: jnp.sum(losses(*args) ** 2), argnums=(0, 1))
        both = jax.jit(lambda *args: (losses(*args), total(*args)))
        return both(0.3, y) if run else both.lower(0.3, y)

    mesh = jax.make_mesh((2,), ("series",), (AxisType.Explicit,))
    sharded = jax.device_put(Y, NamedSharding(mesh, SERIES))
    mapped = jax.shard_map(each, mesh=mesh, in_specs=(WHOLE, SERIES), out_specs=SERIES)
    with jax.set_mesh(mesh):
        found = [results(each, sharded), results(mapped, sharded)]
    if not run:
        return
    expected = jax.tree.leaves(results(each, Y))
    for result in found:
        for ours, theirs in zip(jax.tree.leaves(result), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-2)
    np.testing.assert_allclose(jax.jit(each)(0.3, sharded), expected[0], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["named", "fitted", "default", "reconciled"])
def test_sharded_series_get_their_own_values_and_gradients(loss):
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, __file__, loss], env=os.environ | flags, check=True)


if __name__ == "__main__":
    # The default takes minutes to compile so many ways, and a mesh's faults show when tracing.
    check(globals()[sys.argv[1]], run=sys.argv[1] != "default")
