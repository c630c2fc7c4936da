"""Search for each candidate's parameters, and choose the best by an information criterion.

`fit_choice` is three steps: `admit`, `fit_group` for the models without a season and for those with
one, and `select`. A table compiles each apart, so that they compile side by side and are shared.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from etsjax.core._estimate.candidates import eligible, status_of, values_needed
from etsjax.core._estimate.cycles import fit_cycles
from etsjax.core._estimate.data import Data, Scaled, at_unit_size, suits
from etsjax.core._estimate.fit import Optima, Plan, Task, Tried, best_optima, group_of
from etsjax.core._estimate.problem import Estimate, Problem, Recipe, Series
from etsjax.core._estimate.uncertainty import Neighbourhood, coefficient_errors
from etsjax.core._model.arrays import (
    AnyArray,
    CandidateMask,
    PerCandidate,
    PerRegressor,
    PerSeries,
    SeriesInts,
    Tree,
    Vector,
    gradient_only_where,
    last_observed,
    take_lanes,
    time_axis,
)
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.ensemble import Ensemble
from etsjax.core._model.errors import criteria, deviance, residual_dof
from etsjax.core._model.names import Model, by_group, is_seasonal
from etsjax.core._model.types import COUNTS, NORMAL, Form, Group, Smoothing, rescaled_group
from etsjax.core._settings import LONE_VALUE_SPREAD, RUNAWAY_LIMITS
from etsjax.core._solve.implicit import undifferentiated
from etsjax.core._solve.xla import each_lane


@dataclass(frozen=True)
class Choice:
    """How the candidates are fitted and compared. It is static under `jit`."""

    plan: Plan
    periods: tuple[Any, ...]  # of each group
    criterion: str

    @classmethod
    def of(cls, model: Model, codes: Sequence[str], plan: Plan, criterion: str) -> "Choice":
        check_criterion(criterion)
        recipe = replace(plan.recipe, normal=model.family == NORMAL)
        if model.cycled and not recipe.plain:
            raise ValueError(
                "several seasons, or a fractional one, take no other loss, optimizer or prior"
            )
        period = model.periods if model.cycled else model.first_period
        periods = tuple(period if is_seasonal(group[0]) else 1 for group in by_group(codes))
        return cls(replace(plan, recipe=recipe), periods, criterion)


class Admitted(NamedTuple):
    wanted: list[CandidateMask]  # for each group, which candidates to fit
    able: CandidateMask  # whether each can take the values, however many they are
    needed: PerSeries  # the values that the simplest candidate needs


class FittedGroup(NamedTuple):
    group: Group
    tried: Tried
    errors: PerRegressor | None  # of the coefficients of the group's likeliest candidate


class Chosen(NamedTuple):
    ensemble: Ensemble
    tried: Tried  # in the units of the data
    status: SeriesInts  # a `Status`
    needed: PerSeries
    observed: SeriesInts  # the values that the candidates were fitted to
    reached: SeriesInts  # the rows up to the final states


def check_criterion(criterion: str) -> None:
    if criterion not in ("aicc", "aic", "bic"):
        raise ValueError(f"criterion must be 'aicc', 'aic' or 'bic', not {criterion!r}")


def fit_choice(
    choice: Choice, forms: Sequence[Form], bounds: Bounds, data: Data, warm: Ensemble | None
) -> Chosen:
    """`forms` has each group's flags, as (candidates, series)."""
    scaled, admitted = admit(choice.periods, forms, bounds, data)
    starts = warm.groups if warm else [None] * len(forms)
    groups = zip(choice.periods, forms, admitted.wanted, starts, strict=True)
    fitted = [
        fit_group(choice.plan, period, Task(form, bounds, wanted, warm=start), scaled)
        for period, form, wanted, start in groups
    ]
    return select(choice.criterion, fitted, scaled, admitted)


def admit(
    periods: tuple[int, ...], forms: Sequence[Form], bounds: Bounds, data: Data
) -> tuple[Scaled, Admitted]:
    """The series at unit size, and the candidates that each is to be fitted by."""
    scaled = at_unit_size(data)
    series = scaled.series
    able = jnp.concatenate([suits(form, series) for form in forms])
    pairs = zip(forms, periods, strict=True)
    to_fit, to_compare = _joined([values_needed(*pair, bounds, series) for pair in pairs])
    wanted = eligible(able, jnp.sum(~jnp.isnan(series.y), axis=0), to_fit, to_compare)
    edges = np.cumsum([len(cast(Array, form.trended)) for form in forms])
    return scaled, Admitted(jnp.split(wanted, edges[:-1]), able, to_fit[0])


def fit_group(plan: Plan, period: Any, task: Task, scaled: Scaled) -> FittedGroup:
    """Of one whole period, or a tuple of any."""
    series, size, centres = scaled
    errors = None
    if isinstance(period, tuple):
        group, tried = fit_cycles(plan, period, task, series)
    else:
        plan = replace(plan, recipe=plan.recipe.around(take_lanes(centres, 0)))
        task = task._replace(warm=task.warm and rescaled_group(task.warm, 1 / size))
        optima = best_optima(plan, period, task, series)
        group, tried = _assess(plan, optima, series)
        if centres is not None:
            errors = _coefficient_errors(plan.recipe, optima, tried, series) * size
    tried = tried._replace(parameters=jnp.where(task.wanted, tried.parameters, 0))
    return FittedGroup(rescaled_group(group, size), tried, errors)


