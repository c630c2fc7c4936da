"""Fit a choice of models to a block of series. `core.fit` and the tables both end here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from etsjax.core._combine.candidates import eligible, status_of, values_needed
from etsjax.core._combine.ensemble import Ensemble, Regressors
from etsjax.core._combine.weights import Evidence, best_alone, check_criterion, spread
from etsjax.core._estimate.data import Data, Scaled, at_unit_size, extremes, suits
from etsjax.core._estimate.fit import Optima, Plan, Task, best_optima, group_of
from etsjax.core._estimate.problem import Estimate, Problem, Recipe, Series
from etsjax.core._estimate.uncertainty import Neighbourhood, coefficient_errors
from etsjax.core._model.arrays import Array, Tree, gradient_only_where, take_lanes
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.errors import deviance, residual_dof, resolution
from etsjax.core._model.names import Model, by_group, is_seasonal
from etsjax.core._model.types import Form, Group, Smoothing, rescaled_group
from etsjax.core._settings import ALPHA_CAPS, COMBINED_STARTS, FAR_START, LONE_VALUE_SPREAD
from etsjax.core._solve.implicit import undifferentiated
from etsjax.core._solve.xla import each_lane


@dataclass(frozen=True)
class Choice:
    """How the candidates are fitted and weighted. It is static under `jit`."""

    plan: Plan
    periods: tuple[int, ...]  # of each group
    combined: bool
    criterion: str = "aicc"

    @classmethod
    def of(cls, model: Model, codes: Sequence[str], plan: Plan, criterion: str) -> "Choice":
        check_criterion(criterion)
        if model.combined:
            recipe, starts = replace(plan.recipe, weak_priors=True), COMBINED_STARTS
            if plan.far_ahead:
                starts = tuple((*FAR_START, cap) for cap in ALPHA_CAPS)
            plan = replace(plan, recipe=recipe, starts=starts)
        periods = tuple(model.period if is_seasonal(group[0]) else 1 for group in by_group(codes))
        return cls(plan, periods, model.combined, criterion)


class Tried(NamedTuple):
    """Figures for every candidate, as (candidates, series)."""

    deviance: Array  # −2 log L in R's convention; NaN where nothing was found
    parameters: Array  # k; 0 where the series cannot take the model
    converged: Array
    evaluations: Array


class Chosen(NamedTuple):
    ensemble: Ensemble
    tried: Tried
    status: Array  # (series,) a `Status`
    needed: Array  # (series,) the values that the simplest candidate needs


# Runs calls of `function(*static, *args)`, which a table compiles as programs of their own
Stages = Callable[
    [Sequence[tuple[Callable[..., Any], tuple[Any, ...], tuple[Any, ...]]]], list[Any]
]


def inline(calls: Any) -> list[Any]:
    return [function(*static, *args) for function, static, args in calls]


def fit_choice(
    choice: Choice,
    forms: Sequence[Form],
    bounds: Bounds,
    data: Data,
    warm: Ensemble | None = None,
    run: Stages = inline,
) -> Chosen:
    """`forms` has each group's flags, as (candidates, series)."""
    ((scaled, admitted),) = run([(_admit, (choice.periods,), (forms, bounds, data))])
    starts = warm.groups if warm else [None] * len(forms)
    fitted = run(
        [
            (_fit_group, (choice.plan, period), (Task(form, bounds, wanted, warm=start), scaled))
            for period, form, wanted, start in zip(
                choice.periods, forms, admitted.wanted, starts, strict=True
            )
        ]
    )
    weighing = choice.combined, choice.criterion, choice.plan.far_ahead
    return run([(_weigh, weighing, (fitted, scaled, admitted))])[0]


class _Admitted(NamedTuple):
    wanted: list[Array]  # for each group, which candidates to fit
    able: Array
    count: Array
    needed: Array
    ranges: tuple[Array, Array] | None  # of the regressors


def _admit(
    periods: tuple[int, ...], forms: Sequence[Form], bounds: Bounds, data: Data
) -> tuple[Scaled, _Admitted]:
    scaled = at_unit_size(data)
    series, pairs = scaled.series, zip(forms, periods, strict=True)
    seen, able = series.y == series.y, jnp.concatenate([suits(form, series) for form in forms])
    to_fit, to_compare = _joined([values_needed(*pair, bounds, series) for pair in pairs])
    wanted = eligible(able, seen.sum(axis=0), to_fit, to_compare)
    wanted = jnp.split(wanted, np.cumsum([len(form.trended) for form in forms])[:-1])
    ranges = None
    if data.regressors is not None:
        ranges = extremes(jnp.where(seen[:, None], data.regressors, jnp.nan))
    return scaled, _Admitted(wanted, able, seen.sum(axis=0), to_fit[0], ranges)


