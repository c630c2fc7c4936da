"""What the combination makes of a regressor's value beyond the range that it was fitted on.

A price that hardly moved has a coefficient that is mostly noise, and the first real change of
price would multiply that noise many times.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods.protocol import Horizon
from etsjax._methods.recursions import Recursions

_EVIDENT = 3.5  # standard errors from zero


class Extrapolation(NamedTuple):
    """Arrays are (regressors, series)."""

    names: tuple[str, ...]
    lowest: np.ndarray  # as fitted
    highest: np.ndarray
    margin: np.ndarray  # how far past those an effect goes on: without end if it is evident
    error: np.ndarray  # the coefficient's standard error, in the units of y

    @classmethod
    def of(cls, lanes: Recursions, errors: np.ndarray, ranges: np.ndarray) -> "Extrapolation":
        def pooled(values: np.ndarray) -> np.ndarray:
            sums = [np.bincount(lanes.row, lanes.weight * each, len(lanes.unit)) for each in values]
            return np.reshape(sums, ranges.shape[1:])

        error = pooled(np.where(np.isfinite(errors), errors, 0))
        evident = np.abs(pooled(lanes.coefficients)) > _EVIDENT * error
        lowest, highest = np.nan_to_num(ranges)
        margin = np.where(evident, np.inf, highest - lowest)
        return cls(tuple(lanes.centres), lowest, highest, margin, error * lanes.unit)

    def bounded(self, panel: Panel) -> Panel:
        columns = {
            name: self._clipped(i, panel.regressors[name], panel.rows)
            for i, name in enumerate(self.names)
        }
        return replace(panel, regressors=columns) if columns else panel

    def ahead(self, horizon: Horizon) -> tuple[Horizon, list[np.ndarray]]:
        """The bounded horizon, and for each column the standard error, with its sign, of the
        effect of going past the fitted range: (series, steps)."""
        rows, columns, doubts = np.s_[:, None], {}, []
        for i, name in enumerate(self.names):
            column = columns[name] = self._clipped(i, horizon.regressors[name], rows)
            inside = np.clip(column, self.lowest[i][rows], self.highest[i][rows])
            doubts.append((column - inside) * self.error[i][rows])
        return replace(horizon, regressors=columns), doubts

    def _clipped(self, i: int, column: np.ndarray, rows: np.ndarray | tuple) -> np.ndarray:
        low, high = self.lowest[i] - self.margin[i], self.highest[i] + self.margin[i]
        return np.clip(column, low[rows], high[rows])
