"""Array types, with their axes named.

Inside `core` an array may have trailing lane axes, with a lane for each candidate model of each
series. Lanes go last so that every operation is a vector one.
"""

from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array = Any
Tree = TypeVar("Tree")
Flag: TypeAlias = Any


def choose(flag: Flag, yes: Array, no: Array) -> Array:
    """`where`, settled at trace time when the flag is known then."""
    if isinstance(flag, bool):
        return yes if flag else no
    on_host = all(isinstance(a, np.ndarray | np.generic | int | float) for a in (flag, yes, no))
    return (np if on_host else jnp).where(flag, yes, no)


def take_lanes(tree: Tree, lanes: Array) -> Tree:
    """Index the last axis of each leaf. Scalars are common to all lanes and stay as they are."""
    return jax.tree.map(lambda a: a[..., lanes] if getattr(a, "ndim", 0) else a, tree)


def with_lane_axis(tree: Tree) -> Tree:
    """One series as a block of one."""
    return jax.tree.map(lambda a: jnp.asarray(a)[..., None], tree)


def time_axis(steps: int, ndim: int) -> jax.Array:
    """0, 1, 2, … shaped to broadcast against arrays of `ndim` axes, with time first."""
    return jnp.arange(steps, dtype=jnp.int32).reshape(-1, *[1] * (ndim - 1))


def last_observed(seen: Array) -> jax.Array:
    """How many steps it takes to reach each series' last value."""
    return jnp.max(jnp.where(seen, time_axis(len(seen), seen.ndim) + 1, 0), axis=0, initial=0)


def gradient_only_where(mask: Array, tree: Tree) -> Tree:
    """The same values, with no derivative in the lanes outside the mask.

    A lane whose result is thrown away may still have a NaN derivative, and 0 times NaN is NaN.
    """

    def guarded(a: Array) -> Array:
        inexact = jnp.issubdtype(jnp.result_type(a), jnp.floating)
        return jnp.where(mask, a, lax.stop_gradient(a)) if inexact else a

    return jax.tree.map(guarded, tree)


def advanced(rows: Tree, by: Array) -> Tree:
    """Each series' rows moved `by` places earlier, with the first ones going round to the end."""

    def moved(values: Array) -> Array:
        places = (time_axis(len(values), values.ndim) + by.astype(jnp.int32)) % len(values)
        return jnp.take_along_axis(values, places, axis=0)

    return jax.tree.map(moved, rows)
