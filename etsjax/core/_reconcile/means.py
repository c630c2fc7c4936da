"""Forecasts that add up, by the least change in the metric of their errors (MinT).

With C = [I, −A] for the summing matrix A, the result is ŷ − WC′(CWC′)⁻¹Cŷ (Wickramasuriya,
Athanasopoulos and Hyndman, 2019). W is a diagonal plus a matrix of low rank, so conjugate
gradients need only sums over groups, and time and memory are linear in the series.
"""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float, Int

from etsjax.core._model.arrays import PerSeries, Scalar, SeriesMask
from etsjax.core._settings import DORMANT, NEWCOMER

METHODS = "shrink", "variance", "structural", "bottom-up"
_MOST_STEPS = 1000


class Covariance(NamedTuple):
    """W = diag(diagonal) + factor·factor′"""

    diagonal: PerSeries
    factor: Float[Array, "series rank"]


def check_method(method: object) -> None:
    if method not in METHODS:
        raise ValueError(f"reconcile by one of {', '.join(map(repr, METHODS))}, not {method!r}")


def whole_errors(errors: Float[Array, "series time"]) -> Float[Array, "series time"]:
    """With 0 where one is missing, and the rest raised so that their mean square holds."""
    known = errors == errors
    share = known.mean(axis=1, keepdims=True, dtype=errors.dtype)
    return jnp.where(known, errors, 0) / jnp.sqrt(jnp.where(share > 0, share, 1))


@jax.default_matmul_precision("highest")
def covariance_of(
    method: str,
    groups: Int[Array, "levels bottom"],
    errors: Float[Array, "series time"] | None,
    means: Float[Array, "series ..."],
    nonnegative: SeriesMask,
) -> Covariance:
    """Up to a factor. An item that has stopped is left at zero, however wrong it once was."""
    series, bottom = len(means), groups.shape[1]
    none = jnp.zeros((series, 0), means.dtype)
    counts = added_up(groups, jnp.ones(bottom, means.dtype), series - bottom)
    if errors is None:
        return Covariance(counts, none)
    ages = jnp.sum(jnp.cumsum(errors == errors, axis=1) > 0, axis=1).astype(errors.dtype)
    errors = whole_errors(errors)
    size = lax.stop_gradient(jnp.abs(errors).max())
    size += size == 0
    errors, means = errors / size, means.reshape(series, -1) / size
    variances = jnp.mean(errors**2, axis=1)
    varies = variances > 0
    known = jnp.where(varies, variances, 1)
    active = jnp.where(
        nonnegative, jnp.minimum(jnp.max(means**2, axis=1) / (DORMANT**2 * known), 1), 1
    )
    if method == "structural":
        return Covariance(active * counts, none)
    # The forecast of a sum has not yet taken in a series that has only just begun.
    young = jnp.where(ages < ages.max(), jnp.exp(-ages / NEWCOMER[1]), 0)
    unseen = (NEWCOMER[0] ** 2 * young * jnp.mean(means**2, axis=1))[-bottom:]
    unseen = added_up(groups, unseen, series - bottom).at[-bottom:].set(0)
    if method != "shrink":
        return Covariance(active * variances + unseen, none)
    share = _shrinkage(errors / jnp.sqrt(known)[:, None])
    # A stopped item's correlations fade too, or its least mismatch would move all the others.
    weights = jnp.sqrt((1 - share) / errors.shape[1] + 1e-30) * active
    return Covariance(share * active * variances + unseen, weights[:, None] * errors)


def _shrinkage(scores: Float[Array, "series time"]) -> Scalar:
    """Schäfer and Strimmer's (2005) share for the diagonal, from the small matrix of times."""
    times, squares = scores.shape[1], scores**2
    fourth = jnp.sum(squares.sum(axis=0) ** 2) - jnp.sum(squares**2)
    products = jnp.sum((scores.T @ scores) ** 2) - jnp.sum(squares.sum(axis=1) ** 2)
    noise = (fourth - products / times) * times / max(times - 1, 1)
    return jnp.where(products > 0, noise / jnp.where(products > 0, products, 1), 1).clip(1e-4, 1)


