"""A method's options as plain data, so that a loaded fit can fit more series by them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from etsjax import _methods
from etsjax._methods.default import Combined
from etsjax._methods.ets import ETS
from etsjax._methods.protocol import Method
from etsjax._storage.archive import NewerFormat
from etsjax.core import losses
from etsjax.core._default import learned

_KINDS = {name: getattr(home, name) for home in (_methods, losses) for name in home.__all__}
_KINDS |= {"ETS": ETS, "Combined": Combined}


def options_of(method: Method | None) -> Any:
    """None if one is a user's own code, such as a loss function or an optimiser."""
    try:
        return _plain(method)
    except TypeError:
        return None


def method_of(node: Any) -> Any:
    if isinstance(node, tuple):
        return tuple(map(method_of, node))
    if not isinstance(node, dict):
        return node
    if node["kind"] == "learned":
        if node["format"] > learned.FORMAT:
            raise NewerFormat(f"its learned numbers have format {node['format']}")
        return learned.Learned.from_arrays(node["arrays"])
    options = {name: method_of(value) for name, value in node["options"].items()}
    if node["kind"] == "dict":
        return options
    if node["kind"] not in _KINDS:
        raise NewerFormat(f"it has the method {node['kind']!r}, which this one does not know")
    if node["kind"] != "ETS":
        return _KINDS[node["kind"]](**options)
    limits = options.pop("nonnegative"), options.pop("ceiling"), options.pop("signs", ())
    return ETS(**options).within(*limits)


def _plain(value: Any) -> Any:
    if type(value) in _KINDS.values():
        options = {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
        return {"kind": type(value).__name__, "options": options}
    if isinstance(value, learned.Learned):
        return {"kind": "learned", "format": learned.FORMAT, "arrays": value.arrays()}
    if isinstance(value, Mapping):
        return {"kind": "dict", "options": {name: _plain(item) for name, item in value.items()}}
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError
