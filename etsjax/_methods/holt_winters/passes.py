"""Passes of the recursion over each series that keep only sums of errors, and so are quick."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._engine.models import Models, in_blocks
from etsjax._statistics.blocks import SHORTEST_BLOCK
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.recursion import Step, history, scan, state_after, step
from etsjax.core._model.types import Array, Form, Smoothing, State, form_of, take_lanes
from etsjax.core._solve.xla import as_one_kernel

_GRID = 8  # values of alpha that are tried at once
_ZOOMS = 5  # each narrows the grid 3.5 times, to a spacing of 0.001 at the last


class Errors(NamedTuple):
    """Sums over each lane's one-step errors."""

    total: Array
    squares: Array
    forecast_squares: Array

    def variance(self, count: np.ndarray, states: np.ndarray, form: Form) -> np.ndarray:
        """The sample variance, allowing for estimated `states`; NaN without errors to spare.

        A relative one is a ratio of sums, which one forecast near zero cannot upset.
        """
        dof = np.where(count > states.clip(1), count - states.clip(1), np.nan)
        with np.errstate(all="ignore"):
            if form.relative_season:
                return self.squares / self.forecast_squares * count / dof
            return np.maximum(self.squares - self.total**2 / count, 0) / dof


def smooth(
    code: str, models: Models, panel: Panel, rows: np.ndarray, hardware: Hardware
) -> tuple[State, Errors]:
    """Run lane `i` from its initial state over series `rows[i]`, to its final state."""
    args = models.smoothing, models.initial, panel.lengths[rows].astype(np.int32)
    like = models.initial, Errors(*[models.sigma2] * 3)
    return _over_series(_smooth, (form_of(code),), args, like, panel, rows, hardware)


def with_best_alpha(
    models: Models, bounds: Bounds, panel: Panel, rows: np.ndarray, hardware: Hardware
) -> Models:
    """Simple smoothing by squared error. On one axis, a grid that zooms in is several times
    quicker than the engine's search from several starts."""
    low, high = (np.full(len(rows), side.alpha) for side in bounds)
    args = models.initial.level, low, high
    alpha = _over_series(_best_alpha, (), args, low, panel, rows, hardware)
    return models._replace(smoothing=models.smoothing._replace(alpha=alpha.clip(low, high)))


def _over_series(
    function: Callable[..., Any],
    static: tuple[Any, ...],
    args: Any,
    like: Any,
    panel: Panel,
    rows: np.ndarray,
    hardware: Hardware,
) -> Any:
    """`function(*static, *args, y)` with series `rows[i]` in lane `i`, as arrays `like` these."""
    lane_of, results = np.full(len(panel), -1), jax.tree.map(np.empty_like, like)
    lane_of[rows] = np.arange(len(rows))
    for batch, length in panel.batches():
        if len(batch := batch[lane_of[batch] >= 0]):
            length = max(length, SHORTEST_BLOCK)
            lanes, y = lane_of[batch], panel.padded(batch, length).T
            found = in_blocks(
                _call,
                (function, static, hardware.on_cpu),
                (*take_lanes(args, lanes), y),
                length,
                hardware,
            )
            for result, part in zip(*map(jax.tree.leaves, (results, found)), strict=True):
                result[..., lanes] = part
    return results


def _call(function: Callable[..., Any], static: tuple[Any, ...], fused: bool, *args: Any) -> Any:
    bound = partial(function, *static)
    return (as_one_kernel(bound) if fused else bound)(*args)


def _smooth(
    form: Form, smoothing: Smoothing, initial: State, stop: Array, y: Array
) -> tuple[State, Errors]:
    def advance(state: State, sums: Errors, inputs: Any) -> tuple[Step, Errors, Errors]:
        y, seen = inputs
        after = step(form, smoothing, state, y, seen, classical=True)
        terms = Errors(after.error, after.error**2, jnp.where(seen, after.mean**2, 0))
        sums = jax.tree.map(jnp.add, sums, terms)
        return after, sums, sums

    steps, sums = scan(advance, initial, (y, y == y), Errors(*[jnp.zeros_like(y[0])] * 3))
    return state_after(history(initial, steps), stop), Errors(*(part[-1] for part in sums))


def _best_alpha(level: Array, low: Array, high: Array, y: Array) -> Array:
    def zoom(ends: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        alpha, spacing = jnp.linspace(*ends, _GRID), (ends[1] - ends[0]) / (_GRID - 1)
        squares = _squared_errors(alpha, level, y)
        middle = jnp.argmin(squares, axis=0).clip(1, _GRID - 2)
        near = middle + jnp.arange(-1, 2)[:, None]
        (left, centre, right), (a, b, c) = (
            jnp.take_along_axis(x, near, 0) for x in (alpha, squares)
        )
        curved = a + c > 2 * b  # then the best is the foot of the parabola through the three
        foot = centre + spacing * (a - c) / jnp.where(curved, 2 * (a + c - 2 * b), 1)
        return (left, right), jnp.where(
            curved, foot.clip(left, right), jnp.where(a <= c, left, right)
        )

    return lax.scan(zoom, (low, high), length=_ZOOMS)[1][-1]


def _squared_errors(alpha: Array, level: Array, y: Array) -> Array:
    form, smoothing = form_of("ANN"), Smoothing(alpha, 0, 0, 1)

    def advance(carry: tuple[Array, Array], y: Array) -> tuple[tuple[Array, Array], None]:
        after = step(form, smoothing, State(carry[0], 0), y, y == y)
        return (after.level, carry[1] + after.error**2), None

    zero = jnp.zeros_like(alpha)
    return lax.scan(advance, (level + zero, zero), y, unroll=4)[0][1]
