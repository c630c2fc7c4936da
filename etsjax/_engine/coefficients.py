"""Standard errors of the regressors' coefficients."""

import jax
import jax.numpy as jnp
import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._engine.models import Models, in_blocks, known, lane_batches
from etsjax.core._model.recursion import less_regression, run
from etsjax.core._model.types import MAX_FREE_SEASON, Array, Form, Smoothing, State, take_lanes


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
