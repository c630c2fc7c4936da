"""Format 3: the records of a saved fit, and how each maps to the working classes.

Tags and field names here are the format, and docs/storage.md describes them. Working classes may
change freely, as long as these functions still give and take the same records.

A field that is None is not written, and one that is absent is read as None. So an optional field
needs only its name in a schema: earlier versions refuse just the files that use it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods import deseasonalised, moving_average, random_walk, regression, transformed
from etsjax._methods.assorted import Assorted
from etsjax._methods.croston import CrostonFit
from etsjax._methods.default import CombinedFit
from etsjax._methods.default.pooling import Lesson
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.holt_winters.fitted import HoltWintersFit
from etsjax._methods.local_time import LocalTimeFit
from etsjax._methods.remaking import Pending
from etsjax._methods.state_space import StateSpace, forms_for
from etsjax._statistics.least_squares import LeastSquares
from etsjax._storage.archive import NewerFormat, Record, map_nodes
from etsjax._storage.options import method_of, options_of
from etsjax._tables.calendar.clock import Clock
from etsjax._tables.calendar.frequency import Frequency
from etsjax._tables.calendar.holidays import Holidays
from etsjax._tables.calendar.steps import TimeGrid
from etsjax._tables.dataset import Dataset, Hierarchy
from etsjax._tables.ids import AnyIds, Ids, Keys
from etsjax._tables.rows import Names
from etsjax.core._model.ensemble import Ensemble
from etsjax.core._model.names import Model, code_of, form_of
from etsjax.core._model.types import Group, Smoothing, State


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
        names.pool,
        data.groups,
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
    pool: tuple[str, ...] | None,
    **reading: Any,
) -> Dataset:
    if not len(ids) == len(lengths) == len(calendar.origins) or lengths.sum() != len(values):
        raise ValueError("its arrays do not agree in size")
    names, panel = (
        Names(key, time, target, columns, levels, pool),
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
    groups, centres, errors = space.ensemble
    return groups, centres, errors, space.unit, space.first, space.gap, space.columns


def _read_recursions(
    groups: tuple[Group, ...], centres: Any, errors: Any, **rest: Any
) -> StateSpace:
    return StateSpace(Ensemble(groups, centres, errors), **rest)


def _write_candidates(group: Group) -> tuple[Any, ...]:
    """The models go by name, and each state is its level, its slope and then its seasons."""
    form = group.form
    seasonal = group.final.season is not None
    codes = tuple(
        code_of(jax.tree.map(lambda flag, i=i: flag[i, 0], form), seasonal)
        for i in range(len(group.weight))
    )
    states = (
        (state.level, state.slope, *jax.tree.leaves(state.season))
        for state in (group.initial, group.final)
    )
    elapsed = None if form.periods is None else (group.initial.elapsed, group.final.elapsed)
    names = codes, form.family, form.periods, form.classical
    figures = group.sigma2, group.coefficients, group.weight, group.dof, group.tail, group.gammas
    return *names, *group.smoothing, *states, elapsed, *figures


def _read_candidates(
    codes: tuple[str, ...],
    family: str,
    periods: tuple[float, ...] | None,
    classical: bool,
    elapsed: tuple[Any, Any] | None,
    **arrays: Any,
) -> Group:
    def state(parts: tuple[Any, ...], steps: Any) -> State[Any]:
        return State(*parts) if periods is None else State(parts[0], parts[1], parts[2:], steps)

    form = form_of(codes[0]) if classical else forms_for(codes, arrays["weight"].shape[1], family)
    smoothing = Smoothing(*map(arrays.pop, Smoothing._fields))
    initial, final = map(state, map(arrays.pop, ("initial", "final")), elapsed or (None, None))
    form = form._replace(periods=periods, classical=classical)
    return Group(form, smoothing, initial, final, **arrays)


def _schema(kind: type, fields: str, write: Callable[..., Any], read: Callable[..., Any]) -> Schema:
    return Schema(kind, tuple(fields.split()), write, read)


SCHEMAS = {
    "data": _schema(
        Dataset,
        "key ids time target columns levels single timed calendar values lengths period "
        "regressors seasons holidays closures absent hierarchy pool groups",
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
    "default": _schema(
        Pending,
        "method alone lesson",
        lambda default: (options_of(default.method), default.alone, default.kept),
        lambda method, alone, lesson: Pending(method_of(method), alone, lesson),
    ),
    "lesson": plain(Lesson, "members index lengths firsts swings prior"),
    "recursions": _schema(
        StateSpace,
        "groups centres errors unit first gap columns",
        _write_recursions,
        _read_recursions,
    ),
    "candidates": _schema(
        Group,
        "codes family periods classical alpha beta gamma phi initial final elapsed sigma2 "
        "coefficients weight dof tail gammas",
        _write_candidates,
        _read_candidates,
    ),
    "model": plain(Model, "code period family nonnegative ceiling skip_leading"),
    "ets": plain(ETSFit, "status model codes space estimated count loglik parameters converged"),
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
    "holidays": plain(Holidays, "names country days which series ids owners"),
    "local-time": plain(LocalTimeFit, "status inner reached"),
}


def to_records(value: Any) -> Any:
    if isinstance(value, CombinedFit):  # its data gives all the rest
        value = Pending(value.method, value.alone, value.kept)
    for tag, schema in SCHEMAS.items():
        if type(value) is schema.kind:
            pairs = zip(schema.fields, schema.write(value), strict=True)
            return Record(tag, {name: to_records(part) for name, part in pairs if part is not None})
    return map_nodes(to_records, value)


def from_records(node: Any) -> Any:
    if not isinstance(node, Record):
        return map_nodes(from_records, node)
    if (schema := SCHEMAS.get(node.tag)) is None:
        raise NewerFormat(f"it holds a {node.tag!r}, which this one does not know")
    if unknown := node.fields.keys() - set(schema.fields):
        raise NewerFormat(f"its {node.tag!r} has {min(unknown)!r}, which this one does not know")
    return schema.read(**(dict.fromkeys(schema.fields) | from_records(node.fields)))
