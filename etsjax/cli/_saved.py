"""A saved fit on the command line, and the files that go with it."""

from dataclasses import replace

import pandas as pd

import etsjax
from etsjax._tables.ids import Keys
from etsjax._tables.rows import Names
from etsjax.cli._files.reading import Table, read_table
from etsjax.cli._shared import Shared

SUFFIX = ".etsjax"


def is_saved(path: str) -> bool:
    return path.lower().endswith(SUFFIX)


def check_name(path: str) -> None:
    if not is_saved(path):
        raise ValueError(f"a saved fit is known by its name, so end {path!r} with {SUFFIX}")


def load(shared: Shared, path: str) -> etsjax.Fit:
    shared.refuse_model_options()
    return etsjax.load(path)


def read_for(
    fit: etsjax.Fit, path: str, shared: Shared, future: bool = False
) -> pd.DataFrame | pd.Series:
    """A file's rows under the fit's own names, which are also looked for where none are given."""
    dataset, reading = fit._dataset, shared.reading()
    dataset = dataset.hierarchy.bottom if dataset.hierarchy else dataset
    names, clock, usual = dataset.names, dataset.calendar.clock, Names()
    reading = replace(
        reading,
        id_cols=reading.id_cols or [key for key in names.keys if key != usual.id],
        time_cols=reading.time_cols or [names.time] * (names.time != usual.time),
        target_cols=reading.target_cols or [names.target] * (names.target != usual.target),
        regressors=names.regressors,
        time_zone=reading.time_zone or clock.zone,
        date_format=reading.date_format or (None if clock.dated else "integer"),
    )
    history = None
    if future:
        last = pd.Series(0.0, clock.column(dataset.last_ticks[:1], "pandas"))
        keyed = replace(reading, id_cols=() if dataset.single else names.keys)
        history = Table(last, names, keyed, None)
    table = read_table(path, reading, history)
    data = table.data
    if data.ndim == 1 or table.names.time not in data.columns:
        return data
    own = [*table.names.keys, table.names.time, table.names.target]
    data = data.rename(columns=dict(zip(own, [*names.keys, names.time, names.target], strict=True)))
    parts = dataset.ids.parts if isinstance(dataset.ids, Keys) else [dataset.ids]
    for key, ids in zip(names.keys, parts, strict=True):
        if key in data and ids.values.dtype.kind in "iu":  # a text file's ids are text
            data[key] = pd.to_numeric(data[key].astype(object))
    return data
