"""What a later table changes in a dataset: rows that follow, rows restated, and new series."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._tables import hierarchy, matching
from etsjax._tables.calendar.clock import DAY
from etsjax._tables.dataset import Dataset
from etsjax._tables.grid import on_grid
from etsjax._tables.matching import Matched

_YEAR = 366 * DAY


class Revision(NamedTuple):
    dataset: Dataset  # afterwards
    new: Panel  # for each series from before, the rows that follow its last
    source: np.ndarray  # (series,) each one's row before, or -1 if it must be fitted afresh
    changed: np.ndarray  # (series,) whether its earlier values are now others


def revised(dataset: Dataset, data: Any, restate: bool) -> Revision:
    if dataset.hierarchy is not None:
        return _summed_again(dataset, revised(dataset.hierarchy.bottom, data, restate).dataset)
    matched = matching.match(dataset, data, target=True)
    if dataset.single:
        matching.refuse_unknown(matched)
    calendar = matching.check_observations(dataset, matched)
    _refuse_far_dates(dataset, matched)
    dataset, changed = _restated(dataset, matched, restate)
    later = np.flatnonzero((matched.series >= 0) & (matched.ahead >= 0))
    new, closures = matching.as_panel(dataset, matched, later), dataset.closures
    if closures is not None and dataset.almanac is not None:  # a time with a row is open after all
        series, closures = matched.series[later], closures.copy()
        steps = dataset.lengths[series] + matched.ahead[later]
        closures.ravel()[dataset.almanac.cells(series, steps, closures.shape[1])] = False
    stretches = (*dataset.stretches, new) if len(new.values) else dataset.stretches
    after = replace(
        dataset,
        calendar=calendar,
        stretches=stretches,
        lengths=dataset.lengths + new.lengths,
        closures=closures,
    )
    after, source = _with_new_series(after, matched)
    return Revision(after, new, source, changed[source] & (source >= 0))


def selected(dataset: Dataset, rows: np.ndarray) -> Revision:
    if dataset.hierarchy is None:
        return Revision(dataset.take(rows), _nothing(dataset), rows, np.zeros(len(rows), bool))
    sums = len(dataset) - len(dataset.hierarchy.bottom)
    if (rows >= sums).sum() == 0:
        raise ValueError(
            "a hierarchy keeps series of its lowest level, and builds their sums again"
        )
    return _summed_again(dataset, dataset.hierarchy.bottom.take(rows[rows >= sums] - sums))


def held_out(dataset: Dataset, data: Any) -> Panel:
    """The rows of a table that come after the fit's, each series from its first future step."""
    if dataset.hierarchy is None:
        return matching.held_out(dataset, data)
    bottom = dataset.hierarchy.bottom
    later = matching.held_out(bottom, data)
    whole = replace(
        bottom, stretches=(*bottom.stretches, later), lengths=bottom.lengths + later.lengths
    )
    return _summed_again(dataset, whole).new


def _nothing(dataset: Dataset) -> Panel:
    none = np.zeros(len(dataset), np.int64)
    return replace(
        dataset.stretches[0].windows(np.arange(len(dataset)), none, none), dates=dataset.later
    )


