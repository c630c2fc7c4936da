"""Which columns hold the ids and the values, where the user has not said."""

import re
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from etsjax.cli._files.layout import ID_NAMES, TIME_NAMES, Layout, key
from etsjax.cli._files.numbers import MISSING, looks_like_number
from etsjax.cli._files.parts import months_named

_PART_NAMES = {*TIME_NAMES, "half", "monat", "mois", "mes"} - {"t", "index"}
_PADDED = re.compile(r"0+[1-9]\d*")  # such as 007, which is more likely an id than a value
_LEAST_RUN = 3  # rows with one label, for it to look like the name of a series


def id_column(layout: Layout, free: Sequence[int], repeated: bool) -> int | None:
    """Times are `repeated` in a long table of several series."""
    if (column := layout.find("unique_id")) is not None:
        return column
    free = [n for n in free if layout.names[n]]
    texts = [n for n in free if layout.kinds[n] == "text"]
    named = [n for n in (free if repeated else texts) if key(layout.names[n]) in ID_NAMES]
    padded = [n for n in free if any(_PADDED.fullmatch(row[n]) for row in layout.preview)]
    if not repeated:
        labels = [n for n in named if _recurs(layout, n)]
        labels = labels or [n for n in padded if len(layout.texts(n)[1]) == 1 < len(layout.rows)]
        return labels[0] if len(labels) == 1 else None
    codes = [n for n in padded if len(layout.texts(n)[1]) * _LEAST_RUN <= len(layout.rows)]
    blanks = [n for n in free if layout.kinds[n] == "blank"]  # as a long run of the id `NA` is
    labels = sorted({*texts, *named, *codes})
    labels = labels or [n for n in blanks if _are_words(layout.texts(n)[1])]
    if len(labels) > 1 and len(named) != 1:
        choices = layout.listed(labels)
        raise ValueError(f"the ids may be in {choices}: choose with --id-col, once for each")
    return next(iter(named or labels), None)


def refuse_times_as_ids(layout: Layout, column: int) -> None:
    """Months that could not be joined to the times would each become a series."""
    labels, name = layout.texts(column)[1], layout.names[column]
    if key(name) not in ID_NAMES and (months_named(labels) or key(name) in _PART_NAMES):
        raise ValueError(
            f"the column {name!r} seems to hold a part of the times. Pass --time-col for each "
            "part, with years such as 2024 and months as numbers or in English, or else pass it "
            "as --id-col"
        )


def _recurs(layout: Layout, column: int) -> bool:
    """As a series' id does, and a row's own does not."""
    return len({row[column] for row in layout.preview}) < len(layout.preview)


def _are_words(labels: Iterable[str]) -> bool:
    known = [label for label in labels if label.lower() not in MISSING]
    return bool(known) and not any(map(looks_like_number, known))


def value_columns(layout: Layout, free: Sequence[int], *, one: bool) -> list[int]:
    """A long table has `one`, and a wide table has a column for each series."""
    y = layout.find("y")
    if y is not None and y in free and (one or layout.find("ds") is not None):
        return [y]
    free = [n for n in free if layout.names[n]]
    columns = [n for n in free if layout.kinds[n] == "number"]
    if not (one and columns):  # a series may start below the rows that were looked at
        columns = [n for n in free if layout.kinds[n] in ("number", "blank")]
    if not columns:
        raise ValueError(f"none of the columns {layout.listed()} holds values: pass --target-col")
    if one and len(columns) > 1:
        raise ValueError(f"the values may be in {layout.listed(columns)}: choose with --target-col")
    return columns


def pass_over_text(layout: Layout, columns: Sequence[int]) -> None:
    """Leave a wide table's columns of text out, unless one names series that follow each other."""
    texts = [n for n in columns if layout.kinds[n] == "text"]
    for column in texts:
        codes, labels = layout.texts(column)
        runs = 1 + np.count_nonzero(np.diff(codes))
        if "" not in labels and 1 < runs == len(labels) <= len(layout.rows) / _LEAST_RUN:
            raise ValueError(
                f"the column {layout.names[column]!r} may name series: pass it as --id-col if so, "
                "or else name the values with --target-col"
            )
    if texts:
        warnings.warn(f"left out the columns of text: {layout.listed(texts)}", stacklevel=2)
