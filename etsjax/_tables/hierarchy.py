"""The sums of a table's series, at every level of a formula such as "region/store * item"."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import scipy

from etsjax._batch.panel import Panel
from etsjax._tables import limits
from etsjax._tables.dataset import Dataset, Hierarchy
from etsjax._tables.ids import Keys, as_keys, distinct_rows
from etsjax.core._settings import MOST_FILLED, SHORTEST_STOP

MAX_LEVELS = 256


def chains_of(formula: object) -> list[list[str]]:
    """The columns that nest, outermost first, for each part that is crossed."""
    crossed = [part.strip(" ()") for part in str(formula).split("*")]
    chains = [[name.strip() for name in part.split("/")] for part in crossed]
    columns = [name for chain in chains for name in chain]
    if not isinstance(formula, str) or not all(columns) or len({*columns}) < len(columns):
        raise ValueError(
            f"hierarchy names each key column once, with / to nest and * to cross, as in "
            f"'region/store * item', not {formula!r}"
        )
    if (levels := np.prod([len(chain) + 1.0 for chain in chains])) > MAX_LEVELS:
        raise ValueError(f"the hierarchy has {levels:,.0f} levels, past the limit of {MAX_LEVELS}")
    return chains


def summed(bottom: Dataset, formula: str, method: str, nonnegative: bool) -> Dataset:
    """The sums, from the total down, and then the bottom series. All run to the last date."""
    keys = as_keys(bottom.ids)
    codes, groups = _levels(keys, bottom.names.keys, chains_of(formula))
    sums, own = codes.shape[1] - len(bottom), bottom.history
    starts, reference = _starts(bottom)
    size = int((starts + own.lengths).max())
    limits.check_cells(size * codes.shape[1], "the hierarchy")
    time = np.arange(size)

    def on_axis(points: np.ndarray) -> np.ndarray:
        table = np.full((len(own), size), np.nan)
        table[own.rows, starts[own.rows] + own.positions] = points
        return table

    y = on_axis(own.values)
    if bottom.absent is None:
        y[_stopped(own, size - starts)[:, None] & (time >= (starts + own.lengths)[:, None])] = 0
    closed = _closed(bottom, reference, starts, size)
    filled = np.nan_to_num(_carried(y))
    if closed is not None:
        filled[closed & np.isnan(y)] = 0
    add_up = _summing(groups).dot
    gaps, total = np.isnan(y), add_up(filled)
    guessed = add_up(np.abs(filled) * gaps) > MOST_FILLED * add_up(np.abs(filled))
    total[guessed | (add_up(~gaps) == 0)] = np.nan

    first = np.full(sums, size)
    np.minimum.at(first, groups.ravel(), np.tile(starts, len(groups)))
    first = np.concatenate([first, starts])
    begun = time >= first[:, None]
    regressors = {}
    for name, column in own.regressors.items():
        x = _carried(on_axis(column))
        x = _carried(x[:, ::-1])[:, ::-1]
        regressors[name] = np.concatenate([mean_over(groups, np.nan_to_num(x)), x])[begun]
    panel = Panel(np.concatenate([total, y])[begun], size - first, own.period, regressors)
    common = bottom.calendar.take(np.full(len(first), reference))
    whole = replace(
        bottom,
        ids=Keys(keys.parts, codes),
        calendar=common.from_steps(first - starts[reference]),
        stretches=(panel,),
        lengths=panel.lengths,
        holidays=bottom.holidays and bottom.holidays.with_sums(groups),
        closures=None,
        hierarchy=Hierarchy(formula, method, nonnegative, bottom, groups),
        groups=None if bottom.groups is None else np.append(np.arange(sums), bottom.groups),
    )
    if closed is None or whole.almanac is None:
        return whole
    present = np.concatenate([add_up(~closed) > 0, ~closed])[begun]
    return replace(whole, closures=whole.almanac.closures_in(panel, present))


def mean_over(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A regressor's mean over each sum's series: from (bottom series, steps) to (sums, steps)."""
    add_up = _summing(groups).dot
    counts = add_up(~np.isnan(values))
    return add_up(np.nan_to_num(values)) / np.where(counts > 0, counts, np.nan)


