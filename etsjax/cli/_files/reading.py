"""A CSV or Parquet file as the data that `etsjax.fit` takes."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from etsjax._batch.panel import SeriesError, reworded
from etsjax._tables.ids import distinct_rows
from etsjax._tables.rows import Names
from etsjax.cli._files import parts, roles, spelling, times
from etsjax.cli._files.history import History, Reading
from etsjax.cli._files.layout import ID_NAMES, Layout, find_layout, key
from etsjax.cli._files.numbers import MISSING, Cells, holds_words, looks_like_number, read_numbers
from etsjax.cli._files.sheet import NoRows, open_sheet

Labels = Sequence[pd.Categorical | np.ndarray]  # each key column
Words = dict[str, pd.Categorical]  # each regressor of text

_DEFAULT = Names()
_TOTAL = re.compile(r"(grand |sub-?)?totals?\b.*|.* total|summe?|gesamt|average|mean", re.I)
_BATCH_ROWS = 1000


@dataclass(frozen=True)
class Table:
    data: pd.DataFrame | pd.Series
    names: Names  # of the columns of `data`
    reading: Reading  # with all that was found, so that a later file can be read by it

    def history(self) -> History:
        """For a file that goes with this one."""
        data = pd.DataFrame(self.data)
        if self.names.time not in data:
            return History(self.names, [data.columns], single=self.data.ndim == 1)
        ids = [pd.Index(np.asarray(data[key].unique())) for key in self.names.keys if key in data]
        return History(self.names, ids or [pd.Index([self.names.target])], single=not ids)


def read_table(path: str, reading: Reading, history: History | None = None) -> Table:
    """With a `history`, the file holds later rows of its series."""
    with open_sheet(path, reading.separator, reading.encoding, reading.workers) as sheet:
        timed = reading.time_cols or reading.parts.values()
        named = [*reading.id_cols, *timed, *reading.target_cols, *reading.regressors]
        wanted = [*named, *_DEFAULT.keys, _DEFAULT.time, _DEFAULT.target]
        layout = find_layout(sheet, wanted, reading.missing, named if reading.shape else ())
        if reading.shape == "across":  # where a night may be a single column
            layout = replace(layout, across=layout.headed_by_times())
        if layout.across and not (timed or reading.regressors):
            table = _read_across(layout, reading, history)
        else:
            table = _read_down(layout, reading, history)
        return replace(table, data=history.with_own_ids(table.data)) if history else table


def _read_down(layout: Layout, reading: Reading, history: History | None) -> Table:
    """A long or wide table, whose times run down a column."""
    regressors = [layout.require(name) for name in reading.regressors]
    if history:
        ids, timing, values = history.columns(layout, reading)
    else:
        ids = [layout.require(name) for name in reading.id_cols]
        values = [layout.require(name) for name in reading.target_cols]
        timing = {}
    groups = _group_columns(layout, reading, history)
    taken = [*regressors, *values, *ids, *groups.values()]
    if not timing:
        timing = parts.find_parts(layout, [*map(layout.require, reading.time_cols)], taken)
    layout, stamps, form = _timed_rows(layout, timing, reading)
    stamps = _with_clock(layout, timing, stamps, ids, reading.daily)
    zone = reading.time_zone or layout.sheet.zones.get(timing.get("time", -1))
    _refuse_unnamed(layout, timing.get("time"))

    free = [n for n in range(len(layout.names)) if n not in (*timing.values(), *taken)]
    grid = []
    if "time" in timing and not (values or regressors):
        grid = parts.month_columns(layout, free, timing["time"], stamps)
    if not ids and (history is None or history.seeks_ids(layout, reading)):
        repeated = bool(history) or times.has_repeats(stamps, zone)
        if (guess := roles.id_column(layout, free, repeated)) is not None:
            roles.refuse_times_as_ids(layout, guess)
            ids, free = [guess], [n for n in free if n != guess]
    if not (values or (history and history.future)):
        values = grid or roles.value_columns(layout, free, one=bool(ids or regressors))
        if history and not grid:
            values = history.checked(layout, reading, values, long=bool(ids))
        if not ids:
            roles.pass_over_text(layout, sorted({*free} - {*values}))
    if len(values) > 1 and (ids or regressors) and not grid:
        raise ValueError("with ids or regressors, --target-col can name only one column")
    if len({*(used := [*timing.values(), *ids, *values, *regressors])}) < len(used):
        raise ValueError("one column is named for two purposes")

    words = _read_words(layout, reading, history)
    columns = values + [layout.require(name) for name in reading.regressors if name not in words]
    numbers, reading = _read_numbers(layout.cells(columns, bool(grid)), reading)
    labels = [_read_ids(layout, column) for column in ids]
    pooled = {name: _read_ids(layout, column) for name, column in groups.items()}
    series = ["y" if key(name) == "y" else name for name in layout.cells(values).names]
    if grid:
        if rest := [n for n in free if n not in grid and layout.kinds[n] == "number"]:
            warnings.warn(f"left out beside the months: {layout.listed(rest)}", stacklevel=2)
        months = parts.months_named(series) or []
        kept, stamps, numbers = parts.unfold(stamps, months, numbers, _owners(labels, len(stamps)))
        labels, series = [each[kept] for each in labels], ["y"]
        pooled = {name: each[kept] for name, each in pooled.items()}
    stamps = _in_zone(stamps, zone, labels)
    if grid or len(timing) > 1:  # no one column has the name of these times
        reading = replace(reading, time_cols=())
    names = history.names if history else _names(reading, series, not labels, words)
    lone = history.single if history else len(values) == 1
    fixed = not grid and (ids or lone or reading.target_cols)  # or else a series may be added
    daily = not isinstance(stamps, pd.DatetimeIndex) or stamps.is_normalized
    found = replace(
        reading,
        id_cols=tuple(layout.names[n] for n in ids),
        time_cols=(),
        target_cols=tuple(layout.names[n] for n in values if fixed),
        date_format=form,
        time_zone=zone,
        shape="down" if timing else "bare",
        parts={part: layout.names[n] for part, n in timing.items() if layout.names[n]},
        daily=daily if reading.daily is None else reading.daily,
    )
    return Table(_assemble(names, labels, stamps, series, numbers, words | pooled), names, found)


def _group_columns(layout: Layout, reading: Reading, history: History | None) -> dict[str, int]:
    """Those of `--pool` that have no other purpose. A later file needs them only for new series."""
    others = [*reading.id_cols, *reading.regressors, *(history.names.keys if history else ())]
    names = [name for name in reading.pool if name not in others]
    return {name: layout.require(name) for name in names if not history or layout.has([name])}


def _read_words(layout: Layout, reading: Reading, history: History | None) -> Words:
    """The regressors of text. A cell with no value is blank, but `none` is a level like any."""
    blanks = {*MISSING} - {"none"} | {text.strip().lower() for text in reading.missing}
    words = {}
    levels = (history.names.levels or {}) if history else dict.fromkeys(reading.regressors, ())
    for name in levels:
        column = layout.require(name)
        if history or holds_words(layout.cells([column]), reading.missing):
            codes, texts = layout.texts(column)
            known = pd.Index(levels[name], dtype=str)
            spelling.warn_of_twins(texts, f"levels of {name!r}")
            spelling.refuse_respelt(texts, known)
            blank = texts.str.lower().isin(blanks) & ~texts.isin(known)
            words[name] = pd.Categorical(texts.where(~blank, ""))[codes]
    return words


def _read_numbers(cells: Cells, reading: Reading) -> tuple[np.ndarray, Reading]:
    """An earlier file's decimal mark settles a doubt, unless this one was saved in another way."""
    if not cells.columns:
        return np.empty((len(cells.rows), 0)), reading
    separator = cells.sheet.separator() or ""
    usual = reading.marks.get(separator)
    numbers, mark = read_numbers(cells, reading.decimal, reading.missing, usual)
    return numbers, replace(reading, marks={separator: mark})


