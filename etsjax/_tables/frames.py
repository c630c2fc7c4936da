"""Columns of pandas and Polars: values and numbers in, tables out."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from etsjax._batch.panel import SeriesError, refuse_rows

Frame = Any  # a pandas or Polars DataFrame
Column = Any  # a pandas or Polars Series


def series_of(column: Column) -> nw.Series[Any]:
    return nw.from_native(column, series_only=True)


def is_frame(data: object) -> bool:
    return nw.dependencies.is_pandas_dataframe(data) or nw.dependencies.is_polars_dataframe(data)


def take(column: Column, rows: np.ndarray) -> Column:
    if isinstance(column, pd.Series):  # narwhals would take the index too, at twice the cost
        return pd.Series(column.array.take(rows), dtype=column.dtype, copy=False)
    return column.gather(rows)


def decoded(column: Column) -> Column:
    """Arrow's categories as their values, since pandas cannot compare or sort them."""
    arrow = getattr(column.dtype, "pyarrow_dtype", None)
    if arrow is None or not hasattr(arrow, "index_type"):
        return column
    return column.astype(pd.ArrowDtype(arrow.value_type))


def first_null(column: Column) -> int | None:
    nulls = series_of(column).is_null()
    return int(nulls.to_numpy().argmax()) if nulls.any() else None


def changes(column: Column) -> np.ndarray:
    """Whether each row differs from the next. Far quicker than hashing every row."""
    values = column.array if isinstance(column, pd.Series) else column
    if isinstance(values, pd.arrays.NumpyExtensionArray):
        values = np.asarray(values)
    values = values.codes if isinstance(values, pd.Categorical) else values
    return np.asarray(values[1:] != values[:-1], dtype=bool)


def factorize(column: Column) -> tuple[np.ndarray, Column]:
    """A code for each row, and the distinct values in the library's own order. Takes no nulls."""
    if isinstance(column, pd.Series):
        codes, distinct = column.factorize(sort=True)
        return codes, pd.Series(distinct, dtype=column.dtype)
    return column.rank("dense").to_numpy().astype(np.int64) - 1, column.unique().sort()


def numbers(column: Column | np.ndarray) -> np.ndarray:
    """A column as float64, with NaN for what is missing. A `SeriesError` gives a bad row."""
    if isinstance(column, pd.Series) and column.dtype.kind in "biuf":
        column = column.to_numpy(dtype=np.float64, na_value=np.nan)
    elif not isinstance(column, np.ndarray | pd.Series) and series_of(column).dtype.is_numeric():
        column = series_of(column).cast(nw.Float64)
    values = column if isinstance(column, np.ndarray) else column.to_numpy()
    if values.dtype.kind in "OUT":
        values = _parse_numbers(values.astype(object))
    if values.dtype.kind not in "biuf":
        raise SeriesError(0, f"values of type {values.dtype} are not numeric")
    values = np.asarray(values, dtype=np.float64)
    infinite = "is infinite (use NaN for a missing one)"
    refuse_rows(np.isinf(values), lambda row: f"the value {values[row]} {infinite}")
    return values


def _parse_numbers(objects: np.ndarray) -> np.ndarray:
    values = pd.to_numeric(objects, errors="coerce")
    failed = pd.isna(values) & ~pd.isna(objects)
    refuse_rows(failed, lambda row: f"the value {objects[row]!r} is not numeric")
    return values


def make_frame(library: str, columns: list[tuple[str, Column | np.ndarray]]) -> Frame:
    names = [name for name, _ in columns]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"the result would have two columns named {name!r}: rename yours")
    if library == "pandas":
        return pd.DataFrame(dict(columns), copy=False)
    import polars as pl

    def text_as_list(column: Column) -> Column:
        objects = isinstance(column, np.ndarray) and column.dtype == object
        return column.tolist() if objects else column

    return pl.DataFrame({name: text_as_list(column) for name, column in columns})


def observed(library: str, values: np.ndarray) -> Column:
    """Observations as a column, marking the missing ones as the library's own means skip them."""
    if library == "pandas":
        return values.copy()
    import polars as pl

    return pl.Series(values.copy(), nan_to_null=True)


def stack(frames: list[Frame]) -> Frame:
    """Tables one below the other, with the columns of them all."""
    if len(frames) == 1:
        return frames[0]
    if isinstance(frames[0], pd.DataFrame):
        return pd.concat(frames, ignore_index=True)
    import polars as pl

    return pl.concat(frames, how="diagonal_relaxed")
