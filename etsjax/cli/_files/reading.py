"""A CSV or Parquet file as the data that `etsjax.fit` takes."""

import re
import warnings
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from etsjax._batch.panel import SeriesError
from etsjax._tables.ids import distinct_rows
from etsjax._tables.rows import Names
from etsjax.cli._files import parts, roles, times
from etsjax.cli._files.layout import ID_NAMES, Layout, find_layout, key
from etsjax.cli._files.numbers import Cells, looks_like_number, read_numbers
from etsjax.cli._files.sheet import PIPE, Sheet, open_sheet

_DEFAULT = Names()
_TOTAL = re.compile(r"(grand |sub-?)?totals?\b.*|.* total|summe?|gesamt|average|mean", re.I)
_BATCH_ROWS = 1000


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the user says of a file. Whatever is None or empty is worked out."""

    id_cols: Sequence[str] = ()
    time_cols: Sequence[str] = ()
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
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(
                f"unknown --encoding {self.encoding!r}: give one like cp1252"
            ) from None
        if self.time_zone is not None and self.time_zone not in zoneinfo.available_timezones():
            raise ValueError(f"unknown --time-zone {self.time_zone!r}: give one like Europe/Paris")


@dataclass(frozen=True)
class Table:
    data: pd.DataFrame | pd.Series
    names: Names  # of the columns of `data`
    reading: Reading  # with the columns and the date format that were found
    decimal: str | None  # the mark, if the numbers showed it

    @property
    def daily(self) -> bool:
        """Whether no time has a time of day."""
        data = self.data
        stamps = pd.Index(data.get(self.names.time, data.index) if data.ndim == 2 else data.index)
        return not isinstance(stamps, pd.DatetimeIndex) or stamps.is_normalized


def read_table(path: str, reading: Reading, history: Table | None = None) -> Table:
    """With `history`, the file holds the future values of that table's regressors."""
    try:
        with open_sheet(path, reading.separator, reading.encoding, reading.workers) as sheet:
            named = [*reading.id_cols, *reading.time_cols, *reading.target_cols]
            wanted = [*named, *reading.regressors, *_DEFAULT.keys, _DEFAULT.time, _DEFAULT.target]
            layout = find_layout(sheet, wanted, reading.missing)
            if layout.across and not (reading.time_cols or reading.regressors):
                return _read_across(sheet, layout, reading)
            return _read_down(sheet, layout, reading, history)
    except ValueError as error:
        raise ValueError(f"{'standard input' if path == PIPE else path}: {error}") from error


def _read_down(sheet: Sheet, layout: Layout, reading: Reading, history: Table | None) -> Table:
    """A long or wide table, whose times run down a column."""
    regressors = [layout.require(name) for name in reading.regressors]
    values = [] if history else [layout.require(name) for name in reading.target_cols]
    ids = _named(layout, reading.id_cols, history)
    taken = [*regressors, *values, *ids]
    named = _named(layout, reading.time_cols, history)
    timing = parts.find_parts(layout, named, taken)
    rows, stamps, form = _timed_rows(sheet, layout, timing, reading)
    stamps = _with_clock(sheet, layout, timing, rows, stamps, ids, history)
    _refuse_unnamed(sheet, layout, rows, timing.get("time"))

    free = [n for n in range(len(layout.names)) if n not in (*timing.values(), *taken)]
    grid = []
    if "time" in timing and not (values or history or regressors):
        grid = parts.month_columns(layout, free, timing["time"], stamps)
    if not ids and (history is None or history.reading.id_cols):
        repeated = bool(history) or times.has_repeats(stamps, reading.time_zone)
        if (guess := roles.id_column(sheet, layout, free, rows, repeated)) is not None:
            roles.refuse_times_as_ids(sheet, layout, guess, rows)
            ids, free = [guess], [n for n in free if n != guess]
    if not (values or history):
        values = grid or roles.value_columns(layout, free, one=bool(ids or regressors))
        if not ids:
            roles.pass_over_text(sheet, layout, sorted({*free} - {*values}), rows)
    if len(values) > 1 and (ids or regressors) and not grid:
        raise ValueError("with ids or regressors, --target-col can name only one column")
    columns = [*values, *regressors]
    if len({*(used := [*timing.values(), *ids, *columns])}) < len(used):
        raise ValueError("one column is named for two purposes")

    cells = Cells(sheet, rows, columns, [layout.names[n] for n in columns], bool(grid))
    usual = history.decimal if history else None
    numbers, decimal = read_numbers(cells, reading.decimal, reading.missing, usual)
    labels = [_read_ids(sheet, column, rows) for column in ids]
    series = ["y" if key(name) == "y" else name for name in cells.names[: len(values)]]
    if grid:
        if rest := [n for n in free if n not in grid and layout.kinds[n] == "number"]:
            warnings.warn(f"left out beside the months: {layout.listed(rest)}", stacklevel=2)
        months = parts.months_named(series) or []
        kept, stamps, numbers = parts.unfold(stamps, months, numbers, _owners(labels, len(rows)))
        labels, series = [each[kept] for each in labels], ["y"]
    stamps = _in_zone(stamps, reading.time_zone, labels)
    if grid or len(timing) > 1:  # no one column has the name of these times
        reading = replace(reading, time_cols=())
    names = history.names if history else _names(reading, series, not labels)
    found = replace(
        reading,
        id_cols=[layout.names[n] for n in ids],
        time_cols=[layout.names[n] for n in named or [*timing.values()][:1]],
        date_format=form,
    )
    return Table(_assemble(names, labels, stamps, series, numbers), names, found, decimal)


