"""An ensemble's one-step results, forecasts and paths. Every layer gets them from here."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from etsjax.core._combine.ensemble import Ensemble, leader, merged
from etsjax.core._combine.regressors import bounded, doubts, effects
from etsjax.core._model.arrays import Array, gradient_only_where, last_observed
from etsjax.core._model.names import Model, form_of
from etsjax.core._model.recursion import Step, history, run, state_after
from etsjax.core._model.types import Group, Smoothing, State
from etsjax.core._predict.distributions import Forecast
from etsjax.core._predict.future import (
    Ahead,
    Draws,
    classical_forecast,
    exact_moments,
    point_path,
    simulated_forecast,
)
from etsjax.core._settings import WIDEST

_FEWEST_DOF = 3  # below it, a t distribution has no variance


class Kind(Enum):
    """How a forecast's distribution is found."""

    COMBINED = auto()  # Student's t, with the moments of the mixture
    EXACT = auto()  # normal, with those of the best model
    SIMULATED = auto()
    CLASSICAL = auto()  # Holt-Winters with a relative season

    @classmethod
    def of(cls, model: Model) -> "Kind":
        if model.combined:
            return cls.COMBINED
        form = form_of(model.codes[0])  # the candidates of one name are alike in this
        inexact = form.relative_trend or (form.relative_season and not form.relative_error)
        return cls.SIMULATED if inexact else cls.EXACT


class Pass(NamedTuple):
    """The recursion over some rows, with a `Step` and a `history` for each group."""

    ensemble: Ensemble  # with its final states after the last observed value
    steps: tuple[Step, ...]
    states: tuple[State, ...]
    seen: Array  # (time, series)
    effect: Array

    def joined(self, part: Callable[[Step], Array]) -> Array:
        return jnp.concatenate([part(steps) for steps in self.steps], axis=-2)

    def one_step(self, y: Array) -> tuple[Array, Array, Array]:
        """The weighted one-step forecasts, their errors, and those as innovations: relative if
        the best candidate's are."""
        ensemble, means = self.ensemble, self.joined(lambda steps: steps.mean)
        fitted = ensemble.average(means + self.effect)
        errors = jnp.where(self.seen, y - fitted, 0)
        relative = leader(ensemble).groups[0].form.relative_error
        relative = relative if isinstance(relative, bool) else relative[0]
        return fitted, errors, errors / jnp.where(relative & self.seen, ensemble.average(means), 1)


def run_over(kind: Kind, ensemble: Ensemble, y: Array, regressors: Array | None) -> Pass:
    """Filter `(time, series)` values from the initial states."""
    ensemble = _guarded(ensemble)
    if kind is Kind.COMBINED:
        regressors = bounded(ensemble, regressors)
    effect = effects(ensemble, regressors)
    seen = y == y if regressors is None else (y == y) & (effect == effect)[:, 0]
    rest = jnp.where(seen, y, 0)[:, None] - jnp.where(seen[:, None], effect, 0)
    rest = jnp.broadcast_to(rest, (len(y), *ensemble.weights.shape))
    rest = gradient_only_where(ensemble.weights > 0, rest)
    groups, steps, states = [], [], []
    for group, own in zip(ensemble.groups, ensemble.split(rest), strict=True):
        past = Smoothing(*(p[: len(y)] if p.ndim == 3 else p for p in group.smoothing))
        steps.append(run(group.form, past, group.initial, own, seen[:, None]))
        states.append(history(group.initial, steps[-1]))
        groups.append(group._replace(final=state_after(states[-1], last_observed(seen))))
    return Pass(ensemble._replace(groups=tuple(groups)), tuple(steps), tuple(states), seen, effect)


def forecast(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: Array | None, key: Array | None = None
) -> Forecast:
    """Arrays are (steps, series), and NaN for a series that has no model."""
    if kind is Kind.COMBINED:
        found = _mixed(ensemble, ahead, regressors).forecast()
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
    return jax.tree.map(lambda part: jnp.where(_has_model(ensemble), part, jnp.nan), found)


def point_forecast(kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: Array | None) -> Array:
    """The path without errors."""
    if kind is Kind.COMBINED:
        ensemble, regressors = _guarded(ensemble), bounded(ensemble, regressors)
    else:
        ensemble = leader(ensemble)
    points = ensemble.joined(lambda group: point_path(group, ahead))
    found = ensemble.average(points + effects(ensemble, regressors))
    return jnp.where(_has_model(ensemble), found, jnp.nan)


