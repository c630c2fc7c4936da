"""Further passes over fitted models: multi-step errors, standard errors, spikes in new data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from etsjax._engine.hardware import Hardware
from etsjax._engine.models import Models, in_blocks, known, lane_batches
from etsjax._panel import Panel
from etsjax._runtime import Runtime
from etsjax.core._model import MAX_FREE_SEASON, Array, Form, Smoothing, State, take_lanes
from etsjax.core._recursion import Step, history, less_regression, paths, predict, run, scan, step

_LEADS = 24
_ORIGIN_EVERY = 5  # neighbouring origins make nearly the same errors


def multistep_errors(
    panel: Panel, row: np.ndarray, models: Models, hardware: Hardware
) -> np.ndarray:
    """Each lane's mean squared error from 1 to 24 steps ahead, at a period of 24 or more."""
    errors = np.empty(len(row))
    for lanes, y in lane_batches(panel, row, models):
        part = take_lanes(models, lanes)
        args = part.form, part.smoothing, part.initial, y
        errors[lanes] = in_blocks(_multistep, (), args, len(y), hardware)
    return errors


def _multistep(form: Form, smoothing: Smoothing, initial: State, y: Array) -> Array:
    form = known(form, False, initial)
    states = history(initial, run(form, smoothing, initial, y, y == y))
    origins = np.arange(0, len(y), _ORIGIN_EVERY)
    ahead = np.arange(_LEADS)[:, None] + origins
    season = None if initial.season is None else states.season[ahead]
    actual = y.at[ahead].get(mode="fill", fill_value=np.nan)
    state = State(states.level[origins], states.slope[origins], season)
    errors = actual - paths(form, smoothing, state, jnp.zeros_like(actual))
    seen = actual == actual
    return jnp.where(seen, errors**2, 0).sum(axis=(0, 1)) / seen.sum(axis=(0, 1)).clip(1)


def coefficient_errors(
    panel: Panel, row: np.ndarray, models: Models, seasonal: np.ndarray
) -> np.ndarray:
    """`(regressors, lanes)` standard errors, σ²(JᵀJ)⁻¹ with J the innovations' Jacobian.

    J covers the coefficients and the initial states. The smoothing parameters shape the errors'
    correlation and not their mean, so in large samples they are independent of both.
    """
    errors, hardware = np.empty((len(panel.regressors), len(row))), Hardware.of(Runtime())
    growth = bool(models.form.relative_trend.any())
    for lanes, y in lane_batches(panel, row, models):
        part = take_lanes(models, lanes)
        columns = np.stack(
            [panel.padded(row[lanes], len(y), x).T for x in panel.regressors.values()]
        )
        args = part.form, part.smoothing, part.initial, seasonal[lanes], y, np.nan_to_num(columns)
        information = np.moveaxis(
            in_blocks(_information, (growth,), args, 8 * len(y), hardware), -1, 0
        )
        # Directions that change no innovation, such as a season's sum, carry no information.
        sizes = np.sqrt(np.einsum("lii->li", information)).clip(1e-100)
        scaled = np.nan_to_num(information / sizes[:, :, None] / sizes[:, None])
        inverse = np.linalg.inv(scaled + 1e-12 * np.eye(scaled.shape[-1]))
        variances = (np.einsum("lii->li", inverse) / sizes**2)[:, : len(columns)]
        errors[:, lanes] = np.sqrt(np.abs(variances.T) * part.sigma2)
    return errors


def _information(
    growth: bool,
    form: Form,
    smoothing: Smoothing,
    state: State,
    seasonal: Array,
    y: Array,
    columns: Array,
) -> Array:
    free_season = state.season is not None and len(state.season) <= MAX_FREE_SEASON
    size = len(columns) + 2 + (len(state.season) if free_season else 0)

    def innovations(shift: Array) -> Array:
        coefficients, moves = shift[: len(columns)], shift[len(columns) :]
        season = state.season + seasonal * moves[2:, None] if free_season else state.season
        moved = State(state.level + moves[0], state.slope + form.trended * moves[1], season)
        rest = less_regression(y, columns, coefficients)
        return run(known(form, growth, state), smoothing, moved, rest, y == y).innovation

    jacobian = jax.jacfwd(innovations)(jnp.zeros(size, y.dtype))
    return jnp.einsum("tli,tlj->ijl", jacobian, jacobian, precision="highest")


def surprises(
    panel: Panel,
    row: np.ndarray,
    models: Models,
    limits: tuple[np.ndarray, np.ndarray],
    surprised: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The places of the lone values whose innovation and error both pass their `limits`, going
    on from the final states, and whether each series' last value passed them."""
    lone, surprised = np.zeros(len(panel.values), bool), surprised.copy()
    hardware = Hardware.of(Runtime())
    for lanes, y in lane_batches(panel, row, models):
        part, rows = take_lanes(models, lanes), row[lanes]
        args = part.form, part.smoothing, part.final, y, take_lanes(limits, lanes), surprised[rows]
        far, surprised[rows] = in_blocks(_screen, (), args, len(y), hardware)
        panel.unpad(rows, far.T, lone)
    return np.flatnonzero(lone), surprised


def _screen(
    form: Form, smoothing: Smoothing, state: State, y: Array, limits: Any, surprised: Array
) -> tuple[Array, Array]:
    form = known(form, False, state)

    def advance(state: State, surprised: Array, inputs: Any) -> tuple[Step, Array, Any]:
        y, seen = inputs
        mean = predict(form, smoothing.phi, state)[2]
        limit = jnp.maximum(limits[0] * jnp.where(form.relative_error, jnp.abs(mean), 1), limits[1])
        far = seen & (jnp.abs(y - mean) > limit)
        lone, surprised = far & ~surprised, jnp.where(seen, far, surprised)
        return step(form, smoothing, state, y, seen & ~lone), surprised, (lone, surprised)

    lone, surprised = scan(advance, state, (y, y == y), surprised)[1]
    return lone, surprised[-1]
