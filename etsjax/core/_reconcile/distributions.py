"""A hierarchy's joint distribution, from which its intervals and its paths both come.

A bottom series keeps its own distribution, moved to its reconciled mean. These are joined by the
correlations of their past errors, and a sum is the sum of its series. So its variance at step h is
‖Σᵢ σᵢₕ zᵢ‖², where σᵢₕ is a series' standard deviation and zᵢ its row of errors, of length 1.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from etsjax.core._model.arrays import PerSeries, Scalar, SeriesMask
from etsjax.core._reconcile.base import Base, Errors, Groups, Steps, added_up
from etsjax.core._reconcile.means import project
from etsjax.core._reconcile.weights import Covariance, covariance_of, largest, unit_rows

_TOLERANCE = 1e-3  # of the reconciled errors, which give only correlations


class Margins(NamedTuple):
    """A value y of a series' own distribution moves to `stretch` * y + `shift`."""

    mean: Steps
    stretch: Steps
    shift: Steps
    own_deviation: Steps  # once it has moved
    deviation: Steps  # for a sum, that of the sum of its series
    nonnegative: SeriesMask
    counts: SeriesMask


def reconciled_scores(method: str, groups: Groups, base: Base) -> Errors:
    """Past errors, in rows of length 1, without what reconciling mends, such as a season that
    only a sum can see. The weights have no correlations, which would fit these errors too well."""
    scores, _ = unit_rows(base.errors)
    if method == "bottom-up":
        return scores
    weights = covariance_of("variance" if method == "shrink" else method, groups, base)
    first = Covariance(weights.diagonal[:, 0], weights.loadings[:, 0], weights.scores)
    each_time = jax.vmap(partial(project, groups, first, tolerance=_TOLERANCE), 1, 1)
    errors = each_time(base.deviation[:, :1] * scores)
    # A series with no errors stays independent, and one with no weight keeps its own.
    moved = jnp.any(scores != 0, axis=1) & (first.diagonal > 0)
    return jnp.where(moved[:, None], unit_rows(errors)[0], scores)


def margins_of(
    groups: Groups, base: Base, mean: Steps, scores: Errors, counts: SeriesMask
) -> Margins:
    """About the reconciled `mean`."""
    bottom = groups.shape[1]
    # Scaling keeps a slow mover's zeros, which a shift would not.
    positive = base.nonnegative[:, None] & (base.mean > 0)
    stretch = jnp.where(positive, mean / jnp.where(positive, base.mean, 1), ~base.closed)
    shift = jnp.where(positive, 0, mean - base.mean)
    own = stretch * base.deviation
    size = largest(own)
    scores = scores[-bottom:]

    def variance(deviation: PerSeries) -> PerSeries:
        correlated = added_up(groups, deviation[:, None] * scores, len(mean))
        independent = jnp.where(jnp.any(scores != 0, axis=1), 0, deviation**2)
        return jnp.sum(correlated**2, axis=1) + added_up(groups, independent, len(mean))

    deviation = size * jnp.sqrt(lax.map(variance, own[-bottom:].T / size).T)
    deviation = deviation.at[-bottom:].set(own[-bottom:])
    return Margins(mean, stretch, shift, own, deviation, base.nonnegative, counts)


def quantile(margins: Margins, own: Steps, probability: Scalar) -> Steps:
    """From each series' `own` quantile. A sum keeps its own shape as far as that had the right
    width, and is normal for the rest."""
    wider = margins.own_deviation > margins.deviation
    kept = jnp.where(wider, margins.deviation / jnp.where(wider, margins.own_deviation, 1), 1) ** 2
    normal = (margins.deviation - kept * margins.own_deviation) * ndtri(probability)
    found = kept * (margins.stretch * own + margins.shift) + (1 - kept) * margins.mean + normal
    return _allowed(margins, found, 0.5)


def path(groups: Groups, margins: Margins, own: Steps, uniform: Steps) -> Steps:
    """From each series' `own` path. Counts are rounded at random, which keeps their mean."""
    found = _allowed(margins, margins.stretch * own + margins.shift, uniform)
    return added_up(groups, found[-groups.shape[1] :], len(found))


def _allowed(margins: Margins, values: Steps, rounding: Float[Array, "..."] | float) -> Steps:
    values = jnp.where(margins.counts[:, None], jnp.floor(values + rounding), values)
    return jnp.where(margins.nonnegative[:, None], values.clip(0), values)
