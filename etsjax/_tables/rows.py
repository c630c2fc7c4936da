"""A table's rows as arrays, in order of series and time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from etsjax._batch.panel import Panel, ranges
from etsjax._tables.calendar.clock import Clock
from etsjax._tables.calendar.frequency import Frequency
from etsjax._tables.ids import AnyIds

BLOCK_ROWS = 1 << 17  # few enough for temporary arrays to stay in the processor's cache


@dataclass(frozen=True)
class Names:
    """What the user's columns are called."""

    id: str | tuple[str, ...] = "unique_id"
    time: str = "ds"
    target: str = "y"
    regressors: tuple[str, ...] = ()
    levels: dict[str, tuple[str, ...]] | None = None  # of those that are categories, once known
    pool: tuple[str, ...] | None = None  # those that name a group; with none, it is the table

    def __post_init__(self) -> None:
        if isinstance(self.id, list | tuple):
            if not self.id:
                raise ValueError("id_col is empty: name at least one column")
            object.__setattr__(self, "id", tuple(self.id) if len(self.id) > 1 else self.id[0])
        columns = [*self.keys, self.time, self.target, *self.regressors]
        for column in columns:
            if not isinstance(column, str):
                raise ValueError(f"columns and regressors are named by text, not {column!r}")
            if columns.count(column) > 1:
                raise ValueError(f"the column {column!r} is named twice")

    @property
    def keys(self) -> tuple[str, ...]:
        return self.id if isinstance(self.id, tuple) else (self.id,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows(Panel):
    """A panel that is not yet on a grid, so each row has its time. Then no series is empty."""

    period: int = 1
    shape: str  # "single", "long", "wide" or "arrays"
    ids: AnyIds
    ticks: np.ndarray  # (rows,) rising within a series; empty for bare numbers
    clock: Clock = field(default_factory=lambda: Clock("int64"))
    declared: Frequency | None = None  # what a pandas index or Period type says of itself
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as in `Names`
    aligned: bool = False  # whether all series are known to have the same times

    @property
    def timed(self) -> bool:
        return len(self.ticks) > 0

    @property
    def distinct(self) -> "Rows":
        """The series whose times stand for them all."""
        return self.at(slice(self.lengths[0]), self.lengths[:1]) if self.aligned else self

    def take(self, series: np.ndarray) -> "Rows":
        counts, ids = self.lengths[series], self.ids.take(series)
        if not self.aligned:
            return replace(self.at(ranges(self.offsets[series], counts), counts), ids=ids)

        # Whole series are quicker to move than rows, and their times need not move at all.
        moved = self.map(lambda column: column.reshape(len(self), -1)[series].ravel())
        return replace(moved, ids=ids, lengths=counts, ticks=self.ticks[: counts.sum()])

    def at(self, points: np.ndarray | slice, counts: np.ndarray) -> "Rows":
        """These rows, of which each series has `counts`."""
        moved = self.map(lambda column: column[points])
        return replace(moved, lengths=counts, ticks=self.ticks[points])

    def label(self, row: int) -> str:
        """That of a row's series."""
        return self.ids.label(int(np.searchsorted(self.offsets, row, side="right")) - 1)

    def blocks(self) -> Iterator[tuple[slice, slice]]:
        """Whole series a few at a time, as a slice of the series and a slice of the rows."""
        firsts = np.flatnonzero(np.diff(self.offsets // BLOCK_ROWS, prepend=-1)).tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(self)], strict=True):
            end = self.offsets[stop - 1] + self.lengths[stop - 1]
            yield slice(first, stop), slice(self.offsets[first], end)
