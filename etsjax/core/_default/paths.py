"""How the default's steps depend on each other: a Gaussian copula with a lasting part.

    Zₕ = √ρₕ·Wₕ + √(1 − ρₕ)·Eₕ

E is white noise. W is an Ornstein-Uhlenbeck process in the log of the lead, so its correlation
between the leads i < j is (i/j)^κ, which at κ = ½ is a random walk's. The gate gives ρ and κ.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from etsjax.core._default.distribution import Piecewise
from etsjax.core._effects.profiles import Steps
from etsjax.core._model.arrays import Paths, SeriesAhead
from etsjax.core._solve.xla import materialised


class Dependence(NamedTuple):
    lasting: SeriesAhead  # ρ
    turnover: SeriesAhead  # κ


class Future(NamedTuple):
    """The joint distribution of the steps."""

    distribution: Piecewise
    dependence: Dependence
    ahead: Steps

    def paths(self, shocks: Paths, uniform: Paths) -> Paths:
        """From independent normal `shocks`. Counts are rounded by the `uniform` draws."""
        scores = correlated(self.dependence, self.ahead, shocks)
        return jax.vmap(self.distribution.drawn, 1, 1)(scores, uniform)

    def sums(
        self,
        steps: Int[Array, "series"],
        shocks: Float[Array, "steps paths"],
        uniform: Float[Array, "steps paths"],
    ) -> Float[Array, "paths series"]:
        """Over each series' first `steps`, in the precision of the draws, which they all share."""
        knots, floor, ceiling, counts = self.distribution
        wanted = jnp.arange(len(shocks))[:, None] < steps
        # A power of two keeps amounts of any size in range, and rounds nothing.
        size = jnp.where(wanted, jnp.abs(knots.median) + knots.slopes.max(axis=0), 0).max(axis=0)
        unit = jnp.ldexp(jnp.ones_like(size), jnp.where(counts[0], 0, jnp.frexp(size)[1]))
        scaled = Piecewise(knots.scaled(1 / unit), floor / unit, ceiling / unit, counts)

        def across_paths(part: Array) -> Array:  # the paths go last, where they fill the vectors
            return (part.astype(shocks.dtype) if part.dtype.kind == "f" else part)[..., None]

        own = materialised(jax.tree.map(across_paths, self._replace(distribution=scaled)))
        scores = correlated(own.dependence, own.ahead, shocks[:, None])
        values = own.distribution.drawn(scores, uniform[:, None])
        return unit * jnp.where(wanted[..., None], values, 0).sum(axis=0).T


def correlated(dependence: Dependence, ahead: Steps, shocks: Paths) -> Paths:
    """Standard normal scores, from independent ones. This is the innovations form of the Kalman
    filter for W, so a step needs only one shock."""
    log_lead = jnp.log(ahead.clip(1).astype(dependence.lasting.dtype))
    kept = jnp.exp(-dependence.turnover * jnp.diff(log_lead, axis=0, prepend=log_lead[:1]))

    def advance(carry: Any, step: Any) -> tuple[Any, Any]:
        expected, explained = carry  # W's mean given the scores so far, and that mean's variance
        kept, lasting, shock = step
        expected *= kept
        explained *= kept**2
        loading = jnp.sqrt(lasting + 1e-12)
        deviation = jnp.sqrt((1 - lasting * explained).clip(1e-8))
        gain = loading * (1 - explained) / deviation
        score = loading * expected + deviation * shock
        return (expected + gain * shock, explained + gain**2), score

    start = jnp.zeros_like(shocks[0] * kept[0]), jnp.zeros_like(kept[0])
    return lax.scan(advance, start, (kept, dependence.lasting, shocks))[1]
