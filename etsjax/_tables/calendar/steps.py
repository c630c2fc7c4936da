"""Each series' regular grid of times: from a time to its step, and from a step to its time."""

from dataclasses import dataclass, replace

import numpy as np

from etsjax._batch.panel import SeriesError, refuse_rows
from etsjax._tables.calendar import days as daily
from etsjax._tables.calendar.clock import DAY, Clock
from etsjax._tables.calendar.frequency import Frequency

_LAST_DAY = int(np.datetime64("9999-12-31").astype(np.int64))
# The anchors of a step under a day. Elapsed time is preferred, where a series' rows suit both.
_WALL_TIME, _ELAPSED_TIME = 1, 2


@dataclass(frozen=True, eq=False)
class TimeGrid:
    """The series share a frequency, but each has its own start, weekday and time of day."""

    clock: Clock
    frequency: Frequency
    origins: np.ndarray  # (series,) the first row, in ticks, days, business days or months
    time_of_day: np.ndarray  # (series,) in ticks
    anchors: np.ndarray  # (series,) the days of the month or kinds of time that suit its rows

    @classmethod
    def starting(cls, ticks: np.ndarray, clock: Clock, frequency: Frequency) -> "TimeGrid":
        """The calendar of series whose first rows are at these ticks."""
        if clock.dated == (frequency.unit == "index"):
            wanted = "text such as 'month' for dates" if clock.dated else "an integer without dates"
            raise ValueError(f"freq must be {wanted}, not {frequency}")
        if frequency.unit == "time" and frequency.count % clock.tick:
            raise ValueError(f"a freq of {frequency} is finer than the time column can hold")
        parts = _coordinates(ticks, clock, frequency.unit)
        if frequency.unit == "month":
            own = parts[2] & daily.ANY_ANCHOR | daily.stand_ins(clock.split_days(ticks)[0])
            parts = *parts[:2], own
        return cls(clock, frequency, *(np.array(np.broadcast_to(p, ticks.shape)) for p in parts))

    def locate(self, rows: np.ndarray, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step of each tick in its series, and the anchors that it suits: none if off grid."""
        if self._may_keep_wall_time:
            return self._locate_in_zone(rows, ticks)
        points, time_of_day, anchors = _coordinates(ticks, self.clock, self.frequency.unit)
        steps = points - self.origins[rows]
        on_grid = time_of_day == self.time_of_day[rows]
        if self._stride > 1:
            on_grid &= steps % self._stride == 0
            steps //= self._stride
        return steps, (anchors & self.anchors[rows]) * on_grid

    def _locate_in_zone(self, rows: np.ndarray, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        origins, stride = self.origins[rows], self._stride
        elapsed, wall = ticks - origins, self.clock.local(ticks) - self.clock.local(origins)
        by_elapsed, by_wall = elapsed % stride == 0, wall % stride == 0
        late = np.flatnonzero(~by_wall)  # perhaps because the clocks skipped its time
        by_wall[late] = wall[late] % stride <= self.clock.skipped(ticks[late])
        steps = np.where(by_elapsed, elapsed, wall) // stride
        by_wall &= wall // stride == steps
        return steps, (by_elapsed * _ELAPSED_TIME | by_wall * _WALL_TIME) & self.anchors[rows]

    def check(
        self, rows: np.ndarray, ticks: np.ndarray, steps: np.ndarray, anchors: np.ndarray
    ) -> np.ndarray:
        """The anchors that suit all the ticks of each run of `rows`, or a `SeriesError`."""
        starts = np.concatenate([[0], np.flatnonzero(rows[1:] != rows[:-1]) + 1])
        # A month, or a time that the clocks repeat, has room for one row.
        if self.clock.zone is not None or self.frequency.unit == "month":
            again = np.diff(steps, prepend=0) == 0
            again[starts] = False
            anchors = anchors * ~again
        shared = np.bitwise_and.reduceat(anchors, starts)
        if not shared.all():
            start = starts[shared.argmin()]
            stray = start + np.bitwise_and.accumulate(anchors[start:]).argmin()
            raise SeriesError(
                int(rows[start]),
                f"{self.clock.text(ticks[stray])} is off the regular frequency of the other dates "
                f"(steps of {self.frequency}). Mend it, or round it if it is early or late. If the "
                "periods differ in length, number them and pass period=; freq= names another step",
            )
        return shared

    def take(self, rows: np.ndarray, *more: "TimeGrid") -> "TimeGrid":
        """These rows, of its own series followed by those of `more`."""
        parts = ((grid.origins, grid.time_of_day, grid.anchors) for grid in (self, *more))
        joined = (np.concatenate(part)[rows] for part in zip(*parts, strict=True))
        return TimeGrid(self.clock, self.frequency, *joined)

    def from_steps(self, steps: np.ndarray) -> "TimeGrid":
        """For series that start so many steps later."""
        if self.frequency.unit == "time":
            return replace(self, origins=self.ticks(np.arange(len(steps)), steps))
        return replace(self, origins=self.origins + steps * self._stride)

    def ticks(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        points = self.origins[rows] + steps * self._stride
        if self._may_keep_wall_time:
            wall = np.flatnonzero(self.anchors[rows] == _WALL_TIME)
            local = self.clock.local(self.origins[rows[wall]]) + steps[wall] * self._stride
            points[wall] = self.clock.from_local(local)
        if self.frequency.unit in ("index", "time"):
            return points
        if self.frequency.unit == "month":
            points = daily.from_months(points, self.anchors[rows])
        elif self.frequency.unit == "business":
            points = daily.from_business_days(points)
        return self.clock.join_days(points, self.time_of_day[rows])

    @property
    def common_steps(self) -> np.ndarray:
        """Where each series starts, in steps of the local clock from one time for them all."""
        timed = self.frequency.unit == "time"
        points = self.clock.local(self.origins) if timed else self.origins
        return points // self._stride

    def ends_together(self, lengths: np.ndarray) -> bool:
        """Whether series of these lengths are sure to go on at the same times."""
        parts = self.origins + lengths * self._stride, self.time_of_day, self.anchors
        return not self._may_keep_wall_time and all((part == part[0]).all() for part in parts)

    def months_from(self, steps: np.ndarray, months: int) -> np.ndarray:
        """The step that lies some months from each series' own, or the nearest on this side."""
        rows = np.arange(len(steps))
        days, time_of_day = self.clock.split_days(self.ticks(rows, steps))
        days = daily.add_months(days, months, business=self.frequency.unit == "business")
        reached, on_grid = self.locate(rows, self.clock.join_days(days, time_of_day))
        return reached + ((on_grid == 0) & (months < 0))

    def text(self, row: int, step: int) -> str:
        return self.clock.text(self.ticks(np.array([row]), np.array([step]))[0])

    def check_reach(self, steps: np.ndarray) -> None:
        """Refuse a last step, one for each series, that its type of time cannot hold."""
        reach = self.origins + steps * float(self._stride)  # in floats, which do not wrap round
        limit = 2.0**63 - 2**12
        if self.clock.dated:
            tick, unit = self.clock.tick, self.frequency.unit
            reach *= tick if unit == "time" else Frequency(unit, 1).duration
            limit = min(limit * tick - 31 * DAY, _LAST_DAY * DAY)
        cause = f"the horizon runs past the last time that {self.clock.dtype} can hold"
        refuse_rows(reach > limit, cause)

    @property
    def _may_keep_wall_time(self) -> bool:
        return self.frequency.unit == "time" and bool(self.clock.keeps_wall_time(self._stride))

    @property
    def _stride(self) -> int:
        count = self.frequency.count
        return count // self.clock.tick if self.frequency.unit == "time" else count


def _coordinates(
    ticks: np.ndarray, clock: Clock, unit: str
) -> tuple[np.ndarray, np.ndarray | int, np.ndarray | int]:
    """Ticks as a count of the unit, a time of day and a set of anchors."""
    if unit in ("index", "time"):
        return ticks, 0, daily.ANY_ANCHOR
    days, time_of_day = clock.split_days(ticks)
    if unit == "month":
        return daily.to_months(days), time_of_day, daily.anchors_of(days) | daily.ANY_DAY
    if unit == "business":
        anchors = daily.ANY_ANCHOR * ~daily.on_weekend(days)
        return daily.to_business_days(days), time_of_day, anchors
    return days, time_of_day, daily.ANY_ANCHOR
