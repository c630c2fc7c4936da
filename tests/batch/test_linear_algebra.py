"""No program calls LAPACK, whose batches deadlock when two threads run them."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest

import etsjax
from etsjax import core
from etsjax._batch.programs import Program
from etsjax.core._estimate.initial import guess_coefficients
from etsjax.core._solve.linalg import inverse, orthonormalised
from etsjax.core._solve.sort import sort


def calls_lapack(function, *args):
    return "lapack" in jax.jit(function).lower(*args).as_text()


def test_the_check_finds_lapack():
    assert calls_lapack(jax.numpy.linalg.inv, np.eye(3))


def test_the_engine_fits_regressors_without_lapack(monkeypatch):
    class Lowered(Exception):
        pass

    def lower(program, *args):
        raise Lowered(calls_lapack(program.jitted(True), *args))

    monkeypatch.setattr(Program, "compile", lower)
    y, price = np.random.default_rng(0).normal(size=(2, 30))
    table = pd.DataFrame({"ds": np.arange(30), "y": y, "price": price})
    with pytest.raises(Lowered, match="False"):
        etsjax.fit(table, "ANN", regressors="price")


@pytest.mark.parametrize(("fit", "shape"), [(core.fit, (9,)), (core.fit_pooled, (2, 9))])
def test_the_gradient_of_a_fit_needs_no_lapack(fit, shape):
    gradient = jax.grad(lambda y: fit(core.Model("ANN"), y).params.alpha.sum())
    assert not calls_lapack(gradient, np.ones(shape))


def test_coefficients_are_guessed_whatever_the_columns_units():
    x = np.random.default_rng(0).normal(size=(60, 3, 2)) * np.array([1e-4, 1, 1e4])[:, None]
    truth = np.array([[2e4, -1e4], [1, 3], [-2e-4, 1e-4]])
    y = 5 + (x * truth).sum(axis=1)
    np.testing.assert_allclose(jax.jit(guess_coefficients)(y, y == y, x)[0], truth, rtol=1e-3)


def test_an_inverse_and_its_derivative_are_right():
    root, change = np.random.default_rng(0).normal(size=(2, 5, 5))
    matrix = root @ root.T + np.eye(5)
    found, derivative = jax.jit(partial(jax.jvp, inverse))((matrix,), (change,))
    expected = np.linalg.inv(matrix)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(derivative, -expected @ change @ expected, atol=1e-5)


def test_rows_that_add_no_direction_are_dropped():
    a, b = np.random.default_rng(0).normal(size=(2, 6))
    rows = np.stack([0 * a, a, -a, 1e-3 * b, a + 3 * b])
    basis, mixture = jax.device_get(jax.jit(orthonormalised)(rows))
    np.testing.assert_allclose(basis @ basis.T, np.diag([0, 1, 0, 1, 0]), atol=1e-6)
    np.testing.assert_allclose(mixture @ rows, basis, atol=1e-6)


@pytest.mark.parametrize("n", [1, 2, 7, 64, 1000])
def test_the_sorting_network_sorts_and_carries_derivatives_along(n):
    values = np.random.default_rng(n).normal(size=(n, 2, 3)).astype(np.float32)
    values[0, 0] = np.inf, -np.inf, 0
    found, tangents = jax.jvp(partial(sort, False), (values,), (2 * values,))
    np.testing.assert_array_equal(found, np.sort(values, axis=0))
    np.testing.assert_array_equal(tangents, 2 * found)
