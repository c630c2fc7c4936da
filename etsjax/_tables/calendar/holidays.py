"""Named days: a country's, from the `holidays` package, or those of a user's table."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import narwhals as nw
import numpy as np

from etsjax._batch.panel import SeriesError
from etsjax._tables.frames import is_frame
from etsjax._tables.ids import AnyIds, grouped
from etsjax._tables.rows import Names
from etsjax._tables.times import read_times

MAX_NAMES = 200
_ALL, _ABSENT = -1, -2  # in place of a series: for every one, and for one that the data lacks


@dataclass(frozen=True, eq=False)
class Holidays:
    names: tuple[str, ...]
    country: str | None  # as "US" or "US-TX"; its days are looked up for whatever years are needed
    days: np.ndarray  # since 1970: a row for each named day, or for a country one of each name
    which: np.ndarray  # its place in `names`
    series: np.ndarray  # the row of its series in the data
    ids: AnyIds | None = None  # those that the table names, some of which may come later
    owners: np.ndarray | None = None  # each day's place among those, or `_ALL`

    @classmethod
    def of(cls, given: Any, names: Names, ids: AnyIds, first: int, last: int) -> "Holidays":
        """For data from day `first` to day `last`."""
        if isinstance(given, str):
            latest = dict(sorted((name, day) for day, name in _of_country(given, first, last)))
            days, which = np.array([*latest.values()], np.int64), np.arange(len(latest))
            return cls(tuple(latest), given, days, which, np.full(len(days), _ALL))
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
        days, everyone = clock.split_days(ticks)[0], np.full(len(table), _ALL)
        found = cls(tuple(labels.tolist()), None, days, which, everyone)
        if not (keys := [key for key in names.keys if key in table.columns]):
            return found
        nulls = np.array([table[key].is_null().to_numpy() for key in keys])
        if len(keys) < len(names.keys) or (nulls != nulls[0]).any():
            raise ValueError(f"each of the holidays needs all of {list(names.keys)}, or none")
        if nulls.all():
            return found
        own, owners = table.filter(~table[keys[0]].is_null()), everyone.copy()
        named, (starts, codes) = grouped({key: own[key].to_native() for key in keys})
        owners[~nulls[0]] = np.repeat(codes, np.diff(starts, append=len(own)))
        return replace(found, ids=named, owners=owners).among(ids)

    def among(self, ids: AnyIds) -> "Holidays":
        """For data that has these series."""
        if self.ids is None or self.owners is None:
            return self
        rows = ids.find(self.ids.values)[self.owners]
        series = np.where(self.owners == _ALL, _ALL, np.where(rows < 0, _ABSENT, rows))
        return replace(self, series=series)

    def with_sums(self, groups: np.ndarray) -> "Holidays":
        """For a hierarchy, in which a sum has the days of all its series."""
        own, common = np.flatnonzero(self.series >= 0), np.flatnonzero(self.series == _ALL)
        rows = np.vstack([groups, groups.max() + 1 + np.arange(groups.shape[1])])
        series = np.append(rows[:, self.series[own]], self.series[common])
        kept = np.append(np.tile(own, len(rows)), common)
        return Holidays(self.names, self.country, self.days[kept], self.which[kept], series)

    def within(self, series: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """(names, ...) how many of each lie from day `first` to day `last`."""
        days, which, owners = self.days, self.which, self.series
        if self.country is not None and first.size and self.names:
            days, which = self._looked_up(self.country, int(first.min()), int(last.max()))
            owners = np.full(len(which), _ALL)
        counts = np.zeros((len(self.names), *first.shape), np.float32)
        for name, count in enumerate(counts):
            # A day of one series sorts apart from those of the others, and of all.
            keys = np.unique(((owners + 1) << 32)[which == name] + days[which == name])
            for shift in [0] + [(series + 1) << 32] * bool((owners >= 0).any()):
                count += np.searchsorted(keys, shift + last, "right") - np.searchsorted(
                    keys, shift + first
                )
        return counts

    def _looked_up(self, country: str, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        """A holiday that the package has renamed since the fit is known by the day that it had."""
        found = _of_country(country, min(first, self.days.min()), max(last, self.days.max()))
        current = {name for _, name in found}
        places = {name: place for place, name in enumerate(self.names)}
        lost = {self.days[place]: place for name, place in places.items() if name not in current}
        places = {name: lost[day] for day, name in found if day in lost} | places
        days, which = np.array([(day, places.get(name, -1)) for day, name in found]).T
        return days, which


def _of_country(code: str, first: int, last: int) -> tuple[tuple[int, str], ...]:
    """Each holiday's day and name, in the years of these days."""
    years = np.array([first, last], "datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    return _in_years(code, range(years[0], years[1] + 1))


@lru_cache(maxsize=32)
def _in_years(code: str, years: range) -> tuple[tuple[int, str], ...]:
    import holidays  # slow to import

    country, _, region = code.partition("-")
    try:
        known = holidays.country_holidays(country, subdiv=region or None)
    except NotImplementedError as error:
        raise ValueError(
            f"unknown holidays {code!r}: {error}. Give a code such as 'US' or 'US-TX'"
        ) from None
    # Without a language, the names would follow the locale of whoever runs the program.
    language = "en_US" if "en_US" in known.supported_languages else known.default_language
    found = holidays.country_holidays(country, region or None, years, language=language)
    days = {day: int(np.datetime64(day).astype(np.int64)) for day in found}
    return tuple((number, name) for day, number in days.items() for name in found.get_list(day))
