"""Functions that are compiled as one kernel."""

import jax
import numpy as np

from etsjax.core._solve.xla import as_one_kernel


def test_a_cpu_kernel_takes_an_empty_input():
    kernel = as_one_kernel(lambda values, none: values + none.sum(axis=0))
    np.testing.assert_array_equal(jax.jit(kernel)(np.arange(3.0), np.zeros((0, 3))), [0, 1, 2])
