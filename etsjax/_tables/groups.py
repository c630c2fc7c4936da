"""The group that each series pools with, as text that a later table spells alike."""

from functools import reduce
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from etsjax._tables import frames
from etsjax._tables.calendar.holidays import as_text
from etsjax._tables.ids import AnyIds, Keys, grouped
from etsjax._tables.rows import Names


def groups_in(data: Any, names: Names, ids: AnyIds, known: np.ndarray | None = None) -> np.ndarray:
    """A later table may lack the columns, unless it has a series whose group is not `known`."""
    pool = names.pool or ()
    columns = (*names.keys, *(name for name in pool if name not in names.keys))
    if columns == names.keys:
        keys = ids if isinstance(ids, Keys) else Keys((ids,), np.arange(len(ids))[None])
        return labels_of(keys, [columns.index(name) for name in pool])
    groups = np.full(len(ids), None) if known is None else known.copy()
    if isinstance(data, pd.DataFrame | pd.Series):
        levels = [name for name in data.index.names if name in columns and name not in data]
        data = data.reset_index(levels) if levels else data
    table = nw.from_native(data, eager_only=True) if frames.is_frame(data) else None
    present = [] if table is None else table.columns
    if table is None or (lacking := [name for name in columns if name not in present]):
        if not pd.isna(groups).any():
            return groups
        whose = "" if known is None else f"{ids.label(int(pd.isna(groups).argmax()))} is new, so "
        wanted = columns if table is None else lacking
        raise ValueError(f"{whose}pool= needs a long table with the columns {list(wanted)}")

    found = grouped({name: table[name].to_native() for name in columns})[0]
    assert isinstance(found, Keys)
    count = len(names.keys)
    owners = Keys(found.parts[:count], found.codes[:count])
    rows = ids.find(owners.values if count > 1 else found.parts[0].values[found.codes[0]])
    labels = labels_of(found, [columns.index(name) for name in pool])
    groups[rows] = np.where(pd.isna(groups[rows]), labels, groups[rows])
    for i in np.flatnonzero(groups[rows] != labels)[:1]:
        raise ValueError(
            f"{ids.label(rows[i])} is in both the groups {groups[rows[i]]!r} and {labels[i]!r}: "
            f"the columns {list(pool)} of pool= must be constant within a series"
        )
    return groups


def labels_of(keys: Keys, places: list[int]) -> np.ndarray:
    texts = [np.array(as_text(keys.parts[i]), object)[keys.codes[i]] for i in places]
    return reduce(lambda a, b: a + "\t" + b, texts) if texts else np.full(len(keys), "", object)
