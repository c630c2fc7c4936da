"""Why a series could not be fitted, in words."""

from collections.abc import Callable

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods.base import statuses
from etsjax._methods.protocol import OK
from etsjax._statistics.least_squares import collinearity, least_squares
from etsjax.core._estimate.candidates import Status
from etsjax.core._estimate.choice import Chosen
from etsjax.core._model.names import Model, is_seasonal, label
from etsjax.core._model.types import COUNTS

NO_VALUES = "has no observed values"


def statuses_of(model: Model, codes: tuple[str, ...], panel: Panel, chosen: Chosen) -> np.ndarray:
    name = label(codes[0])
    found = np.asarray(chosen.status)
    collinear = _collinear(panel)
    with_period = f" with period {model.period}" * is_seasonal(codes[0])

    def too_short(row: int) -> str:
        sizes = f"needs {chosen.needed[row]:.0f} values and has {panel.counts[row]}"
        return f"is too short for {name}{with_period}, which {sizes}"

    no_optimum = (
        f"{name} has no admissible fit whose one-step forecasts stay finite, and positive if "
        "it is multiplicative; free its parameters, or use an additive model"
    )
    runs_away = f"every fit of {name} gives forecasts that run away; use an additive model"
    return statuses(
        (found == Status.NO_VALUES, NO_VALUES),
        not_counts(model, panel),
        (found == Status.NOT_POSITIVE, lambda row: not_for(codes[0], panel.extremes[0][row])),
        (found == Status.TOO_SHORT, too_short),
        (collinear != OK, lambda row: collinear[row]),
        (found == Status.NO_OPTIMUM, no_optimum),
        (found == Status.RUNS_AWAY, runs_away),
    )


def _collinear(panel: Panel) -> np.ndarray:
    """Name the columns whose effects cannot be told apart. A constant one just has no effect."""
    names, status = list(panel.regressors), statuses((np.zeros(len(panel), bool), ""))
    if len(names) < 2:
        return status
    missing = np.isnan(panel.values)
    masked = (np.where(missing, np.nan, column) for column in panel.regressors.values())
    ranges = [panel.with_values(column).extremes for column in masked]
    varying = np.stack([high - low > 1e-13 * np.abs(low) for low, high in ranges], axis=1)
    patterns, pattern_of = np.unique(varying, axis=0, return_inverse=True)
    for index in np.flatnonzero(patterns.sum(axis=1) > 1):
        rows = np.flatnonzero(pattern_of == index)
        used = np.compress(patterns[index], names).tolist()
        part = panel.take(rows)
        members = least_squares(part, [part.regressors[name] for name in used], 1).collinear
        for i in np.flatnonzero(members.any(axis=1)):
            status[rows[i]] = f"has {collinearity(used, members[i], 1)}"
    return status


def not_counts(model: Model, panel: Panel) -> tuple[np.ndarray, Callable[[int], str]]:
    """The series that negative binomial errors cannot take, and the cause."""
    if model.family != COUNTS:
        return np.zeros(len(panel), bool), str
    wrong = np.where((panel.values < 0) | (panel.values % 1 > 0), panel.values, np.nan)
    value = panel.reduce(np.fmin, wrong, np.nan)
    cause = "has the value {:g}, but negative binomial errors need whole numbers from 0 up"
    return ~np.isnan(value), lambda row: cause.format(value[row])


def not_for(code: str, lowest: float, update: bool = False) -> str:
    where, remedy = ("new data", "fit again") if update else ("series", "use an additive model")
    return (
        f"{label(code)} is multiplicative and needs positive values, but the {where} has "
        f"{lowest:g}; {remedy}"
    )