def select(
    criterion: str, fitted: Sequence[FittedGroup], scaled: Scaled, admitted: Admitted
) -> Chosen:
    """Give each series' best candidate all the weight."""
    groups, figures, errors = zip(*fitted, strict=True)
    series, size, centres = scaled
    tried = _joined(figures)
    weights = _best(tried, series.count, criterion)
    first_leads = jnp.argmax(weights, axis=0) < len(groups[0].weight)
    error = None if errors[0] is None else jnp.where(first_leads, errors[0], errors[-1])
    ensemble = Ensemble(groups, centres, error).with_parts(weight=weights)
    if groups[0].form.family != COUNTS:  # whose probabilities have no unit
        tried = tried._replace(deviance=tried.deviance + 2 * series.count * jnp.log(size))
    seen = ~jnp.isnan(series.y)
    observed = seen.sum(axis=0)
    wanted = jnp.concatenate(admitted.wanted)
    status = status_of(observed, admitted.able, wanted, jnp.isfinite(tried.deviance), weights)
    return Chosen(ensemble, tried, status, admitted.needed, observed, last_observed(seen))


def best_converged(weights: AnyArray, converged: AnyArray) -> AnyArray:
    """For each series, whether it has a model and the search for that converged."""
    return (converged & (weights > 0)).any(axis=0)


def _best(tried: Tried, count: PerSeries, criterion: str) -> PerCandidate:
    """1 for the best of those that do not run away, or else do so least. The simplest wins ties."""
    tried = lax.stop_gradient(tried)
    tolerated = tried.overshoot.min(axis=0).clip(1, RUNAWAY_LIMITS["ets"])
    usable = jnp.isfinite(tried.deviance) & (tried.overshoot <= tolerated)
    score = criteria(tried.deviance, count, tried.parameters)[criterion]
    # A lone candidate stands even if it has no AICc.
    score = jnp.where(usable, jnp.fmin(score, jnp.finfo(score.dtype).max / 4), jnp.inf)
    best = jnp.argmax(score - score.min(axis=0) < 1e-9, axis=0)
    return (usable & (time_axis(len(score), 2) == best)).astype(score.dtype)


def _joined(parts: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


def _assess(plan: Plan, optima: Optima, series: Series) -> tuple[Group, Tried]:
    """One group's optima as models, and their figures, by (candidates, series)."""
    problem, optimum, k, overshoot = optima
    size = len(series.unit)
    which = np.arange(len(k)) % size
    found = overshoot < jnp.inf
    estimate = optimum.estimate
    if plan.layout is None:
        inputs = gradient_only_where(found, (problem, take_lanes(series, which)))
        estimate = each_lane(partial(_differentiable, plan.recipe), *inputs, optimum.x)
    # A model that was not found gets harmless values, so that no NaN reaches a sum or a gradient.
    estimate = jax.tree.map(lambda part: jnp.where(found, part, 1), estimate)
    alpha, beta, gamma = (p * found for p in estimate.smoothing[:3])
    estimate = estimate._replace(smoothing=Smoothing(alpha, beta, gamma, estimate.smoothing.phi))

    count = series.count[which]
    group = group_of(problem.space.form, estimate, residual_dof(count, k))
    sigma2 = jnp.where(problem.count == 1, LONE_VALUE_SPREAD**2, group.sigma2)
    group = group._replace(sigma2=sigma2, dof=group.dof * found)
    fitness = estimate.family.deviance if estimate.family else deviance(estimate.total, count)
    fitness = jnp.where(found, fitness, jnp.nan)
    tried = Tried(fitness, k, overshoot, optimum.converged & found, optimum.evaluations * found)
    return jax.tree.map(lambda a: a.reshape(*a.shape[:-1], -1, size), (group, tried))


def _differentiable(recipe: Recipe, problem: Problem, series: Series, x: Vector) -> Estimate:
    near = Neighbourhood.of(recipe, problem, series, x)
    return near.estimate(near.optimum_move())


def _coefficient_errors(
    recipe: Recipe, optima: Optima, tried: Tried, series: Series
) -> PerRegressor:
    """Of the likeliest candidate, corrected for k as `sigma2` is. They have no derivatives."""
    size = len(series.unit)
    likeliest = jnp.argmin(jnp.nan_to_num(tried.deviance + 2 * tried.parameters, nan=jnp.inf), 0)
    best = take_lanes(optima, likeliest * size + np.arange(size))

    def find() -> PerRegressor:
        of_lane = partial(coefficient_errors, recipe)
        errors = each_lane(of_lane, best.problem, series, best.optimum.x)
        return errors * jnp.sqrt(series.count / residual_dof(series.count, best.parameters))

    return undifferentiated(find)
