"""Let a function run on a mesh of devices, although its loops start from unsharded values.

JAX types an array by how it is sharded, and a loop must end with the types that it began with. Each
series is worked on alone, so those types say nothing in here, and are set aside at the way in.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec, auto_axes, use_abstract_mesh

from etsjax.core._model.arrays import partition

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_any_mesh(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For use inside `jax.shard_map`, and on arrays that are sharded along explicit axes."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        leaves = jax.tree.leaves((args, options))
        arrays, rebuild = partition((args, options), [isinstance(a, jax.Array) for a in leaves])

        def run(arrays: list[jax.Array]) -> Result:
            args, options = rebuild(arrays)
            return function(*args, **options)

        types = [jax.typeof(array) for array in arrays]
        if axes := frozenset().union(*(each.manual_axis_type.varying for each in types)):
            return _on_each_device(run, axes, _varying(arrays, axes))
        for mesh in (each.sharding.mesh for each in types):
            if mesh.explicit_axes:
                with use_abstract_mesh(mesh):
                    return jax.jit(auto_axes(run, out_sharding=PartitionSpec()))(arrays)
        return function(*args, **options)

    return wrapper


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _on_each_device(function: Callable[[Any], Any], axes: frozenset[Any], arrays: Any) -> Any:
    """With the checks off, under which JAX's own gradient would add up the devices'."""
    from jax._src.config import _check_vma  # only `shard_map` sets it, and two cannot nest

    def untyped(arrays: Any) -> Any:  # any operation's result lacks the types
        return function(jax.tree.map(lambda array: array[None][0], arrays))

    with _check_vma(False):
        results = jax.jit(untyped)(arrays)
    return _varying(results, axes)


def _forward(function: Callable[[Any], Any], axes: frozenset[Any], arrays: Any) -> tuple[Any, Any]:
    return _on_each_device(function, axes, arrays), arrays


def _backward(
    function: Callable[[Any], Any], axes: frozenset[Any], arrays: Any, cotangent: Any
) -> Any:
    def pull(both: tuple[Any, Any]) -> Any:
        return _inexact(jax.vjp(lambda a: _inexact(function(a)), both[0])[1](both[1]))

    return _on_each_device(pull, axes, (arrays, _inexact(cotangent)))


_on_each_device.defvjp(_forward, _backward)


def _inexact(tree: Any) -> Any:
    """With None for the leaves that have no derivative."""
    return jax.tree.map(lambda a: a if jax.dtypes.issubdtype(a.dtype, np.floating) else None, tree)


def _varying(tree: Any, axes: frozenset[Any]) -> Any:
    def cast(array: jax.Array) -> jax.Array:
        lacking = axes - jax.typeof(array).manual_axis_type.varying
        return lax.pcast(array, tuple(lacking), to="varying")

    return jax.tree.map(cast, tree)
