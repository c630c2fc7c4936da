"""Fit a panel whose series share their smoothing parameters, wholly or in part.

Series i has the phases (see `share_at`) μ + spread·zᵢ, and the objective is the sum of the
series' own objectives and Σ|zᵢ|², a normal prior on each departure from the common μ. An
outer search moves μ, and at each trial every series searches for its own zᵢ and initial state.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial

from etsjax.core._api import checks
from etsjax.core._api.fit import Fit, Plan, tolerance
from etsjax.core._estimate.coordinates import inverse_strides
from etsjax.core._estimate.data import Data, Prepared, prepare
from etsjax.core._estimate.fast_objective import swept
from etsjax.core._estimate.objective import objective
from etsjax.core._estimate.problem import Estimate, Problem, Recipe
from etsjax.core._estimate.search import each_lane
from etsjax.core._model.bounds import Limit, free_parameters
from etsjax.core._model.types import Array, Model, Params, Smoothing
from etsjax.core._solve.implicit import arrow_step, at_optimum, undifferentiated
from etsjax.core._solve.optimisers import Search, bfgs
from etsjax.core._solve.sweep import blank_tape

_OUTER_STEPS = 100


def fit_pooled(
    model: Model,
    y: Array,
    *,
    spread: Array = 0.0,
    length: Array = None,
    regressors: Array = None,
    alpha: Limit = None,
    beta: Limit = None,
    gamma: Limit = None,
    phi: Limit = None,
) -> Fit:
    """Maximum likelihood for y of shape (series, time), with smoothing parameters in common.

    Each series keeps its own initial state, variance and coefficients. `spread` is how far a
    series' smoothing parameters may stray from the common ones: the standard deviation of a
    normal prior, roughly as a share of each parameter's range. At 0 they are the same.

    Every array of the result has a leading axis of series. A series that the model cannot take
    has no say in the common parameters: its own are NaN, and `converged` is False for it.
    """
    checks.check_model(model)
    recipe = Recipe(model.cycle)
    plan = Plan.of(model, recipe, Smoothing(alpha, beta, gamma, phi), recipe.max_steps)
    data = Data(checks.floating(y, "y"), *checks.arrays(length, None, regressors))
    if data.y.ndim != 2 or data.y.size == 0:
        raise ValueError(f"y must be a panel, of shape (series, time), not {data.y.shape}")
    for name, part in data._asdict().items():
        if part is not None and part.shape[:1] != data.y.shape[:1]:
            raise ValueError(f"{name} must have {len(data.y)} series first, not shape {part.shape}")
    if jnp.ndim(spread) or (isinstance(spread, Real) and not 0 <= float(spread) <= 10):
        raise ValueError(f"spread must be one number from 0 to 10, not {spread!r}")
    return plan.run(_fit_pooled, data, jnp.asarray(spread, data.y.dtype))


def _fit_pooled(plan: Plan, data: Data, spread: Array) -> Fit:
    panel = jax.vmap(partial(_member, plan), out_axes=-1)(data)
    _, starts, count = panel.problems.space.origin.shape

    def from_start(start: Array) -> _Joint:
        problems = jax.tree.map(lambda a: a[..., start, :] if a.ndim > 1 else a, panel.problems)
        space = problems.space._replace(form=plan.model.form, bounds=plan.bounds)  # known again
        return _Joint(plan, panel, problems._replace(space=space, prior=0.0), spread)

    optima = undifferentiated(lambda: lax.map(lambda i: from_start(i).search(), jnp.arange(starts)))
    winner = jnp.argmin(optima[0].value)
    (outer, inner), joint = jax.tree.map(lambda part: part[winner], optima), from_start(winner)
    x = jnp.concatenate([outer.best, inner.best.ravel()])
    x = at_optimum(joint.evaluate, Partial(partial(arrow_step, 4, count)), x)
    estimates = joint.evaluate(x)[1]

    def params_of(member: Prepared, estimate: Estimate) -> Params:
        params = member.params(plan.model, estimate)
        return jax.tree.map(lambda part: jnp.where(member.suits, part, jnp.nan), params)

    converged = outer.converged & inner.converged & panel.suits & (estimates.excess < 1e-6)
    params = jax.vmap(params_of, in_axes=-1)(panel, estimates)
    return Fit(params, converged, jnp.full(count, outer.evaluations))


def _member(plan: Plan, data: Data) -> Prepared:
    """One series of the panel. One that cannot take part is swapped for harmless values."""
    given = prepare(plan.model, plan.bounds, data)
    # A perfect fit to too few values would make the whole panel's likelihood unbounded.
    usable = given.suits & (given.problems.count[0] >= given.parameters)
    blank = Data(1, data.y.size, 1, 0)
    parts = (
        part if part is None else jnp.where(usable, part, b)
        for part, b in zip(data, blank, strict=True)
    )
    member = prepare(plan.model, plan.bounds, Data(*parts))
    shared = sum(free_parameters(plan.model.form, plan.model.seasonal, plan.bounds))
    return member._replace(parameters=member.parameters - shared, suits=usable)


class _Joint(NamedTuple):
    """The panel's problem from one start, in `common` (4,) and `own` (axes, series) variables."""

    plan: Plan
    panel: Prepared
    problems: Problem
    spread: Array

    def positions(self, common: Array, own: Array) -> tuple[Array, Array]:
        """Each series' position in its own space, and its part of the prior."""
        scale = self.problems.space.scale[:4]
        curvature, spread = jnp.where(scale > 0, scale, 1) ** -2, lax.stop_gradient(self.spread)
        # Both kinds of variable are scaled by their guessed curvature, as a lone series' are.
        pooled = jnp.sum(curvature / (1 + spread**2 * curvature / 2), axis=1)
        departures = own[:4] / jnp.sqrt(2 + spread**2 * curvature)
        phases = (common / jnp.sqrt(pooled))[:, None] + self.spread * departures
        return jnp.vstack([phases * jnp.sqrt(curvature), own[4:]]), jnp.sum(departures**2, axis=0)

    def evaluate(self, x: Array) -> tuple[Array, Estimate]:
        """The objective, differentiably, of both kinds of variable in one vector."""
        positions, prior = self.positions(x[:4], x[4:].reshape(self.problems.space.scale.shape))
        one = partial(objective, self.plan.recipe, factor=1.0)
        values, estimates = each_lane(one, self.problems, self.panel.series, positions)
        return jnp.sum(jnp.where(self.panel.suits, values + prior, 0)), estimates

    def search(self) -> tuple[Search, Search]:
        own, dtype = jnp.zeros_like(self.problems.space.scale), self.spread.dtype
        strides, common = inverse_strides(self.problems.space), jnp.zeros(4, dtype)
        moved = self.positions(common + 1, own)[0]
        unstarted = bfgs(0.0).init(own)

        def trial(common: Array, kept: Search) -> tuple[Array, Array, Search]:
            value, gradient, found = self._given(common, kept.best)
            return value.sum(), gradient.sum(axis=1), found

        # The sum is only as exact as the searches that it adds up.
        enough = max(tolerance(dtype), 1e-7) * own.shape[1]
        limits = (moved * strides)[:4].max(axis=1), enough, _OUTER_STEPS
        return _minimise(trial, common, unstarted, *limits)

    def _given(self, common: Array, own: Array) -> tuple[Array, Array, Search]:
        """Each series' least objective at these common phases, and its gradient in them."""
        recipe, series, space = self.plan.recipe, self.panel.series, self.problems.space
        tape, origin = blank_tape(series.y, recipe.period), jnp.zeros_like(common)

        def trial(own: Array, _: Array) -> tuple[Array, Array, Array]:
            (positions, prior), pull = jax.vjp(partial(self.positions, common), own)
            value, gradient = swept(recipe, self.problems, series, positions, tape, False)[:2]
            return value + prior, *pull((gradient, jnp.ones_like(prior))), gradient[:4]

        strides = inverse_strides(space) * self.positions(origin, jnp.ones_like(own))[0]
        limits = strides, tolerance(own.dtype), self.plan.max_steps
        found, gradient = _minimise(trial, own, jnp.zeros_like(own[:4]), *limits)
        # At a series' optimum its gradient balances the prior's, which is the one to go by: it
        # has no kinks where bounds meet. With next to no spread, it is all rounding.
        per_common = self.positions(origin + 1, jnp.zeros_like(own))[0][:4]
        per_own = self.positions(origin, jnp.ones_like(own))[0][:4]
        prior = jax.grad(lambda own: self.positions(origin, own)[1].sum())(found.best)[:4]
        gradient = per_common * jnp.where(self.spread > 0.03, -prior / per_own, gradient)
        counted = self.panel.suits
        return jnp.where(counted, found.value, 0), jnp.where(counted, gradient, 0), found


def _minimise(
    trial: Callable[[Array, Any], tuple[Array, Array, Any]],
    x: Array,
    kept: Any,
    strides: Array,
    enough: float,
    max_steps: int,
) -> tuple[Search, Any]:
    """BFGS in any lanes. `trial(x, kept)` gives a value, a gradient, and what to keep if best."""
    optimizer = bfgs(enough)

    def advance(carry: Any) -> Any:
        x, old, kept = carry
        value, gradient, found = trial(x, kept)
        updates, state = optimizer.update(gradient, old, x, value=value, inverse_strides=strides)
        kept = jax.tree.map(partial(jnp.where, state.value != old.value), found, kept)
        return x + updates, state, kept

    def going(carry: Any) -> Array:
        return jnp.any(~carry[1].done & (carry[1].evaluations < max_steps))

    return lax.while_loop(going, advance, (x, optimizer.init(x), kept))[1:]
