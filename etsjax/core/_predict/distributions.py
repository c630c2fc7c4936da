"""The distribution of a forecast: a small class for each kind, and `Forecast`, which holds one.

A distribution's arrays have a value for each step. The argument of a method broadcasts with them.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import stats
from jax.scipy.special import betaln, ndtr, ndtri
from jaxtyping import Array, ArrayLike, Bool, Float

from etsjax.core._model.arrays import Horizon, Record, Values
from etsjax.core._model.meshes import on_any_mesh
from etsjax.core._predict.special import incomplete_beta, student

SCORES = np.linspace(-3.5, 3.5, 71)  # the normal scores at which simulated quantiles are kept
_SPACING = (SCORES[1] - SCORES[0]).item()
_EDGES = np.linspace(-5, 5, 201)  # those between which a CRPS is integrated
_GAUSS_POINTS = 0.5 - 12**-0.5, 0.5 + 12**-0.5  # as shares of an interval
_LARGEST_EXACT = 60.0  # a count's mean, above which its quantiles are a gamma's


class Distribution(Protocol):
    """A pytree with these methods. A subclass may leave out `crps`."""

    def at_score(self, score: Values) -> Values:
        """The quantile at the probability that a standard normal has at `score`."""

    def cdf(self, y: Values) -> Values: ...

    def log_prob(self, y: Values) -> Values: ...

    def crps(self, y: Values) -> Values:
        """∫ (F(x) − 1{y ≤ x})² dx, in pieces between y and some quantiles. y has an axis of steps.

        F is taken at two Gauss points of each piece, which is exact for the steps of small counts.
        """
        scores = jnp.asarray(_EDGES, y.dtype).reshape(-1, *[1] * y.ndim)
        quantiles = lax.stop_gradient(self).at_score(scores)
        end = jnp.full_like(quantiles[:1], jnp.inf)
        before = jnp.concatenate([-end, quantiles])
        after = jnp.concatenate([quantiles, end])
        edges = jnp.where(y < before, before, jnp.where(y < after, y, after))  # with y in its place
        width = jnp.diff(edges, axis=0)
        chance = self.cdf(jnp.stack([edges[:-1] + share * width for share in _GAUSS_POINTS]))
        return jnp.sum(width * (chance.mean(axis=0) - (y < edges[1:])) ** 2, axis=0)


class Warped(Distribution):
    """A rising function of a standard normal."""

    @abstractmethod
    def score_of(self, y: Values) -> tuple[Values, Values]:
        """The inverse of `at_score`, and that function's slope there."""

    def cdf(self, y: Values) -> Values:
        return ndtr(self.score_of(y)[0])

    def log_prob(self, y: Values) -> Values:
        score, slope = self.score_of(y)
        return stats.norm.logpdf(score) - jnp.log(slope)


