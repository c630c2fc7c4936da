"""A fit whose series have different methods."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from etsjax._batch.panel import Panel, SeriesError, ranges
from etsjax._methods.base import Details
from etsjax._methods.distributions import Distribution
from etsjax._methods.protocol import Columns, Fitted, Horizon, Trace
from etsjax._methods.streams import Streams


@dataclass(frozen=True)
class Assorted:
    parts: tuple[Fitted, ...]  # each of its own series alone, in their order
    names: tuple[str, ...]  # the user's for each, or ""
    regressed: tuple[bool, ...]  # whether each takes regressors
    owner: np.ndarray  # (series,) each one's part

    @cached_property
    def rows(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.owner == i) for i in range(len(self.parts))]

    @cached_property
    def status(self) -> np.ndarray:
        return _placed([part.status for part in self.parts], self.rows)

    def summary(self) -> Columns:
        columns = _merged([part.summary() for part in self.parts], self.rows)
        chosen = {"chosen": np.array(self.names, object)[self.owner]} if any(self.names) else {}
        return columns | chosen

    def candidates(self) -> Columns:
        return self._stacked([part.candidates() for part in self.parts])

    def coefficients(self) -> Columns:
        return self._stacked([part.coefficients() for part in self.parts])

    def best(self) -> Self:
        return replace(self, parts=tuple(part.best() for part in self.parts))

    def details(self, row: int) -> Details:
        own = self.owner[row]
        return self.parts[own].details(int(np.searchsorted(self.rows[own], row)))

    def smoothing_parameters(self) -> np.ndarray:
        return _placed([part.smoothing_parameters() for part in self.parts], self.rows)

    def trace(self, history: Panel) -> Trace:
        traces = [part.trace(own) for part, own in self.split(history)]
        points = self._points(history)
        fitted = _placed([trace.fitted for trace in traces], points)
        innovations = _placed([trace.innovations for trace in traces], points)
        extra = _merged([trace.extra for trace in traces], points)
        ranked = [np.full(len(rows), t.ranked) for t, rows in zip(traces, self.rows, strict=True)]
        return Trace(fitted, innovations, extra, _placed(ranked, self.rows))

    def components(self, history: Panel) -> Columns:
        tables = [part.components(own) for part, own in self.split(history)]
        return _merged(tables, self._points(history))

    def advance(self, new: Panel) -> Self:
        parts = []
        for (part, own), rows in zip(self.split(new), self.rows, strict=True):
            try:
                parts.append(part.advance(own))
            except SeriesError as error:
                causes = {int(rows[row]): cause for row, cause in error.causes.items()}
                raise SeriesError.of(causes) from None
        return replace(self, parts=tuple(parts))

    def forecast(self, horizon: Horizon) -> Distribution:
        parts = [part.forecast(own) for part, own, _ in self.horizons(horizon)]
        return _Interleaved(parts, self.rows)

    def simulate(self, horizon: Horizon, shocks: np.ndarray, streams: Streams) -> np.ndarray:
        paths = np.empty(shocks.shape)
        for part, own, rows in self.horizons(horizon):
            paths[:, rows] = part.simulate(own, shocks[:, rows], streams.take(rows))
        return paths

    def split(self, panel: Panel) -> Iterator[tuple[Fitted, Panel]]:
        for part, regressed, rows in zip(self.parts, self.regressed, self.rows, strict=True):
            yield part, (panel if regressed else replace(panel, regressors={})).take(rows)

    def horizons(self, horizon: Horizon) -> Iterator[tuple[Fitted, Horizon, np.ndarray]]:
        for part, regressed, rows in zip(self.parts, self.regressed, self.rows, strict=True):
            yield part, (horizon if regressed else replace(horizon, regressors={})).take(rows), rows

    def _points(self, panel: Panel) -> list[np.ndarray]:
        return [ranges(panel.offsets[rows], panel.lengths[rows]) for rows in self.rows]

    def _stacked(self, tables: list[Columns]) -> Columns:
        """Tables that have a column `row`, in its order."""
        owners = [rows[table["row"]] for table, rows in zip(tables, self.rows, strict=True)]
        order = np.argsort(np.concatenate(owners), kind="stable")
        places = np.split(np.argsort(order), np.cumsum([*map(len, owners)])[:-1])
        return _merged(tables, places) | {"row": np.concatenate(owners)[order]}


@dataclass(frozen=True)
class _Interleaved:
    parts: list[Distribution]
    rows: list[np.ndarray]

    @cached_property
    def mean(self) -> np.ndarray:
        return _placed([part.mean for part in self.parts], self.rows)

    def quantile(self, probability: float) -> np.ndarray:
        return _placed([part.quantile(probability) for part in self.parts], self.rows)


def _placed(values: list[np.ndarray], places: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(values)[np.argsort(np.concatenate(places))]


def _merged(tables: list[Columns], places: list[np.ndarray]) -> Columns:
    """With the columns of them all."""
    columns = {}
    for name, like in {name: column for table in tables for name, column in table.items()}.items():
        blank = {"b": name == "converged", "O": ""}.get(like.dtype.kind, np.nan)
        blanks = (np.full(len(own), blank, object if blank == "" else None) for own in places)
        parts = [table.get(name, none) for table, none in zip(tables, blanks, strict=True)]
        columns[name] = _placed(parts, places)
    return columns
