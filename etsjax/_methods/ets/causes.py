"""Why a series could not be fitted, in words."""

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods.base import NO_VALUES, Fault, statuses
from etsjax._statistics.least_squares import collinearity, least_squares
from etsjax.core._estimate.candidates import Status
from etsjax.core._estimate.choice import Chosen
from etsjax.core._model.names import Model, is_seasonal, label
from etsjax.core._model.types import COUNTS


def statuses_of(model: Model, codes: tuple[str, ...], panel: Panel, chosen: Chosen) -> np.ndarray:
    name = label(codes[0])
    found = np.asarray(chosen.status)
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
        _collinear(panel),
        (found == Status.NO_OPTIMUM, no_optimum),
        (found == Status.RUNS_AWAY, runs_away),
    )


def _collinear(panel: Panel) -> Fault:
    """Name the columns whose effects cannot be told apart. A constant one just has no effect."""
    if len(panel.regressors) < 2:
        return np.zeros(len(panel), bool), ""
    members = least_squares(panel, [*panel.regressors.values()], 1).collinear
    names = list(panel.regressors)
    return members.sum(axis=1) > 1, lambda row: f"has {collinearity(names, members[row], 1)}"


def not_counts(model: Model, panel: Panel) -> Fault:
    """The series that negative binomial errors cannot take, and the cause."""
    if model.family != COUNTS:
        return np.zeros(len(panel), bool), ""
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
