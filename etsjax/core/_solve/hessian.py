"""The Hessian of the likelihood and of any one-step loss, by forward mode through the fast sweep.

It costs a fraction of `jax.hessian` of a scan, which would take longer than the fit itself.
"""

from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._model.arrays import Lanes, Position, take_lanes, with_lane_axis
from etsjax.core._model.errors import Sums, deviance
from etsjax.core._model.types import State, present
from etsjax.core._solve import sweep as _sweep
from etsjax.core._solve.linalg import Matrices
from etsjax.core._solve.xla import with_lanes_merged
from etsjax.core.losses import ErrorLoss

Variables = tuple[_sweep.Inputs, State]
Derivatives = tuple[Position, Matrices]  # the gradient and the Hessian, with an axis a direction


class Case(NamedTuple):
    sweep: _sweep.Sweep  # with no loss, and each lane's own steps
    count: Lanes  # type: ignore[assignment]
    factor: Lanes | None  # of the loss, or None for the likelihood
    at: Variables
    directions: Variables  # with a first axis of directions


def derivatives(loss: ErrorLoss | None, case: Case) -> Derivatives:
    """The gradient and the Hessian along the case's directions."""
    return take_lanes(with_lanes_merged(partial(_of_lanes, loss), with_lane_axis(case)), 0)


def _of_lanes(loss: ErrorLoss | None, case: Case) -> Derivatives:
    season = case.at[1].season
    sweep = case.sweep._replace(steps=jnp.max(case.sweep.steps), loss=loss)
    blank = _sweep.blank_tape(sweep.y, 1 if season is None else len(season))

    def criterion(total: Sums) -> Float[Array, ""]:
        each = present(case.factor) * present(total.loss) if loss else deviance(total, case.count)
        return each.sum()

    def gradient(inputs: _sweep.Inputs, initial: State) -> Float[Array, "directions lanes"]:
        total, tape = _sweep.forward(sweep, inputs, initial, blank)
        adjoints = _sweep.backward(sweep, inputs, tape, jax.grad(criterion)(total))[:2]
        return cast(Array, sum(jax.tree.leaves(jax.tree.map(_along, case.directions, adjoints))))

    gradients, hessian = lax.map(partial(jax.jvp, gradient, case.at), case.directions)
    return gradients[0], hessian


def _along(
    directions: Float[Array, "directions ..."], adjoint: Float[Array, "... lanes"]
) -> Position:
    return (directions * adjoint).reshape(len(directions), -1, adjoint.shape[-1]).sum(axis=1)
