"""The file format: a zip of NumPy arrays, and JSON that says how they nest. Never a pickle."""

import json
import os
import zipfile
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods.stored import CLASSES, stored
from etsjax._storage.atomic import replacing
from etsjax._tables.calendar.clock import Clock
from etsjax._tables.calendar.frequency import Frequency
from etsjax._tables.calendar.steps import Calendar
from etsjax._tables.dataset import Dataset
from etsjax._tables.frames import Ids
from etsjax._tables.rows import Names

Result = TypeVar("Result")

FORMAT = 1
_INDEX = "etsjax.json"

# These lie below `stored` in the order of imports, so they are registered from here.
stored("Calendar")(Calendar)
stored("Clock")(Clock)
stored("Dataset")(Dataset)
stored("Frequency")(Frequency)
stored("Ids")(Ids)
stored("Names")(Names)
stored("Panel")(Panel)


class _NewerFormat(Exception):
    pass


def write(value: object, path: str | os.PathLike[str]) -> None:
    arrays: list[np.ndarray] = []
    index = json.dumps({"format": FORMAT, "content": _encode(value, arrays)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: str | os.PathLike[str], check: Callable[[object], Result]) -> Result:
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return check(_read_archive(archive))
        except _NewerFormat as error:
            raise ValueError(
                f"{name} is from a newer etsjax ({error}): upgrade to open it"
            ) from None
        except Exception as error:  # what a damaged file provokes in zipfile, JSON or NumPy varies
            raise ValueError(f"{name} is damaged or is not a saved etsjax fit: {error}") from error


def _read_archive(archive: zipfile.ZipFile) -> object:
    # Nothing is compressed, so a small file cannot unpack into a huge one.
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("it is compressed")
    index = json.loads(archive.read(_INDEX))
    if index["format"] > FORMAT:
        raise _NewerFormat(f"format version {index['format']}, where this one reads {FORMAT}")
    return _decode(index["content"], archive)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": _plain(value.ravel().tolist()), "shape": value.shape}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    for tag, cls in CLASSES.items():
        if type(value) is cls:
            parts = {f.name: _encode(getattr(value, f.name), arrays) for f in fields(cls) if f.init}
            return {"class": tag, "fields": parts}
    return _plain([value])[0]


def _plain(values: list[Any]) -> list[Any]:
    """The values as JSON gives them back, or an error for one that it would not."""
    kinds = set(map(type, values))
    for kind in kinds:
        if not issubclass(kind, str | int | float | np.number | np.bool_ | None):
            raise ValueError(f"a {kind.__name__} cannot be saved: only text and numbers can")
    if any(issubclass(kind, np.generic) for kind in kinds):
        return [value.item() if isinstance(value, np.generic) else value for value in values]
    return values


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    match node:
        case {"objects": objects, "shape": shape}:
            return np.fromiter(objects, dtype=object, count=len(objects)).reshape(shape)
        case {"array": name}:
            with archive.open(name) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):  # reaching the end is also what checks the checksum
                    raise ValueError(f"{name} is longer than its header says")
            return array
        case {"tuple": items}:
            return tuple(_decode(item, archive) for item in items)
        case {"dict": items}:
            return {key: _decode(item, archive) for key, item in items.items()}
        case {"class": tag, "fields": parts}:
            if tag not in CLASSES:
                raise _NewerFormat(f"it holds a {tag!r}, which this one does not know")
            if unknown := parts.keys() - {field.name for field in fields(CLASSES[tag])}:
                raise _NewerFormat(
                    f"its {tag!r} has {min(unknown)!r}, which this one does not know"
                )
            return CLASSES[tag](**{key: _decode(part, archive) for key, part in parts.items()})
        case dict() | list():
            raise ValueError("its index has an unknown entry")
    return node
