"""Today's objects from the records of format 1, which etsjax 0.1 wrote."""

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
from etsjax._methods.state_space import StateSpace, unfitted
from etsjax._methods.transformed import LimitedFit, Transformed
from etsjax._storage import records
from etsjax._storage.format2 import old_default, warn_of_lost
from etsjax._storage.options import options_of
from etsjax.core._model.errors import residual_dof
from etsjax.core._model.names import Model, by_group, form_of, parameters_of

# A record's tag was the name of its class, which most still have.
_TAGS = {schema.kind.__name__: tag for tag, schema in records.SCHEMAS.items()}


def built(kind: str, old: dict[str, Any]) -> Any:
    if kind in _REBUILT:
        return _REBUILT[kind](**old)
    return records.built(_TAGS[kind], old) if kind in _TAGS else old


def _model(**old: Any) -> dict[str, Any]:
    method = options_of(_method_of(old["fitted"]))
    return old | {"method": method, "runtime": None, "refitted": None}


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


def _data(names: Any, calendar: Any, stretches: Any, **old: Any) -> Any:
    grid = calendar | calendar["clock"] | calendar["frequency"] | {"arrow": False}
    data = names | stretches[0] | old | {"calendar": records.built("calendar", grid)}
    columns = {"key": names["id"], "columns": (*data["regressors"],), "levels": {}}
    return records.built("data", data | columns)


def _recursions(
    old: dict[str, Any], codes: Sequence[str], code: np.ndarray, period: int, dof: np.ndarray
) -> StateSpace:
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
        classical = form_of(alike[0])._replace(relative_error=True, classical=True)
        groups.append(blank._replace(form=classical) if old["classical"] else blank)
    centres = np.stack([*old["centres"].values()]) if columns else None
    parts = {"groups": tuple(groups), "columns": (*old["centres"],), "centres": centres}
    return records.built("recursions", old | parts)


def _period(old: dict[str, Any]) -> int:
    """That of the stored states, or any if no series has a season."""
    return max(len(old["final"]) - 2, 2)


def _ets(recursions: Any, code: np.ndarray, combined: bool, **old: Any) -> ETSFit | Pending:
    codes, row, parameters = old["codes"], recursions["row"], old["parameters"].T
    if combined:
        if not _all_free(codes, old["estimated"]):
            warn_of_lost("its fixed parameters")
        kept = parameters > 0
        kept[code, row] = True
        return old_default(Combined(), kept, old["count"])
    if recursions["centres"]:
        recursions["errors"] = np.zeros(old["ranges"].shape[1:])
        recursions["errors"][:, row] = old["standard_errors"]
    period = _period(recursions)
    dof = residual_dof(old["count"][row], parameters[code, row])
    space = _recursions(recursions, codes, code, period, np.asarray(dof))
    old |= {"loglik": old["loglik"].T, "parameters": parameters}
    return records.built("ets", old | {"model": Model(_name_of(codes), period), "space": space})


def _name_of(codes: tuple[str, ...]) -> str:
    """A code, with a Z for each part that the candidates differ in."""
    parts = zip(*((code[0], code[1:-1], code[-1]) for code in codes), strict=True)
    return "".join(part[0] if len(set(part)) == 1 else "Z" for part in parts)


def _holt_winters(recursions: Any, has_variance: np.ndarray, **old: Any) -> Any:
    row = recursions["row"]
    space = _recursions(recursions, [old["code"]], 0 * row, _period(recursions), has_variance[row])
    return records.built("holt-winters", old | {"space": space})


def _random_walk(recursions: Any, **old: Any) -> Any:
    code, lag = 0 * recursions["row"], old["missed"].shape[1]
    name = "ANA" if lag > 1 else "ANN" if old["span"] is None else "AAN"
    space = _recursions(recursions, [name], code, lag, code + 1)
    return records.built("random-walk", old | {"space": space})


_REBUILT: dict[str, Callable[..., Any]] = {
    "Dataset": _data,
    "Model": _model,
    "NonnegativeFit": lambda **old: LimitedFit(**old, floor=0.0, ceiling=None),
    "ETSFit": _ets,
    "HoltWintersFit": _holt_winters,
    "RandomWalkFit": _random_walk,
}
