"""The region that smoothing parameters are searched in, as a map from the unit cube."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from etsjax.core._model.admissibility import beta_ceiling
from etsjax.core._model.arrays import Lanes
from etsjax.core._model.names import label, parameters_of
from etsjax.core._model.types import Flag, Form, Smoothing, choose

Limit = float | tuple[float, float] | None  # fixed, bounded, or free within the usual bounds

EDGE = 1e-4
_UNIT = EDGE, 1 - EDGE
USUAL: Smoothing[tuple[float, float]] = Smoothing(_UNIT, _UNIT, _UNIT, (0.8, 0.98))
INSIDE = 1 - 1e-5  # of the largest admissible beta, which is itself not admissible


class Bounds(NamedTuple):
    low: Smoothing[Lanes | float]
    high: Smoothing[Lanes | float]


def make_bounds(limits: Smoothing[Limit]) -> Bounds:
    """Check a `Limit` for each parameter, and narrow alpha so that β ≤ α ≤ 1 − γ can hold.

    A traced limit cannot be checked, and is taken as it is.
    """
    pairs = [_pair(*each) for each in zip(Smoothing._fields, limits, USUAL, strict=True)]
    low, high = (Smoothing(*side) for side in zip(*pairs, strict=True))
    least = -math.inf if limits.beta is None else low.beta
    most = math.inf if limits.gamma is None else 1 - low.gamma
    traced = any(isinstance(limit, jax.core.Tracer) for limit in (*low, *high))
    if not traced:
        _check_room(limits, Bounds(low, high), least, most)

    def narrowed(alpha: Lanes | float) -> Lanes | float:
        inside = (jnp if traced else np).clip(alpha, least, most)
        return choose(low.alpha < high.alpha, inside if traced else float(inside), alpha)

    return Bounds(*(side._replace(alpha=narrowed(side.alpha)) for side in (low, high)))


def _check_room(limits: Smoothing[Limit], bounds: Bounds, least: float, most: float) -> None:
    low, high = bounds
    if low.phi <= 0 or high.phi > 1:
        raise ValueError(f"phi must be above 0 and at most 1, not {limits.phi!r}")
    if low.alpha < high.alpha:
        floor, ceiling = (0, 1) if limits.alpha is None else (low.alpha, high.alpha)
        if max(floor, least) > min(ceiling, most) + 1e-12:
            raise ValueError(
                f"no alpha from {floor} to {ceiling} has beta <= alpha <= 1 - gamma, with "
                f"beta={limits.beta!r} and gamma={limits.gamma!r}; fix alpha too, or widen them"
            )
    elif isinstance(limits.beta, tuple) and low.alpha < least < high.beta:
        raise ValueError(f"beta={limits.beta!r} leaves no value at or below alpha={low.alpha}")
    elif isinstance(limits.gamma, tuple) and low.gamma < high.gamma and most < low.alpha - 1e-12:
        raise ValueError(f"gamma={limits.gamma!r} leaves no value at or below 1 - alpha")


def codes_with(codes: Sequence[str], limits: Smoothing[Limit]) -> tuple[str, ...]:
    """The models that have every parameter that is fixed or bounded."""

    def lacking(code: str) -> list[str]:
        parts = zip(Smoothing._fields, parameters_of(code), limits, strict=True)
        return [name for name, has, limit in parts if limit is not None and not has]

    if kept := tuple(code for code in codes if not lacking(code)):
        return kept
    raise ValueError(f"{label(codes[-1])} has no {lacking(codes[-1])[0]}")


def _pair(name: str, limit: Limit, usual: tuple[float, float]) -> tuple[float, float]:
    if limit is None:
        return usual
    pair = limit if isinstance(limit, tuple) else (limit, limit)
    numbers = len(pair) == 2 and all(map(_is_number, pair))
    if numbers and any(isinstance(x, jax.core.Tracer) for x in pair):
        return pair
    if not numbers or not np.isfinite(pair).all() or pair[0] > pair[1]:
        raise ValueError(f"{name} must be a number or a (low, high) pair, not {limit!r}")
    if pair[0] < pair[1] and (pair[0] < 0 or pair[1] > 1):
        raise ValueError(f"the bounds of {name} must lie between 0 and 1, not {limit!r}")
    return float(pair[0]), float(pair[1])


def _is_number(value: object) -> bool:
    if isinstance(value, jax.Array | np.ndarray):
        return value.ndim == 0 and np.dtype(value.dtype).kind in "iuf"
    return isinstance(value, Real) and not isinstance(value, bool)


def free_parameters(form: Form, seasonal: Flag, bounds: Bounds) -> Smoothing[Flag]:
    """Which smoothing parameters are estimated."""
    used = (True, form.trended, seasonal, form.damped)
    return Smoothing(*(u & (low < high) for u, low, high in zip(used, *bounds, strict=True)))


def from_shares(
    form: Form, period: int, bounds: Bounds, shares: Smoothing
) -> tuple[Smoothing, Lanes]:
    """The parameters that lie these shares of the way through their ranges.

    The ranges of beta and gamma depend on the others: β ≤ α, γ ≤ 1 − α, and admissible. Also
    returns how far beta is beyond that, which only a fixed beta or a raised lower bound can be.
    In a classical form the bounds are on β* and γ*, and admissibility is not asked for.
    """
    low, high = bounds
    alpha, beta, gamma, phi = (a + s * (b - a) for a, b, s in zip(low, high, shares, strict=True))
    phi = choose(form.damped, phi, jnp.ones_like(phi))
    if form.classical:
        beta = choose(form.trended, alpha * beta, 0 * beta)
        return Smoothing(alpha, beta, (1 - alpha) * gamma * (period > 1), phi), 0 * alpha
    free = free_parameters(form, period > 1, bounds)
    gamma = gamma_at(bounds, alpha, shares.gamma) if period > 1 else 0 * gamma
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


def gamma_at(bounds: Bounds, alpha: Lanes, share: Lanes) -> Lanes:
    low, high = bounds.low.gamma, bounds.high.gamma
    return jnp.where(low < high, _within(low, high, 1 - alpha, share), low)


def to_shares(form: Form, period: int, bounds: Bounds, smoothing: Smoothing) -> Smoothing:
    """The inverse of `from_shares`. A parameter with no room to move is halfway."""
    shares = Smoothing(*[jnp.full_like(smoothing.alpha, 0.5)] * 4)
    for name in ("alpha", "phi", "gamma", "beta"):  # each range depends on those before it
        ends = (shares._replace(**{name: jnp.full_like(shares.alpha, end)}) for end in (0, 1))
        low, high = (getattr(from_shares(form, period, bounds, end)[0], name) for end in ends)
        room = high - low > 1e-9
        share = (getattr(smoothing, name) - low) / jnp.where(room, high - low, 1)
        shares = shares._replace(**{name: jnp.where(room, share, 0.5)})
    return shares


def _within(low: Lanes | float, high: Lanes | float, ceiling: Lanes, share: Lanes) -> Lanes:
    high = jnp.minimum(high, jnp.maximum(ceiling, 0))
    low = jnp.minimum(low, high)
    return low + share * (high - low)
