"""A CSV or Parquet file as the data that `etsjax.fit` takes."""

import re
import warnings
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from etsjax._files import roles, times
from etsjax._files.layout import Layout, find_layout, key
from etsjax._files.numbers import Cells, looks_like_number, read_numbers
from etsjax._files.sheet import PIPE, Sheet, open_sheet
from etsjax._panel import SeriesError
from etsjax._tables.rows import Names

_DEFAULT = Names()
_TOTAL = re.compile(r"(grand |sub-?)?totals?\b.*|.* total|summe?|gesamt|average|mean", re.I)
_BATCH_ROWS = 1000


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the user says of a file. Whatever is None or empty is worked out."""

    id_col: str | None = None
    time_col: str | None = None
    target_cols: Sequence[str] = ()
    regressors: Sequence[str] = ()
    date_format: str | None = None
    time_zone: str | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()
    separator: str | None = None
    encoding: str = "utf-8"
    workers: int | None = None

    def __post_init__(self) -> None:
        form = self.date_format
        if form is not None and form not in times.FORMATS and "%" not in form:
            raise ValueError(
                f"--date-format must be {', '.join(times.FORMATS)} or a pattern such as "
                f"'%d.%m.%Y', not {form!r}"
            )
        if self.time_zone is not None and self.time_zone not in zoneinfo.available_timezones():
            raise ValueError(f"unknown --time-zone {self.time_zone!r}: give one like Europe/Paris")


@dataclass(frozen=True)
class Table:
    data: pd.DataFrame | pd.Series
    names: Names  # of the columns of `data`
    reading: Reading  # with the columns and the date format that were found
    decimal: str | None  # the mark, if the numbers showed it


def read_table(path: str, reading: Reading, history: Table | None = None) -> Table:
    """With `history`, the file holds the future values of that table's regressors."""
    try:
        with open_sheet(path, reading.separator, reading.encoding, reading.workers) as sheet:
            named = [reading.id_col, reading.time_col, *reading.target_cols, *reading.regressors]
            wanted = [*filter(None, named), _DEFAULT.id, _DEFAULT.time, _DEFAULT.target]
            layout = find_layout(sheet, wanted, reading.missing)
            if layout.across and not (reading.time_col or reading.regressors):
                return _read_across(sheet, layout, reading)
            return _read_down(sheet, layout, reading, history)
    except ValueError as error:
        raise ValueError(f"{'standard input' if path == PIPE else path}: {error}") from error


def _read_down(sheet: Sheet, layout: Layout, reading: Reading, history: Table | None) -> Table:
    """A long or wide table, whose times run down a column."""
    regressors = [layout.require(name) for name in reading.regressors]
    values = [] if history else [layout.require(name) for name in reading.target_cols]
    ids = _named(layout, reading.id_col, history)
    taken = [*regressors, *values, *([] if ids is None else [ids])]
    time = _named(layout, reading.time_col, history)
    time = layout.time_column(taken) if time is None else time
    rows, stamps, form = _timed_rows(sheet, layout, time, reading)
    _refuse_unnamed(sheet, layout, rows, time)

    free = [n for n in range(len(layout.names)) if n != time and n not in taken]
    if ids is None and (history is None or history.reading.id_col is not None):
        ids = roles.id_column(sheet, layout, free, rows, bool(history) or stamps.has_duplicates)
        free = [n for n in free if n != ids]
    if not (values or history):
        values = roles.value_columns(layout, free, one=ids is not None or bool(regressors))
        if ids is None:
            roles.pass_over_text(sheet, layout, sorted({*free} - {*values}), rows)
    if len(values) > 1 and (ids is not None or regressors):
        raise ValueError("with ids or regressors, --target-col can name only one column")
    columns = [*values, *regressors]
    if len({time, ids, *columns} - {None}) < len(columns) + (time is not None) + (ids is not None):
        raise ValueError("one column is named for two purposes")

    cells = Cells(sheet, rows, columns, [layout.names[n] for n in columns])
    usual = history.decimal if history else None
    numbers, decimal = read_numbers(cells, reading.decimal, reading.missing, usual)
    labels = None if ids is None else _read_ids(sheet, ids, rows)
    series = ["y" if key(name) == "y" else name for name in cells.names[: len(values)]]
    names = history.names if history else _names(reading, series, labels is None)
    found = replace(
        reading,
        id_col=None if ids is None else layout.names[ids],
        time_col=None if time is None else layout.names[time],
        date_format=form,
    )
    return Table(_assemble(names, labels, stamps, series, numbers), names, found, decimal)


