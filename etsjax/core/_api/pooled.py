"""Fit a panel whose series share their smoothing parameters, wholly or in part.

Series i has the phases (see `share_at`) μ + spread·zᵢ, and the objective is the sum of the
series' own objectives and Σ|zᵢ|², a normal prior on each departure from the common μ. An
outer search moves μ, and at each trial every series searches for its own zᵢ and initial state.
"""

from functools import partial
from numbers import Real
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from etsjax.core._api import checks, combined
from etsjax.core._api.fit import Fit, plan_of
from etsjax.core._api.rows import rows_of
from etsjax.core._estimate.coordinates import STARTS, inverse_strides
from etsjax.core._estimate.data import Data, at_unit_size
from etsjax.core._estimate.fast_objective import swept
from etsjax.core._estimate.objective import objective
from etsjax.core._estimate.problem import Estimate, Problem, Recipe, Series
from etsjax.core._estimate.setup import Starts, set_up
from etsjax.core._model.arrays import Index, PerSeries, Scalar, take_lanes
from etsjax.core._model.bounds import Bounds, Limit, codes_with, free_parameters, make_bounds
from etsjax.core._model.errors import parameter_count, residual_dof
from etsjax.core._model.meshes import on_any_mesh
from etsjax.core._model.names import Model
from etsjax.core._model.types import NORMAL, Params, Smoothing
from etsjax.core._solve.implicit import arrow_step, at_optimum, undifferentiated
from etsjax.core._solve.optimisers import Search, bfgs, minimise
from etsjax.core._solve.sweep import blank_tape
from etsjax.core._solve.xla import each_lane

Shared: TypeAlias = Float[Array, "4"]  # a value for each smoothing parameter
Phases: TypeAlias = Float[Array, "4 series"]
Own: TypeAlias = Float[Array, "axes series"]

_OUTER_STEPS = 100


@on_any_mesh
def fit_pooled(
    model: Model,
    y: Float[ArrayLike, "series time"],
    *,
    spread: Float[ArrayLike, ""] = 0.0,
    length: Int[ArrayLike, "series"] | None = None,
    regressors: Float[ArrayLike, "series time columns"] | None = None,
    alpha: Limit = None,
    beta: Limit = None,
    gamma: Limit = None,
    phi: Limit = None,
) -> Fit:
    """Maximum likelihood for y of shape (series, time), with smoothing parameters in common.

    Each series keeps its own initial state, variance and coefficients. A series that the model
    cannot take has no say in the common parameters: its own are NaN, and it is not `converged`.

    Args:
        model: A single model.
        y: `(series, time)`, with NaN for a missing value.
        spread: How far a series' smoothing parameters may stray from the common ones: the standard
            deviation of a normal prior, roughly as a share of each range. At 0 they are the same.
        length, regressors: As in `fit`, with the series first.
        alpha, beta, gamma, phi: As in `fit`, for all the series.

    Returns:
        A `Fit` whose every array has a leading axis of series.

    Example:
        >>> y = jnp.array([[10.0, 12.0, 11.0, 13.0, 12.0], [5.0, 4.0, 6.0, 7.0, 6.0]])
        >>> fit_pooled(Model("ANN"), y).params.alpha.shape
        (2,)
    """
    checks.check_single(model, "fit_pooled")
    if model.family != NORMAL:
        raise ValueError(f"fit_pooled needs normal errors, not family={model.family!r}")
    limits, y = Smoothing(alpha, beta, gamma, phi), checks.floating(y, "y")
    codes_with(model.codes, limits)
    if y.ndim != 2 or y.size == 0:
        raise ValueError(f"y must be a panel, of shape (series, time), not {y.shape}")
    length, regressors = checks.arrays(length, regressors)
    for name, part in (("length", length), ("regressors", regressors)):
        if part is not None and part.shape[:1] != y.shape[:1]:
            raise ValueError(f"{name} must have {len(y)} series first, not shape {part.shape}")
    if jnp.ndim(spread) or (isinstance(spread, Real) and not 0 <= float(spread) <= 10):
        raise ValueError(f"spread must be one number from 0 to 10, not {spread!r}")
    bounds = jax.tree.map(lambda bound: jnp.asarray(bound, y.dtype), make_bounds(limits))
    data = combined.Series(y, length, regressors)
    return _fit_pooled(model, bounds, data, jnp.asarray(spread, y.dtype))


class _Member(NamedTuple):
    series: Series
    centres: Float[Array, "regressors *series"] | None  # of the regressors
    problems: Problem  # a lane for each start
    parameters: Float[Array, "*series"]  # k, less those that are shared
    suits: Bool[Array, "*series"]  # whether it takes part


@partial(jax.jit, static_argnums=0)
def _fit_pooled(model: Model, bounds: Bounds, data: combined.Series, spread: Scalar) -> Fit:
    panel = jax.vmap(partial(_member, model, bounds), out_axes=-1)(data)
    _, starts, count = panel.problems.space.origin.shape

    def from_start(start: Index) -> _Joint:
        problems = jax.tree.map(lambda a: a[..., start, :] if a.ndim > 1 else a, panel.problems)
        problems = problems._replace(space=problems.space._replace(bounds=bounds))  # common again
        return _Joint(panel, problems, spread)

    optima = undifferentiated(lambda: lax.map(lambda i: from_start(i).search(), jnp.arange(starts)))
    winner = jnp.argmin(optima[0].value)
    (outer, inner), joint = jax.tree.map(lambda part: part[winner], optima), from_start(winner)
    x = jnp.concatenate([outer.best, inner.best.ravel()])
    x = at_optimum(joint.evaluate, Partial(partial(arrow_step, 4, count)), x)
    estimates = joint.evaluate(x)[1]

    def public(member: _Member, estimate: Estimate) -> Params:
        dof = residual_dof(member.series.count, member.parameters)
        params = estimate.params(model.form, member.series.unit, dof)
        params = params.replace(centres=member.centres)
        return jax.tree.map(lambda part: jnp.where(member.suits, part, jnp.nan), params)

    converged = outer.converged & inner.converged & panel.suits & (estimates.excess < 1e-6)
    params = jax.vmap(public, in_axes=-1)(panel, estimates)
    return Fit(params, converged, jnp.full(count, outer.evaluations))


