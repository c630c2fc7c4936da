"""Where a table starts among a file's first rows, and what each of its columns holds."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from etsjax.cli._files.numbers import MISSING, Cells, looks_like_number
from etsjax.cli._files.sheet import Coded, NoRows, Sheet
from etsjax.cli._files.times import TIME_OF_DAY, looks_like_count, looks_like_date

_PREVIEW_ROWS = 200
_PREVIEW_CELLS = 200_000
TIME_NAMES = {"date", "time", "timestamp", "datetime", "year", "period", "t", "step", "index"}
TIME_NAMES |= {"quarter", "month", "week", "day", "hour", "yearweek", "yearmonth"}
ID_NAMES = {"uniqueid", "id", "series", "seriesid", "item", "itemid", "sku", "store", "storeid"}
ID_NAMES |= {"product"}
_YEAR = re.compile(r"(1[89]|20)\d\d")
_VALUES = ("date", "number")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")


def key(name: str) -> str:
    """What is left of a column's name without its case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Layout:
    sheet: Sheet
    names: list[str]  # empty text where a column has none
    kinds: list[str]  # "date", "number", "text" or "blank", by most of the column's first cells
    rows: np.ndarray  # of the sheet: those below the header, or once they are known, those of data
    preview: list[list[str]]  # the first rows below the header
    across: list[int]  # the columns whose headers are times, if each row is a series

    def find(self, name: str) -> int | None:
        found = [n for n, each in enumerate(self.names) if each == name]
        found = found or [n for n, each in enumerate(self.names) if key(each) == key(name)]
        if len(found) > 1:
            raise ValueError(f"it has {len(found)} columns named {name!r}")
        return found[0] if found else None

    def has(self, names: Collection[str]) -> bool:
        return bool(names) and all(self.find(name) is not None for name in names)

    def require(self, name: str) -> int:
        if (column := self.find(name)) is None:
            raise ValueError(f"it has no column {name!r}, only {self.listed()}")
        return column

    def at(self, kept: np.ndarray) -> "Layout":
        """With only the rows that are marked among all the sheet's."""
        return replace(self, rows=self.rows[kept[self.rows]])

    def texts(self, column: int) -> Coded:
        return self.sheet.texts(column, self.rows)

    def cells(self, columns: Sequence[int], across: bool = False) -> Cells:
        return Cells(self.sheet, self.rows, columns, [self.names[n] for n in columns], across)

    def quote(self, faulty: np.ndarray) -> str:
        """The first of its rows that is at fault."""
        return self.sheet.quote(self.rows[faulty.argmax()])

    def headed_by_times(self) -> list[int]:
        return [n for n, x in enumerate(self.names) if looks_like_date(x) or _YEAR.fullmatch(x)]

    def listed(self, columns: Sequence[int] | None = None) -> str:
        columns = range(len(self.names)) if columns is None else columns
        names = [self.names[column] for column in columns if self.names[column]]
        return ", ".join(repr(name[:60]) for name in names[:10]) + ", ..." * (len(names) > 10)

    def time_column(self, taken: Sequence[int]) -> int | None:
        """None if the file is a bare column of values."""
        if (column := self.find("ds")) is not None:
            return column
        free = [n for n, kind in enumerate(self.kinds) if kind != "blank" and n not in taken]
        dated = [n for n in free if self.kinds[n] == "date"]
        named = [n for n in dated or free if key(self.names[n]) in TIME_NAMES]
        if len(found := named or dated) > 1:
            raise ValueError(
                f"the times may be in {self.listed(found)}: choose with --time-col, "
                "once for each part"
            )
        if found:
            return found[0]
        if sum(kind != "blank" for kind in self.kinds) == 1:
            return None
        counting = [n for n in free if self.kinds[n] == "number"][:1]
        if counting and self._counts_up(counting[0]):
            return counting[0]
        raise ValueError(
            f"none of the columns {self.listed()} is plainly one of times: name it with "
            "--time-col, or pass --separator if they are wrongly split"
        )

    def _counts_up(self, column: int) -> bool:
        """As years and step numbers do, perhaps once for each series."""
        cells = [row[column] for row in self.preview if looks_like_count(row[column])]
        if len(cells) < 2 or not all(map(str.isdecimal, cells)):
            return False
        counts = sorted(set(map(int, cells)))
        rising = list(map(int, cells)) == counts
        span = counts[-1] - counts[0]
        years = counts[0] >= 1800 and counts[-1] <= 2200 and span < 2 * len(counts)
        return years or (rising and span == len(counts) - 1)