def _named(layout: Layout, name: str | None, history: Table | None) -> int | None:
    """A file of future values may head its ids and times in its own way."""
    if not name:
        return None
    return layout.find(name) if history else layout.require(name)


def _names(reading: Reading, series: list[str], lone: bool) -> Names:
    """Results are headed `unique_id`, `ds` and `y`, except where the user named a column."""
    target = _DEFAULT.target
    if len(reading.target_cols) == 1:
        target = reading.target_cols[0]
    elif lone and reading.regressors:  # the frame's column gives the series its id
        target = series[0]
    return Names(
        reading.id_col or _DEFAULT.id,
        reading.time_col or _DEFAULT.time,
        target,
        tuple(reading.regressors),
    )


def _assemble(
    names: Names,
    ids: pd.Categorical | np.ndarray | None,
    stamps: pd.Index,
    series: list[str],
    numbers: np.ndarray,
) -> pd.DataFrame | pd.Series:
    if ids is None and not names.regressors:
        stamps = stamps.rename(names.time)
        if len(series) == 1:
            return pd.Series(numbers[:, 0], stamps, name=series[0])
        _refuse_repeated(series, "columns")
        return pd.DataFrame(numbers, stamps, series, copy=False)
    headers = [names.target] * len(series) + list(names.regressors)
    keys = {names.time: stamps} if ids is None else {names.id: ids, names.time: stamps}
    return pd.DataFrame(keys | dict(zip(headers, numbers.T, strict=True)), copy=False)


def _read_across(sheet: Sheet, layout: Layout, reading: Reading) -> Table:
    """A wide table with a row for each series, under a header of times."""
    headers = [layout.names[n] for n in layout.across]
    try:
        stamps, _ = times.read_times(pd.Index(headers), reading.date_format, reading.time_zone)
    except SeriesError as error:
        raise ValueError(f"{headers[error.row]!r} in the header {error.cause}") from None
    labels = [n for n in range(layout.across[0]) if layout.kinds[n] != "blank"]
    if reading.id_col:
        labels = [layout.require(reading.id_col)]
    if len(labels) != 1:
        raise ValueError("each row is a series: name the column of their ids with --id-col")
    for column in range(layout.across[0], layout.across[-1]):
        if layout.names[column] and column not in layout.across:
            raise ValueError(f"{layout.names[column]!r} in the header is not a date")
    rows = layout.start + np.flatnonzero(sheet.filled(layout.across)[layout.start :])
    if len(rows) == 0:
        raise ValueError("it has no rows of data")
    _refuse_unnamed(sheet, layout, rows, labels[0])
    cells = Cells(sheet, rows, layout.across, headers)
    numbers, decimal = read_numbers(cells, reading.decimal, reading.missing)
    series = pd.Index(np.asarray(_read_ids(sheet, labels[0], rows)))
    _refuse_repeated(series, "rows")
    data = pd.DataFrame(numbers.T, stamps.rename(_DEFAULT.time), series, copy=False)
    return Table(data, _DEFAULT, reading, decimal)


