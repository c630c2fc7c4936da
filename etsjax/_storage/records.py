"""Format 2: the records of a saved fit, and how each maps to the working classes.

Tags and field names here are the format, and docs/storage.md describes them. Working classes may
change freely, as long as these functions still give and take the same records.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods import deseasonalised, moving_average, random_walk, regression, transformed
from etsjax._methods.assorted import Assorted
from etsjax._methods.croston import CrostonFit
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.ets.watch import Watch
from etsjax._methods.holt_winters.fitted import HoltWintersFit
from etsjax._methods.local_time import LocalTimeFit
from etsjax._methods.state_space import StateSpace
from etsjax._statistics.least_squares import LeastSquares
from etsjax._storage.archive import NewerFormat, Record, map_nodes
from etsjax._tables.calendar.clock import Clock
from etsjax._tables.calendar.frequency import Frequency
from etsjax._tables.calendar.holidays import Holidays
from etsjax._tables.calendar.steps import TimeGrid
from etsjax._tables.dataset import Dataset, Hierarchy
from etsjax._tables.ids import AnyIds, Ids, Keys
from etsjax._tables.rows import Names
from etsjax.core._calendar.leads import Leads
from etsjax.core._calendar.profiles import Profiles
from etsjax.core._combine.demand import Demand
from etsjax.core._combine.ensemble import Ensemble, Kind, Regressors
from etsjax.core._combine.grid import Grid
from etsjax.core._combine.rates import Rates, RateState
from etsjax.core._model.names import Model
from etsjax.core._model.types import Form, Group, Smoothing, State


class Schema(NamedTuple):
    kind: type
    fields: tuple[str, ...]
    write: Callable[[Any], tuple[Any, ...]]  # an object's value for each field
    read: Callable[..., Any]  # the object, from the fields by name


def plain(kind: type, fields: str) -> Schema:
    """A record whose fields are attributes of the same names."""
    names = tuple(fields.split())
    return Schema(kind, names, lambda value: tuple(getattr(value, n) for n in names), kind)


def _write_data(data: Dataset) -> tuple[Any, ...]:
    names, panel = data.names, data.history
    columns = names.id, data.ids, names.time, names.target, names.regressors, names.levels
    series = (
        panel.values,
        panel.lengths,
        panel.period,
        panel.regressors,
        data.seasons,
        data.holidays,
        data.closures,
        data.absent,
        data.hierarchy,
    )
    return *columns, data.single, data.timed, data.calendar, *series


def _read_data(
    key: str | tuple[str, ...],
    ids: AnyIds,
    time: str,
    target: str,
    columns: tuple[str, ...],
    levels: dict[str, tuple[str, ...]] | None,
    single: bool,
    timed: bool,
    calendar: TimeGrid,
    values: np.ndarray,
    lengths: np.ndarray,
    period: int,
    regressors: dict[str, np.ndarray],
    **reading: Any,
) -> Dataset:
    if not len(ids) == len(lengths) == len(calendar.origins) or lengths.sum() != len(values):
        raise ValueError("its arrays do not agree in size")
    names, panel = (
        Names(key, time, target, columns, levels),
        Panel(values, lengths, period, regressors),
    )
    return Dataset(names, ids, single, timed, calendar, (panel,), lengths, **reading)


def _write_calendar(calendar: TimeGrid) -> tuple[Any, ...]:
    clock, step = calendar.clock, calendar.frequency
    grid = calendar.origins, calendar.time_of_day, calendar.anchors
    return clock.dtype, clock.zone, clock.periods, clock.arrow, step.unit, step.count, *grid


def _read_calendar(
    dtype: str,
    zone: str | None,
    periods: str | None,
    arrow: bool,
    unit: str,
    count: int,
    **grid: np.ndarray,
) -> TimeGrid:
    return TimeGrid(Clock(dtype, zone, periods, arrow), Frequency(unit, count), **grid)


def _write_recursions(space: StateSpace) -> tuple[Any, ...]:
    seen = space.ensemble.regressors
    places = space.unit, space.first, space.gap
    return (
        space.kind.name.lower(),
        space.ensemble.groups,
        *places,
        space.columns,
        seen,
        space.ensemble.demand,
        space.ensemble.grid,
    )


def _read_recursions(
    kind: str,
    groups: tuple[Group, ...],
    regressors: Regressors | None,
    demand: Demand | None,
    grid: Grid | None,
    **rest: Any,
) -> StateSpace:
    return StateSpace(Kind[kind.upper()], Ensemble(groups, regressors, demand, grid), **rest)


def _write_group(group: Group) -> tuple[Any, ...]:
    parts = group.initial, group.final, group.sigma2, group.coefficients, group.weight, group.dof
    return group.form, *group.smoothing, *parts, group.tail, group.gammas


def _read_group(form: Form, alpha: Any, beta: Any, gamma: Any, phi: Any, **rest: Any) -> Group:
    return Group(form, Smoothing(alpha, beta, gamma, phi), **rest)


def _write_state(state: State) -> tuple[Any, ...]:
    return state.level, state.slope, tuple(jax.tree.leaves(state.season)), state.elapsed


def _read_state(level: Any, slope: Any, seasons: tuple[Any, ...], elapsed: Any) -> State[Any]:
    return (
        State(level, slope, *seasons) if elapsed is None else State(level, slope, seasons, elapsed)
    )


def _schema(kind: type, fields: str, write: Callable[..., Any], read: Callable[..., Any]) -> Schema:
    return Schema(kind, tuple(fields.split()), write, read)


SCHEMAS = {
    "data": _schema(
        Dataset,
        "key ids time target columns levels single timed calendar values lengths period "
        "regressors seasons holidays closures absent hierarchy",
        _write_data,
        _read_data,
    ),
    "key": plain(Ids, "values library dtype categories ordered"),
    "keys": plain(Keys, "parts codes"),
    "hierarchy": plain(Hierarchy, "formula method nonnegative bottom groups"),
    "assorted": plain(Assorted, "parts names regressed owner"),
    "calendar": _schema(
        TimeGrid,
        "dtype zone periods arrow unit count origins time_of_day anchors",
        _write_calendar,
        _read_calendar,
    ),
    "recursions": _schema(
        StateSpace,
        "kind groups unit first gap columns regressors demand grid",
        _write_recursions,
        _read_recursions,
    ),
    "group": _schema(
        Group,
        "form alpha beta gamma phi initial final sigma2 coefficients weight dof tail gammas",
        _write_group,
        _read_group,
    ),
    "form": plain(
        Form,
        "relative_error trended damped relative_trend relative_season classical logarithmic "
        "family periods",
    ),
    "state": _schema(State, "level slope seasons elapsed", _write_state, _read_state),
    "regressors": plain(Regressors, "centres errors lowest highest size"),
    "model": plain(
        Model,
        "code period family nonnegative ceiling skip_leading days_per_step dated holidays searched",
    ),
    "ets": plain(
        ETSFit,
        "status model codes space estimated count loglik parameters converged watch holidays",
    ),
    "watch": plain(Watch, "recent discounted lengths later_count later_squares alarm fitted_rows"),
    "holt-winters": plain(
        HoltWintersFit, "status code space beta_star gamma_star estimated window squares converged"
    ),
    "random-walk": plain(random_walk.RandomWalkFit, "status model space sigma span missed"),
    "moving-average": plain(
        moving_average.MovingAverageFit, "status model weights sigma walk drift dof recent gap"
    ),
    "regression": plain(
        regression.RegressionFit, "status model trend regressors estimates lengths"
    ),
    "least-squares": plain(LeastSquares, "counts means centres slopes root residual r2 collinear"),
    "deseasonalised": plain(
        deseasonalised.DeseasonalisedFit, "status inner multiplicative figure lengths"
    ),
    "box-cox": plain(transformed.BoxCoxFit, "status inner power unit origin largest"),
    "limited": plain(transformed.LimitedFit, "status inner floor ceiling"),
    "croston": plain(CrostonFit, "status variant alpha beta size pace waited moments"),
    "rows": plain(Panel, "values lengths period regressors"),
    "demand": plain(
        Demand,
        "rates nonnegative zeros_apart whole ceiling delay launched phase surprise inflation",
    ),
    "rates": plain(Rates, "state counts mean dispersion seasons coefficients centres errors year"),
    "grid": plain(Grid, "profiles leads offset strengths last_error model"),
    "profiles": plain(Profiles, "year month holidays fractional holiday_errors"),
    "leads": plain(Leads, "weights carried scale dof spread lasting decay record"),
    "holidays": plain(Holidays, "names country days which series ids owners"),
    "local-time": plain(LocalTimeFit, "status inner reached"),
    "rate-state": plain(RateState, "level usual evidence squares total before zeros surprise"),
}


def to_records(value: Any) -> Any:
    for tag, schema in SCHEMAS.items():
        if type(value) is schema.kind:
            fields = dict(zip(schema.fields, schema.write(value), strict=True))
            return Record(tag, to_records(fields))
    return map_nodes(to_records, value)


def from_records(node: Any) -> Any:
    if not isinstance(node, Record):
        return map_nodes(from_records, node)
    if (schema := SCHEMAS.get(node.tag)) is None:
        raise NewerFormat(f"it holds a {node.tag!r}, which this one does not know")
    if unknown := node.fields.keys() - set(schema.fields):
        raise NewerFormat(f"its {node.tag!r} has {min(unknown)!r}, which this one does not know")
    return schema.read(**from_records(node.fields))
