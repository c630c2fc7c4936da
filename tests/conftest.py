import functools
import json
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest

DATA = Path(__file__).parent / "data"


def pytest_configure(config):
    """Compiling is most of the suite's time, so it optimises little, and its processes share what
    they compile. Tables' programs keep their own options."""
    if "ETSJAX_TEST_CACHE" not in os.environ:
        folder = os.environ["ETSJAX_TEST_CACHE"] = tempfile.mkdtemp(prefix="etsjax-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["XDG_CACHE_HOME"] = os.environ["ETSJAX_TEST_CACHE"]
    older = " --xla_cpu_use_fusion_emitters=false" * version("jax").startswith("0.10.")
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + older)


@pytest.fixture(scope="session")
def data():
    return DATA


@pytest.fixture(scope="session")
def reference():
    @functools.cache
    def load(name):
        return json.loads((DATA / "reference" / f"{name}.json").read_text())

    return load


@pytest.fixture(scope="session")
def reference_series():
    def load(name):
        return pd.read_csv(DATA / "reference" / "data" / f"{name}.csv", parse_dates=["ds"])

    return load


@pytest.fixture(scope="session")
def jit():
    import jax  # only now, since it reads those settings when it is imported

    return jax.jit
