"""How well fitted models forecast many steps ahead, within their own history."""

import jax.numpy as jnp
import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._engine.models import Models, in_blocks, known, lane_batches
from etsjax.core._model.recursion import history, paths, run
from etsjax.core._model.types import Array, Form, Smoothing, State, take_lanes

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
