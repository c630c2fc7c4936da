"""Text as times. A column has few distinct days and few times of day, so each is read once."""

import datetime
import re
from functools import partial

import numpy as np
import pandas as pd

from etsjax._batch.panel import SeriesError, refuse_rows
from etsjax._tables.times import once_each
from etsjax.cli._files import days

FORMATS = (*days.ORDERS, "excel", "unix", "integer")

TIME_OF_DAY = r"\d\d?(?::\d\d.*| ?[AaPp][Mm])"

_NUMBER = r"[-+]?[0-9]{1,18}(?:[.,][0-9]+)?"
_STAMP = re.compile(rf"(?s)^(.*?)(?:(?:[T_]|,? +)({TIME_OF_DAY}))?$")
_CLOCK = re.compile(
    r"(\d+)(?::([0-5]\d))?(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)? ?"
    r"(z|utc|gmt|(?:utc|gmt)?([-+])([01]\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_SECOND = 10**6
# Where plain integers are more likely to be dates: 1954 to 2064, and 2001 to 2065.
_COUNTS = {
    "excel": (20_000, 60_000, "a spreadsheet's serial date"),
    "unix": (10**9, 3 * 10**9, "seconds since 1970"),
}


def looks_like_date(text: str) -> bool:
    match = _STAMP.match(text) if len(text) < 64 else None
    return match is not None and bool(days.readings(match[1]))


def looks_like_count(text: str) -> bool:
    return bool(re.fullmatch(_NUMBER, text))


def read_times(
    texts: pd.Index, form: str | None, steady: bool = True
) -> tuple[pd.Index, str | None]:
    """Distinct texts as timestamps or integers, and the format to read a sister file with.

    A `SeriesError` gives the place of a text that is at fault.
    """
    if form is not None and "%" in form:
        return _by_pattern(texts, form), form
    if _are_split_years(texts) and (form == "integer" or len(texts) > 1):
        return pd.Index(texts.str[:4].astype(np.int64)), form
    if looks_like_count(texts[0]) or form not in (None, *days.ORDERS):
        return _from_counts(texts, form), form
    times, order = _from_stamps(texts, form, steady)
    return times, form or order


def _by_pattern(texts: pd.Index, pattern: str) -> pd.Index:
    form = pattern.replace("%Y", "%G") if "%V" in pattern else pattern
    if re.search("%[UVW]", form) and not re.search("%[aAuw]", form):  # a week is its first day
        texts, form = texts + (" 0" if "%U" in form else " 1"), form + " %w"
    times = pd.to_datetime(texts, format=form, errors="coerce", utc="%z" in form)
    refuse_rows(times.isna(), f"does not match --date-format {pattern!r}")
    return times


def _from_counts(texts: pd.Index, form: str | None) -> pd.Index:
    numeric = np.asarray(texts.str.fullmatch(_NUMBER))
    why = f"as {texts[0]!r} is" if numeric[0] else f"which --date-format {form} needs"
    refuse_rows(~numeric, f"is not a number, {why}")
    numbers = np.asarray(pd.to_numeric(texts.str.replace(",", ".")))
    if form in _COUNTS:
        seconds = np.round((numbers - 25_569.0) * 86_400) if form == "excel" else numbers
        refuse_rows(np.abs(seconds) > 2e11, f"is too large for --date-format {form}")
        return pd.DatetimeIndex(np.round(seconds * 1e6).astype(np.int64).view("datetime64[us]"))
    low, high = numbers.min(), numbers.max()
    for name, (least, most, meaning) in _COUNTS.items():
        if form != "integer" and least <= low and high < most:
            advice = f"pass --date-format {name} if so, or --date-format integer"
            raise SeriesError(0, f"may be {meaning}: {advice}")
    refuse_rows(numbers % 1 != 0, "is neither a date nor a whole number")
    numbers = numbers.astype(np.int64)
    for scale, pattern in ((100, "%Y%m"), (10_000, "%Y%m%d")):
        if form != "integer" and 1800 * scale < low and high < 2200 * scale:
            times = pd.to_datetime(numbers.astype(str), format=pattern, errors="coerce")
            advice = "pass --date-format integer, or a pattern, such as '%G%V' for ISO weeks"
            refuse_rows(times.isna(), f"is not a date like {pattern}: {advice}")
            return times
    return pd.Index(numbers)


def _are_split_years(texts: pd.Index) -> bool:
    """Financial years such as 2010-11 and 2011-12, which are not months."""
    matches = (re.fullmatch(r"(\d{4})[-/](\d\d|\d{4})", text) for text in texts)
    return all(m and (int(m[2]) - int(m[1])) % 100 == 1 for m in matches)


def _from_stamps(texts: pd.Index, order: str | None, steady: bool) -> tuple[pd.Index, str | None]:
    parts = pd.Series(texts).str.extract(_STAMP).fillna("")
    read_days = partial(days.read_days, order=order, steady=steady)
    day_codes, (dates, order) = once_each(parts[0], read_days)
    clock_codes, (clocks, offsets) = once_each(parts[1], _read_clocks)
    local = dates[day_codes] + clocks[clock_codes].astype("timedelta64[us]")
    zoned = ~np.isnan(offsets)
    if not zoned.any():
        return pd.DatetimeIndex(local), order
    refuse_rows(~zoned[clock_codes], "has no UTC offset, but others do")
    utc = pd.DatetimeIndex(local - offsets[clock_codes].astype("timedelta64[s]"), tz="UTC")
    if np.ptp(offsets) == 0:
        return utc.tz_convert(datetime.timezone(datetime.timedelta(seconds=offsets[0]))), order
    # Days across a clock change are regular on the wall, and hours are regular in UTC.
    return pd.DatetimeIndex(local) if np.ptp(clocks) == 0 else utc, order


def _read_clocks(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Microseconds since midnight, and UTC offsets in seconds, which are NaN if not written."""
    clocks, offsets = np.zeros(len(texts), dtype=np.int64), np.full(len(texts), np.nan)
    for row, text in enumerate(texts):
        match = _CLOCK.fullmatch(text or "0")
        if match is None or int(match[1]) > (12 if match[4] else 24):
            raise SeriesError(row, "has no valid time of day: mend it, or pass --date-format")
        hour, minute, second, half, zone, sign, hours, minutes = match.groups("0")
        whole = int(hour) if half == "0" else int(hour) % 12 + 12 * (half.lower() == "pm")
        seconds = 3600 * whole + 60 * int(minute) + float(second.replace(",", "."))
        clocks[row] = round(seconds * _SECOND)
        if zone != "0":
            offsets[row] = (-60 if sign == "-" else 60) * (60 * int(hours) + int(minutes))
    return clocks, offsets


def has_repeats(times: pd.Index, zone: str | None) -> bool:
    """Apart from those of the hour in which the clocks go back."""
    if zone is not None and isinstance(times, pd.DatetimeIndex) and times.tz is None:
        times = times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").dropna()
    return times.has_duplicates


def in_zone(times: pd.Index, zone: str, owners: np.ndarray) -> pd.Index:
    """`owners` gives each row's series, whose order tells the two passes of a repeated hour."""
    if not isinstance(times, pd.DatetimeIndex):
        raise SeriesError(0, "is not a date, so --time-zone does not apply")
    if times.tz is not None:
        return times.tz_convert(zone)
    first, second = (
        times.tz_localize(zone, ambiguous=np.full(len(times), summer), nonexistent="NaT")
        for summer in (True, False)
    )
    cause = f"is skipped by a clock change in {zone}: mend it, or leave --time-zone out"
    refuse_rows(first.isna(), cause)
    twice = first != second
    if not twice.any():
        return first
    for order in (slice(None), slice(None, None, -1)):  # the oldest row first, or the newest
        wall, series = pd.Series(times.asi8[order]), owners[order]
        latest = wall.groupby(series).cummax().groupby(series).shift(fill_value=wall.min() - 1)
        zoned = first.where(~np.asarray(wall <= latest)[order], second)
        if not (pd.Series(zoned.asi8[order]).groupby(series).diff() < 0).any():
            return zoned
    cause = f"comes twice in {zone}: put the rows in order of time, or give them UTC offsets"
    raise SeriesError(int(twice.argmax()), cause)
