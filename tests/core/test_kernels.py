"""Functions that are compiled as one kernel."""

import jax
import numpy as np
import pytest

from etsjax.core._solve.sort import sort
from etsjax.core._solve.xla import kernel_if


def test_a_cpu_kernel_takes_an_empty_input():
    kernel = kernel_if(True, lambda values, none: values + none.sum(axis=0))
    np.testing.assert_array_equal(jax.jit(kernel)(np.arange(3.0), np.zeros((0, 3))), [0, 1, 2])


@pytest.mark.parametrize("fused", [False, True])
def test_lanes_are_sorted(fused):
    values = np.random.default_rng(0).normal(size=(37, 2, 3)).astype(np.float32)
    values[:4, 0] = np.array([np.inf, 0, -np.inf, 0])[:, None]
    np.testing.assert_array_equal(
        jax.jit(sort, static_argnums=0)(fused, values), np.sort(values, 0)
    )
