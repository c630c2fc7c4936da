"""What the combination sets aside in an update: lone values that are far from the forecast."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from etsjax._batch.blocks import ByRow
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Target
from etsjax._methods.ets import spikes
from etsjax._methods.state_space import StateSpace
from etsjax.core._combine.ensemble import Ensemble, leader
from etsjax.core._combine.predict import Kind
from etsjax.core._combine.regressors import bounded, effects
from etsjax.core._estimate.data import Data
from etsjax.core._model.recursion import Step, predict, scan, step
from etsjax.core._model.types import State
from etsjax.core._settings import SURPRISE


@dataclass(frozen=True)
class Watch:
    discounted: np.ndarray  # (2, points) the series and step of each value set aside
    lengths: np.ndarray  # (series,) rows seen
    ordinary: np.ndarray  # (series,) an error up to this, at unit size, is never a spike
    surprised: np.ndarray  # (series,) whether the last value was far from its forecast
    later_count: np.ndarray  # (series,) the values that updates have taken in
    later_squares: np.ndarray  # (candidates, series) the sum of their squared innovations

    @classmethod
    def after_fit(
        cls, whole: Panel, kept: Panel, discounted: np.ndarray, candidates: int
    ) -> "Watch":
        surprised, (row, step) = np.zeros(len(whole), bool), discounted
        surprised[row[step == whole.last_observed[row] - 1]] = True
        later = np.zeros(len(whole), np.int64), np.zeros((candidates, len(whole)))
        return cls(discounted, whole.lengths, spikes.ordinary_errors(kept), surprised, *later)

    def screened(self, space: StateSpace, new: Panel) -> tuple[Panel, "Watch"]:
        """Set aside each new value that is far from its forecast, unless the one before was too."""
        panel, _ = space.resumed(new)
        restarted = space.ensemble.each(lambda group: group._replace(initial=group.final))
        memory = 1.0 * self.later_count, self.ordinary, self.surprised
        lone, surprised = space.over(_screen, restarted, panel, *memory)
        row = panel.rows[lone]
        step = panel.positions[lone] - space.gap[row]
        discounted = np.hstack([self.discounted, np.stack([row, self.lengths[row] + step])])
        return new.without(new.offsets[row] + step), replace(
            self, discounted=discounted, surprised=surprised
        )


def _screen(
    target: Target,
    kind: Kind,
    ensemble: Ensemble,
    data: Data,
    later: Any,
    ordinary: Any,
    surprised: Any,
) -> Any:
    regressors, ensemble = bounded(ensemble, data.regressors), leader(ensemble)
    form, smoothing, state, _, sigma2, _, weight, dof = ensemble.groups[0]

    def advance(state: State, memory: Any, inputs: Any) -> tuple[Step, Any, Any]:
        (y, seen), (sigma2, dof, surprised) = inputs, memory
        mean = predict(form, smoothing.phi, state)[2]
        deviation = jnp.sqrt(sigma2) * jnp.where(form.relative_error, jnp.abs(mean), 1)
        far = (
            seen & (weight > 0) & (jnp.abs(y - mean) > jnp.maximum(SURPRISE * deviation, ordinary))
        )
        lone, surprised = far & ~surprised, jnp.where(seen, far, surprised)
        taken = seen & ~lone
        after, dof = step(form, smoothing, state, y, taken), dof + taken
        sigma2 += taken * (after.innovation**2 - sigma2) / dof
        return after, (sigma2, dof, surprised), (lone, surprised)

    y = data.y[:, None] - effects(ensemble, regressors)
    lone, surprised = scan(advance, state, (y, y == y), (sigma2, dof + later, surprised[None]))[1]
    return ByRow(lone[:, 0]), surprised[-1, 0]
