"""Reading the data, and telling of series that have no result."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, cast

import numpy as np

from etsjax._tables import frames
from etsjax._tables.dataset import Dataset
from etsjax._tables.frames import Frame
from etsjax._tables.grid import read
from etsjax._tables.rows import Names


class Layout(TypedDict, total=False):
    """The keywords that describe the data, as in `etsjax.fit`."""

    period: int | None
    freq: str | int | None
    id_col: str | Sequence[str]
    time_col: str
    target_col: str


def read_data(
    data: Any,
    *,
    period: int | None = None,
    freq: str | int | None = None,
    id_col: str | Sequence[str] = Names.id,
    time_col: str = Names.time,
    target_col: str = Names.target,
) -> Dataset:
    keys = cast("str | tuple[str, ...]", id_col)  # `Names` checks it, and makes a list a tuple
    return read(data, Names(keys, time_col, target_col), period=period, freq=freq)


def report(dataset: Dataset, failed: np.ndarray, cause: Callable[[int], str]) -> None:
    if not failed.any():
        return
    row = int(failed.argmax())
    message = f"{dataset.ids.label(row)}: {cause(row)}"
    if dataset.single:
        raise ValueError(message)
    warnings.warn(f"{failed.sum()} of {len(failed)} series get NaN; {message}", stacklevel=3)


def beside_data(dataset: Dataset, columns: dict[str, np.ndarray]) -> Frame:
    """A table of the observations and of columns that line up with them."""
    panel = dataset.history
    observed = {dataset.names.target: frames.observed(dataset.ids.library, panel.values)}
    return dataset.table(panel.rows, panel.positions, observed, columns)


def describe(dataset: Dataset) -> str:
    return dataset.ids.label(0) if len(dataset) == 1 else f"{len(dataset):,} series"