def _summing(groups: np.ndarray) -> "scipy.sparse.csr_array":
    """The matrix of (sums, bottom series)."""
    children = np.tile(np.arange(groups.shape[1]), len(groups))
    return scipy.sparse.csr_array((np.ones(groups.size), (groups.ravel(), children)))


def _levels(
    keys: Keys, names: tuple[str, ...], chains: list[list[str]]
) -> tuple[np.ndarray, np.ndarray]:
    """Every series' codes, and the row of each bottom series' sum at each level."""
    for outer, inner in (pair for chain in chains for pair in pairwise(chain)):
        both = names.index(inner), names.index(outer)
        pairs = distinct_rows(keys.codes[both, :])[1]
        for i in np.flatnonzero(np.diff(pairs[0]) == 0)[:1]:
            child = keys.parts[both[0]].plain(pairs[0])[i]
            parents = keys.parts[both[1]].plain(pairs[1])[i:]
            raise ValueError(
                f"{inner} does not nest in {outer}: {child!r} is in both {parents[0]!r} and "
                f"{parents[1]!r}. Mend the key, or cross them as {outer} * {inner}"
            )
    depths = sorted(product(*(range(len(chain) + 1) for chain in chains)), key=sum)
    codes: list[np.ndarray] = []
    groups = []
    for depth in depths[:-1]:
        kept = [name for chain, count in zip(chains, depth, strict=True) for name in chain[:count]]
        places, distinct = distinct_rows(np.where(np.isin(names, kept)[:, None], keys.codes, -1))
        groups.append(places + sum(each.shape[1] for each in codes))
        codes.append(distinct)
    return np.hstack([*codes, keys.codes]), np.array(groups)


def _starts(bottom: Dataset) -> tuple[np.ndarray, int]:
    """Each series' first step on a common calendar, which is that of the longest."""
    calendar, rows = bottom.calendar, np.arange(len(bottom))
    reference = int(bottom.lengths.argmax())
    steps, suited = calendar.locate(0 * rows + reference, calendar.ticks(rows, 0 * rows))
    if calendar.frequency.unit == "month":  # on whatever day
        months = calendar.origins - calendar.origins[reference]
        steps, off = np.divmod(months, calendar.frequency.count)
        suited = off == 0
    if not suited.all():
        raise ValueError(
            f"{bottom.ids.label(int(suited.argmin()))} has other dates than "
            f"{bottom.ids.label(reference)}, so they cannot be added up"
        )
    return steps - steps.min(), reference


def _stopped(own: Panel, lengths: np.ndarray) -> np.ndarray:
    """The series whose rows end earlier than any gap of their own would explain."""
    index = np.arange(len(own.values))
    latest = np.maximum.accumulate(np.where(np.isnan(own.values) & (own.positions > 0), 0, index))
    longest = own.reduce(np.maximum, index - latest, 0)
    return lengths - own.lengths >= np.maximum(longest + 1, SHORTEST_STOP)


def _closed(bottom: Dataset, reference: int, starts: np.ndarray, size: int) -> np.ndarray | None:
    if bottom.closures is None or bottom.almanac is None:
        return None
    local = bottom.almanac.local_steps(np.array(reference), np.arange(size) - starts[reference])
    return bottom.almanac.closed(np.arange(len(bottom))[:, None], local - local[starts, None])


def _carried(table: np.ndarray) -> np.ndarray:
    """Each NaN takes the last value before it, so that no sum draws on the future."""
    gaps = np.isnan(table)
    if not gaps.any():
        return table
    latest = np.maximum.accumulate(np.where(gaps, 0, np.arange(table.shape[1])), axis=1)
    return np.take_along_axis(table, latest, axis=1)
