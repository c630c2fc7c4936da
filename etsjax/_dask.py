"""`forecast` and `backtest` for a Dask frame, all inside the graph.

The rows are shuffled so that each partition holds whole series, the partitions' surveys are merged
into one frequency, and each partition is then forecast as a pandas table is.
"""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from numbers import Real
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from etsjax._chunks import forecast_table
from etsjax._methods.distributions import Student
from etsjax._options import Options, Request
from etsjax._results.forecast import forecast_columns
from etsjax._results.models import FitWarning, failure_message
from etsjax._tables import frames, limits, matching, shapes
from etsjax._tables.calendar.frequency import parse_frequency, parse_span
from etsjax._tables.calendar.survey import Survey, survey
from etsjax._tables.dataset import HORIZON, Dataset
from etsjax._tables.rows import Names
from etsjax._windows import TooShort, backtest_table

_GROUP = "etsjax group"


def forecast_lazily(data: Any, future: Any, request: Request) -> dd.DataFrame:
    names, partitions = request.options.names(), data.npartitions
    if request.options.hierarchy is not None:
        raise ValueError("a hierarchy needs all its series together: .compute() the Dask frame")
    if request.schedule is None:
        matching.check_future(names.regressors, future)
    data = data.to_frame(names.target) if data.ndim == 1 else data
    values = (names.target, *names.regressors, *(names.pool or ()))
    parts = _whole_series(data, names, values, partitions)
    empty = _empty_result(parts._meta, request)
    plans = None
    if future is not None:  # equal ids hash alike, so its partitions line up with the data's
        plans = _whole_series(_as_dask(future), names, names.regressors, partitions)
    if names.pool is not None and partitions > 1:
        plans = None if plans is None else _whole_groups(plans, parts, names)
        parts = _whole_groups(parts, parts, names)
    surveyed = None
    if request.options.freq is None or request.options.absent == "zero":
        surveyed = parts.reduction(
            partial(_survey, request.options), _merge, meta=_boxed(Survey())[:0]
        )
    # Dask already runs a partition on each core.
    workers = request.runtime.workers or (1 if partitions > 1 else None)
    request = request._replace(runtime=replace(request.runtime, workers=workers, progress=False))
    forecast = partial(_forecast_partition, request, empty)
    h = request.h
    if partitions > 1 and _may_vary(request):  # all series get the same number of steps
        h = parts.map_partitions(partial(_steps, request), surveyed, meta=(None, "int64")).max()
    return parts.map_partitions(forecast, plans, surveyed, h, meta=empty, clear_divisions=True)


def _may_vary(request: Request) -> bool:
    """In finer data, the steps in a month depend on where a series ends."""
    if not isinstance(request.h, str) or parse_span(request.h, HORIZON).unit != "month":
        return False
    return request.options.freq is None or parse_frequency(request.options.freq).unit != "month"


def _as_dask(future: Any) -> dd.DataFrame:
    if isinstance(future, pd.DataFrame):
        flat = future.reset_index() if future.index.nlevels > 1 else future
        return dd.from_pandas(flat, npartitions=1, sort=False)
    if not (shapes.is_dask(future) and future.ndim == 2):
        raise ValueError("with a Dask frame, future= must be a Dask or pandas frame")
    return future


def _whole_series(frame: Any, names: Names, values: Sequence[str], partitions: int) -> Any:
    """The id, the time and these columns, with all the rows of a series in one partition."""
    columns = list(dict.fromkeys([*names.keys, names.time, *values]))
    select = partial(_select, names, columns)
    meta = select(frame._meta)
    frame = frame[[name for name in frame.columns if name in columns]]  # so the rest is not read
    frame = frame.map_partitions(select, meta=meta, clear_divisions=True)
    if frame.npartitions == partitions == 1:
        return frame
    return frame.shuffle(list(names.keys), npartitions=partitions)


def _whole_groups(frame: dd.DataFrame, data: dd.DataFrame, names: Names) -> dd.DataFrame:
    """Moves each series to the partition of its group, which `data` names."""
    numbered = partial(_numbered, names)
    meta = frame._meta.assign(**{_GROUP: np.uint64(0)})
    frame = frame.map_partitions(numbered, data, meta=meta, align_dataframes=False)
    return frame.shuffle(_GROUP, npartitions=data.npartitions)


def _numbered(names: Names, part: pd.DataFrame, data: pd.DataFrame) -> pd.DataFrame:
    keys = list(names.keys)
    series = data.drop_duplicates(keys)  # one that is in two groups is refused when it is read
    groups = series[list(names.pool or ())].assign(**{_GROUP: 0})
    numbers = pd.util.hash_pandas_object(groups, index=False)
    return part.merge(series[keys].assign(**{_GROUP: numbers}), on=keys)


