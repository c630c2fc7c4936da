"""The public parameters of one series, and the ensemble that they stand for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from etsjax.core._api import checks
from etsjax.core._combine.demand import Demand
from etsjax.core._combine.ensemble import Ensemble, Regressors
from etsjax.core._model.arrays import UNSET, Scalar, Tree, present, take_lanes, with_lane_axis
from etsjax.core._model.names import Model, by_group, codes_of, forms_of, parameters_of
from etsjax.core._model.types import Form, Group, Params, Smoothing


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Mixture:
    """The parameters of a choice of models. The dicts are keyed by code, such as "MAdM".

    A candidate that was not fitted has a weight and a `dof` of 0, and values that mean nothing.
    """

    candidates: dict[str, Params]
    weights: dict[str, Scalar]  # they add up to 1
    dof: dict[str, Scalar]  # n − k + 1, the values behind each `sigma2`
    regressors: Regressors | None = None  # each column's range and standard error
    demand: Demand | None = None  # the combination's zeros, counts and limits
    grid: Ensemble | None = None  # all its parameters, if it is for long seasons or dates

    def replace(self, **changes: Any) -> "Mixture":
        return replace(self, **changes)


def codes_in(model: Model, params: Params | Mixture) -> tuple[str, ...]:
    """The model's candidates that these parameters hold, which fixed parameters may narrow."""
    checks.check_model(model)
    if not model.chooses:
        checks.check_params(params)
        return model.codes
    if not isinstance(params, Mixture):
        raise ValueError(
            f"{model} is a choice of models, so params must be a core.Mixture, such as "
            f"fit(...).params, not a {type(params).__name__}"
        )
    known = model.codes
    if model.combined and params.candidates.keys() - set(known):  # from a file of format 1
        known = codes_of("auto")
    if strangers := sorted(params.candidates.keys() - set(known)):
        raise ValueError(f"params has the candidate {strangers[0]!r}, but {model} does not")
    return tuple(code for code in known if code in params.candidates)


def ensemble_of(
    model: Model, params: Params | Mixture, dtype: jnp.dtype, steps: int | None = None
) -> Ensemble:
    """For a block of one series. Given `steps`, a single model's smoothing may vary over them."""
    codes, one = codes_in(model, params), jnp.ones((), dtype)
    if isinstance(params, Mixture) and params.grid is not None:
        if present(params.grid.grid).model != model:
            raise ValueError(
                f"params are not those of a fit of {model} with this period and calendar"
            )
        return with_lane_axis(_typed(params.grid, dtype))
    if isinstance(params, Params):
        group = _group(model, params, dtype, None if model.skip_leading else steps, one, one)
        groups, first, seen = (
            [with_lane_axis(group)._replace(form=_with_periods(model, model.form))],
            params,
            None,
        )
    else:
        groups, first, seen = [], params.candidates[codes[0]], params.regressors
        for alike in by_group(codes):
            own, weights, dof = params.candidates, params.weights, params.dof
            members = [
                _group(_single(model, code), own[code], dtype, None, weights[code], dof[code])
                for code in alike
            ]
            stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves, axis=-1), *members)
            groups.append(
                stacked._replace(form=_with_periods(model, forms_of(alike, model.family)))
            )
    if first.coefficients is not None:
        centres = checks.centres_of(first, dtype)
        seen = Regressors(centres) if seen is None else seen._replace(centres=centres)
        seen = jax.tree.map(lambda part: jnp.asarray(part, dtype), seen)
    demand = None
    if isinstance(params, Mixture) and model.combined:
        if params.demand is None:
            raise ValueError(f"{model} needs the Mixture that its own fit gives, with `demand`")
        demand = jax.tree.map(lambda part: jnp.asarray(part, dtype), params.demand)
    return with_lane_axis(Ensemble(tuple(groups), seen, demand))


def _typed(ensemble: Ensemble, dtype: jnp.dtype) -> Ensemble:
    """Its flags are held as floats, so that it has gradients."""
    ensemble = jax.tree.map(lambda part: jnp.asarray(part, dtype), ensemble)
    return ensemble.each(
        lambda group: group._replace(form=jax.tree.map(lambda flag: flag > 0, group.form))
    )


def _with_periods(model: Model, form: Form) -> Form:
    return form._replace(periods=model.periods) if model.cycled else form


def _single(model: Model, code: str) -> Model:
    """One with the same parameters as this candidate."""
    return Model(
        code.replace("L", "A"),
        model.period if model.cycled else model.first_period,
        family=model.family,
    )


def _group(
    model: Model, params: Params, dtype: jnp.dtype, steps: int | None, weight: Scalar, dof: Scalar
) -> Group:
    gammas = None
    if model.cycled:
        gammas, tables = checks.cycles_of(model, params, dtype)
        elapsed, model = params.initial.elapsed, replace(model, period=2)
        params = params.replace(
            gamma=gammas.sum(), initial=params.initial.replace(season=np.zeros(2))
        )
    smoothing = checks.smoothing_of(model, params, dtype, None if gammas is not None else steps)
    initial = checks.state_of(model, params.initial, dtype)
    if gammas is not None:
        initial = initial.replace(
            season=tables, elapsed=jnp.asarray(0 if elapsed is None else elapsed, dtype)
        )
    sigma2 = None if params.sigma2 is None else checks.variance_of(model, params, dtype)
    coefficients = None if params.coefficients is None else jnp.asarray(params.coefficients, dtype)
    return Group(
        UNSET,
        smoothing,
        initial,
        UNSET,
        present(sigma2),  # a forecast refuses None, and a filter needs none
        coefficients,
        jnp.asarray(weight, dtype),
        jnp.asarray(dof, dtype),
        checks.tail_of(model, params, dtype),
        gammas,
    )


def by_code(codes: Sequence[str], parts: Sequence[Tree]) -> dict[str, Tree]:
    """Each candidate's share of a tree for each group, for a block of one series."""
    return {
        code: jax.tree.map(lambda leaf, i=i: leaf[..., i, 0], part)
        for alike, part in zip(by_group(codes), parts, strict=True)
        for i, code in enumerate(alike)
    }


def public_params(model: Model, codes: Sequence[str], ensemble: Ensemble) -> Params | Mixture:
    """The reverse of `ensemble_of`."""
    if ensemble.grid is not None:
        own = jax.tree.map(
            lambda part: part.astype(ensemble.weights.dtype), take_lanes(ensemble, 0)
        )
        return Mixture(candidates={}, weights={}, dof={}, grid=own)
    members, seen = by_code(codes, ensemble.groups), take_lanes(ensemble.regressors, 0)
    candidates = {}
    for code, own in members.items():
        smoothing = (
            own.smoothing if own.gammas is None else own.smoothing._replace(gamma=own.gammas)
        )
        parts = zip(Smoothing._fields, smoothing, parameters_of(code), strict=True)
        candidates[code] = Params(
            **{name: value for name, value, has in parts if has},
            initial=checks.public_state(code, own.initial),
            sigma2=own.sigma2,
            dof=own.tail,
            coefficients=own.coefficients,
            centres=seen and seen.centres,
        )
    if not model.chooses:
        return candidates[model.code]
    return Mixture(
        candidates=candidates,
        weights={code: own.weight for code, own in members.items()},
        dof={code: own.dof for code, own in members.items()},
        regressors=seen and seen._replace(centres=UNSET),
        demand=take_lanes(ensemble.demand, 0),
    )
