"""Times that are written in parts: a year and a month, or a day and a time of day."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from etsjax._tables.ids import distinct_rows
from etsjax.cli._files import days, times
from etsjax.cli._files.layout import ID_NAMES, Layout, key
from etsjax.cli._files.sheet import Coded, Sheet

# A column of numbers is a part only if it has such a header, and no number above the largest.
_NUMBERED = {
    "quarter": ("quarter|qtr|quartal|trimestre", 4),
    "month": ("month|monat|mois|mes", 12),
    "week": ("week|wk", 53),
    "day": ("day", 31),
    "hour": ("hour|hr|hourending", 25),
    "minute": ("minute", 59),
}
_YEAR = re.compile(r".*year|yr|jahr|année|año")
_PAST_MIDNIGHT = re.compile(r"[ T_](?!0?0:00(:00)?$)\d\d?(:\d\d| ?[AaPp][Mm])")
# Each way to write a day in parts, from the finest, and the text that the parts then make.
_DAYS = {
    ("year", "month", "day"): "{}-{}-{}",
    ("year", "week"): "{}-W{}",
    ("year", "month"): "{}/{}/1",
    ("year", "quarter"): "{} Q{}",
}
_FISCAL = (
    "its years do not start in January, so the months' own years are unclear: write each time "
    "in one cell, such as 2024-04"
)

Parts = dict[str, int]  # the column of each part. A time that is whole is the part "time"


def find_parts(layout: Layout, named: Sequence[int], taken: Sequence[int]) -> Parts:
    """The columns that make up the times, and those that only repeat a part of them."""
    if len(named) > 1:
        return _named_parts(layout, named)
    free = [n for n, x in enumerate(layout.names) if n not in taken and key(x) not in ID_NAMES]
    found = {part: n for n in reversed(free) if (part := _part(layout, n))}
    whole = named[0] if named else layout.find("ds")
    if whole is None and ("date" in layout.kinds or not _day_form(found)):
        dated = [n for n in free if key(layout.names[n]) == "date"]  # such as 20240131
        timed = dated and {"clock", "hour"} & {*found}
        if (whole := dated[0] if timed else layout.time_column(taken)) is None:
            return {}
    if whole is not None and _are_years(layout, whole):
        found["year"] = whole
    if (form := _day_form(found)) and whole in (None, *found.values()):
        finer = () if "day" in form else ("day", "hour", "minute", "clock")
        return {part: n for part, n in found.items() if part not in finer}
    assert whole is not None
    is_day = layout.kinds[whole] == "date" or key(layout.names[whole]) == "date"
    if not is_day or any(_PAST_MIDNIGHT.search(cell) for cell in _cells(layout, whole)):
        return {"time": whole}
    clock = ["clock"] if "clock" in found else ["hour", "minute"] if "hour" in found else []
    return {"time": whole} | {p: found[p] for p in clock if found.get(p, whole) != whole}


def _named_parts(layout: Layout, named: Sequence[int]) -> Parts:
    """Where neither header nor cells tell, the columns run from the year down."""
    order = ["year", "month", "day"] if _are_years(layout, named[0]) else ["time"]
    order += ["hour", "minute"]
    parts = {_part(layout, n) or usual: n for n, usual in zip(named, order, strict=False)}
    if len(parts) < len(named) or not ("time" in parts or _day_form(parts)):
        raise ValueError("repeat --time-col only for year, month, day, hour and minute, in order")
    return parts


def _day_form(parts: Parts) -> tuple[str, ...]:
    return next((form for form in _DAYS if {*form} <= {*parts}), ())


def _cells(layout: Layout, column: int) -> list[str]:
    return [row[column] for row in layout.preview if row[column]]


def _share(cells: list[str], pattern: str) -> bool:
    """Whether most of the cells match."""
    return 2 * sum(bool(re.fullmatch(pattern, cell, re.I)) for cell in cells) > len(cells)


def _are_years(layout: Layout, column: int) -> bool:
    return _share(_cells(layout, column), r"(1[89]|2[01])\d\d(\.0)?")


def _part(layout: Layout, column: int) -> str | None:
    cells, name = _cells(layout, column), key(layout.names[column])
    if _share(cells, times.TIME_OF_DAY):
        return "clock"
    if any(re.fullmatch(r"[Qq]([5-9]|\d\d+)", cell) for cell in cells):  # codes, not quarters
        return None
    if _share(cells, days.QUARTER):
        return "quarter"
    if 2 * sum(days.first_month(cell) is not None for cell in cells) > len(cells):
        return "month"
    if _YEAR.fullmatch(name) and _are_years(layout, column):
        return "year"
    for part, (names, most) in _NUMBERED.items():
        if re.fullmatch(f"({names})(no|num|number|of(year|month|day))?", name):
            numbers = [int(text) for cell in cells if (text := _number(part, cell))]
            return part if 2 * len(numbers) > len(cells) and max(numbers) <= most else None
    return None


def day_texts(sheet: Sheet, parts: Parts) -> Coded:
    """A code for each row, and the text of its day, which is empty if it has no such parts."""
    if "time" in parts:
        return sheet.distinct(parts["time"])
    form = _day_form(parts)
    codes, cells = combinations([sheet.distinct(parts[part]) for part in form])
    numbers = [[_number(p, cell) for cell in column] for p, column in zip(form, cells, strict=True)]
    texts = [_DAYS[form].format(*row) if all(row) else "" for row in zip(*numbers, strict=True)]
    merged, distinct = pd.Index(texts, dtype=object).factorize()
    return merged[codes], distinct


def _number(part: str, cell: str) -> str:
    if part == "month" and (month := days.first_month(cell)):
        return str(month)
    match = re.fullmatch(r"(?:[mqw]|qtr|quarter|week)? ?(\d{1,4})(?:\.0)?", cell, re.I)
    return match[1] if match else ""


def clock_texts(layout: Layout, parts: Parts) -> Coded | None:
    if "clock" in parts:
        return layout.texts(parts["clock"])
    if "hour" not in parts:
        return None
    columns = [layout.texts(parts[part]) for part in ("hour", "minute") if part in parts]
    codes, cells = combinations(columns)
    return codes, cells[0] + ":" + (cells[1].str.zfill(2) if len(cells) > 1 else "00")


def combinations(columns: Sequence[Coded]) -> tuple[np.ndarray, list[pd.Index]]:
    """Of columns as codes and texts: a code for each distinct row, and each column's texts."""
    codes, distinct = distinct_rows([own for own, _ in columns])
    return codes, [texts[own] for own, (_, texts) in zip(distinct, columns, strict=True)]


