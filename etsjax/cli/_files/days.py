"""The ways that people write a day, a week, a month or a quarter."""

import datetime
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from etsjax._batch.panel import SeriesError, refuse_rows

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_MONTHS = ["january", "february", "march", "april", "may", "june", "july"]
_MONTHS += ["august", "september", "october", "november", "december"]
_MONTH_OF = {name[:size]: n for n, name in enumerate(_MONTHS, 1) for size in (3, 9)} | {"sept": 9}
QUARTER = r"(?:q|qtr|quarter) ?([1-4])"
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* *")
_PARTS = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d{4}|\d\d)",
    "M": r"(?P<month>\d\d?)",
    "N": f"(?P<name>{'|'.join(_MONTH_OF)})",
    "D": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "Q": r"q(?P<quarter>[1-4])",
    "W": r"w(?P<week>\d\d?)",
    "-": r"[-/., ]+",
    "/": r"[-/ ]",  # no point, because 2024.1 is a number
    "~": r"[-/.,' ]*",
}
# Each form, and the order that it is a reading of where the text does not show one.
_FORMS = [
    (re.compile("".join(_PARTS.get(part, part) for part in form) + r"\.?"), order)
    for form, order in [
        *[(form, None) for form in ("Y-M-D", "Y/M", "M/Y", "Y~mM", "Y~Q", "Q~y", "Y~W", "W-Y")],
        *[(form, None) for form in ("N~y", "Y~N", "D~N~y", "N~D-y", "Y~N~D", "Y年M月(?:D日)?")],
        ("D-M-y", "dmy"),
        ("M-D-y", "mdy"),
        ("y-M-D", "ymd"),
    ]
]
_LEAST_FILLED = 0.5  # of a calendar's dates, for it to count as regular
_YEARS_AHEAD = 20  # how far past today a year of two digits may lie


class Day(NamedTuple):
    year: int  # below 100 if it was written with two digits
    month: int
    day: int


def first_month(text: str) -> int | None:
    """Of a month or a quarter that is named with no year, such as `Apr` or `Q2`."""
    text = text.lower().rstrip(".")
    if match := re.fullmatch(QUARTER, text):
        return 3 * int(match[1]) - 2
    return _MONTH_OF.get(text)


def readings(text: str) -> dict[str | None, Day]:
    """What a text may mean under each order, or under None if the order is plain."""
    text = _WEEKDAY.sub("", unicodedata.normalize("NFKC", text).lower())
    found: dict[str | None, Day] = {}
    for form, order in _FORMS:
        if match := form.fullmatch(text):
            found[order] = _day(match.groupdict())
            if order is None:
                break
    return found


def _day(parts: dict[str, str]) -> Day:
    year = int(parts["year"])
    if "week" in parts:
        try:
            return Day(*datetime.date.fromisocalendar(year, int(parts["week"]), 1).timetuple()[:3])
        except ValueError:
            return Day(year, 0, 0)
    if "quarter" in parts:
        return Day(year, 3 * int(parts["quarter"]) - 2, 1)
    month = _MONTH_OF[parts["name"]] if "name" in parts else int(parts["month"])
    return Day(year, month, int(parts.get("day") or 1))


def read_days(texts: list[str], order: str | None, steady: bool) -> tuple[np.ndarray, str | None]:
    """Distinct texts as `datetime64[D]`, and the order of their parts if it had to be chosen.

    The days of a history are `steady`: their spacing tells the order, as that of holidays cannot.
    """
    found = [readings(text) for text in texts]
    refuse_rows([not each for each in found], "is not a date: pass --date-format")
    _refuse_yearless(texts, found)
    if all(None in each for each in found):
        return _checked(_dates([each[None] for each in found]), ""), None
    unknown = Day(2000, 0, 0)
    orders = [order] if order else [o for o in ORDERS if any(o in each for each in found)]
    options = {o: _dates([each.get(None, each.get(o, unknown)) for each in found]) for o in orders}
    valid = {o: dates for o, dates in options.items() if not np.isnat(dates).any()}
    if not valid:
        nearest = min(options, key=lambda o: np.isnat(options[o]).sum())
        _checked(options[nearest], f" with the {ORDERS[nearest]}")
    first, *others = valid
    if all(np.array_equal(valid[first], valid[other]) for other in others):
        return valid[first], None if others else first
    regular = [o for o, dates in valid.items() if steady and _filled(dates) >= _LEAST_FILLED]
    if len(regular) == 1:
        return valid[regular[0]], regular[0]
    raise _ambiguity({o: valid[o] for o in regular or valid}, bool(regular))


def _ambiguity(options: dict[str, np.ndarray], regular: bool) -> SeriesError:
    dates = np.array(list(options.values()))
    row = int((dates != dates[0]).any(axis=0).argmax())
    choices = ", or ".join(
        f"--date-format {o} ({ORDERS[o]}) if it is {days[row]}" for o, days in options.items()
    )
    which = "more than one order gives" if regular else "no order gives"
    return SeriesError(row, f"is ambiguous, since {which} a regular calendar: pass {choices}")


def _checked(dates: np.ndarray, reading: str) -> np.ndarray:
    advice = "mend it, or pass a --date-format ('%G-%V' for weeks)"
    refuse_rows(np.isnat(dates), f"is not a valid date{reading}: {advice}")
    return dates


def _refuse_yearless(texts: list[str], found: list[dict[str | None, Day]]) -> None:
    """`Jan-24` is how a spreadsheet shows a month, but `Jan 24, Jan 25, …` are days."""
    if len(texts) > 1 and all(re.fullmatch(r"[A-Za-z]{3,}\W*\d\d", text) for text in texts):
        years, months, _ = np.array([each[None] for each in found]).T
        as_months = _filled(_dates([each[None] for each in found]))
        as_days = len(texts) / (np.ptp(31 * months + years) + 1)
        if years.min() >= 1 and years.max() <= 31 and as_days >= as_months:
            raise SeriesError(0, "may be a day with no year: write years, or pass --date-format")


def _dates(days: list[Day]) -> np.ndarray:
    """NaT for a day that does not exist."""
    year, month, day = np.array(days).T
    if (short := year < 100).any():
        year[short] = _with_century(year[short])
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    real = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    return np.where(real, dates, np.datetime64("NaT", "D"))


def _with_century(years: np.ndarray) -> np.ndarray:
    """Keep the years together, where a fixed pivot would cut 1960 to 1980 in two."""
    seen = np.unique(years)
    last = seen[np.diff(seen, append=seen[0] + 100).argmax()]
    latest = datetime.date.today().year + _YEARS_AHEAD
    return latest - (latest - last) % 100 - (last - years) % 100


def _filled(dates: np.ndarray) -> float:
    """The share that these dates fill of the coarsest calendar that holds them."""
    dates = np.unique(dates)
    months = dates.astype("datetime64[M]")
    following = (dates + np.timedelta64(1, "D")).astype(months.dtype)
    monthly = np.ptp((dates - months).astype(int)) == 0 or (following != months).all()
    steps = np.diff((months if monthly else dates).astype(np.int64))
    return len(dates) / (steps.sum() / np.gcd.reduce(steps) + 1) if len(steps) else 1.0
