"""Puts a table's rows on their calendar's grid, where an absent date is a missing value."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from etsjax._batch.panel import Panel, SeriesError, ranges
from etsjax._tables import limits
from etsjax._tables.calendar.frequency import Frequency, parse_frequency
from etsjax._tables.calendar.steps import Calendar
from etsjax._tables.calendar.survey import survey
from etsjax._tables.dataset import Dataset, naming
from etsjax._tables.rows import Names, Rows
from etsjax._tables.shapes import read_rows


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
