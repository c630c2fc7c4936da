"""The container: a zip of NumPy arrays, and JSON that says how they nest. Never a pickle."""

import datetime
import decimal
import json
import os
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from etsjax._batch.atomic import replacing

_INDEX = "etsjax.json"
_PLAIN = str | int | float | None
# The ids that JSON has no type for: their name in a file, and how their text is read.
_TYPED: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "uuid": (uuid.UUID, uuid.UUID),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "bytes": (bytes, bytes.fromhex),
}


@dataclass(frozen=True)
class Record:
    tag: str
    fields: dict[str, Any]


class NewerFormat(Exception):
    pass


def map_nodes(function: Callable[[Any], Any], node: Any) -> Any:
    """`function` of each item of a tuple or a dict. Anything else stays as it is."""
    if isinstance(node, dict):
        return {key: function(item) for key, item in node.items()}
    return tuple(map(function, node)) if isinstance(node, tuple) else node


def write(version: int, content: object, path: str | os.PathLike[str]) -> None:
    arrays: dict[int, tuple[str, np.ndarray]] = {}
    index = json.dumps({"format": version, "content": _encode(content, arrays)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
        for name, array in arrays.values():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(file: BinaryIO, newest: int) -> tuple[int, Any]:
    """The file's format, and its content as records."""
    with zipfile.ZipFile(file) as archive:
        # Nothing is compressed, so a small file cannot unpack into a huge one.
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("it is compressed")
        index = json.loads(archive.read(_INDEX))
        if index["format"] > newest:
            raise NewerFormat(f"format version {index['format']}, where this one reads {newest}")
        return index["format"], _decode(index["content"], archive)


def _encode(value: Any, arrays: dict[int, tuple[str, np.ndarray]]) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        items = value.ravel().tolist()
        if all(issubclass(kind, _PLAIN) for kind in set(map(type, items))):
            return {"objects": items, "shape": value.shape}
        return {"typed": [_plain(item) for item in items]}
    if isinstance(value, np.ndarray):
        # One that occurs twice is written once.
        return {"array": arrays.setdefault(id(value), (f"{len(arrays)}.npy", value))[0]}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, Record):
        return {"record": value.tag, "fields": _encode(value.fields, arrays)["dict"]}
    return _plain(value)


def _plain(value: Any) -> Any:
    """As JSON gives it back. An id that JSON has no type for is that type's name and its text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, datetime.datetime):
        zone = getattr(value.tzinfo, "key", getattr(value.tzinfo, "zone", None))
        return ["datetime", value.isoformat(), zone]
    for name, (kind, _) in _TYPED.items():
        if isinstance(value, kind):
            return [name, value.hex() if isinstance(value, bytes) else str(value)]
    name = type(value).__name__
    raise ValueError(f"a {name} cannot be saved: only text, numbers, dates and UUIDs can")


def _from_text(name: str, text: str, zone: str | None = None) -> Any:
    value = _TYPED[name][1](text)
    return value if zone is None else value.tz_convert(zone)


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    match node:
        case {"objects": objects, "shape": shape}:
            return np.fromiter(objects, dtype=object, count=len(objects)).reshape(shape)
        case {"typed": items}:
            values = (_from_text(*item) if isinstance(item, list) else item for item in items)
            return np.fromiter(values, dtype=object)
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
        case {"record": tag, "fields": parts} | {"class": tag, "fields": parts}:  # as in format 1
            return Record(tag, {key: _decode(part, archive) for key, part in parts.items()})
        case dict() | list():
            raise ValueError("its index has an unknown entry")
    return node