def _named(layout: Layout, names: Sequence[str], history: Table | None) -> list[int]:
    """A file of future values may head its id and its time in its own way."""
    if history and len(names) == 1 and layout.find(names[0]) is None:
        return []
    return [layout.require(name) for name in names]


Labels = Sequence[pd.Categorical | np.ndarray]  # each key column


def _owners(labels: Labels, rows: int) -> np.ndarray:
    return (
        distinct_rows([pd.factorize(each)[0] for each in labels])[0]
        if labels
        else np.zeros(rows, dtype=np.int64)
    )


def _in_zone(stamps: pd.Index, zone: str | None, labels: Labels) -> pd.Index:
    if zone is None:
        return stamps
    try:
        return times.in_zone(stamps, zone, _owners(labels, len(stamps)))
    except SeriesError as error:
        raise ValueError(f"the time {stamps[error.row]} {error.cause}") from None


def _names(reading: Reading, series: list[str], lone: bool) -> Names:
    """Results are headed `unique_id`, `ds` and `y`, except where the user named a column."""
    target = _DEFAULT.target
    if len(reading.target_cols) == 1:
        target = reading.target_cols[0]
    elif lone and reading.regressors:  # the frame's column gives the series its id
        target = series[0]
    return Names(
        tuple(reading.id_cols) or _DEFAULT.id,
        reading.time_cols[0] if reading.time_cols else _DEFAULT.time,
        target,
        tuple(reading.regressors),
    )


def _assemble(
    names: Names,
    ids: Labels,
    stamps: pd.Index,
    series: list[str],
    numbers: np.ndarray,
) -> pd.DataFrame | pd.Series:
    if not ids and not names.regressors:
        stamps = stamps.rename(names.time)
        if len(series) == 1:
            return pd.Series(numbers[:, 0], stamps, name=series[0])
        _refuse_repeated(series, "columns")
        return pd.DataFrame(numbers, stamps, series, copy=False)
    headers = [names.target] * len(series) + list(names.regressors)
    keys = dict(zip(names.keys, ids, strict=False)) | {names.time: stamps}
    return pd.DataFrame(keys | dict(zip(headers, numbers.T, strict=True)), copy=False)


def _read_across(sheet: Sheet, layout: Layout, reading: Reading) -> Table:
    """A wide table with a row for each series, under a header of times."""
    headers = [layout.names[n] for n in layout.across]
    try:
        stamps, _ = times.read_times(pd.Index(headers), reading.date_format, reading.time_zone)
    except SeriesError as error:
        raise ValueError(f"{headers[error.row]!r} in the header {error.cause}") from None
    labels = [n for n in range(layout.across[0]) if layout.kinds[n] != "blank"]
    if reading.id_cols:
        labels = [layout.require(name) for name in reading.id_cols]
    elif len(labels) != 1:
        raise ValueError("each row is a series: name each column of their ids with --id-col")
    for column in range(layout.across[0], layout.across[-1]):
        if layout.names[column] and column not in layout.across:
            raise ValueError(f"{layout.names[column]!r} in the header is not a date")
    rows = layout.start + np.flatnonzero(sheet.filled(layout.across)[layout.start :])
    if len(rows) == 0:
        raise ValueError("it has no rows of data")
    _refuse_unnamed(sheet, layout, rows, labels[0])
    cells = Cells(sheet, rows, layout.across, headers, across=True)
    numbers, decimal = read_numbers(cells, reading.decimal, reading.missing)
    ids, *more = keys = [_read_ids(sheet, column, rows) for column in labels]
    if more:
        names, owners = Names(tuple(reading.id_cols)), np.repeat(np.arange(len(rows)), len(stamps))
        stamps = stamps[np.tile(np.arange(len(stamps)), len(rows))]
        begun = np.maximum.accumulate(~np.isnan(numbers), axis=1)  # as in any wide table
        kept = (begun | ~begun[:, -1:]).ravel()
        data = _assemble(
            names,
            [each[owners[kept]] for each in keys],
            stamps[kept],
            ["y"],
            numbers.reshape(-1, 1)[kept],
        )
        return Table(data, names, reading, decimal)
    series = pd.Index(np.asarray(ids))
    _refuse_repeated(series, "rows")
    if not reading.id_cols and (months := _month_rows(layout.names[labels[0]], series)):
        _, stamps, values = parts.unfold(stamps, months, numbers.T, _owners([], len(stamps)))
        return Table(_assemble(_DEFAULT, [], stamps, ["y"], values), _DEFAULT, reading, decimal)
    data = pd.DataFrame(numbers.T, stamps.rename(_DEFAULT.time), series, copy=False)
    return Table(data, _DEFAULT, reading, decimal)