class Normal(Record, Warped):
    mean: Horizon
    variance: Horizon

    def at_score(self, score: Values) -> Values:
        return self.mean + jnp.sqrt(self.variance) * score

    def score_of(self, y: Values) -> tuple[Values, Values]:
        return (y - self.mean) / jnp.sqrt(self.variance), jnp.sqrt(self.variance)

    def crps(self, y: Values) -> Values:
        """σ(z(2Φ(z) − 1) + 2φ(z) − 1/√π), from Gneiting and Raftery (2007)."""
        z, scale = self.score_of(y)
        return scale * (z * (2 * ndtr(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)


class StudentT(Record, Distribution):
    mean: Horizon
    scale: Horizon
    dof: Horizon

    def at_score(self, score: Values) -> Values:
        return self.mean + self.scale * student(score, self.dof)

    def cdf(self, y: Values) -> Values:
        """A tail holds Iₓ(ν/2, ½) / 2, at x = ν / (ν + t²)."""
        t = (y - self.mean) / self.scale
        t = jnp.where(t == 0, t + jnp.finfo(t.dtype).eps, t)  # where log t has no derivative
        logit = jnp.log(self.dof / t**2)
        tails = incomplete_beta(*jnp.broadcast_arrays(self.dof / 2, jnp.full_like(t, 0.5), logit))
        return jnp.where(t < 0, tails / 2, 1 - tails / 2)

    def log_prob(self, y: Values) -> Values:
        return stats.t.logpdf(y, self.dof, self.mean, self.scale)


class NegativeBinomial(Record, Distribution):
    mean: Horizon
    dispersion: Horizon  # the variance over the mean

    @property
    def odds(self) -> Horizon:
        """Of one more, held just above the Poisson's 0."""
        return jnp.maximum(self.dispersion - 1, 1e-4)

    def at_score(self, score: Values) -> Values:
        return _count_at(self, score)

    def cdf(self, y: Values) -> Values:
        count = jnp.floor(y).clip(0)
        arguments = jnp.broadcast_arrays(self.mean / self.odds, count + 1, -jnp.log(self.odds))
        return jnp.where(y < 0, 0, incomplete_beta(*arguments))

    def log_prob(self, y: Values) -> Values:
        count = jnp.floor(y).clip(0)
        size = self.mean / self.odds
        ways = -betaln(size, count + 1) - jnp.log(size + count)
        found = ways + count * jnp.log(self.odds) - (size + count) * jnp.log1p(self.odds)
        return jnp.where((y < 0) | (y > count), -jnp.inf, found)


@jax.custom_jvp
def _count_at(counts: NegativeBinomial, score: Values) -> Values:
    """A quantile, by adding up probabilities from zero, or for a large mean that of a gamma."""
    mean, odds = counts.mean, counts.odds
    large = mean > _LARGEST_EXACT
    size = jnp.where(large, 0, jnp.nan_to_num(mean)) / odds
    wanted = jnp.minimum(ndtr(score), 1 - 100 * jnp.finfo(mean.dtype).eps)

    def short(carry: tuple[Values, ...]) -> Bool[Array, "..."]:
        k, mass, below, _ = carry
        return (below < wanted) & ((mass > 1e-15) | (k < mean))

    def advance(carry: tuple[Values, ...]) -> tuple[Values, ...]:
        k, mass, below, found = carry
        more = mass * odds / (1 + odds) * (k + size) / (k + 1)
        return k + 1, more, below + more, found + short(carry)

    zero = jnp.exp(-size * jnp.log1p(odds))
    start: tuple[Values, ...] = jnp.zeros((), mean.dtype), zero, zero, jnp.zeros_like(zero + wanted)
    exact = lax.while_loop(lambda carry: short(carry).any(), advance, start)[-1]
    ninth = counts.dispersion / (9 * jnp.maximum(mean, 1e-9))  # Wilson and Hilferty (1931)
    gamma = mean * jnp.maximum(1 - ninth + score * jnp.sqrt(ninth), 0) ** 3
    return jnp.where(large | jnp.isnan(mean), jnp.round(gamma), exact)


@_count_at.defjvp
def _count_at_jvp(
    primals: tuple[NegativeBinomial, Values], tangents: tuple[NegativeBinomial, Values]
) -> tuple[Values, Values]:
    """A whole number k has no slope, so it moves by (dΦ − dF) / P(k), with F halfway up its step.

    Over draws, that gives the right gradient of any linear or quadratic function of a count, and
    for others the trapezoid rule's (compare Cong et al., 2019, "GO gradient").
    """
    count = _count_at(*primals)

    def shortfall(counts: NegativeBinomial, score: Values) -> Values:
        return ndtr(score) - counts.cdf(jnp.stack([count - 1, count])).mean(axis=0)

    mass = jnp.exp(primals[0].log_prob(count)).clip(jnp.finfo(count.dtype).eps)
    return count, jax.jvp(shortfall, primals, tangents)[1] / mass


class ShiftedLognormal(Record, Warped):
    mean: Horizon
    variance: Horizon
    skewness: Horizon

    def at_score(self, score: Values) -> Values:
        size, sigma = self._lognormal
        return self.mean + size * jnp.expm1(sigma * score - sigma**2 / 2)

    def score_of(self, y: Values) -> tuple[Values, Values]:
        size, sigma = self._lognormal
        score = jnp.log1p(((y - self.mean) / size).clip(-1)) / sigma + sigma / 2
        slope = sigma * (y - self.mean + size)
        return score, jnp.where(slope > 0, slope, 1)

    @property
    def _lognormal(self) -> tuple[Horizon, Horizon]:
        """Its mean and σ. One whose deviation is c times its mean has the skewness c³ + 3c."""
        c = 2 * jnp.sinh(jnp.arcsinh(jnp.maximum(self.skewness, 1e-15) / 2) / 3)
        return jnp.sqrt(self.variance) / c, jnp.sqrt(jnp.log1p(c**2))


class Sampled(Record, Warped):
    """Straight lines between the quantiles of some paths. Past those it goes on as a normal."""

    quantiles: tuple[Horizon, ...]  # at each of `SCORES`
    variance: Horizon

    def at_score(self, score: Values) -> Values:
        inside = jnp.clip(score, SCORES[0], SCORES[-1])
        place = (inside - SCORES[0].item()) / _SPACING
        below = jnp.floor(place).clip(0, len(SCORES) - 2).astype(int)
        low, high = self._around(below)
        return low + (place - below) * (high - low) + jnp.sqrt(self.variance) * (score - inside)

    def _around(self, below: Values) -> tuple[Values, Values]:
        """The quantiles at these places in `SCORES`, and at the next."""
        shape = jnp.broadcast_shapes(below.shape, self.variance.shape)
        grid = jnp.broadcast_to(jnp.stack(self.quantiles, axis=-1), (*shape, len(SCORES)))
        pair = jnp.broadcast_to(below[..., None] + np.arange(2), (*shape, 2))
        found = jnp.take_along_axis(grid, pair, axis=-1, mode="clip")
        return found[..., 0], found[..., 1]

    def score_of(self, y: Values) -> tuple[Values, Values]:
        passed = jnp.sum(jnp.stack(self.quantiles, axis=-1) <= y[..., None], axis=-1)
        below = (passed - 1).clip(0)
        low, high = self._around(below)
        inside = (passed > 0) & (passed < len(SCORES))
        slope = jnp.where(inside, (high - low) / _SPACING, jnp.sqrt(self.variance))
        return jnp.asarray(SCORES, y.dtype)[below] + (y - low) / slope, slope


class Censored(Record, Distribution):
    """What lies beyond a limit counts as that limit, which so has a probability of its own."""

    inner: Distribution
    low: Horizon
    high: Horizon

    def at_score(self, score: Values) -> Values:
        return self.inner.at_score(score).clip(self.low, self.high)

    def cdf(self, y: Values) -> Values:
        return jnp.select([y < self.low, y >= self.high], [0, 1], self.inner.cdf(y))

    def log_prob(self, y: Values) -> Values:
        under = self.inner.cdf(jnp.nextafter(lax.stop_gradient(y), -jnp.inf))
        ends = [y == self.low, y == self.high]
        mass = jnp.select(ends, [self.inner.cdf(y), 1 - under], 1)
        found = jnp.where(ends[0] | ends[1], jnp.log(mass), self.inner.log_prob(y))
        return jnp.where((y < self.low) | (y > self.high), -jnp.inf, found)


class Forecast(Record):
    """The distribution of each future step. It unpacks as `mean, variance, point`.

    Every method has derivatives, in its argument and in all that the forecast was made from.
    """

    mean: Float[Array, "h *series"]
    variance: Float[Array, "h *series"]
    # The path without errors, which is the mean of a linear model.
    point: Float[Array, "h *series"] | None = None
    distribution: Distribution | None = None  # None is a normal with these moments

    def __iter__(self) -> Iterator[Float[Array, "h *series"] | None]:
        return iter((self.mean, self.variance, self.point))

    @on_any_mesh
    def quantile(self, q: Float[ArrayLike, "*q"]) -> Float[Array, "..."]:
        """The value that each step stays below with probability `q`.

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

    def at_score(self, score: Values) -> Values:
        """The quantile that a standard normal has at `score`."""
        return self._distribution.at_score(score)

    @on_any_mesh
    def cdf(self, actual: Float[ArrayLike, "*more h"]) -> Float[Array, "*more h"]:
        """The probability that each step is at most `actual`.

        Args:
            actual: `(h,)`, or anything that broadcasts with that.

        Example:
            >>> Forecast(mean=jnp.zeros(1), variance=jnp.ones(1)).cdf(0.0).tolist()
            [0.5]
        """
        return self._scored(self._distribution.cdf, actual)

    @on_any_mesh
    def log_prob(self, actual: Float[ArrayLike, "*more h"]) -> Float[Array, "*more h"]:
        """The log density of each step at `actual`, or the log probability of a count or a limit.

        Args:
            actual: As in `cdf`.

        Example:
            >>> round(float(Forecast(mean=jnp.zeros(1), variance=jnp.ones(1)).log_prob(0.0)[0]), 3)
            -0.919
        """
        return self._scored(self._distribution.log_prob, actual)

    @on_any_mesh
    def crps(self, actual: Float[ArrayLike, "*more h"]) -> Float[Array, "*more h"]:
        """Each step's continuous ranked probability score, ∫ (F(x) − 1{actual ≤ x})² dx.

        Args:
            actual: As in `cdf`.

        Example:
            >>> round(float(Forecast(mean=jnp.zeros(1), variance=jnp.ones(1)).crps(0.0)[0]), 3)
            0.234
        """
        return self._scored(self._distribution.crps, actual)

    def within(self, low: float | None, high: float | None) -> "Forecast":
        """With the mean, the point and the distribution cut off at these limits."""
        if low is None and high is None:
            return self
        ends = (-jnp.inf if low is None else low, jnp.inf if high is None else high)
        censored = Censored(self._distribution, *(jnp.full_like(self.mean, end) for end in ends))
        mean, point = jax.tree.map(lambda part: jnp.clip(part, low, high), (self.mean, self.point))
        return self.replace(mean=mean, point=point, distribution=censored)

    @property
    def _distribution(self) -> Distribution:
        return Normal(self.mean, self.variance) if self.distribution is None else self.distribution

    def _scored(self, score: Callable[[Values], Values], actual: ArrayLike) -> Values:
        """NaN where a value is missing, without spoiling the gradient of the others."""
        actual = jnp.asarray(actual, self.mean.dtype)
        missing = jnp.isnan(actual)
        stand_in = lax.stop_gradient(jnp.round(self.mean))
        return jnp.where(missing, jnp.nan, score(jnp.where(missing, stand_in, actual)))