def find_layout(
    sheet: Sheet, wanted: Sequence[str], missing: Sequence[str], known: Sequence[str] = ()
) -> Layout:
    """`wanted` are names that the header may have, and `known` those of an earlier file's."""
    rows = sheet.rows(range(max(20, min(_PREVIEW_ROWS, _PREVIEW_CELLS // len(sheet.types)))))
    if not any(map(any, rows)):
        raise NoRows("it is empty")
    absent = {*MISSING, *(text.lower() for text in missing)}
    cells = [[_kind(cell, absent) for cell in row] for row in rows]
    header = None if sheet.names else _header_row(rows, cells, wanted, known)
    start = 0 if header is None else header + 1
    if not any(map(any, rows[start:])):
        # A failed export may leave one line too, but that is no header.
        foreign = known and {*map(key, wanted)}.isdisjoint(map(key, rows[start - 1]))
        raise (ValueError if foreign else NoRows)("it has no rows of data")
    kinds = [_commonest(column) for column in zip(*cells[start:], strict=True)]
    kinds = ["number" if sheet.is_numeric(n) else kind for n, kind in enumerate(kinds)]
    if sheet.names:
        names = [name.strip() for name in sheet.names]
    else:
        names = _invented_names(kinds) if header is None else rows[header]
    names = [unicodedata.normalize("NFC", name) for name in names]
    names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name in names]
    across = [] if "date" in kinds else _times_across(names)
    return Layout(sheet, names, kinds, np.arange(start, len(sheet)), rows[start:], across)


def _kind(cell: str, absent: set[str]) -> str:
    if cell.lower() in absent:
        return "blank"
    if not looks_like_count(cell) and looks_like_date(cell):
        return "date"
    return "number" if looks_like_number(cell) and not re.fullmatch(TIME_OF_DAY, cell) else "text"


def _commonest(kinds: Sequence[str]) -> str:
    counts = Counter(kind for kind in kinds if kind != "blank")
    return max(("date", "number", "text"), key=counts.__getitem__) if counts else "blank"


def _header_row(
    rows: list[list[str]], cells: list[list[str]], wanted: Sequence[str], known: Sequence[str]
) -> int | None:
    """The best of the rows above the data, which may also hold titles, notes and units."""
    named = [row for row, texts in enumerate(rows) if {*map(key, known)} <= {*map(key, texts)}]
    if known and named:  # a night has too few rows to judge by
        return max(named, key=lambda row: sum(map(bool, rows[row])))
    valued = [row for row, kinds in enumerate(cells) if sum(map(_VALUES.count, kinds)) > 1]
    if len(valued) > 1 and _times_across(rows[valued[0]]) and "date" not in cells[valued[1]]:
        return valued[0]
    usual = [_commonest(column) for column in zip(*cells[len(cells) // 2 :], strict=True)]
    dated = [n for n, kind in enumerate(usual) if kind == "date"]
    numeric = [n for n, kind in enumerate(usual) if kind == "number"]

    def is_data(row: int) -> bool:
        kinds = cells[row]
        if not dated:
            return any(kinds[n] == "number" for n in numeric) and kinds[numeric[0]] != "text"
        # A date with no value beside it may be a title, such as "March 2024".
        return _is_dated(kinds, dated) and (not numeric or "number" in [kinds[n] for n in numeric])

    def merit(row: int) -> tuple[int, ...]:
        words = {key(c) for c, kind in zip(rows[row], cells[row], strict=True) if kind == "text"}
        asked = len(words & {*map(key, wanted)})
        return asked, len(words) + bool(words & TIME_NAMES), len(set(rows[row]) - {""}), row

    first = next(filter(is_data, range(len(rows))), 1)
    above = [row for row in range(first) if any(rows[row]) and not _is_dated(cells[row], dated)]
    return max(above, key=merit, default=None)


def _is_dated(kinds: list[str], dated: list[int]) -> bool:
    return any(kinds[n] == "date" for n in dated)


def _times_across(names: list[str]) -> list[int]:
    """The columns headed by dates or by consecutive years, if there are three or more."""
    dates = [n for n, name in enumerate(names) if looks_like_date(name)]
    years = [n for n, name in enumerate(names) if _YEAR.fullmatch(name)]
    steps = {int(names[b]) - int(names[a]) for a, b in pairwise(years)}
    columns = dates if len(dates) >= 3 else years if steps in ({1}, {-1}) else []
    if not dates and key(names[0]) in ("month", "quarter"):  # a grid, which may have two years
        return columns
    return columns if len(columns) >= 3 and key(names[0]) not in TIME_NAMES else []


def _invented_names(kinds: list[str]) -> list[str]:
    """For a file with no header. A lone column of values is `y`."""
    values = [n for n, kind in enumerate(kinds) if kind == "number"]
    names = ["" if kind == "blank" else f"column{n + 1}" for n, kind in enumerate(kinds)]
    if len(values) == 1:
        names[values[0]] = "y"
    return names
