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

from etsjax.core._estimate.coordinates import Point, point_at
from etsjax.core._estimate.fast_objective import swept_barrier
from etsjax.core._estimate.objective import misfit
from etsjax.core._estimate.problem import Estimate, Problem, Recipe, Series
from etsjax.core._model.admissibility import beta_ceiling
from etsjax.core._model.bounds import INSIDE, free_parameters
from etsjax.core._model.positivity import lowest_counted
from etsjax.core._model.types import MAX_FREE_SEASON, Array, Params, Smoothing
from etsjax.core._solve.hessian import Case, Variables, derivatives
from etsjax.core._solve.implicit import at_optimum, dense_step, inverse_hessian
from etsjax.core._solve.sweep import Inputs
from etsjax.core.losses import Likelihood


class Neighbourhood(NamedTuple):
    """Positions are moves from the optimum, scaled as the search's are."""

    recipe: Recipe
    problem: Problem
    series: Series
    factor: Array
    optimum: Array

    def optimum_move(self) -> Array:
        """Zero, with the derivatives of the optimum."""
        solve = Partial(dense_step, self._shortcut())
        # Not `zeros_like`: under `vmap` the value must have the batch axis that its tangent has.
        return at_optimum(self.constrained, solve, 0 * self.optimum)

    def estimate(self, move: Array) -> Estimate:
        return self._misfit(move)[1]

    def constrained(self, move: Array) -> tuple[Array, Array]:
        """The objective and the slacks, as `_implicit` takes them."""
        there = self._slacks(lax.stop_gradient(self._point(jnp.zeros_like(move)).smoothing))
        touching = jnp.abs(there) < (1e-6 if move.dtype == jnp.float64 else 3e-4)
        slacks = jnp.where(touching, self._slacks(self._point(move).smoothing), 0)
        if 1 < self.recipe.period <= MAX_FREE_SEASON:  # this direction changes nothing
            slacks = jnp.append(slacks, 0.01 * move[6 : 6 + self.recipe.period].sum())
        return self._misfit(move)[0], slacks

    def _misfit(self, move: Array) -> tuple[Array, Estimate]:
        return misfit(self.recipe, self.problem, self.series, self._point(move), self.factor)

    def _point(self, move: Array) -> Point:
        space = self.problem.space
        found = point_at(space, self.optimum)
        smoothing = Smoothing(*(jnp.stack(found.smoothing) + space.scale[:4] * move[:4]))
        moved = point_at(space, self.optimum + move)
        return found._replace(
            smoothing=smoothing, initial=moved.initial, coefficients=moved.coefficients
        )

    def _shortcut(self) -> Partial | None:
        """The fast way to the gradient and the Hessian, where there is one."""
        recipe, problem, series = self.recipe, self.problem, self.series
        if not recipe.sweeps or series.weights is not None:
            return None

        def variables(move: Array) -> Variables:  # they are linear in the move
            point = self._point(move)
            return Inputs(point.smoothing, point.coefficients), point.initial

        at, along = jax.linearize(variables, jnp.zeros_like(self.optimum))
        directions = jax.vmap(along)(jnp.eye(len(self.optimum), dtype=self.optimum.dtype))
        factor = None if isinstance(recipe.loss, Likelihood) else self.factor * series.unit**2
        sizes = problem.count, problem.length
        barrier = swept_barrier(recipe, problem, lowest_counted(series.y, series.y == series.y))
        case = Case(series.y, series.regressors, *sizes, factor, barrier, at, directions)
        return Partial(partial(derivatives, problem.space.form), lax.stop_gradient(case))

    def _slacks(self, smoothing: Smoothing) -> Array:
        """The distance to each edge of the region that `from_shares` maps onto."""
        form, bounds = self.problem.space.form, self.problem.space.bounds
        (alpha, beta, gamma, phi), (low, high) = smoothing, bounds
        free = free_parameters(form, self.recipe.period > 1, bounds)
        slacks = [alpha - low.alpha, high.alpha - alpha]
        if free.gamma:
            slacks += [gamma - low.gamma, high.gamma - gamma, 1 - alpha - gamma]
        if free.phi:
            slacks += [phi - low.phi, high.phi - phi]
        if form.trended:
            ceiling = INSIDE * beta_ceiling(alpha, gamma, phi, self.recipe.period)
            # At a long period the ceiling is so low that all of beta's range would seem to touch.
            scale = lax.stop_gradient(jnp.clip(100 * ceiling, 1e-3, 1))
            slacks.append((ceiling - beta) / scale)
            if free.beta:
                slacks += [(beta - low.beta) / scale, high.beta - beta, alpha - beta]
        return jnp.stack(slacks)


def standard_errors(
    near: Neighbourhood, move: Array, params_of: Callable[[Estimate], Params]
) -> Params:
    """By the delta method, from the inverse Hessian or, for another loss, the sandwich."""
    inverse = inverse_hessian(near.constrained, move)
    covariance = 2 * inverse  # the objective is −2 log L
    if not isinstance(near.recipe.loss, Likelihood):
        influence = jnp.matmul(inverse, _scores(near, move), precision="highest")
        covariance = jnp.matmul(influence, influence.T, precision="highest")

    def deviation(jacobian: Array) -> Array:
        variance = jnp.einsum("...i,ij,...j", jacobian, covariance, jacobian, precision="highest")
        # Rounding leaves a trace of variance in a parameter that a bound holds.
        moves = variance > jnp.finfo(move.dtype).eps * jnp.sum(jacobian**2, axis=-1)
        return jnp.where(moves, jnp.sqrt(jnp.where(moves, variance, 1)), 0)

    def estimated(move: Array) -> Params:
        return params_of(near.estimate(move)).replace(sigma2=None, centres=None)

    return jax.tree.map(deviation, jax.jacfwd(estimated)(move))


def _scores(near: Neighbourhood, move: Array) -> Array:
    """Each observation's part in the objective's gradient, as (axes, time)."""
    series = near.series
    weights = jnp.ones_like(series.y) if series.weights is None else series.weights

    def value(move: Array, shares: Array) -> Array:
        weighted = near._replace(series=series._replace(weights=weights * shares))
        return weighted.constrained(move)[0]

    return jax.jacfwd(jax.grad(value, argnums=1))(move, jnp.ones_like(weights)).T
