"""The Hessian of the likelihood and of any one-step loss, by forward mode through the fast sweep.

It costs a fraction of `jax.hessian` of a scan, which would take longer than the fit itself.
"""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._model.arrays import Columns, LaneInts, Lanes, Rows, Scalar
from etsjax.core._model.errors import Sums, deviance
from etsjax.core._model.positivity import Barrier
from etsjax.core._model.types import Form, State, present
from etsjax.core._solve import sweep as _sweep
from etsjax.core._solve.xla import with_lanes_merged
from etsjax.core.losses import ErrorLoss

Variables = tuple[_sweep.Inputs, State]


class Case(NamedTuple):
    form: Form
    y: Rows
    regressors: Columns | None
    count: Lanes  # type: ignore[assignment]
    length: LaneInts
    noise: Lanes
    factor: Lanes | None  # of the loss, or None for the likelihood
    barrier: Barrier | None
    at: Variables
    directions: Variables  # with a first axis of directions


def derivatives(
    loss: ErrorLoss | None, case: Case
) -> tuple[Float[Array, "directions"], Float[Array, "directions directions"]]:
    """The gradient and the Hessian along the case's directions."""
    leaves, structure = jax.tree.flatten(case)

    def of_lanes(
        *leaves: Array,
    ) -> tuple[Float[Array, "directions lanes"], Float[Array, "directions directions lanes"]]:
        return _of_lanes(loss, jax.tree.unflatten(structure, leaves))

    gradient, hessian = with_lanes_merged(of_lanes)(*(leaf[..., None] for leaf in leaves))
    return gradient[..., 0], hessian[..., 0]


def _of_lanes(
    loss: ErrorLoss | None, case: Case
) -> tuple[Float[Array, "directions lanes"], Float[Array, "directions directions lanes"]]:
    season = case.at[1].season
    steps = jnp.max(case.length)
    sweep = _sweep.Sweep(case.form, case.y, case.regressors, steps, loss, case.noise, case.barrier)
    blank = _sweep.blank_tape(case.y, 1 if season is None else len(season))

    def criterion(total: Sums) -> Scalar:
        each = present(case.factor) * present(total.loss) if loss else deviance(total, case.count)
        return each.sum()

    def gradient(inputs: _sweep.Inputs, initial: State) -> Float[Array, "directions lanes"]:
        total, tape = _sweep.forward(sweep, inputs, initial, blank)
        adjoints = _sweep.backward(sweep, inputs, tape, jax.grad(criterion)(total))[:2]
        return cast(Array, sum(jax.tree.leaves(jax.tree.map(_along, case.directions, adjoints))))

    def column(direction: Variables) -> Any:
        return jax.jvp(gradient, case.at, direction)

    gradients, hessian = lax.map(column, case.directions)
    return gradients[0], hessian


def _along(
    directions: Float[Array, "directions ... lanes"], adjoint: Float[Array, "... lanes"]
) -> Float[Array, "directions lanes"]:
    return (directions * adjoint).reshape(len(directions), -1, adjoint.shape[-1]).sum(axis=1)
