"""A model's form, parameters and state, as pytrees."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax

from etsjax.core._model.arrays import Array, Flag, choose

FAMILIES = NORMAL, STUDENT, COUNTS = "normal", "student", "negative-binomial"


class Form(NamedTuple):
    """A model as flags. A plain boolean is static under `jit`; an array makes the model data."""

    relative_error: Flag
    trended: Flag
    damped: Flag
    relative_trend: Flag
    relative_season: Flag
    # Holt-Winters' variant: bounds are on β* and γ*, and a relative season divides by the new level
    classical: bool = False
    logarithmic: Flag = False  # the model is of log y
    family: str = "normal"  # of the errors
    periods: tuple[float, ...] | None = None  # of the seasons, where `cycles` runs the model

    @property
    def multiplicative(self) -> Flag:
        return self.relative_error | self.relative_trend | self.relative_season

    @property
    def needs_positive(self) -> Flag:
        return self.logarithmic | (self.multiplicative & (self.family != COUNTS))


_DATA = ...  # marks a flag that is an array


def _flatten_form(form: Form) -> tuple[list[Any], tuple[Any, ...]]:
    static = tuple(flag if isinstance(flag, bool | str | tuple) else _DATA for flag in form[:-1])
    return [flag for flag, own in zip(form, static, strict=False) if own is _DATA], (
        *static,
        form.periods,
    )


def _unflatten_form(static: tuple[Any, ...], leaves: list[Any]) -> Form:
    rest = iter(leaves)
    return Form._make(next(rest) if flag is _DATA else flag for flag in static)


jax.tree_util.register_pytree_node(Form, _flatten_form, _unflatten_form)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    """The state before an observation. What the model lacks is None.

    `season` is in order of use: `season[0]` belongs to the next observation. Several seasons
    are a tuple of such arrays.
    """

    level: Array
    slope: Array = None
    season: Array = None
    elapsed: Array = None  # with several seasons, the steps since the initial state

    def replace(self, **changes: Array) -> "State":
        return replace(self, **changes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Params:
    """State-space parameters (β = αβ*, γ = (1 − α)γ*). What the model lacks is None."""

    alpha: Array
    beta: Array = None
    gamma: Array = None
    phi: Array = None
    initial: State
    sigma2: Array = None  # the variance of the innovations; for counts, over the mean
    dof: Array = None  # of Student errors
    coefficients: Array = None  # one for each regressor
    centres: Array = None  # what each regressor is measured from; None is 0

    def replace(self, **changes: Array) -> "Params":
        return replace(self, **changes)


class Smoothing(NamedTuple):
    """All four smoothing parameters, with neutral values for those that a model lacks."""

    alpha: Array
    beta: Array
    gamma: Array
    phi: Array


class Group(NamedTuple):
    """Models that share a period, side by side. Arrays end in (candidates, series)."""

    form: Form
    smoothing: Smoothing
    initial: State
    final: State  # after the last observed value
    sigma2: Array
    coefficients: Array  # (regressors, candidates, series), or None
    weight: Array  # in the series' forecast
    dof: Array  # n − k + 1, the values behind `sigma2`; 0 for a model that was not fitted
    tail: Array = None  # the degrees of freedom of Student errors
    gammas: Array = None  # (seasons, candidates, series), where the form has `periods`


def rescaled(form: Form, state: State, factor: Array) -> State:
    """The same state for a series that is multiplied by `factor`."""
    level, season = state.level * factor, state.season
    if form.logarithmic is not False:
        level = choose(
            form.logarithmic, state.level + factor.__array_namespace__().log(factor), level
        )
        factor = choose(form.logarithmic, 1, factor)
    season = jax.tree.map(lambda table: table * choose(form.relative_season, 1, factor), season)
    return State(level, state.slope * choose(form.relative_trend, 1, factor), season, state.elapsed)


def variance_factor(form: Form, factor: Array) -> Array:
    """What a change of units does to `sigma2`, which for a count is its variance over its mean."""
    return factor if form.family == COUNTS else choose(form.relative_error, 1, factor**2)


def rescaled_group(group: Group, factor: Array) -> Group:
    """The same models for series that are multiplied by `factor`."""
    initial, final = (s and rescaled(group.form, s, factor) for s in (group.initial, group.final))
    factor = choose(group.form.logarithmic, 1, factor)
    return group._replace(
        initial=initial,
        final=final,
        sigma2=group.sigma2 * variance_factor(group.form, factor),
        coefficients=None if group.coefficients is None else group.coefficients * factor,
    )
