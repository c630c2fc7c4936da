"""Rolling-origin evaluation: forecast the past from earlier cutoffs."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from etsjax._batch.panel import Panel, SeriesError
from etsjax._batch.runtime import Runtime
from etsjax._methods.protocol import OK, Columns, Method
from etsjax._options import Models, Options, refuse_unknown
from etsjax._results.fit import regressors_over
from etsjax._results.forecast import forecast_columns
from etsjax._results.models import NAMED_IN_WARNING, FittedMethod, FitWarning, failure_message
from etsjax._tables import frames, limits
from etsjax._tables.dataset import Dataset
from etsjax._tables.frames import Frame
from etsjax._tables.limits import Levels


@dataclass(frozen=True)
class _Windows:
    """Window `w` of series `s` trains on steps `starts[s, w]:stops[s, w]`, which may be none."""

    history: Panel
    starts: np.ndarray  # (series, windows)
    stops: np.ndarray  # (series, windows)
    steps: int

    def cut(self, starts: np.ndarray, stops: np.ndarray) -> Panel:
        """A panel with a row for each series and each column of the arguments."""
        rows = np.repeat(np.arange(len(self.history)), starts.size // len(self.history))
        return self.history.windows(rows, starts.ravel(), stops.ravel())

    def tests(self, stops: np.ndarray) -> Panel:
        return self.cut(stops, np.where(stops > 0, stops + self.steps, 0))

    def forecast(
        self, name: str, model: FittedMethod, stops: np.ndarray, levels: list[float]
    ) -> Columns:
        """Columns of shape `(*stops.shape, steps)`."""
        tests = model.view(self.tests(stops))
        horizon = model.horizon(self.steps, regressors_over(tests, self.steps), tests.dates)
        columns = forecast_columns(name, model.fitted.forecast(horizon), levels)
        for regressor in tests.regressors.values():  # a step that lacks one has no forecast
            lacking = np.isnan(tests.padded(np.arange(len(tests)), self.steps, regressor)).ravel()
            for column in columns.values():
                column[lacking] = np.nan
        return {header: column.reshape(*stops.shape, -1) for header, column in columns.items()}


def backtest(
    data: Any,
    h: int | str,
    model: Models = "combined",
    *,
    windows: int = 3,
    step: int | str | None = None,
    train_size: int | str | None = None,
    refit: bool = True,
    level: Levels = None,
    **options: Any,
) -> Frame:
    """Forecast the end of each series from earlier cutoffs, beside what happened.

    The table has the id, the time, `cutoff` (the last row that the forecast saw), the observed
    value, and the columns of `forecast`. The last window ends at each series' own last row.

    Args:
        data, model, options: As in `fit`. Regressors take their future values from `data`.
        h: The horizon, in steps or as a span such as "3 years".
        windows: The number of cutoffs.
        step: The distance between cutoffs; `h` by default.
        train_size: Fit to only this much data before a cutoff; by default to all of it.
        refit: If False, estimate at the first cutoff alone and then move the states on.
        level: The intervals to add, in percent, such as [80, 95].
    """
    refuse_unknown(backtest, options)
    settings, levels = Options(**options), limits.percentages(level)
    methods, runtime = settings.methods(model), settings.runtime()
    run = _refitting if limits.flag(refit, "refit") else _advancing
    dataset = settings.read(data)
    plan = _plan(dataset, h, windows, step, train_size, refit)
    columns, statuses = [], {}
    for name, method in methods.items():
        forecasts, status = run(plan, name, method, runtime, levels)
        columns.append(forecasts)
        statuses[name] = _first_failures(dataset, plan, status)
    _report(dataset, plan, statuses)
    return _table(dataset, plan, columns)


def _plan(
    dataset: Dataset, h: object, windows: object, step: object, train_size: object, refit: bool
) -> _Windows:
    steps = dataset.last_steps(h)
    count = limits.whole_number(windows, "windows")
    stride = steps if step is None else dataset.steps(step, "step")
    held_out = steps + (count - 1) * stride
    if dataset.lengths.max() <= held_out:
        row = int(dataset.lengths.argmax())
        raise ValueError(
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
    return _Windows(dataset.history, starts, stops, steps)


def _refitting(
    plan: _Windows, name: str, method: Method, runtime: Runtime, levels: list[float]
) -> tuple[Columns, np.ndarray]:
    model = FittedMethod.fit(method, plan.cut(plan.starts, plan.stops), runtime)
    status = model.fitted.status.reshape(plan.stops.shape)
    return plan.forecast(name, model, plan.stops, levels), status


def _advancing(
    plan: _Windows, name: str, method: Method, runtime: Runtime, levels: list[float]
) -> tuple[Columns, np.ndarray]:
    # A series that starts late is fitted at its own first cutoff, and waits there for the rest.
    first = np.arange(len(plan.stops)), (plan.stops > 0).argmax(axis=1)
    reached = np.maximum(plan.stops, plan.stops[first][:, None])
    model = FittedMethod.fit(method, plan.cut(plan.starts[first], plan.stops[first]), runtime)
    status = np.repeat(model.fitted.status[:, None], plan.stops.shape[1], axis=1)
    parts = []
    for window, stops in enumerate(plan.stops.T):
        if window > 0:
            new = plan.cut(reached[:, window - 1], reached[:, window])
            model = _advance(model, new, status[:, window:])
        parts.append(plan.forecast(name, model, stops, levels))
    failed = (status != OK)[..., None]
    stacked = {header: np.stack([part[header] for part in parts], axis=1) for header in parts[0]}
    return {header: np.where(failed, np.nan, column) for header, column in stacked.items()}, status


def _advance(model: FittedMethod, new: Panel, status: np.ndarray) -> FittedMethod:
    """A series with a value that its model cannot take fails from here on, and the rest go on."""
    while True:  # once more for each check that refuses any, since an error has all its series
        failed = status[:, 0] != OK
        try:
            return model.advance(new.with_values(np.where(failed[new.rows], np.nan, new.values)))
        except SeriesError as error:
            if failed[error.row]:
                raise
            status[list(error.causes)] = np.array([*error.causes.values()], dtype=object)[:, None]


def _first_failures(dataset: Dataset, plan: _Windows, status: np.ndarray) -> np.ndarray:
    """Each series' status in the first window that failed, of those in the table."""
    status = np.where(plan.stops > 0, status, OK).astype(object)
    rows, first = np.arange(len(status)), (status != OK).argmax(axis=1)
    causes, stops = status[rows, first], plan.stops[rows, first]
    for row in np.flatnonzero(causes != OK)[:NAMED_IN_WARNING]:  # the rest are only counted
        causes[row] += f" (at the cutoff {dataset.calendar.text(row, stops[row] - 1)})"
    return causes


