"""Run a model with known parameters over one series."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from etsjax.core._api import checks, combined
from etsjax.core._api.combined import Combination
from etsjax.core._api.mixture import Mixture, by_code, codes_in
from etsjax.core._api.rows import Series, filtered, rows_of, series_of
from etsjax.core._model.admissibility import is_admissible
from etsjax.core._model.arrays import Scalar, take_lanes
from etsjax.core._model.dates import Calendar
from etsjax.core._model.errors import log_densities
from etsjax.core._model.meshes import on_any_mesh
from etsjax.core._model.names import Model
from etsjax.core._model.recursion import state_after
from etsjax.core._model.types import Filtered, Params, State


@on_any_mesh
def filter(
    model: Model,
    params: Params | Mixture | Combination,
    y: Float[ArrayLike, "time"],
    *,
    length: Int[ArrayLike, ""] | None = None,
    regressors: Float[ArrayLike, "time columns"] | None = None,
    calendar: Calendar | None = None,
) -> Filtered:
    """One-step forecasts, errors and states.

    Args:
        model: The model.
        params: Its parameters. A single model's smoothing parameters may have the shape of y.
        y: `(time,)`, with NaN for a missing value.
        length: Where a padded series ends.
        regressors: `(time, columns)`, if `params` has coefficients.
        calendar: From `etsjax.calendar`, for dated rows. Without it, seasons are counted in steps.

    Returns:
        A `Filtered` of `(time,)` arrays.

    Example:
        >>> params = Params(alpha=0.5, initial=State(level=10.0))
        >>> filter(Model("ANN"), params, jnp.array([12.0, 9.0])).fitted.tolist()
        [10.0, 11.0]
    """
    series = series_of(model, y, length, regressors, calendar)
    return (combined.filter if model.combined else _filter)(model, params, series)


@partial(jax.jit, static_argnums=0)
def _filter(model: Model, params: Params | Mixture, series: Series) -> Filtered:
    rows, codes = rows_of(model, series), codes_in(model, params)
    past = filtered(model, params, rows)
    fitted, *errors = take_lanes((past.fitted, past.errors, past.innovations, past.seen), 0)

    def public(states: list[State]) -> Any:
        each = {c: checks.public_state(c, state) for c, state in by_code(codes, states).items()}
        return each if model.chooses else each[model.code]

    after = public([State(*steps[:3]) for steps in past.steps])
    if rows.places is not None:  # a row before the first value repeats its forecast and states
        places = rows.places.clip(0)
        fitted, after, errors = jax.tree.map(lambda a: a[places], (fitted, after, errors))
        errors = [jnp.where(rows.places >= 0, part, False).astype(part.dtype) for part in errors]
    finals = [group.final for group in past.ensemble.groups]
    final = public(finals if model.cycled else [state_after(s, rows.length) for s in past.states])
    residuals, innovations, observed = errors
    return Filtered(fitted, residuals, innovations, observed, after, final)


@on_any_mesh
def log_likelihood(
    model: Model,
    params: Params,
    y: Float[ArrayLike, "time"],
    *,
    length: Int[ArrayLike, ""] | None = None,
    regressors: Float[ArrayLike, "time columns"] | None = None,
) -> Float[Array, ""]:
    """The log density of y's observed values, with innovations of variance `params.sigma2`.

    With normal errors that is −(n log 2πσ² + Σε²/σ²)/2, less Σ log |μ| if the error is
    multiplicative.

    Args:
        model: A single model.
        params, y, length, regressors: As in `filter`.

    Returns:
        A scalar.

    Example:
        >>> params = Params(alpha=0.5, initial=State(level=10.0), sigma2=1.0)
        >>> round(float(log_likelihood(Model("ANN"), params, jnp.array([10.0]))), 3)
        -0.919
    """
    checks.check_single(model, "log_likelihood")
    return _log_likelihood(model, params, series_of(model, y, length, regressors))


@partial(jax.jit, static_argnums=0)
def _log_likelihood(model: Model, params: Params, series: Series) -> Scalar:
    past = filtered(model, params, rows_of(model, series))
    checks.check_variance(model, past.ensemble)
    spread = past.ensemble.groups[0].sigma2, past.ensemble.groups[0].tail
    terms = log_densities(model.form, past.steps[0], jnp.nan_to_num(past.effect), spread, 1.0)
    return jnp.sum(jnp.where(past.seen, terms[:, 0], 0))


@on_any_mesh
def update(
    model: Model,
    params: Params | Mixture,
    state: Any,
    y: Float[ArrayLike, ""],
    *,
    regressors: Float[ArrayLike, "columns"] | None = None,
) -> Any:
    """The state after one more observation, for streaming.

    Args:
        model, params: As in `filter`.
        state: The state before it, such as `filter(...).final`.
        y: A scalar, or NaN.
        regressors: `(columns,)`, that row's.

    Returns:
        A `State`, or for a choice of models a dict with each candidate's.

    Example:
        >>> params = Params(alpha=0.5, initial=State(level=10.0))
        >>> float(update(Model("ANN"), params, params.initial, 14.0).level)
        12.0
    """
    checks.check_model(model)
    if model.combined:
        raise ValueError("the default has no state apart from its last rows: use `filter`")
    y, codes = checks.floating(y, "y"), codes_in(model, params)
    if y.ndim:
        raise ValueError(f"update takes one observation, not shape {y.shape}; `filter` takes many")
    if isinstance(params, Mixture):
        moved = {code: params.candidates[code].replace(initial=state[code]) for code in codes}
        params = params.replace(candidates=moved)
    else:
        params = params.replace(initial=state)
    row = None if regressors is None else jnp.reshape(jnp.asarray(regressors), (1, -1))
    series = series_of(model, y[None], None, row)
    return _filter(replace(model, skip_leading=False), params, series).final


@on_any_mesh
def admissible(model: Model, params: Params) -> Bool[Array, ""]:
    """Whether the weight of the distant past in a forecast dies away.

    Args:
        model: A single model.
        params: Its parameters.

    Returns:
        A boolean scalar.

    Example:
        >>> bool(admissible(Model("ANN"), Params(alpha=2.5, initial=State(level=0.0))))
        False
    """
    checks.check_single(model, "admissible")
    return is_admissible(model, checks.smoothing_of(model, params, checks.dtype_of(params)))
