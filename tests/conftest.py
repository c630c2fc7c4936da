import functools
import json
import os
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_configure(config):
    """Compiling is most of the suite's time, so its processes share one cache for the run."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="etsjax-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference values beside the checkout, which a bare clone does not have."""
    if not (SHARED / "reference").is_dir():
        stop = pytest.fail if os.environ.get("ETSJAX_REQUIRE_SHARED") else pytest.skip
        stop("needs the reference values in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def reference(shared):
    @functools.cache
    def load(name):
        return json.loads((shared / "reference" / f"{name}.json").read_text())

    return load


@pytest.fixture(scope="session")
def reference_series(shared):
    def load(name):
        return pd.read_csv(shared / "reference" / "data" / f"{name}.csv", parse_dates=["ds"])

    return load


@pytest.fixture(scope="session")
def jit():
    """`jax.jit` that spends less on optimising: these checks run once and compile for seconds."""
    import jax  # only now, since it reads the cache's settings when it is imported

    options = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return functools.partial(jax.jit, compiler_options=options)
