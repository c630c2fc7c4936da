"""A saved fit on the command line, and the files that go with it."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

import etsjax
from etsjax._tables.dataset import Dataset
from etsjax._tables.ids import as_keys
from etsjax._tables.rows import Names
from etsjax.cli._files.history import History, Reading
from etsjax.cli._files.reading import Table, read_table
from etsjax.cli._files.sheet import NoRows
from etsjax.cli._shared import Shared

SUFFIX = ".etsjax"


def is_saved(path: str) -> bool:
    return path.lower().endswith(SUFFIX)


def load(shared: Shared, path: str) -> etsjax.Fit:
    shared.refuse_model_options()
    return etsjax.load(path)


def save(fit: etsjax.Fit, reading: Reading, path: str) -> None:
    """The first file that a fit reads settles how the rest are read."""
    replace(fit, _reading=fit._reading or asdict(replace(reading, workers=None))).save(path)


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Wait until no other command is changing this fit."""
    while sys.platform != "win32" and os.path.exists(path):
        import fcntl

        with open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):  # not replaced meanwhile
                yield
                return
    yield


def updated(shared: Shared, path: str, restate: bool, refit: bool) -> etsjax.Fit:
    with locked(path):
        fit = load(shared, path)
        try:
            table = read_for(fit, shared.file, shared)
        except NoRows as error:
            warnings.warn(f"{error}, so the fit is as it was", stacklevel=2)
            return fit.update([])
        fit = fit.update(table.data, restate=restate, refit=refit)
        save(fit, table.reading, path)
        return fit


def read_for(fit: etsjax.Fit, path: str, shared: Shared, future: bool = False) -> Table:
    """A file's rows under the fit's own names. An option that is given holds for this file."""
    dataset = fit._dataset.hierarchy.bottom if fit._dataset.hierarchy else fit._dataset
    kept = Reading(**fit._reading) if fit._reading else _reading_of(dataset)
    ids = [pd.Index(key.values).unique() for key in as_keys(dataset.ids).parts]
    reading = replace(shared.reading(kept), regressors=dataset.names.regressors)
    reading = replace(reading, pool=dataset.names.pool or ())
    if not dataset.calendar.clock.dated:
        reading = replace(reading, date_format="integer")
    table = read_table(path, reading, History(dataset.names, ids, dataset.single, future))
    if table.reading.shape == "bare" and len(table.data) < dataset.lengths[0]:
        raise ValueError(f"{path} has no times, so it must hold the whole series from its start")
    return table


def _reading_of(dataset: Dataset) -> Reading:
    """For a fit that has read no file. The usual names say nothing of what its files are like."""
    names, usual, clock = dataset.names, Names(), dataset.calendar.clock
    first = dataset.calendar.ticks(np.zeros(2, np.int64), np.arange(2))
    return Reading(
        id_cols=names.keys if names.id != usual.id else (),
        time_cols=(names.time,) if names.time != usual.time else (),
        target_cols=(names.target,) if names.target != usual.target else (),
        time_zone=clock.zone,
        daily=not clock.dated or clock.index(first).is_normalized,
    )
