"""Turn the records of format 2, which etsjax 0.2 wrote, into those of today."""

import warnings
from typing import Any

import numpy as np

from etsjax._methods.default import Combined
from etsjax._methods.remaking import Pending
from etsjax._storage.archive import Record, map_nodes
from etsjax._storage.records import to_records
from etsjax.core._model.types import Form, Group, Smoothing, State

_CHOICE_ROWS = 7  # from so many values, a fit of the old default had several candidates


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    content = _upgraded(content)
    for each in content["models"].values():
        fitted = each["fitted"]
        fitted = fitted.fields["inner"] if fitted.tag == "local-time" else fitted
        if fitted.tag == "default" and each["method"] is None:
            warn_of_lost("its parameters, or its loss function or optimiser")
            each["method"] = fitted.fields["method"]
    return content


def warn_of_lost(what: str) -> None:
    warnings.warn(
        "the file has an earlier version's default model, which has been replaced, so it is "
        f"fitted again from its data, without {what}",
        stacklevel=2,
    )


def old_default(method: Combined, kept: np.ndarray, count: np.ndarray) -> Record:
    """`kept` is (candidates, series): those with weight or figures, of which `best()` left one."""
    candidates = kept.sum(axis=0)
    alone = candidates.max() == 1 and count[candidates == 1].max() >= _CHOICE_ROWS
    return to_records(Pending(method, bool(alone)))


def _upgraded(node: Any) -> Any:
    if not isinstance(node, Record):
        return map_nodes(_upgraded, node)
    if node.tag in _REBUILT:
        return _REBUILT[node.tag](**node.fields)
    kept = {name: part for name, part in node.fields.items() if name != "regressed"}
    return Record(node.tag, _upgraded(kept))


def _ets(model: Record, space: Record, watch: Any, holidays: Any = (), **old: Any) -> Record:
    own = model.fields
    if own["code"] == "combined":
        weights = np.concatenate([group.fields["weight"] for group in space.fields["groups"]])
        kept = (weights > 0) | (old["parameters"] > 0)
        method = Combined(nonnegative=own["nonnegative"], ceiling=own["ceiling"])
        return old_default(method, kept, old["count"])
    names = "code", "period", "family", "nonnegative", "ceiling", "skip_leading"
    model = Record("model", {name: own[name] for name in names})
    return Record("ets", old | {"model": model, "space": _upgraded(space)})


def _recursions(groups: tuple[Record, ...], regressors: Record | None, **old: Any) -> Record:
    seen = {} if regressors is None else regressors.fields
    fields = {name: old[name] for name in ("unit", "first", "gap", "columns")}
    fields |= {name: seen.get(name) for name in ("centres", "errors")}
    return Record("recursions", fields | {"groups": _upgraded(groups)})


def _group(form: Record, initial: Record, final: Record, **old: Any) -> Record:
    flags = Form(**{name: form.fields[name] for name in Form._fields})
    smoothing = Smoothing(*map(old.pop, Smoothing._fields))
    states = _state(**initial.fields), _state(**final.fields)
    return to_records(Group(flags, smoothing, *states, **old))


def _state(level: Any, slope: Any, seasons: tuple[Any, ...], elapsed: Any) -> State[Any]:
    if elapsed is None:
        return State(level, slope, *seasons)
    return State(level, slope, seasons, elapsed)


_REBUILT: dict[str, Any] = {"ets": _ets, "recursions": _recursions, "group": _group}
