"""One fit from some series of several: to drop series, add them, or put new fits in their place.

A fit is a tree of dataclasses and tuples. Its arrays have the series last, unless named here.
Fits of the default are not joined, but left to be `remade`.
"""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from etsjax._methods.assorted import Assorted
from etsjax._methods.default import CombinedFit
from etsjax._methods.deseasonalised import DeseasonalisedFit
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.moving_average import MovingAverageFit
from etsjax._methods.protocol import OK, Fitted
from etsjax._methods.random_walk import RandomWalkFit
from etsjax._methods.remaking import Pending
from etsjax._statistics.least_squares import LeastSquares

_SERIES_FIRST = {
    (RandomWalkFit, "missed"),
    (DeseasonalisedFit, "figure"),
    *((LeastSquares, each.name) for each in fields(LeastSquares)),
}
_COMMON = {(ETSFit, "estimated"), (MovingAverageFit, "weights")}


class _Kind(NamedTuple):
    """Parts that can be joined."""

    name: str
    fits: list[Fitted]


class _Unlike(Exception):
    """The fits are not of one method and shape."""


def gathered(fits: Sequence[Fitted], rows: np.ndarray) -> Fitted:
    """`rows` count through the series of the first fit, then of the second, and so on."""
    kinds: list[_Kind] = []
    owners, places = [], []
    for whole in map(_assorted, fits):
        owner, place = np.empty((2, len(whole.owner)), int)
        for name, (part, own) in zip(whole.names, whole.shares, strict=True):
            alike = (n for n, k in enumerate(kinds) if k.name == name and _alike(k.fits[0], part))
            if (number := next(alike, len(kinds))) == len(kinds):
                kinds.append(_Kind(name, []))
            owner[own] = number
            place[own] = sum(len(fit.status) for fit in kinds[number].fits) + np.arange(len(own))
            kinds[number].fits.append(part)
        owners.append(owner)
        places.append(place)
    used, owner = np.unique(np.concatenate(owners)[rows], return_inverse=True)
    place = np.concatenate(places)[rows]
    names, members = zip(*(kinds[i] for i in used), strict=True)
    parts = tuple(_joined(each, place[owner == i]) for i, each in enumerate(members))
    return parts[0] if names == ("",) else Assorted(parts, names, owner)


def _assorted(fit: Fitted) -> Assorted:
    if isinstance(fit, Assorted):
        return fit
    return Assorted((fit,), ("",), np.zeros(len(fit.status), int))


def _alike(first: Fitted, second: Fitted) -> bool:
    try:
        _joined([first, second], np.zeros(0, int))
    except _Unlike:
        return False
    return True


def _joined(parts: Sequence[Any], rows: np.ndarray, axis: int = -1) -> Any:
    first, kind = parts[0], type(parts[0])
    if any(type(part) is not kind for part in parts):
        raise _Unlike
    if kind is np.ndarray:
        if len({tuple(np.delete(part.shape, axis)) for part in parts}) > 1:
            raise _Unlike
        whole = first if len(parts) == 1 or not len(rows) else np.concatenate(parts, axis)
        return whole.take(rows, axis)
    if kind is Assorted:
        return gathered(parts, rows) if len(rows) else first
    if kind is CombinedFit:
        alone = _same([part.alone for part in parts])
        return first.taken(rows) if len(parts) == 1 else Pending(first.method, alone)
    if isinstance(first, tuple):
        if len(set(map(len, parts))) > 1:
            raise _Unlike
        items = [_joined(each, rows) for each in zip(*parts, strict=True)]
        return kind(*items) if hasattr(kind, "_fields") else tuple(items)
    if not is_dataclass(first):
        return _same(parts)
    return replace(first, **{each.name: _field(parts, each.name, rows) for each in fields(first)})  # type: ignore[type-var]


def _field(parts: Sequence[Any], name: str, rows: np.ndarray) -> Any:
    field, values = (type(parts[0]), name), [getattr(part, name) for part in parts]
    if field in _COMMON:
        return _same(values)
    if field == (MovingAverageFit, "recent"):  # only of the series that were fitted
        ok = np.concatenate([part.status == OK for part in parts])
        return _joined(values, (np.cumsum(ok) - 1)[rows][ok[rows]], 0)
    return _joined(values, rows, 0 if field in _SERIES_FIRST else -1)


def _same(values: Sequence[Any]) -> Any:
    if not all(np.array_equal(value, values[0]) for value in values):
        raise _Unlike
    return values[0]
