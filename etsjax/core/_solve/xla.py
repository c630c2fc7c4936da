"""What it takes to make XLA run loops over lanes quickly."""

from collections.abc import Callable
from typing import Any, TypeAlias, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Int, Num, Shaped

from etsjax.core._model.arrays import Index, MaybeArray, Rows, Scalar, Tree

InLanes: TypeAlias = Shaped[Array, "... lanes"]


def as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have XLA compile a function, loops and all, into one CPU kernel.

    Left alone, it dispatches each operation of a loop by itself, which costs more than a step's
    arithmetic. The attribute is the one that XLA puts on loops that it finds small; a compiler
    that ignores it gives the same results, more slowly. The function cannot scatter, sort, call
    a library (as XLA does for large sums, unless told not to) or be differentiated.
    """

    def kernel(*args: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)

        @jax.jit
        def fused(constants: list[Array], inputs: list[Array]) -> tuple[Scalar, list[Array]]:
            # XLA aborts on a kernel with an input that it has found no use for, so use each.
            firsts = [a[(0,) * a.ndim].astype(jnp.float32) for a in constants + inputs if a.size]
            return cast(Array, sum(firsts)), jax.core.eval_jaxpr(traced.jaxpr, constants, *inputs)

        # It also aborts on an input that it has found to be constant, so hide what they are.
        inputs = lax.optimization_barrier((list(traced.consts), jax.tree.leaves(args)))
        witness, outputs = fused(*inputs)
        # The attribute goes on the operation that made the value, which is the whole call.
        witness = set_xla_metadata(witness, xla_cpu_small_call="true", inlineable="false")
        outputs = lax.optimization_barrier((witness, outputs))[1]
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return kernel


def kernel_if(fused: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    return as_one_kernel(function) if fused else function


def kept(values: Tree) -> Tree:
    """The same values, written to memory, where a table's program would fuse their work into each
    reader. Fusing across a reshape, a concatenation or a sum loses a CPU's vectors."""
    return lax.optimization_barrier(values)


def column_sums(values: Array, axes: int = 1) -> Array:
    """Over the first axes. As a matrix product it is several times as fast on a CPU."""
    ones = jnp.ones(values.shape[:axes], values.dtype)
    return jnp.tensordot(ones, kept(values), axes, precision="highest")


def materialised(values: Tree) -> Tree:
    """The same values, worked out once. XLA would fuse the work into each reader, and do it there
    for every element of a broadcast, or without vectors inside a sum. Only a loop stops that."""

    def unchanged(i: Index, kept: Tree) -> Tree:
        return jax.tree.map(lambda part: jnp.where(i > 2, jnp.zeros_like(part), part), kept)

    return lax.fori_loop(0, 2, unchanged, values)


def running_sum(values: Num[Array, "time *lanes"]) -> Num[Array, "time *lanes"]:
    """Over time. For short series side by side, a scan is several times as fast as `cumsum`."""
    if values.ndim == 1 or len(values) > 512:
        return jnp.cumsum(values, axis=0, dtype=values.dtype)
    return lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(values[0]), values)[1]


def row(array: MaybeArray, t: Index | int) -> MaybeArray:
    if array is None:
        return array
    return lax.dynamic_index_in_dim(array, t, keepdims=False, allow_negative_indices=False)


def with_row(array: MaybeArray, t: Index | int, values: Array | None) -> MaybeArray:
    """Overwrite row `t`, or several rows from there on."""
    if array is None:
        return array
    return lax.dynamic_update_index_in_dim(array, values, t, 0, allow_negative_indices=False)


def gather_rows(y: Rows, columns: Int[Array, "lanes"], steps: Index, out: Rows) -> Rows:
    """`y[:, columns]`, written into only the first `steps` rows of `out`."""

    def copy_row(t: Index, out: Rows) -> Rows:
        return with_row(out, t, row(y, t)[..., columns])

    return lax.fori_loop(jnp.int32(0), jnp.int32(steps), copy_row, out)


def with_lanes_merged(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, which under `vmap` is called once, with the batch merged into its lanes.

    The last axis of every array but a scalar is lanes, and lanes do not affect each other.
    """
    arrays, rebuild = _split_scalars(args)
    merged = custom_vmap(lambda *arrays: function(*rebuild(list(arrays))))

    @merged.def_vmap
    def merge(size: int, batched: Any, *args: Any) -> tuple[Any, Any]:
        def into_lanes(is_batched: bool, a: InLanes) -> InLanes:
            a = a if is_batched else jnp.broadcast_to(a, (size, *a.shape))
            return jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)

        def out_of_lanes(a: InLanes) -> Shaped[Array, "batch ... lanes"]:
            return jnp.moveaxis(a.reshape(*a.shape[:-1], size, -1), -2, 0)

        results = merged(*jax.tree.map(into_lanes, list(batched), list(args)))
        return jax.tree.map(out_of_lanes, results), jax.tree.map(lambda _: True, results)

    return merged(*arrays)


def _split_scalars(tree: Any) -> tuple[list[InLanes], Callable[[list[InLanes]], Any]]:
    """The leaves that have lanes, and a function that rebuilds the tree around others like them."""
    leaves, structure = jax.tree.flatten(tree)
    places = [i for i, leaf in enumerate(leaves) if getattr(leaf, "ndim", 0)]

    def rebuild(arrays: list[InLanes]) -> Any:
        merged = dict(enumerate(leaves)) | dict(zip(places, arrays, strict=True))
        return jax.tree.unflatten(structure, list(merged.values()))

    return [leaves[i] for i in places], rebuild


def each_lane(function: Callable[..., Any], *args: Any) -> Any:
    """`vmap` over the last axis. Scalars are common to all lanes."""
    arrays, rebuild = _split_scalars(args)
    return jax.vmap(lambda arrays: function(*rebuild(arrays)), in_axes=-1, out_axes=-1)(arrays)