def _month_rows(header: str, labels: pd.Index) -> list[int] | None:
    """The months of a grid that has a column for each year."""
    size = {"month": 1, "quarter": 3}.get(key(header))
    if (months := parts.months_named(labels)) or size is None:
        return months
    numbers = pd.to_numeric(labels, errors="coerce")
    if not numbers.isin(range(1, 12 // size + 1)).all():
        raise ValueError(
            f"the column {header!r} needs the English names or the numbers of one year's "
            f"{key(header)}s, or else pass it as --time-col or --id-col"
        )
    return [size * (int(number) - 1) + 1 for number in numbers]


def _timed_rows(
    sheet: Sheet, layout: Layout, timing: parts.Parts, reading: Reading
) -> tuple[np.ndarray, pd.Index, str | None]:
    """The rows of data, their times, and the format that these were found to have."""
    if not timing:  # a bare column counts steps from 1, and an empty line is a missing value
        filled = np.flatnonzero(sheet.filled(range(len(layout.names))))
        rows = np.arange(layout.start, filled[-1] + 1)
        return rows, pd.Index(np.arange(1, len(rows) + 1)), None
    column = timing.get("time", timing.get("year", 0))
    codes, texts = parts.day_texts(sheet, timing)
    # Words and sentences are set aside here, and a mistyped date is refused by the parser.
    worded = ~np.asarray(texts.str.contains(r"\d"), dtype=bool)
    ends = np.unique([*codes[layout.start :][:10], *codes[-20:]])
    for code in ends if "%" not in (reading.date_format or "") else []:
        text = texts[code]
        worded[code] |= not (looks_like_number(text) or times.looks_like_date(text))
    untimed = worded[codes]
    untimed[: layout.start] = False
    if untimed.any():
        _pass_over(
            sheet, layout, [*timing.values()], untimed & sheet.filled(range(len(layout.names)))
        )
    rows = layout.start + np.flatnonzero(~untimed[layout.start :])
    if len(rows) == 0:
        raise ValueError(f"the column {layout.names[column]!r} has no times")
    codes, used = pd.factorize(codes[rows])
    form = reading.date_format if "time" in timing else None
    weeks = re.fullmatch(r"(?:19|20)\d\d([-/]?)[0-5]\d", texts[used[0]])
    if weeks and "week" in key(layout.names[column]):  # the first twelve would pass for months
        form = form or f"%G{weeks[1]}%V"
    try:
        stamps, form = times.read_times(texts[used], form, None)
    except SeriesError as error:
        place = f"{texts[used[error.row]][:60]!r} in the column {layout.names[column]!r}"
        raise ValueError(f"{place} {error.cause}") from None
    if "month" in timing and "day" not in timing:
        parts.refuse_fiscal(stamps[codes])
    return rows, stamps[codes], form


def _with_clock(
    sheet: Sheet,
    layout: Layout,
    timing: parts.Parts,
    rows: np.ndarray,
    stamps: pd.Index,
    ids: Sequence[int],
    history: Table | None,
) -> pd.Index:
    """The days at their times of day. One time a day, as of a daily reading, is left out."""
    if (clock := parts.clock_texts(sheet, timing)) is None:
        return stamps
    if not isinstance(stamps, pd.DatetimeIndex):
        raise ValueError("its times of day need dates beside them: pass --date-format")
    dates = stamps.factorize()
    ids = ids or [n for n, name in enumerate(layout.names) if key(name) in ID_NAMES]
    owners = [(codes[rows], texts) for codes, texts in map(sheet.distinct, ids)]
    clock = clock[0][rows], clock[1]
    count, finer = (parts.combinations([*owners, dates, *c])[0].max() for c in ([], [clock]))
    if history.daily if history else count == finer:
        return stamps
    codes, (day, time) = parts.combinations([(dates[0], dates[1].strftime("%Y-%m-%d ")), clock])
    try:
        return times.read_times(day + time, None, None)[0][codes]
    except SeriesError as error:
        name = layout.names[timing.get("clock", timing.get("hour", 0))]
        raise ValueError(f"{time[error.row]!r} in the column {name!r} is no time of day") from None


def _pass_over(sheet: Sheet, layout: Layout, time: Sequence[int], untimed: np.ndarray) -> None:
    """Rows with no time may be notes, units or totals. Any other would be data lost."""
    rows, totals = np.flatnonzero(untimed), []
    for first in range(0, len(rows), _BATCH_ROWS):
        batch = rows[first : first + _BATCH_ROWS]
        for row, cells in zip(batch, sheet.rows(batch), strict=True):
            if any(_TOTAL.fullmatch(cell.rstrip(":")) for cell in cells):
                totals.append(row)
            elif cells != layout.names and any(map(looks_like_number, cells)):
                raise ValueError(
                    f"{sheet.quote(row)} has no date in the column {layout.listed(time)}. "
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
