"""Holt-Winters: the classical form of the recursion, with R's measure of its errors."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._estimate.candidates import Task
from etsjax.core._estimate.data import Data, at_unit_size
from etsjax.core._estimate.fit import best_optima
from etsjax.core._estimate.search import Plan
from etsjax.core._model.arrays import Block, PerSeries, Scalar, SeriesMask
from etsjax.core._model.names import form_of
from etsjax.core._model.recursion import step
from etsjax.core._model.types import Group, Smoothing, State, rescaled
from etsjax.core._predict.filter import run_group
from etsjax.core._predict.runaway import overshoot
from etsjax.core._settings import RUNAWAY_LIMITS

Grid: TypeAlias = Float[Array, "grid series"]
Ends: TypeAlias = tuple[PerSeries, PerSeries]

_GRID = 8  # values of alpha that are tried at once
_ZOOMS = 5  # each narrows the grid 3.5 times, to a spacing of 0.001 at the last


def searched(
    plan: Plan, period: int, task: Task, data: Data
) -> tuple[Smoothing, State, SeriesMask]:
    """The best parameters and initial state, which are NaN where there are none, and whether the
    search converged."""
    series = at_unit_size(data)
    optimum = best_optima(plan, period, task, series).optimum
    initial = rescaled(task.form, optimum.estimate.point.initial, series.size)
    initial = initial.replace(level=jnp.where(jnp.isfinite(optimum.value), initial.level, jnp.nan))
    return optimum.estimate.point.smoothing, initial, optimum.converged


def best_alpha(level: PerSeries, low: Scalar | float, high: Scalar | float, y: Block) -> PerSeries:
    """Simple smoothing by squared error. On one axis, a grid that zooms in is several times
    quicker than a search from several starts."""

    def squared_errors(alpha: Grid) -> Grid:
        nothing: Any = 0
        smoothing = Smoothing(alpha, nothing, nothing, nothing + 1)

        def advance(carry: tuple[Grid, Grid], y: PerSeries) -> tuple[tuple[Grid, Grid], None]:
            after = step(form_of("ANN"), smoothing, State(carry[0], nothing), y, y == y)
            return (after.level, carry[1] + after.error**2), None

        zero = jnp.zeros_like(alpha)
        return lax.scan(advance, (level + zero, zero), y, unroll=4)[0][1]

    def zoom(ends: Ends, _: None) -> tuple[Ends, PerSeries]:
        alpha, spacing = jnp.linspace(*ends, _GRID), (ends[1] - ends[0]) / (_GRID - 1)
        squares = squared_errors(alpha)
        near = jnp.argmin(squares, axis=0).clip(1, _GRID - 2) + jnp.arange(-1, 2)[:, None]
        left, centre, right = jnp.take_along_axis(alpha, near, 0)
        a, b, c = jnp.take_along_axis(squares, near, 0)
        curved = a + c > 2 * b  # then the best is the foot of the parabola through the three
        foot = centre + spacing * (a - c) / jnp.where(curved, 2 * (a + c - 2 * b), 1)
        best = jnp.where(curved, foot.clip(left, right), jnp.where(a <= c, left, right))
        return (left, right), best

    ends = jnp.full_like(level, low), jnp.full_like(level, high)
    return lax.scan(zoom, ends, length=_ZOOMS)[1][-1].clip(low, high)


def smoothed(
    model: Group, y: Block, unknowns: PerSeries, sizes: tuple[PerSeries, ...]
) -> tuple[Group, PerSeries]:
    """Run the recursion over y. Gives the model, of weight 0 where it overflows or runs away, and
    its sum of squared errors. `sizes` are the whole series' extremes and count.

    The variance is the errors' sample variance, allowing for `unknowns` estimated states. With a
    relative season it is a ratio of sums, which one forecast near zero cannot upset, and the
    error becomes relative, which gives the forecast's variance a closed form.
    """
    form, seen = model.form, y == y
    group, steps, _ = run_group(model, y, seen)
    count = seen.sum(axis=0).astype(y.dtype)
    squares, dof = jnp.sum(steps.error**2, axis=0), (count - unknowns.clip(1)).clip(0)
    if form.relative_season:
        spread = squares * count / jnp.sum(jnp.where(seen, steps.mean**2, 0), axis=0)
    else:
        spread = jnp.maximum(squares - steps.error.sum(axis=0) ** 2 / count, 0)
    sigma2 = jnp.nan_to_num(jnp.where(dof > 0, spread / dof, 0))
    form = form._replace(relative_error=form.relative_season)
    group = group._replace(form=form, sigma2=sigma2, dof=dof)
    sound = jnp.isfinite(jnp.vstack([*jax.tree.leaves(group.final), squares])).all(axis=0)
    sound &= overshoot(group, *sizes) <= RUNAWAY_LIMITS["holt-winters"]
    return group._replace(weight=sound.astype(y.dtype)), squares
