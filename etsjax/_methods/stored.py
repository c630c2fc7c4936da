"""The dataclasses that a saved fit may hold, under names that outlive refactoring."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

CLASSES: dict[str, type] = {}


def stored(tag: str) -> Callable[[Class], Class]:
    """Mark a dataclass as one that can be saved. Its tag and fields are part of the file format.

    Fields hold NumPy arrays (numbers, booleans, or objects that are all text), numbers, text,
    None, other stored dataclasses, and tuples or text-keyed dicts of these.
    """

    def register(cls: Class) -> Class:
        CLASSES[tag] = cls
        return cls

    return register
