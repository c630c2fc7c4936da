"""How the default's steps depend on each other: a Gaussian copula with a lasting part.

    Zₕ = √ρₕ·Wₕ + √(1 − ρₕ)·Eₕ

E is white noise. W is an Ornstein-Uhlenbeck process in the log of the lead, so its correlation
between the leads i < j is (i/j)^κ, which at κ = ½ is a random walk's. The gate gives ρ and κ.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from etsjax.core._effects.profiles import Steps
from etsjax.core._model.arrays import Paths, SeriesAhead


class Dependence(NamedTuple):
    lasting: SeriesAhead  # ρ
    turnover: SeriesAhead  # κ


def correlated(dependence: Dependence, ahead: Steps, shocks: Paths) -> Paths:
    """Standard normal scores, from independent ones. This is the innovations form of the Kalman
    filter for W, so a step needs only one shock."""
    log_lead = jnp.log(ahead.astype(dependence.lasting.dtype))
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
