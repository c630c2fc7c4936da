"""Turn the records of format 1, which etsjax 0.1 wrote, into those of format 2."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods.base import Wrapper
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.ets.method import ETS
from etsjax._methods.ets.watch import last_rows
from etsjax._methods.host import for_core
from etsjax._methods.protocol import Method
from etsjax._methods.random_walk import Drift, Naive, SeasonalNaive
from etsjax._methods.regression import Mean
from etsjax._methods.state_space import unfitted
from etsjax._methods.transformed import LimitedFit, Transformed
from etsjax._storage.archive import Record, map_nodes
from etsjax._storage.options import options_of
from etsjax._storage.records import to_records
from etsjax.core._combine.demand import plain_demand
from etsjax.core._combine.ensemble import Kind, Regressors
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
    """Give each combination what format 1 did not store, and its data shows."""

    def complete(fitted: Any, history: Panel) -> Any:
        if isinstance(fitted, Wrapper):
            return replace(fitted, inner=complete(fitted.inner, fitted.altered(history)))
        if not isinstance(fitted, ETSFit) or fitted.watch is None:
            return fitted
        space, model = fitted.space, fitted.model
        demand = plain_demand(1.0 * (history.extremes[0] >= 0), model, len(space.columns))
        # Its candidates were fitted to the zeros too.
        demand = demand._replace(zeros_apart=for_core(np.zeros(len(history))))
        space = replace(space, ensemble=space.ensemble._replace(demand=demand))
        return replace(fitted, space=space, watch=replace(fitted.watch, recent=last_rows(history)))

    for each in content["models"].values():
        history = content["dataset"].history
        history = history if each["takes_regressors"] else replace(history, regressors={})
        each["fitted"] = complete(each["fitted"], history)
        each |= {
            "method": options_of(_method_of(each["fitted"])),
            "runtime": None,
            "refitted": None,
        }
    return content


def _method_of(fitted: Any) -> Method | None:
    """Format 1 kept no options, so this is the plain method, where the fit shows what that was."""
    if isinstance(fitted, LimitedFit):
        inner = _method_of(fitted.inner)
        return inner and Transformed(inner, nonnegative=True)
    if isinstance(fitted, ETSFit):
        free = [sum(parameters_of(code)) for code in fitted.codes] == fitted.estimated.tolist()
        return ETS(fitted.model.code) if free else None
    simple = {each.name: each for each in (Naive(), SeasonalNaive(), Drift(), Mean())}
    return simple.get(getattr(fitted, "model", ""))


def _data(
    names: Record, ids: Record, calendar: Record, stretches: tuple[Record], **rest: Any
) -> Record:
    columns, panel, grid = names.fields, stretches[0].fields, dict(calendar.fields)
    grid |= grid.pop("clock").fields | grid.pop("frequency").fields | {"arrow": False}
    keys = {
        "key": columns["id"],
        "ids": upgraded(ids),
        "columns": (*panel["regressors"],),
        "levels": {},
        "time": columns["time"],
        "target": columns["target"],
    }
    series = {
        "values": panel["values"],
        "period": panel["period"],
        "regressors": panel["regressors"],
    }
    return Record(
        "data",
        keys
        | series
        | rest
        | dict.fromkeys(["seasons", "holidays", "closures", "absent"])
        | {"calendar": Record("calendar", grid)},
    )


def _recursions(
    old: dict[str, Any],
    kind: str,
    codes: Sequence[str],
    code: np.ndarray,
    period: int,
    dof: np.ndarray,
) -> Record:
    """Format 1 kept a lane for each candidate that had weight. Now every candidate has a place."""
    series, columns, groups = len(old["unit"]), len(old["centres"]), []
    for alike, blank in zip(
        by_group(codes), unfitted(Model("auto", period), codes, series, columns).groups, strict=True
    ):
        place = code - codes.index(alike[0])
        lanes = np.flatnonzero((place >= 0) & (place < len(alike)))
        at = place[lanes], old["row"][lanes]
        parts = {"weight": old["weight"], "sigma2": old["sigma2"], "dof": dof}
        for name, values in (
            parts | {"coefficients": old["coefficients"]} if columns else parts
        ).items():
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
    named = {"columns": (*old["centres"],), "regressors": None, "demand": None, "grid": None}
    return Record("recursions", {"kind": kind, "groups": tuple(groups), **places, **named})


def _period(old: dict[str, Any]) -> int:
    """That of the stored states, or any if no series has a season."""
    return max(len(old["final"]) - 2, 2)


def _ets(
    recursions: Record, code: np.ndarray, codes: tuple[str, ...], combined: bool, **old: Any
) -> Record:
    lanes, loglik, parameters = recursions.fields, old["loglik"].T, old["parameters"].T
    row, shape = lanes["row"], loglik.shape
    period = _period(lanes)
    model = Model("combined" if combined else _name_of(codes), period, searched=combined)
    dof = residual_dof(old["count"][row], parameters[code, row])
    space = _recursions(lanes, Kind.of(model).name.lower(), codes, code, period, np.asarray(dof))
    if lanes["centres"]:
        leaders, errors = (
            np.flatnonzero(np.diff(row, prepend=-1)),
            np.zeros(old["ranges"].shape[1:]),
        )
        errors[:, row[leaders]] = old["standard_errors"][:, leaders]
        centres, (lowest, highest) = np.stack([*lanes["centres"].values()]), old["ranges"]
        seen = Regressors(
            *map(for_core, (centres, errors, lowest, highest, np.ones(len(lanes["unit"]))))
        )
        space.fields["regressors"] = to_records(seen)
    squares = np.zeros(shape)
    squares[code, row] = old["later_squares"]
    watch = {name: old[name] for name in ("discounted", "lengths", "later_count")}
    fields = {name: old[name] for name in ("status", "estimated", "count")}
    fields |= {"model": to_records(model), "codes": codes, "space": space, "converged": None}
    fields |= {"loglik": loglik, "parameters": parameters}
    return Record(
        "ets",
        fields
        | {
            "watch": Record(
                "watch",
                watch
                | {
                    "later_squares": squares,
                    "recent": None,
                    "alarm": np.zeros(shape[1]),
                    "fitted_rows": old["lengths"],
                },
            )
            if combined
            else None
        },
    )


def _name_of(codes: tuple[str, ...]) -> str:
    """A code, with a Z for each part that the candidates differ in."""
    parts = zip(*((code[0], code[1:-1], code[-1]) for code in codes), strict=True)
    return "".join(part[0] if len(set(part)) == 1 else "Z" for part in parts)


def _holt_winters(recursions: Record, has_variance: np.ndarray, **old: Any) -> Record:
    lanes = recursions.fields
    kind, code = "classical" if lanes["classical"] else "exact", np.zeros_like(lanes["row"])
    space = _recursions(
        lanes, kind, [old["code"]], code, _period(lanes), has_variance[lanes["row"]]
    )
    return Record("holt-winters", old | {"space": space, "converged": None})


def _random_walk(recursions: Record, **old: Any) -> Record:
    lanes, lag = recursions.fields, old["missed"].shape[1]
    name, code = "ANA" if lag > 1 else "ANN" if old["span"] is None else "AAN", 0 * lanes["row"]
    return Record(
        "random-walk", old | {"space": _recursions(lanes, "exact", [name], code, lag, code + 1)}
    )


_REBUILT: dict[str, Callable[..., Any]] = {
    "Dataset": _data,
    "Model": lambda **fields: upgraded(fields),
    "NonnegativeFit": lambda **old: Record(
        "limited", upgraded(old) | {"floor": 0.0, "ceiling": None}
    ),
    "ETSFit": _ets,
    "HoltWintersFit": _holt_winters,
    "RandomWalkFit": _random_walk,
}
