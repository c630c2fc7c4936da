"""Fit a panel whose series share their smoothing parameters, wholly or in part.

Series i has the phases (see `share_at`) μ + spread·zᵢ, and the objective is the sum of the
series' own objectives and Σ|zᵢ|², a normal prior on each departure from the common μ. An
outer search moves μ, and at each trial every series searches for its own zᵢ and initial state.
"""

from functools import partial
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int

from etsjax.core._api import checks
from etsjax.core._api.fit import Fit, plan_of
from etsjax.core._api.rows import rows_of, series_of
from etsjax.core._estimate.coordinates import STARTS, Start, inverse_strides
from etsjax.core._estimate.data import Data, Series, at_unit_size
from etsjax.core._estimate.objective import objective, swept
from etsjax.core._estimate.problem import Estimate, Problem, Recipe, set_up
from etsjax.core._model.arrays import PerSeries, Scalar, SeriesMask, take_lanes
from etsjax.core._model.bounds import Bounds, Limit, codes_with, free_parameters, make_bounds
from etsjax.core._model.errors import residual_dof
from etsjax.core._model.meshes import on_any_mesh
from etsjax.core._model.names import Model
from etsjax.core._model.types import NORMAL, Smoothing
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
    length, regressors = (a if a is None else jnp.asarray(a) for a in (length, regressors))
    for name, part in (("length", length), ("regressors", regressors)):
        if part is not None and part.shape[:1] != y.shape[:1]:
            raise ValueError(f"{name} must have {len(y)} series first, not shape {part.shape}")
    if jnp.ndim(spread) or (isinstance(spread, Real) and not 0 <= float(spread) <= 10):
        raise ValueError(f"spread must be one number from 0 to 10, not {spread!r}")
    bounds = jax.tree.map(lambda bound: jnp.asarray(bound, y.dtype), make_bounds(limits))
    return _fit_pooled(model, bounds, (y, length, regressors), jnp.asarray(spread, y.dtype))


@partial(jax.jit, static_argnums=0)
def _fit_pooled(model: Model, bounds: Bounds, given: tuple[Any, ...], spread: Scalar) -> Fit:
    def data_of(*one: Any) -> Data:
        return take_lanes(rows_of(model, series_of(model, *one)).data, 0)

    form, data = model.form, jax.vmap(data_of, out_axes=-1)(*given)
    count = data.y.shape[1]
    starts = jnp.tile(jnp.array(STARTS, data.y.dtype)[..., None], count)
    series = at_unit_size(data)
    k = set_up(model.cycle, series, form, bounds, starts[0], None)[1]
    # A perfect fit to too few values would make the whole panel's likelihood unbounded.
    suits = series.suits(form) & (series.count >= k)
    # A series that cannot take part is swapped for harmless values.
    columns = None if data.regressors is None else jnp.where(suits, data.regressors, 0)
    series = at_unit_size(Data(jnp.where(suits, data.y, 1), columns))

    def from_start(start: Start) -> _Joint:
        problems = set_up(model.cycle, series, form, bounds, start, None)[0]
        return _Joint(series, suits, problems, spread)

    optima = undifferentiated(lambda: lax.map(lambda start: from_start(start).search(), starts))
    winner = jnp.argmin(optima[0].value)
    outer, inner = jax.tree.map(lambda part: part[winner], optima)
    joint = from_start(starts[winner])
    x = jnp.concatenate([outer.best, inner.best.ravel()])
    x = at_optimum(joint.evaluate, Partial(partial(arrow_step, 4, count)), x)
    estimates = joint.evaluate(x)[1]

    shared = sum(1 * free for free in free_parameters(form, model.seasonal, bounds))
    params = estimates.params(form, series, residual_dof(series.count, k - shared))
    params = jax.tree.map(lambda part: jnp.where(suits, part, jnp.nan).T, params)
    converged = outer.converged & inner.converged & suits & (estimates.point.excess < 1e-6)
    return Fit(params, converged, jnp.full(count, outer.evaluations))


class _Joint(NamedTuple):
    """The panel's problem from one start, in `common` (4,) and `own` (axes, series) variables."""

    series: Series
    suits: SeriesMask  # whether each takes part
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
        values, estimates = each_lane(one, self.problems, self.series, positions)
        return jnp.sum(jnp.where(self.suits, values + prior, 0)), estimates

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
        recipe, series, space = Recipe(), self.series, self.problems.space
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
        return jnp.where(self.suits, found.value, 0), jnp.where(self.suits, gradient, 0), found