def added_up(
    groups: Int[Array, "levels bottom"], bottom: Float[Array, "bottom *columns"], sums: int
) -> Float[Array, "series *columns"]:
    """The sums, and then the bottom series themselves."""
    totals = jnp.zeros((sums, *bottom.shape[1:]), bottom.dtype)
    totals = lax.scan(lambda totals, level: (totals.at[level].add(bottom), None), totals, groups)[0]
    return jnp.concatenate([totals, bottom])


@jax.default_matmul_precision("highest")
def coherent(
    method: str,
    groups: Int[Array, "levels bottom"],
    weights: Covariance,
    values: Float[Array, "series columns"],
    floored: SeriesMask,
    closed: Bool[Array, "series columns"] | None = None,
) -> Float[Array, "series columns"]:
    """A bottom series that is `floored` does not go below zero, and stays there while `closed`."""
    sums = len(values) - groups.shape[1]

    def mismatch(rows: Float[Array, "series *columns"]) -> Float[Array, "sums *columns"]:  # C
        return rows[:sums] - added_up(groups, rows[sums:], sums)[:sums]

    def inherited(rows: Float[Array, "sums *columns"]) -> Float[Array, "bottom *columns"]:  # A′
        return cast(Array, sum(rows[level] for level in groups))

    bottom = values[sums:]
    if method != "bottom-up":
        diagonal, factor = weights.diagonal, mismatch(weights.factor)
        # A series with no error must still leave the system solvable.
        lifted = diagonal + jnp.finfo(values.dtype).eps * diagonal.mean() + (diagonal.max() == 0)
        scale = (
            lifted[:sums]
            + added_up(groups, lifted[sums:], sums)[:sums]
            + jnp.sum(factor**2, axis=1)
        )

        def product(v: Float[Array, "sums"]) -> Float[Array, "sums"]:
            return mismatch(lifted * jnp.concatenate([v, -inherited(v)])) + factor @ (v @ factor)

        def solve(gap: Float[Array, "sums"]) -> Float[Array, "sums"]:
            size = lax.stop_gradient(jnp.abs(gap).max())
            size += size == 0
            tolerance = 1e-10 if gap.dtype == jnp.float64 else 1e-5
            return (
                size
                * cg(
                    product, gap / size, M=lambda r: r / scale, tol=tolerance, maxiter=_MOST_STEPS
                )[0]
            )

        pull = jax.vmap(solve, in_axes=1, out_axes=1)(mismatch(values))
        bottom += diagonal[sums:, None] * inherited(pull) - weights.factor[sums:] @ (
            factor.T @ pull
        )
    if closed is not None:
        bottom = jnp.where(closed[sums:], 0, bottom)
    return added_up(groups, jnp.where(floored[sums:, None], bottom.clip(0), bottom), sums)


def deviations(
    method: str, groups: Int[Array, "levels bottom"], errors: Float[Array, "series time"]
) -> Float[Array, "2 series"]:
    """Of the past errors, before and after they are reconciled.

    Weights fit the errors that they came from too well, so each half is reconciled by the other's.
    """
    errors, free = whole_errors(errors), jnp.zeros(len(errors), bool)
    times = np.random.default_rng(0).permutation(errors.shape[1])
    half = max(len(times) // 2, 1)
    halves = jnp.stack([errors[:, times[:half]], errors[:, times[-half:]]])

    def reconciled(pair: tuple[Array, Array]) -> Array:
        weights = covariance_of(method, groups, pair[0], pair[0], free)
        return coherent(method, groups, weights, pair[1], free)

    both = jnp.stack([halves, lax.map(reconciled, (halves[::-1], halves))])
    return jnp.sqrt(jnp.mean(both**2, axis=(1, 3)))
