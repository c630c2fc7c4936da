"""Run fitted models over new data, stepping over lone values that are far from the forecast."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._engine.models import Models, in_blocks, known, lane_batches
from etsjax.core._model.recursion import Step, predict, scan, step
from etsjax.core._model.types import Array, Form, Smoothing, State, take_lanes

SURPRISE = 8.0  # deviations of the one-step error


class Watch(NamedTuple):
    """What each lane judges a new value by."""

    sigma2: Array  # which takes in each innovation that is not stepped over
    dof: Array
    ordinary: Array  # an error up to this is never far
    surprised: Array  # whether the value before was far


def surprises(
    panel: Panel, row: np.ndarray, models: Models, watch: Watch
) -> tuple[np.ndarray, np.ndarray]:
    """The places of the lone values that are far, going on from the final states, and whether
    each lane's last value was far."""
    lone, surprised = np.zeros(len(panel.values), bool), np.empty(len(row), bool)
    hardware = Hardware.of(Runtime())
    for lanes, y in lane_batches(panel, row, models):
        part = take_lanes(models, lanes)
        args = part.form, part.smoothing, part.final, y, take_lanes(watch, lanes)
        far, surprised[lanes] = in_blocks(_screen, (), args, len(y), hardware)
        panel.unpad(row[lanes], far.T, lone)
    return np.flatnonzero(lone), surprised


def _screen(
    form: Form, smoothing: Smoothing, state: State, y: Array, watch: Watch
) -> tuple[Array, Array]:
    form = known(form, False, state)

    def advance(state: State, watch: Watch, inputs: Any) -> tuple[Step, Watch, Any]:
        y, seen = inputs
        mean = predict(form, smoothing.phi, state)[2]
        deviation = jnp.sqrt(watch.sigma2) * jnp.where(form.relative_error, jnp.abs(mean), 1)
        far = seen & (jnp.abs(y - mean) > jnp.maximum(SURPRISE * deviation, watch.ordinary))
        lone, surprised = far & ~watch.surprised, jnp.where(seen, far, watch.surprised)
        taken = seen & ~lone
        after, dof = step(form, smoothing, state, y, taken), watch.dof + taken
        sigma2 = watch.sigma2 + taken * (after.innovation**2 - watch.sigma2) / dof
        return after, Watch(sigma2, dof, watch.ordinary, surprised), (lone, surprised)

    lone, surprised = scan(advance, state, (y, y == y), watch)[1]
    return lone, surprised[-1]
