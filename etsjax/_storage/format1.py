"""Turn the records of format 1, which etsjax 0.1 wrote, into those of today."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from etsjax._methods.default import Combined
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.ets.method import ETS
from etsjax._methods.protocol import Method
from etsjax._methods.random_walk import Drift, Naive, SeasonalNaive
from etsjax._methods.regression import Mean
from etsjax._methods.remaking import Pending
from etsjax._methods.state_space import unfitted
from etsjax._methods.transformed import LimitedFit, Transformed
from etsjax._storage.archive import Record, map_nodes
from etsjax._storage.format2 import old_default, warn_of_lost
from etsjax._storage.options import options_of
from etsjax._storage.records import to_records
from etsjax.core._model.errors import residual_dof
from etsjax.core._model.names import Model, by_group, parameters_of

_RENAMED = {
    "Ids": "key",
    "MovingAverageFit": "moving-average",
    "RegressionFit": "regression",
    "LeastSquares": "least-squares",
    "DeseasonalisedFit": "deseasonalised",
    "BoxCoxFit": "box-cox",
}


def upgraded(node: Any) -> Any:
    if not isinstance(node, Record):
        return map_nodes(upgraded, node)
    if node.tag in _RENAMED:
        return Record(_RENAMED[node.tag], upgraded(node.fields))
    return _REBUILT[node.tag](**node.fields)


def completed(content: dict[str, Any]) -> dict[str, Any]:
    """With what format 1 did not store of each model."""
    for each in content["models"].values():
        each.update(method=options_of(_method_of(each["fitted"])), runtime=None, refitted=None)
    return content


def _method_of(fitted: Any) -> Method | None:
    """Format 1 kept no options, so this is the plain method, where the fit shows what that was."""
    if isinstance(fitted, LimitedFit):
        inner = _method_of(fitted.inner)
        return inner and Transformed(inner, nonnegative=True)
    if isinstance(fitted, Pending):
        return Combined()
    if isinstance(fitted, ETSFit):
        return ETS(fitted.model.code) if _all_free(fitted.codes, fitted.estimated) else None
    simple = {each.name: each for each in (Naive(), SeasonalNaive(), Drift(), Mean())}
    return simple.get(getattr(fitted, "model", ""))


def _all_free(codes: Sequence[str], estimated: np.ndarray) -> bool:
    return [sum(parameters_of(code)) for code in codes] == estimated.tolist()


def _data(names: Record, ids: Record, calendar: Record, stretches: Any, **data: Any) -> Record:
    columns, panel, grid = names.fields, stretches[0].fields, dict(calendar.fields)
    grid |= grid.pop("clock").fields | grid.pop("frequency").fields | {"arrow": False}
    data |= {"key": columns["id"], "time": columns["time"], "target": columns["target"]}
    data |= {"ids": upgraded(ids), "columns": (*panel["regressors"],), "levels": {}}
    data |= {name: panel[name] for name in ("values", "period", "regressors")}
    return Record("data", data | {"calendar": Record("calendar", grid)})


def _recursions(
    old: dict[str, Any], codes: Sequence[str], code: np.ndarray, period: int, dof: np.ndarray
) -> Record:
    """Format 1 kept a lane for each candidate that had weight. Now every candidate has a place."""
    series, columns, groups = len(old["unit"]), len(old["centres"]), []
    blanks = unfitted(Model("auto", period), codes, series, columns).groups
    for alike, blank in zip(by_group(codes), blanks, strict=True):
        place = code - codes.index(alike[0])
        lanes = np.flatnonzero((place >= 0) & (place < len(alike)))
        at = place[lanes], old["row"][lanes]
        parts = {"weight": old["weight"], "sigma2": old["sigma2"], "dof": dof}
        parts |= {"coefficients": old["coefficients"]} if columns else {}
        for name, values in parts.items():
            getattr(blank, name)[..., *at] = values[..., lanes]
        for part, values in zip(blank.smoothing, old["smoothing"], strict=True):
            part[at] = values[lanes]
        for state, rows in ((blank.initial, old["initial"]), (blank.final, old["final"])):
            np.asarray(state.level)[at], np.asarray(state.slope)[at] = rows[:2, lanes]
            if state.season is not None and len(lanes):
                state.season[:, *at] = rows[2:, lanes]
        if old["classical"]:
            blank = blank._replace(form=blank.form._replace(relative_error=True, classical=True))
        groups.append(to_records(blank))
    places = {name: old[name] for name in ("unit", "first", "gap")}
    return Record("recursions", {"groups": tuple(groups), "columns": (*old["centres"],), **places})


def _period(old: dict[str, Any]) -> int:
    """That of the stored states, or any if no series has a season."""
    return max(len(old["final"]) - 2, 2)


def _ets(
    recursions: Record, code: np.ndarray, codes: tuple[str, ...], combined: bool, **old: Any
) -> Record:
    lanes, loglik, parameters = recursions.fields, old["loglik"].T, old["parameters"].T
    row = lanes["row"]
    if combined:
        if not _all_free(codes, old["estimated"]):
            warn_of_lost("its fixed parameters")
        kept = parameters > 0
        kept[code, row] = True
        return old_default(Combined(), kept, old["count"])
    period = _period(lanes)
    dof = residual_dof(old["count"][row], parameters[code, row])
    space = _recursions(lanes, codes, code, period, np.asarray(dof))
    if lanes["centres"]:
        errors = np.zeros(old["ranges"].shape[1:])
        errors[:, row] = old["standard_errors"]
        space.fields.update(centres=np.stack([*lanes["centres"].values()]), errors=errors)
    fields = {name: old[name] for name in ("status", "estimated", "count")}
    fields |= {"model": to_records(Model(_name_of(codes), period)), "codes": codes, "space": space}
    return Record("ets", fields | {"loglik": loglik, "parameters": parameters})


def _name_of(codes: tuple[str, ...]) -> str:
    """A code, with a Z for each part that the candidates differ in."""
    parts = zip(*((code[0], code[1:-1], code[-1]) for code in codes), strict=True)
    return "".join(part[0] if len(set(part)) == 1 else "Z" for part in parts)


def _holt_winters(recursions: Record, has_variance: np.ndarray, **old: Any) -> Record:
    lanes = recursions.fields
    code = np.zeros_like(lanes["row"])
    space = _recursions(lanes, [old["code"]], code, _period(lanes), has_variance[lanes["row"]])
    return Record("holt-winters", old | {"space": space})


def _random_walk(recursions: Record, **old: Any) -> Record:
    lanes, lag = recursions.fields, old["missed"].shape[1]
    name, code = "ANA" if lag > 1 else "ANN" if old["span"] is None else "AAN", 0 * lanes["row"]
    return Record("random-walk", old | {"space": _recursions(lanes, [name], code, lag, code + 1)})


_REBUILT: dict[str, Callable[..., Any]] = {
    "Dataset": _data,
    "Model": lambda **fields: upgraded(fields),
    "NonnegativeFit": lambda **old: Record("limited", upgraded(old) | {"floor": 0.0}),
    "ETSFit": _ets,
    "HoltWintersFit": _holt_winters,
    "RandomWalkFit": _random_walk,
}
