"""Puts a table's rows on their calendar's grid, where an absent date is a missing value."""

from dataclasses import replace
from typing import Any

import numpy as np

from etsjax._batch.panel import Panel, SeriesError, ranges
from etsjax._tables import limits
from etsjax._tables.calendar.frequency import Frequency
from etsjax._tables.calendar.holidays import Holidays
from etsjax._tables.calendar.steps import TimeGrid
from etsjax._tables.dataset import Dataset, naming
from etsjax._tables.rows import Names, Rows
from etsjax._tables.zeros import with_zeros


def holidays_for(dataset: Dataset, given: Any) -> Holidays:
    if (almanac := dataset.almanac) is None:
        raise ValueError("holidays need data with dates")
    almanac = replace(almanac, holidays=None)
    ends = almanac.days(np.arange(len(dataset)), np.outer([0, 1], dataset.lengths))[0]
    return Holidays.of(given, dataset.names, dataset.ids, int(ends.min()), int(ends.max()))


def on_grid(
    rows: Rows, names: Names, step: Frequency, period: int, absent: str | None, until: int | None
) -> tuple[Dataset, np.ndarray | None]:
    """Also says which rows were given, unless all were. Absent zeros run to the tick `until`."""
    if rows.shape == "wide":
        rows = _without_padding(rows)
    with naming(rows.ids):
        calendar, lengths, present = _placed(rows, step, until)
    panel = Panel(rows.values, rows.lengths, period, rows.regressors)
    if present is not None:
        panel = panel.scattered(slice(None), present, lengths)
        panel = with_zeros(panel, present) if absent == "zero" else panel
    single = rows.shape == "single"
    dataset = Dataset(names, rows.ids, single, rows.timed, calendar, (panel,), lengths)
    if present is not None and absent is None and dataset.almanac is not None:
        dataset = replace(dataset, closures=dataset.almanac.closures_in(panel, present))
    return replace(dataset, absent=absent), present


def check_regressors(rows: Rows) -> None:
    for name, column in rows.regressors.items():
        for row in np.flatnonzero(np.isnan(column) & ~np.isnan(rows.values))[:1]:
            raise ValueError(
                f"{rows.label(row)}: the regressor {name!r} is missing at "
                f"{rows.clock.text(rows.ticks[row])}, where there is an observation"
            )


def check_span(lengths: np.ndarray, counts: np.ndarray) -> None:
    """Refuse dates so far apart that the missing values between them would fill the memory."""
    absent = lengths - counts
    row = int(absent.argmax())
    in_table = max(limits.MAX_ABSENT_IN_TABLE, limits.ABSENT_PER_ROW * int(counts.sum()))
    in_series = absent[row] > limits.MAX_ABSENT_IN_SERIES
    if in_series or absent.sum(dtype=np.float64) > in_table:
        limit = limits.MAX_ABSENT_IN_SERIES if in_series else in_table
        raise SeriesError(
            row,
            f"its {counts[row]:,} rows span {lengths[row]:,} steps of the calendar, past the limit "
            f"of {limit:,} absent dates in {'a series' if in_series else 'this table'}. Look for a "
            "mistyped date",
        )


def _without_padding(rows: Rows) -> Rows:
    """In a wide table, the blanks above a series that starts late are its neighbours' rows."""
    late = np.isnan(rows.values).reshape(len(rows), -1).argmin(axis=1)
    if not late.any():
        return rows
    counts = rows.lengths - late
    return replace(rows.at(ranges(rows.offsets + late, counts), counts), aligned=False)


def _placed(
    rows: Rows, frequency: Frequency, until: int | None
) -> tuple[TimeGrid, np.ndarray, np.ndarray | None]:
    """The calendar, each series' steps on it, and which steps have a row, unless all do."""
    if not rows.timed:
        return TimeGrid.starting(0 * rows.lengths, rows.clock, frequency), rows.lengths, None
    own, ticks = rows.distinct, rows.ticks
    series, copies = np.arange(len(own)), len(rows) // len(own)
    calendar = TimeGrid.starting(ticks[own.offsets], rows.clock, frequency)
    ends = ticks[own.offsets + own.lengths - 1]
    last, _ = calendar.locate(series, ends if until is None else np.full_like(ends, until))
    # A span too long for int64 wraps round to a negative one.
    lengths = np.maximum(np.where(last < 0, 2**62, np.minimum(last, 2**62) + 1), own.lengths)
    offsets, lengths = np.cumsum(lengths) - lengths, np.tile(lengths, copies)
    check_span(lengths, rows.lengths)
    complete = np.array_equal(lengths, rows.lengths)
    present = None if complete else np.zeros(lengths.sum(), bool)
    anchors = np.empty_like(calendar.anchors)
    for block, span in own.blocks():
        owners = np.repeat(series[block], own.lengths[block])
        steps, suited = calendar.locate(owners, ticks[span])
        anchors[block] = calendar.check(owners, ticks[span], steps, suited)
        if present is not None:
            present.reshape(copies, -1)[:, offsets[owners] + steps] = True
    return replace(calendar, anchors=anchors).take(np.tile(series, copies)), lengths, present
