"""Fit a choice of models to a block of series. `core.fit` and the tables both end here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from etsjax.core._combine.candidates import eligible, status_of, values_needed
from etsjax.core._combine.ensemble import Ensemble, Regressors
from etsjax.core._combine.weights import Evidence, best_alone, check_criterion, spread
from etsjax.core._estimate.data import Data, at_unit_size, extremes, suits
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


def fit_choice(
    choice: Choice,
    forms: Sequence[Form],
    bounds: Bounds,
    data: Data,
    warm: Ensemble | None = None,
) -> Chosen:
    """`forms` has each group's flags, as (candidates, series)."""
    series, size, centres = at_unit_size(data)
    plan = replace(choice.plan, recipe=choice.plan.recipe.around(take_lanes(centres, 0)))
    count, pairs = (series.y == series.y).sum(axis=0), list(zip(forms, choice.periods, strict=True))
    able = jnp.concatenate([suits(form, series) for form in forms])
    to_fit, to_compare = _joined([values_needed(*pair, bounds, series) for pair in pairs])
    wanted = eligible(able, count, to_fit, to_compare)

    edges, found = np.cumsum([0, *(len(form.trended) for form in forms)]), []
    for i, (form, period) in enumerate(pairs):
        start = warm and rescaled_group(warm.groups[i], 1 / size)
        task = Task(form, bounds, wanted[edges[i] : edges[i + 1]], warm=start)
        found.append(best_optima(plan, period, task, series))
    groups, evidence, tried = zip(*(_assess(plan, each, series) for each in found), strict=True)
    evidence, tried = _joined(evidence), _joined(tried)

    if choice.combined:
        weights = spread(evidence, series.count, choice.criterion, plan.far_ahead)
    else:
        weights = best_alone(evidence, series.count, choice.criterion)
    ensemble = Ensemble(groups).with_parts(weight=weights).each(lambda g: rescaled_group(g, size))
    if centres is not None:
        errors = _coefficient_errors(plan.recipe, found, ensemble, series) * size
        ranges = extremes(jnp.where((series.y == series.y)[:, None], data.regressors, jnp.nan))
        ensemble = ensemble._replace(regressors=Regressors(centres, errors, *ranges))
    tried = tried._replace(
        deviance=tried.deviance + 2 * series.count * jnp.log(size),
        parameters=jnp.where(wanted, tried.parameters, 0),
    )
    status = status_of(count, able, wanted, jnp.isfinite(tried.deviance), weights)
    return Chosen(ensemble, tried, status, to_fit[0])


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


def _coefficient_errors(
    recipe: Recipe, found: Sequence[Optima], ensemble: Ensemble, series: Series
) -> Array:
    """Those of each series' best candidate, with its variance corrected for k as `sigma2` is."""
    size, errors = len(series.unit), 0.0
    heaviest = jnp.argmax(jnp.stack([g.weight.max(axis=0) for g in ensemble.groups]), axis=0)
    for i, (optima, group) in enumerate(zip(found, ensemble.groups, strict=True)):
        best = take_lanes(optima, jnp.argmax(group.weight, axis=0) * size + np.arange(size))
        work = partial(each_lane, partial(coefficient_errors, recipe), best.problem, series)
        own = undifferentiated(partial(work, best.optimum.x))
        count = lax.stop_gradient(series.count)
        own *= jnp.sqrt(count / residual_dof(count, best.parameters))
        errors = jnp.where(heaviest == i, own, errors)
    return errors
