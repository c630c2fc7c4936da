"""The container: a zip of NumPy arrays, and JSON that says how they nest. Never a pickle."""

import json
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from etsjax._storage.atomic import replacing

_INDEX = "etsjax.json"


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
    arrays: list[np.ndarray] = []
    index = json.dumps({"format": version, "content": _encode(content, arrays)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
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
    if isinstance(value, Record):
        return {"record": value.tag, "fields": _encode(value.fields, arrays)["dict"]}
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
        case {"record": tag, "fields": parts} | {"class": tag, "fields": parts}:  # as in format 1
            return Record(tag, {key: _decode(part, archive) for key, part in parts.items()})
        case dict() | list():
            raise ValueError("its index has an unknown entry")
    return node
