"""Write and read a saved fit, of any format that was ever released."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from etsjax._storage import archive, format1, format2
from etsjax._storage.archive import NewerFormat
from etsjax._storage.records import from_records, to_records

Result = TypeVar("Result")

FORMAT = 3


def write(content: object, path: str | os.PathLike[str]) -> None:
    archive.write(FORMAT, to_records(content), path)


def read(path: str | os.PathLike[str], build: Callable[[Any], Result]) -> Result:
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        try:
            version, content = archive.read(file, FORMAT)
            if version == 1:
                return build(format1.completed(from_records(format1.upgraded(content))))
            return build(from_records(format2.upgraded(content) if version == 2 else content))
        except Warning:  # which the user has made an error
            raise
        except NewerFormat as error:
            message = f"{name} is from a newer etsjax ({error}): upgrade to open it"
            raise ValueError(message) from None
        except Exception as error:  # what a damaged file provokes in zipfile, JSON or NumPy varies
            raise ValueError(f"{name} is damaged or is not a saved etsjax fit: {error}") from error
