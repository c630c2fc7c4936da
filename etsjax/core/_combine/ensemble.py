"""Each series' candidate models with their weights. A single model is an ensemble of one."""

import math
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from itertools import pairwise
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from etsjax.core._combine.demand import Demand, amounts_of
from etsjax.core._combine.grid import Grid, rescaled_grid
from etsjax.core._model.arrays import (
    Block,
    Flag,
    PerCandidate,
    PerRegressor,
    PerSeries,
    SeriesMask,
    Values,
    choose,
    gradient_only_where,
    present,
)
from etsjax.core._model.names import Model, form_of
from etsjax.core._model.types import NORMAL, Group, State, rescaled_group
from etsjax.core._settings import LOG_VARIANCE, WIDEST


class Kind(Enum):
    """How a forecast's distribution is found."""

    COMBINED = auto()  # a `Shape` with the moments of the mixture
    FAMILY = auto()  # other errors, or several seasons: a `Shape` with the best model's
    EXACT = auto()  # normal, with those of the best model
    SIMULATED = auto()
    CLASSICAL = auto()  # Holt-Winters with a relative season

    @classmethod
    def of(cls, model: Model) -> "Kind":
        if model.combined:
            return cls.COMBINED
        if model.family != NORMAL or model.cycled:
            return cls.FAMILY
        form = form_of(model.codes[0])  # the candidates of one name are alike in this
        inexact = form.relative_trend or (form.relative_season and not form.relative_error)
        return cls.SIMULATED if inexact else cls.EXACT


class Regressors(NamedTuple):
    """What a fit saw of each regressor."""

    centres: PerRegressor  # where its effect is zero
    # The standard error of the best candidate's effect, in the units of y.
    errors: PerRegressor | None = None
    lowest: PerRegressor | None = None  # its range
    highest: PerRegressor | None = None
    size: PerSeries | None = None  # the usual y, which puts an effect on log y in those units


class Ensemble(NamedTuple):
    groups: tuple[Group, ...]
    regressors: Regressors | None = None
    demand: Demand | None = None  # of the combination
    grid: Grid | None = None  # of the combination for long seasons and dates

    @property
    def weights(self) -> PerCandidate:
        """Over all the groups."""
        return self.joined(lambda group: group.weight)

    def joined(
        self, part: Callable[[Group], Shaped[Array, "*rows candidates series"] | bool | None]
    ) -> Shaped[Array, "*rows candidates series"]:
        """One part of every group, which must be an array in each."""
        parts = [cast(Array, part(group)) for group in self.groups]
        on_host = all(isinstance(each, np.ndarray) for each in parts)
        return (np if on_host else jnp).concatenate(parts, axis=-2)

    def each(self, change: Callable[[Group], Group]) -> "Ensemble":
        return self._replace(groups=tuple(map(change, self.groups)))

    def split(
        self, values: Shaped[Array, "*rows candidates series"]
    ) -> list[Shaped[Array, "*rows candidates series"]]:
        """The reverse of `joined`."""
        edges = np.cumsum([0, *(len(group.weight) for group in self.groups)])
        return [values[..., first:stop, :] for first, stop in pairwise(edges)]

    def with_parts(self, **parts: PerCandidate) -> "Ensemble":
        """With these fields of every group replaced."""
        split: dict[str, list[Any]] = {name: self.split(values) for name, values in parts.items()}
        groups = (
            group._replace(**{name: pieces[i] for name, pieces in split.items()})
            for i, group in enumerate(self.groups)
        )
        return self._replace(groups=tuple(groups))

    def average(
        self, values: Float[Array, "*rows candidates series"]
    ) -> Float[Array, "*rows series"]:
        """The weighted mean over the axis of candidates. One without weight may hold anything."""
        weights = self.weights
        return (weights * choose(weights > 0, values, 0)).sum(axis=-2)


def rescaled_ensemble(ensemble: Ensemble, factor: PerSeries) -> Ensemble:
    """The same for series that are multiplied by `factor`. A count's must be 1."""
    seen, demand = ensemble.regressors, ensemble.demand
    if seen is not None and seen.errors is not None:
        seen = seen._replace(errors=seen.errors * factor, size=present(seen.size) * factor)
    if demand is not None:
        demand = demand._replace(ceiling=demand.ceiling * factor, surprise=demand.surprise * factor)
    groups, grid = tuple(rescaled_group(group, factor) for group in ensemble.groups), ensemble.grid
    if grid is not None:  # the calendar's effect is rescaled itself, and keeps its coefficient
        grid, (group,) = (
            rescaled_grid(grid, cast(Array, groups[0].form.logarithmic)[0], factor),
            groups,
        )
        xp = group.weight.__array_namespace__()
        own = present(group.coefficients)
        coefficients = xp.concatenate([own[:-1], 0 * own[-1:] + 1])
        groups = (group._replace(coefficients=coefficients),)
    return Ensemble(groups, seen, demand, grid)


