"""`backtest`: the wiring from tables to windows."""

import warnings
from typing import Any

from etsjax._options import Models, Options, refuse_unknown
from etsjax._results.models import FitWarning
from etsjax._tables import limits
from etsjax._tables.frames import Frame
from etsjax._tables.limits import Levels
from etsjax._tables.shapes import is_dask
from etsjax._windows import Schedule, backtest_table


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
        data, model, options: As in `fit`. Regressors take their future values from `data`. A
            long Dask frame gives a lazy Dask frame.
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
    schedule = Schedule(
        limits.whole_number(windows, "windows"), step, train_size, limits.flag(refit, "refit")
    )
    if is_dask(data):
        from etsjax._dask import Job, forecast_lazily

        return forecast_lazily(data, None, Job(settings, methods, h, levels, schedule))
    dataset = settings.read(data, methods.values())
    table, message = backtest_table(dataset, methods, runtime, h, schedule, levels)
    if message:
        warnings.warn(message, FitWarning, stacklevel=2)
    return table