def _report(dataset: Dataset, plan: _Windows, statuses: dict[str, np.ndarray]) -> None:
    """Raise for a lone series. For a panel, warn once of windows that failed or are left out."""
    failed = failure_message(
        dataset, statuses, "could not be fitted in some window, which gets NaN"
    )
    if failed and dataset.single:
        raise ValueError(failed)
    windows = plan.stops.shape[1]
    causes = [OK, *(f"is too short for {n + 1} of the {windows} windows" for n in range(windows))]
    lost = np.array(causes, dtype=object)[(plan.stops == 0).sum(axis=1)]
    late = failure_message(dataset, {"": lost}, "start too late, so windows are left out")
    if failed or late:
        warnings.warn(". ".join(filter(None, [failed, late])), FitWarning, stacklevel=3)


def _table(dataset: Dataset, plan: _Windows, forecasts: list[Columns]) -> Frame:
    kept = plan.stops > 0
    rows = np.repeat(np.nonzero(kept)[0], plan.steps)
    stops = plan.stops[kept]
    cutoffs = {"cutoff": dataset.times(rows, np.repeat(stops - 1, plan.steps))}
    actual = {
        dataset.names.target: frames.observed(dataset.ids.library, plan.tests(plan.stops).values)
    }
    columns = [{header: c[kept].ravel() for header, c in part.items()} for part in forecasts]
    steps = (stops[:, None] + np.arange(plan.steps)).ravel()
    return dataset.table(rows, steps, cutoffs, actual, *columns)