def merged(ensemble: Ensemble) -> Group:
    """All the candidates as one group. Those without a season get one of zeros."""
    *plain, last = ensemble.groups
    if not plain:
        return last

    def with_season(state: State, like: State) -> State:
        # Either may be `UNSET`.
        return state and state.replace(
            season=jnp.zeros_like(present(like.season)[:, :1] + state.level)
        )

    first = plain[0]
    # A flag that is a plain boolean is the same in both groups, except for `relative_season`.
    none = last.form.relative_season is not False and jnp.zeros(first.weight.shape, bool)
    form = first.form._replace(relative_season=none)
    initial, final = with_season(first.initial, last.initial), with_season(first.final, last.final)
    first = first._replace(form=form, initial=initial, final=final)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-2), first, last)


def leader(ensemble: Ensemble) -> Ensemble:
    """Each series' heaviest candidate alone."""
    if len(ensemble.weights) == 1:
        return ensemble
    best = jnp.argmax(ensemble.weights, axis=0)

    def pick(part: Shaped[Array, "*rows candidates series"]) -> Shaped[Array, "*rows 1 series"]:
        return jnp.take_along_axis(part, best.reshape(*[1] * (part.ndim - 1), -1), axis=-2)

    group = jax.tree.map(pick, merged(ensemble))
    weight = (group.weight > 0).astype(group.weight.dtype)
    grid = ensemble.grid
    if grid is not None:
        leads = grid.leads._replace(
            weights=pick(0 * grid.leads.weights + 1),
            carried=pick(grid.leads.carried),
            record=pick(grid.leads.record),
        )
        grid = replace(grid, leads=leads, last_error=pick(grid.last_error))
    return ensemble._replace(groups=(group._replace(weight=weight),), grid=grid)


def able_to_take(ensemble: Ensemble, y: Block, follows_data: bool) -> tuple[Ensemble, SeriesMask]:
    """A value at or below zero ends a series' multiplicative candidates. Where that would leave it
    none they stay, and the second result is False. A negative one also shows that the series may
    be so, if the model `follows_data`."""
    if (demand := ensemble.demand) is not None:
        if follows_data:
            signed = jnp.any(y < 0, axis=0) & (demand.rates.counts == 0)
            ensemble = ensemble._replace(
                demand=demand._replace(nonnegative=demand.nonnegative * ~signed)
            )
        # The grid has no other scale to turn to, and steps over what its log cannot take.
        y = amounts_of(demand, y) if ensemble.grid is None else jnp.ones_like(y)
    needs_positive = ensemble.joined(lambda g: g.form.needs_positive & (g.weight > 0))
    weights = jnp.where(needs_positive & jnp.any(y <= 0, axis=0), 0, ensemble.weights)
    total = weights.sum(axis=0)
    changed = (total > 0) & jnp.any(weights != ensemble.weights, axis=0)
    weights = jnp.where(changed, weights / jnp.where(changed, total, 1), ensemble.weights)
    return ensemble.with_parts(weight=weights), (total > 0) | ~ensemble.weights.any(axis=0)


def with_later_errors(ensemble: Ensemble, count: PerSeries, squares: PerCandidate) -> Ensemble:
    """With variances that take in the errors since the fit, so that a stale one shows it.

    `squares` is each candidate's sum of squared innovations over `count` later values.
    """
    assert ensemble.demand is not None
    sigma2, dof = ensemble.joined(lambda g: g.sigma2), ensemble.joined(lambda g: g.dof)
    ratios = 1 + (squares / sigma2 - count) / (dof + count).clip(1)
    weights = ensemble.weights
    inflation = choose(weights.any(axis=0), ensemble.average(ratios), 1)
    return ensemble._replace(demand=ensemble.demand._replace(inflation=inflation))


def guarded(ensemble: Ensemble) -> Ensemble:
    return ensemble.each(lambda group: gradient_only_where(group.weight > 0, group))


def logarithmic(ensemble: Ensemble) -> Flag:
    if ensemble.groups[0].form.logarithmic is False:
        return False
    return ensemble.joined(lambda group: group.form.logarithmic)


def from_logs(logs: Flag, means: Values, variances: Values | float) -> tuple[Values, Values]:
    """The moments of y, where these are of its log. A far tail is kept from carrying them away."""
    if logs is False:
        return means, cast(Values, variances)
    most = math.log(jnp.finfo(means.dtype).max) / 3
    mean = jnp.exp(
        jnp.where(logs, means + jnp.minimum(variances, LOG_VARIANCE) / 2, 0).clip(max=most)
    )
    variance = mean**2 * jnp.expm1(jnp.minimum(variances, math.log1p(WIDEST**2)))
    return jnp.where(logs, mean, means), jnp.where(logs, variance, variances)
