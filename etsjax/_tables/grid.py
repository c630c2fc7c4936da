"""Puts a table's rows on their calendar's grid, where an absent date is a missing value."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from etsjax._batch.panel import Panel, SeriesError, ranges
from etsjax._tables import limits
from etsjax._tables.calendar.clock import DAY
from etsjax._tables.calendar.frequency import Frequency, parse_frequency
from etsjax._tables.calendar.holidays import Holidays
from etsjax._tables.calendar.steps import TimeGrid
from etsjax._tables.calendar.survey import survey
from etsjax._tables.dataset import Dataset, naming
from etsjax._tables.rows import Names, Rows
from etsjax._tables.shapes import read_rows
from etsjax._tables.zeros import with_zeros

_MOST_ABSENT, _FEWEST_GAPS = 1 / 3, 6
NEARLY_A_YEAR = 300 * DAY  # a mistyped year in a row that came a little late
_STRAY = 10  # times the longest earlier gap in the whole table


def read(
    data: Any,
    names: Names,
    *,
    period: object = None,
    freq: object = None,
    holidays: Any = None,
    absent: str | None = None,
    until: int | None = None,
    strict: bool = False,
) -> Dataset:
    """`until` is the last tick, if this is a part of a table. `strict` refuses ambiguous gaps."""
    seasons = limits.period(period)
    if absent not in (None, "zero", "missing"):
        raise ValueError(f"absent must be 'zero' or 'missing', not {absent!r}")
    frequency = None if freq is None else parse_frequency(freq)
    rows = read_rows(data, names)
    check_regressors(rows)
    if absent == "zero":
        _refuse_stray_end(rows)
    frequency = frequency or survey(rows).settle()
    period = frequency.period if seasons is None else round(min(np.atleast_1d(seasons).tolist()))
    dataset, present = on_grid(
        rows, replace(names, levels=rows.levels), frequency, period, absent, until
    )
    dataset = replace(dataset, seasons=seasons)
    if strict and absent is None and present is not None:
        _refuse_ambiguous(dataset, present)
    if (almanac := dataset.almanac) is None:
        if holidays is not None:
            raise ValueError("holidays need data with dates")
        return dataset
    if holidays is not None:
        ends = almanac.days(np.arange(len(dataset)), np.outer([0, 1], dataset.lengths))[0]
        holidays = Holidays.of(holidays, names, rows.ids, int(ends.min()), int(ends.max()))
    return replace(dataset, holidays=holidays)


def on_grid(
    rows: Rows,
    names: Names,
    frequency: Frequency,
    period: int,
    absent: str | None,
    until: int | None,
) -> tuple[Dataset, np.ndarray | None]:
    """Also says which of the dataset's rows were given, unless all were."""
    if rows.shape == "wide":
        rows = _without_padding(rows)
    with naming(rows.ids):
        calendar, panel, present = _on_grid(rows, frequency, period, absent == "zero", until)
    single, timed = rows.shape == "single", rows.ticks is not None
    dataset = Dataset(
        names, rows.ids, single, timed, calendar, (panel,), panel.lengths, absent=absent
    )
    if present is not None and absent is None and dataset.almanac is not None:
        dataset = replace(dataset, closures=dataset.almanac.closures_in(panel, present))
    return dataset, present


def _refuse_stray_end(rows: Rows) -> None:
    """One mistyped year would give every other series zeros up to it."""
    if rows.ticks is None or not rows.clock.dated or len(rows.counts) < 2:
        return
    ends = rows.offsets + rows.counts - 1
    last = rows.ticks[ends].max()
    before = rows.ticks.max(where=rows.ticks < last, initial=rows.ticks.min())
    if last - before > NEARLY_A_YEAR // rows.clock.tick:
        gaps = np.diff(np.unique(rows.ticks))
        if len(gaps) > 1 and gaps[-1] > _STRAY * gaps[:-1].max():
            series = rows.ids.label(int(rows.ticks[ends].argmax()))
            raise far_date(series, rows.clock.text(last), rows.clock.text(before))