def _select(names: Names, columns: list[str], part: pd.DataFrame) -> pd.DataFrame:
    if names.time not in part and shapes.is_time_index(part.index, names):
        part = part.reset_index(names=names.time)
    part = shapes.with_index_as_columns(part, names).reset_index(drop=True)
    return pd.DataFrame({name: shapes.column_of(part, name) for name in columns})


def _empty_result(meta: pd.DataFrame, request: Request) -> pd.DataFrame:
    """The result's columns and their types, which Dask needs before any row is read."""
    names, nothing = request.options.names(), np.zeros((0, 1))
    times = _empty_times(meta[names.time], request)
    columns = [*((key, meta[key]) for key in names.keys), (names.time, times)]
    if request.schedule is not None:
        columns += [("cutoff", times), (names.target, np.zeros(0))]
    for name in request.methods:
        columns += forecast_columns(name, Student(nothing, nothing), request.levels).items()
    return frames.make_frame("pandas", columns)


def _empty_times(times: pd.Series, request: Request) -> Any:
    """Reads a made-up row, which also refuses a period, freq or horizon that suits no data."""
    dtype = times.cat.categories.dtype if times.dtype == "category" else times.dtype
    if dtype.kind in "bcm":
        raise ValueError(
            f"the times in {times.name!r} must be dates, periods or integers, not {dtype}"
        )
    objects, freq = pd.api.types.is_object_dtype(dtype), request.options.freq
    counted = dtype.kind in "iuf" or (objects and isinstance(freq, Real))
    row = pd.DataFrame({"ds": pd.Series([1 if counted else "2000-01-03"]).astype(dtype), "y": 0.0})
    step = (1 if counted else "day") if freq is None else freq
    dataset = Options(period=request.options.period, freq=step).read(row)
    if isinstance(request.h, str) and freq is None and not counted:
        parse_span(request.h, HORIZON)  # its steps wait for the survey
    else:
        dataset.steps(request.h, HORIZON, limits.MAX_HORIZON)
    if objects:  # whatever they turn out to be
        return times.astype(object)
    return dataset.calendar.clock.column(np.zeros(0, np.int64), "pandas")


def _boxed(found: Survey) -> pd.DataFrame:
    """Dask's reductions pass frames from one level to the next."""
    return pd.DataFrame({"survey": [found]})


def _survey(options: Options, part: pd.DataFrame) -> pd.DataFrame:
    if part.empty:
        return _boxed(Survey())
    rows = shapes.read_rows(part, replace(options.names(), regressors=()), target=False)
    return _boxed(survey(rows, dates=options.absent == "zero"))


def _merge(surveys: pd.DataFrame) -> pd.DataFrame:
    return _boxed(reduce(Survey.merge, surveys["survey"]))


def _read(request: Request, part: pd.DataFrame, surveyed: pd.DataFrame | None) -> Dataset:
    options, found = request.options, Survey() if surveyed is None else surveyed["survey"].item()
    if options.freq is None:
        options = replace(options, freq=found.settle())
    return options.read(part, request.methods.values(), found.dates)


def _steps(request: Request, part: pd.DataFrame, surveyed: pd.DataFrame | None) -> pd.Series:
    if part.empty:
        return pd.Series([0])
    dataset = _read(request, part, surveyed)
    return pd.Series([(dataset.last_steps if request.schedule else dataset.horizon)(request.h)])


def _forecast_partition(
    request: Request,
    empty: pd.DataFrame,
    part: pd.DataFrame,
    future: pd.DataFrame | None,
    surveyed: pd.DataFrame | None,
    h: int | str,
) -> pd.DataFrame:
    if part.empty:
        return empty
    dataset = _read(request, part, surveyed)
    names = dataset.names
    if dataset.calendar.clock.zone and not hasattr(part[names.time].iloc[0], "tzinfo"):
        raise ValueError(  # each partition would choose a zone from its own offsets
            f"{dataset.ids.label(0)}: in a Dask frame, times cannot be text with a UTC offset. "
            f"Convert {names.time!r} with dask.dataframe.to_datetime(..., utc=True)"
        )
    request = request._replace(h=h)
    if request.schedule is None:
        table, statuses = forecast_table(dataset, request, future, whole=False)
        message = failure_message(dataset, statuses)
    else:
        try:
            table, message = backtest_table(dataset, request, request.schedule)
        except TooShort as error:  # another partition may have longer series
            table, message = empty.copy(), str(error)
    if message:
        # On a cluster, distributed's own `warn` also carries the warning to the user's process.
        warn = sys.modules.get("distributed", warnings).warn
        warn(f"in one partition, {message}", FitWarning)
    for name, dtype in empty.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):  # a shuffle may drop unknown ones
            table[name] = table[name].astype("category")
        elif isinstance(dtype, pd.ArrowDtype):
            table[name] = table[name].astype(dtype)
    return table
