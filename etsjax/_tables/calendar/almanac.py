"""What the methods may ask of a table's dates: the local clock, the day, holidays and closures."""

from dataclasses import astuple, dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
import scipy

from etsjax._batch.panel import Panel
from etsjax._tables.calendar import days as daily
from etsjax._tables.calendar.clock import DAY, HOUR
from etsjax._tables.calendar.holidays import Holidays
from etsjax._tables.calendar.steps import TimeGrid
from etsjax.core._model.names import MAX_PERIOD

_RARE = 1 / 8  # of the rows that the series' fullest time of the week has
_OPENING_ROWS = 3  # in twice as many weeks, which open a closed time
_BY_CHANCE = 1e-3  # a time with few rows is closed if stray gaps are less likely than this


@dataclass(frozen=True, eq=False)
class TableAlmanac:
    calendar: TimeGrid
    holidays: Holidays | None
    closures: np.ndarray | None  # (series, steps in a week) from each one's first row

    @property
    def periods(self) -> tuple[int, ...]:
        frequency = self.calendar.frequency
        if frequency.unit == "month":
            return (frequency.period,) * (frequency.period > 1)
        spans = [Fraction(days * DAY, frequency.duration) for days in (1, 7)]
        return tuple(
            int(span) for span in spans if span.denominator == 1 and 1 < span <= MAX_PERIOD
        )

    @property
    def week(self) -> int | None:
        """Its steps, if some of them can be closed."""
        frequency = self.calendar.frequency
        week = Fraction(7 * DAY, frequency.duration)
        return int(week) if frequency.unit in ("time", "day") and week in self.periods else None

    @property
    def days_per_step(self) -> float:
        return self.calendar.frequency.duration / DAY

    @property
    def changes_clock(self) -> bool:
        frequency, zone = self.calendar.frequency, self.calendar.clock.zone
        return zone not in (None, "UTC") and frequency.unit == "time" and frequency.count <= HOUR

    @property
    def closes(self) -> bool:
        return self.closures is not None

    @property
    def holiday_names(self) -> tuple[str, ...]:
        """A week's date may be its last day or its first, so each holiday is tried both ways."""
        names = () if self.holidays is None else self.holidays.names
        if self._span == 1 or self.calendar.frequency.unit == "month":
            return names
        return tuple(f"{name}, {side} the date" for side in ("before", "after") for name in names)

    def local_steps(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if not self.changes_clock:
            return steps + 0 * series
        clock, stride = (
            self.calendar.clock,
            self.calendar.frequency.count // self.calendar.clock.tick,
        )
        ticks = self.calendar.origins[series] + steps * stride
        return (
            clock.local(ticks.ravel()).reshape(ticks.shape) - self._local_origins[series]
        ) // stride

    def days(self, series: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        calendar, (unit, count) = self.calendar, astuple(self.calendar.frequency)
        if unit == "time":
            tick = calendar.clock.tick
            days = (self._local_origins[series] + steps * (count // tick)) // (DAY // tick)
        else:
            days = calendar.origins[series] + steps * count
        first = last = days = daily.from_business_days(days) if unit == "business" else days
        if unit == "month":
            first, last = daily.month_bounds(days)[0], daily.month_bounds(days + count - 1)[1]
            days = first
        if self.holidays is None:
            return days, None
        if self._span == 1 or unit == "month":
            return days, self.holidays.within(series, first, last)
        spans = (days - self._span + 1, days), (days, days + self._span - 1)
        return days, np.concatenate([self.holidays.within(series, *span) for span in spans])

    def alike(self, series: np.ndarray, steps: np.ndarray) -> bool:
        if self.holidays is not None and (self.holidays.series >= 0).any():
            return False
        ticks = self.calendar.ticks(series, steps)
        offsets = (self._local_origins - self.calendar.origins)[series] if self.changes_clock else 0
        return bool(np.ptp(ticks + offsets) == 0)

    def closed(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
        return (
            None if self.closures is None else self.closures[series, steps % self.closures.shape[1]]
        )

    def closures_in(self, panel: Panel, present: np.ndarray) -> np.ndarray | None:
        """The times of the week with hardly a row, if other gaps are too few to explain it."""
        week = self.week
        if week is None or len(panel) * week > len(present):  # too short to tell
            return None
        cells = self.cells(panel.rows, panel.positions, week)
        lately = panel.lengths[panel.rows] - panel.positions <= 2 * _OPENING_ROWS * week
        spanned, rows, recent = (
            np.bincount(each, minlength=len(panel) * week).reshape(-1, week)
            for each in (cells, cells[present], cells[present & lately])
        )
        rare = (rows <= _RARE * rows.max(axis=1, keepdims=True)) & (recent < _OPENING_ROWS)
        open_steps, open_rows = (n.sum(axis=1, where=~rare, keepdims=True) for n in (spanned, rows))
        chance = scipy.special.bdtr(rows, spanned, (open_rows + 1) / (open_steps + 2))
        closed = rare & (spanned > 1) & (chance < _BY_CHANCE)
        return closed if closed.any() else None

    def cells(self, series: np.ndarray, steps: np.ndarray, week: int) -> np.ndarray:
        """Each row's place in the flattened `closures`."""
        return series * week + self.local_steps(series, steps) % week

    @cached_property
    def _local_origins(self) -> np.ndarray:
        return self.calendar.clock.local(self.calendar.origins)

    @property
    def _span(self) -> int:
        """The days that a step's holidays may fall on."""
        return max(1, int(self.days_per_step))
