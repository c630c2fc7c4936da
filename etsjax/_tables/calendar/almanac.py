"""What the methods may ask of a table's dates: the local clock, the day, holidays and closures."""

from dataclasses import astuple, dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._tables.calendar import days as daily
from etsjax._tables.calendar.clock import DAY, HOUR
from etsjax._tables.calendar.holidays import Holidays
from etsjax._tables.calendar.steps import TimeGrid
from etsjax.core._model.names import MAX_PERIOD

_FEWEST_WEEKS = 3
_BY_CHANCE = 1e-3  # a time that is always absent is closed if stray gaps are less likely than this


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

    def closed(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
        return (
            None if self.closures is None else self.closures[series, steps % self.closures.shape[1]]
        )

    def closures_in(self, panel: Panel, present: np.ndarray) -> np.ndarray | None:
        """The times of the week that never have a row, if other gaps are too few to explain it."""
        week = self.week
        if week is None or len(panel) * week > len(present):  # too short to tell
            return None
        cells = self.cells(panel.rows, panel.positions, week)
        spanned, rows = (
            np.bincount(cells, each, len(panel) * week).reshape(len(panel), -1)
            for each in (None, present)
        )
        open_steps = (spanned * (rows > 0)).sum(axis=1, keepdims=True)
        stray = (open_steps - rows.sum(axis=1, keepdims=True) + 1) / (open_steps + 2)
        closed = (rows == 0) & (spanned >= _FEWEST_WEEKS - 1) & (stray**spanned < _BY_CHANCE)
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
