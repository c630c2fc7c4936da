"""The step between a table's rows, and the season and horizons that follow from it."""

import re
from dataclasses import dataclass
from fractions import Fraction

import pandas as pd

from etsjax._tables.calendar.clock import DAY
from etsjax._tables.limits import whole_number
from etsjax.core._model.names import MAX_PERIOD

# Months and days follow the clock on the wall; "time" is nanoseconds; "index" is integers.
UNITS = ("index", "time", "day", "business", "month")
_NANOSECONDS = {
    "index": 1,
    "time": 1,
    "day": DAY,
    "business": DAY * 7 // 5,
    "month": DAY * 487 // 16,
}
# Each word's unit and count, and the pattern of pandas' codes for it.
_WORDS = {
    "year": ("month", 12, "B?Y[SE]"),
    "quarter": ("month", 3, "B?Q[SE]"),
    "month": ("month", 1, "B?M[SE]"),
    "week": ("day", 7, "W"),
    "day": ("day", 1, "D"),
    "business day": ("business", 1, "B"),
    "hour": ("time", 3600 * 10**9, "h"),
    "minute": ("time", 60 * 10**9, "min"),
    "second": ("time", 10**9, "s"),
    "millisecond": ("time", 10**6, "ms"),
    "microsecond": ("time", 10**3, "us"),
    "nanosecond": ("time", 1, "ns"),
}


@dataclass(frozen=True)
class Frequency:
    unit: str
    count: int

    def __str__(self) -> str:
        for word, (unit, size, _) in _WORDS.items():
            if unit == self.unit and self.count % size == 0:
                return f"{self.count // size} {word}{'s' if self.count > size else ''}"
        return str(self.count)

    @property
    def duration(self) -> int:
        """On average, in nanoseconds."""
        return self.count * _NANOSECONDS[self.unit]

    @property
    def period(self) -> int:
        """The steps in the usual season: a day of hours, a week of days, a year of the rest."""
        if self.unit == "index":
            return 1
        if self.unit == "month":
            cycle = Fraction(12, self.count)
        else:
            days = 1 if self.duration < DAY else 7 if self.duration < 7 * DAY else 364
            cycle = Fraction(days * DAY, self.duration)
        return int(cycle) if cycle.denominator == 1 and cycle <= MAX_PERIOD else 1

    def steps_in(self, text: str, name: str) -> int:
        """The steps in a span such as "3 years"."""
        span = parse_span(text, name)
        if self.unit == "index":
            raise ValueError(f"{name} is {text!r}, but the data has no dates: give it in steps")
        steps = Fraction(span.duration, self.duration)
        if span.unit == "month" != self.unit:  # months hold no exact number of days or weeks
            return Fraction(span.count * 365 * DAY, 12) // self.duration
        if steps.denominator != 1:
            raise ValueError(f"{name} is {text!r}, which is not a whole number of steps of {self}")
        return int(steps)


def nearest_step(nanoseconds: float) -> Frequency:
    """A whole number of the largest unit that comes within 2% of this span."""
    units = (Frequency(unit, size) for unit, size, _ in _WORDS.values() if unit != "business")
    steps = (Frequency(u.unit, u.count * round(nanoseconds / u.duration)) for u in units)
    near = (step for step in steps if abs(step.duration / nanoseconds - 1) < 0.02)
    return next(near, Frequency("time", 1))


def parse_span(text: str, name: str) -> Frequency:
    span = _from_words(text)
    if span is None or span.count == 0:
        raise ValueError(f"{name} must be a number of steps or like '3 years', not {text!r}")
    return span


def parse_frequency(freq: object) -> Frequency:
    """The `freq` keyword: words, a pandas frequency, or the step between integer times."""
    if isinstance(freq, Frequency):
        return freq
    if not isinstance(freq, str | pd.offsets.BaseOffset):
        return Frequency("index", whole_number(freq, "freq", most=2**62))
    frequency = (isinstance(freq, str) and _from_words(freq)) or from_pandas(freq)
    if frequency is None or not 0 < frequency.duration < 2**63:
        raise ValueError(
            f"unknown freq {freq!r}: use words such as 'month', '2 weeks' or 'business day', "
            "or a pandas frequency such as 'MS', 'W' or '15min'"
        )
    return frequency


def from_pandas(freq: object) -> Frequency | None:
    try:
        offset = pd.tseries.frequencies.to_offset(freq)
        code = offset.rule_code.split("-")[0]
    except (ValueError, NotImplementedError, OverflowError):
        return None
    words = [word for word, (*_, pattern) in _WORDS.items() if re.fullmatch(pattern, code)]
    return _from_words(f"{offset.n} {words[0]}") if words else None


def _from_words(text: str) -> Frequency | None:
    match = re.fullmatch(r"(\d{0,18}) *([a-z ]+?)s?", text.strip().lower())
    if match is None or match[2] not in _WORDS:
        return None
    unit, size, _ = _WORDS[match[2]]
    return Frequency(unit, int(match[1] or 1) * size)
