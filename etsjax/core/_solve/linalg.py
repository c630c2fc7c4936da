"""Linear algebra for small matrices, without LAPACK.

On a CPU, a batch of LAPACK calls waits for XLA's own threads from inside one of them, so two
batches that run at once can wait for each other for ever.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._model.arrays import Index, Matrix, Vector, row, time_axis

Matrices: TypeAlias = Float[Array, "axes axes *lanes"]


@jax.custom_jvp
def inverse(matrix: Matrices) -> Matrices:
    """Of a positive definite matrix with any trailing lane axes, by Gauss-Jordan elimination."""
    index = time_axis(len(matrix), matrix.ndim - 1)

    def eliminate(pivot: Index, matrix: Matrices) -> Matrices:
        own, column = index == pivot, lax.dynamic_index_in_dim(matrix, pivot, axis=1)
        scaled = jnp.where(own, 1, row(matrix, pivot)) / row(column, pivot)
        return jnp.where(own[:, None], scaled, jnp.where(own, 0, matrix) - column * scaled)

    return lax.fori_loop(0, len(matrix), eliminate, matrix)


@inverse.defjvp
def _inverse_jvp(primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple[Matrices, Matrices]:
    result = inverse(*primals)
    chain = "ij...,jk...,kl...->il..."
    return result, -jnp.einsum(chain, result, *tangents, result, precision="highest")


@jax.default_matmul_precision("highest")
def orthonormalised(rows: Matrix) -> tuple[Matrix, Matrix]:
    """`basis = mixture @ rows`, by Gram-Schmidt. A row that adds no direction is 0 in both.

    The basis has the shape of `rows`, and the mixture is square.
    """
    count, size = rows.shape
    rounding = (100 * jnp.finfo(rows.dtype).eps) ** 2

    def extend(found: Matrix, given: tuple[Vector, Vector]) -> tuple[Matrix, None]:
        rest = jnp.concatenate(given)
        for _ in range(2):  # the second pass removes what rounding left of the first
            rest -= (found[:, :size] @ rest[:size]) @ found
        square = jnp.sum(rest[:size] ** 2)
        new = square > rounding * jnp.sum(given[0] ** 2)
        rest = jnp.where(new, rest, 0) * lax.rsqrt(jnp.where(new, square, 1))
        return found + given[1][:, None] * rest, None

    none = jnp.zeros((count, size + count), rows.dtype)
    found = lax.scan(extend, none, (rows, jnp.eye(count, dtype=rows.dtype)))[0]
    return found[:, :size], found[:, size:]
