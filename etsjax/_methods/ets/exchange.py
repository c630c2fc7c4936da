"""Parameters from a table's fit to `core`, and back."""

from dataclasses import replace

import jax
import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods.base import statuses
from etsjax._methods.ets.fitted import ETSFit, not_for
from etsjax._methods.protocol import OK
from etsjax._methods.state_space import StateSpace, forms_for
from etsjax.core._api import checks
from etsjax.core._api.mixture import Mixture, codes_in, ensemble_of, public_params
from etsjax.core._combine.ensemble import Ensemble
from etsjax.core._combine.predict import Kind
from etsjax.core._model.arrays import take_lanes
from etsjax.core._model.errors import deviance, innovation_variance, parameter_count, residual_dof
from etsjax.core._model.names import Model, by_group, forms_of, is_seasonal, parameters_of
from etsjax.core._model.types import Group, Params, Smoothing, rescaled_group


def to_params(fitted: ETSFit, row: int) -> tuple[Model, Params | Mixture]:
    """One series' model and parameters, as NumPy arrays in its own units."""
    space, model = fitted.current, fitted.model
    unit, ensemble = space.unit[row], take_lanes(space.ensemble, [row])
    ensemble = ensemble.each(lambda group: rescaled_group(group, unit))
    if (seen := ensemble.regressors) is not None and seen.errors is not None:
        ensemble = ensemble._replace(regressors=seen._replace(errors=seen.errors * unit))
    model = replace(model, skip_leading=model.skip_leading or bool(space.first[row]))
    return model, public_params(model, fitted.codes, ensemble)


def from_params(model: Model, params: Params | Mixture, panel: Panel) -> ETSFit:
    """The fit that these parameters make of the panel. Their arrays may have the series first."""
    codes, unit = codes_in(model, params), panel.units
    ensemble = _stacked(model, params, len(panel))
    checks.check_columns(
        ensemble, np.zeros((0, len(panel.regressors))) if panel.regressors else None, "regressors"
    )
    known_variance = ensemble.groups[0].sigma2 is not None

    def started(group: Group, alike: tuple[str, ...]) -> Group:
        sigma2 = group.sigma2 if known_variance else np.ones_like(group.weight)
        form = forms_for(alike, len(panel))
        return rescaled_group(
            group._replace(form=form, final=group.initial, sigma2=sigma2), 1 / unit
        )

    seen = ensemble.regressors
    if seen is not None and seen.errors is not None:
        seen = seen._replace(errors=seen.errors / unit)
    ensemble = Ensemble(tuple(map(started, ensemble.groups, by_group(codes))), seen)
    first = panel.first_observed * model.skip_leading
    space = StateSpace(Kind.of(model), ensemble, unit, first, 0 * first, (*panel.regressors,))
    space, total, able = space.advance(panel.windows(np.arange(len(panel)), first, panel.lengths))

    estimated = np.array([sum(parameters_of(code)) for code in codes])
    seasons = np.array([*map(is_seasonal, codes)]) * (model.period - 1)
    free = Smoothing(estimated, 0, 0, 0)
    k = parameter_count(forms_of(codes), free, seasons, len(panel.regressors))[:, None]
    dof = space.joined(lambda g: g.dof) if model.chooses else residual_dof(panel.counts, k)
    sigma2 = space.joined(lambda g: g.sigma2) if known_variance else innovation_variance(total, dof)
    space = replace(space, ensemble=space.ensemble.with_parts(sigma2=sigma2, dof=dof))
    with np.errstate(all="ignore"):
        loglik = -deviance(total, panel.counts) / 2 - panel.counts * np.log(unit)
    sound = np.where(space.weights > 0, loglik + sigma2, 0)
    status = statuses(
        (panel.counts == 0, "has no observed values"),
        (
            ~able & space.weights.any(axis=0),
            lambda row: not_for(codes[space.leaders[row]], panel.extremes[0][row]),
        ),
        (
            ~np.isfinite(sound).all(axis=0) | ~space.weights.any(axis=0),
            "has parameters that are not finite, or whose one-step forecasts are not",
        ),
    )
    tried = (dof > 0) & (status == OK)
    return replace(
        ETSFit.none(model, codes, panel, status),
        space=space.with_weights(np.where(status == OK, space.weights, 0)),
        estimated=estimated,
        loglik=np.where(tried, loglik, np.nan),
        parameters=k * tried,
    )


def _stacked(model: Model, params: Params | Mixture, series: int) -> Ensemble:
    """An ensemble of NumPy arrays for these series. Parameters with no leading axis serve all."""
    one = params if isinstance(params, Params) else next(iter(params.candidates.values()))
    leading = np.shape(one.initial.level)
    if leading not in ((), (series,)):
        raise ValueError(
            f"the data has {series:,} series, but the initial level in params has shape {leading}"
        )

    def convert(params: Params | Mixture) -> Ensemble:
        return take_lanes(ensemble_of(model, params, np.dtype(float)), 0)

    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(convert, out_axes=-1) if leading else convert)(params)
    if leading:
        return jax.device_get(found)
    return jax.tree.map(lambda a: np.repeat(np.asarray(a)[..., None], series, axis=-1), found)
