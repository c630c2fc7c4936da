"""What a later table changes in a dataset: rows that follow, rows restated, and new series."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._tables import categories, frames, hierarchy, matching
from etsjax._tables.calendar.clock import DAY
from etsjax._tables.dataset import Dataset
from etsjax._tables.grid import holidays_for, on_grid
from etsjax._tables.groups import groups_in
from etsjax._tables.matching import Matched
from etsjax._tables.rows import Rows
from etsjax._tables.strays import NEARLY_A_MONTH, count_dates, refuse_far_dates, stray_dates

_YEAR = 366 * DAY


class Revision(NamedTuple):
    dataset: Dataset  # afterwards
    new: Panel  # for each series from before, the rows that follow its last
    source: np.ndarray  # (series,) each one's row before, or -1 if it must be fitted afresh
    changed: np.ndarray  # (series,) whether its earlier values are now others
    restated: np.ndarray  # (series,) whether the user changed them, which a sum or a guess is not


def revised(dataset: Dataset, data: Any, restate: bool, refit: bool) -> Revision:
    """A new level of a category is a new regressor, so it needs every series to be `refit`."""
    bottom = dataset if dataset.hierarchy is None else dataset.hierarchy.bottom
    widened = _with_new_levels(bottom, data) if refit else bottom
    found = _with_rows(widened, data, restate)
    if dataset.hierarchy is not None:
        found = _summed_again(dataset, found.dataset)
    if widened is bottom:
        return found
    return found._replace(new=dataset.recent(0), source=np.full_like(found.source, -1))


def with_more_holidays(dataset: Dataset, given: Any) -> Dataset:
    if (tree := dataset.hierarchy) is not None:
        return _summed_again(dataset, with_more_holidays(tree.bottom, given)).dataset
    more = holidays_for(dataset, given)
    more = dataset.holidays.extended(more, dataset.ids) if dataset.holidays else more
    return replace(dataset, holidays=more)


def _with_rows(dataset: Dataset, data: Any, restate: bool) -> Revision:
    matched, calendar = matching.observations(dataset, data, grows=not dataset.single)
    _refuse_far_dates(dataset, matched.table)
    dataset, changed = _restated(dataset, matched, restate)
    new, present = matching.later_rows(dataset, matched)
    after = replace(dataset.followed_by(new), calendar=calendar)
    after = replace(after, closures=_closures(after, new, present))
    after, source = _with_new_series(after, matched)
    if dataset.groups is not None:
        known = np.append(dataset.groups, np.array(None))[source]
        after = replace(after, groups=groups_in(data, dataset.names, after.ids, known))
    changed = changed[source] & (source >= 0)
    return Revision(after, new, source, changed, changed)


def _with_new_levels(dataset: Dataset, data: Any) -> Dataset:
    known = dataset.names.levels
    if not known or not frames.is_frame(data):
        return dataset
    given = known.keys() & data.columns
    levels = known | {name: categories.extended(name, data[name], known[name]) for name in given}
    if levels == known:
        return dataset
    history, none = dataset.history, np.zeros(dataset.lengths.sum())
    regressors = {
        header: history.regressors.get(header, none)
        for name in dataset.names.regressors
        for header in (categories.headers(name, levels[name]) if name in levels else [name])
    }
    stretches = (replace(history, regressors=regressors),)
    return replace(dataset, names=replace(dataset.names, levels=levels), stretches=stretches)


def _closures(dataset: Dataset, new: Panel, present: np.ndarray) -> np.ndarray | None:
    """Of a dataset that ends with the `new` rows. The times they contradict are judged again."""
    almanac, closures = dataset.almanac, dataset.closures
    if almanac is None or almanac.week is None or dataset.absent is not None:
        return closures
    if closures is None and present.all():
        return None
    closures = _closed_times(dataset, almanac.week).copy()
    steps = (dataset.lengths - new.lengths)[new.rows] + new.positions
    cells = almanac.cells(new.rows, steps, almanac.week)
    contradicted = np.zeros_like(closures)
    contradicted.ravel()[cells[closures.ravel()[cells] == present]] = True
    if len(rows := np.flatnonzero(contradicted.any(axis=1))):
        own = dataset.take(rows)
        assert own.almanac is not None
        found = own.almanac.closures_in(own.history, ~np.isnan(own.history.values))
        closures[contradicted] = False if found is None else found[contradicted[rows]]
    return closures if closures.any() else None


def _closed_times(dataset: Dataset, week: int) -> np.ndarray:
    return np.zeros((len(dataset), week), bool) if dataset.closures is None else dataset.closures


def selected(dataset: Dataset, rows: np.ndarray) -> Revision:
    if dataset.hierarchy is None:
        none = np.zeros(len(rows), bool)
        return Revision(dataset.take(rows), dataset.recent(0), rows, none, none)
    sums = len(dataset) - len(dataset.hierarchy.bottom)
    if (rows < sums).all():
        raise ValueError(
            "a hierarchy keeps series of its lowest level, and builds their sums again"
        )
    return _summed_again(dataset, dataset.hierarchy.bottom.take(rows[rows >= sums] - sums))


def held_out(dataset: Dataset, data: Any) -> Panel:
    """The rows of a table that come after the fit's, each series from its first future step."""
    if (tree := dataset.hierarchy) is not None:
        return _summed_again(dataset, tree.bottom.followed_by(held_out(tree.bottom, data))).new
    matched = matching.observations(dataset, data, grows=False)[0]
    if (matched.ahead < 0).all():
        raise ValueError("the test data has no rows after those that were fitted")
    return matching.later_rows(dataset, matched)[0]


