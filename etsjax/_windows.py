"""Rolling-origin evaluation: forecast the past from earlier cutoffs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._methods.protocol import OK, Columns, Method
from etsjax._options import Request, Schedule
from etsjax._results.forecast import forecast_columns
from etsjax._results.models import NAMED_IN_WARNING, FittedMethod, failure_message
from etsjax._results.reconciled import reconciled
from etsjax._tables import frames, limits
from etsjax._tables.dataset import Dataset, Hierarchy
from etsjax._tables.frames import Frame


class TooShort(ValueError):
    """No series has room for the windows."""


class _Batch(NamedTuple):
    """A model that stands at the cutoffs of some windows."""

    model: FittedMethod
    seen: Panel  # its rows, which only a hierarchy needs
    stops: np.ndarray  # (series, some windows)


@dataclass(frozen=True)
class _Windows:
    """Window `w` of series `s` trains on steps `starts[s, w]:stops[s, w]`, which may be none."""

    history: Panel
    tree: Hierarchy | None
    starts: np.ndarray  # (series, windows)
    stops: np.ndarray  # (series, windows)
    steps: int

    def cut(self, starts: np.ndarray, stops: np.ndarray) -> Panel:
        """A panel with a row for each series and each column of the arguments."""
        rows = np.repeat(np.arange(len(self.history)), starts.size // len(self.history))
        return self.history.windows(rows, starts.ravel(), stops.ravel())

    def tests(self, stops: np.ndarray) -> Panel:
        return self.cut(stops, np.where(stops > 0, stops + self.steps, 0))

    def forecast(self, name: str, levels: list[float], batch: _Batch) -> Columns:
        """Columns of shape `(*stops.shape, steps)`."""
        model, seen, stops = batch
        tests = self.tests(stops)
        horizon = model.horizon(self.steps, tests.regressors_over(self.steps), tests.dates)
        found = reconciled(self.tree, model.fitted, seen, horizon, begun=stops.ravel() > 0)
        lacking = np.repeat((model.fitted.status != OK) & (self.tree is None), self.steps)
        for regressor in tests.regressors.values() if model.takes_regressors else ():
            lacking |= np.isnan(tests.padded(slice(None), self.steps, regressor)).ravel()
        return {
            header: np.where(lacking, np.nan, column).reshape(*stops.shape, -1)
            for header, column in forecast_columns(name, found, levels, copy=None).items()
        }


def backtest_table(dataset: Dataset, request: Request, schedule: Schedule) -> tuple[Frame, str]:
    """Also gives a warning of the windows that failed or are left out, or nothing."""
    plan = _layout(dataset, request.h, schedule)
    batches = _refitting if schedule.refit else _advancing
    columns, statuses = [], {}
    for name, method in request.methods.items():
        parts, status = [], []
        for batch in batches(plan, method, request.runtime):
            parts.append(plan.forecast(name, request.levels, batch))
            status.append(batch.model.fitted.status.reshape(batch.stops.shape))
        columns.append({header: np.hstack([part[header] for part in parts]) for header in parts[0]})
        statuses[name] = _first_failures(dataset, plan, np.hstack(status))
    message = _report(dataset, plan, statuses)
    return _table(dataset, plan, columns), message


def _layout(dataset: Dataset, h: object, schedule: Schedule) -> _Windows:
    count, step, train_size, refit = schedule
    steps = dataset.last_steps(h)
    stride = steps if step is None else dataset.steps(step, "step")
    held_out = steps + (count - 1) * stride
    if dataset.lengths.max() <= held_out:
        row = int(dataset.lengths.argmax())
        raise TooShort(
            f"{dataset.ids.label(row)}{'' if dataset.single else ', the longest,'} is too short: "
            f"it has {dataset.lengths[row]:,} steps and the windows hold out {held_out:,}. "
            "Lower windows, step or h"
        )
    limits.check_cells(len(dataset) * count * steps, "the backtest")
    stops = np.maximum(dataset.lengths[:, None] - held_out + stride * np.arange(count), 0)
    starts = np.zeros_like(stops)
    if train_size is not None:
        starts = np.maximum(stops - dataset.steps(train_size, "train_size"), 0)
    if refit:
        limits.check_cells(int((stops - starts).sum()), "the training windows")
    return _Windows(dataset.history, dataset.hierarchy, starts, stops, steps)


def _refitting(plan: _Windows, method: Method, runtime: Runtime) -> Iterator[_Batch]:
    """All the windows at once, but those of a hierarchy one by one."""
    count = 1 if plan.tree is None else plan.stops.shape[1]
    for starts, stops in np.split(np.stack([plan.starts, plan.stops]), count, axis=-1):
        seen = plan.cut(starts, stops)
        yield _Batch(FittedMethod.fit(method, seen, runtime), seen, stops)


def _advancing(plan: _Windows, method: Method, runtime: Runtime) -> Iterator[_Batch]:
    # A series that starts late is fitted at its own first cutoff, and waits there for the rest.
    first = np.arange(len(plan.stops)), (plan.stops > 0).argmax(axis=1)
    reached = np.maximum(plan.stops, plan.stops[first][:, None])
    seen = plan.cut(plan.starts[first], plan.stops[first])
    model = FittedMethod.fit(method, seen, runtime)
    # The default keeps no estimates, and a series that waits must not teach its group meanwhile.
    if model.is_default and plan.history.dates and plan.history.dates.pool:
        starts = np.minimum(plan.starts[first][:, None], plan.stops)
        yield from _refitting(replace(plan, starts=starts), method, runtime)
        return
    for window, stops in enumerate(plan.stops.T):
        if window > 0:
            new = plan.cut(reached[:, window - 1], reached[:, window])
            model = replace(model, fitted=model.fitted.advance(new))
            seen = seen if plan.tree is None else plan.cut(plan.starts[first], reached[:, window])
        yield _Batch(model, seen, stops[:, None])


def _first_failures(dataset: Dataset, plan: _Windows, status: np.ndarray) -> np.ndarray:
    """Each series' status in the first window that failed, of those in the table."""
    status = np.where(plan.stops > 0, status, OK).astype(object)
    rows, first = np.arange(len(status)), (status != OK).argmax(axis=1)
    causes, stops = status[rows, first], plan.stops[rows, first]
    for row in np.flatnonzero(causes != OK)[:NAMED_IN_WARNING]:  # the rest are only counted
        causes[row] += f" (at the cutoff {dataset.calendar.text(row, stops[row] - 1)})"
    return causes


