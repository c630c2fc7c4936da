"""The distribution of a forecast: its moments, and its value at any probability."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float

from etsjax.core._model.arrays import Horizon, Values
from etsjax.core._predict.shapes import Shape

SCORES = np.linspace(-3.5, 3.5, 71)  # the normal scores at which simulated quantiles are kept


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Forecast:
    """The distribution of each future step. It unpacks as `mean, variance, point`.

    It is normal, unless `shape`, `skewness` or `simulated` says otherwise.
    """

    mean: Float[Array, "h *series"]
    variance: Float[Array, "h *series"]
    # The path without errors, which is the mean of a linear model.
    point: Float[Array, "h *series"] | None = None
    shape: Shape | None = None  # the default's, and that of the other error families
    skewness: Float[Array, "h *series"] | None = None  # of a shifted lognormal
    # The quantile at each of `SCORES`.
    simulated: tuple[Float[Array, "h *series"], ...] | None = None
    # Where a single model is cut off, and its uncut mean.
    limits: tuple[Float[Array, "h *series"], ...] | None = None

    def __iter__(self) -> Iterator[Float[Array, "h *series"] | None]:
        return iter((self.mean, self.variance, self.point))

    def quantile(self, q: Float[ArrayLike, "*q"]) -> Float[Array, "..."]:
        """The value that each step stays below with probability `q`. It has derivatives.

        Args:
            q: A probability, or an array of them, whose axes go first in the result.

        Returns:
            Quantiles of shape `(*q.shape, h)`.

        Example:
            >>> Forecast(mean=jnp.zeros(1), variance=jnp.ones(1)).quantile(0.5).tolist()
            [0.0]
        """
        if not isinstance(q, jax.core.Tracer) and not np.all((np.array(q) > 0) & (np.array(q) < 1)):
            raise ValueError(f"a probability must lie between 0 and 1, not {q!r}")
        score = ndtri(jnp.asarray(q, self.mean.dtype))
        return self.at_score(score.reshape(*score.shape, *[1] * self.mean.ndim))

    def within(self, low: float | None, high: float | None) -> "Forecast":
        """With the mean, the point and the quantiles cut off at these limits."""
        if low is None and high is None:
            return self
        ends = (-jnp.inf if low is None else low, jnp.inf if high is None else high)
        limits = tuple(jnp.full_like(self.mean, end) for end in ends)
        mean, point = jax.tree.map(lambda part: jnp.clip(part, low, high), (self.mean, self.point))
        return replace(self, mean=mean, point=point, limits=(*limits, self.mean))

    def at_score(self, score: Values) -> Values:
        """The quantile that a standard normal has at `score`."""
        if self.limits is not None:
            low, high, mean = self.limits
            return replace(self, mean=mean, limits=None).at_score(score).clip(low, high)
        if self.shape is not None:
            return self.shape.at_score(score)
        scale = jnp.sqrt(self.variance)
        if self.skewness is not None:
            return self.mean + scale * _skewed(score, self.skewness)
        if self.simulated is None:
            return self.mean + scale * score
        inside = jnp.clip(score, SCORES[0], SCORES[-1])
        place = (inside - SCORES[0].item()) / (SCORES[1] - SCORES[0]).item()
        below = jnp.floor(place).clip(0, len(SCORES) - 2).astype(int)
        shape = jnp.broadcast_shapes(place.shape, self.mean.shape)
        grid = jnp.broadcast_to(jnp.stack(self.simulated, axis=-1), (*shape, len(SCORES)))
        pair = jnp.broadcast_to(below[..., None] + np.arange(2), (*shape, 2))
        low, high = jnp.moveaxis(jnp.take_along_axis(grid, pair, axis=-1), -1, 0)
        # Past the paths, it goes on as a normal tail does.
        return low + (place - below) * (high - low) + scale * (score - inside)


def _skewed(score: Values, skewness: Horizon) -> Values:
    """A shifted lognormal of mean 0 and variance 1."""
    # A lognormal whose deviation is c times its mean has the skewness c³ + 3c.
    c = 2 * jnp.sinh(jnp.arcsinh(jnp.maximum(skewness, 1e-15) / 2) / 3)
    variance = jnp.log1p(c**2)
    return jnp.expm1(jnp.sqrt(variance) * score - variance / 2) / c
