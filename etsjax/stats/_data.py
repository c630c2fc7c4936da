"""A user's predictors and response as named float columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from etsjax._batch.panel import reworded
from etsjax._tables import frames


@dataclass(frozen=True)
class Sample:
    x: np.ndarray  # (rows, columns)
    y: np.ndarray  # (rows,)
    names: tuple[str, ...]
    response: str

    @property
    def complete(self) -> np.ndarray:
        return ~np.isnan(self.x).any(axis=1) & ~np.isnan(self.y)

    def new_rows(self, x: Any) -> np.ndarray:
        """New predictors in this sample's order: by name where they have names."""
        one_row = isinstance(x, pd.Series) and any(name in x.index for name in self.names)
        columns = _named_columns(x.to_dict() if one_row else x)
        if columns is None:
            rows = np.atleast_1d(_numbers(x, "x"))
            rows = rows[:, None] if rows.ndim == 1 and len(self.names) == 1 else np.atleast_2d(rows)
            if rows.shape[1:] != (len(self.names),):
                raise ValueError(f"x must have the columns {list(self.names)}, not {rows.shape}")
            return rows
        if missing := [name for name in self.names if name not in columns]:
            raise ValueError(f"x lacks the columns {missing}")
        _check_aligned(columns[name] for name in self.names)
        return _stack({name: columns[name] for name in self.names})


def read_sample(x: Any, y: Any) -> Sample:
    columns = _named_columns(x)
    _check_aligned([y, *([x] if columns is None else columns.values())])
    if columns is None:
        array = _numbers(x, "x")
        if array.ndim == 2:
            columns = {f"x{j}": column for j, column in enumerate(array.T, start=1)}
        else:
            columns = {_name(x, "x"): array}
    if not columns:
        raise ValueError("x has no columns")
    response = _name(y, "y")
    predictors, values = _stack(columns), _stack({response: y})[:, 0]
    if len(predictors) != len(values):
        raise ValueError(f"x has {len(predictors)} rows, but y has {len(values)}")
    return Sample(predictors, values, tuple(columns), response)


def _check_aligned(columns: Iterable[Any]) -> None:
    """Rows match by position, so pandas columns must have one index."""
    indexes = [column.index for column in columns if isinstance(column, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError("the columns have different indexes; align them, or pass arrays")


def _name(column: Any, default: str) -> str:
    return str(getattr(column, "name", None) or default)


def _named_columns(x: Any) -> dict[str, Any] | None:
    frame = nw.from_native(x, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        x = {column.name: column.to_native() for column in frame.iter_columns()}
    return {str(name): column for name, column in x.items()} if isinstance(x, Mapping) else None


def _stack(columns: dict[str, Any]) -> np.ndarray:
    arrays = {name: np.atleast_1d(_numbers(column, name)) for name, column in columns.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) > 1 for shape in shapes.values()):
        raise ValueError(f"columns must be one-dimensional and equally long, not {shapes}")
    return np.column_stack(list(arrays.values()))


def _numbers(values: Any, name: str) -> np.ndarray:
    array = np.asarray(values)
    with reworded(lambda row: f"column {name!r}:"):
        return frames.numbers(array.ravel()).reshape(array.shape)
