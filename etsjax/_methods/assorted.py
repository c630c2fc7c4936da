"""A fit whose series have different methods."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from etsjax._batch.panel import Panel, ranges
from etsjax._methods.base import Details
from etsjax._methods.distributions import Distribution, Mapped
from etsjax._methods.protocol import Columns, Fitted, Horizon, Trace
from etsjax._methods.streams import Streams


@dataclass(frozen=True)
class Assorted:
    parts: tuple[Fitted, ...]  # each of its own series alone, in their order
    names: tuple[str, ...]  # the user's for each, or ""
    owner: np.ndarray  # (series,) each one's part

    @cached_property
    def rows(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.owner == i) for i in range(len(self.parts))]

    @property
    def shares(self) -> list[tuple[Fitted, np.ndarray]]:
        return list(zip(self.parts, self.rows, strict=True))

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

    def trace(self, history: Panel) -> Trace:
        traces = [part.trace(history.take(rows)) for part, rows in self.shares]
        points = self._points(history)
        fitted = _placed([trace.fitted for trace in traces], points)
        innovations = _placed([trace.innovations for trace in traces], points)
        extra = _merged([trace.extra for trace in traces], points)
        ranked = _placed([trace.ranked for trace in traces], self.rows)
        dof = _placed([trace.dof for trace in traces], self.rows)
        return Trace(fitted, innovations, extra, ranked, dof)

    def components(self, history: Panel) -> Columns:
        tables = [part.components(history.take(rows)) for part, rows in self.shares]
        return _merged(tables, self._points(history))

    def advance(self, new: Panel) -> Self:
        parts = tuple(part.advance(new.take(rows)) for part, rows in self.shares)
        return replace(self, parts=parts)

    def forecast(self, horizon: Horizon) -> Distribution:
        parts = [part.forecast(horizon.take(rows)) for part, rows in self.shares]
        return Mapped(parts, self._interleaved)

    def simulate(self, horizon: Horizon, shocks: np.ndarray, streams: Streams) -> np.ndarray:
        paths = np.empty(shocks.shape)
        for part, rows in self.shares:
            paths[:, rows] = part.simulate(horizon.take(rows), shocks[:, rows], streams.take(rows))
        return paths

    def _interleaved(self, *values: np.ndarray) -> np.ndarray:
        return _placed([*values], self.rows)

    def _points(self, panel: Panel) -> list[np.ndarray]:
        return [ranges(panel.offsets[rows], panel.lengths[rows]) for rows in self.rows]

    def _stacked(self, tables: list[Columns]) -> Columns:
        """Tables that have a column `row`, in its order."""
        owners = [rows[table["row"]] for table, rows in zip(tables, self.rows, strict=True)]
        order = np.argsort(np.concatenate(owners), kind="stable")
        places = np.split(np.argsort(order), np.cumsum([*map(len, owners)])[:-1])
        return _merged(tables, places) | {"row": np.concatenate(owners)[order]}


def _placed(values: list[Any], places: list[np.ndarray]) -> np.ndarray:
    """A scalar serves all of its places."""
    pairs = zip(values, places, strict=True)
    parts = [part if np.ndim(part) else np.full(len(own), part) for part, own in pairs]
    return np.concatenate(parts)[np.argsort(np.concatenate(places))]


def _merged(tables: list[Columns], places: list[np.ndarray]) -> Columns:
    """With the columns of them all."""
    columns = {}
    for name, like in {name: column for table in tables for name, column in table.items()}.items():
        blank = {"b": name == "converged", "O": np.array("", object)}.get(like.dtype.kind, np.nan)
        columns[name] = _placed([table.get(name, blank) for table in tables], places)
    return columns
