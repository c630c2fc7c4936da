"""Forecasts that add up, by the least change in the metric of their errors (MinT).

With C = [I, −A] for the summing matrix A, the result is ŷ − WC′(CWC′)⁻¹Cŷ (Wickramasuriya,
Athanasopoulos and Hyndman, 2019). W is a diagonal plus a matrix of low rank, so conjugate
gradients need only sums over groups, and time and memory are linear in the series.
"""

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from etsjax.core._model.arrays import PerSeries
from etsjax.core._reconcile.base import Base, Groups, Steps, added_up
from etsjax.core._reconcile.weights import Covariance, largest

_MOST_STEPS = 1000


def coherent_mean(method: str, groups: Groups, base: Base, covariance: Covariance) -> Steps:
    """A nonnegative bottom series stops at zero, and a closed one stays there."""
    mean = base.mean
    if method != "bottom-up":
        each_step = jax.vmap(project, (None, Covariance(1, 1, None), 1), 1)  # type: ignore[arg-type]
        mean = each_step(groups, covariance, mean)
    mean = jnp.where(base.closed | (base.nonnegative[:, None] & (mean < 0)), 0, mean)
    return added_up(groups, mean[-groups.shape[1] :], len(mean))


@jax.default_matmul_precision("highest")
def project(
    groups: Groups, covariance: Covariance, values: PerSeries, tolerance: float = 1e-10
) -> PerSeries:
    """The nearest values that add up, with the covariance of one step."""
    diagonal, loadings, scores = covariance
    series = len(values)
    sums = series - groups.shape[1]

    def mismatch(rows: PerSeries) -> Float[Array, "sums"]:  # C
        return (rows - added_up(groups, rows[sums:], series))[:sums]

    def change(pull: Float[Array, "sums"], diagonal: PerSeries) -> PerSeries:  # WC′
        rows = jnp.concatenate([pull, -sum(pull[level] for level in groups)])
        return diagonal * rows + loadings * (scores @ (loadings * rows @ scores))

    # A series with no error must still leave the system solvable.
    epsilon = jnp.finfo(values.dtype).eps
    lifted = diagonal + epsilon * diagonal.mean() + (diagonal.max() == 0)
    preconditioner = (lifted + added_up(groups, lifted[sums:], series))[:sums]
    gap = mismatch(values)
    size = largest(gap)
    pull, _ = cg(
        lambda pull: mismatch(change(pull, lifted)),
        gap / size,
        M=lambda residual: residual / preconditioner,
        tol=max(tolerance, 100 * float(epsilon)),
        maxiter=_MOST_STEPS,
    )
    return values - size * change(pull, diagonal)
