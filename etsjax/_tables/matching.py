"""Matches a later table to a fit by id and date: new rows, test rows and future regressors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from etsjax._batch.panel import Panel, join, ranges, reworded
from etsjax._tables.calendar.steps import TimeGrid
from etsjax._tables.dataset import Dataset, naming
from etsjax._tables.grid import check_regressors, check_span
from etsjax._tables.hierarchy import mean_over
from etsjax._tables.rows import Rows
from etsjax._tables.shapes import read_rows
from etsjax._tables.zeros import with_zeros

_RECENT = 128  # rows that an update looks back over


@dataclass(frozen=True, eq=False)
class Matched:
    """A table's rows, each with its place in the fit."""

    table: Rows  # on the fit's clock
    series: np.ndarray  # -1 for an id that the fit does not have
    ahead: np.ndarray  # 0 is the step after the series' last row
    anchors: np.ndarray  # 0 for a time that is off the calendar


def check_future(regressors: tuple[str, ...], future: Any) -> None:
    if future is not None and not regressors:
        raise ValueError("future= holds regressors, but none were named with regressors=")
    if future is None and regressors:
        raise ValueError(f"pass the future values of the regressors {list(regressors)} as future=")


def future_regressors(
    dataset: Dataset, future: Any, steps: int, whole: bool = True
) -> dict[str, np.ndarray]:
    """Each regressor as `(series, steps)`. Rows for other series or dates are ignored.

    A series with no rows gets NaN, unless the `whole` table has none.
    """
    names = dataset.stretches[0].regressors
    check_future(dataset.names.regressors, future)
    if not names:
        return {}
    if not whole and len(future) == 0:
        return {name: np.full((len(dataset), steps), np.nan) for name in names}
    if (tree := dataset.hierarchy) is not None:
        own = dataset.take(np.arange(len(dataset) - len(tree.bottom), len(dataset)))
        found = future_regressors(replace(own, ids=tree.bottom.ids, hierarchy=None), future, steps)
        return {name: np.concatenate([mean_over(tree.groups, x), x]) for name, x in found.items()}
    matched = match(dataset, future, target=False)
    used = (matched.series >= 0) & (matched.anchors != 0)
    used &= (matched.ahead >= 0) & (matched.ahead < steps)
    # In a finer table, several rows may suit one step. The one at the forecast's own time wins.
    exact, owners = used.copy(), matched.series[used]
    times = dataset.calendar.ticks(owners, dataset.lengths[owners] + matched.ahead[used])
    exact[used] = matched.table.ticks[used] == times
    needed = np.isin(np.arange(len(dataset)), owners) | (whole and not used.any())
    columns = {}
    for name in names:
        column = columns[name] = np.full((len(dataset), steps), np.nan)
        for rows in (used & ~exact, exact):
            column[matched.series[rows], matched.ahead[rows]] = matched.table.regressors[name][rows]
        if (lacking := np.isnan(column) & needed[:, None]).any():
            series, step = divmod(int(lacking.argmax()), steps)
            date = dataset.calendar.text(series, dataset.lengths[series] + step)
            label = dataset.ids.label(series)
            raise ValueError(f"{label}: the future value of {name!r} at {date} is missing")
    return columns


def observations(dataset: Dataset, data: Any, grows: bool) -> tuple[Matched, TimeGrid]:
    """Rows must lie on the fit's calendar, which they may narrow, unless it `grows` by them."""
    matched = match(dataset, data, target=True)
    known = matched.series >= 0
    if not (grows or known.all()):
        label = matched.table.label(int(known.argmin()))
        raise ValueError(f"{label} is unknown: it is not in the fit")
    check_regressors(matched.table)
    if not known.any():
        return matched, dataset.calendar
    series, ticks = matched.series[known], matched.table.ticks[known]
    with naming(dataset.ids):
        shared = dataset.calendar.check(series, ticks, matched.ahead[known], matched.anchors[known])
    anchors = dataset.calendar.anchors.copy()
    anchors[series[np.diff(series, prepend=-1) != 0]] = shared
    return matched, replace(dataset.calendar, anchors=anchors)


def match(dataset: Dataset, data: Any, target: bool) -> Matched:
    table = read_rows(data, dataset.names, target=target, panel=not dataset.single)
    series = np.repeat(_series_in_fit(dataset, table), table.lengths)
    calendar = dataset.calendar
    if table.timed:
        with reworded(lambda row: f"{table.label(row)}:"):
            ticks = calendar.clock.convert(table.ticks, table.clock)
    else:
        ticks = calendar.ticks(series, ranges(dataset.lengths, table.lengths))
    steps, anchors = calendar.locate(series, ticks)
    table = replace(table, ticks=ticks, clock=calendar.clock)
    return Matched(table, series, steps - dataset.lengths[series], anchors)


def _series_in_fit(dataset: Dataset, table: Rows) -> np.ndarray:
    if dataset.timed and not table.timed:
        raise ValueError("the fit has dates, so this data needs them too: pass a table or Series")
    named = table.shape == "single" and table.ids.values[0] != dataset.names.target
    keyed = len(dataset.names.keys) > 1 or table.shape in ("long", "wide")
    if keyed or (named and not dataset.single):
        return dataset.ids.find(table.ids.values)
    if len(table.ids) != len(dataset):
        raise ValueError(
            f"the fit has {len(dataset):,} series but this data has {len(table.ids):,}, with no ids"
        )
    return np.arange(len(dataset))


def later_rows(dataset: Dataset, matched: Matched) -> tuple[Panel, np.ndarray]:
    """Each series from the step after its last row, and which of those steps were given."""
    kept = np.flatnonzero((matched.series >= 0) & (matched.ahead >= 0))
    series, ahead = matched.series[kept], matched.ahead[kept]
    lengths = np.zeros(len(dataset), dtype=np.int64)
    np.maximum.at(lengths, series, np.minimum(ahead, 2**62) + 1)
    if dataset.absent == "zero" and dataset.timed:  # every series runs to the last date
        last = np.full(len(dataset), matched.table.ticks.max())
        reached = dataset.calendar.locate(np.arange(len(dataset)), last)[0] + 1 - dataset.lengths
        lengths = np.maximum(lengths, reached)
    with naming(dataset.ids):
        check_span(lengths, np.bincount(series, minlength=len(dataset)))
    points = (np.cumsum(lengths) - lengths)[series] + ahead

    table = matched.table
    given = Panel(table.values, table.lengths, dataset.period, table.regressors, dataset.later)
    panel = given.scattered(kept, points, lengths)
    present = np.zeros(len(panel.values), bool)
    present[points] = True
    if dataset.absent != "zero" or present.all():
        return panel, present
    # The regressors of an absent row are judged from the earlier sales too.
    earlier = dataset.recent(_RECENT if panel.regressors else 0)
    whole = join([earlier, panel])
    known = (whole.values != 0) | (whole.positions == 0)
    known[whole.positions >= earlier.lengths[whole.rows]] = present
    new = with_zeros(whole, known).windows(np.arange(len(whole)), earlier.lengths, whole.lengths)
    return new, present