def _owners(labels: Labels, rows: int) -> np.ndarray:
    codes = [pd.factorize(each)[0] for each in labels]
    return distinct_rows(codes)[0] if codes else np.zeros(rows, dtype=np.int64)


def _in_zone(stamps: pd.Index, zone: str | None, labels: Labels) -> pd.Index:
    if zone is None:
        return stamps
    with reworded(lambda row: f"the time {stamps[row]}"):
        return times.in_zone(stamps, zone, _owners(labels, len(stamps)))


def _names(reading: Reading, series: list[str], lone: bool, words: Words) -> Names:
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
        {name: tuple(column.categories) for name, column in words.items()},
    )


def _assemble(
    names: Names,
    ids: Labels,
    stamps: pd.Index,
    series: list[str] | pd.Index,
    numbers: np.ndarray,
    words: Words | None = None,
) -> pd.DataFrame | pd.Series:
    if not ids and not names.regressors:
        headers = pd.Index(series)
        if twice := headers[headers.duplicated()].tolist():
            raise ValueError(f"it has two rows or two columns named {twice[0]!r}")
        wide = pd.DataFrame(numbers, stamps.rename(names.time), headers, copy=False)
        return wide.iloc[:, 0] if len(series) == 1 else wide
    keys = dict(zip(names.keys, ids, strict=False)) | {names.time: stamps} | (words or {})
    numeric = [names.target] * len(series) + [name for name in names.regressors if name not in keys]
    return pd.DataFrame(keys | dict(zip(numeric, numbers.T, strict=True)), copy=False)


