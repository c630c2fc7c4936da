"""Named days: a country's, from the `holidays` package, or those of a user's table."""

from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from etsjax._batch.panel import SeriesError
from etsjax._tables.frames import is_frame
from etsjax._tables.ids import AnyIds, ids_in
from etsjax._tables.rows import Names
from etsjax._tables.times import read_times

MAX_NAMES = 200


@dataclass(frozen=True, eq=False)
class Holidays:
    names: tuple[str, ...]
    country: str | None  # as "US" or "US-TX"; its days are looked up for whatever years are needed
    days: np.ndarray  # else a row for each named day, since 1970
    which: np.ndarray  # its place in `names`
    series: np.ndarray  # its series, or -1 for all

    @classmethod
    def of(cls, given: Any, names: Names, ids: AnyIds, first: int, last: int) -> "Holidays":
        """For data from day `first` to day `last`."""
        if isinstance(given, str):
            none = np.zeros(0, np.int64)
            return cls(
                tuple(sorted({*_of_country(given, first, last)[1]})), given, none, none, none
            )
        if not is_frame(given):
            raise ValueError(
                f"holidays must be a country such as 'US' or 'US-TX', or a table of {names.time!r} "
                f"and 'name', not {type(given).__name__}"
            )
        table = nw.from_native(given, eager_only=True)
        time = names.time if names.time in table.columns else "ds"
        for column in (time, "name"):
            if column not in table.columns or table[column].is_null().any():
                raise ValueError(f"each row of the table of holidays needs a {column!r}")
        try:
            ticks, clock = read_times(table[time].to_native())
        except SeriesError as error:
            raise ValueError(f"in row {error.row} of the holidays: {error.cause}") from None
        if not clock.dated:
            raise ValueError("the times of the holidays must be dates")
        labels, which = np.unique(table["name"].to_numpy().astype(str), return_inverse=True)
        if len(labels) > MAX_NAMES:
            raise ValueError(
                f"the holidays have {len(labels):,} names, past the limit of {MAX_NAMES}"
            )
        series = np.full(len(table), -1)
        kept = series < 0
        days = clock.split_days(ticks)[0]
        if keys := [key for key in names.keys if key in table.columns]:
            if len(keys) < len(names.keys):
                raise ValueError(f"the holidays need all of {list(names.keys)} as columns, or none")
            series = ids_in(table, keys, ids)
            kept = (series >= 0) | np.all([table[key].is_null().to_numpy() for key in keys], axis=0)
        return cls(
            tuple(labels.tolist()),
            None,
            days[kept],
            which[kept],
            series[kept],
        )

    def moved(self, places: np.ndarray) -> "Holidays":
        """For series that now have these rows, or -1 if they are gone."""
        series = np.where(self.series < 0, -1, places[self.series])
        kept = (self.series < 0) | (series >= 0)
        return replace(self, days=self.days[kept], which=self.which[kept], series=series[kept])

    def within(self, series: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """(names, ...) how many of each lie from day `first` to day `last`."""
        days, which, owners = self.days, self.which, self.series
        if self.country is not None and first.size:
            found, labels = _of_country(self.country, int(first.min()), int(last.max()))
            which = pd.Index(self.names).get_indexer(labels)
            days, owners = np.array(found, np.int64), np.full(len(which), -1)
        counts = np.zeros((len(self.names), *first.shape), np.float32)
        for name, count in enumerate(counts):
            # A day of one series sorts apart from those of the others, and of all.
            keys = np.unique(((owners + 1) << 32)[which == name] + days[which == name])
            for shift in [0] + [(series + 1) << 32] * bool((owners >= 0).any()):
                count += np.searchsorted(keys, shift + last, "right") - np.searchsorted(
                    keys, shift + first
                )
        return counts


def _of_country(code: str, first: int, last: int) -> tuple[list[int], list[str]]:
    import holidays  # slow to import

    country, _, region = code.partition("-")
    years = np.array([first, last], "datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    try:
        found = holidays.country_holidays(
            country, subdiv=region or None, years=range(years[0], years[1] + 1)
        )
    except NotImplementedError as error:
        raise ValueError(
            f"unknown holidays {code!r}: {error}. Give a code such as 'US' or 'US-TX'"
        ) from None
    pairs = [(day, name) for day in found for name in found.get_list(day)]
    return [int(np.datetime64(day).astype(np.int64)) for day, _ in pairs], [
        name for _, name in pairs
    ]
