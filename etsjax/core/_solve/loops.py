"""A loop whose length is data, which stores little and still has derivatives in both modes."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Int

from etsjax.core._model.arrays import Index, LaneInts, Tree

Advance: TypeAlias = Callable[[Tree, Index], Tree]
_MAX_PARTS = 32


def repeat(advance: Advance[Tree], carry: Tree, count: LaneInts, most: int) -> Tree:
    """`advance(carry, i)` for each `i` below each lane's `count`, at most `most`.

    A `while_loop` has no reverse mode, and a scan of `most` steps would make room for them all.
    Here the range is cut into parts, and those again. A part past `count` is skipped, and a
    gradient keeps only the carry before each of the parts that it is within.
    """
    if most == 0:
        return carry
    depth = max(1, math.ceil(math.log(most, _MAX_PARTS)))
    parts, longest = math.ceil(most ** (1 / depth) + 1e-6), _largest_of_batch(count.max())

    @jax.checkpoint
    def over(carry: Tree, steps: Int[Array, "..."]) -> tuple[Tree, None]:
        def run(carry: Tree) -> Tree:
            if steps.ndim:
                return lax.scan(over, carry, steps)[0]
            after = advance(carry, steps)
            return jax.tree.map(lambda new, old: jnp.where(steps < count, new, old), after, carry)

        return lax.cond(steps[(0,) * steps.ndim] < longest, run, lambda carry: carry, carry), None

    steps = jnp.arange(parts**depth, dtype=jnp.int32).reshape((parts,) * depth)
    return over(carry, steps)[0]


@custom_vmap
def _largest_of_batch(count: Index) -> Index:
    """One count for a whole `vmap`, so that a `cond` on it does not run both branches."""
    return count


@_largest_of_batch.def_vmap
def _largest(size: int, batched: Any, counts: Int[Array, "batch"]) -> tuple[Index, bool]:
    return _largest_of_batch(counts.max(initial=0)), False
