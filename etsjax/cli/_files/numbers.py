"""Text as numbers. Every cell is read both ways, and the whole file settles the decimal mark."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from etsjax.cli._files.sheet import Sheet

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n")

_CURRENCY = "[$€£¥₹]"
_SPACE = " \u00a0\u202f\u2009"
_NUMBER_LIKE = re.compile(rf"[-+−(.,\s]*(?:[A-Z]{{0,2}}{_CURRENCY})?[-+−.,\s]*\d")


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_SPACE}'’]\d{{3}})+"
    whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}" * (thousands == ",")  # lakhs and crores
    digits = rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    before, after = f"(?:{_CURRENCY}[{_SPACE}]*)?", f"(?:[{_SPACE}]*{_CURRENCY})?"
    signed = rf"[-+−]?{before}{digits}|{before}[-−]{digits}|{before}{digits}[-−]"
    return rf"(?:{signed}){after}|{before}\({before}{digits}{after}\)"


def _reading(pattern: str, decimal: str) -> str:
    """SQL for the cell `t` with this decimal mark, or NULL if it is no such number."""
    bare = f"regexp_replace(t, '^[^0-9{decimal}]+|[^0-9eE+{decimal}-]|-[^0-9]*$', '', 'g')"
    sign = "CASE WHEN regexp_matches(t, '^[^0-9]*[-−(]|[-−][^0-9]*$') THEN -1 ELSE 1 END"
    return f"""CASE
        WHEN regexp_full_match(t, '-?[0-9]+(?:[{decimal}][0-9]+)?')
            THEN replace(t, ',', '.')::DOUBLE
        WHEN regexp_full_match(t, {pattern})
            THEN {sign} * TRY_CAST(replace({bare}, ',', '.') AS DOUBLE)
        WHEN lower(t) = 'true' THEN 1
        WHEN lower(t) = 'false' THEN 0
    END"""


_READINGS = f"""
    SELECT
        CASE WHEN absent THEN 'NaN' ELSE coalesce({_reading("$point", ".")}, 'inf') END AS point,
        CASE WHEN absent THEN 'NaN' ELSE coalesce({_reading("$comma", ",")}, 'inf') END AS comma,
        percent
    FROM (
        SELECT
            text IS NULL OR list_contains($missing, lower(text)) AS absent,
            NOT absent AND ends_with(text, '%') AS percent,
            CASE WHEN percent THEN regexp_replace(text, '\\pZ*%$', '') ELSE text END AS t
        FROM (
            SELECT regexp_replace(cell, '^[\\pZ\\pC]+|[\\pZ\\pC]+$', '', 'g') AS text FROM (CELLS)
        )
    )
