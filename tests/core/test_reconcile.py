import jax
import jax.numpy as jnp
import numpy as np
import pytest

from etsjax import core
from etsjax.core._settings import LEAST_SHRINKAGE

GROUPS = np.array([[0] * 6, [1, 1, 1, 2, 2, 2], [3, 4, 5, 3, 4, 5]])
SUMMING = np.vstack([(np.arange(6)[:, None, None] == GROUPS).any(axis=1), np.eye(6)])
RNG = np.random.default_rng(0)
ERRORS = SUMMING @ (RNG.normal(size=(6, 20)) + RNG.normal(size=20)) + RNG.normal(size=(12, 20))
BASE = SUMMING @ RNG.uniform(20, 30, (6, 3)) + RNG.normal(0, 2, (12, 3))


def shrunk(errors):
    """Schäfer and Strimmer's estimate, with every pair written out."""
    times, sample = errors.shape[1], errors @ errors.T / errors.shape[1]
    scores = errors / np.sqrt(np.diag(sample))[:, None]
    products, pairs = scores[:, None] * scores, ~np.eye(len(errors), dtype=bool)
    share = (products.var(axis=-1, ddof=1) / times)[pairs].sum() / (products.mean(axis=-1) ** 2)[
        pairs
    ].sum()
    assert 0 < share < 1
    return np.where(pairs, (1 - share) * sample, sample)


@pytest.mark.parametrize(
    ("method", "covariance"),
    [
        ("shrink", shrunk(ERRORS)),
        ("variance", np.diag(np.mean(ERRORS**2, axis=1))),
        ("structural", np.diag(SUMMING.sum(axis=1))),
        ("bottom-up", np.diag([1e13] * 6 + [1] * 6)),
    ],
)
def test_each_method_is_the_dense_formula(method, covariance):
    weighted = SUMMING.T @ np.linalg.inv(covariance)
    expected = SUMMING @ np.linalg.solve(weighted @ SUMMING, weighted @ BASE)
    np.testing.assert_allclose(
        core.reconcile(BASE, GROUPS, ERRORS, method=method), expected, rtol=1e-8
    )


@pytest.mark.parametrize(
    ("method", "bottom"),
    [
        ("shrink", [28.517934, 25.795804, 28.616499, 21.228741, 23.035983, 15.295335]),
        ("variance", [28.402133, 27.001081, 29.381267, 20.677019, 23.736079, 16.541474]),
        ("structural", [28.62637, 27.139238, 29.114498, 21.015285, 23.615098, 16.555195]),
    ],
)
def test_each_method_agrees_with_hierarchicalforecast(method, bottom):
    """The numbers are its MinTrace's at the first step. It centres the errors."""
    errors = ERRORS - ERRORS.mean(axis=1, keepdims=True)
    found = core.reconcile(BASE, GROUPS, errors, method=method)
    np.testing.assert_allclose(found[6:, 0], bottom, rtol=1e-6)


def test_deviations_weigh_each_step_and_the_errors_give_only_correlations():
    deviations = RNG.uniform(1, 5, BASE.shape)
    scores = ERRORS / np.linalg.norm(ERRORS, axis=1, keepdims=True)
    correlation = LEAST_SHRINKAGE * np.eye(12) + (1 - LEAST_SHRINKAGE) * scores @ scores.T
    found = np.asarray(core.reconcile(BASE, GROUPS, ERRORS, deviations=deviations))
    effects = np.sum((SUMMING @ ERRORS[6:]) ** 2, axis=1) / (
        SUMMING @ np.sum(ERRORS[6:] ** 2, axis=1)
    )
    assert effects[0] > 2
    deviations /= np.sqrt(effects.clip(1))[:, None]
    for base, deviation, step in zip(BASE.T, deviations.T, found.T, strict=True):
        weighted = SUMMING.T @ np.linalg.inv(correlation * np.outer(deviation, deviation))
        expected = SUMMING @ np.linalg.solve(weighted @ SUMMING, weighted @ base)
        np.testing.assert_allclose(step, expected, rtol=1e-8)


def test_gradients_agree_with_differences_even_beside_a_series_with_no_error():
    errors = np.where(np.arange(12)[:, None] == 7, 0, ERRORS)
    errors[3, :5] = np.nan

    def loss(scale):
        moved = errors + scale[1] * np.roll(ERRORS, 1, axis=1) * (errors != 0)
        return jnp.sum(
            core.reconcile(BASE * (1 + scale[0] * ERRORS[:, :1]), GROUPS, moved, nonnegative=True)
            ** 2
        )

    differences = [(loss(step) - loss(-step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(jax.grad(loss)(np.zeros(2)), differences, rtol=1e-4)


def test_bad_arguments_are_named():
    for groups, errors, message in [
        (GROUPS[:2], ERRORS, "each of the 6 rows"),
        (GROUPS, None, "past errors"),
        (GROUPS, ERRORS.T, "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            core.reconcile(BASE, groups, errors)
    with pytest.raises(ValueError, match="deviations must have shape"):
        core.reconcile(BASE, GROUPS, ERRORS, deviations=BASE.T)


def test_a_mismatch_among_stopped_items_leaves_the_others_alone():
    groups, errors = np.array([[0, 0], [1, 2]]), ERRORS[[0, 1, 2, 6, 9]]
    base = np.array([100, 100, 2e-4, 100, 1e-4])
    found = core.reconcile(base, groups, errors, nonnegative=True)
    np.testing.assert_allclose(found, [100, 100, 0, 100, 0], atol=1e-3)
