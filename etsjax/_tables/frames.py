"""Columns of pandas and Polars: ids and numbers in, tables out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from etsjax._batch.panel import SeriesError

Frame = Any  # a pandas or Polars DataFrame
Column = Any  # a pandas or Polars Series


@dataclass(frozen=True, eq=False)
class Ids:
    """The names of the series, with what it takes to give them back in the type they came in."""

    values: np.ndarray
    library: str  # "pandas" or "polars"
    dtype: str  # as that library spells it
    categories: "Ids | None" = None
    ordered: bool = False

    @classmethod
    def of(cls, column: Column) -> "Ids":
        dtype = column.dtype
        if not isinstance(column, pd.Series):
            name = dtype.base_type().__name__
            categories = cls.of(dtype.categories) if name == "Enum" else None
            return cls(column.to_numpy(), "polars", name, categories)
        values = column.to_numpy(copy=True)
        if isinstance(dtype, pd.CategoricalDtype):
            categories = cls.of(pd.Series(dtype.categories))
            return cls(values, "pandas", "category", categories, bool(dtype.ordered))
        name = f"string[{dtype.storage}]" if str(dtype) == "string" else str(dtype)
        return cls(values, "pandas", name)

    def __len__(self) -> int:
        return len(self.values)

    def label(self, row: int) -> str:
        return f"series {self.values[row : row + 1].tolist()[0]!r}"

    def find(self, values: np.ndarray) -> np.ndarray:
        """The row of each id, or -1."""
        return self._index.get_indexer(_as_index(values))

    def column(self, rows: np.ndarray) -> Column:
        return take(self._column, rows)

    @cached_property
    def _index(self) -> pd.Index:
        return _as_index(self.values)

    @cached_property
    def _column(self) -> Column:
        if self.library == "pandas":
            if self.categories is None:
                return pd.Series(self.values, dtype=self.dtype)
            dtype = pd.CategoricalDtype(pd.Index(self.categories._column), self.ordered)
            return pd.Series(self.values, dtype=dtype)
        import polars as pl

        column = pl.Series(self.values.tolist() if self.values.dtype == object else self.values)
        if self.categories is not None:
            return column.cast(pl.Enum(self.categories._column))
        return column.cast(pl.Categorical) if self.dtype == "Categorical" else column


def _as_index(values: np.ndarray) -> pd.Index:
    return pd.Index(values, dtype=values.dtype if values.dtype == object else None)


def take(column: Column, rows: np.ndarray) -> Column:
    if isinstance(column, pd.Series):
        return pd.Series(column.array.take(rows), dtype=column.dtype, copy=False)
    return column.gather(rows)


def first_null(column: Column) -> int | None:
    nulls = nw.from_native(column, series_only=True).is_null()
    return int(nulls.to_numpy().argmax()) if nulls.any() else None


def run_starts(column: Column) -> np.ndarray:
    """The rows that differ from the one before. Far quicker than hashing every row."""
    values = column.array if isinstance(column, pd.Series) else column
    if isinstance(values, pd.arrays.NumpyExtensionArray):
        values = np.asarray(values)
    changes = np.asarray(values[1:] != values[:-1], dtype=bool)
    return np.concatenate([[0], np.flatnonzero(changes) + 1])


def factorize(column: Column) -> tuple[np.ndarray, Column]:
    """A code for each row, and the distinct values in the library's own order. Takes no nulls."""
    if isinstance(column, pd.Series):
        codes, distinct = column.factorize(sort=True)
        return codes, pd.Series(distinct, dtype=column.dtype)
    distinct = column.unique().sort()
    codes = column.replace_strict(distinct, np.arange(len(distinct)))
    return codes.to_numpy().astype(np.int64), distinct


def numbers(column: Column | np.ndarray) -> np.ndarray:
    """A column as float64, with NaN for what is missing. A `SeriesError` gives a bad row."""
    if isinstance(column, pd.Series) and column.dtype.kind in "biuf":
        column = column.to_numpy(dtype=np.float64, na_value=np.nan)
    values = column if isinstance(column, np.ndarray) else column.to_numpy()
    if values.dtype.kind in "OUT":
        values = _parse_numbers(values.astype(object))
    if values.dtype.kind not in "biuf":
        raise SeriesError(0, f"values of type {values.dtype} are not numeric")
    values = np.asarray(values, dtype=np.float64)
    if (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        raise SeriesError(row, f"the value {values[row]} is infinite (use NaN for a missing one)")
    return values


def _parse_numbers(objects: np.ndarray) -> np.ndarray:
    values = pd.to_numeric(objects, errors="coerce")
    if (failed := pd.isna(values) & ~pd.isna(objects)).any():
        row = int(failed.argmax())
        raise SeriesError(row, f"the value {objects[row]!r} is not numeric")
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
