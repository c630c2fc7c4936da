"""Format 3: the records of a saved fit, and how each maps to the working classes.

Tags and field names here are the format, and docs/storage.md describes them. Working classes may
change freely, as long as these functions still give and take the same records.

A field that is None is not written, and one that is absent is read as None. So an optional field
needs only its name in a schema: earlier versions refuse just the files that use it.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from etsjax._batch.panel import Panel
from etsjax._methods import transformed
from etsjax._methods.assorted import Assorted
from etsjax._methods.croston import CrostonFit
from etsjax._methods.default import CombinedFit
from etsjax._methods.default.pooling import Lesson
from etsjax._methods.deseasonalised import DeseasonalisedFit
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.holt_winters.fitted import HoltWintersFit
from etsjax._methods.local_time import LocalTimeFit
from etsjax._methods.moving_average import MovingAverageFit
from etsjax._methods.random_walk import RandomWalkFit
from etsjax._methods.regression import RegressionFit
from etsjax._methods.remaking import Pending
from etsjax._methods.state_space import StateSpace
from etsjax._statistics.least_squares import LeastSquares
from etsjax._storage import NewerFormat
from etsjax._storage.options import method_of, options_of
from etsjax._tables.calendar.clock import Clock
from etsjax._tables.calendar.frequency import Frequency
from etsjax._tables.calendar.holidays import Holidays
from etsjax._tables.calendar.steps import TimeGrid
from etsjax._tables.dataset import Dataset, Hierarchy
from etsjax._tables.ids import Ids, Keys
from etsjax._tables.rows import Names
from etsjax.core._model.ensemble import Ensemble
from etsjax.core._model.names import Model
from etsjax.core._model.types import Form, Group, Smoothing, State


class Schema(NamedTuple):
    kind: type
    fields: tuple[str, ...]
    write: Callable[[Any], tuple[Any, ...]]  # an object's value for each field
    read: Callable[..., Any]  # the object, from the fields by name


def plain(kind: type, fields: str, read: Callable[..., Any] | None = None) -> Schema:
    """A record of attributes. `names.time` is saved as `time`, and `key=names.id` as `key`."""
    names = tuple(field.split("=")[0].split(".")[-1] for field in fields.split())
    paths = [field.split("=")[-1] for field in fields.split()]
    return Schema(kind, names, attrgetter(*paths), read or kind)


def _read_data(**saved: Any) -> Dataset:
    names = Names(*map(saved.pop, ("key", "time", "target", "columns", "levels", "pool")))
    panel = Panel(*map(saved.pop, ("values", "lengths", "period", "regressors")))
    data = Dataset(names, stretches=(panel,), lengths=panel.lengths, **saved)
    sizes = len(data.ids), len(panel), len(data.calendar.origins)
    if len(set(sizes)) > 1 or panel.lengths.sum() != len(panel.values):
        raise ValueError("its arrays do not agree in size")
    return data


def _read_calendar(unit: str, count: int, **saved: Any) -> TimeGrid:
    clock = Clock(*map(saved.pop, ("dtype", "zone", "periods", "arrow")))
    return TimeGrid(clock, Frequency(unit, count), **saved)


def _read_recursions(groups: tuple[Group, ...], **saved: Any) -> StateSpace:
    return StateSpace(Ensemble(groups, saved.pop("centres"), saved.pop("errors")), **saved)


def _read_candidates(**saved: Any) -> Group:
    return Group(smoothing=Smoothing(*map(saved.pop, Smoothing._fields)), **saved)


SCHEMAS = {
    "data": plain(
        Dataset,
        "key=names.id ids names.time names.target columns=names.regressors names.levels names.pool "
        "single timed calendar history.values lengths period history.regressors seasons holidays "
        "closures absent hierarchy groups",
        _read_data,
    ),
    "key": plain(Ids, "values library dtype categories ordered"),
    "keys": plain(Keys, "parts codes"),
    "hierarchy": plain(Hierarchy, "formula method nonnegative bottom groups"),
    "assorted": plain(Assorted, "parts names owner"),
    "calendar": plain(
        TimeGrid,
        "clock.dtype clock.zone clock.periods clock.arrow frequency.unit frequency.count origins "
        "time_of_day anchors",
        _read_calendar,
    ),
    "default": Schema(  # its data gives all the rest
        CombinedFit,
        ("method", "alone", "lesson"),
        lambda default: (options_of(default.method), default.alone, default.kept),
        lambda method, alone, lesson: Pending(method_of(method), alone, lesson),
    ),
    "lesson": plain(Lesson, "members index lengths firsts swings prior"),
    "recursions": plain(
        StateSpace,
        "ensemble.groups ensemble.centres ensemble.errors unit first gap columns",
        _read_recursions,
    ),
    "candidates": plain(
        Group,
        "form smoothing.alpha smoothing.beta smoothing.gamma smoothing.phi initial final sigma2 "
        "coefficients weight dof tail gammas",
        _read_candidates,
    ),
    "form": plain(
        Form,
        "relative_error trended damped relative_trend relative_season classical family periods",
    ),
    "state": plain(State, "level slope season elapsed"),
    "model": plain(Model, "code period family nonnegative ceiling skip_leading"),
    "ets": plain(ETSFit, "status model codes space estimated count loglik parameters converged"),
    "holt-winters": plain(
        HoltWintersFit, "status code space beta_star gamma_star estimated window squares converged"
    ),
    "random-walk": plain(RandomWalkFit, "status model space sigma span missed"),
    "moving-average": plain(
        MovingAverageFit, "status model weights sigma walk drift dof recent gap"
    ),
    "regression": plain(RegressionFit, "status model trend regressors estimates lengths"),
    "least-squares": plain(LeastSquares, "counts means centres slopes root residual r2 collinear"),
    "deseasonalised": plain(DeseasonalisedFit, "status inner multiplicative figure lengths"),
    "box-cox": plain(transformed.BoxCoxFit, "status inner power unit origin largest"),
    "limited": plain(transformed.LimitedFit, "status inner floor ceiling"),
    "croston": plain(CrostonFit, "status variant alpha beta size pace waited moments"),
    "holidays": plain(Holidays, "names country days which series ids owners"),
    "local-time": plain(LocalTimeFit, "status inner reached"),
}


def record_of(value: Any) -> tuple[str, dict[str, Any]] | None:
    """An object's tag and fields, if its class has a schema."""
    for tag, schema in SCHEMAS.items():
        if type(value) is schema.kind:
            pairs = zip(schema.fields, schema.write(value), strict=True)
            return tag, {name: part for name, part in pairs if part is not None}
    return None


def built(tag: str, fields: dict[str, Any]) -> Any:
    """The reverse. It passes over other fields, such as an earlier format had."""
    schema = SCHEMAS[tag]
    return schema.read(**{name: fields.get(name) for name in schema.fields})


def checked(tag: str, fields: dict[str, Any]) -> Any:
    """As `built`, for today's format, in which anything else is from a later version."""
    if tag not in SCHEMAS:
        raise NewerFormat(f"it holds a {tag!r}, which this one does not know")
    if unknown := fields.keys() - set(SCHEMAS[tag].fields):
        raise NewerFormat(f"its {tag!r} has {min(unknown)!r}, which this one does not know")
    return built(tag, fields)