def _read_across(layout: Layout, reading: Reading, history: History | None) -> Table:
    """A wide table with a row for each series, under a header of times."""
    headers = [layout.names[n] for n in layout.across]
    with reworded(lambda row: f"{headers[row]!r} in the header"):
        stamps, form = times.read_times(pd.Index(headers), reading.date_format)
    stamps = _in_zone(stamps, reading.time_zone, [])
    groups = _group_columns(layout, reading, history)
    labels = [n for n in range(layout.across[0]) if layout.kinds[n] != "blank"]
    labels = [n for n in labels if n not in groups.values()]
    if reading.id_cols:
        labels = [layout.require(name) for name in reading.id_cols]
    elif len(labels) != 1:
        raise ValueError("each row is a series: name each column of their ids with --id-col")
    for column in range(layout.across[0], layout.across[-1]):
        if layout.names[column] and column not in layout.across:
            raise ValueError(f"{layout.names[column]!r} in the header is not a date")
    layout = layout.at(layout.sheet.filled(layout.across))
    if len(layout.rows) == 0:
        raise NoRows("it has no rows of data")
    _refuse_unnamed(layout, labels[0])
    numbers, reading = _read_numbers(layout.cells(layout.across, True), reading)
    reading = replace(reading, date_format=form, shape="across")
    ids, *more = keys = [_read_ids(layout, column) for column in labels]
    names = history.names if history else Names(tuple(reading.id_cols)) if more else _DEFAULT
    if not reading.id_cols and groups and layout.names[labels[0]]:
        reading = replace(reading, id_cols=(layout.names[labels[0]],))
    if names.id != _DEFAULT.id or groups:
        begun = np.maximum.accumulate(~np.isnan(numbers), axis=1)  # as in any wide table
        owners, steps = np.nonzero(begun | ~begun[:, -1:])
        keys, values = [each[owners] for each in keys], numbers[owners, steps, None]
        pooled = {name: _read_ids(layout, n)[owners] for name, n in groups.items()}
        return Table(_assemble(names, keys, stamps[steps], ["y"], values, pooled), names, reading)
    series, header = pd.Index(np.asarray(ids)), layout.names[labels[0]]
    if not reading.id_cols and (months := _month_rows(header, series)):
        _, stamps, values = parts.unfold(stamps, months, numbers.T, _owners([], len(stamps)))
        return Table(_assemble(names, [], stamps, ["y"], values), names, reading)
    data = pd.DataFrame(_assemble(names, [], stamps, series, numbers.T))
    return Table(data, names, replace(reading, id_cols=(header,) if header else ()))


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
    layout: Layout, timing: parts.Parts, reading: Reading
) -> tuple[Layout, pd.Index, str | None]:
    """The rows of data, their times, and the format that these were found to have."""
    sheet = layout.sheet
    if not timing:  # a bare column counts steps from 1, and an empty line is a missing value
        layout = layout.at(np.logical_or.accumulate(sheet.filled()[::-1])[::-1])
        return layout, pd.Index(np.arange(1, len(layout.rows) + 1)), None
    column = timing.get("time", timing.get("year", 0))
    codes, texts = parts.day_texts(sheet, timing)
    # Words and sentences are set aside here, and a mistyped date is refused by the parser.
    worded = ~np.asarray(texts.str.contains(r"\d"), dtype=bool)
    ends = np.unique([*codes[layout.rows[:10]], *codes[-20:]])
    for code in ends if "%" not in (reading.date_format or "") else []:
        text = texts[code]
        worded[code] |= not (looks_like_number(text) or times.looks_like_date(text))
    untimed = worded[codes]
    if untimed[layout.rows].any():
        _pass_over(layout.at(untimed & sheet.filled()), [*timing.values()])
    layout = layout.at(~untimed)
    if len(layout.rows) == 0:
        raise NoRows(f"the column {layout.names[column]!r} has no times")
    codes, used = pd.factorize(codes[layout.rows])
    form = reading.date_format if "time" in timing else None
    weeks = re.fullmatch(r"(?:19|20)\d\d([-/]?)[0-5]\d", texts[used[0]])
    if weeks and "week" in key(layout.names[column]):  # the first twelve would pass for months
        form = form or f"%G{weeks[1]}%V"
    with reworded(lambda row: f"{texts[used[row]][:60]!r} in the column {layout.names[column]!r}"):
        stamps, form = times.read_times(texts[used], form)
    if "month" in timing and "day" not in timing:
        parts.refuse_fiscal(stamps[codes])
    return layout, stamps[codes], form


