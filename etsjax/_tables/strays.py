"""Dates so far past the others that they are taken to be mistyped."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from etsjax._tables.calendar.clock import DAY, Clock
from etsjax._tables.rows import Rows

# What a mistyped month or year adds to a row that came a little late.
NEARLY_A_MONTH = 21 * DAY
_NEARLY_A_YEAR = 300 * DAY
_SURE_DATES = 20  # fewer say little of how long a table may be silent


def count_dates(ticks: np.ndarray) -> Counter[int]:
    """The rows at each tick."""
    return Counter(pd.Series(ticks, copy=False).value_counts(sort=False).to_dict())


def stray_dates(
    dates: Counter[int], clock: Clock, *, latest: int | None = None, lone: bool = False
) -> np.ndarray:
    """Those that end a silence far longer than any before, which `absent="zero"` would fill.

    After a month's silence the rows must be too few for a reopening, which a `lone` series cannot
    show. After a year's, any that are past `latest` are stray; by default those of the last date.
    """
    ticks, rows = np.array(sorted(dates.items())).T
    gaps = np.diff(ticks) * float(clock.tick)
    factor = np.where(np.arange(1, len(gaps)) < _SURE_DATES, 10, 2)
    unusual = gaps[1:] > factor * np.maximum.accumulate(gaps)[:-1]
    few = (rows[::-1].cumsum()[::-1] <= max(1, np.median(rows) / 2)) & (not lone)
    new = ticks == ticks[-1] if latest is None else ticks > latest
    far = (few[1:] & (gaps > NEARLY_A_MONTH)) | (new[1:] & (gaps > _NEARLY_A_YEAR))
    return ticks[2:][unusual & far[1:]]


def last_date(rows: Rows, dates: Counter[int] | None) -> int:
    """Up to which absent rows are zeros. `dates` are the whole table's, if this is a part of it."""
    several = dates is not None or len(rows) > 1
    dates = dates or count_dates(rows.ticks)
    if several and rows.clock.dated:
        refuse_far_dates(rows, dates, stray_dates(dates, rows.clock))
    return max(dates)


def refuse_far_dates(rows: Rows, dates: Iterable[int], far: np.ndarray) -> None:
    """Name the first row that is at one of the `far` ticks."""
    clock = rows.clock
    for row in np.flatnonzero(np.isin(rows.ticks, far))[:1]:
        tick = rows.ticks[row]
        before = max(date for date in dates if date < tick)
        raise ValueError(
            f"{rows.label(row)}: {clock.text(tick)} is far past the latest "
            f"date before it, {clock.text(before)}. Mend it if it is mistyped, or else add rows "
            "of 0 or NaN across the gap"
        )
