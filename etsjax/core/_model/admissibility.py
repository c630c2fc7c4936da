"""Admissibility: whether the distant past's weight in a forecast dies away.

With ψ(B) = 1 + αB/(1 − B) + βφB/((1 − B)(1 − φB)) + γBᵐ/(1 − Bᵐ), a model is admissible when ψ
has no zero on or inside the unit circle. Multiplicative models are judged by their linear twins.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from etsjax.core._model.arrays import Index, Lanes
from etsjax.core._model.names import Model
from etsjax.core._model.types import Smoothing


def is_admissible(model: Model, smoothing: Smoothing) -> Bool[Array, ""]:
    """The Schur-Cohn test on the numerator of ψ, which holds for any parameters."""
    alpha, beta, gamma, phi = smoothing
    period = model.cycle
    damping = jnp.stack([1.0, -phi]) if model.form.trended else jnp.ones(1)
    seasonal_sum = jnp.ones(period)  # (1 − Bᵐ)/(1 − B)
    plain = jnp.convolve(jnp.stack([1.0, alpha - 1]), seasonal_sum).at[period].add(gamma)
    polynomial = jnp.convolve(plain, damping).at[1 : period + 1].add(beta * phi)
    index = jnp.arange(len(polynomial))

    def lower_degree(
        polynomial: Float[Array, "degree"], degree: Index
    ) -> tuple[Float[Array, "degree"], Bool[Array, ""]]:
        reflection = polynomial[degree] / polynomial[0]
        inside = jnp.abs(reflection) < 1
        mirrored = jnp.where(index <= degree, polynomial[degree - index], 0)
        polynomial -= jnp.where(inside, reflection, 0) * mirrored
        return polynomial / polynomial[0], inside

    return lax.scan(lower_degree, polynomial, index[:0:-1])[1].all()


def beta_ceiling(alpha: Lanes, gamma: Lanes, phi: Lanes, period: int) -> Lanes:
    """The β at which a zero of ψ first reaches the unit circle, for α, γ ≥ 0 and α + γ < 2.

    This makes the edge of admissibility an ordinary bound. At B = exp(iω), with
    c = 1 − (α + γ)/2, the imaginary part of ψ = 0 gives ω and the real part gives β:

        (α + 2c(1 − φ)/(1 + φ)) cot(ω/2) + γ cot(mω/2) = 0
        β = 2c(1 + φ² − 2φ cos ω) / (φ(1 + φ))
    """
    c = 1 - (alpha + gamma) / 2
    one_less_cosine: Lanes | float = 2.0  # ω = π
    if period > 1:
        ratio = gamma / jnp.maximum(alpha + 2 * c * (1 - phi) / (1 + phi), 1e-9)
        if period == 2:
            one_less_cosine = (ratio + 2) / (ratio + 1)
        else:
            squared = _half_angle_tangent(ratio, period) ** 2
            one_less_cosine = 2 * squared / (1 + squared)
    return 2 * c * ((1 - phi) ** 2 + 2 * phi * one_less_cosine) / (phi * (1 + phi))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _half_angle_tangent(ratio: Lanes, period: int) -> Lanes:
    """t = tan(ω/2) at the lowest root. With mω/2 = π − δ, Newton solves δ = arctan(ratio·t)."""
    rough = ratio * (2.8 / period)
    delta = jnp.pi / 2 * rough / (rough + 1)
    for _ in range(2 if period > 4 else 4):
        t = jnp.tan((jnp.pi - delta) / period)
        slope = 1 + ratio * (1 + t * t) / (period * (1 + (ratio * t) ** 2))
        delta -= (delta - jnp.arctan(ratio * t)) / slope
    return jnp.tan((jnp.pi - delta) / period)


@_half_angle_tangent.defjvp
def _tangent_jvp(period: int, primals: tuple[Lanes], tangents: tuple[Lanes]) -> tuple[Lanes, Lanes]:
    (ratio,) = primals
    t = _half_angle_tangent(ratio, period)
    return t, -tangents[0] * (t / (period * (1 + (ratio * t) ** 2) / (1 + t * t) + ratio))