def sample(
    kind: Kind, ensemble: Ensemble, ahead: Ahead, regressors: Array | None, draws: Draws
) -> Array:
    """(steps, paths, series) values, from draws of mean 0 and variance 1."""
    if kind is Kind.COMBINED:
        values = _mixed_paths(ensemble, ahead, regressors, draws)
    else:
        ensemble = leader(ensemble)
        values = draws.paths(ensemble.groups[0], ahead) + effects(ensemble, regressors)
    return jnp.where(_has_model(ensemble), values, jnp.nan)


def _has_model(ensemble: Ensemble) -> Array:
    return ensemble.weights.sum(axis=0) > 0


def _guarded(ensemble: Ensemble) -> Ensemble:
    return ensemble.each(lambda group: gradient_only_where(group.weight > 0, group))


class _Mixed(NamedTuple):
    """The moments of a mixture, with the parts of its variance."""

    mean: Array
    within: Array  # the candidates' own variance
    doubts: Array  # (steps, sources, series) signed deviations that hold for a whole path
    dof: Array

    @property
    def scale_squared(self) -> Array:
        return self.within + jnp.sum(self.doubts**2, axis=1)

    def forecast(self) -> Forecast:
        dof = jnp.broadcast_to(self.dof, self.mean.shape)
        return Forecast(self.mean, self.scale_squared * dof / (dof - 2), dof=dof)


def _mixed(ensemble: Ensemble, ahead: Ahead, regressors: Array | None) -> _Mixed:
    ensemble, regressors = _guarded(ensemble), bounded(ensemble, regressors)
    moments = [exact_moments(group, ahead) for group in ensemble.groups]
    means, variances = (jnp.concatenate(part, axis=1) for part in zip(*moments, strict=True))
    weights = ensemble.weights
    means, variances = (jnp.where(weights > 0, part, 1) for part in (means, variances))
    widest = lax.scan(lambda a, b: (jnp.maximum(a, b),) * 2, means[0] ** 2, means**2)[1]
    relative = ensemble.joined(lambda group: group.form.relative_error)
    variances = jnp.where(relative, jnp.fmin(variances, WIDEST**2 * widest), variances)
    means += effects(ensemble, regressors)
    mean = ensemble.average(means)
    shares = jnp.where(weights > 0, jnp.sqrt(jnp.where(weights > 0, weights, 1)), 0)
    sources = [shares * (means - mean[:, None])]
    if regressors is not None:
        sources.append(doubts(ensemble, regressors))
    dof = jnp.rint(ensemble.average(ensemble.joined(lambda group: group.dof))).clip(_FEWEST_DOF)
    return _Mixed(mean, ensemble.average(variances), jnp.concatenate(sources, axis=1), dof)


def _mixed_paths(ensemble: Ensemble, ahead: Ahead, regressors: Array | None, draws: Draws) -> Array:
    """Paths whose every step has exactly the forecast's distribution.

    Their normal scores are correlated as the errors of a linear model with the candidates' mean
    smoothing parameters are. To that each path adds its own view of where the candidates differ.
    """
    mixed, group = _mixed(ensemble, ahead, regressors), merged(_guarded(ensemble))
    smoothing = Smoothing(*(ensemble.average(p)[None] for p in group.smoothing))
    zero = jax.tree.map(lambda part: jnp.zeros_like(part[..., :1, :]), group.final)
    linear = Group(form_of("AAdA"), smoothing, None, zero, zero.level + 1, None, None, None)
    errors = draws.paths(linear, ahead) / jnp.sqrt(exact_moments(linear, ahead)[1])
    views = draws.others(jnp.arange(mixed.doubts.shape[1], dtype=jnp.int32))
    doubt = jnp.einsum("hds,dns->hns", mixed.doubts, views, precision="highest")
    scores = (jnp.sqrt(mixed.within)[:, None] * errors + doubt) / jnp.sqrt(mixed.scale_squared)[
        :, None
    ]
    return jax.tree.map(lambda part: part[:, None], mixed.forecast()).at_score(scores)
