"""A user's data as a panel, with the ids and calendar that turn results back into tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from etsjax._panel import Panel, SeriesError, join, ranges
from etsjax._tables import frames, limits
from etsjax._tables.calendar import Calendar
from etsjax._tables.frames import Column, Frame, Ids
from etsjax._tables.frequency import Frequency, parse_frequency
from etsjax._tables.rows import BLOCK_ROWS, Names, Rows
from etsjax._tables.shapes import read_rows
from etsjax._tables.survey import survey


@dataclass(frozen=True, eq=False)
class Dataset:
    names: Names
    ids: Ids
    single: bool  # one series, whose results have no axis of series
    timed: bool  # False for bare numbers, whose times are their positions
    calendar: Calendar
    stretches: tuple[Panel, ...]  # kept apart so that an update never copies the history
    lengths: np.ndarray  # (series,) over all the stretches

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def history(self) -> Panel:
        return join(self.stretches)

    @property
    def period(self) -> int:
        return self.stretches[0].period

    def steps(self, span: object, name: str, most: int = limits.MAX_CELLS) -> int:
        """A number of steps, or text such as "3 years", as a number."""
        if isinstance(span, str):
            span = self.calendar.frequency.steps_in(span, name)
        return limits.whole_number(span, name, most=most)

    def horizon(self, h: object) -> int:
        steps = self.steps(h, "the horizon h", limits.MAX_HORIZON)
        limits.check_cells(steps * len(self), "the forecast")
        with naming(self.ids):
            self.calendar.check_reach(self.lengths - 1 + steps)
        return steps

    def find(self, series: Any, *, default: int) -> np.ndarray:
        """The rows of one id or a list of them, or for None the first `default` rows."""
        if series is None:
            return np.arange(min(len(self), default))
        wanted = series.tolist() if hasattr(series, "tolist") else series
        wanted = list(wanted) if isinstance(wanted, list | tuple | range) else [wanted]
        if not wanted:
            raise ValueError("series is empty: name at least one id")
        rows = self.ids.find(np.fromiter(wanted, dtype=object))
        if (rows < 0).any():
            raise ValueError(f"there is no series {wanted[rows.argmin()]!r} in the fit")
        return rows

    def find_one(self, series: Any) -> int:
        """The row of the series to draw, which needs no name if it is the only one."""
        rows = self.find(series, default=2)
        if len(rows) > 1:
            example = self.ids.values[:1].tolist()[0]
            raise ValueError(f"this draws one series: name it, such as series={example!r}")
        return int(rows[0])

    def future(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The series and the step of each forecast, series by series."""
        rows = np.repeat(np.arange(len(self)), steps)
        return rows, (self.lengths[:, None] + np.arange(steps)).ravel()

    def times(self, rows: np.ndarray, steps: np.ndarray) -> Column:
        ticks = np.empty(len(rows), dtype=np.int64)
        for first in range(0, len(rows), BLOCK_ROWS):
            block = slice(first, first + BLOCK_ROWS)
            ticks[block] = self.calendar.ticks(rows[block], steps[block])
        return self.calendar.clock.column(ticks, self.ids.library)

    def table(
        self, rows: np.ndarray, steps: np.ndarray | None, *columns: Mapping[str, Column]
    ) -> Frame:
        """A table in the user's library: the ids, the times if `steps` are given, the columns."""
        keys = [(self.names.id, self.ids.column(rows))]
        if steps is not None:
            keys.append((self.names.time, self.times(rows, steps)))
        rest = [item for group in columns for item in group.items()]
        return frames.make_frame(self.ids.library, keys + rest)

    def detached(self) -> "Dataset":
        """The same, sharing no memory with the user's table, which may change later."""
        panel = self.history
        regressors = {name: column.copy() for name, column in panel.regressors.items()}
        panel = replace(panel, values=panel.values.copy(), regressors=regressors)
        return replace(self, stretches=(panel,))


@contextmanager
def naming(ids: Ids) -> Iterator[None]:
    """Give a `SeriesError` the id of its series."""
    try:
        yield
    except SeriesError as error:
        raise ValueError(f"{ids.label(error.row)}: {error.cause}") from None


def read(data: Any, names: Names, *, period: object = None, freq: object = None) -> Dataset:
    period = limits.period(period)
    frequency = None if freq is None else parse_frequency(freq)
    rows = read_rows(data, names)
    check_regressors(rows)
    frequency = frequency or survey(rows).settle()
    period = period or frequency.period
    if rows.shape == "wide":
        rows = _without_padding(rows)
    with naming(rows.ids):
        calendar, panel = _on_grid(rows, frequency, period)
    single, timed = rows.shape == "single", rows.ticks is not None
    return Dataset(names, rows.ids, single, timed, calendar, (panel,), panel.lengths)


