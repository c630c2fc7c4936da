"""A fit's problem close to its optimum, where its derivatives and standard errors are found.

The search folds the bounds away, which leaves kinks where two of them meet. Here the smoothing
parameters are plain axes, and each bound that the optimum touches is an equality to be kept.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from etsjax.core._estimate.coordinates import SMOOTHING, around, point_at
from etsjax.core._estimate.data import Series
from etsjax.core._estimate.objective import loss_factor, objective, swept
from etsjax.core._estimate.problem import Estimate, Problem, Recipe
from etsjax.core._model.admissibility import beta_ceiling
from etsjax.core._model.arrays import Matrix, Position, Scalar, Vector, take_lanes, with_lane_axis
from etsjax.core._model.bounds import INSIDE, free_parameters
from etsjax.core._model.types import Flag, Params, Smoothing, choose, present
from etsjax.core._solve.implicit import at_optimum, dense_step, inverse_hessian
from etsjax.core._solve.sweep import blank_tape
from etsjax.core._solve.xla import with_lanes_merged
from etsjax.core.losses import Likelihood


class Neighbourhood(NamedTuple):
    """Positions are moves from the optimum, scaled as the search's are."""

    recipe: Recipe
    problem: Problem
    series: Series

    @classmethod
    def of(cls, recipe: Recipe, problem: Problem, series: Series, x: Vector) -> "Neighbourhood":
        factor = loss_factor(recipe, problem, series)
        return cls(recipe, problem._replace(space=around(problem.space, x), factor=factor), series)

    def optimum_move(self) -> Vector:
        """Zero, with the derivatives of the optimum."""
        solve = Partial(dense_step, self.shortcut())
        # Not `zeros_like`: under `vmap` the value must have the batch axis that its tangent has.
        return at_optimum(self.constrained, solve, 0 * self.problem.space.origin)

    def estimate(self, move: Vector) -> Estimate:
        return objective(*self, move)[1]

    def constrained(self, move: Vector) -> tuple[Scalar, Float[Array, "constraints"]]:
        """The objective and the slacks, as `at_optimum` takes them."""
        space = self.problem.space
        there = self._slacks(lax.stop_gradient(present(space.smoothing)))
        touching = jnp.abs(there) < (1e-6 if move.dtype == jnp.float64 else 3e-4)
        slacks = jnp.where(touching, self._slacks(point_at(space, move).smoothing), 0)
        if len(season := move[space.season_axes]):  # its sum changes nothing
            slacks = jnp.append(slacks, 0.01 * season.sum())
        return objective(*self, move)[0], slacks

    def shortcut(self) -> Partial | None:
        """The fast way to the gradient and the Hessian, where there is one."""
        if not self.recipe.sweeps(self.problem, self.series):
            return None
        return Partial(partial(_swept_derivatives, self.recipe), *lax.stop_gradient(self[1:]))

    def _slacks(self, smoothing: Smoothing) -> Float[Array, "edges"]:
        """The distance to each edge of the region that `from_shares` maps onto.

        It is 1 for an edge that this model does not have.
        """
        space = self.problem.space
        (alpha, beta, gamma, phi), (low, high) = smoothing, space.bounds
        free = free_parameters(space.form, space.period > 1, space.bounds)
        edges: list[tuple[Flag, Scalar]] = [(True, alpha - low.alpha), (True, high.alpha - alpha)]
        if space.period > 1:
            edges += [(free.gamma, s) for s in (gamma - low.gamma, high.gamma - gamma)]
            edges.append((free.gamma, 1 - alpha - gamma))
        if space.form.damped is not False:
            edges += [(free.phi, s) for s in (phi - low.phi, high.phi - phi)]
        if space.form.trended is not False:
            ceiling = INSIDE * beta_ceiling(alpha, gamma, phi, space.period)
            # At a long period the ceiling is so low that all of beta's range would seem to touch.
            scale = lax.stop_gradient(jnp.clip(100 * ceiling, 1e-3, 1))
            edges.append((space.form.trended, (ceiling - beta) / scale))
            edges += [(free.beta, s) for s in ((beta - low.beta) / scale, high.beta - beta)]
            edges.append((free.beta, alpha - beta))
        return jnp.stack([choose(exists, slack, 1.0) for exists, slack in edges])


