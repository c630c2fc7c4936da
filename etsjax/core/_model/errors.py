"""The likelihood, from the sums that the recursion gives, and the information criteria."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from etsjax.core._model.arrays import Array, choose
from etsjax.core._model.recursion import Step
from etsjax.core._model.types import Form, Smoothing


class Sums(NamedTuple):
    squares: Array  # Σ ε²
    log_spread: Array  # Σ log |μ| for a multiplicative error, else 0
    absolutes: Array = None  # Σ |ε|
    error_squares: Array = None  # Σ (y − μ)² and any `Barrier`, where it is wanted


def sums(steps: Step, weights: Array = 1.0) -> Sums:
    return Sums(
        jnp.sum(weights * steps.innovation**2, axis=0),
        jnp.sum(weights * jnp.log(jnp.abs(steps.spread)), axis=0),
        jnp.sum(weights * jnp.abs(steps.innovation), axis=0),
    )


def resolution(dtype: np.dtype) -> float:
    """The smallest error, in a series of unit size, that is not taken for rounding."""
    return 1e-12 if dtype == np.float64 else 1e-6


def deviance(total: Sums, count: Array) -> Array:
    """−2 log L with the variance at its best, in R's convention, for a series of unit size.

    The floor keeps a perfect fit finite, and makes all perfect fits equally good.
    """
    floor = count * resolution(total.squares.dtype) ** 2
    return (
        count * total.squares.__array_namespace__().log(total.squares + floor)
        + 2 * total.log_spread
    )


def log_density(total: Sums, count: Array, sigma2: Array) -> Array:
    return -(count * jnp.log(2 * jnp.pi * sigma2) + total.squares / sigma2) / 2 - total.log_spread


def parameter_count(form: Form, free: Smoothing, season_dof: Array, regressors: Array) -> Array:
    """k: the free smoothing parameters, initial states and coefficients, and the variance."""
    return sum(1 * each for each in free) + 1 + 1 * form.trended + season_dof + regressors + 1


def innovation_variance(total: Sums, dof: Array) -> Array:
    return total.squares / dof + resolution(total.squares.dtype) ** 2


def residual_dof(count: Array, parameters: Array) -> Array:
    """n − k + 1, the divisor of the variance, which is itself one of the k parameters."""
    return (count - parameters + 1).clip(1)


def criteria(deviance: Array, count: Array, k: Array) -> dict[str, Array]:
    """AIC, AICc and BIC. AICc is infinite where there are too few values to define it."""
    aic, spare = deviance + 2 * k, count - k - 1
    correction = choose(spare > 0, 2 * k * (k + 1) / choose(spare > 0, spare, 1), np.inf)
    bic = deviance + k * count.__array_namespace__().log(count.clip(1))
    return {"aic": aic, "aicc": aic + correction, "bic": bic}
