"""The region that smoothing parameters are searched in, as a map from the unit cube."""

import math
from numbers import Real
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from etsjax.core._model.admissibility import beta_ceiling
from etsjax.core._model.types import Array, Form, Smoothing, choose, label

Limit = float | tuple[float, float] | None  # fixed, bounded, or free within the usual bounds

EDGE = 1e-4
USUAL = Smoothing((EDGE, 1 - EDGE), (EDGE, 1 - EDGE), (EDGE, 1 - EDGE), (0.8, 0.98))
INSIDE = 1 - 1e-5  # of the largest admissible beta, which is itself not admissible


class Bounds(NamedTuple):
    low: Smoothing
    high: Smoothing


def make_bounds(limits: Smoothing) -> Bounds:
    """Check a `Limit` for each parameter, and narrow alpha so that β ≤ α ≤ 1 − γ can hold."""
    pairs = [_pair(*each) for each in zip(Smoothing._fields, limits, USUAL, strict=True)]
    low, high = (Smoothing(*side) for side in zip(*pairs, strict=True))
    if low.phi <= 0 or high.phi > 1:
        raise ValueError(f"phi must be above 0 and at most 1, not {limits.phi!r}")
    least = -math.inf if limits.beta is None else low.beta
    most = math.inf if limits.gamma is None else 1 - low.gamma
    if low.alpha < high.alpha:
        floor, ceiling = (0, 1) if limits.alpha is None else (low.alpha, high.alpha)
        if max(floor, least) > min(ceiling, most) + 1e-12:
            raise ValueError(
                f"no alpha from {floor} to {ceiling} has beta <= alpha <= 1 - gamma, with "
                f"beta={limits.beta!r} and gamma={limits.gamma!r}; fix alpha too, or widen them"
            )
        low = low._replace(alpha=float(np.clip(low.alpha, least, most)))
        high = high._replace(alpha=float(np.clip(high.alpha, least, most)))
    elif isinstance(limits.beta, tuple) and low.alpha < least < high.beta:
        raise ValueError(f"beta={limits.beta!r} leaves no value at or below alpha={low.alpha}")
    elif isinstance(limits.gamma, tuple) and low.gamma < high.gamma and most < low.alpha - 1e-12:
        raise ValueError(f"gamma={limits.gamma!r} leaves no value at or below 1 - alpha")
    return Bounds(low, high)


def parameters_of(code: str) -> Smoothing:
    """Which smoothing parameters a model has."""
    return Smoothing(True, code[1] != "N", code[-1] != "N", "d" in code)


def check_limits_apply(code: str, limits: Smoothing) -> None:
    for name, has, limit in zip(Smoothing._fields, parameters_of(code), limits, strict=True):
        if limit is not None and not has:
            raise ValueError(f"{label(code)} has no {name}")


def _pair(name: str, limit: Limit, usual: tuple[float, float]) -> tuple[float, float]:
    if limit is None:
        return usual
    pair = limit if isinstance(limit, tuple) else (limit, limit)
    numbers = all(isinstance(x, Real) and not isinstance(x, bool) for x in pair)
    if len(pair) != 2 or not numbers or not np.isfinite(pair).all() or pair[0] > pair[1]:
        raise ValueError(f"{name} must be a number or a (low, high) pair, not {limit!r}")
    if pair[0] < pair[1] and (pair[0] < 0 or pair[1] > 1):
        raise ValueError(f"the bounds of {name} must lie between 0 and 1, not {limit!r}")
    return float(pair[0]), float(pair[1])


def free_parameters(form: Form, seasonal: Array, bounds: Bounds) -> Smoothing:
    """Which smoothing parameters are estimated."""
    used = (True, form.trended, seasonal, form.damped)
    return Smoothing(*(u & (low < high) for u, low, high in zip(used, *bounds, strict=True)))


def from_shares(
    form: Form, period: int, bounds: Bounds, shares: Smoothing, classical: bool = False
) -> tuple[Smoothing, Array]:
    """The parameters that lie these shares of the way through their ranges.

    The ranges of beta and gamma depend on the others: β ≤ α, γ ≤ 1 − α, and admissible. Also
    returns how far beta is beyond that, which only a fixed beta or a raised lower bound can be.
    With `classical`, the bounds are on β* and γ*, and admissibility is not asked for.
    """
    low, high = bounds
    alpha, beta, gamma, phi = (a + s * (b - a) for a, b, s in zip(low, high, shares, strict=True))
    phi = choose(form.damped, phi, jnp.ones_like(phi))
    if classical:
        beta = choose(form.trended, alpha * beta, 0 * beta)
        return Smoothing(alpha, beta, (1 - alpha) * gamma * (period > 1), phi), 0 * alpha
    free = free_parameters(form, period > 1, bounds)
    if period > 1:
        gamma = jnp.where(
            free.gamma, _within(low.gamma, high.gamma, 1 - alpha, shares.gamma), gamma
        )
    else:
        gamma = 0 * gamma
    if form.trended is False:
        return Smoothing(alpha, 0 * beta, gamma, phi), 0 * alpha
    ceiling = INSIDE * beta_ceiling(alpha, jnp.maximum(gamma, 0), phi, period)
    ranged = _within(low.beta, high.beta, jnp.minimum(alpha, ceiling), shares.beta)
    # The usual lower bound yields to the ceiling, which falls below it at long periods.
    ranged = jnp.where(low.beta > EDGE, jnp.maximum(ranged, low.beta), ranged)
    beta = choose(form.trended, jnp.where(free.beta, ranged, beta), 0 * beta)
    searched = form.trended & (free.alpha | free.beta | free.gamma | free.phi)
    excess = jnp.where(searched & (beta > ceiling), beta - ceiling, 0)
    return Smoothing(alpha, beta, gamma, phi), excess


def _within(low: Array, high: Array, ceiling: Array, share: Array) -> Array:
    high = jnp.minimum(high, jnp.maximum(ceiling, 0))
    low = jnp.minimum(low, high)
    return low + share * (high - low)
