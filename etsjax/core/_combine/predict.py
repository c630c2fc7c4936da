"""An ensemble's forecasts and paths. Every layer gets them from here."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from etsjax.core._calendar.leads import streak_scores
from etsjax.core._combine.demand import (
    demand_forecast,
    rate_factors,
    rate_scores,
)
from etsjax.core._combine.ensemble import (
    Ensemble,
    Kind,
    from_logs,
    guarded,
    leader,
    logarithmic,
    merged,
)
from etsjax.core._combine.grid import grid_amounts, with_calendar
from etsjax.core._combine.rates import Expected, expected_ahead
from etsjax.core._combine.regressors import bounded, doubts, effects
from etsjax.core._model.arrays import (
    UNSET,
    ColumnsAhead,
    Paths,
    PerSeries,
    SeriesAhead,
    SeriesMask,
    present,
    time_axis,
)
from etsjax.core._model.errors import positive_mean
from etsjax.core._model.names import form_of
from etsjax.core._model.types import COUNTS, Group, Smoothing, State
from etsjax.core._predict.cycles import cycle_means, cycle_moments, cycle_scores
from etsjax.core._predict.distributions import Forecast
from etsjax.core._predict.future import (
    Ahead,
    Draws,
    classical_forecast,
    exact_moments,
    point_path,
    simulated_forecast,
)
from etsjax.core._predict.shapes import NORMAL_DOF, Shape, softly_positive
from etsjax.core._settings import (
    DISAGREEMENT,
    IDLE_ROWS,
    MEAN_KNEE,
    SAMPLE_CREDIT,
    SLOPE_DOUBT,
    WIDEST,
)

_FEWEST_DOF = 3  # below it, a t distribution has no variance


def forecast(
    kind: Kind,
    ensemble: Ensemble,
    ahead: Ahead,
    regressors: ColumnsAhead | None,
    key: PRNGKeyArray | None = None,
) -> Forecast:
    """Arrays are (horizon, series), and NaN for a series that has no model."""
    if kind in (Kind.COMBINED, Kind.FAMILY):
        found = _shaped(kind, ensemble, ahead, regressors)[0]
    else:
        ensemble = leader(ensemble)
        (group,) = ensemble.groups
        if kind is Kind.EXACT:
            means, variances = exact_moments(group, ahead)
            found = Forecast(means[:, 0], variances[:, 0])
        elif kind is Kind.SIMULATED:
            found = simulated_forecast(group, ahead, key)
        else:
            found = classical_forecast(group, ahead)
        if regressors is not None:
            effect = cast(Array, effects(ensemble, regressors))[:, 0]
            moved = jax.tree.map(partial(jnp.add, effect), (found.mean, found.simulated))
            found = replace(found, mean=moved[0], simulated=moved[1])
    # Very far ahead, a variance may overflow.
    found = replace(found, variance=jnp.where(found.variance >= 0, found.variance, jnp.inf))
    return jax.tree.map(lambda part: jnp.where(has_model(ensemble), part, jnp.nan), found)


def point_forecast(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: ColumnsAhead | None
) -> SeriesAhead:
    """The path without errors."""
    if ensemble.grid is not None:
        return _shaped(kind, ensemble, ahead, regressors)[0].quantile(0.5)
    if kind is Kind.COMBINED:
        ensemble, regressors = _rested(guarded(ensemble)), bounded(ensemble, regressors)
    else:
        ensemble = leader(ensemble)
    points = ensemble.joined(
        lambda g: (point_path if g.form.periods is None else cycle_means)(g, ahead)
    )
    points += effects(ensemble, regressors)
    found = ensemble.average(from_logs(logarithmic(ensemble), points, 0.0)[0])
    if (demand := ensemble.demand) is not None:
        rate, amount = _rate_ahead(ensemble, ahead, regressors).mean, found
        found = jnp.where(demand.zeros_apart > 0, rate * amount.clip(0), amount)
        found = jnp.minimum(jnp.where(demand.rates.counts > 0, rate, found), demand.ceiling)
    return jnp.where(has_model(ensemble), found, jnp.nan)


def sample(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: ColumnsAhead | None, draws: Draws
) -> Paths:
    """Future values, from draws of mean 0 and variance 1."""
    if kind in (Kind.COMBINED, Kind.FAMILY):
        values = _shaped_paths(kind, ensemble, ahead, regressors, draws)
    else:
        ensemble = leader(ensemble)
        values = draws.paths(ensemble.groups[0], ahead) + effects(ensemble, regressors)
    return jnp.where(has_model(ensemble), values, jnp.nan)


def has_model(ensemble: Ensemble) -> SeriesMask:
    fitted, demand = ensemble.weights.any(axis=0), ensemble.demand
    return fitted if demand is None else fitted | (demand.rates.counts > 0)


class Mixed(NamedTuple):
    """The moments of a mixture, with the parts of its variance."""

    mean: SeriesAhead
    within: SeriesAhead  # the candidates' own variance
    doubts: Float[Array, "horizon sources series"]  # signed deviations that hold for a whole path
    dof: PerSeries

    @property
    def variance(self) -> SeriesAhead:
        return self.within + jnp.sum(self.doubts**2, axis=1)


def _mixed(ensemble: Ensemble, ahead: Ahead, regressors: ColumnsAhead | None) -> Mixed:
    moments = [
        (exact_moments if g.form.periods is None else cycle_moments)(g, ahead)
        for g in ensemble.groups
    ]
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
    means, variances = from_logs(logarithmic(ensemble), means, variances)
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


def _rested(ensemble: Ensemble) -> Ensemble:
    """A slope fades with the zeros since the last sale, or a stopped item would go on growing."""
    demand = present(ensemble.demand)
    kept = 1 / (1 + (demand.zeros_apart * present(demand.rates.state).zeros / IDLE_ROWS) ** 2)
    return ensemble.each(
        lambda g: g._replace(final=g.final.replace(slope=kept * present(g.final.slope)))
    )


def _rate_ahead(ensemble: Ensemble, ahead: Ahead, regressors: ColumnsAhead | None) -> Expected:
    demand, grid = present(ensemble.demand), ensemble.grid
    first = demand.phase + ahead.gap
    factors = rate_factors(demand.rates, first, ahead.steps, regressors, ahead.timing)
    days = None if grid is None else grid.model.days_per_step
    return expected_ahead(demand.rates, factors, ahead.steps, days)


def _shaped(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: ColumnsAhead | None
) -> tuple[Forecast, Mixed]:
    if (demand := ensemble.demand) is not None:
        ensemble, grid = _rested(guarded(ensemble)), ensemble.grid
        regressors = with_calendar(grid, bounded(ensemble, regressors), ahead.timing)
        if grid is None:
            mixed, known = _mixed(ensemble, ahead, regressors), None
        else:
            median, scale = grid_amounts(
                grid, ensemble.groups[0], effects(ensemble, regressors), demand.phase, ahead
            )
            mixed = Mixed(
                median, scale**2 * demand.inflation, scale[:, None, :][:, :0], grid.leads.dof
            )
            # Further ahead than the history is long, the spread is a guess, and lifts no mean.
            leads = (time_axis(ahead.steps, 2) + ahead.gap + 1).astype(median.dtype)
            known = jnp.minimum(ensemble.groups[0].dof[0] / leads, 1)
        parts = mixed.mean, mixed.variance, mixed.dof, _rate_ahead(ensemble, ahead, regressors)
        closed = ahead.timing and ahead.timing.closed
        return demand_forecast(demand, *parts, closed, known), mixed
    ensemble = leader(ensemble)
    (group,), mixed = ensemble.groups, _mixed(ensemble, ahead, regressors)
    mean, variance = mixed.mean, mixed.variance
    if group.form.family == COUNTS:
        mean = positive_mean(mean)
        shape = Shape.of(mean, dispersion=jnp.maximum(variance / mean, 1), whole=1)
        return Forecast(mean, shape.dispersion * mean, shape=shape), mixed
    dof = NORMAL_DOF if group.tail is None else group.tail[0]
    shape = Shape.of(mean, scale=jnp.sqrt(variance * (1 - 2 / dof)), dof=dof)
    return Forecast(mean, variance, shape=shape), mixed


def _shaped_paths(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: ColumnsAhead | None, draws: Draws
) -> Paths:
    """Paths whose every step has the forecast's own distribution.

    Their normal scores are correlated as the errors of a linear model with the candidates' mean
    smoothing parameters are. To that each path adds its own view of where the candidates differ.
    """
    found, mixed = _shaped(kind, ensemble, ahead, regressors)
    group, demand = merged(guarded(ensemble)), ensemble.demand
    views = draws.others(jnp.arange(mixed.doubts.shape[1] + 1, dtype=jnp.int32))
    if ensemble.grid is not None:
        size = streak_scores(ensemble.grid.leads, draws)
    elif group.form.periods is not None:
        size = cycle_scores(leader(ensemble).groups[0], ahead, draws)
    else:
        smoothing = Smoothing(*(ensemble.average(p)[None] for p in group.smoothing))
        zero = jax.tree.map(lambda part: jnp.zeros_like(part[..., :1, :]), group.final)
        size = jnp.sqrt(mixed.within)[:, None] * linear_scores(smoothing, zero, ahead, draws)
        layout = "hds,dn->hns" if draws.shared else "hds,dns->hns"
        size += jnp.einsum(
            layout,
            mixed.doubts,
            views[1:, :, 0] if draws.shared else views[1:],
            precision="highest",
        )
        size /= jnp.sqrt(mixed.variance)[:, None]
    shape = jax.tree.map(lambda part: part[:, None], found.shape)
    return shape.drawn(size, size if demand is None else rate_scores(demand, draws), views[0])


def linear_scores(smoothing: Smoothing, zero: State, ahead: Ahead, draws: Draws) -> Paths:
    """The errors of an additive model's paths, each over its deviation."""
    linear = Group(form_of("AAdA"), smoothing, UNSET, zero, zero.level + 1, None, UNSET, UNSET)
    return draws.paths(linear, ahead) / jnp.sqrt(exact_moments(linear, ahead)[1])