def _with_clock(
    layout: Layout, timing: parts.Parts, stamps: pd.Index, ids: Sequence[int], daily: bool | None
) -> pd.Index:
    """The days at their times of day. One time a day, as of a daily reading, is left out."""
    if (clock := parts.clock_texts(layout, timing)) is None:
        return stamps
    if not isinstance(stamps, pd.DatetimeIndex):
        raise ValueError("its times of day need dates beside them: pass --date-format")
    dates = stamps.factorize()
    ids = ids or [n for n, name in enumerate(layout.names) if key(name) in ID_NAMES]
    owners = [layout.texts(column) for column in ids]
    count, finer = (parts.combinations([*owners, dates, *c])[0].max() for c in ([], [clock]))
    if count == finer if daily is None else daily:
        return stamps
    codes, (day, time) = parts.combinations([(dates[0], dates[1].strftime("%Y-%m-%d ")), clock])
    try:
        return times.read_times(day + time, None)[0][codes]
    except SeriesError as error:
        name = layout.names[timing.get("clock", timing.get("hour", 0))]
        raise ValueError(f"{time[error.row]!r} in the column {name!r} is no time of day") from None


def _pass_over(layout: Layout, time: Sequence[int]) -> None:
    """Rows with no time may be notes, units or totals. Any other would be data lost."""
    sheet, totals = layout.sheet, []
    for first in range(0, len(layout.rows), _BATCH_ROWS):
        batch = layout.rows[first : first + _BATCH_ROWS]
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


def _refuse_unnamed(layout: Layout, used: int | None) -> None:
    """Row numbers may stand in an unnamed first column. Elsewhere, a cell has spilled over."""
    unnamed = [n for n, name in enumerate(layout.names) if not name and n not in (0, used)]
    sheet = layout.sheet
    if sheet.names is None and unnamed and (spilled := sheet.filled(unnamed)[layout.rows]).any():
        raise ValueError(
            f"{layout.quote(spilled)} has a field with no header above it. Put "
            "quotes round a value that holds the separator, or pass --separator"
        )


def _read_ids(layout: Layout, column: int) -> pd.Categorical | np.ndarray:
    """Text stays as it is, `007` and `NA` too, apart from its padding and how accents are coded."""
    codes, texts = layout.texts(column)
    if texts[0] == "":
        raise ValueError(f"{layout.quote(codes == 0)} has no id")
    if layout.sheet.is_numeric(column) and "INT" in layout.sheet.types[column]:
        return np.asarray(pd.to_numeric(texts))[codes]
    spelling.warn_of_twins(texts, "series")
    return pd.Categorical.from_codes(codes, texts)
