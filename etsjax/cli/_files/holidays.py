"""A file of named days as the table that `holidays=` takes."""

import numpy as np
import pandas as pd

from etsjax._batch.panel import SeriesError
from etsjax.cli._files import days, times
from etsjax.cli._files.history import History, Reading
from etsjax.cli._files.layout import find_layout
from etsjax.cli._files.numbers import MISSING
from etsjax.cli._files.sheet import open_sheet
from etsjax.cli._files.spelling import warn_of_twins


def read_holidays(path: str, reading: Reading, history: History) -> pd.DataFrame:
    """`reading` is that of the history, whose ids and order of dates the file shares."""
    with open_sheet(path, None, "utf-8", reading.workers) as sheet:
        layout = find_layout(sheet, ["ds", "name"], (), ["name"]).at(sheet.filled())
        name, time = layout.require("name"), layout.find(history.names.time)
        time = (layout.time_column([name]) or 0) if time is None else time
        if not (whole := (sheet.filled([name]) & sheet.filled([time]))[layout.rows]).all():
            raise ValueError(f"{layout.quote(~whole)} needs a date and a name")
        codes, names = layout.texts(name)
        warn_of_twins(names, "holidays")
        table = {"ds": _dates(*layout.texts(time), reading.date_format), "name": names[codes]}
        others = [n for n, header in enumerate(layout.names) if header and n not in (name, time)]
        for place, key in enumerate(history.names.keys):
            header = (reading.id_cols or history.names.keys)[place]
            if found := [n for n in map(layout.find, (key, header)) if n is not None]:
                table[key] = _ids(*layout.texts(found[0]), history, place)
        ids = {str(each) for key in history.ids for each in key}
        for column in others if len(table) == 2 else []:  # or every series would get every day
            if (labels := {*layout.texts(column)[1]} - {""}) and labels <= ids:
                raise ValueError(
                    f"the column {layout.names[column]!r} seems to hold ids: head it {header!r} "
                    "if so, or else leave it out"
                )
        return pd.DataFrame(table)


def _dates(codes: np.ndarray, texts: pd.Index, form: str | None) -> pd.Index:
    try:
        return times.read_times(texts, form if form in days.ORDERS else None, False)[0][codes]
    except SeriesError as error:
        raise ValueError(
            f"{texts[error.row][:60]!r} is not plainly a date. Write dates as 2024-12-25, or give "
            "their order with --date-format dmy, mdy or ymd"
        ) from None


def _ids(codes: np.ndarray, texts: pd.Index, history: History, place: int) -> np.ndarray:
    """None for a day of every series, which R writes as `NA`."""
    named = ~texts.str.lower().isin(MISSING) | texts.isin(history.ids[place])
    ids = np.full(len(texts), None)
    ids[named] = history.as_ids(place, texts[named])
    return ids[codes]
