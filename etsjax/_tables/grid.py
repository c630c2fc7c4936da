"""Puts a table's rows on their calendar's grid, where an absent date is a missing value."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from etsjax._batch.panel import Panel, SeriesError, ranges
from etsjax._tables import limits
from etsjax._tables.calendar.frequency import Frequency, parse_frequency
from etsjax._tables.calendar.holidays import Holidays
from etsjax._tables.calendar.steps import TimeGrid
from etsjax._tables.calendar.survey import survey
from etsjax._tables.dataset import Dataset, naming
from etsjax._tables.groups import groups_in
from etsjax._tables.rows import Names, Rows
from etsjax._tables.shapes import read_rows
from etsjax._tables.strays import count_dates, refuse_far_dates, stray_dates
from etsjax._tables.zeros import refuse_till, with_zeros


def read(
    data: Any,
    names: Names,
    *,
    period: object = None,
    freq: object = None,
    holidays: Any = None,
    absent: str | None = None,
    dates: Counter[int] | None = None,
    strict: bool = False,
) -> Dataset:
    """`dates` are the whole table's, if this is a part of it. `strict` refuses ambiguous gaps."""
    seasons = limits.period(period)
    if absent not in (None, "zero", "missing"):
        raise ValueError(f"absent must be 'zero' or 'missing', not {absent!r}")
    frequency = None if freq is None else parse_frequency(freq)
    rows = read_rows(data, names)
    check_regressors(rows)
    until = None
    if absent == "zero" and rows.ticks is not None:
        several = dates is not None or len(rows.counts) > 1
        dates = dates or count_dates(rows.ticks)
        until = max(dates)
        if several and rows.clock.dated:
            refuse_far_dates(rows, dates, stray_dates(dates, rows.clock))
    frequency = frequency or survey(rows).settle()
    period = frequency.period if seasons is None else round(min(np.atleast_1d(seasons).tolist()))
    names = replace(names, levels=rows.levels)
    dataset, present = on_grid(rows, names, frequency, period, absent, until)
    groups = None if names.pool is None else groups_in(data, names, rows.ids)
    dataset = replace(dataset, seasons=seasons, groups=groups)
    if strict and absent is None and present is not None:
        refuse_till(dataset, present)
    if holidays is None:
        return dataset
    return replace(dataset, holidays=holidays_for(dataset, holidays))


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
        calendar, panel, present = _on_grid(rows, step, period, until)
    if absent == "zero":
        panel = with_zeros(panel, present)
    single, timed = rows.shape == "single", rows.ticks is not None
    dataset = Dataset(names, rows.ids, single, timed, calendar, (panel,), panel.lengths)
    if present is not None and absent is None and dataset.almanac is not None:
        dataset = replace(dataset, closures=dataset.almanac.closures_in(panel, present))
    return replace(dataset, absent=absent), present


def check_regressors(rows: Rows) -> None:
    for name, column in rows.regressors.items():
        if (lacking := np.isnan(column) & ~np.isnan(rows.values)).any():
            assert rows.ticks is not None
            row = int(lacking.argmax())
            raise ValueError(
                f"{rows.label(row)}: the regressor {name!r} is missing at "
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
    late = np.isnan(rows.values).reshape(len(rows.counts), -1).argmin(axis=1)
    if not late.any():
        return rows
    counts = rows.counts - late
    return replace(rows.at(ranges(rows.offsets + late, counts), counts), aligned=False)


def _on_grid(
    rows: Rows, frequency: Frequency, period: int, until: int | None
) -> tuple[TimeGrid, Panel, np.ndarray | None]:
    """Give every absent date a row of NaN, and say which rows were given."""
    if rows.ticks is None:
        calendar = TimeGrid.starting(np.zeros_like(rows.counts), rows.clock, frequency)
        return calendar, Panel(rows.values, rows.counts, period), None
    own, ticks = rows.distinct, rows.ticks
    series, copies = np.arange(len(own.counts)), len(rows.counts) // len(own.counts)
    calendar = TimeGrid.starting(ticks[own.offsets], rows.clock, frequency)
    ends = ticks[own.offsets + own.counts - 1]
    last, _ = calendar.locate(series, ends if until is None else np.full_like(ends, until))
    # A span too long for int64 wraps round to a negative one.
    lengths = np.maximum(np.where(last < 0, 2**62, np.minimum(last, 2**62) + 1), own.counts)
    offsets, lengths = np.cumsum(lengths) - lengths, np.tile(lengths, copies)
    check_span(lengths, rows.counts)
    complete = np.array_equal(lengths, rows.counts)
    present = None if complete else np.zeros(lengths.sum(), bool)
    anchors = np.empty_like(calendar.anchors)
    for block, span in own.blocks():
        owners = np.repeat(series[block], own.counts[block])
        steps, suited = calendar.locate(owners, ticks[span])
        anchors[block] = calendar.check(owners, ticks[span], steps, suited)
        if present is not None:
            present.reshape(copies, -1)[:, offsets[owners] + steps] = True

    panel = Panel(rows.values, rows.counts, period, rows.regressors)
    if present is not None:
        panel = panel.scattered(slice(None), present, lengths)
    return replace(calendar, anchors=anchors).take(np.tile(series, copies)), panel, present
