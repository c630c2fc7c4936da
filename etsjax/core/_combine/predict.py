"""An ensemble's one-step results, forecasts and paths. Every layer gets them from here."""

import math
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from etsjax.core._combine.demand import (
    advanced,
    amounts_of,
    demand_forecast,
    places_from,
    rate_scores,
    since_launch,
)
from etsjax.core._combine.ensemble import Ensemble, leader, merged
from etsjax.core._combine.rates import Expected, expected_ahead, factors_of, smooth
from etsjax.core._combine.regressors import bounded, doubts, effects
from etsjax.core._model.arrays import (
    Array,
    Flag,
    Tree,
    gradient_only_where,
    last_observed,
    time_axis,
)
from etsjax.core._model.errors import positive_mean
from etsjax.core._model.names import Model, form_of
from etsjax.core._model.recursion import Step, history, run, state_after
from etsjax.core._model.types import COUNTS, NORMAL, Group, Smoothing, State
from etsjax.core._predict.distributions import Forecast
from etsjax.core._predict.future import (
    Ahead,
    Draws,
    classical_forecast,
    exact_moments,
    point_path,
    simulated_forecast,
)
from etsjax.core._predict.shapes import Shape, softly_positive
from etsjax.core._settings import (
    DISAGREEMENT,
    LOG_VARIANCE,
    MEAN_KNEE,
    SAMPLE_CREDIT,
    SLOPE_DOUBT,
    WIDEST,
)

_FEWEST_DOF = 3  # below it, a t distribution has no variance


class Kind(Enum):
    """How a forecast's distribution is found."""

    COMBINED = auto()  # a `Shape` with the moments of the mixture
    FAMILY = auto()  # Student's t or negative binomial, with those of the best model
    EXACT = auto()  # normal, with those of the best model
    SIMULATED = auto()
    CLASSICAL = auto()  # Holt-Winters with a relative season

    @classmethod
    def of(cls, model: Model) -> "Kind":
        if model.combined:
            return cls.COMBINED
        if model.family != NORMAL:
            return cls.FAMILY
        form = form_of(model.codes[0])  # the candidates of one name are alike in this
        inexact = form.relative_trend or (form.relative_season and not form.relative_error)
        return cls.SIMULATED if inexact else cls.EXACT


class Pass(NamedTuple):
    """The recursion over some rows, with a `Step` and a `history` for each group.

    The combination's start at the first amount, and `in_place` moves them to the rows of y.
    """

    ensemble: Ensemble  # with its final states after the last value that it saw
    steps: tuple[Step, ...]
    states: tuple[State, ...]
    effect: Array
    seen: Array  # (time, series), as are the rest
    fitted: Array  # the weighted one-step forecasts
    errors: Array
    innovations: Array
    relative: Array  # whether they are, as the best candidate's are
    reached: Array  # (series,) the rows up to the final states

    def in_place(self, rows: Tree) -> Tree:
        demand = self.ensemble.demand
        return rows if demand is None else advanced(rows, -demand.delay)


