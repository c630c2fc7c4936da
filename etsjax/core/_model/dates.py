"""What the dates of a series' rows say: where each lies in the year and the month."""

from dataclasses import field
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Num, Shaped

from etsjax.core._model.arrays import Record, RowInts, Rows

_MEAN_MONTH = 365.25 / 12


class Calendar(Record):
    """The dates of a series' rows and then of its future steps. `etsjax.calendar` makes one."""

    # On the local clock, so one is skipped or repeated where the clocks change.
    steps: Int[Array | np.ndarray, "steps"]
    days: Num[Array | np.ndarray, "steps"]  # since 1970-01-01
    # The days of each holiday that fall in the step.
    holidays: Num[Array | np.ndarray, "steps names"] | None = None
    # Whether nothing is ever sold at that time of the week.
    closed: Shaped[Array | np.ndarray, "steps"] | None = None
    periods: tuple[int, ...] = field(default=(), metadata={"static": True})  # the day, the week
    days_per_step: float = field(default=1.0, metadata={"static": True})


class Places(NamedTuple):
    year: RowInts
    day_of_year: RowInts  # from 1 March, so that a leap day comes last and moves no other
    month: RowInts  # since the year 0
    day_of_month: RowInts  # from 0
    days_left: RowInts  # in the month


def places_of(days: Rows) -> Places:
    """The Gregorian calendar repeats every 400 years, and its months from March every 153 days."""
    era, day = jnp.divmod(jnp.nan_to_num(days).astype(jnp.int32) + 719_468, 146_097)
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    of_year = day - (365 * year + year // 4 - year // 100)
    month, year = (5 * of_year + 2) // 153, year + 400 * era
    leap = ((year + 1) % 4 == 0) & (((year + 1) % 100 != 0) | ((year + 1) % 400 == 0))
    first, stop = (153 * month + 2) // 5, jnp.minimum((153 * month + 155) // 5, 365 + leap)
    return Places(year, of_year, 12 * year + month, of_year - first, stop - 1 - of_year)


def months_in(days_per_step: float | None) -> int:
    """The calendar months in a step, or 0 if it is not made of months."""
    months = (days_per_step or 0) / _MEAN_MONTH
    return round(months) if abs(months - round(months)) < 1e-9 else 0


def holiday_sides(days_per_step: float) -> tuple[str, ...]:
    """What follows a holiday's name, for each of the columns that it has."""
    if months_in(days_per_step):
        return ("",)
    if days_per_step >= 2:  # a week's date may be its last day or its first, so both are tried
        return ", before the date", ", after the date"
    return "", ", the day before", ", the day after", ", more when observed"
