from functools import partial

import jax
import pytest


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def jit():
    """`jax.jit` that spends less on optimising: these checks run once and compile for seconds."""
    options = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return partial(jax.jit, compiler_options=options)