def _report(dataset: Dataset, plan: _Windows, statuses: dict[str, np.ndarray]) -> str:
    """Raise for a lone series. For a panel, tell of windows that failed or are left out."""
    outcome = "could not be fitted in some window, which gets NaN"
    failed = failure_message(dataset, statuses, outcome)
    if failed and dataset.single:
        raise ValueError(failed)
    windows = plan.stops.shape[1]
    causes = [OK, *(f"is too short for {n + 1} of the {windows} windows" for n in range(windows))]
    lost = np.array(causes, dtype=object)[(plan.stops == 0).sum(axis=1)]
    late = failure_message(dataset, {"": lost}, "start too late, so windows are left out")
    return ". ".join(filter(None, [failed, late]))


def _table(dataset: Dataset, plan: _Windows, forecasts: list[Columns]) -> Frame:
    kept = plan.stops > 0
    rows = np.repeat(np.nonzero(kept)[0], plan.steps)
    stops = plan.stops[kept]
    cutoffs = {"cutoff": dataset.times(rows, np.repeat(stops - 1, plan.steps))}
    actual = frames.observed(dataset.ids.library, plan.tests(plan.stops).values)
    columns = [{header: c[kept].ravel() for header, c in part.items()} for part in forecasts]
    steps = (stops[:, None] + np.arange(plan.steps)).ravel()
    return dataset.table(rows, steps, cutoffs, {dataset.names.target: actual}, *columns)
