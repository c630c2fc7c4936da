"""The default keeps no estimates, so to update or load a fit of it is to fit it again."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._methods.assorted import Assorted
from etsjax._methods.base import Wrapper
from etsjax._methods.default import Combined, CombinedFit
from etsjax._methods.default.pooling import Lesson
from etsjax._methods.protocol import Method


@dataclass(frozen=True)
class Pending:
    """Stands for a fit of the default until it is `remade`."""

    method: Combined
    alone: bool  # whether it is the fit's `best()`
    kept: Lesson | None = None  # as in `CombinedFit`


def default_in(fitted: Any) -> CombinedFit | Pending | None:
    """The default's fit, if every series has it, under whatever wrappers."""
    if isinstance(fitted, Wrapper):
        return default_in(fitted.inner)
    if isinstance(fitted, Assorted) and not any(fitted.names):  # its parts have one method
        return default_in(fitted.parts[0])
    return fitted if isinstance(fitted, CombinedFit | Pending) else None


def has_default(fitted: Any, series: int) -> np.ndarray:
    """Which series have it."""
    if isinstance(fitted, Wrapper):
        return has_default(fitted.inner, series)
    if not isinstance(fitted, Assorted):
        return np.full(series, default_in(fitted) is not None)
    found = np.zeros(series, bool)
    for part, rows in fitted.shares:
        found[rows] = has_default(part, len(rows))
    return found


def taught(fitted: Any, lesson: Lesson | None) -> Any:
    """A fit of the default that keeps this lesson, or with None learns one from its own series."""
    if isinstance(fitted, Wrapper):
        return replace(fitted, inner=taught(fitted.inner, lesson))
    return replace(fitted, kept=lesson) if isinstance(fitted, CombinedFit | Pending) else fitted


def lesson_for(fitted: Any, rows: np.ndarray) -> Lesson | None:
    """What these series of a fit of the default have learned from their groups."""
    default = default_in(fitted)
    lesson = default.lesson if isinstance(default, CombinedFit) else None
    return lesson and lesson.take(rows)


def remade(
    fitted: Any, method: Method | None, history: Panel, runtime: Runtime, relearn: bool
) -> Any:
    """With the default fitted again to its series, and the other methods' estimates as they are.

    Where the `method` is known, the wrappers around the default are fitted again with it. If
    it is to `relearn`, a group teaches by all its series, whichever method each of them has.
    """
    default = default_in(fitted)
    if default is not None and (method is not None or default is fitted):
        again = taught((method or default.method).fit(history, runtime), default.kept)
        return again.best() if default.alone else again
    if not has_default(fitted, len(history)).any():
        return fitted
    if isinstance(fitted, Wrapper):
        inner = getattr(method, "method", method)
        inner = remade(fitted.inner, inner, fitted.altered(history), runtime, relearn)
        return replace(fitted, inner=inner)
    choices = getattr(method, "methods", {})  # those of a `Best`
    parts = []
    for name, (part, rows) in zip(fitted.names, fitted.shares, strict=True):
        choice = choices.get(name)
        if relearn and default_in(part) is not None:
            part = taught(part, lesson_for(choice and choice.fit(history, runtime), rows))
        parts.append(remade(part, choice, history.take(rows), runtime, relearn))
    return replace(fitted, parts=tuple(parts))
