"""Any method on the seasonally adjusted series, with the season put back."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._methods.base import Details, Wrapper, check_method
from etsjax._methods.distributions import Distribution, Mapped
from etsjax._methods.protocol import OK, Columns, Horizon, Method, Trace
from etsjax._methods.streams import Streams
from etsjax._statistics.decomposition import decompose, is_multiplicative, remove


@dataclass(frozen=True)
class Deseasonalised:
    """Take out the season by classical decomposition, forecast the rest by `method` as a series
    with no season, and put the season back. `kind` is `"additive"` or `"multiplicative"`."""

    method: Method
    _: KW_ONLY
    kind: str = "additive"

    name: ClassVar[str] = "Deseasonalised"
    seasonal: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_method(self.method, self.name)
        is_multiplicative(self.kind)

    def fit(self, panel: Panel, runtime: Runtime) -> "DeseasonalisedFit":
        multiplicative = is_multiplicative(self.kind)
        _, figure, faults = decompose(panel, multiplicative)
        season = figure[panel.rows, panel.positions % panel.period]
        inner = self.method.fit(_adjust(panel, season, multiplicative), runtime)
        status = inner.status.copy()
        status[list(faults)] = list(faults.values())
        figure[status != OK] = np.nan
        return DeseasonalisedFit(status, inner, multiplicative, figure, panel.lengths)


def _adjust(panel: Panel, season: np.ndarray, multiplicative: bool) -> Panel:
    return replace(panel, values=remove(panel.values, season, multiplicative), period=1, dates=None)


@dataclass(frozen=True)
class DeseasonalisedFit(Wrapper):
    multiplicative: bool
    figure: np.ndarray  # (series, period) from the first row's season
    lengths: np.ndarray  # (series,) rows seen

    def _season(self, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self.figure[rows, positions % self.figure.shape[1]]

    def _restore(self, season: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values * season if self.multiplicative else values + season

    def _future(self, horizon: Horizon) -> np.ndarray:
        rows = np.arange(len(self.lengths))[:, None]
        return self._season(rows, self.lengths[rows] + np.arange(horizon.steps))

    def _relabel(self, columns: Columns) -> Columns:
        suffix = " × season" if self.multiplicative else " + season"
        models = columns["model"].astype(object)
        models[models.astype(bool)] += suffix  # a failed series may have no model
        return {**columns, "model": models}

    def altered(self, history: Panel) -> Panel:
        return _adjust(history, self._season(history.rows, history.positions), self.multiplicative)

    def summary(self) -> Columns:
        return self._relabel(self.inner.summary())

    def candidates(self) -> Columns:
        return self._relabel(self.inner.candidates())

    def details(self, row: int) -> Details:
        values = enumerate(self.figure[row].tolist(), start=1)
        figure: Details = {"Seasonal figure": {f"season{i}": value for i, value in values}}
        return self.inner.details(row) | figure

    def trace(self, history: Panel) -> Trace:
        season = self._season(history.rows, history.positions)
        trace = self.inner.trace(self.altered(history))
        return replace(trace, fitted=self._restore(season, trace.fitted))

    def components(self, history: Panel) -> Columns:
        season = self._season(history.rows, history.positions)
        adjusted = self.altered(history)
        return {"adjusted": adjusted.values, **self.inner.components(adjusted), "season": season}

    def advance(self, new: Panel) -> Self:
        season = self._season(new.rows, self.lengths[new.rows] + new.positions)
        inner = self.inner.advance(_adjust(new, season, self.multiplicative))
        return replace(self, inner=inner, lengths=self.lengths + new.lengths)

    def forecast(self, horizon: Horizon) -> Distribution:
        return Mapped(self.inner.forecast(horizon), partial(self._restore, self._future(horizon)))

    def simulate(self, horizon: Horizon, shocks: np.ndarray, streams: Streams) -> np.ndarray:
        return self._restore(self._future(horizon), self.inner.simulate(horizon, shocks, streams))