def _refuse_far_dates(dataset: Dataset, rows: Rows) -> None:
    """One mistyped year would otherwise put every real row in the past."""
    clock = dataset.calendar.clock
    if not clock.dated:
        return
    latest, step = dataset.last_ticks.max(), dataset.calendar.frequency.duration
    later = rows.ticks[rows.ticks > latest]
    ticks = np.unique(np.append(later, latest))
    gaps = np.diff(ticks) * float(clock.tick)
    far = ticks[1:][gaps > max(_YEAR, int(dataset.lengths.max()) * step)]
    if dataset.absent == "zero" and (gaps > max(NEARLY_A_MONTH, 2 * step)).any():
        history = dataset.history
        sold = history.values != 0
        sales = dataset.calendar.ticks(history.rows[sold], history.positions[sold])
        dates = count_dates(np.concatenate([sales, [latest], later]))
        strays = stray_dates(dates, clock, latest=latest, lone=len(dataset) == 1)
        far = np.append(far, strays[strays > latest])
    refuse_far_dates(rows, ticks, far)


def _restated(dataset: Dataset, matched: Matched, restate: bool) -> tuple[Dataset, np.ndarray]:
    """Compare the rows that the dataset has already. Gives the series in which any differs."""
    rows = np.flatnonzero((matched.series >= 0) & (matched.ahead < 0))
    changed = np.zeros(len(dataset), bool)
    table, series = matched.table, matched.series[rows]
    steps = dataset.lengths[series] + matched.ahead[rows]

    def place(i: int) -> str:
        return f"{table.label(rows[i])}: the row at {table.clock.text(table.ticks[rows[i]])}"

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
    history = dataset.history.map(np.copy)
    points = history.offsets[series] + steps
    history.values[points] = table.values[rows]
    for name, column in history.regressors.items():
        column[points] = table.regressors[name][rows]
    return replace(dataset, stretches=(history,)), changed


def _with_new_series(dataset: Dataset, matched: Matched) -> tuple[Dataset, np.ndarray]:
    """They go among the others if those are in order, and else after them."""
    table, count = matched.table, len(dataset)
    if (matched.series >= 0).all():
        return dataset, np.arange(count)
    rows = table.take(np.flatnonzero(matched.series[table.offsets] < 0))
    ids = dataset.ids.followed_by(rows.ids)  # type: ignore[arg-type]
    until = max(table.ticks.max(), dataset.last_ticks.max()) if dataset.absent == "zero" else None
    frequency = dataset.calendar.frequency
    more = on_grid(rows, dataset.names, frequency, dataset.period, dataset.absent, until)[0]
    ranks = ids.ranks()
    order = np.argsort(ranks) if (np.diff(ranks[:count]) > 0).all() else np.arange(len(ids))
    old = order < count

    def widened(panel: Panel, own: np.ndarray) -> Panel:  # no value moves
        lengths = np.zeros(len(order), np.int64)
        lengths[own] = panel.lengths
        return replace(panel, lengths=lengths, dates=None)

    closures = None
    if weeks := [each.closures.shape[1] for each in (dataset, more) if each.closures is not None]:
        parts = [_closed_times(each, weeks[0]) for each in (dataset, more)]
        closures = np.concatenate(parts)[order]
    added = widened(more.history_of(order[~old] - count), ~old)
    return replace(
        dataset,
        ids=ids.take(order),
        calendar=dataset.calendar.take(order, more.calendar),
        stretches=(*(widened(stretch, old) for stretch in dataset.stretches), added),
        lengths=np.concatenate([dataset.lengths, more.lengths])[order],
        holidays=dataset.holidays and dataset.holidays.among(ids.take(order)),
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
    changed, restated = np.zeros((2, len(after)), bool)
    differs = ~np.isclose(old.values, now.values, 1e-9, 0, equal_nan=True)
    changed[rows] = old.reduce(np.logical_or, differs, False)
    differs = np.nan_to_num(old.values) != np.nan_to_num(now.values)  # a stop turns NaN into 0
    restated[rows] = old.reduce(np.logical_or, differs, False) & (rows >= len(after) - len(bottom))
    places, starts, stops = np.zeros((3, len(before)), np.int64)
    places[source[rows]] = rows
    starts[source[rows]] = old.lengths
    stops[source[rows]] = after.lengths[rows]
    new = replace(after.history.windows(places, starts, stops), dates=before.later)
    return Revision(after, new, source, changed, restated)
