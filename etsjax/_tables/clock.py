"""Time columns of every type as int64 ticks, and back."""

import datetime
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from etsjax._panel import SeriesError
from etsjax._tables import frames
from etsjax._tables.frames import Column

DAY = 86_400 * 10**9  # in nanoseconds
HOUR = DAY // 24
_NANOSECONDS = {"D": DAY, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UTC_OFFSET = r"[T ]\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"


@dataclass(frozen=True)
class Clock:
    """The type of a time column. Ticks count from 1970, in UTC where there is a zone."""

    dtype: str  # NumPy's name for an integer or datetime64 type; "datetime64[D]" is dates
    zone: str | None = None
    periods: str | None = None  # the frequency of pandas Periods, whose ticks are their starts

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
        if (lost := converted.astype(source.dtype).view(np.int64) != ticks).any():
            row = int(lost.argmax())
            raise SeriesError(row, f"{source.text(ticks[row])} is not on the fit's calendar")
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
            narrow = ticks.astype(self.dtype)
            return narrow if np.array_equal(narrow, ticks) else ticks
        if library == "polars":
            import polars as pl

            column = pl.Series(ticks.view(self.dtype))
            if self.zone is None:
                return column
            return column.dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone)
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


def read_times(column: Column) -> tuple[np.ndarray, Clock]:
    """A time column as ticks. A `SeriesError` gives the row of a value that is not a time."""
    if (row := frames.first_null(column)) is not None:
        raise SeriesError(row, "a row has no date")
    dtype = column.dtype
    if isinstance(column, pd.Series):
        if isinstance(dtype, pd.DatetimeTZDtype) or (
            isinstance(dtype, np.dtype) and dtype.kind in "iuM"
        ):
            return _from_index(pd.Index(column, copy=False))
    elif dtype.is_integer() or dtype.base_type().__name__ in ("Date", "Datetime"):
        return _from_array(column.to_numpy(), getattr(dtype, "time_zone", None))
    # Text and objects are slow to read, and a panel has few distinct ones.
    if isinstance(column, pd.Series):
        codes, distinct = column.factorize()
    else:
        codes, distinct = frames.factorize(column)
    try:
        ticks, clock = _from_objects(pd.Index(distinct.to_list()))
    except SeriesError as error:
        raise SeriesError(int((codes == error.row).argmax()), error.cause) from None
    if not isinstance(column, pd.Series) and clock.dated:
        ticks, clock = _for_polars(ticks, clock)
    return ticks[codes], clock


def _from_array(values: np.ndarray, zone: str | None = None) -> tuple[np.ndarray, Clock]:
    ticks = values.view(np.int64) if values.dtype.kind == "M" else np.asarray(values, np.int64)
    return ticks, Clock(str(values.dtype), zone)


def _from_index(index: pd.Index) -> tuple[np.ndarray, Clock]:
    zone = getattr(index, "tz", None)
    if zone is None:
        return _from_array(index.to_numpy())
    return _from_array(index.tz_convert(None).to_numpy(), _zone_name(zone))


def _zone_name(zone: datetime.tzinfo) -> str:
    """The name that pandas reads back as the same zone."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo, pytz
        return name
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    return re.sub(r"^tzfile\('(?:.*zoneinfo/)?(.*)'\)$", r"\1", str(zone))  # dateutil


def _from_objects(index: pd.Index) -> tuple[np.ndarray, Clock]:
    kind = index.inferred_type
    if kind in ("integer", "datetime64") and index.dtype != object:
        return _from_index(index)
    if kind == "period" and isinstance(index, pd.PeriodIndex):
        ticks, clock = _from_index(index.to_timestamp())
        return ticks, replace(clock, periods=index.freqstr)
    if kind == "date" and not any(hasattr(value, "hour") for value in index):
        return _from_array(index.to_numpy().astype("datetime64[D]"))
    if kind == "string":
        return _from_index(_parse_iso(index))
    row = 0
    if kind == "floating":
        whole = (index == np.floor(index)) & (np.abs(index) < 2**53)
        if whole.all():
            return _from_array(index.to_numpy().astype(np.int64))
        row = int(whole.argmin())
    value = index[row : row + 1].to_list()[0]
    raise SeriesError(
        row, f"times must be dates, periods or integers, all of one type, but one is {value!r}"
    )


def _parse_iso(text: pd.Index) -> pd.DatetimeIndex:
    text = text.str.strip()
    aware = np.asarray(text.str.contains(_UTC_OFFSET), dtype=bool)
    stamps = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=bool(aware.any()))
    if (failed := stamps.isna() | (aware != aware[0])).any():
        row = int(failed.argmax())
        raise SeriesError(
            row,
            f"{text[row]!r} is not an ISO date like the others (such as 2024-01-31): "
            "convert the column to dates first",
        )
    if aware.any() and text.str[-6:].nunique() == 1:  # month starts stay so in their own offset
        return stamps.tz_convert(pd.Timestamp(text[0]).tz)
    return stamps


def _for_polars(ticks: np.ndarray, clock: Clock) -> tuple[np.ndarray, Clock]:
    """Parsed text in the types that Polars itself would read it as."""
    if clock.zone not in (None, "UTC"):  # Polars has no fixed offsets, but whole hours have names
        hours = pd.Timestamp(0, tz=clock.zone).utcoffset() / pd.Timedelta(hours=1)
        clock = replace(clock, zone=f"Etc/GMT{-int(hours):+d}" if hours % 1 == 0 else "UTC")
    dates = clock.zone is None and not (ticks % (DAY // clock.tick)).any()
    stamps = ticks.view(clock.dtype).astype("datetime64[D]" if dates else "datetime64[us]")
    return _from_array(stamps, clock.zone)
