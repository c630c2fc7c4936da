"""Parameters as unconstrained numbers, for gradient descent and for samplers.

The map is onto the open region 0 < α < 1, 0 < γ < 1 − α, 0.8 < φ < 0.98 and 0 < β < α, with β
also admissible. Each parameter is a sigmoid of the way through the range that the ones before it
leave, so the Jacobian is triangular.
"""

import math
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid, sigmoid
from jaxtyping import Array

from etsjax.core._api import checks
from etsjax.core._model.arrays import Scalar, Season, Values
from etsjax.core._model.bounds import USUAL, Bounds, from_shares
from etsjax.core._model.names import Model, parameters_of, used_parameters
from etsjax.core._model.types import Params, Smoothing, State, present

_REGION = Bounds(Smoothing(0.0, 0.0, 0.0, USUAL.phi[0]), Smoothing(1.0, 1.0, 1.0, USUAL.phi[1]))


def constrain(model: Model, free: Params) -> Params:
    """Valid parameters from any real numbers, laid out as `unconstrain` gives them.

    Smoothing parameters are mapped elementwise, so they may have a time axis.

    Args:
        model: A single model.
        free: Real numbers, with a season of `period - 1` values.

    Returns:
        `Params` of the same shapes, but for a season of `period` values.

    Example:
        >>> float(constrain(Model("ANN"), Params(alpha=0.0, initial=State(level=1.0))).alpha)
        0.5
    """
    shares = Smoothing(*map(sigmoid, _smoothing(model, free)))
    period = model.first_period
    level, slope, season = _state(model, free, period - 1)
    if model.form.relative_trend:
        slope = jnp.exp(slope)
    if model.form.relative_season:
        season = period * jax.nn.softmax(jnp.append(season, -season.sum()))
    elif model.seasonal:
        season = jnp.append(season, -season.sum())
    sigma2 = None if free.sigma2 is None else jnp.exp(free.sigma2)
    return _assembled(model, free, _at(model, shares), State(level, slope, season), sigma2)


def unconstrain(model: Model, params: Params, *, margin: float = 1e-6) -> Params:
    """The inverse of `constrain`: logits, logs, and a season of `period - 1` values.

    Args:
        model: A single model.
        params: Its parameters. The season is taken to be normalised, as a fit's is.
        margin: A parameter on a bound, or beyond it, is first moved this share of its range
            inside. A sigmoid is flat out there, so give about 0.05 to start an optimiser.

    Example:
        >>> float(unconstrain(Model("ANN"), Params(alpha=0.5, initial=State(level=1.0))).alpha)
        0.0
    """
    if not 0 < margin < 0.5:
        raise ValueError(f"margin must lie between 0 and 0.5, not {margin!r}")
    values = _smoothing(model, params)

    def share(value: Values, width: Values | float) -> Values:
        return jnp.clip(value / jnp.where(width > 0, width, 1), margin, 1 - margin)

    alpha = share(values.alpha, 1)
    phi = share(values.phi - USUAL.phi[0], USUAL.phi[1] - USUAL.phi[0])
    shares = Smoothing(alpha, jnp.ones_like(alpha), share(values.gamma, 1 - alpha), phi)
    shares = shares._replace(beta=share(values.beta, _at(model, shares).beta))
    logits = Smoothing(*(jnp.log(s) - jnp.log1p(-s) for s in shares))
    level, slope, season = _state(model, params, model.first_period)
    if model.form.relative_trend:
        slope = jnp.log(slope)
    if model.seasonal:
        season = jnp.log(season) if model.form.relative_season else season
        season = (season - season.mean())[:-1]
    sigma2 = None if params.sigma2 is None else jnp.log(params.sigma2)
    return _assembled(model, params, logits, State(level, slope, season), sigma2)


def log_jacobian(model: Model, free: Params) -> Scalar:
    """log |det| of `constrain`'s Jacobian, where the season is its first `period - 1` values.

    Args:
        model, free: As in `constrain`.

    Example:
        >>> free = Params(alpha=0.0, initial=State(level=1.0))
        >>> round(float(log_jacobian(Model("ANN"), free)), 3)
        -1.386
    """
    logits, has = _smoothing(model, free), parameters_of(model.code)
    used = [logit for logit, present in zip(logits, has, strict=True) if present]
    if len({logit.shape for logit in used}) > 1:
        raise ValueError("log_jacobian needs the smoothing parameters to have one shape")
    total = cast(Array, sum(log_sigmoid(logit) + log_sigmoid(-logit) for logit in used))
    if has.beta:
        widest = Smoothing(*map(sigmoid, logits))._replace(beta=jnp.ones_like(logits.alpha))
        total += jnp.log(_at(model, widest).beta)
    if has.gamma:
        total += log_sigmoid(-logits.alpha)
    if has.phi:
        total += math.log(USUAL.phi[1] - USUAL.phi[0])
    total = jnp.sum(total)
    period = model.first_period
    _, slope, season = _state(model, free, period - 1)
    if model.form.relative_trend:
        total += slope
    if model.form.relative_season:
        logs = jax.nn.log_softmax(jnp.append(season, -season.sum()))
        total += logs.sum() + period * math.log(period)
    return total if free.sigma2 is None else total + free.sigma2


def _at(model: Model, shares: Smoothing) -> Smoothing:
    return from_shares(model.form, model.cycle, _REGION, shares)[0]


def _smoothing(model: Model, params: Params) -> Smoothing:
    checks.check_single(model, "the unconstrained form")
    checks.check_params(params)
    given = (params.alpha, params.beta, params.gamma, params.phi)
    shapes = [np.shape(value) for value in given if value is not None]
    steps = max((shape[0] for shape in shapes if shape), default=None)
    return checks.smoothing_of(model, params, checks.dtype_of(params), steps)


def _state(model: Model, params: Params, seasons: int) -> tuple[Scalar, Scalar, Season]:
    state = checks.state_of(model, params.initial, checks.dtype_of(params), seasons)
    return state.level, present(state.slope), present(state.season)


def _assembled(
    model: Model, like: Params, smoothing: Smoothing, initial: State, sigma2: Scalar | None
) -> Params:
    used = used_parameters(model.code, smoothing)
    return like.replace(**used, initial=checks.public_state(model.code, initial), sigma2=sigma2)