def run_over(
    kind: Kind, ensemble: Ensemble, y: Array, regressors: Array | None, odd: Array = False
) -> Pass:
    """Filter `(time, series)` values from the initial states, stepping over the odd ones."""
    ensemble, demand = _guarded(ensemble), ensemble.demand
    if kind is Kind.COMBINED:
        regressors = bounded(ensemble, regressors)
    if regressors is not None:
        y = jnp.where((regressors == regressors).all(axis=1), y, jnp.nan)
    kept = jnp.where(odd, jnp.nan, y)
    amounts, columns = kept, regressors
    if demand is not None:
        amounts, columns = advanced((amounts_of(demand, kept), regressors), demand.delay)
    seen, effect = amounts == amounts, effects(ensemble, columns)
    amounts, logs = jnp.where(seen, amounts, 1)[:, None], logarithmic(ensemble)
    if logs is not False:
        amounts = jnp.where(logs, jnp.log(jnp.where(amounts > 0, amounts, 1)), amounts)
    rest = amounts - jnp.where(seen[:, None], effect, 0) + jnp.zeros_like(ensemble.weights)
    rest = gradient_only_where(ensemble.weights > 0, rest)
    groups, steps, states, reached = [], [], [], last_observed(seen)
    for group, own in zip(ensemble.groups, ensemble.split(rest), strict=True):
        past = Smoothing(*(p[: len(y)] if p.ndim == 3 else p for p in group.smoothing))
        steps.append(run(group.form, past, group.initial, own, seen[:, None]))
        states.append(history(group.initial, steps[-1]))
        groups.append(group._replace(final=state_after(states[-1], reached)))
    ensemble = ensemble._replace(groups=tuple(groups))

    means = jnp.concatenate([each.mean for each in steps], axis=1)
    spread = ensemble.average(means)
    fitted = means + effect
    if logs is not False:
        fitted = _from_logs(logs, fitted, ensemble.joined(lambda group: group.sigma2))[0]
    if demand is not None:
        fitted = jnp.where(
            (demand.nonnegative > 0) & (demand.zeros_apart > 0), fitted.clip(0), fitted
        )
    fitted = ensemble.average(fitted)
    if demand is not None:
        amount = advanced(fitted, -demand.delay)
        ensemble, fitted, reached = _with_rates(ensemble, y, kept, regressors, amount, reached)
        spread = fitted
    errors = jnp.where(kept == kept, kept - fitted, 0)
    form = leader(ensemble).groups[0].form
    relative = (form.relative_error | form.logarithmic) & (kept == kept) & (spread != 0)
    if demand is not None:
        relative &= ~jnp.any(y == 0, axis=0) & (demand.rates.counts == 0)
    results = (
        kept == kept,
        fitted,
        errors,
        errors / jnp.where(relative, spread, 1),
        relative,
        reached,
    )
    return Pass(ensemble, tuple(steps), tuple(states), effect, *results)


def _with_rates(
    ensemble: Ensemble,
    y: Array,
    kept: Array,
    regressors: Array | None,
    amount: Array,
    reached: Array,
) -> tuple[Ensemble, Array, Array]:
    """Run the rates too. Gives the whole one-step forecast, and the rows up to the final states."""
    demand = ensemble.demand
    assert demand is not None
    places = places_from(demand.rates, demand.phase, len(y))
    rates, rate = smooth(
        demand.rates, since_launch(demand, kept), factors_of(demand.rates, places, regressors)
    )
    counts = rates.counts > 0
    amount = jnp.where(demand.nonnegative > 0, amount.clip(0), amount)
    fitted = jnp.where(counts, rate, jnp.where(demand.zeros_apart > 0, rate, 1) * amount)
    reached += jnp.where(reached > 0, demand.delay.astype(reached.dtype), 0)
    reached = jnp.where(counts, last_observed(kept == kept), reached)

    last = time_axis(len(y), 2) == last_observed(y == y) - 1
    surprise = jnp.sum(jnp.where(last & (kept != kept), jnp.nan_to_num(y) - amount, 0), axis=0)
    surprise = jnp.where(last.any(axis=0), jnp.where(counts, 0, surprise), demand.surprise)
    demand = demand._replace(rates=rates, phase=demand.phase + reached, surprise=surprise)
    return ensemble._replace(demand=demand), jnp.minimum(fitted, demand.ceiling), reached


def forecast(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: Array | None, key: Array | None = None
) -> Forecast:
    """Arrays are (steps, series), and NaN for a series that has no model."""
    if kind in (Kind.COMBINED, Kind.FAMILY):
        found = _shaped(kind, ensemble, ahead, regressors)[0]
    else:
        ensemble = leader(ensemble)
        (group,) = ensemble.groups
        if kind is Kind.EXACT:
            found = Forecast(*(part[:, 0] for part in exact_moments(group, ahead)))
        elif kind is Kind.SIMULATED:
            found = simulated_forecast(group, ahead, key)
        else:
            found = classical_forecast(group, ahead)
        if regressors is not None:
            effect = effects(ensemble, regressors)[:, 0]
            moved = jax.tree.map(partial(jnp.add, effect), (found.mean, found.simulated))
            found = replace(found, mean=moved[0], simulated=moved[1])
    # Very far ahead, a variance may overflow.
    found = replace(found, variance=jnp.where(found.variance >= 0, found.variance, jnp.inf))
    return jax.tree.map(lambda part: jnp.where(has_model(ensemble), part, jnp.nan), found)


