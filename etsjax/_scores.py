"""`scores`: a backtest's accuracy."""

import re
from typing import Any

import narwhals as nw
import numpy as np

from etsjax._batch.panel import Panel
from etsjax._options import Options, refuse_unknown
from etsjax._results import metrics
from etsjax._tables import frames
from etsjax._tables.frames import Frame
from etsjax._tables.ids import ids_in
from etsjax._tables.times import read_times

_BOUND = re.compile(r"(.+)-(?:lo|hi)-([\d.]+)")


def scores(table: Frame, data: Any, **options: Any) -> Frame:
    """The measures of `Fit.accuracy` over a backtest's windows, for each series and model.

    If the table has intervals, the coverage and MSIS are those of the widest.

    Args:
        table: What `backtest` gave.
        data: What it was given. The rows up to each series' first cutoff scale MASE and RMSSE.
        options: Those of its options that say how to read the data, such as `period`, `absent` and
            `hierarchy`. The names of the columns are taken from the table.
    """
    refuse_unknown(scores, options)
    headers = list(table.columns) if frames.is_frame(table) else []
    if "cutoff" not in headers[2:-2]:
        raise ValueError(
            "scores needs a pandas or Polars table from backtest, with its columns in order"
        )
    place, frame = headers.index("cutoff"), nw.from_native(table, eager_only=True)
    (*keys, time), (target, *rest) = headers[:place], headers[place + 1 :]
    names = {"id_col": keys if len(keys) > 1 else keys[0], "time_col": time, "target_col": target}
    dataset = Options(**names | options).read(data)
    series = ids_in(frame, keys, dataset.ids)
    if (series < 0).any():
        raise ValueError(
            f"row {series.argmin()} of the table is of a series that the data does not have. For "
            "sums, pass the backtest's hierarchy="
        )
    order = np.argsort(series, kind="stable")
    rows, lengths = np.unique(series, return_counts=True)

    def column(name: str) -> np.ndarray:
        return frames.numbers(frame[name].to_native())[order]

    actual, calendar = Panel(column(target), lengths, dataset.period), dataset.calendar
    cutoffs = calendar.clock.convert(*read_times(frame["cutoff"].to_native()))[order]
    stops = calendar.locate(rows, actual.reduce(np.minimum, cutoffs, 0))[0] + 1
    history = dataset.history.windows(rows, 0 * rows, stops.clip(0, dataset.lengths[rows]))
    bounds = [match for header in rest if (match := _BOUND.fullmatch(header)) and match[1] in rest]
    tables = []
    for name in (header for header in rest if header not in [match[0] for match in bounds]):
        measures = metrics.point_accuracy(actual, column(name), history)
        if levels := [match[2] for match in bounds if match[1] == name]:
            level = max(levels, key=float)
            ends = column(f"{name}-lo-{level}"), column(f"{name}-hi-{level}")
            measures |= metrics.interval_accuracy(actual, *ends, history, float(level))
        labels = {"name": np.full(len(rows), name, object)}
        tables.append(dataset.table(rows, None, labels, measures))
    return frames.stack(tables)