def refuse_fiscal(stamps: pd.Index) -> None:
    """As in rows that run from April to March under one year, and on to April of the next."""
    assert isinstance(stamps, pd.DatetimeIndex)
    years, months = np.diff(stamps.year), np.diff(stamps.month)
    for sign in (1, -1):
        turns = sign * months[years == sign]
        if len(turns) and (turns == 1).all() and (sign * months[years == 0] == -11).any():
            raise ValueError(_FISCAL)


def months_named(labels: Sequence[str] | pd.Index) -> list[int] | None:
    """The month in which each starts, if the labels are three or more months or quarters."""
    months = [days.first_month(str(label)) or 0 for label in labels[:13]]
    return months if len(months) >= 3 and all(months) else None


def month_columns(layout: Layout, free: Sequence[int], time: int, stamps: pd.Index) -> list[int]:
    """The columns of a grid that has a row for each year. Months come before quarters."""
    if isinstance(stamps, pd.DatetimeIndex):
        yearly = stamps.month.nunique() == stamps.day.nunique() == 1
    else:
        yearly = _are_years(layout, time) or bool(_YEAR.fullmatch(key(layout.names[time])))
    headers = [layout.names[n].lstrip("0") for n in free if layout.names[n]]
    if yearly and headers == [*map(str, range(1, 13))]:
        message = "the columns 1 to 12 are read as twelve yearly series"
        warnings.warn(f"{message}: if they are months, head them Jan to Dec", stacklevel=2)
    named = [n for n in free if days.first_month(layout.names[n])]
    months = [n for n in named if key(layout.names[n])[0] != "q"]
    columns = months or ([] if "q5" in map(key, layout.names) else named)
    return columns if yearly and len(columns) >= 3 else []


def unfold(
    years: pd.Index, months: Sequence[int], numbers: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, pd.Index, np.ndarray]:
    """A grid of years by months as a column: each value's row, its time, and the values.

    `owners` gives each row's series. The blanks before and after a series only fill the grid.
    """
    years = years.year if isinstance(years, pd.DatetimeIndex) else years
    if years.min() < 1000 or years.max() > 9999:
        raise ValueError("its months need years of four digits, such as 2024")
    steps = np.diff(months)
    if (steps < 0).sum() == 1 and len({*(steps % 12)}) == 1:
        raise ValueError(_FISCAL)
    rows = np.repeat(np.arange(len(years)), len(months))
    points = pd.Series((12 * (np.asarray(years, np.int64)[:, None] - 1970) + months - 1).ravel())
    known = points.where(~np.isnan(numbers.ravel())).groupby(owners[rows])
    kept = ~np.asarray((points < known.transform("min")) | (points > known.transform("max")))
    stamps = np.asarray(points)[kept].astype("datetime64[M]").astype("datetime64[us]")
    return rows[kept], pd.DatetimeIndex(stamps), numbers.reshape(-1, 1)[kept]
