"""The state that smoothing starts from: taken from the first values, given, or left to estimate."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods.state_space import host_state
from etsjax._statistics.averages import MAX_WINDOW
from etsjax._statistics.decomposition import decompose
from etsjax._statistics.least_squares import least_squares
from etsjax.core._model.names import Model
from etsjax.core._model.types import State, present, rescaled

Rule = str | int | Mapping[str, Any]


class Start(NamedTuple):
    state: State  # series last; NaN is to be estimated
    first: np.ndarray  # (series,) the rows before it, which are not scored
    needed: int  # the fewest observations that it can be made from

    @property
    def unknowns(self) -> np.ndarray:
        """How many values each series leaves to estimate. A season's sum is fixed."""
        level, slope, season = self.state.level, present(self.state.slope), self.state.season
        seasons = 0 if season is None else (len(season) - 1) * np.isnan(season[0])
        return 1 * np.isnan(level) + np.isnan(slope) + seasons


def checked_rule(rule: Any, trended: bool, seasonal: bool) -> Rule:
    """A copy of the user's `start`, with what can be checked before the period is known."""
    if isinstance(rule, str) and rule in ("first", "estimated"):
        return rule
    if isinstance(rule, Integral) and not isinstance(rule, bool) and 1 <= int(rule) <= MAX_WINDOW:
        return int(rule)
    if not isinstance(rule, Mapping):
        raise ValueError(
            f"start must be 'first', a count of first values from 1 to {MAX_WINDOW:,}, "
            f"'estimated', or a dict such as {{'level': 100}}, not {rule!r}"
        )
    parts, given = ["level"] + ["slope"] * trended + ["season"] * seasonal, {}
    for name, value in rule.items():
        if name not in parts:
            raise ValueError(f"start has {name!r}, but this model's states are {parts}")
        array, is_season = np.asarray(value), name == "season"
        if array.dtype.kind not in "iuf" or array.ndim != is_season or not np.isfinite(array).all():
            wanted = "a finite number" + " for each season" * is_season
            raise ValueError(f"start's {name} must be {wanted}, not {value!r}")
        given[name] = array.astype(float).tolist()
    return given


def window(rule: Rule, model: Model) -> int:
    """How many first values the start is taken from: 0 if it is given or estimated."""
    if rule != "first" and not isinstance(rule, int):
        return 0
    least = 2 * model.cycle if model.seasonal else 1 + bool(model.form.trended)
    if isinstance(rule, int) and rule < least:
        part = f"a season of {model.cycle}" if model.seasonal else "a trend"
        raise ValueError(f"start={rule} is too few values for {part}, which needs {least}")
    return rule if isinstance(rule, int) else least


def starting_state(rule: Rule, model: Model, panel: Panel, unit: np.ndarray) -> Start:
    """`panel` has been divided by `unit`."""
    if isinstance(rule, Mapping):
        return _given(rule, model, unit)
    if not (count := window(rule, model)):
        return _given({}, model, unit)._replace(first=panel.first_observed)
    make = _decomposed if model.seasonal else _from_line
    return Start(*make(panel, model, count), count)


def _given(parts: Mapping[str, Any], model: Model, unit: np.ndarray) -> Start:
    season = None
    if model.seasonal:
        season = np.array(parts.get("season", [np.nan] * model.cycle))
        if len(season) != model.cycle:
            raise ValueError(
                f"start's season has {len(season)} values, but the period is {model.cycle}"
            )
        season = np.repeat(season[:, None], len(unit), axis=1)
    level, slope = parts.get("level", np.nan), parts.get("slope", np.nan)
    if model.form.relative_season and (np.append(parts.get("season", []), level) <= 0).any():
        raise ValueError("a multiplicative season needs a start with a positive level and season")
    ones = np.ones(len(unit))
    state = host_state(level * ones, (slope if model.form.trended else 0) * ones, season)
    needed = 2 * model.cycle if model.seasonal and "season" not in parts else 1
    return Start(rescaled(model.form, state, 1 / unit), np.zeros(len(unit), np.int64), needed)


def _from_line(panel: Panel, model: Model, count: int) -> tuple[State, np.ndarray]:
    """The mean of the first values, after the first; or the line through them, after the second."""
    rows, enough = np.arange(len(panel)), panel.counts >= count
    begin = np.where(enough, panel.first_observed, 0)
    first = _reach(panel, enough, 1 + bool(model.form.trended))
    head = panel.windows(rows, begin, _reach(panel, enough, count))
    if not model.form.trended:
        return host_state(head.mean(head.values), np.zeros(len(panel))), first
    return host_state(*_line(head, first - begin - 1)), first


def _reach(panel: Panel, enough: np.ndarray, values: int) -> np.ndarray:
    """The rows that it takes to see this many values; 0 in the series without `enough`."""
    reach, rows = enough * values, np.flatnonzero(enough & (panel.counts < panel.lengths))
    gappy = panel.take(rows)
    seen, earlier = gappy.positions[~np.isnan(gappy.values)], np.cumsum(gappy.counts) - gappy.counts
    reach[rows] = seen[earlier + values - 1] + 1
    return reach


def _decomposed(panel: Panel, model: Model, count: int) -> tuple[State, np.ndarray]:
    """The first rows' seasonal figure, and a line through their trend, after the first cycle.

    As in R, the level is the line's value one step before the trend begins, half a cycle early.
    Where gaps leave too little to decompose, the state is left to be estimated.
    """
    period, begin, rows = model.cycle, panel.first_observed, np.flatnonzero(panel.counts >= count)
    head = panel.windows(rows, begin[rows], begin[rows] + count)
    level, slope = np.full((2, len(panel)), np.nan)
    season = np.full((period, len(panel)), np.nan)
    trend, figure, _ = decompose(head, bool(model.form.relative_season))
    level[rows], slope[rows] = _line(head.with_values(trend), period // 2 - 1)
    season[:, rows] = figure.T
    made = ~np.isnan(season[0])
    level, slope = np.where(made, [level, slope], np.nan)
    state = host_state(level, slope if model.form.trended else np.zeros(len(panel)), season)
    return state, begin + period * made


def _line(panel: Panel, step: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The least-squares line's value at a step, and its slope."""
    line = least_squares(panel, [panel.positions.astype(float)], 1)
    slope = line.slopes[:, 0]
    return line.means[:, 0] + slope * (step - line.centres[:, 0, 0]), slope