def _refuse_far_dates(dataset: Dataset, matched: Matched) -> None:
    """One mistyped year would otherwise put every real row in the past."""
    clock = dataset.calendar.clock
    if not clock.dated:
        return
    latest = dataset.last_ticks.max()
    ticks = np.unique(np.append(matched.ticks[matched.ticks > latest], latest))
    longest = int(dataset.lengths.max()) * dataset.calendar.frequency.duration
    for place in np.flatnonzero(np.diff(ticks) > max(_YEAR, longest) // clock.tick)[:1]:
        row = int((matched.ticks == ticks[place + 1]).argmax())
        series = matched.table.ids.label(matched.table.series_of(row))
        raise ValueError(
            f"{series}: {clock.text(ticks[place + 1])} is far past the latest date before it, "
            f"{clock.text(ticks[place])}. Mend it if it is mistyped, or else add rows of NaN "
            "across the gap"
        )


def _restated(dataset: Dataset, matched: Matched, restate: bool) -> tuple[Dataset, np.ndarray]:
    """Compare the rows that the dataset has already. Gives the series in which any differs."""
    rows, changed = (
        np.flatnonzero((matched.series >= 0) & (matched.ahead < 0)),
        np.zeros(len(dataset), bool),
    )
    table, series = matched.table, matched.series[rows]
    steps = dataset.lengths[series] + matched.ahead[rows]

    def place(i: int) -> str:
        time = dataset.calendar.clock.text(matched.ticks[rows[i]])
        return f"{dataset.ids.label(series[i])}: the row at {time}"

    for i in np.flatnonzero((steps < 0) & ~np.isnan(table.values[rows]))[:1]:
        raise ValueError(f"{place(i)} is before its first one, so fit the series again")
    rows, series, steps = rows[steps >= 0], series[steps >= 0], steps[steps >= 0]
    if not len(rows):
        return dataset, changed
    distinct, which = np.unique(series, return_inverse=True)
    old = dataset.history_of(distinct)
    points, seen = old.offsets[which] + steps, ~np.isnan(table.values[rows])
    columns = {dataset.names.target: (old.values, table.values)}
    columns |= {name: (column, table.regressors[name]) for name, column in old.regressors.items()}
    for name, (before, after) in columns.items():
        before, after = before[points], after[rows]
        differs = (before != after) & (seen | (name == dataset.names.target) & ~np.isnan(before))
        if name.partition("=")[0] in (dataset.names.levels or ()):
            differs &= (
                old.reduce(np.fmax, old.regressors[name], 0)[which] > 0
            )  # not its own baseline
        if differs.any() and not restate:
            i = int(differs.argmax())
            was = "missing" if np.isnan(before[i]) else f"{before[i]:.15g}"
            raise ValueError(
                f"{place(i)} is not after the last one, and changes {name} from {was} to "
                f"{after[i]:.15g}. Pass restate=True to accept that"
            )
        changed[series[differs]] = True
    if not changed.any():
        return dataset, changed
    history = dataset.history

    def patched(column: np.ndarray, given: np.ndarray) -> np.ndarray:
        column = column.copy()
        column[history.offsets[series] + steps] = given[rows]
        return column

    regressors = {
        name: patched(x, table.regressors[name]) for name, x in history.regressors.items()
    }
    history = replace(history, values=patched(history.values, table.values), regressors=regressors)
    return replace(dataset, stretches=(history,)), changed


def _with_new_series(dataset: Dataset, matched: Matched) -> tuple[Dataset, np.ndarray]:
    """They go among the others if those are in order, and else after them."""
    table, count = matched.table, len(dataset)
    if (matched.series >= 0).all():
        return dataset, np.arange(count)
    rows = replace(table, ticks=matched.ticks, clock=dataset.calendar.clock)
    rows = rows.take(np.flatnonzero(matched.series[table.offsets] < 0))
    ids = dataset.ids.followed_by(rows.ids)  # type: ignore[arg-type]
    until = max(matched.ticks.max(), dataset.last_ticks.max())
    more = on_grid(
        rows, dataset.names, dataset.calendar.frequency, dataset.period, dataset.absent, until
    )[0]
    ranks = ids.ranks()
    order = np.argsort(ranks) if (np.diff(ranks[:count]) > 0).all() else np.arange(len(ids))
    old = order < count

    def widened(panel: Panel, own: np.ndarray) -> Panel:  # no value moves
        lengths = np.zeros(len(order), np.int64)
        lengths[own] = panel.lengths
        return replace(panel, lengths=lengths, dates=None)

    closures = None
    if weeks := [each.closures.shape[1] for each in (dataset, more) if each.closures is not None]:
        parts = [
            np.zeros((len(each), weeks[0]), bool) if each.closures is None else each.closures
            for each in (dataset, more)
        ]
        closures = np.concatenate(parts)[order]
    added = widened(more.history_of(order[~old] - count), ~old)
    return replace(
        dataset,
        ids=ids.take(order),
        calendar=dataset.calendar.take(order, more.calendar),
        stretches=(*(widened(stretch, old) for stretch in dataset.stretches), added),
        lengths=np.concatenate([dataset.lengths, more.lengths])[order],
        holidays=dataset.holidays and dataset.holidays.moved(np.flatnonzero(old)),
        closures=closures,
    ), np.where(old, order, -1)


def _summed_again(before: Dataset, bottom: Dataset) -> Revision:
    """A sum's past changes where a series comes or goes, or where a gap is filled."""
    assert before.hierarchy is not None
    tree = before.hierarchy
    after = hierarchy.summed(bottom, tree.formula, tree.method, tree.nonnegative)
    source = before.ids.find(after.ids.values)
    same_start = before.calendar.origins[source] == after.calendar.origins
    source = np.where(same_start & (after.lengths >= before.lengths[source]), source, -1)
    rows = np.flatnonzero(source >= 0)
    old = before.history.take(source[rows])
    now = after.history.windows(rows, 0 * rows, old.lengths)
    changed = np.zeros(len(after), bool)
    changed[rows] = old.reduce(
        np.logical_or, ~np.isclose(old.values, now.values, 1e-9, 0, equal_nan=True), False
    )
    places, starts, stops = np.zeros((3, len(before)), np.int64)
    places[source[rows]], starts[source[rows]], stops[source[rows]] = (
        rows,
        old.lengths,
        after.lengths[rows],
    )
    return Revision(
        after,
        replace(after.history.windows(places, starts, stops), dates=before.later),
        source,
        changed,
    )
