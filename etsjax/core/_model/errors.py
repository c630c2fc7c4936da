"""The error families' likelihoods, and the information criteria.

A normal variance has a closed form. The other families' dispersion is searched for.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from etsjax.core._model.arrays import AnyArray, Lanes, Position, Rows, Values
from etsjax.core._model.recursion import Step, reciprocal
from etsjax.core._model.types import COUNTS, NORMAL, STUDENT, Form, choose, present

DISPERSIONS = {NORMAL: 0, STUDENT: 2, COUNTS: 1}


Dispersion: TypeAlias = tuple[Lanes, Lanes | None]  # `sigma2`, and Student's degrees of freedom


class Sums(NamedTuple):
    squares: Lanes  # Σ ε²
    log_spread: Lanes | float  # Σ log |μ| for a multiplicative error, else 0
    # Σ of another loss of y − μ, and of any `Barrier`, where it is wanted.
    loss: Lanes | None = None


class Barrier(NamedTuple):
    """Under a multiplicative error, every one-step mean that a fit scores must be positive.

    Past zero lie only wild optima, so such a point has no finite value, and a search draws back.
    The likelihood itself rises towards zero. Another loss does not, and would end against the wall
    with relative errors beyond all measure, so it is given this.
    """

    floor: Lanes  # a mean above this costs nothing
    height: Lanes  # the cost of one at half the floor

    def at(self, spread: Values) -> Values:
        """The cost of each step, with two derivatives."""
        return self.height * jnp.maximum(self.floor * reciprocal(spread) - 1, 0) ** 3


def sums(steps: Step, weights: Rows | float = 1.0) -> Sums:
    return Sums(
        jnp.sum(weights * steps.innovation**2, axis=0),
        jnp.sum(weights * jnp.log(jnp.abs(steps.spread)), axis=0),
    )


def resolution(dtype: np.dtype) -> float:
    """The smallest error, in a series of unit size, that is not taken for rounding."""
    return 1e-12 if dtype == np.float64 else 1e-6


def deviance(total: Sums, count: Lanes) -> Lanes:
    """−2 log L with the variance at its best, in R's convention, for a series of unit size.

    The floor keeps a perfect fit finite, and makes all perfect fits equally good.
    """
    floor = count * resolution(total.squares.dtype) ** 2
    log = total.squares.__array_namespace__().log
    return count * log(total.squares + floor) + 2 * total.log_spread


def guess_dispersion(form: Form, noise: Lanes, level: Lanes) -> list[Lanes]:
    """For a series of unit size."""
    if form.family == COUNTS:
        return [jnp.log(noise**2 / 2)]
    scale = noise / choose(form.relative_error, jnp.abs(level), 1)
    return [2 * jnp.log(scale), jnp.zeros_like(noise)]


def dispersion_at(form: Form, axes: Position, unit: Lanes) -> Dispersion:
    """At unit size, from any real numbers.

    A count is never less dispersed than a Poisson one, and t has from 2.5 to 100 degrees.
    """
    if form.family == COUNTS:
        return jnp.exp(axes[0]) + (1 + 1e-3) / unit, None
    dof = 1 / (0.01 + 0.39 * jax.nn.sigmoid(axes[1]))
    return (jnp.exp(axes[0]) + resolution(axes.dtype) ** 2) * dof / (dof - 2), dof


def log_densities(
    form: Form, steps: Step, effect: Rows | float, errors: Dispersion, unit: Lanes | float
) -> Rows:
    """Of each step's value, for a series that was divided by `unit`. A count's is a probability."""
    sigma2, dof = errors
    if form.family == COUNTS:
        mean, dispersion = (steps.mean + effect) * unit, sigma2 * unit
        y = jnp.maximum(mean + steps.error * unit, 0)
        size = positive_mean(mean) / (dispersion - 1)
        ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
        return ways - size * jnp.log(dispersion) + y * jnp.log1p(-1 / dispersion)
    spread = jnp.log(jnp.abs(steps.spread))
    if form.family == NORMAL:
        return -(jnp.log(2 * jnp.pi * sigma2) + steps.innovation**2 / sigma2) / 2 - spread
    dof = present(dof)
    width = sigma2 * (dof - 2)
    height = gammaln((dof + 1) / 2) - gammaln(dof / 2) - jnp.log(jnp.pi * width) / 2
    return height - (dof + 1) / 2 * jnp.log1p(steps.innovation**2 / width) - spread


def positive_mean(mean: Values) -> Values:
    """A count's mean, which a trend or a season may take to zero or below."""
    return (mean + jnp.sqrt(mean**2 + 1e-6)) / 2


def parameter_count(
    form: Form, free: Sequence[Any], season_dof: Lanes | float, regressors: Lanes | float
) -> Lanes:
    """k: the `free` smoothing parameters, initial states and coefficients, and the variance."""
    states = 1 + form.trended + season_dof
    return cast(Lanes, sum(free) + states + regressors + max(DISPERSIONS[form.family], 1))


def innovation_variance(total: Sums, dof: Lanes) -> Lanes:
    return total.squares / dof + resolution(total.squares.dtype) ** 2


def residual_dof(count: Lanes, parameters: Lanes) -> Lanes:
    """n − k + 1, the divisor of the variance, which is itself one of the k parameters."""
    return (count - parameters + 1).clip(1)


def criteria(deviance: AnyArray, count: AnyArray, k: AnyArray) -> dict[str, AnyArray]:
    """AIC, AICc and BIC. AICc is infinite where there are too few values to define it."""
    aic, spare = deviance + 2 * k, count - k - 1
    correction = choose(spare > 0, 2 * k * (k + 1) / choose(spare > 0, spare, 1), np.inf)
    bic = deviance + k * count.__array_namespace__().log(count.clip(1))
    return {"aic": aic, "aicc": aic + correction, "bic": bic}