def point_forecast(kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: Array | None) -> Array:
    """The path without errors."""
    if kind is Kind.COMBINED:
        ensemble, regressors = _guarded(ensemble), bounded(ensemble, regressors)
    else:
        ensemble = leader(ensemble)
    points = ensemble.joined(lambda group: point_path(group, ahead))
    points += effects(ensemble, regressors)
    found = ensemble.average(_from_logs(logarithmic(ensemble), points, 0.0)[0])
    if (demand := ensemble.demand) is not None:
        rate, amount = _rate_ahead(ensemble, ahead, regressors).mean, found
        found = jnp.where(demand.zeros_apart > 0, rate * amount.clip(0), amount)
        found = jnp.minimum(jnp.where(demand.rates.counts > 0, rate, found), demand.ceiling)
    return jnp.where(has_model(ensemble), found, jnp.nan)


def sample(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: Array | None, draws: Draws
) -> Array:
    """(steps, paths, series) values, from draws of mean 0 and variance 1."""
    if kind in (Kind.COMBINED, Kind.FAMILY):
        values = _shaped_paths(kind, ensemble, ahead, regressors, draws)
    else:
        ensemble = leader(ensemble)
        values = draws.paths(ensemble.groups[0], ahead) + effects(ensemble, regressors)
    return jnp.where(has_model(ensemble), values, jnp.nan)


def has_model(ensemble: Ensemble) -> Array:
    fitted, demand = ensemble.weights.any(axis=0), ensemble.demand
    return fitted if demand is None else fitted | (demand.rates.counts > 0)


def _guarded(ensemble: Ensemble) -> Ensemble:
    return ensemble.each(lambda group: gradient_only_where(group.weight > 0, group))


def logarithmic(ensemble: Ensemble) -> Flag:
    if ensemble.groups[0].form.logarithmic is False:
        return False
    return ensemble.joined(lambda group: group.form.logarithmic)


def _from_logs(logs: Flag, means: Array, variances: Array) -> tuple[Array, Array]:
    """The moments of y, where these are of its log. A far tail is kept from carrying them away."""
    if logs is False:
        return means, variances
    most = math.log(jnp.finfo(means.dtype).max) / 3
    mean = jnp.exp(
        jnp.where(logs, means + jnp.minimum(variances, LOG_VARIANCE) / 2, 0).clip(max=most)
    )
    variance = mean**2 * jnp.expm1(jnp.minimum(variances, math.log1p(WIDEST**2)))
    return jnp.where(logs, mean, means), jnp.where(logs, variance, variances)


class Mixed(NamedTuple):
    """The moments of a mixture, with the parts of its variance."""

    mean: Array
    within: Array  # the candidates' own variance
    doubts: Array  # (steps, sources, series) signed deviations that hold for a whole path
    dof: Array

    @property
    def variance(self) -> Array:
        return self.within + jnp.sum(self.doubts**2, axis=1)


def _mixed(ensemble: Ensemble, ahead: Ahead, regressors: Array | None) -> Mixed:
    moments = [exact_moments(group, ahead) for group in ensemble.groups]
    means, variances = (jnp.concatenate(part, axis=1) for part in zip(*moments, strict=True))
    weights = ensemble.weights
    means, variances = (jnp.where(weights > 0, part, 1) for part in (means, variances))
    if ensemble.demand is not None and ensemble.groups[0].form.relative_error is not False:
        widest = lax.scan(lambda a, b: (jnp.maximum(a, b),) * 2, means[0] ** 2, means**2)[1]
        relative = ensemble.joined(lambda group: group.form.relative_error)
        variances = jnp.where(relative, jnp.fmin(variances, WIDEST**2 * widest), variances)
    if ensemble.demand is not None:  # the slope was estimated too
        leads = time_axis(ahead.steps, 3) + ahead.gap
        doubt = ensemble.joined(lambda group: group.form.trended / (group.dof + SAMPLE_CREDIT))
        variances *= 1 + SLOPE_DOUBT * doubt * leads.astype(doubt.dtype)
    means += effects(ensemble, regressors)
    means, variances = _from_logs(logarithmic(ensemble), means, variances)
    if (demand := ensemble.demand) is not None:  # so that one below zero cancels no other
        knee = MEAN_KNEE * jnp.sqrt(variances) * demand.zeros_apart
        means = jnp.where(
            (demand.nonnegative > 0) & (demand.zeros_apart > 0), softly_positive(means, knee), means
        )
    mean = ensemble.average(means)
    shares = jnp.where(weights > 0, jnp.sqrt(jnp.where(weights > 0, weights, 1)), 0)
    shares *= 1 if ensemble.demand is None else math.sqrt(DISAGREEMENT)
    sources = [shares * (means - mean[:, None])]
    if regressors is not None and ensemble.demand is not None:
        sources.append(doubts(ensemble, regressors))
    dof = ensemble.average(ensemble.joined(lambda group: group.dof)).clip(_FEWEST_DOF)
    # A series with no candidate still needs a variance with a root.
    within = ensemble.average(variances) + ~weights.any(axis=0)
    within *= 1 if ensemble.demand is None else ensemble.demand.inflation
    return Mixed(mean, within, jnp.concatenate(sources, axis=1), dof)


