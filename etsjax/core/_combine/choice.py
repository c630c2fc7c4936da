"""Search for each candidate's parameters, and weight the candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from etsjax.core._calendar.named import Cycled, fit_cycles
from etsjax.core._combine.candidates import eligible, status_of, values_needed
from etsjax.core._combine.ensemble import Ensemble, Regressors
from etsjax.core._combine.weights import Evidence, best_alone, check_criterion, spread
from etsjax.core._estimate.data import Data, Scaled, at_unit_size, ranges_of, suits
from etsjax.core._estimate.fit import Optima, Plan, Task, best_optima, group_of
from etsjax.core._estimate.problem import (
    Estimate,
    Problem,
    Recipe,
    Series,
    series_of_lanes,
    with_logs,
)
from etsjax.core._estimate.uncertainty import Neighbourhood, coefficient_errors
from etsjax.core._model.arrays import (
    BlockMask,
    CandidateMask,
    PerCandidate,
    PerRegressor,
    PerSeries,
    SeriesInts,
    SeriesMask,
    Tree,
    Vector,
    gradient_only_where,
    last_observed,
    present,
    take_lanes,
)
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.errors import deviance, recent_factor, residual_dof, resolution
from etsjax.core._model.names import Model, by_group, is_seasonal
from etsjax.core._model.types import COUNTS, NORMAL, Form, Group, Smoothing, rescaled_group
from etsjax.core._settings import (
    COMBINED_STARTS,
    CREDIT,
    LOG_GROWTH,
    LOG_PENALTY,
    LOG_PENALTY_WITH_REGRESSORS,
    LOG_VARIANCE,
    LONE_VALUE_SPREAD,
    RAMP_PENALTY,
    RAMP_VALUES,
    STARTS,
)
from etsjax.core._solve.implicit import undifferentiated
from etsjax.core._solve.xla import each_lane, running_sum

_NO_SAY = 1e4  # a penalty that leaves a candidate no weight


@dataclass(frozen=True)
class Choice:
    """How the candidates are fitted and weighted. It is static under `jit`."""

    plan: Plan
    model: Model
    periods: tuple[Any, ...]  # of each group
    criterion: str = "aicc"

    @classmethod
    def of(cls, model: Model, codes: Sequence[str], plan: Plan, criterion: str) -> "Choice":
        check_criterion(criterion)
        recipe = replace(plan.recipe, weak_priors=model.combined, normal=model.family == NORMAL)
        plan = replace(plan, recipe=recipe, starts=COMBINED_STARTS if model.combined else STARTS)
        if model.cycled and not recipe.plain:
            raise ValueError(
                "several seasons, or a fractional one, take no other loss, optimizer or prior"
            )
        period = model.periods if model.cycled else model.first_period
        periods = tuple(period if is_seasonal(group[0]) else 1 for group in by_group(codes))
        return cls(plan, model, periods, criterion)


class Tried(NamedTuple):
    """Figures for every candidate."""

    deviance: PerCandidate  # −2 log L in R's convention; NaN where nothing was found
    parameters: PerCandidate  # k; 0 where the series cannot take the model
    converged: CandidateMask
    evaluations: Int[Array, "candidates series"]


class Chosen(NamedTuple):
    ensemble: Ensemble
    tried: Tried
    status: SeriesInts  # a `Status`
    needed: PerSeries  # the values that the simplest candidate needs
    count: SeriesInts  # type: ignore[assignment]  # the values that the candidates were fitted to
    reached: SeriesInts  # the rows up to the final states
    odd: BlockMask | None = None  # the values that the combination set aside


# `run(calls)` gives `function(*static, *args)` for each `(function, static, args)`. For a table
# each is compiled as a program of its own. Given `needed` and `otherwise`, one call's result for
# the other series is known to be `otherwise`, so that they may be left out.
Stages = Callable[..., Any]


def inline(calls: Any, needed: SeriesMask | None = None, otherwise: Any = None) -> list[Any]:
    return [function(*static, *args) for function, static, args in calls]


def fit_choice(
    choice: Choice,
    forms: Sequence[Form],
    bounds: Bounds,
    data: Data,
    warm: Ensemble | None,
    launched: PerSeries | None,
    run: Stages,
) -> Chosen:
    ((scaled, admitted),) = run([(_admit, (choice.periods,), (forms, bounds, data))])
    starts = warm.groups if warm else [None] * len(forms)
    groups = zip(choice.periods, forms, admitted.wanted, starts, strict=True)
    fitted = run(
        [
            (_fit_group, (choice.plan, period), (Task(form, bounds, wanted, warm=start), scaled))
            for period, form, wanted, start in groups
        ]
    )
    weighing = choice.model.combined, choice.criterion
    return run([(_weigh, weighing, (fitted, scaled, admitted, launched))])[0]


class _Admitted(NamedTuple):
    wanted: list[CandidateMask]  # for each group, which candidates to fit
    able: CandidateMask
    count: SeriesInts  # type: ignore[assignment]
    needed: PerSeries
    ranges: tuple[PerRegressor, PerRegressor] | None  # of the regressors


def _admit(
    periods: tuple[int, ...], forms: Sequence[Form], bounds: Bounds, data: Data
) -> tuple[Scaled, _Admitted]:
    scaled = at_unit_size(data)
    series, pairs = scaled.series, zip(forms, periods, strict=True)
    seen, able = series.y == series.y, jnp.concatenate([suits(form, series) for form in forms])
    to_fit, to_compare = _joined([values_needed(*pair, bounds, series) for pair in pairs])
    # Without a regressor, a log adds to the multiplicative models only for a trend that bends.
    later = running_sum(seen.astype(jnp.int32)) > seen.sum(axis=0) // 2
    halves = (jnp.where(seen & half, series.y, 0).sum(axis=0) for half in (later, ~later))
    grows = jnp.abs(jnp.log(jnp.divide(*lax.stop_gradient(tuple(halves))))) > LOG_GROWTH
    idle = jnp.concatenate(
        [form.logarithmic & ~(form.trended & grows) & (series.columns == 0) for form in forms]
    )
    wanted = eligible(able & ~idle, seen.sum(axis=0), to_fit, to_compare)
    each = jnp.split(wanted, np.cumsum([len(cast(Array, form.trended)) for form in forms])[:-1])
    ranges = None if data.regressors is None else ranges_of(data.regressors, seen)
    return scaled, _Admitted(each, able, seen.sum(axis=0), to_fit[0], ranges)


class _Fitted(NamedTuple):
    group: Group
    evidence: Evidence
    tried: Tried
    errors: PerRegressor | None  # of the coefficients of the group's likeliest candidate


def _fit_group(plan: Plan, period: int, task: Task, scaled: Scaled) -> _Fitted:
    series, size, centres = scaled
    plan = replace(plan, recipe=plan.recipe.around(take_lanes(centres, 0)))
    task = task._replace(warm=task.warm and rescaled_group(task.warm, 1 / size))
    if isinstance(period, tuple):
        return _cycled(fit_cycles(plan, period, task, series), task, series, size)
    scales = series if task.form.logarithmic is False else with_logs(series)
    optima = best_optima(plan, period, task, scales)
    group, evidence, tried = _assess(plan, optima, scales, len(size))
    tried = tried._replace(
        deviance=tried.deviance + 2 * series.count * jnp.log(size) * (task.form.family != COUNTS),
        parameters=jnp.where(task.wanted, tried.parameters, 0),
    )
    errors = None
    if centres is not None:
        likeliest = jnp.argmin(
            jnp.nan_to_num(evidence.score + 2 * evidence.parameters, nan=jnp.inf), axis=0
        )
        best = take_lanes(optima, likeliest * len(size) + np.arange(len(size)))
        errors = (
            _coefficient_errors(
                plan.recipe,
                best,
                take_lanes(scales, series_of_lanes(best.problem.space.form, len(size), scales)),
            )
            * size
        )
    return _Fitted(rescaled_group(group, size), evidence, tried, errors)


def _cycled(found: Cycled, task: Task, series: Series, size: PerSeries) -> _Fitted:
    group, usable = found.group, task.wanted & (found.group.dof > 0)
    fitness = jnp.where(usable, deviance(found.total, series.count), jnp.nan)
    zero = jnp.zeros_like(fitness)
    evidence = Evidence(
        fitness, found.parameters, zero, jnp.where(usable, 0, jnp.inf), usable, zero
    )
    fitness += 2 * series.count * jnp.log(size)
    tried = Tried(fitness, found.parameters * task.wanted, found.converged, found.evaluations)
    return _Fitted(rescaled_group(group, size), evidence, tried, None)


def _weigh(
    combined: bool,
    criterion: str,
    fitted: Sequence[_Fitted],
    scaled: Scaled,
    admitted: _Admitted,
    launched: PerSeries | None,
) -> Chosen:
    groups, evidence, tried, errors = zip(*fitted, strict=True)
    evidence, tried, count = _joined(evidence), _joined(tried), scaled.series.count
    if combined:
        # The first growth after a launch is a ramp, which will level off.
        ramp = present(launched) * RAMP_PENALTY * (1 - count / RAMP_VALUES).clip(0)
        trended = jnp.concatenate([group.form.trended for group in groups])
        evidence = evidence._replace(penalty=evidence.penalty + ramp * trended)
        weights = spread(evidence, count, criterion)
    else:
        weights = best_alone(evidence, count, criterion)
    ensemble = Ensemble(groups).with_parts(weight=weights)
    if scaled.centres is not None:
        first_leads = jnp.argmax(weights, axis=0) < len(groups[0].weight)
        error = None if errors[0] is None else jnp.where(first_leads, errors[0], errors[-1])
        ensemble = ensemble._replace(
            regressors=Regressors(scaled.centres, error, *present(admitted.ranges), scaled.size)
        )
    wanted, found = jnp.concatenate(admitted.wanted), jnp.isfinite(tried.deviance)
    status = status_of(admitted.count, admitted.able, wanted, found, weights)
    return Chosen(
        ensemble,
        tried,
        status,
        admitted.needed,
        admitted.count,
        last_observed(scaled.series.y == scaled.series.y),
    )


def _joined(parts: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


def _assess(plan: Plan, optima: Optima, series: Series, size: int) -> tuple[Group, Evidence, Tried]:
    """One group's optima as models, and the evidence for them, by (candidates, series)."""
    problem, optimum, k, overshoot = optima
    form, estimate = problem.space.form, optimum.estimate
    found, which = overshoot < jnp.inf, np.arange(len(k)) % size
    if form.logarithmic is not False:
        which = 2 * which + form.logarithmic
    if plan.layout is None:
        inputs = gradient_only_where(found, (problem, take_lanes(series, which)))
        estimate = each_lane(partial(_differentiable, plan.recipe), *inputs, optimum.x)
    # A model that was not found gets harmless values, so that no NaN reaches a sum or a gradient.
    estimate = jax.tree.map(lambda part: jnp.where(found, part, 1), estimate)
    alpha, beta, gamma = (p * found for p in estimate.smoothing[:3])
    estimate = estimate._replace(smoothing=Smoothing(alpha, beta, gamma, estimate.smoothing.phi))

    count, total, floor = series.count[which], estimate.total, resolution(k.dtype)
    group = group_of(form, estimate, residual_dof(count, k))
    sigma2 = jnp.where(problem.count == 1, LONE_VALUE_SPREAD**2, group.sigma2)
    count = jnp.where(found, count, 1)
    lately = recent_factor(total, count) if plan.recipe.weak_priors else 1
    group = group._replace(sigma2=sigma2 * lately, dof=group.dof * found)
    if form.logarithmic is not False:  # the density of y is that of its log, over y
        logs = jnp.where(series.y == series.y, series.y, 0)
        logs = jnp.sum(logs if series.weights is None else logs * series.weights, axis=0)[which]
        total = total._replace(log_spread=total.log_spread + form.logarithmic * logs)
    fitness = deviance(total, count) if estimate.family is None else estimate.family.deviance
    fitness = jnp.where(found, fitness, jnp.nan)
    evenness = (total.absolutes / count + floor) ** 2 / (total.squares / count + floor**2)
    growth = jnp.where(sigma2 < LOG_VARIANCE / 2, LOG_PENALTY, _NO_SAY)
    penalty = form.logarithmic * jnp.where(
        series.columns[which] == 0, growth, LOG_PENALTY_WITH_REGRESSORS
    )
    penalty = (penalty - CREDIT * form.relative_error - CREDIT * form.trended).astype(k.dtype)
    evidence = Evidence(
        fitness, k, evenness, overshoot, found & (form.needs_positive ^ True), penalty
    )
    tried = Tried(fitness, k, optimum.converged & found, optimum.evaluations * found)
    return jax.tree.map(lambda a: a.reshape(*a.shape[:-1], -1, size), (group, evidence, tried))


def _differentiable(recipe: Recipe, problem: Problem, series: Series, x: Vector) -> Estimate:
    near = Neighbourhood.of(recipe, problem, series, x)
    return near.estimate(near.optimum_move())


def _coefficient_errors(recipe: Recipe, best: Optima, series: Series) -> PerRegressor:
    """With the variance corrected for k, as `sigma2` is. They have no derivatives."""

    def find() -> PerRegressor:
        errors = each_lane(
            partial(coefficient_errors, recipe), best.problem, series, best.optimum.x
        )
        return errors * jnp.sqrt(series.count / residual_dof(series.count, best.parameters))

    return undifferentiated(find)
