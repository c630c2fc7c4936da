"""Each series' candidate models with their weights. A single model is an ensemble of one."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from etsjax.core._combine.demand import Demand, amounts_of
from etsjax.core._model.arrays import Array, choose
from etsjax.core._model.types import Group, State, rescaled_group


class Regressors(NamedTuple):
    """What a fit saw of each regressor, as (columns, series)."""

    centres: Array  # where its effect is zero
    errors: Array = None  # the standard error of the best candidate's effect, in the units of y
    lowest: Array = None  # its range
    highest: Array = None
    size: Array = None  # (series,) the usual y, by which an effect on its log is measured so


class Ensemble(NamedTuple):
    groups: tuple[Group, ...]
    regressors: Regressors | None = None
    demand: Demand | None = None  # of the combination

    @property
    def weights(self) -> Array:
        """(candidates, series), over all the groups."""
        return self.joined(lambda group: group.weight)

    def joined(self, part: Callable[[Group], Array]) -> Array:
        parts = [part(group) for group in self.groups]
        on_host = all(isinstance(each, np.ndarray) for each in parts)
        return (np if on_host else jnp).concatenate(parts, axis=-2)

    def each(self, change: Callable[[Group], Group]) -> "Ensemble":
        return self._replace(groups=tuple(map(change, self.groups)))

    def split(self, values: Array) -> list[Array]:
        """The reverse of `joined`."""
        edges = np.cumsum([0, *(len(group.weight) for group in self.groups)])
        return [values[..., first:stop, :] for first, stop in pairwise(edges)]

    def with_parts(self, **parts: Array) -> "Ensemble":
        """With these fields of every group replaced."""
        split = {name: self.split(values) for name, values in parts.items()}
        groups = (
            group._replace(**{name: pieces[i] for name, pieces in split.items()})
            for i, group in enumerate(self.groups)
        )
        return self._replace(groups=tuple(groups))

    def average(self, values: Array) -> Array:
        """The weighted mean over the axis of candidates. One without weight may hold anything."""
        weights = self.weights
        return (weights * choose(weights > 0, values, 0)).sum(axis=-2)


def rescaled_ensemble(ensemble: Ensemble, factor: Array) -> Ensemble:
    """The same for series that are multiplied by `factor`. A count's must be 1."""
    seen, demand = ensemble.regressors, ensemble.demand
    if seen is not None and seen.errors is not None:
        seen = seen._replace(errors=seen.errors * factor, size=seen.size * factor)
    if demand is not None:
        demand = demand._replace(ceiling=demand.ceiling * factor, surprise=demand.surprise * factor)
    return Ensemble(tuple(rescaled_group(group, factor) for group in ensemble.groups), seen, demand)


def merged(ensemble: Ensemble) -> Group:
    """All the candidates as one group. Those without a season get one of zeros."""
    *plain, last = ensemble.groups
    if not plain:
        return last

    def with_season(state: State | None, like: State | None) -> State | None:
        return state and state.replace(season=jnp.zeros_like(like.season[:, :1] + state.level))

    first = plain[0]
    # Settled flags are the same in both groups, but for the one that only a season has.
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

    def pick(part: Array) -> Array:
        return jnp.take_along_axis(part, best.reshape(*[1] * (part.ndim - 1), -1), axis=-2)

    group = jax.tree.map(pick, merged(ensemble))
    weight = (group.weight > 0).astype(group.weight.dtype)
    return ensemble._replace(groups=(group._replace(weight=weight),))


def able_to_take(ensemble: Ensemble, y: Array, follows_data: bool) -> tuple[Ensemble, Array]:
    """A value at or below zero ends a series' multiplicative candidates. Where that would leave it
    none they stay, and the second result is False. A negative one also shows that the series may
    be so, if the model `follows_data`."""
    if (demand := ensemble.demand) is not None:
        if follows_data:
            signed = jnp.any(y < 0, axis=0) & (demand.rates.counts == 0)
            ensemble = ensemble._replace(
                demand=demand._replace(nonnegative=demand.nonnegative * ~signed)
            )
        y = amounts_of(demand, y)
    needs_positive = ensemble.joined(lambda g: g.form.needs_positive & (g.weight > 0))
    weights = jnp.where(needs_positive & jnp.any(y <= 0, axis=0), 0, ensemble.weights)
    total = weights.sum(axis=0)
    changed = (total > 0) & jnp.any(weights != ensemble.weights, axis=0)
    weights = jnp.where(changed, weights / jnp.where(changed, total, 1), ensemble.weights)
    return ensemble.with_parts(weight=weights), (total > 0) | ~ensemble.weights.any(axis=0)


def with_later_errors(ensemble: Ensemble, count: Array, squares: Array) -> Ensemble:
    """With variances that take in the errors since the fit, so that a stale one shows it.

    `squares` is each candidate's sum of squared innovations over `count` later values.
    """
    assert ensemble.demand is not None
    sigma2, dof = ensemble.joined(lambda g: g.sigma2), ensemble.joined(lambda g: g.dof)
    ratios = 1 + (squares / sigma2 - count) / (dof + count).clip(1)
    weights = ensemble.weights
    inflation = choose(weights.any(axis=0), ensemble.average(ratios), 1)
    return ensemble._replace(demand=ensemble.demand._replace(inflation=inflation))
