"""A fit's problem close to its optimum, where its derivatives and standard errors are found.

The search folds the bounds away, which leaves kinks where two of them meet. Here the smoothing
parameters are plain axes, and each bound that the optimum touches is an equality to be kept.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from etsjax.core._estimate.coordinates import SMOOTHING, Point, point_at
from etsjax.core._estimate.fast_objective import swept_barrier
from etsjax.core._estimate.objective import loss_factor, misfit
from etsjax.core._estimate.problem import Estimate, Problem, Recipe, Series
from etsjax.core._model.admissibility import beta_ceiling
from etsjax.core._model.arrays import Matrix, OneSeries, Scalar, Vector
from etsjax.core._model.bounds import INSIDE, free_parameters
from etsjax.core._model.positivity import lowest_counted
from etsjax.core._model.types import Flag, Params, Smoothing, choose, present
from etsjax.core._solve.hessian import Case, Variables, derivatives
from etsjax.core._solve.implicit import at_optimum, dense_step, inverse_hessian
from etsjax.core._solve.sweep import Inputs, Sweep
from etsjax.core.losses import Likelihood


class Neighbourhood(NamedTuple):
    """Positions are moves from the optimum, scaled as the search's are."""

    recipe: Recipe
    problem: Problem
    series: Series
    optimum: Vector

    @classmethod
    def of(cls, recipe: Recipe, problem: Problem, series: Series, x: Vector) -> "Neighbourhood":
        return cls(recipe, problem._replace(factor=loss_factor(recipe, problem, series)), series, x)

    def optimum_move(self) -> Vector:
        """Zero, with the derivatives of the optimum."""
        solve = Partial(dense_step, self.shortcut())
        # Not `zeros_like`: under `vmap` the value must have the batch axis that its tangent has.
        return at_optimum(self.constrained, solve, 0 * self.optimum)

    def estimate(self, move: Vector) -> Estimate:
        return self._misfit(move)[1]

    def constrained(self, move: Vector) -> tuple[Scalar, Float[Array, "constraints"]]:
        """The objective and the slacks, as `at_optimum` takes them."""
        there = self._slacks(lax.stop_gradient(self._point(jnp.zeros_like(move)).smoothing))
        touching = jnp.abs(there) < (1e-6 if move.dtype == jnp.float64 else 3e-4)
        slacks = jnp.where(touching, self._slacks(self._point(move).smoothing), 0)
        if len(season := move[self.problem.space.season_axes]):  # its sum changes nothing
            slacks = jnp.append(slacks, 0.01 * season.sum())
        return self._misfit(move)[0], slacks

    def _misfit(self, move: Vector) -> tuple[Scalar, Estimate]:
        return misfit(self.recipe, self.problem, self.series, self._point(move))

    def _point(self, move: Vector) -> Point:
        space = self.problem.space
        found = point_at(space, self.optimum)
        smoothing = Smoothing(*(jnp.stack(found.smoothing) + (space.scale * move)[SMOOTHING]))
        moved = point_at(space, self.optimum + move)
        return moved._replace(smoothing=smoothing, excess=found.excess)

    def shortcut(self) -> Partial | None:
        """The fast way to the gradient and the Hessian, where there is one."""
        recipe, problem, series = self.recipe, self.problem, self.series
        if not recipe.sweeps(series):
            return None

        def variables(move: Vector) -> Variables:  # they are linear in the move
            point = self._point(move)
            return Inputs(point.smoothing, point.coefficients), point.initial

        at, along = jax.linearize(variables, jnp.zeros_like(self.optimum))
        directions = jax.vmap(along)(jnp.eye(len(self.optimum), dtype=self.optimum.dtype))
        loss = recipe.error_loss
        factor = present(problem.factor) * series.unit**loss.degree if loss else None
        barrier = swept_barrier(recipe, problem, lowest_counted(series.y, series.y == series.y))
        data = series.y, series.regressors, problem.length
        sweep = Sweep(problem.space.form, *data, None, problem.noise, barrier)
        case = Case(sweep, problem.count, factor, at, directions)
        return Partial(partial(derivatives, loss), lax.stop_gradient(case))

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
    space = problem.space
    optimum = space.origin + space.scale * x
    held = space._replace(origin=optimum, scale=space.scale.at[SMOOTHING].set(0))
    problem, origin = problem._replace(space=held), jnp.zeros_like(x)
    near = Neighbourhood.of(recipe, problem, series, origin)
    variances = jnp.abs(jnp.diag(covariance(near, origin))) * held.scale**2
    return jnp.where(held.scale > 0, jnp.sqrt(variances), jnp.inf)[space.coefficient_axes]


def standard_errors(
    near: Neighbourhood, move: Vector, params_of: Callable[[Estimate], Params]
) -> Params:
    """Of every parameter, by the delta method."""
    spread = covariance(near, move)

    def deviation(jacobian: Float[Array, "*shape axes"]) -> Float[Array, "*shape"]:
        variance = jnp.einsum("...i,ij,...j", jacobian, spread, jacobian, precision="highest")
        # Rounding leaves a trace of variance in a parameter that a bound holds.
        moves = variance > jnp.finfo(move.dtype).eps * jnp.sum(jacobian**2, axis=-1)
        return jnp.where(moves, jnp.sqrt(jnp.where(moves, variance, 1)), 0)

    def estimated(move: Vector) -> Params:
        return params_of(near.estimate(move)).replace(sigma2=None, dof=None, centres=None)

    return jax.tree.map(deviation, jax.jacfwd(estimated)(move))


def _scores(near: Neighbourhood, move: Vector) -> Float[Array, "axes time"]:
    """Each observation's part in the objective's gradient."""
    series = near.series
    weights = jnp.ones_like(series.y) if series.weights is None else series.weights

    def value(move: Vector, shares: OneSeries) -> Scalar:
        weighted = near._replace(series=series._replace(weights=weights * shares))
        return weighted.constrained(move)[0]

    return jax.jacfwd(jax.grad(value, argnums=1))(move, jnp.ones_like(weights)).T
