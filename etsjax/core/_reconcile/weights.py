"""The covariance W of the base forecasts' errors, which says how far each may be moved.

At step h it is Dₕ(λI + (1 − λ)R)Dₕ. Dₕ holds the standard deviations of the forecasts, so a series
that is unsure of a step has little weight there. Only the correlations R come from past errors, and
are shrunk by λ (Schäfer and Strimmer, 2005).

Shrinking makes many series that err together look like many independent witnesses of their sum.
So the sum's own variance is divided by the factor that is lost, Kish's design effect.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._model.arrays import Scalar
from etsjax.core._reconcile.base import REACH, Base, Errors, Groups, Steps, added_up
from etsjax.core._settings import LEAST_SHRINKAGE, NEWCOMER

METHODS = "shrink", "variance", "structural", "bottom-up"
_RIDGE = 1e-4  # the least shrinkage that keeps a sample covariance invertible


class Covariance(NamedTuple):
    """W = diag(diagonal) + FF′ at each step, where F = diag(loadings)·scores."""

    diagonal: Steps
    loadings: Steps
    scores: Float[Array, "series rank"]

    @classmethod
    def uncorrelated(cls, variances: Steps) -> "Covariance":
        return cls(variances, jnp.zeros_like(variances), variances[:, :0])


def check_method(method: object) -> None:
    if method not in METHODS:
        raise ValueError(f"reconcile by one of {', '.join(map(repr, METHODS))}, not {method!r}")


@jax.default_matmul_precision("highest")
def covariance_of(method: str, groups: Groups, base: Base, textbook: bool = False) -> Covariance:
    """Up to a factor. The `textbook` one is for deviations that are those of the errors."""
    size = largest(base.deviation)
    mean = base.mean / size
    deviation = base.deviation / size
    # A value between 0 and M with mean m has a variance under mM (Bhatia and Davis, 2000).
    # So an item that has stopped is left at zero, however wide its model's errors are.
    bound = REACH * mean.clip(0) / jnp.where(deviation > 0, deviation, 1)
    active = jnp.where(base.nonnegative[:, None] & (deviation > 0), bound.clip(max=1), 1)
    if method == "structural":
        counts = added_up(groups, jnp.ones_like(mean[-groups.shape[1] :]), len(mean))
        return Covariance.uncorrelated(active * counts)
    scores, past = unit_rows(base.errors)
    if not textbook:
        deviation /= jnp.sqrt(_design_effects(groups, scores * (past / largest(past))))
    variances = active * deviation**2
    unseen = _unseen(groups, base.errors, mean)
    if method != "shrink":
        return Covariance.uncorrelated(variances + unseen)
    times = jnp.sum(~jnp.isnan(base.errors).all(axis=0))
    # With other deviations than the errors', a correlation near 1 would magnify any mismatch.
    shrinkage = _shrinkage(scores, times).clip(_RIDGE if textbook else LEAST_SHRINKAGE, 1)
    own = 1 - (1 - shrinkage) * jnp.sum(scores**2, axis=1, keepdims=True)
    # A stopped item's correlations fade too, or its least mismatch would move all the others.
    loadings = jnp.sqrt(1 - shrinkage + 1e-30) * active * deviation
    return Covariance(own * variances + unseen, loadings, scores)


def unit_rows(errors: Errors) -> tuple[Errors, Float[Array, "series 1"]]:
    """Rows of length 1, whose products are correlations; and the root mean square of each."""
    known = ~jnp.isnan(errors)
    errors = jnp.where(known, errors, 0)
    size = largest(errors, axis=1)
    squares = jnp.sum((errors / size) ** 2, axis=1, keepdims=True)
    length = size * jnp.sqrt(jnp.where(squares > 0, squares, 1))
    count = known.sum(axis=1, keepdims=True, dtype=errors.dtype).clip(1)
    return errors / length, jnp.where(squares > 0, length, 0) / jnp.sqrt(count)


def largest(values: Float[Array, "..."], axis: int | None = None) -> Float[Array, "..."]:
    """A positive unit in which squares cannot overflow."""
    size = lax.stop_gradient(jnp.abs(values).max(axis, keepdims=True, initial=0))
    return jnp.where(size > 0, size, 1)


def _design_effects(groups: Groups, errors: Errors) -> Float[Array, "series 1"]:
    """The variance of the sum of a series' parts, over the sum of their variances; at least 1."""
    bottom = errors[-groups.shape[1] :]
    together = jnp.sum(added_up(groups, bottom, len(errors)) ** 2, axis=1, keepdims=True)
    apart = added_up(groups, jnp.sum(bottom**2, axis=1, keepdims=True), len(errors))
    return (together / jnp.where(apart > 0, apart, 1)).clip(1)


def _unseen(groups: Groups, errors: Errors, mean: Steps) -> Steps:
    """The variance that a sum lacks, since it has not yet taken in a series that has just begun."""
    doubt, fading = NEWCOMER
    bottom = groups.shape[1]
    ages = jnp.sum(jnp.cumsum(~jnp.isnan(errors), axis=1) > 0, axis=1, dtype=mean.dtype)
    young = jnp.where(ages < ages.max(), jnp.exp(-ages / fading), 0)
    variances = young[:, None] * (doubt * mean) ** 2
    return added_up(groups, variances[-bottom:], len(mean)).at[-bottom:].set(0)


def _shrinkage(scores: Errors, times: Array) -> Scalar:
    """λ, from the small matrix of times and not the large one of series."""
    squares = scores**2
    fourth = jnp.sum(squares.sum(axis=0) ** 2) - jnp.sum(squares**2)
    products = jnp.sum((scores.T @ scores) ** 2) - jnp.sum(squares.sum(axis=1) ** 2)
    noise = (times * fourth - products) / (times - 1).clip(1)
    correlated = (products > 0) & (times > 1)
    return jnp.where(correlated, noise / jnp.where(correlated, products, 1), 1)
