"""The names of the series, with what it takes to give them back in the types they came in."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from etsjax._tables import frames
from etsjax._tables.frames import Column

_PADDING = re.compile(r"(\.0| 00:00:00)$")


@dataclass(frozen=True, eq=False)
class Ids:
    """The distinct values of one column."""

    values: np.ndarray
    library: str  # "pandas" or "polars"
    dtype: str  # as that library spells it
    categories: "Ids | None" = None
    ordered: bool = False

    @classmethod
    def of(cls, column: Column, dtype: Any = None) -> "Ids":
        """`dtype` is the column's before it was `decoded`."""
        dtype = column.dtype if dtype is None else dtype
        if not isinstance(column, pd.Series):
            name = dtype.base_type().__name__
            categories = cls.of(dtype.categories) if name == "Enum" else None
            in_numpy = not name.endswith("128") and not getattr(dtype, "time_zone", None)
            values = column.to_numpy() if in_numpy else objects(column.to_list())
            return cls(values, "polars", name, categories)
        values = column.to_numpy(copy=True)
        if isinstance(dtype, pd.CategoricalDtype):
            categories = cls.of(pd.Series(dtype.categories))
            return cls(values, "pandas", "category", categories, bool(dtype.ordered))
        name = f"string[{dtype.storage}]" if str(dtype) == "string" else str(dtype)
        return cls(values, "pandas", name)

    def __len__(self) -> int:
        return len(self.values)

    def title(self, row: int) -> str:
        return str(self.values[row])

    def label(self, row: int) -> str:
        return f"series {self.plain([row])[0]!r}"

    def plain(self, rows: Any = slice(None)) -> np.ndarray:
        """As Python's objects."""
        return _as_index(self.values[rows]).to_numpy(object)

    def find(self, values: np.ndarray) -> np.ndarray:
        """The row of each id, or -1."""
        return self._index.get_indexer(_as_index(values))

    def listed(self, given: Any) -> np.ndarray:
        """One id or several, as a user gives them."""
        if isinstance(given, np.ndarray):
            return given.ravel()
        several = np.iterable(given) and not isinstance(given, str | bytes)
        return objects(given if several else [given])

    def columns(self, rows: np.ndarray) -> list[Column]:
        return [frames.take(self._column, rows)]

    def with_nulls(self, rows: np.ndarray) -> Column:
        """A column that is null where the row is -1."""
        if self.library == "polars":
            return self._column.extend_constant(None, 1).gather(np.where(rows < 0, len(self), rows))
        column = self._column
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
            column = column.convert_dtypes()
        values = column.array.take(rows, allow_fill=True)
        return pd.Series(values, dtype=column.dtype, copy=False)

    def take(self, rows: np.ndarray) -> "Ids":
        return replace(self, values=self.values[rows])

    def followed_by(self, other: "Ids") -> "Ids":
        """With more values, in this column's type where that holds them."""
        if not len(other):
            return self
        if _kind(self.values) != _kind(other.values):
            raise ValueError(
                f"{other.label(0)} has an id of another type than the fit's, "
                f"such as {self.plain([0])[0]!r}"
            )
        in_numpy = self.values.dtype != object and other.values.dtype != object
        values = np.concatenate([ids.values if in_numpy else ids.plain() for ids in (self, other)])
        if in_numpy and (values.astype(self.values.dtype) != values).any():
            return Ids(values, self.library, str(values.dtype))
        categories = self.categories
        dtype = re.sub(r"indices=u?int(8|16)", "indices=int32", self.dtype)
        if categories is not None:
            unknown = np.flatnonzero(categories.find(other.values) < 0)
            categories = categories.followed_by(other.take(unknown))
        return Ids(values.astype(self.values.dtype), self.library, dtype, categories, self.ordered)

    def ranks(self) -> np.ndarray:
        """Each one's place in its library's order."""
        return frames.factorize(frames.decoded(self._column))[0]

    @cached_property
    def _index(self) -> pd.Index:
        return _as_index(self.values)

    @cached_property
    def _column(self) -> Column:
        if self.library == "pandas":
            if self.categories is None:
                return pd.Series(self.values, dtype=_pandas_type(self.dtype))
            dtype = pd.CategoricalDtype(pd.Index(self.categories._column), self.ordered)
            return pd.Series(self.values, dtype=dtype)
        import polars as pl

        wide = getattr(pl, self.dtype) if self.dtype.endswith("128") else None
        values = self.values.tolist() if self.values.dtype == object else self.values
        column = pl.Series(values, dtype=wide)
        if self.categories is not None:
            return column.cast(pl.Enum(self.categories._column))
        return column.cast(pl.Categorical) if self.dtype == "Categorical" else column


