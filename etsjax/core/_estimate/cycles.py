"""Fit named models that have several seasons, or a fractional one, by maximum likelihood.

The initial seasons are solved for, as a long one's always is. The search is over the smoothing
parameters, the level, the slope and the regressors' coefficients.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from etsjax.core._estimate.candidates import Task, Tried
from etsjax.core._estimate.coordinates import phase_of, share_at
from etsjax.core._estimate.initial import guess, guess_coefficients
from etsjax.core._estimate.problem import Series
from etsjax.core._estimate.search import Plan
from etsjax.core._estimate.seasons import initial_seasons
from etsjax.core._model import errors
from etsjax.core._model.arrays import PerCandidate, Position, Scalar, Values, time_axis
from etsjax.core._model.bounds import free_parameters, from_shares
from etsjax.core._model.cycles import run_cycles, slots
from etsjax.core._model.types import Group, Smoothing, State, choose, present
from etsjax.core._solve.implicit import at_optimum, lane_step, undifferentiated
from etsjax.core._solve.optimisers import Search, minimise
from etsjax.core._solve.xla import each_lane, kernel_if

_STARTS = 0.05, 0.6  # of α: correlated errors give an optimum near each


def fit_cycles(
    plan: Plan, periods: tuple[float, ...], task: Task, series: Series
) -> tuple[Group, Tried]:
    """Arrays end in (candidates, series)."""
    y, seen, columns = series.y, series.y == series.y, series.regressors
    count = series.count
    zero = jnp.zeros(task.wanted.shape, y.dtype)
    form = jax.tree.map(lambda flag: jnp.broadcast_to(flag, zero.shape), task.form)
    form = form._replace(periods=periods)
    regression = None if columns is None else guess_coefficients(y, seen, columns)
    plain = series.less_regression(regression and regression[0])

    def of_each_form(added: Values, logarithms: Values) -> Values:
        return choose(form.relative_season, jnp.exp(logarithms)[:, None], added[:, None]) + zero

    seasons = partial(each_lane, partial(initial_seasons, periods))
    both_ways = seasons(plain), seasons(jnp.log(plain.clip(1e-6)))
    tables, adjusted = jax.tree.map(of_each_form, *both_ways)
    known = jnp.broadcast_to(seen[:, None], adjusted.shape)
    first = lax.stop_gradient(guess(adjusted, known, 1, False))
    free = free_parameters(form, True, task.bounds)
    longest, seasons_count = max(map(slots, periods)), len(periods)

    # The axes: alpha, beta, phi, each gamma, the level, the slope, and the coefficients.
    flags = free.alpha, free.beta, free.phi, *[free.gamma] * seasons_count
    scales: list[Values | float] = [flag * (7 * count.clip(1)) ** -0.5 for flag in flags]
    scales[2] = 0.4 * free.phi
    scales += [first.noise, form.trended * first.noise / longest]
    shares = 0.0, 0.05, 0.8, *[0.15] * seasons_count
    origins: list[Values | float] = [*phase_of(jnp.array(shares, y.dtype))]
    origins += [first.flat_level, 0.0]
    if regression is not None:
        origins += [*lax.stop_gradient(regression[0])[:, None]]
        scales += [*lax.stop_gradient(regression[1])[:, None] * first.noise]
    origin, scale = (jnp.stack([zero + part for part in side]) for side in (origins, scales))
    phases = len(flags)

    def model_at(values: Position) -> Group:
        alpha, beta, phi, *shares = share_at(values[:phases])
        at_shares = partial(from_shares, form, longest, task.bounds)
        each = [at_shares(Smoothing(alpha, beta, gamma, phi))[0] for gamma in shares]
        gammas = jnp.stack([own.gamma / jnp.where(free.gamma, seasons_count, 1) for own in each])
        initial: State[Any] = State(values[phases], values[phases + 1], tables, 0 * values[phases])
        coefficients = None if columns is None else values[phases + 2 :]
        smoothing = each[-1]._replace(gamma=gammas.sum(axis=0))
        return Group(form, smoothing, initial, coefficients=coefficients, gammas=gammas)

    def outcome(values: Position) -> tuple[PerCandidate, tuple[Group, errors.Sums]]:
        group = model_at(values)
        left = jnp.where(seen, y, 0)[:, None] + zero
        if columns is not None:
            left -= jnp.sum(columns[:, :, None] * present(group.coefficients), axis=1)
        steps, final = run_cycles(group, left, seen[:, None])
        weights = 1.0 if series.weights is None else series.weights[:, None]
        total = errors.sums(steps, weights)
        value = jnp.where(jnp.all(steps.spread > 0, axis=0), errors.deviance(total, count), jnp.inf)
        return value, (group._replace(final=final), total)

    def search_from(share: Scalar) -> tuple[Position, Search]:
        start = origin.at[0].set(phase_of(share))

        def trial(x: Position, kept: None) -> tuple[PerCandidate, Position, None]:
            def along(axis: Position) -> tuple[PerCandidate, PerCandidate]:
                # Forward mode stores nothing.
                return jax.jvp(lambda x: outcome(start + scale * x)[0], (x,), (axis + 0 * x,))

            values, gradient = lax.map(along, jnp.eye(len(x), dtype=x.dtype)[..., None, None])
            return jnp.where(task.wanted, values[0], jnp.inf), gradient, None

        strides = jnp.where(time_axis(len(scale), 3) < phases, 4 * scale, 0)
        limits = strides, plan.tolerance, plan.max_steps
        found = minimise(trial, jnp.zeros_like(start), None, *limits)[0]
        return start + scale * found.best, found._replace(memory=None)

    def search_all() -> tuple[Float[Array, "starts axes candidates series"], Search]:
        return kernel_if(plan.fused, partial(lax.map, search_from))(jnp.array(_STARTS, y.dtype))

    both = undifferentiated(search_all) if plan.layout is None else search_all()
    first_wins = both[1].value[0] <= both[1].value[1]
    values, found = jax.tree.map(lambda part: jnp.where(first_wins, *part), both)
    usable = jnp.isfinite(found.value)
    if plan.layout is None:
        best = values

        def objective(move: Position) -> tuple[Scalar, None]:
            return jnp.sum(jnp.where(usable, outcome(best + scale * move)[0], 0)), None

        values = best + scale * at_optimum(objective, Partial(lane_step), 0 * best)
    group, total = outcome(values)[1]
    k = errors.parameter_count(form, flags, sum(slots(p) - 1 for p in periods), series.columns)
    k = zero + jnp.minimum(k, count / 2)  # a solved season is smoother than its slots
    dof = errors.residual_dof(count, k) * usable
    sigma2 = errors.innovation_variance(total, dof.clip(1))
    group = group._replace(sigma2=sigma2, weight=zero + 1, dof=dof)
    found_one = task.wanted & usable
    fitness = jnp.where(found_one, errors.deviance(total, count), jnp.nan)
    overshoot = jnp.where(found_one, zero, jnp.inf)
    return group, Tried(fitness, k, overshoot, found.converged & usable, found.evaluations)