def check_regressors(rows: Rows) -> None:
    for name, column in rows.regressors.items():
        if (lacking := np.isnan(column) & ~np.isnan(rows.values)).any():
            assert rows.ticks is not None
            row = int(lacking.argmax())
            raise ValueError(
                f"{rows.ids.label(rows.series_of(row))}: the regressor {name!r} is missing at "
                f"{rows.clock.text(rows.ticks[row])}, where there is an observation"
            )


def check_span(lengths: np.ndarray, counts: np.ndarray) -> None:
    """Refuse dates so far apart that the missing values between them would fill the memory."""
    absent = lengths - counts
    total = absent.sum(dtype=np.float64)
    allowed = max(limits.MAX_ABSENT_IN_TABLE, limits.ABSENT_PER_ROW * int(counts.sum()))
    row = int(absent.argmax())
    if absent[row] > limits.MAX_ABSENT_IN_SERIES:
        limit = f"{limits.MAX_ABSENT_IN_SERIES:,} absent dates in a series"
    elif total > allowed:
        limit = f"{allowed:,} absent dates in this table"
    else:
        return
    raise SeriesError(
        row,
        f"its {counts[row]:,} rows span {lengths[row]:,} steps of the calendar, past the limit of "
        f"{limit}. Look for a mistyped date",
    )


def _without_padding(rows: Rows) -> Rows:
    """In a wide table, the blanks above a series that starts late are its neighbours' rows."""
    assert rows.ticks is not None
    late = np.isnan(rows.values).reshape(len(rows.counts), -1).argmin(axis=1)
    if not late.any():
        return rows
    kept = ranges(rows.offsets + late, rows.counts - late)
    return replace(
        rows, counts=rows.counts - late, values=rows.values[kept], ticks=rows.ticks[kept]
    )


def _on_grid(rows: Rows, frequency: Frequency, period: int) -> tuple[Calendar, Panel]:
    """Give every absent date a row of its own, with NaN."""
    series = np.arange(len(rows.counts))
    if rows.ticks is None:
        calendar = Calendar.starting(np.zeros_like(series), rows.clock, frequency)
        return calendar, Panel(rows.values, rows.counts, period)
    calendar = Calendar.starting(rows.ticks[rows.offsets], rows.clock, frequency)
    last, _ = calendar.locate(series, rows.ticks[rows.offsets + rows.counts - 1])
    # A span too long for int64 wraps round to a negative one.
    lengths = np.maximum(np.where(last < 0, 2**62, np.minimum(last, 2**62) + 1), rows.counts)
    check_span(lengths, rows.counts)
    columns = [rows.values, *rows.regressors.values()]
    complete = np.array_equal(lengths, rows.counts)
    filled = columns if complete else [np.full(lengths.sum(), np.nan) for _ in columns]
    offsets, anchors = np.cumsum(lengths) - lengths, np.empty_like(calendar.anchors)
    for block, span, steps, suited in _located(rows, rows.ticks, calendar):
        anchors[block] = suited
        if not complete:
            counts = rows.counts[block]
            places = np.repeat(offsets[block], counts) + np.resize(steps, counts.sum())
            for source, target in zip(columns, filled, strict=True):
                target[places] = source[span]
    regressors = dict(zip(rows.regressors, filled[1:], strict=True))
    return replace(calendar, anchors=anchors), Panel(filled[0], lengths, period, regressors)


def _located(
    rows: Rows, ticks: np.ndarray, calendar: Calendar
) -> Iterator[tuple[slice, slice, np.ndarray, np.ndarray]]:
    """Each of `rows.blocks()`, with its rows' steps and its series' anchors.

    Of aligned series these are the first one's, which repeat.
    """

    def locate(block: slice, span: slice) -> tuple[np.ndarray, np.ndarray]:
        owners = np.repeat(np.arange(block.start, block.stop), rows.counts[block])
        steps, suited = calendar.locate(owners, ticks[span])
        return steps, calendar.check(owners, ticks[span], steps, suited)

    shared = locate(slice(0, 1), slice(0, rows.counts[0])) if rows.aligned else None
    for block, span in rows.blocks():
        yield block, span, *(shared or locate(block, span))
