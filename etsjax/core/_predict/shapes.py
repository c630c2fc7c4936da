"""The distribution of a value that may be zero, a count, skewed, capped, or about to shift."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erfc, ndtri
from jaxtyping import Array, Bool, Float

from etsjax.core._model.arrays import Horizon, Paths, Values
from etsjax.core._settings import FARTHEST_TAIL, SHIFT_CHANCE, TAIL_KNEE
from etsjax.core._solve.xla import materialised

NORMAL_DOF = 1e12  # at which t is normal

_NODES = np.linspace(-4.8, 4.8, 17)  # normal scores, for moments by the trapezoid rule
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_TABLE = np.linspace(1e-3, 6, 97)  # normal scores, between which paths read t off a line
_LARGEST_EXACT = 60.0  # a count's mean, above which its quantiles are a gamma's


class Shape(NamedTuple):
    """Arrays of one shape, with a value for each step."""

    centre: Horizon  # of an amount, or a count's mean
    scale: Horizon  # a share of the centre if it is skewed
    dof: Horizon  # of Student's t
    skewed: Horizon  # whether it is the amount's square root that is t, and not the amount
    chance: Horizon  # that the value is not zero
    dispersion: Horizon  # a count's variance over its mean; 0 for an amount
    shift: Horizon  # where the series is if its last value was a shift: ± a distance or a share
    ceiling: Horizon
    whole: Horizon

    @classmethod
    def of(cls, centre: Horizon, **parts: Horizon | float) -> "Shape":
        usual = {
            "scale": 0,
            "dof": NORMAL_DOF,
            "skewed": 0,
            "chance": 1,
            "dispersion": 0,
            "shift": 0,
        }
        parts = usual | {"ceiling": jnp.inf, "whole": 0} | parts
        return cls(centre, **{name: jnp.zeros_like(centre) + part for name, part in parts.items()})

    def at_score(self, score: Values) -> Values:
        """The quantile that a standard normal has at `score`."""
        above, sure = _upper_tail(score), ~(self.chance < 1)

        def with_zeros() -> Values:
            share = above / jnp.maximum(self.chance, 1e-30)
            sold = sure | (share < 1)
            within = jnp.where(sure, score, -ndtri(jnp.where(sure | ~sold, 0.5, share)))
            return jnp.where(sold, student(within, self.dof), -jnp.inf)

        def without() -> Values:  # far quicker where steps share their degrees of freedom
            return materialised(student(score, self.dof)) + jnp.zeros_like(self.chance)

        t = lax.cond(sure.all(), without, with_zeros)
        value, shifted = self._from_t(jnp.where(t > -jnp.inf, t, 0)), self.shifted()
        high = (self.shift > 0) & (above < SHIFT_CHANCE)
        low = (self.shift < 0) & (1 - above < SHIFT_CHANCE)
        value = jnp.select(
            [high, low], [jnp.maximum(value, shifted), jnp.minimum(value, shifted)], value
        )
        return self._finished(value * (t != -jnp.inf), score)

    def drawn(self, size: Paths, rate: Paths, shifts: Float[Array, "paths series"]) -> Paths:
        """Paths, from normal scores for the amount, the sale or count, and the shift."""
        scores = jnp.asarray(_TABLE, size.dtype)[:, None]
        ratios = materialised(student(scores, self.dof[0]) / scores)[None]
        place = ((jnp.abs(size) - scores[0]) / (scores[1] - scores[0])).clip(0, len(scores) - 1)
        below = jnp.minimum(place.astype(jnp.int32), len(scores) - 2)
        low, high = (
            jnp.take_along_axis(ratios, below + i, axis=1, mode="promise_in_bounds") for i in (0, 1)
        )
        value = self._from_t(size * (low + (place - below) * (high - low)))
        shifted = (self.shift != 0) & materialised(shifts > -ndtri(SHIFT_CHANCE))
        value = jnp.where(shifted, materialised(self.shifted()), value)
        return self._finished(
            value * (rate > materialised(-ndtri(lax.stop_gradient(self.chance).clip(0, 1)))), rate
        )

    def shifted(self) -> Horizon:
        """The far side of the interval about a shifted level."""
        edge = self._from_t(2 * jnp.sign(self.shift))
        return jnp.where(self.skewed > 0, edge * (1 + self.shift), edge + self.shift)

    def with_mean(self, mean: Horizon) -> "Shape":
        """With the centre that gives an amount this mean."""
        return self._replace(centre=mean / self.skew())

    def skew(self) -> Horizon:
        """An amount's mean over its centre."""
        ones = self._replace(centre=jnp.ones_like(self.centre))
        return jnp.where(self.skewed > 0, _integral(ones._nodes()), 1)

    def moments(self, mean: Horizon) -> tuple[Horizon, Horizon]:
        """Of the whole distribution, given the amount's or the count's own mean."""
        values, counted = self._nodes(), self.dispersion > 0
        values = jnp.where(
            counted, _gamma(self.centre, self.dispersion, _like(_NODES, mean)), values
        )
        capped = jnp.minimum(values, self.ceiling)
        mean = jnp.minimum(mean - _integral(values - capped), self.ceiling)
        variance = _integral((capped - _integral(capped)) ** 2)
        plain = (self.skewed == 0) & (self.ceiling == jnp.inf)
        variance = jnp.where(plain, self.scale**2 * self.dof / (self.dof - 2), variance)
        variance = jnp.where(counted & plain, self.dispersion * self.centre, variance)
        jump = jnp.where(self.shift != 0, jnp.minimum(self.shifted(), self.ceiling) - mean, 0)
        mean, variance = mean + SHIFT_CHANCE * jump, variance + SHIFT_CHANCE * jump**2
        mean = jnp.where((self.whole > 0) & ~counted & (variance < 1e-12), jnp.round(mean), mean)
        return self.chance * mean, self.chance * (variance + (1 - self.chance) * mean**2)

    def _nodes(self) -> Float[Array, "nodes horizon *lanes"]:
        # Steps share their degrees of freedom, and the t quantile is slow.
        return self._from_t(materialised(student(_like(_NODES, self.centre), self.dof[:1])))

    def _from_t(self, t: Values) -> Values:
        base = 1 + self.skewed * self.scale / 2 * jnp.minimum(t, FARTHEST_TAIL)
        root = jnp.where(
            base > TAIL_KNEE, base, TAIL_KNEE**2 / (2 * TAIL_KNEE - jnp.minimum(base, TAIL_KNEE))
        )
        return jnp.where(self.skewed > 0, self.centre * root**2, self.centre + self.scale * t)

    def _finished(self, value: Values, score: Values) -> Values:
        counted = self.dispersion > 0
        parts = lax.stop_gradient((self.centre * counted, self.dispersion, score))
        count = lax.cond(counted.any(), _count, lambda *_: jnp.zeros_like(value), *parts)
        count *= self.chance > 0
        value = jnp.where(counted, count, jnp.where(self.whole > 0, jnp.round(value), value))
        return jnp.minimum(value, jnp.where(self.whole > 0, jnp.floor(self.ceiling), self.ceiling))


