"""The type of a time column: its int64 ticks as local days, as text and as a column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from etsjax._batch.panel import refuse_rows
from etsjax._tables.frames import Column

DAY = 86_400 * 10**9  # in nanoseconds
HOUR = DAY // 24
_NANOSECONDS = {"D": DAY, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class Clock:
    """The type of a time column. Ticks count from 1970, in UTC where there is a zone."""

    dtype: str  # NumPy's name for an integer or datetime64 type; "datetime64[D]" is dates
    zone: str | None = None
    periods: str | None = None  # the frequency of pandas Periods, whose ticks are their starts
    arrow: bool = False  # whether pandas holds them in Arrow

    @property
    def dated(self) -> bool:
        return self.dtype.startswith("datetime64")

    @property
    def tick(self) -> int:
        """In nanoseconds."""
        return _NANOSECONDS[np.datetime_data(self.dtype)[0]]

    def keeps_wall_time(self, step: np.ndarray | int) -> np.ndarray | bool:
        """Whether a step, in ticks, is long enough to stay in step with a clock that changes."""
        return self.zone is not None and step > HOUR // self.tick

    def local(self, ticks: np.ndarray) -> np.ndarray:
        """The ticks that the clock on the wall shows."""
        return ticks if self.zone is None else self.index(ticks).tz_localize(None).asi8

    def skipped(self, ticks: np.ndarray) -> np.ndarray:
        """How far the clock on the wall has just jumped forward: 0 at nearly every tick."""
        return np.maximum(self.local(ticks) - self.local(ticks - 1) - 1, 0)

    def split_days(self, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The local day, and the ticks since its start."""
        local, day = self.local(ticks), DAY // self.tick
        days = local // day
        time_of_day = local - days * day
        if self.zone is not None:  # where the clocks skip midnight, the day starts at one
            late = np.flatnonzero(time_of_day == day // 24)
            time_of_day[late[self.local(ticks[late] - 1) // day < days[late]]] = 0
        return days, time_of_day

    def join_days(self, days: np.ndarray, time_of_day: np.ndarray) -> np.ndarray:
        return self.from_local(days * (DAY // self.tick) + time_of_day)

    def from_local(self, local: np.ndarray) -> np.ndarray:
        """A time that comes twice is the first, and one that is skipped is the end of the jump."""
        if self.zone is None:
            return local
        earlier = np.ones(len(local), dtype=bool)
        index = pd.DatetimeIndex(local.view(self.dtype))
        return index.tz_localize(self.zone, ambiguous=earlier, nonexistent="shift_forward").asi8

    def convert(self, ticks: np.ndarray, source: "Clock") -> np.ndarray:
        """Another table's ticks in this clock. A `SeriesError` gives a row that has no equal."""
        if self._kind != source._kind:
            raise ValueError(f"this table has {source._kind}, but the fit has {self._kind}")
        if not self.dated or self.dtype == source.dtype:
            return ticks
        converted = ticks.view(source.dtype).astype(self.dtype)
        lost = converted.astype(source.dtype).view(np.int64) != ticks
        refuse_rows(lost, lambda row: f"{source.text(ticks[row])} is not on the fit's calendar")
        return converted.view(np.int64)

    def text(self, tick: int) -> str:
        if not self.dated:
            return str(tick)
        stamp = self.index(np.array([tick], dtype=np.int64))[0]
        if self.periods is not None:
            return str(stamp.to_period(self.periods))
        return str(stamp).removesuffix(" 00:00:00")

    def column(self, ticks: np.ndarray, library: str) -> Column:
        if not self.dated:
            narrow = ticks.astype(self.dtype, copy=False)
            return narrow if narrow is ticks or np.array_equal(narrow, ticks) else ticks
        if library == "polars":
            import polars as pl

            column = pl.Series(ticks.view(self.dtype))
            if self.zone is None:
                return column
            return column.dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone)
        if self.arrow:
            import pyarrow as pa

            unit = np.datetime_data(self.dtype)[0]
            kind = pa.date32() if unit == "D" else pa.timestamp(unit, self.zone)
            return pd.arrays.ArrowExtensionArray(pa.array(ticks.view(self.dtype), kind))
        if self.tick == DAY:
            codes, days = pd.factorize(ticks)
            return days.view(self.dtype).astype(object)[codes]
        index = self.index(ticks)
        return index.array if self.periods is None else index.to_period(self.periods).array

    @property
    def _kind(self) -> str:
        if not self.dated:
            return "integer times"
        return "dates with a time zone" if self.zone else "dates without a time zone"

    def index(self, ticks: np.ndarray) -> pd.DatetimeIndex:
        index = pd.DatetimeIndex(ticks.view(self.dtype))
        return index if self.zone is None else index.tz_localize("UTC").tz_convert(self.zone)