"""


@dataclass(frozen=True)
class Cells:
    """A block of a sheet, with a name for each column."""

    sheet: Sheet
    rows: np.ndarray
    columns: Sequence[int]
    names: Sequence[str]
    across: bool = False  # a series runs along the rows

    def text(self, place: int) -> str:
        row, column = divmod(place, len(self.columns))
        return self.sheet.rows([self.rows[row]])[0][self.columns[column]]

    def describe(self, place: int) -> str:
        row, column = divmod(place, len(self.columns))
        where = f"the column {self.names[column]!r} of {self.sheet.quote(self.rows[row])}"
        return f"{self.text(place)[:40]!r} in {where}"


def looks_like_number(text: str) -> bool:
    """Loose, so that a column of `12 kg` is refused as numbers and not passed over as text."""
    return bool(_NUMBER_LIKE.match(text))


def read_numbers(
    cells: Cells, decimal: str | None, missing: Sequence[str], usual: str | None = None
) -> tuple[np.ndarray, str | None]:
    """`(rows, columns)` numbers, and the decimal mark if they show it.

    `decimal` is the mark that the user gave, and `usual` the one to take if both would do.
    """
    readings = _read_both_ways(cells, missing)
    if decimal is not None:
        readings = {decimal: readings[decimal]}
    faults = {mark: np.isinf(values) for mark, values in readings.items()}
    if (unreadable := np.all(list(faults.values()), axis=0)).any():
        mark = "" if decimal is None else f" with the decimal mark {decimal!r}"
        place = int(unreadable.argmax())
        advice = _advice(cells.text(place))
        raise ValueError(f"{cells.describe(place)} is not a finite number{mark}. {advice}")
    marks = [mark for mark in readings if not faults[mark].any()]
    if not marks:
        comma, point = (cells.describe(int(fault.argmax())) for fault in faults.values())
        raise ValueError(f"{point} has a decimal point, but {comma} has a decimal comma")
    if len(marks) == 1:
        return readings[marks[0]], marks[0]
    if (differ := np.abs(readings["."] - readings[","]) > 0).any():
        mark = usual or _settle(cells, readings, differ)
        return readings[mark], mark
    return readings["."], None


def holds_words(cells: Cells, missing: Sequence[str]) -> bool:
    """Not if any cell is a number, since the rest may be mistyped, nor if all are like `12 kg`."""
    readings = _read_both_ways(cells, missing)
    if np.isfinite([*readings.values()]).any():
        return False
    unread = cells.rows[np.isinf(readings["."][:, 0])]
    return not all(map(looks_like_number, cells.sheet.texts(cells.columns[0], unread)[1]))


def _advice(text: str) -> str:
    if text.endswith("%"):
        return "Write all of a series' values as percentages, or none"
    if looks_like_number(text):
        return "Write it as a plain number with no unit, or name the values with --target-col"
    return "Mend it, or name it with --missing if it stands for no value"


def _settle(cells: Cells, readings: dict[str, np.ndarray], differ: np.ndarray) -> str:
    """Every mark has three digits after it. In a comma-separated file a point is decimal."""
    points = (np.abs(readings["."]) < np.abs(readings[","]))[differ]
    if points.all() and cells.sheet.separator() in (",", None):
        return "."
    place = int(differ.argmax())
    point, comma = (values.flat[place] for values in readings.values())
    raise ValueError(
        f"{cells.describe(place)} is ambiguous: pass --decimal point if it is {point:g}, "
        f"or --decimal comma if it is {comma:g}"
    )


def _read_both_ways(cells: Cells, missing: Sequence[str]) -> dict[str, np.ndarray]:
    """The cells under each decimal mark: NaN where missing, and infinite where unreadable."""
    sheet, shape = cells.sheet, (len(cells.rows), len(cells.columns))
    readings = {".": np.empty(shape), ",": np.empty(shape)}
    typed = np.array([sheet.is_numeric(column) for column in cells.columns])
    columns, percent = np.array(cells.columns), np.zeros(shape, dtype=bool)

    def block(values: np.ndarray, width: int) -> np.ndarray:
        return np.ma.filled(values, np.nan).reshape(-1, width)[cells.rows]

    if typed.any():
        found = sheet.connection.execute(_row_by_row(columns[typed], "DOUBLE")).fetchnumpy()
        values = block(found["cell"], typed.sum())
        readings["."][:, typed] = readings[","][:, typed] = values
    if not typed.all():
        query = _READINGS.replace("CELLS", _row_by_row(columns[~typed], "VARCHAR"))
        words = [*MISSING, *(text.strip().lower() for text in missing)]
        patterns = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
        found = sheet.connection.execute(query, {"missing": words, **patterns}).fetchnumpy()
        for mark, name in ((".", "point"), (",", "comma")):
            readings[mark][:, ~typed] = block(found[name], (~typed).sum())
        percent[:, ~typed] = np.asarray(found["percent"]).reshape(-1, (~typed).sum())[cells.rows]
    codes = [float(text) for text in missing if re.fullmatch(r"-?\d+(\.\d+)?", text)]
    for values in readings.values():  # so that -999 stands for -999.0 too
        values[np.isin(values, codes)] = np.nan
    if percent.any():  # beside 12%, a bare 0.5 might be 0.5% or 50%
        bare = ~percent & np.any([np.isfinite(v) & (v != 0) for v in readings.values()], axis=0)
        for values in readings.values():
            values[percent & bare.any(axis=int(cells.across), keepdims=True)] = np.inf
    return readings


def _row_by_row(columns: np.ndarray, kind: str) -> str:
    cells = ", ".join(f"c{column}::{kind}" for column in columns)
    return f"SELECT unnest([{cells}]) AS cell FROM cells"