def _timed_rows(
    sheet: Sheet, layout: Layout, column: int | None, reading: Reading
) -> tuple[np.ndarray, pd.Index, str | None]:
    """The rows of data, their times, and the format that these were found to have."""
    if column is None:  # a bare column counts steps from 1, and an empty line is a missing value
        filled = np.flatnonzero(sheet.filled(range(len(layout.names))))
        rows = np.arange(layout.start, filled[-1] + 1)
        return rows, pd.Index(np.arange(1, len(rows) + 1)), None
    codes, texts = sheet.distinct(column)
    # Words and sentences are set aside here, and a mistyped date is refused by the parser.
    worded = ~np.asarray(texts.str.contains(r"\d"), dtype=bool)
    ends = np.unique([*codes[layout.start :][:10], *codes[-20:]])
    for code in ends if "%" not in (reading.date_format or "") else []:
        text = texts[code]
        worded[code] |= not (looks_like_number(text) or times.looks_like_date(text))
    untimed = worded[codes]
    untimed[: layout.start] = False
    if untimed.any():
        _pass_over(sheet, layout, column, untimed & sheet.filled(range(len(layout.names))))
    rows = layout.start + np.flatnonzero(~untimed[layout.start :])
    if len(rows) == 0:
        raise ValueError(f"the column {layout.names[column]!r} has no times")
    codes, used = pd.factorize(codes[rows])
    try:
        stamps, form = times.read_times(texts[used], reading.date_format, reading.time_zone)
    except SeriesError as error:
        place = f"{texts[used[error.row]][:60]!r} in the column {layout.names[column]!r}"
        raise ValueError(f"{place} {error.cause}") from None
    return rows, stamps[codes], form


def _pass_over(sheet: Sheet, layout: Layout, time: int, untimed: np.ndarray) -> None:
    """Rows with no time may be notes, units or totals. Any other would be data lost."""
    rows, totals = np.flatnonzero(untimed), []
    for first in range(0, len(rows), _BATCH_ROWS):
        batch = rows[first : first + _BATCH_ROWS]
        for row, cells in zip(batch, sheet.rows(batch), strict=True):
            if any(_TOTAL.fullmatch(cell.rstrip(":")) for cell in cells):
                totals.append(row)
            elif cells != layout.names and any(map(looks_like_number, cells)):
                raise ValueError(
                    f"{sheet.quote(row)} has no date in the column {layout.names[time]!r}. "
                    "Mend it, or pass --time-col or --date-format"
                )
    if totals:
        more = f" and {len(totals) - 1:,} more" if len(totals) > 1 else ""
        warnings.warn(f"left out as totals: {sheet.quote(totals[0])}{more}", stacklevel=2)


def _refuse_unnamed(sheet: Sheet, layout: Layout, rows: np.ndarray, used: int | None) -> None:
    """Row numbers may stand in an unnamed first column. Elsewhere, a cell has spilled over."""
    unnamed = [n for n, name in enumerate(layout.names) if not name and n not in (0, used)]
    if sheet.names is None and unnamed and (spilled := sheet.filled(unnamed)[rows]).any():
        raise ValueError(
            f"{sheet.quote(rows[spilled.argmax()])} has a field with no header above it. Put "
            "quotes round a value that holds the separator, or pass --separator"
        )


def _refuse_repeated(series: Sequence[str] | pd.Index, what: str) -> None:
    if (index := pd.Index(series)).has_duplicates:
        raise ValueError(f"it has two {what} named {index[index.duplicated()].tolist()[0]!r}")


def _read_ids(sheet: Sheet, column: int, rows: np.ndarray) -> pd.Categorical | np.ndarray:
    """Text stays as it is, `007` and `NA` too, apart from its padding and how accents are coded."""
    codes, texts = sheet.distinct(column)
    codes, used = pd.factorize(codes[rows])
    merged, texts = pd.factorize(texts[used].str.normalize("NFC"), sort=True)
    codes = merged[codes]
    if texts[0] == "":
        raise ValueError(f"{sheet.quote(rows[(codes == 0).argmax()])} has no id")
    if sheet.is_numeric(column) and "INT" in sheet.types[column]:
        return np.asarray(pd.to_numeric(texts))[codes]
    folded = texts.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if folded.has_duplicates:
        first, second = texts[folded == folded[folded.duplicated()][0]][:2]
        warnings.warn(f"the ids {first!r} and {second!r} are read as two series", stacklevel=2)
    return pd.Categorical.from_codes(codes, texts)
