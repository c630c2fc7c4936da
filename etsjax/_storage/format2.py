"""Today's objects from the records of format 2, which etsjax 0.2 wrote."""

import warnings
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from etsjax._methods.default import Combined
from etsjax._methods.local_time import LocalTimeFit
from etsjax._methods.remaking import Pending
from etsjax._methods.state_space import forms_for
from etsjax._storage import records
from etsjax._storage.options import options_of
from etsjax.core._model.names import code_of
from etsjax.core._model.types import Group, State

_CHOICE_ROWS = 7  # from so many values, a fit of the old default had several candidates


def built(tag: str, old: dict[str, Any]) -> Any:
    if tag in ("model", "recursions", "form", "state") or tag not in records.SCHEMAS:
        return old  # until it is known whether it is a part of the old default
    if tag == "ets":
        if old["model"]["code"] == "combined":
            return _default(**old)
        old["model"] = records.built("model", old["model"])
    if space := old.get("space"):
        groups = {"groups": tuple(_group(**each) for each in space["groups"])}
        old["space"] = records.built("recursions", space | groups | (space["regressors"] or {}))
    return records.built(tag, old)


def completed(content: dict[str, Any]) -> dict[str, Any]:
    for each in content["models"].values():
        fitted = each["fitted"]
        fitted = fitted.inner if isinstance(fitted, LocalTimeFit) else fitted
        if isinstance(fitted, Pending) and each["method"] is None:
            warn_of_lost("its parameters, or its loss function or optimiser")
            each["method"] = options_of(fitted.method)
    return content


def warn_of_lost(what: str) -> None:
    warnings.warn(
        "the file has an earlier version's default model, which has been replaced, so it is "
        f"fitted again from its data, without {what}",
        stacklevel=2,
    )


def old_default(method: Combined, kept: np.ndarray, count: np.ndarray) -> Pending:
    """`kept` is (candidates, series): those with weight or figures, of which `best()` left one."""
    candidates = kept.sum(axis=0)
    alone = candidates.max() == 1 and count[candidates == 1].max() >= _CHOICE_ROWS
    return Pending(method, bool(alone))


def _default(model: Any, space: Any, parameters: Any, count: Any, **_: Any) -> Pending:
    weights = np.concatenate([group["weight"] for group in space["groups"]])
    method = Combined(nonnegative=model["nonnegative"], ceiling=model["ceiling"])
    return old_default(method, (weights > 0) | (parameters > 0), count)


def _group(form: Any, initial: Any, final: Any, **old: Any) -> Group:
    """With the flags laid out as a fit's are today, so that new series can join it."""
    form = records.built("form", form)
    if not form.classical:
        candidates, series = old["weight"].shape
        each = (jax.tree.map(itemgetter((i, 0)), form) for i in range(candidates))
        codes = [code_of(own, seasonal=bool(final["seasons"])) for own in each]
        form = forms_for(codes, series, form.family)._replace(periods=form.periods)
    parts = {"form": form, "initial": _state(**initial), "final": _state(**final)}
    return records.built("candidates", old | parts)


def _state(level: Any, slope: Any, seasons: tuple[Any, ...], elapsed: Any) -> State[Any]:
    if elapsed is None:
        return State(level, slope, *seasons)
    return State(level, slope, seasons, elapsed)