class _Fitted(NamedTuple):
    group: Group
    evidence: Evidence
    tried: Tried
    errors: Array  # of the coefficients of the group's likeliest candidate, or None


def _fit_group(plan: Plan, period: int, task: Task, scaled: Scaled) -> _Fitted:
    series, size, centres = scaled
    plan = replace(plan, recipe=plan.recipe.around(take_lanes(centres, 0)))
    task = task._replace(warm=task.warm and rescaled_group(task.warm, 1 / size))
    optima = best_optima(plan, period, task, series)
    group, evidence, tried = _assess(plan, optima, series)
    tried = tried._replace(
        deviance=tried.deviance + 2 * series.count * jnp.log(size),
        parameters=jnp.where(task.wanted, tried.parameters, 0),
    )
    errors = None
    if centres is not None:
        best = jnp.argmin(
            jnp.nan_to_num(evidence.score + 2 * evidence.parameters, nan=jnp.inf), axis=0
        )
        best = take_lanes(optima, best * len(size) + np.arange(len(size)))
        errors = _coefficient_errors(plan.recipe, best, series) * size
    return _Fitted(rescaled_group(group, size), evidence, tried, errors)


def _weigh(
    combined: bool,
    criterion: str,
    far_ahead: bool,
    fitted: Sequence[_Fitted],
    scaled: Scaled,
    admitted: _Admitted,
) -> Chosen:
    groups, evidence, tried, errors = zip(*fitted, strict=True)
    evidence, tried, count = _joined(evidence), _joined(tried), scaled.series.count
    if combined:
        weights = spread(evidence, count, criterion, far_ahead)
    else:
        weights = best_alone(evidence, count, criterion)
    ensemble = Ensemble(groups).with_parts(weight=weights)
    if scaled.centres is not None:
        first_leads = jnp.argmax(weights, axis=0) < len(groups[0].weight)
        error = jnp.where(first_leads, errors[0], errors[-1])
        ensemble = ensemble._replace(regressors=Regressors(scaled.centres, error, *admitted.ranges))
    wanted, found = jnp.concatenate(admitted.wanted), jnp.isfinite(tried.deviance)
    status = status_of(admitted.count, admitted.able, wanted, found, weights)
    return Chosen(ensemble, tried, status, admitted.needed)


def _joined(parts: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


def _assess(plan: Plan, optima: Optima, series: Series) -> tuple[Group, Evidence, Tried]:
    """One group's optima as models, and the evidence for them, by (candidates, series)."""
    problem, optimum, k, overshoot = optima
    size, form, estimate = len(series.unit), problem.space.form, optimum.estimate
    found, which = overshoot < jnp.inf, np.arange(len(k)) % size
    if plan.layout is None:
        inputs = gradient_only_where(found, (problem, take_lanes(series, which)))
        estimate = each_lane(partial(_differentiable, plan.recipe), *inputs, optimum.x)
    # A model that was not found gets harmless values, so that no NaN reaches a sum or a gradient.
    estimate = jax.tree.map(lambda part: jnp.where(found, part, 1), estimate)
    estimate = estimate._replace(
        smoothing=Smoothing(*(p * found for p in estimate.smoothing[:3]), estimate.smoothing.phi)
    )

    count, total, floor = series.count[which], estimate.total, resolution(k.dtype)
    group = group_of(form, estimate, residual_dof(count, k))
    sigma2 = jnp.where(problem.count == 1, LONE_VALUE_SPREAD**2, group.sigma2)
    group = group._replace(sigma2=sigma2, dof=group.dof * found)
    count = jnp.where(found, count, 1)
    fitness = jnp.where(found, deviance(total, count), jnp.nan)
    evenness = (total.absolutes / count + floor) ** 2 / (total.squares / count + floor**2)
    score = optimum.value if plan.far_ahead else fitness
    evidence = Evidence(score, k, evenness, overshoot, ~form.needs_positive)
    tried = Tried(fitness, k, optimum.converged & found, optimum.evaluations * found)
    return jax.tree.map(lambda a: a.reshape(*a.shape[:-1], -1, size), (group, evidence, tried))


def _differentiable(recipe: Recipe, problem: Problem, series: Series, x: Array) -> Estimate:
    near = Neighbourhood.of(recipe, problem, series, x)
    return near.estimate(near.optimum_move())


def _coefficient_errors(recipe: Recipe, best: Optima, series: Series) -> Array:
    """With the variance corrected for k, as `sigma2` is. They have no derivatives."""

    def find() -> Array:
        errors = each_lane(
            partial(coefficient_errors, recipe), best.problem, series, best.optimum.x
        )
        return errors * jnp.sqrt(series.count / residual_dof(series.count, best.parameters))

    return undifferentiated(find)