def _swept_derivatives(recipe: Recipe, problem: Problem, series: Series) -> tuple[Vector, Matrix]:
    """One lane's gradient and Hessian at its origin, by forward mode through the sweep.

    It costs a fraction of `jax.hessian` of a scan, which would take longer than the fit itself.
    """

    def of_lanes(problem: Problem, series: Series) -> tuple[Position, Position]:
        x = jnp.zeros_like(problem.space.origin)
        tape = blank_tape(series.y, problem.space.period)

        def gradient(x: Position) -> Position:
            return swept(recipe, problem, series, x, tape, False)[1]

        axes = jnp.eye(len(x), dtype=x.dtype)[..., None] + x
        gradients, hessian = lax.map(lambda axis: jax.jvp(gradient, (x,), (axis,)), axes)
        return gradients[0], hessian

    return take_lanes(with_lanes_merged(of_lanes, *with_lane_axis((problem, series))), 0)


def covariance(near: Neighbourhood, move: Vector) -> Matrix:
    """Of the optimum's position: the inverse Hessian or, for another loss, the sandwich."""
    inverse = inverse_hessian(near.constrained, move, near.shortcut())
    if isinstance(near.recipe.loss, Likelihood):
        return 2 * inverse  # the objective is −2 log L
    influence = jnp.matmul(inverse, _scores(near, move), precision="highest")
    return jnp.matmul(influence, influence.T, precision="highest")


def coefficient_errors(recipe: Recipe, problem: Problem, series: Series, x: Vector) -> Vector:
    """The standard errors of one lane's coefficients, at unit size; infinite for a constant column.

    The smoothing parameters are held where they are. They shape the errors' correlation and not
    their mean, so the coefficients hardly depend on them, and a rough optimum will do.
    """
    near = Neighbourhood.of(recipe, problem, series, x)
    held = near.problem.space._replace(scale=problem.space.scale.at[SMOOTHING].set(0))
    near = near._replace(problem=near.problem._replace(space=held))
    variances = jnp.abs(jnp.diag(covariance(near, jnp.zeros_like(x)))) * held.scale**2
    return jnp.where(held.scale > 0, jnp.sqrt(variances), jnp.inf)[held.coefficient_axes]


def standard_errors(near: Neighbourhood, move: Vector) -> Params:
    """Of every parameter, by the delta method."""
    spread = covariance(near, move)

    def deviation(jacobian: Float[Array, "*shape axes"]) -> Float[Array, "*shape"]:
        variance = jnp.einsum("...i,ij,...j", jacobian, spread, jacobian, precision="highest")
        # Rounding leaves a trace of variance in a parameter that a bound holds.
        moves = variance > jnp.finfo(move.dtype).eps * jnp.sum(jacobian**2, axis=-1)
        return jnp.where(moves, jnp.sqrt(jnp.where(moves, variance, 1)), 0)

    def estimated(move: Vector) -> Params:
        params = near.estimate(move).params(near.problem.space.form, near.series, near.series.count)
        return params.replace(sigma2=None, dof=None, centres=None)

    return jax.tree.map(deviation, jax.jacfwd(estimated)(move))


def _scores(near: Neighbourhood, move: Vector) -> Float[Array, "axes time"]:
    """Each observation's part in the objective's gradient."""
    series = near.series
    weights = jnp.ones_like(series.y) if series.weights is None else series.weights

    def value(move: Vector, shares: Float[Array, "time"]) -> Scalar:
        weighted = near._replace(series=series._replace(weights=weights * shares))
        return weighted.constrained(move)[0]

    return jax.jacfwd(jax.grad(value, argnums=1))(move, jnp.ones_like(weights)).T
