"""Special functions, with derivatives in all their arguments, which JAX's own lack."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import betaln, erfc

from etsjax.core._model.arrays import Index, Values

_DEPTH = 200  # pairs of terms in a continued fraction: enough for counts into the millions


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


@jax.custom_jvp
def incomplete_beta(a: Values, b: Values, logit: Values) -> Values:
    """The regularised Iₓ(a, b) at x = sigmoid(logit), which keeps the digits of both x and 1 − x.

    It is the continued fraction of DLMF 8.17.22, taken from the end where that converges quickly.
    The arguments have one shape.
    """
    return _continued_fraction(a, b, logit)


@incomplete_beta.defjvp
def _incomplete_beta_jvp(
    primals: tuple[Values, ...], tangents: tuple[Values, ...]
) -> tuple[Values, Values]:
    """Each partial derivative in forward mode, so that a gradient stores none of the terms."""

    def along(axis: Values) -> Values:
        direction = tuple(jnp.full_like(primals[0], entry) for entry in axis)
        return jax.jvp(_continued_fraction, primals, direction)[1]

    slopes = jax.vmap(along)(jnp.eye(3, dtype=primals[0].dtype))
    return incomplete_beta(*primals), jnp.sum(slopes * jnp.stack(tangents), axis=0)


def _continued_fraction(a: Values, b: Values, logit: Values) -> Values:
    mirrored = logit > jnp.log((a + 1) / (b + 1))  # Iₓ(a, b) = 1 − I₁₋ₓ(b, a)
    a, b = jnp.where(mirrored, b, a), jnp.where(mirrored, a, b)
    logit = jnp.where(mirrored, -logit, logit)
    x = jax.nn.sigmoid(logit)

    def enclose(i: Index, rest: Values) -> Values:
        m = _DEPTH - 1 - i
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        return 1 + odd / (1 + even / rest)

    fraction = lax.fori_loop(0, _DEPTH, enclose, jnp.ones_like(x))
    log_front = a * jax.nn.log_sigmoid(logit) + b * jax.nn.log_sigmoid(-logit) - betaln(a, b)
    value = jnp.exp(log_front) / (a * fraction)
    return jnp.where(mirrored, 1 - value, value)
