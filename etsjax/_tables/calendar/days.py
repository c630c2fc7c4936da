"""Arithmetic on days and months, both counted from January 1970.

A monthly series keeps to one *anchor*: a day of the month (the last, in a month that is too
short), or the first or last business day. A set of anchors is a bit mask, so that the anchors
which suit a series are the bitwise and of those which suit its rows.
"""

from collections.abc import Callable

import numpy as np

# In rising order of preference: 30 April alone is taken for a month's end. Day d is bit d + 1.
_FIRST_BUSINESS_DAY, _LAST_BUSINESS_DAY = 0, 1
ANY_ANCHOR = (1 << 33) - 1
# Every date has all of these higher bits, and a series keeps in them the day that stands in for
# an anchor if its rows share none.
_STAND_IN = 40
ANY_DAY = 31 << _STAND_IN


def weekday(days: np.ndarray) -> np.ndarray:
    """Monday is 0."""
    return (days + 3) % 7


def on_weekend(days: np.ndarray) -> np.ndarray:
    return _tabulated(lambda days: weekday(days) > 4, days)


def to_business_days(days: np.ndarray) -> np.ndarray:
    return (days + 3) // 7 * 5 + weekday(days)


def from_business_days(business_days: np.ndarray) -> np.ndarray:
    return business_days // 5 * 7 + business_days % 5 - 3


def to_months(days: np.ndarray) -> np.ndarray:
    return _tabulated(lambda days: _cast(days, "D", "M"), days)


def from_months(months: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The day in each month of the most preferred of its anchors."""
    first, last = month_bounds(months)
    shared = anchors & ANY_ANCHOR
    bit = np.where(shared, np.frexp(shared)[1] - 1, (anchors >> _STAND_IN) + 1)
    days = np.minimum(first + bit - 2, last)
    if (bit <= _LAST_BUSINESS_DAY).any():
        days = np.where(bit == _FIRST_BUSINESS_DAY, _roll_forward(first), days)
        days = np.where(bit == _LAST_BUSINESS_DAY, _roll_back(last), days)
    return days


def add_months(days: np.ndarray, count: int, *, business: bool) -> np.ndarray:
    """A month's last day, or its last business day, stays the last."""
    months = to_months(days)
    (first, last), (new_first, new_last) = month_bounds(months), month_bounds(months + count)
    at_end = days == (_roll_back(last) if business else last)
    moved = np.where(at_end, new_last, np.minimum(new_first + days - first, new_last))
    return _roll_back(moved) if business else moved


def stand_ins(days: np.ndarray) -> np.ndarray:
    """For series that start on these days: the same day, or the month's last if it is near."""
    day = days - month_bounds(to_months(days))[0] + 1
    return np.where(day > 25, 31, day) << _STAND_IN


def anchors_of(days: np.ndarray) -> np.ndarray:
    return _tabulated(_anchors_of, days)


def _anchors_of(days: np.ndarray) -> np.ndarray:
    first, last = month_bounds(to_months(days))
    own = 1 << (days - first + 2)
    anchors = np.where(days == last, ANY_ANCHOR + 1 - own, own)
    anchors |= (days == _roll_forward(first)) << _FIRST_BUSINESS_DAY
    return anchors | (days == _roll_back(last)) << _LAST_BUSINESS_DAY


def month_bounds(months: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first = _tabulated(lambda months: _cast(months, "M", "D"), months)
    return first, _tabulated(lambda months: _cast(months + 1, "M", "D") - 1, months)


def _roll_forward(days: np.ndarray) -> np.ndarray:
    return days + np.where(weekday(days) > 4, 7 - weekday(days), 0)


def _roll_back(days: np.ndarray) -> np.ndarray:
    return days - np.maximum(weekday(days) - 4, 0)


def _cast(values: np.ndarray, source: str, target: str) -> np.ndarray:
    return values.view(f"datetime64[{source}]").astype(f"datetime64[{target}]").view(np.int64)


def _tabulated(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """Calendar arithmetic is slow and a panel repeats its dates, so do each one once."""
    if len(values) == 0 or (high := values.max()) - (low := values.min()) >= len(values):
        return function(values)
    return function(np.arange(low, high + 1))[values - low]