def _member(model: Model, bounds: Bounds, given: combined.Series) -> _Member:
    """One series of the panel. One that cannot take part is swapped for harmless values."""
    starts = jnp.array(STARTS, given.y.dtype).T
    free = free_parameters(model.form, model.seasonal, bounds)

    def prepared(data: Data) -> _Member:
        block, _, centres = at_unit_size(data)
        lanes = Starts(np.zeros(len(STARTS), np.int32), model.form, starts)
        problems, season_dof = set_up(model.cycle, block, lanes, bounds, None)
        series, centres = take_lanes((block, centres), 0)
        k = parameter_count(model.form, free, season_dof[0], series.columns)
        # A perfect fit to too few values would make the whole panel's likelihood unbounded.
        usable = series.suits(model.form) & (series.count >= k)
        return _Member(series, centres, problems, k - sum(1 * each for each in free), usable)

    data = rows_of(model, given).data
    usable = prepared(data).suits
    columns = None if data.regressors is None else jnp.where(usable, data.regressors, 0)
    return prepared(Data(jnp.where(usable, data.y, 1), columns))._replace(suits=usable)


class _Joint(NamedTuple):
    """The panel's problem from one start, in `common` (4,) and `own` (axes, series) variables."""

    panel: _Member
    problems: Problem
    spread: Scalar

    def positions(self, common: Shared, own: Own) -> tuple[Own, PerSeries]:
        """Each series' position in its own space, and its part of the prior."""
        scale = self.problems.space.scale[:4]
        curvature, spread = jnp.where(scale > 0, scale, 1) ** -2, lax.stop_gradient(self.spread)
        # Both kinds of variable are scaled by their guessed curvature, as a lone series' are.
        pooled = jnp.sum(curvature / (1 + spread**2 * curvature / 2), axis=1)
        departures = own[:4] / jnp.sqrt(2 + spread**2 * curvature)
        phases = (common / jnp.sqrt(pooled))[:, None] + self.spread * departures
        return jnp.vstack([phases * jnp.sqrt(curvature), own[4:]]), jnp.sum(departures**2, axis=0)

    def evaluate(self, x: Float[Array, "variables"]) -> tuple[Scalar, Estimate]:
        """The objective, differentiably, of both kinds of variable in one vector."""
        positions, prior = self.positions(x[:4], x[4:].reshape(self.problems.space.scale.shape))
        one = partial(objective, Recipe())
        values, estimates = each_lane(one, self.problems, self.panel.series, positions)
        return jnp.sum(jnp.where(self.panel.suits, values + prior, 0)), estimates

    def search(self) -> tuple[Search, Search]:
        own, dtype = jnp.zeros_like(self.problems.space.scale), self.spread.dtype
        strides, common = inverse_strides(self.problems.space), jnp.zeros(4, dtype)
        moved = self.positions(common + 1, own)[0]
        unstarted = bfgs(0.0).init(own)

        def trial(common: Shared, kept: Search) -> tuple[Scalar, Shared, Search]:
            value, gradient, found = self._given(common, kept.best)
            return value.sum(), gradient.sum(axis=1), found

        # The sum is only as exact as the searches that it adds up.
        enough = max(plan_of(Recipe(), dtype).tolerance, 1e-7) * own.shape[1]
        limits = (moved * strides)[:4].max(axis=1), enough, _OUTER_STEPS
        return minimise(trial, common, unstarted, *limits)

    def _given(self, common: Shared, own: Own) -> tuple[PerSeries, Phases, Search]:
        """Each series' least objective at these common phases, and its gradient in them."""
        recipe, series, space = Recipe(), self.panel.series, self.problems.space
        tape, origin = blank_tape(series.y, space.period), jnp.zeros_like(common)

        fused = jax.default_backend() == "cpu" and own.shape[1] >= 64

        def trial(own: Own, _: Phases) -> tuple[PerSeries, Own, Phases]:
            (positions, prior), pull = jax.vjp(partial(self.positions, common), own)
            value, gradient = swept(recipe, self.problems, series, positions, tape, fused)[:2]
            return value + prior, pull((gradient, jnp.ones_like(prior)))[0], gradient[:4]

        strides = inverse_strides(space) * self.positions(origin, jnp.ones_like(own))[0]
        plan = plan_of(recipe, own.dtype)
        limits = strides, plan.tolerance, plan.max_steps
        found, gradient = minimise(trial, own, jnp.zeros_like(own[:4]), *limits)
        # At a series' optimum its gradient balances the prior's, which is the one to go by: it
        # has no kinks where bounds meet. With next to no spread, it is all rounding.
        per_common = self.positions(origin + 1, jnp.zeros_like(own))[0][:4]
        per_own = self.positions(origin, jnp.ones_like(own))[0][:4]
        prior = jax.grad(lambda own: self.positions(origin, own)[1].sum())(found.best)[:4]
        gradient = per_common * jnp.where(self.spread > 0.03, -prior / per_own, gradient)
        counted = self.panel.suits
        return jnp.where(counted, found.value, 0), jnp.where(counted, gradient, 0), found
