"""What the files that follow a history take from it: how they are read, and which series it has."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pandas as pd

from etsjax._tables.rows import Names
from etsjax.cli._files import times
from etsjax.cli._files.layout import Layout, key
from etsjax.cli._files.parts import Parts
from etsjax.cli._files.spelling import refuse_respelt


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a file. Whatever is None or empty is worked out.

    A saved fit keeps the fields by name, so they are a part of its format.
    """

    # What the user may say.
    id_cols: Sequence[str] = ()
    time_cols: Sequence[str] = ()
    target_cols: Sequence[str] = ()
    regressors: Sequence[str] = ()
    pool: Sequence[str] = ()
    date_format: str | None = None
    time_zone: str | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()
    separator: str | None = None
    encoding: str = "utf-8"
    workers: int | None = None

    # What an earlier file showed.
    shape: str | None = None  # which way its times ran: "down", "across", or "bare" for none
    parts: dict[str, str] = field(default_factory=dict)  # the header of each part of its times
    daily: bool | None = None  # whether no time had a time of day
    marks: dict[str, str | None] = field(default_factory=dict)  # the decimal mark, by separator

    def __post_init__(self) -> None:
        form = self.date_format
        if form is not None and form not in times.FORMATS and "%" not in form:
            raise ValueError(
                f"--date-format must be {', '.join(times.FORMATS)} or a pattern such as "
                f"'%d.%m.%Y', not {form!r}"
            )
        try:
            "".encode(self.encoding)
        except LookupError:
            message = f"unknown --encoding {self.encoding!r}: give one like cp1252"
            raise ValueError(message) from None
        try:
            pd.Timestamp(0, tz=self.time_zone)
        except (KeyError, OSError, ValueError):
            message = f"unknown --time-zone {self.time_zone!r}: give one like Europe/Paris"
            raise ValueError(message) from None


@dataclass(frozen=True)
class History:
    names: Names  # the library's names for its columns, which a later file may always use
    ids: list[pd.Index]  # the distinct values of each key
    single: bool
    future: bool = False  # whether the later file has regressors alone

    def columns(self, layout: Layout, reading: Reading) -> tuple[list[int], Parts, list[int]]:
        """A later file's ids, times and values. Any that are left empty are yet to be found."""
        ids = self._named(layout, reading.id_cols, () if self.single else self.names.keys)
        timing = {}
        headers = [*reading.parts.values()]
        if headers and not reading.time_cols:
            found = self._named(layout, headers, {self.names.time} - {*headers})
            timing = dict(zip(["time"] if len(found) == 1 else reading.parts, found, strict=False))
        own = [self.names.target] if ids or self.single else []
        return ids, timing, [] if self.future else self._named(layout, reading.target_cols, own)

    def seeks_ids(self, layout: Layout, reading: Reading) -> bool:
        """Only a fit that has read no file, or a file of future values, may head them otherwise."""
        wide = self.single or self._series_columns(layout)
        return not wide and (self.future or reading.shape is None)

    def checked(self, layout: Layout, reading: Reading, found: list[int], long: bool) -> list[int]:
        """The columns of values, given those that were `found` to hold numbers."""
        own = layout.has([*self.names.keys, self.names.time])
        if long:
            return [layout.require(self.names.target)] if own or reading.shape else found
        known = self._series_columns(layout)
        new = [n for n in found if n not in known]
        if new and len(known) < len(self.ids[0]):  # they may be old series under other names
            raise ValueError(
                f"the fit has no series {layout.listed(new)}. Head the columns as the history's "
                "were, or name those of values with --target-col"
            )
        return known if self.single else sorted(known + new)

    def with_own_ids(self, data: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
        if self.single:
            return data
        data = pd.DataFrame(data)
        if self.names.time not in data:
            return data.set_axis(self.as_ids(0, data.columns), axis=1)
        for place, name in enumerate(self.names.keys):
            if name not in data:
                raise ValueError(f"it has no column {name!r}: name its ids with --id-col")
            codes, labels = data[name].factorize()
            data[name] = self.as_ids(place, labels)[codes]
        return data

    def as_ids(self, place: int, labels: pd.Index) -> pd.Index:
        """The distinct labels of one key, as the type that it has."""
        known = self.ids[place]
        if known.dtype.kind in "iuf":
            return pd.Index(pd.to_numeric(labels.astype(object)))
        refuse_respelt(labels.astype(str), known.astype(str))
        originals = dict(zip(known.astype(str), known, strict=True))
        return pd.Index([originals.get(label, label) for label in labels.astype(str)])

    def _named(self, layout: Layout, headers: Collection[str], own: Collection[str]) -> list[int]:
        if not layout.has(headers) and (layout.has(own) or self.future):
            headers = own if layout.has(own) else ()
        return [layout.require(name) for name in headers]

    def _series_columns(self, layout: Layout) -> list[int]:
        ids = {key(str(each)) for each in self.ids[0]}
        return [n for n, name in enumerate(layout.names) if key(name) in ids]
