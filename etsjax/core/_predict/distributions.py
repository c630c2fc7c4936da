"""The distribution of a forecast: its moments, and its value at any probability."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, ndtri

from etsjax.core._model.arrays import Array

SCORES = np.linspace(-3.5, 3.5, 71)  # the normal scores at which simulated quantiles are kept


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Forecast:
    """The distribution of each future step. It unpacks as `mean, variance, point`.

    It is normal, unless one of the last three fields says otherwise.
    """

    mean: Array
    variance: Array
    point: Array = None  # the path without errors, which is the mean of a linear model
    dof: Array = None  # of Student's t
    skewness: Array = None  # of a shifted lognormal
    simulated: tuple[Array, ...] | None = None  # the quantile at each of `SCORES`

    def __iter__(self) -> Iterator[Array]:
        return iter((self.mean, self.variance, self.point))

    def quantile(self, q: Array) -> Array:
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

    def at_score(self, score: Array) -> Array:
        """The quantile that a standard normal has at `score`."""
        scale = jnp.sqrt(self.variance)
        if self.dof is not None:
            return self.mean + scale * jnp.sqrt(1 - 2 / self.dof) * student(score, self.dof)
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


def student(score: Array, dof: Array) -> Array:
    """Student's t at the probability of a normal score, for more than 2 degrees of freedom.

    These are the two expansions of Hill (1970), Algorithm 396, for the centre and for the tail.
    They are right to five digits or more, and have derivatives in both arguments.
    """
    a = 1 / (dof - 0.5)
    b = 48 / a**2
    c = ((20700 * a / b - 98) * a - 16) * a + 96.36
    d = ((94.5 / (b + c) - 3) / b + 1) * jnp.sqrt(a * math.pi / 2) * dof
    x, square = -jnp.abs(score), score**2
    tails = jnp.maximum(erfc(-x / math.sqrt(2)), jnp.finfo(score.dtype).tiny)
    y = jnp.exp(2 / dof * jnp.log(d * tails))
    central = y > 0.05 + a

    c = c + jnp.where(dof < 5, 0.3 * (dof - 4.5) * (x + 0.6), 0)
    c = (((0.05 * d * x - 5) * x - 7) * x - 2) * x + b + c
    factor = ((((0.4 * square + 6.3) * square + 36) * square + 94.5) / c - square - 3) / b + 1
    exponent = jnp.where(central, a * factor**2 * square, 1) + 1e-12
    centre = score * factor * jnp.sqrt(a * jnp.expm1(exponent) / exponent)

    y = jnp.where(central, 0.05, y)
    far = 1 / (((dof + 6) / (dof * y) - 0.089 * d - 0.822) * (dof + 2) * 3) + 0.5 / (dof + 4)
    tail = jnp.sqrt(jnp.abs((far * y - 1) * (dof + 1) / (dof + 2) + 1 / y))
    return jnp.sqrt(dof) * jnp.where(central, centre, jnp.sign(score) * tail)


def _skewed(score: Array, skewness: Array) -> Array:
    """A shifted lognormal of mean 0 and variance 1."""
    # A lognormal whose deviation is c times its mean has the skewness c³ + 3c.
    c = 2 * jnp.sinh(jnp.arcsinh(jnp.maximum(skewness, 1e-15) / 2) / 3)
    variance = jnp.log1p(c**2)
    return jnp.expm1(jnp.sqrt(variance) * score - variance / 2) / c