def softly_positive(value: Values, knee: Values) -> Values:
    """The value itself above the knee, and below it a smooth decay towards zero."""
    knee = jnp.maximum(knee, jnp.finfo(value.dtype).tiny ** 0.25)
    return jnp.where(value > knee, value, knee * jnp.exp(jnp.clip(value / knee - 1, -50, 0)))


def _like(nodes: np.ndarray, array: Float[Array, "*shape"]) -> Float[Array, "nodes *shape"]:
    return jnp.asarray(nodes, array.dtype).reshape(-1, *[1] * array.ndim)


def _integral(values: Float[Array, "nodes *shape"]) -> Float[Array, "*shape"]:
    return jnp.tensordot(jnp.asarray(_WEIGHTS, values.dtype), values, 1, precision="highest")


def _upper_tail(score: Values) -> Values:
    return erfc(score / math.sqrt(2)) / 2


def _gamma(mean: Horizon, dispersion: Horizon, score: Values) -> Values:
    """Wilson and Hilferty's quantile of the gamma with a count's mean and variance."""
    ninth = jnp.maximum(dispersion, 1) / (9 * jnp.maximum(mean, 1e-9))
    return mean * jnp.maximum(1 - ninth + score * jnp.sqrt(ninth), 0) ** 3


def _count(mean: Horizon, dispersion: Horizon, score: Values) -> Values:
    """A negative binomial's quantile, by adding up its probabilities from zero."""
    large, extra = mean > _LARGEST_EXACT, jnp.maximum(dispersion - 1, 1e-4)
    size, odds = jnp.where(large, 0, jnp.nan_to_num(mean)) / extra, extra / (1 + extra)
    wanted = jnp.minimum(_upper_tail(-score), 1 - 100 * jnp.finfo(mean.dtype).eps)

    def going(carry: tuple[Values, ...]) -> Bool[Array, ""]:
        k, mass, below, _ = carry
        return jnp.any((below < wanted) & ((mass > 1e-15) | (k < mean)))

    def advance(carry: tuple[Values, ...]) -> tuple[Values, ...]:
        k, mass, below, found = carry
        more = mass * odds * (k + size) / (k + 1)
        return k + 1, more, below + more, found + ((below < wanted) & ((mass > 1e-15) | (k < mean)))

    zero = jnp.exp(-size * jnp.log1p(extra))
    start: tuple[Values, ...] = jnp.zeros((), mean.dtype), zero, zero, jnp.zeros_like(zero + wanted)
    exact = lax.while_loop(going, advance, start)[-1]
    return jnp.where(large, jnp.round(_gamma(mean, dispersion, score)), exact)


def student(score: Values, dof: Values) -> Values:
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
