"""Each series' candidate models with their weights. A single model is an ensemble of one."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from etsjax.core._model.arrays import (
    Block,
    BlockColumns,
    PerCandidate,
    PerRegressor,
    PerSeries,
    SeriesInts,
    SeriesMask,
    gradient_only_where,
)
from etsjax.core._model.types import Group, State, choose, present, rescaled_group

ByCandidate: TypeAlias = Shaped[Array, "*rows candidates series"]


class Ensemble(NamedTuple):
    """A fit puts all of a series' weight on one candidate, and a user may spread it."""

    groups: tuple[Group, ...]
    centres: PerRegressor | None = None  # where each regressor's effect is zero
    errors: PerRegressor | None = None  # the standard errors of the best candidate's coefficients

    @property
    def weights(self) -> PerCandidate:
        """Over all the groups."""
        return self.joined(lambda group: group.weight)

    @property
    def has_model(self) -> SeriesMask:
        return self.weights.any(axis=0)

    def joined(self, part: Callable[[Group], ByCandidate | bool | None]) -> ByCandidate:
        """One part of every group, which must be an array in each."""
        parts = [cast(Array, part(group)) for group in self.groups]
        on_host = all(isinstance(each, np.ndarray) for each in parts)
        return (np if on_host else jnp).concatenate(parts, axis=-2)

    def each(self, change: Callable[[Group], Group]) -> "Ensemble":
        return self._replace(groups=tuple(map(change, self.groups)))

    def split(self, values: ByCandidate | np.ndarray) -> list[Any]:
        """The reverse of `joined`."""
        edges = np.cumsum([0, *(len(group.weight) for group in self.groups)])
        return [values[..., first:stop, :] for first, stop in pairwise(edges)]

    def with_parts(self, **parts: PerCandidate | np.ndarray) -> "Ensemble":
        """With these fields of every group replaced."""
        groups = self.groups
        for name, values in parts.items():
            pairs = zip(groups, self.split(values), strict=True)
            groups = tuple(group._replace(**{name: piece}) for group, piece in pairs)
        return self._replace(groups=groups)

    def average(self, values: ByCandidate) -> Float[Array, "*rows series"]:
        """The weighted mean over the axis of candidates. One without weight may hold anything."""
        weights = self.weights
        return (weights * choose(weights > 0, values, 0)).sum(axis=-2)

    def effects(self, regressors: BlockColumns | None) -> ByCandidate | float:
        """The regressors' sum for each candidate: NaN in a row that lacks one, 0 without any."""
        if regressors is None:
            return 0.0
        known = ~jnp.isnan(regressors)
        columns = jnp.where(known, regressors - present(self.centres), 0)
        coefficients = self.joined(lambda group: group.coefficients)
        effect = jnp.sum(columns[:, :, None] * coefficients, axis=1)
        return jnp.where(known.all(axis=1, keepdims=True), effect, jnp.nan)


def rescaled_ensemble(ensemble: Ensemble, factor: PerSeries) -> Ensemble:
    """The same for series that are multiplied by `factor`."""
    errors = None if ensemble.errors is None else ensemble.errors * factor
    return ensemble.each(lambda group: rescaled_group(group, factor))._replace(errors=errors)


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


def candidate(ensemble: Ensemble, index: SeriesInts) -> Ensemble:
    """One candidate of each series alone, with the weight that it had."""

    def pick(part: ByCandidate) -> Shaped[Array, "*rows 1 series"]:
        return jnp.take_along_axis(part, index.reshape(*[1] * (part.ndim - 1), -1), axis=-2)

    return ensemble._replace(groups=(jax.tree.map(pick, merged(ensemble)),))


def leader(ensemble: Ensemble) -> Ensemble:
    """Each series' heaviest candidate alone, with all the weight."""
    if len(ensemble.weights) == 1:
        return ensemble
    alone = candidate(ensemble, jnp.argmax(ensemble.weights, axis=0))
    return alone.with_parts(weight=jnp.sign(alone.weights))


def with_weights(ensemble: Ensemble, weights: PerCandidate) -> Ensemble:
    """These weights, made to add up to 1 wherever there is any."""
    total = weights.sum(axis=0)
    return ensemble.with_parts(weight=weights / jnp.where(total > 0, total, 1))


def able_to_take(ensemble: Ensemble, y: Block) -> tuple[Ensemble, SeriesMask]:
    """A value at or below zero ends a series' multiplicative candidates. Where that would leave it
    none they stay, and the second result is False."""
    needs_positive = ensemble.joined(lambda group: group.form.needs_positive & (group.weight > 0))
    weights = jnp.where(needs_positive & jnp.any(y <= 0, axis=0), 0, ensemble.weights)
    left = weights.any(axis=0)
    weights = jnp.where(left, weights, ensemble.weights)
    return with_weights(ensemble, weights), left | ~ensemble.has_model


def guarded(ensemble: Ensemble) -> Ensemble:
    """With no derivatives through a candidate that has no weight, since they may be NaN."""
    return ensemble.each(lambda group: gradient_only_where(group.weight > 0, group))
