"""Derivatives of an optimum, by the implicit function theorem. Nothing here knows of ETS."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial
from jaxtyping import Array, Float

from etsjax.core._model.arrays import Matrix, Position, Vector, partition
from etsjax.core._solve.linalg import inverse, orthonormalised
from etsjax.core._solve.xla import hoisted

# x -> (the value to minimise, the slacks of the constraints: identically 0 for an inactive one)
Function = Callable[[Position], Any]


def undifferentiated(search: Callable[[], Any]) -> Any:
    """Run a search where no derivative can reach it, even through what it closes over."""
    return lax.stop_gradient(hoisted(search))()


def at_optimum(function: Function, solve: Partial, optimum: Position) -> Position:
    """`optimum`, with the derivatives that keep it one as what `function` closes over changes.

    `solve(function, x, change)` is the Newton step that a change in the gradient calls for. The
    rule is itself differentiable, so derivatives of every order are right. Unlike
    `lax.custom_root`, this traces no Hessian until a derivative is asked for.
    """
    return _optimum(hoisted(function, optimum), solve, optimum)


@jax.custom_jvp
def _optimum(function: Partial, solve: Partial, x: Position) -> Position:
    return x


@partial(_optimum.defjvp, symbolic_zeros=True)
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Position, Position]:
    (function, solve, _), x = primals, _optimum(*primals)
    change = _jvp(lambda function: _gradient(function, x), function, tangents[0])[1]
    return x, solve(function, x, change)


def _jvp(function: Callable[[Any], Any], tree: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` in only those leaves that move: 0 times another's derivative might be NaN."""
    moves = [not isinstance(tangent, SymbolicZero) for tangent in jax.tree.leaves(tangents)]
    moving, rebuild = partition(tree, moves)
    changes = partition(tangents, moves)[0]
    return jax.jvp(lambda moved: function(rebuild(moved)), (moving,), (changes,))


def _gradient(function: Function, x: Position) -> Position:
    return jax.grad(function, has_aux=True)(x)[0]


def _derivatives(function: Function, x: Vector) -> tuple[Vector, Matrix]:
    hessian, gradient = jax.jacfwd(lambda x: (_gradient(function, x),) * 2, has_aux=True)(x)
    return gradient, hessian


@jax.custom_jvp
def _by_shortcut(function: Partial, x: Vector, shortcut: Partial) -> tuple[Vector, Matrix]:
    """`_derivatives`, whose value has a faster way that cannot be differentiated."""
    return shortcut()


@partial(_by_shortcut.defjvp, symbolic_zeros=True)
def _by_shortcut_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    return _jvp(lambda args: _derivatives(*args), primals[:2], tangents[:2])


def _ridged(hessian: Float[Array, "*blocks axes axes"]) -> Float[Array, "*blocks axes axes"]:
    """A Hessian that is scaled to be near the identity, made to give a finite step if singular."""
    ridge = 1e-10 if hessian.dtype == jnp.float64 else 1e-5
    return hessian + ridge * (1 + jnp.abs(hessian)) * jnp.eye(hessian.shape[-1], dtype=bool)


def dense_step(shortcut: Partial | None, function: Function, x: Vector, change: Vector) -> Vector:
    """Newton's step for a few dozen variables, which stays on the active constraints."""
    return -jnp.sum(inverse_hessian(function, x, shortcut) * change, axis=1)


@jax.default_matmul_precision("highest")
def inverse_hessian(function: Function, x: Vector, shortcut: Partial | None = None) -> Matrix:
    """Of the Lagrangian, within the directions that keep the active constraints."""

    def slacks(x: Vector) -> Float[Array, "constraints"]:
        return function(x)[1]

    if shortcut is None:
        gradient, hessian = _derivatives(function, x)
    else:
        gradient, hessian = _by_shortcut(hoisted(function, x), x, shortcut)
    # At a corner, more constraints may be active than are independent.
    normals, mixture = orthonormalised(jax.jacfwd(slacks)(x))
    multipliers = (normals @ gradient) @ mixture
    hessian -= jax.hessian(lambda x: multipliers @ slacks(x))(x)
    held = normals.T @ normals
    free = jnp.eye(len(x), dtype=x.dtype) - held
    return free @ inverse(_ridged(free @ hessian @ free + held)) @ free


@jax.default_matmul_precision("highest")
def arrow_step(shared: int, blocks: int, function: Function, x: Vector, change: Vector) -> Vector:
    """Newton's step where x is `shared` variables, then (size, blocks) that meet only those.

    One product with the Hessian gives a column of every block at once.
    """
    size = (len(x) - shared) // blocks
    identity = jnp.eye(shared + size, dtype=x.dtype)
    probes = jnp.hstack([identity[:, :shared], jnp.repeat(identity[:, shared:], blocks, axis=1)])
    columns = lax.map(lambda v: jax.jvp(partial(_gradient, function), (x,), (v,))[1], probes)
    own = columns[:, shared:].reshape(-1, size, blocks).T
    border, inverses = own[..., :shared], jax.vmap(inverse)(_ridged(own[..., shared:]))
    coupling, own_change = inverses @ border, change[shared:].reshape(size, blocks).T
    schur = columns[:shared, :shared] - jnp.einsum("bis,bit->st", border, coupling)
    rest = change[:shared] - jnp.einsum("bis,bi->s", coupling, own_change)
    common = inverse(_ridged(schur)) @ rest
    each = jnp.einsum("bij,bj->bi", inverses, own_change) - coupling @ common
    return -jnp.concatenate([common, each.T.ravel()])
