"""Reads every shape of data that users may pass into sorted `Rows`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from etsjax._batch.panel import SeriesError, reworded
from etsjax._tables import frames
from etsjax._tables.calendar.clock import DAY
from etsjax._tables.calendar.frequency import Frequency, from_pandas
from etsjax._tables.categories import indicators, levels_of
from etsjax._tables.frames import Column, Frame
from etsjax._tables.ids import AnyIds, Ids, grouped
from etsjax._tables.rows import Names, Rows
from etsjax._tables.times import read_times

_DEFAULT = Names()
_SHAPES = "an array, a list of numbers or of arrays, a pandas Series, or a pandas or Polars frame"
_LONG_HINT = "For a long table, name its columns with id_col=, time_col= and target_col="
_EMPTY = "the data is empty: it has no rows"


def is_dask(data: Any) -> bool:
    """Whether this is a Dask frame or series, told without importing Dask."""
    return hasattr(type(data), "map_partitions")


def column_of(table: Frame, name: str) -> Column:
    if name not in table.columns:
        levels = table.index.names if isinstance(table, pd.DataFrame) else ()
        shown = ", ".join(map(repr, [*filter(None, levels), *table.columns][:20]))
        typed = name not in (_DEFAULT.id, _DEFAULT.time, _DEFAULT.target)
        hint = "" if typed else f". {_LONG_HINT}"
        raise ValueError(f"the table has no column {name!r}; it has {shown}{hint}")
    return table[name]


def with_index_as_columns(data: Any, names: Names) -> Any:
    """Of a pandas index, the levels that are named. Times that are the whole index stay there."""
    if isinstance(data, pd.Series) and data.index.nlevels > 1:
        data = data.to_frame(names.target)
    if not isinstance(data, pd.DataFrame) or data.index.name == names.time:
        return data
    named = {*names.keys, names.time, *names.regressors, *(names.pool or ())}
    levels = [name for name in data.index.names if name in named and name not in data]
    return data.reset_index(levels) if levels else data


def read_rows(data: Any, names: Names, *, target: bool = True, panel: bool = False) -> Rows:
    """Without `target` the table is one of regressors alone, and every value is NaN.

    An array of one column is one series, unless it is known to go with a `panel`.
    """
    if is_dask(data):
        raise ValueError(
            "a Dask frame goes only to etsjax.forecast or backtest, as its data and then also as "
            "future=. Call .compute() on it first"
        )
    data = with_index_as_columns(data, names)
    if frames.is_frame(data):
        return _read_frame(data, names, target)
    if len(names.keys) > 1:
        raise ValueError(f"several keys need a table with the columns {list(names.keys)}")
    if names.regressors:
        raise ValueError(f"regressors need a table with the columns {list(names.regressors)}")
    if isinstance(data, pd.Series):
        name = data.name if isinstance(data.name, str) else names.target
        ids = Ids.of(pd.Series([name]))
        rows = _read_long(ids, _index_column(data), data)
        return replace(rows, declared=_declared(data.index) or rows.declared)
    return _read_arrays(data, names, panel)


def _read_arrays(data: Any, names: Names, panel: bool) -> Rows:
    library = "polars" if nw.dependencies.is_polars_series(data) else "pandas"
    if hasattr(data, "__array__") and not hasattr(data, "columns"):
        data = data if isinstance(data, np.ndarray) else np.asarray(data)
    if isinstance(data, str | bytes) or not isinstance(data, Sequence | np.ndarray):
        raise ValueError(f"data must be {_SHAPES}, not {type(data).__name__}")
    if isinstance(data, np.ndarray) and data.ndim not in (1, 2):
        raise ValueError(f"an array must have one or two dimensions, not {data.ndim}")
    if len(data) == 0:
        raise ValueError(_EMPTY)
    if isinstance(data, np.ndarray) and data.shape[1:] == (1,) and len(data) > 1 and not panel:
        data = _flat(data).ravel()
    if np.ndim(data[0]) == 0:
        shape, ids = "single", _lone_id(names, library)
        values, counts = _flat(data), np.array([len(data)])
    else:
        shape, ids = "arrays", Ids(np.arange(len(data)), "pandas", "int64")
        values, counts = _end_to_end(data, ids)
    rows = Rows(values, counts, shape=shape, ids=ids, ticks=np.zeros(0, np.int64))
    with reworded(lambda row: f"{rows.label(row)} at position {rows.positions[row]}:"):
        return replace(rows, values=frames.numbers(values))


def _flat(values: Any) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        return np.asarray(values)
    except ValueError:  # numbers mixed with lists, which `numbers` then names
        return np.fromiter(values, dtype=object)


def _end_to_end(data: Any, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return _flat(data).ravel(), np.full(len(data), data.shape[1])
    arrays = [_flat(series) for series in data]
    for row, array in enumerate(arrays):
        if array.ndim != 1 or array.dtype.kind in "mM":
            raise ValueError(f"{ids.label(row)} is not a one-dimensional array of numbers")
    return np.concatenate(arrays), np.array([len(array) for array in arrays])


def _lone_id(names: Names, library: str) -> Ids:
    dtype = "String" if library == "polars" else str(pd.Series([names.target]).dtype)
    return Ids(np.array([names.target], dtype=object), library, dtype)


def _read_frame(table: Frame, names: Names, target: bool) -> Rows:
    frame, is_pandas = nw.from_native(table, eager_only=True), isinstance(table, pd.DataFrame)
    columns = frame.columns
    if len(frame) == 0 or not columns:
        raise ValueError(_EMPTY)
    long = names.id in columns or names.id != _DEFAULT.id
    lone = names.target != _DEFAULT.target or {names.time, names.target} <= set(columns)
    if not (long or lone or names.regressors):
        return _read_wide(frame, names)
    indexed = is_pandas and names.time not in columns and is_time_index(table.index, names)
    times = _index_column(table) if indexed else column_of(table, names.time)
    values = column_of(table, names.target) if target else np.full(len(frame), np.nan)
    regressors = {name: column_of(table, name) for name in names.regressors}
    if not long:
        ids = _lone_id(names, "pandas" if is_pandas else "polars")
        return _read_long(ids, times, values, regressors, names.levels)
    keys, runs = grouped({name: column_of(table, name) for name in names.keys})
    return _read_long(keys, times, values, regressors, names.levels, runs)


def is_time_index(index: pd.Index, names: Names) -> bool:
    return index.name == names.time or isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)


def _index_column(data: Any) -> pd.Series:
    if data.index.nlevels > 1:
        raise ValueError(f"the index has several levels, so it is no time index. {_LONG_HINT}")
    index = data.index
    labels = index.name is None and index.dtype.kind in "iu" and index.min() == 0
    if labels and not index.is_monotonic_increasing:  # to sort by them would undo the user's sort
        raise ValueError(
            "the index looks like row numbers left out of order by sorting or joining. Call "
            ".reset_index(drop=True) if the rows are in order of time, or else .sort_index()"
        )
    return pd.Series(index)


def _declared(index: pd.Index) -> Frequency | None:
    freq = getattr(index, "freq", None)
    return None if freq is None or freq.n < 1 else from_pandas(freq)


def _read_long(
    ids: AnyIds,
    times: Column,
    values: Column,
    regressors: Mapping[str, Column] = {},
    levels: dict[str, tuple[str, ...]] | None = None,
    runs: tuple[np.ndarray, np.ndarray] | None = None,
) -> Rows:
    """Without `runs`, as `grouped` gives them, the rows are of a single series."""
    if len(times) == 0:
        raise ValueError(_EMPTY)
    starts, codes = runs or (np.zeros(1, dtype=np.int64), np.zeros(1, dtype=np.int64))

    def label(row: int) -> str:
        return ids.label(codes[np.searchsorted(starts, row, side="right") - 1])

    def place(what: str, row: int) -> str:
        return f"{label(row)}{what} at {clock.text(ticks[row])}:"

    with reworded(lambda row: f"{label(row)}:"):
        ticks, clock = read_times(times)
    if levels is None:
        levels = {name: found for name, x in regressors.items() if (found := levels_of(name, x))}
    with reworded(partial(place, "")):
        values = frames.numbers(values)
    columns: dict[str, np.ndarray] = {}
    for name, x in regressors.items():
        with reworded(partial(place, f", column {name!r}")):
            own = levels.get(name)
            columns |= {name: frames.numbers(x)} if own is None else indicators(name, x, own)
    declared = from_pandas(pd.PeriodDtype(clock.periods).freq) if clock.periods else None
    sizes = np.diff(starts, append=len(ticks))
    shape = "long" if runs else "single"
    rows = Rows(values, sizes, shape=shape, ids=ids, ticks=ticks, clock=clock)
    return _sorted(replace(rows, regressors=columns, declared=declared, levels=levels), codes)


def _sorted(runs: Rows, codes: np.ndarray) -> Rows:
    """From runs of rows, each of the series in `codes`, to whole series in order of time."""
    if len(codes) == len(runs.ids) and not _stalls(rows := _aligned(runs)).any():
        in_order = (codes[1:] > codes[:-1]).all()
        return rows if in_order else replace(rows.take(np.argsort(codes)), ids=runs.ids)
    keys, distinct = pd.factorize(runs.ticks, sort=True)
    keys += np.repeat(codes * len(distinct), runs.lengths)
    rows = _aligned(runs.at(np.argsort(keys), np.bincount(codes, runs.lengths).astype(np.int64)))
    if (stalls := _stalls(rows)).any():
        raise _repeated(rows, int(stalls.argmax()))
    return rows


def _aligned(rows: Rows) -> Rows:
    count = rows.lengths[0]
    same = (rows.lengths == count).all() and np.array_equal(rows.ticks[count:], rows.ticks[:-count])
    return replace(rows, aligned=bool(same))


def _stalls(rows: Rows) -> np.ndarray:
    """Where the next row of the same series is no later."""
    rows = rows.distinct
    stalls = rows.ticks[1:] <= rows.ticks[:-1]
    stalls[rows.offsets[1:] - 1] = False
    return stalls


def _repeated(rows: Rows, row: int) -> ValueError:
    hint = "" if rows.shape == "long" else ". If a column names the series, pass id_col="
    clock = rows.clock
    if clock.dated and clock.zone is None and rows.ticks[row] % (DAY // clock.tick):
        hint += (
            ". If the clocks went back then, give the times their zone: --time-zone for a "
            "file, or tz_localize(zone, ambiguous='infer') in pandas"
        )
    time = clock.text(rows.ticks[row])
    return ValueError(f"{rows.label(row)}: the timestamp {time} is repeated (duplicate rows){hint}")


def _read_wide(frame: nw.DataFrame[Any], names: Names) -> Rows:
    """A time index or column, and a column for each series."""
    native = frame.to_native()
    is_pandas = isinstance(native, pd.DataFrame)
    time = _wide_time_column(frame, names)
    times = _index_column(native) if time is None else native[time]
    if time is not None:
        native = native.drop(columns=time) if is_pandas else native.drop(time)
    if native.shape[1] == 0:
        raise ValueError(f"the table has times but no column of values. {_LONG_HINT}")
    if is_pandas:
        ids = Ids.of(pd.Series(native.columns.to_flat_index()))
    else:
        ids = Ids(np.array(native.columns, dtype=object), "polars", "String")
    # Read the times once, as a series whose values are the numbers of the rows.
    index = _read_long(ids.take(np.arange(1)), times, np.arange(len(times)))
    order = index.values.astype(np.int64)
    values = _wide_values(native)[order].T.ravel()
    try:
        values = frames.numbers(values)
    except SeriesError as error:
        series, row = divmod(error.row, len(order))
        place = f"{ids.label(series)} at {index.clock.text(index.ticks[row])}"
        raise ValueError(
            f"{place}: {error.cause}. Each column was read as a series. {_LONG_HINT}"
        ) from None
    declared = (_declared(native.index) if time is None else None) or index.declared
    counts, ticks = np.full(len(ids), len(order)), np.tile(index.ticks, len(ids))
    rows = replace(index, values=values, lengths=counts, ids=ids, ticks=ticks)
    return replace(rows, shape="wide", declared=declared, aligned=True)


def _wide_values(native: Frame) -> np.ndarray:
    if isinstance(native, pd.DataFrame):
        numeric = all(dtype.kind in "biuf" for dtype in set(native.dtypes))
        return native.to_numpy(np.float64, na_value=np.nan) if numeric else native.to_numpy(object)
    if all(dtype.is_float() or dtype.is_integer() for dtype in set(native.dtypes)):
        return native.to_numpy()
    return np.array(native.rows(), dtype=object)


def _wide_time_column(frame: nw.DataFrame[Any], names: Names) -> str | None:
    """None stands for a pandas index."""
    native = frame.to_native()
    if names.time in frame.columns:
        return names.time
    is_pandas = isinstance(native, pd.DataFrame)
    if is_pandas and is_time_index(native.index, names):
        return None
    # A column `y` among others is a long table whose time column has another name.
    if names.time == _DEFAULT.time and (names.target not in frame.columns or frame.shape[1] == 1):
        dated = [name for name, dtype in frame.schema.items() if dtype in (nw.Date, nw.Datetime)]
        if len(dated) == 1:
            return dated[0]
        if is_pandas and not dated:
            return None
    raise ValueError(f"the table has no column {names.time!r} and no time index. {_LONG_HINT}")