@dataclass(frozen=True, eq=False)
class Keys:
    """Ids that are made of several columns. Each is a tuple, with None for a key that is summed."""

    parts: tuple[Ids, ...]
    codes: np.ndarray  # (columns, series) each one's place among its column's values, or -1

    def __len__(self) -> int:
        return self.codes.shape[1]

    @property
    def library(self) -> str:
        return self.parts[0].library

    @cached_property
    def values(self) -> np.ndarray:
        return self.plain()

    def title(self, row: int) -> str:
        keys = self.plain([row])[0]
        return " / ".join("all" if key is None else str(key) for key in keys)

    def label(self, row: int) -> str:
        return f"series {self.plain([row])[0]!r}"

    def plain(self, rows: Any = slice(None)) -> np.ndarray:
        pairs = zip(self.parts, self.codes[:, rows], strict=True)
        columns = (np.where(codes < 0, np.array(None), part.plain(codes)) for part, codes in pairs)
        return objects(zip(*columns, strict=True))

    def find(self, values: np.ndarray) -> np.ndarray:
        return np.array([self._rows.get(value, -1) for value in values], np.int64)

    def listed(self, given: Any) -> np.ndarray:
        """A tuple is one id, and a list or a table of the keys is several."""
        if frames.is_frame(given):
            given = nw.from_native(given).rows()
        several = np.iterable(given) and not isinstance(given, tuple | str | bytes)
        ids = given if several else [given]
        whole = (each if isinstance(each, tuple | list) else (each,) for each in ids)
        return objects(tuple(None if pd.isna(key) else key for key in each) for each in whole)

    def columns(self, rows: np.ndarray) -> list[Column]:
        summed = (self.codes < 0).any()
        pairs = zip(self.parts, self.codes, strict=True)
        return [
            frames.take(part.with_nulls(codes) if summed else part.columns(codes)[0], rows)
            for part, codes in pairs
        ]

    def take(self, rows: np.ndarray) -> "Keys":
        return replace(self, codes=self.codes[:, rows])

    def followed_by(self, other: "Keys") -> "Keys":
        parts, codes = [], []
        for own, theirs, more in zip(self.parts, other.parts, other.codes, strict=True):
            parts.append(own.followed_by(theirs.take(np.flatnonzero(own.find(theirs.values) < 0))))
            codes.append(parts[-1].find(theirs.values)[more])
        return Keys(tuple(parts), np.hstack([self.codes, codes]))

    def ranks(self) -> np.ndarray:
        ranks = [part.ranks()[codes] for part, codes in zip(self.parts, self.codes, strict=True)]
        return distinct_rows(ranks)[0]

    @cached_property
    def _rows(self) -> dict[tuple[Any, ...], int]:
        return {value: row for row, value in enumerate(self.values)}


AnyIds = Ids | Keys


def grouped(columns: dict[str, Column]) -> tuple[AnyIds, tuple[np.ndarray, np.ndarray]]:
    """The sorted ids, and the runs of rows with one id: where each starts, and its series."""
    plain = {name: frames.decoded(column) for name, column in columns.items()}
    for name, column in plain.items():
        if (row := frames.first_null(column)) is not None:
            raise ValueError(f"row {row} has no id in the column {name!r}")
    ends = np.flatnonzero(reduce(np.logical_or, map(frames.changes, plain.values())))
    starts = np.append(0, ends + 1)
    parts, codes = [], []
    for name, column in plain.items():
        try:
            own, distinct = frames.factorize(frames.take(column, starts))
        except TypeError as error:
            raise ValueError(f"the ids in {name!r} must be text or numbers ({error})") from None
        parts.append(Ids.of(distinct, columns[name].dtype))
        codes.append(own)
    if len(parts) == 1:
        return parts[0], (starts, codes[0])
    series, distinct = distinct_rows(codes)
    return Keys(tuple(parts), distinct), (starts, series)


def ids_in(table: nw.DataFrame[Any], keys: Sequence[str], ids: AnyIds) -> np.ndarray:
    """The row among `ids` of each row of a table, whose keys may be null. -1 if it has none."""
    if isinstance(ids, Keys):
        return ids.find(ids.listed(table.select(keys).to_native()))
    return ids.find(objects(table[keys[0]].to_list()))


def distinct_rows(codes: Sequence[np.ndarray] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the sorted distinct rows, and those rows.

    `codes` is (columns, rows), and holds integers from -1 up.
    """
    places = np.zeros(len(codes[0]), np.int64)
    for column in codes:
        places = pd.factorize(places * (column.max() + 2) + column + 1, sort=True)[0]
    examples = np.empty(places.max() + 1, np.int64)
    examples[places] = np.arange(len(places))
    return places, np.array([column[examples] for column in codes])


def as_keys(ids: AnyIds) -> Keys:
    return ids if isinstance(ids, Keys) else Keys((ids,), np.arange(len(ids))[None])


def as_text(ids: Iterable[Any]) -> np.ndarray:
    """So that 7, 7.0 and "7" are one id, as are a date and its midnight."""
    keys = (each if isinstance(each, tuple) else (each,) for each in ids)
    return objects("\t".join(_PADDING.sub("", str(k).strip()) for k in key) for key in keys)


def objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, dtype=object)


def _as_index(values: np.ndarray) -> pd.Index:
    return pd.Index(values, dtype=object if values.dtype == object else None, tupleize_cols=False)


def _kind(values: np.ndarray) -> str:
    kind = pd.api.types.infer_dtype(values)
    return {"floating": "integer", "datetime64": "date", "datetime": "date"}.get(kind, kind)


def _pandas_type(name: str) -> Any:
    """pandas cannot read back its own names for Arrow's types that have parameters."""
    if not re.fullmatch(r"(decimal\d+\(|dictionary<).*\[pyarrow\]", name):
        return name
    import pyarrow as pa

    if decimal := re.match(r"(decimal\d+)\((\d+), (-?\d+)", name):
        return pd.ArrowDtype(getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3])))
    values, indices, ordered = re.findall(r"values=(.+), indices=(\w+), ordered=(\d)", name)[0]
    kinds = map(pa.type_for_alias, (indices, values))
    return pd.ArrowDtype(pa.dictionary(*kinds, ordered == "1"))