def _rate_ahead(ensemble: Ensemble, ahead: Ahead, regressors: Array | None) -> Expected:
    assert ensemble.demand is not None
    rates = ensemble.demand.rates
    places = places_from(rates, ensemble.demand.phase + ahead.gap, ahead.steps)
    factors = factors_of(rates, places, regressors)
    return expected_ahead(rates, factors, ahead.steps)


def _shaped(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: Array | None
) -> tuple[Forecast, Mixed]:
    if kind is Kind.COMBINED:
        ensemble, regressors = _guarded(ensemble), bounded(ensemble, regressors)
        mixed = _mixed(ensemble, ahead, regressors)
        assert ensemble.demand is not None
        rate = _rate_ahead(ensemble, ahead, regressors)
        return demand_forecast(ensemble.demand, mixed.mean, mixed.variance, mixed.dof, rate), mixed
    ensemble = leader(ensemble)
    (group,), mixed = ensemble.groups, _mixed(ensemble, ahead, regressors)
    mean, variance = mixed.mean, mixed.variance
    if group.form.family == COUNTS:
        mean = positive_mean(mean)
        shape = Shape.of(mean, dispersion=jnp.maximum(variance / mean, 1), whole=1)
        return Forecast(mean, shape.dispersion * mean, shape=shape), mixed
    shape = Shape.of(mean, scale=jnp.sqrt(variance * (1 - 2 / group.tail[0])), dof=group.tail[0])
    return Forecast(mean, variance, shape=shape), mixed


def _shaped_paths(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: Array | None, draws: Draws
) -> Array:
    """Paths whose every step has the forecast's own distribution.

    Their normal scores are correlated as the errors of a linear model with the candidates' mean
    smoothing parameters are. To that each path adds its own view of where the candidates differ.
    """
    found, mixed = _shaped(kind, ensemble, ahead, regressors)
    group, demand = merged(_guarded(ensemble)), ensemble.demand
    smoothing = Smoothing(*(ensemble.average(p)[None] for p in group.smoothing))
    zero = jax.tree.map(lambda part: jnp.zeros_like(part[..., :1, :]), group.final)
    views = draws.others(jnp.arange(mixed.doubts.shape[1] + 1, dtype=jnp.int32))
    doubt = jnp.einsum("hds,dns->hns", mixed.doubts, views[1:], precision="highest")
    size = jnp.sqrt(mixed.within)[:, None] * linear_scores(smoothing, zero, ahead, draws) + doubt
    size /= jnp.sqrt(mixed.variance)[:, None]
    shape = jax.tree.map(lambda part: part[:, None], found.shape)
    return shape.drawn(size, size if demand is None else rate_scores(demand, draws), views[0])


def linear_scores(smoothing: Smoothing, zero: State, ahead: Ahead, draws: Draws) -> Array:
    """The errors of an additive model's paths, each over its deviation."""
    linear = Group(form_of("AAdA"), smoothing, None, zero, zero.level + 1, None, None, None)
    return draws.paths(linear, ahead) / jnp.sqrt(exact_moments(linear, ahead)[1])
