"""Limits on size, far above real use, and the checks of plain arguments."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_HORIZON = 100_000
MAX_ABSENT_IN_SERIES = 1_000_000  # absent dates, each of which becomes a missing value
MAX_ABSENT_IN_TABLE = 50_000_000  # or ABSENT_PER_ROW for each row, if that is more
ABSENT_PER_ROW = 10
MAX_CELLS = 1_000_000_000  # numbers in one result

Levels = float | Iterable[float] | None


def whole_number(value: Any, name: str, *, least: int = 1, most: int = MAX_CELLS) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 != 0:
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    number = int(value) if isinstance(value, Integral) else int(float(value))
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if number > most:
        raise ValueError(f"{name} is {number:,}, past the limit of {most:,}")
    return number


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_cells(cells: int, what: str) -> None:
    if cells > MAX_CELLS:
        raise ValueError(f"{what} would hold {cells:,} values, past the limit of {MAX_CELLS:,}")


def probabilities(q: object) -> list[float]:
    values = one_or_several(q)
    if not values or not all(isinstance(p, Real) and 0 < float(p) < 1 for p in values):
        raise ValueError(f"a quantile is a probability between 0 and 1, such as 0.9, not {q!r}")
    return [float(p) for p in values]


def percentage(value: object) -> float:
    if not isinstance(value, Real) or not 1 < float(value) < 100:
        raise ValueError(f"a level is a percentage between 1 and 100, such as 95, not {value!r}")
    return float(value)


def tails(level: object) -> tuple[float, float]:
    """The probabilities at the ends of the central interval that holds `level` percent."""
    share = percentage(level)
    return (100 - share) / 200, (100 + share) / 200


def percentages(level: Levels) -> list[float]:
    return [] if level is None else list(dict.fromkeys(map(percentage, one_or_several(level))))


def one_or_several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,)