def far_date(series: str, date: str, latest: str) -> ValueError:
    return ValueError(
        f"{series}: {date} is far past the latest date before it, {latest}. Mend it if it is "
        "mistyped, or else add rows of NaN across the gap"
    )


def _refuse_ambiguous(dataset: Dataset, present: np.ndarray) -> None:
    """A till has no row where nothing was sold, and to skip those would inflate every forecast."""
    panel, absent = dataset.stretches[0], ~present
    if (
        absent.sum() <= _MOST_ABSENT * len(absent)
        or (panel.values == 0).any()
        or (panel.values % 1 > 0).any()
    ):
        return
    if dataset.almanac is not None and dataset.closures is not None:
        absent &= ~dataset.closures.ravel()[
            dataset.almanac.cells(panel.rows, panel.positions, dataset.closures.shape[1])
        ]
    # A place in the season that never has a row is regular, and so is one long gap.
    places = panel.rows * panel.period + panel.positions % panel.period
    spanned, given = (np.bincount(places, weights) for weights in (None, present))
    absent &= ((given > 0) | (spanned < 3) | (given.sum() < 0.5 * spanned[given > 0].sum()))[places]
    gaps = np.count_nonzero(absent[1:] & ~absent[:-1])
    share = absent.sum() / (absent.sum() + present.sum())
    if (
        share > _MOST_ABSENT
        and gaps >= _FEWEST_GAPS
        and gaps > 1.5 * np.count_nonzero(panel.reduce(np.logical_or, absent, False))
    ):
        raise ValueError(
            f"{share:.0%} of the table's dates have no row, and no value is 0. Pass absent='zero' "
            "if nothing was sold then, or absent='missing' if those values are not known"
        )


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


def _on_grid(
    rows: Rows, frequency: Frequency, period: int, zeros: bool, until: int | None
) -> tuple[TimeGrid, Panel, np.ndarray | None]:
    """Give every absent date a row, with NaN or `zeros`, and say which rows were given."""
    series = np.arange(len(rows.counts))
    if rows.ticks is None:
        calendar = TimeGrid.starting(np.zeros_like(series), rows.clock, frequency)
        return calendar, Panel(rows.values, rows.counts, period), None
    calendar = TimeGrid.starting(rows.ticks[rows.offsets], rows.clock, frequency)
    ends = rows.ticks[rows.offsets + rows.counts - 1]
    last, _ = calendar.locate(
        series, np.full_like(ends, ends.max() if until is None else until) if zeros else ends
    )
    # A span too long for int64 wraps round to a negative one.
    lengths = np.maximum(np.where(last < 0, 2**62, np.minimum(last, 2**62) + 1), rows.counts)
    check_span(lengths, rows.counts)
    columns = [rows.values, *rows.regressors.values()]
    complete = np.array_equal(lengths, rows.counts)
    filled = columns if complete else [np.full(lengths.sum(), np.nan) for _ in columns]
    present = None if complete else np.zeros(lengths.sum(), bool)
    offsets, anchors = np.cumsum(lengths) - lengths, np.empty_like(calendar.anchors)
    for block, span, steps, suited in _located(rows, rows.ticks, calendar):
        anchors[block] = suited
        if present is not None:
            counts = rows.counts[block]
            places = np.repeat(offsets[block], counts) + np.resize(steps, counts.sum())
            present[places] = True
            for source, target in zip(columns, filled, strict=True):
                target[places] = source[span]
    regressors = dict(zip(rows.regressors, filled[1:], strict=True))
    panel = Panel(filled[0], lengths, period, regressors)
    return (
        replace(calendar, anchors=anchors),
        with_zeros(panel, present) if zeros else panel,
        present,
    )


def _located(
    rows: Rows, ticks: np.ndarray, calendar: TimeGrid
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
