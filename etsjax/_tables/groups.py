"""The group that each series pools with, as text that a later table spells alike."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from etsjax._tables import frames
from etsjax._tables.ids import AnyIds, Keys, as_keys, as_text, grouped
from etsjax._tables.rows import Names
from etsjax._tables.shapes import with_index_as_columns


def groups_in(data: Any, names: Names, ids: AnyIds, known: np.ndarray | None = None) -> np.ndarray:
    """A later table may lack the columns, unless it has a series whose group is not `known`."""
    pool = names.pool or ()
    columns = tuple(dict.fromkeys(names.keys + pool))
    places = [columns.index(name) for name in pool]
    if columns == names.keys:
        return _labels(as_keys(ids), places)
    groups = np.full(len(ids), None) if known is None else known.copy()
    table = with_index_as_columns(data, names)
    if lacking := [n for n in columns if not frames.is_frame(table) or n not in table.columns]:
        for row in np.flatnonzero(pd.isna(groups))[:1]:
            whose = "" if known is None else f"{ids.label(row)} is new, so "
            raise ValueError(f"{whose}pool= needs a long table with the columns {lacking}")
        return groups

    found = as_keys(grouped({name: table[name] for name in columns})[0])
    count = len(names.keys)
    owners = Keys(found.parts[:count], found.codes[:count])
    rows = ids.find(owners.values if count > 1 else found.parts[0].values[found.codes[0]])
    labels = _labels(found, places)
    groups[rows] = np.where(pd.isna(groups[rows]), labels, groups[rows])
    for i in np.flatnonzero(groups[rows] != labels)[:1]:
        raise ValueError(
            f"{ids.label(rows[i])} is in both the groups {groups[rows[i]]!r} and {labels[i]!r}: "
            f"the columns {list(pool)} of pool= must be constant within a series"
        )
    return groups


def _labels(keys: Keys, places: list[int]) -> np.ndarray:
    texts = [as_text(keys.parts[i].plain())[keys.codes[i]] for i in places]
    return reduce(lambda a, b: a + "\t" + b, texts) if texts else np.full(len(keys), "", object)
