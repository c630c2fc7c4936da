"""Infers a table's frequency from a summary that can be made in parts and merged.

Each series votes for the coarsest grid that holds its own rows. Series long enough to be sure
must agree, so that none is forecast on a neighbour's calendar; short ones follow them.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from etsjax._tables.calendar import days as daily
from etsjax._tables.calendar.clock import DAY, Clock
from etsjax._tables.calendar.frequency import UNITS, Frequency, nearest_step
from etsjax._tables.rows import Rows
from etsjax._tables.strays import count_dates

_INDEX, _TIME, _DAY, _BUSINESS, _MONTH = range(len(UNITS))
_SURE_ROWS = 6
_IN_TURN = 0.75  # of the steps of a monthly series whose day varies
_EVEN = 1 / 3  # how far a step may be from the usual one: five weeks among fours
_SURE_BUSINESS_ROWS = 12  # two weekends off, since one may be a gap in a daily series
_LEAST_SINGLE = 0.25  # of all steps; any dates lie on some grid, but few are neighbours on it


@dataclass(frozen=True)
class Survey:
    """The evidence in some whole series. `Survey()` is that of none."""

    # For each frequency that any series votes for:
    steps: Counter[Frequency] = field(default_factory=Counter)  # from one row to the next
    single_steps: Counter[Frequency] = field(default_factory=Counter)  # those that skip no date
    examples: dict[Frequency, str] = field(default_factory=dict)  # the label of one series
    sure: dict[Frequency, str] = field(default_factory=dict)  # and of one that is sure of it
    mends: dict[Frequency, str] = field(default_factory=dict)  # if nearly even rows skip most of it

    weekends: bool = False  # whether any row falls on one
    declared: Frequency | None = None
    dated: str = ""  # the label of a series, if it has dates
    dates: Counter[int] = field(default_factory=Counter)  # the rows at each tick, if asked for
    packed: str = ""  # a series and its time, if its integers jump as dates written as numbers do
    plain: bool = False  # whether some integer cannot be such a date

    def merge(self, other: "Survey") -> "Survey":
        return Survey(*map(_merged, vars(self).values(), vars(other).values()))

    def settle(self) -> Frequency:
        if self.packed and not self.plain:
            raise ValueError(
                f"{self.packed} look like dates written as numbers. "
                "Convert them to dates, or pass freq=1 if they are plain integers"
            )
        sure = sorted(self.sure, key=_fineness)
        if len(sure) > 1:
            fine, coarse = sure[:2]
            raise ValueError(
                f"the series differ in frequency: {self.sure[fine]} has steps of {fine} "
                f"and {self.sure[coarse]} of {coarse}. Forecast them in separate calls, "
                f"or pass {_keyword(fine)} if the dates between are missing values"
            )
        if sure:
            return sure[0]
        if self.declared is not None:
            return self.declared
        if self.steps:
            return self._finest()
        if self.dated:
            raise ValueError(
                f"{self.dated}: one date does not tell the frequency; pass freq=, such as 'month'"
            )
        return Frequency("index", 1)

    def _finest(self) -> Frequency:
        regular = [
            frequency
            for frequency, steps in self.steps.items()
            if frequency.unit == "month" or self.single_steps[frequency] >= _LEAST_SINGLE * steps
        ]
        most = self.steps.most_common(1)[0][0]
        if most in self.mends or not regular:
            grid = min(self.steps, key=_fineness)
            sparse = f"Mend or resample them, or pass {_keyword(grid)} if most are missing values"
            mend = self.mends.get(most, sparse)
            raise ValueError(f"{self.examples[most]}: the dates have no regular frequency. {mend}")
        if Frequency("business", 1) in regular:
            regular.append(Frequency("day", 1))
        unit = min(regular, key=_fineness).unit
        finest = Frequency(unit, math.gcd(*(f.count for f in regular if f.unit == unit)))
        if finest == Frequency("day", 1) and Frequency("business", 1) in regular:
            return finest if self.weekends else Frequency("business", 1)
        return finest


def _merged(own: Any, other: Any) -> Any:
    """Counts add up. Of anything else, the first that was found stays."""
    if isinstance(own, Counter):
        return own + other
    return other | own if isinstance(own, dict) else own or other


def _fineness(frequency: Frequency) -> tuple[int, int]:
    return frequency.duration, UNITS.index(frequency.unit)


def _keyword(frequency: Frequency) -> str:
    return f"freq={frequency}" if frequency.unit == "index" else f"freq='{frequency}'"


def survey(rows: Rows, *, dates: bool = False) -> Survey:
    if not rows.timed:
        return Survey()
    counted = count_dates(rows.ticks) if dates else Counter[int]()
    copies = len(rows) // len(rows.distinct)
    rows = rows.distinct
    ticks = rows.ticks
    grids = [_own_grids(ticks[span], rows.lengths[own], rows.clock) for own, span in rows.blocks()]
    unit, count, singles, weekends, loose = map(np.concatenate, zip(*grids, strict=True))
    steps = rows.lengths - 1
    enough = np.where(unit == _BUSINESS, _SURE_BUSINESS_ROWS, _SURE_ROWS)
    sure = (rows.lengths >= enough) & (2 * singles >= steps) & ~loose
    order = np.lexsort((np.where(sure, 0, -steps), ~sure, count, unit))
    changes = np.flatnonzero(np.diff(unit[order]) | np.diff(count[order])) + 1
    dated = rows.ids.label(0) * rows.clock.dated
    found = Survey(weekends=True in weekends, declared=rows.declared, dated=dated, dates=counted)
    for group in np.split(order, changes):
        first = group[0]
        if count[first] == 0:  # one row has no vote
            continue
        size = int(count[first]) * (rows.clock.tick if unit[first] == _TIME else 1)
        vote = Frequency(UNITS[unit[first]], size)
        found.steps[vote] = copies * steps[group].sum()
        found.single_steps[vote] = copies * singles[group].sum()
        found.examples[vote] = rows.ids.label(first)
        if sure[first]:
            found.sure[vote] = found.examples[vote]
        skips = found.single_steps[vote] < _LEAST_SINGLE * found.steps[vote]
        if skips and vote.unit in ("time", "day") and (mend := _mend(rows, first, vote)):
            found.mends[vote] = mend
    return found if dated else found.merge(_packed_dates(rows))


def _mend(rows: Rows, series: int, grid: Frequency) -> str:
    """To read nearly even rows on the fine grid that holds them all would invent missing values."""
    steps = np.diff(rows.ticks[rows.offsets[series] :][: rows.lengths[series]])
    even = steps[np.abs(steps / np.median(steps) - 1) <= _EVEN]
    if len(even) < max(_SURE_ROWS - 1, _IN_TURN * len(steps)):
        return ""
    usual = even.mean() * rows.clock.tick
    step = nearest_step(usual)
    if grid.unit == "day":
        period = max(1, round(365.25 * DAY / usual))
        return (
            f"They are about {usual / DAY:.0f} days apart, but unevenly, as fiscal or half months "
            "are. Unless one is mistyped, number the periods 1, 2, 3, … in place of their dates, "
            f"and pass the periods in a season: period={period} for a year"
        )
    code = pd.tseries.frequencies.to_offset(pd.Timedelta(step.duration)).freqstr
    code = code if step.duration < DAY else "D"
    return (
        f"They are about {step} apart, but some are early or late. Put them on time first, as "
        f"pandas' .dt.round('{code}') or .dt.floor('{code}') does"
    )


def _own_grids(ticks: np.ndarray, counts: np.ndarray, clock: Clock) -> tuple[np.ndarray, ...]:
    """Each series' unit, step (0 for one row), single steps, whether it has a weekend row,
    and whether it is monthly on varying days."""
    starts = np.cumsum(counts) - counts
    if not clock.dated:
        no = np.zeros(len(counts), dtype=bool)
        return np.full(len(counts), _INDEX), *_common_steps(ticks, counts, starts), no, no
    days, time_of_day = clock.split_days(ticks)
    by_day = np.minimum.reduceat(time_of_day, starts) == np.maximum.reduceat(time_of_day, starts)
    by_month = by_day & (np.bitwise_and.reduceat(daily.anchors_of(days), starts) != 0)
    points = daily.to_months(days)
    if not by_month.all():
        finer = np.where(np.repeat(by_day, counts), days, ticks)
        points = np.where(np.repeat(by_month, counts), points, finer)
    count, singles = _common_steps(points, counts, starts)
    if clock.zone is not None and (uneven := ~by_day & (singles < counts - 1)).any():
        wall_count, wall_singles = _common_steps(_wall_times(ticks, starts, clock), counts, starts)
        wall = uneven & clock.keeps_wall_time(wall_count) & (wall_singles > singles)
        count, singles = np.where(wall, wall_count, count), np.where(wall, wall_singles, singles)
    weekends = np.logical_or.reduceat(daily.on_weekend(days), starts)
    past_a_weekend = days[starts + counts - 1] - days[starts] + daily.weekday(days[starts]) > 6
    business = by_day & (count == 1) & ~weekends & past_a_weekend
    unit = np.select([by_month, business, by_day], [_MONTH, _BUSINESS, _DAY], _TIME)
    # One row in nearly every month is monthly, even if the day varies.
    loose = by_day & ~by_month & (2 * singles < counts - 1) & (counts > 2)
    if loose.any():
        months = np.diff(daily.to_months(days), prepend=0)
        months[starts] = 2
        in_turn = np.add.reduceat(months == 1, starts, dtype=np.int64)
        loose &= (np.minimum.reduceat(months, starts) > 0) & (in_turn >= _IN_TURN * (counts - 1))
        unit, count = np.where(loose, _MONTH, unit), np.where(loose, 1, count)
        singles = np.where(loose, in_turn, singles)
    return unit, count, singles, weekends, loose


def _wall_times(ticks: np.ndarray, starts: np.ndarray, clock: Clock) -> np.ndarray:
    """A row at the end of a jump may stand for any time skipped, so it is left out as evidence."""
    local, jumped = clock.local(ticks), clock.skipped(ticks) > 0
    jumped[starts] = False
    return np.where(jumped, np.roll(local, 1), local)


def _common_steps(
    points: np.ndarray, counts: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    steps = np.diff(points, prepend=0)
    steps[starts] = 0
    count = np.maximum.reduceat(steps, starts)
    singles = np.add.reduceat(steps == np.repeat(count, counts), starts, dtype=np.int64)
    if (singles < counts - 1).any():  # the slow divisions are only needed where steps differ
        count = np.gcd.reduceat(steps, starts)
        singles = np.add.reduceat(steps == np.repeat(count, counts), starts, dtype=np.int64)
    return count, singles


def _packed_dates(rows: Rows) -> Survey:
    """As integers, 202312 and 202401 would have 88 missing values between them."""
    ticks = rows.ticks
    yearlike = any(ticks.min() > 1800 * n and ticks.max() < 2200 * n for n in (100, 10_000))
    if not yearlike or ((ticks - 1) % 100 >= 53).any():
        return Survey(plain=True)
    firsts, lasts = ticks[rows.offsets], ticks[rows.offsets + rows.lengths - 1]
    for row in np.flatnonzero(firsts // 100 < lasts // 100)[:1]:
        return Survey(packed=f"{rows.ids.label(row)}: times such as {firsts[row]}")
    return Survey()
