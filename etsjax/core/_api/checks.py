"""Checks on the public functions' arguments, made at trace time."""

import operator
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from etsjax.core._api.forks import check_process
from etsjax.core._model.arrays import BlockColumns, Index, OneMask, OneSeries, Scalar, Values
from etsjax.core._model.bounds import Limit
from etsjax.core._model.cycles import slots
from etsjax.core._model.dates import Calendar
from etsjax.core._model.ensemble import Ensemble
from etsjax.core._model.errors import parameter_count
from etsjax.core._model.names import Model, form_of, parameters_of
from etsjax.core._model.types import COUNTS, STUDENT, Flag, Params, Smoothing, State

Shape = tuple[int, ...]
MAX_HORIZON = 1_000_000


class Observed(NamedTuple):
    y: OneSeries  # 0 where not seen
    seen: OneMask
    length: Index


def floating(values: ArrayLike, name: str) -> Values:
    """Integers become the default floats; half precision is too coarse for a recursion."""
    check_process()
    values = jnp.asarray(values)
    if jnp.iscomplexobj(values):
        raise ValueError(f"{name} must be real, not {values.dtype}")
    inexact = jnp.issubdtype(values.dtype, jnp.floating)
    return values.astype(jnp.promote_types(values.dtype, jnp.float32) if inexact else float)


def arrays(*values: ArrayLike | None) -> list[Array | None]:
    return [None if value is None else jnp.asarray(value) for value in values]


def series(y: Float[ArrayLike, "time"], length: Int[ArrayLike, ""] | None) -> OneSeries:
    """Check y, and `length` too while it is still a plain number."""
    y = floating(y, "y")
    if y.ndim != 1 or y.size == 0:
        raise ValueError(
            f"y must be one series, of shape (time,), not {y.shape}; use jax.vmap for several"
        )
    if isinstance(length, Integral) and not 0 <= int(length) <= len(y):
        raise ValueError(f"length must be from 0 to {len(y)}, the size of y, not {length}")
    return y


def observed(y: Float[ArrayLike, "time"], length: Int[ArrayLike, ""] | None) -> Observed:
    y = series(y, length)
    length = jnp.asarray(len(y) if length is None else length)
    if length.ndim or not jnp.issubdtype(length.dtype, jnp.integer):
        raise ValueError(f"length must be one integer, not {length.dtype}{list(length.shape)}")
    length = jnp.clip(length, 0, len(y)).astype(jnp.int32)
    seen = (y == y) & (jnp.arange(len(y)) < length)
    return Observed(jnp.where(seen, y, 0), seen, length)


def check_model(model: Model) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"model must be a Model, such as Model('AAdA', period=12), not {model!r}")


def check_calendar(model: Model, calendar: Calendar | None) -> None:
    check_model(model)
    if not isinstance(calendar, Calendar | None):
        raise ValueError(
            f"calendar must come from etsjax.calendar, not be a {type(calendar).__name__}"
        )
    if calendar is not None and calendar.holidays is not None and not model.combined:
        raise ValueError(f"holidays need the default model; give {model} its own as regressors")


def check_single(model: Model, use: str) -> None:
    check_model(model)
    if model.combined:
        raise ValueError(f"{use} needs a single model, such as Model('AAdN'), not the default")
    if model.cycled and use != "log_likelihood":
        raise ValueError(f"{use} needs one whole period, not {model.period}")
    if model.chooses:
        raise ValueError(
            f"{use} needs a single model, such as Model('AAdN'), and {model} is a choice of them; "
            "a Mixture has each one's Params in `candidates`"
        )


def check_size(model: Model, limits: Smoothing[Limit], rows: int) -> None:
    """Refuse a shape that no values could make enough of."""
    searched = (limit is None or isinstance(limit, tuple) for limit in limits)
    free = Smoothing(*map(operator.and_, parameters_of(model.code), searched))
    needed = parameter_count(model.form, free, model.cycle - 1, 0) - 1
    if rows < needed:
        raise ValueError(f"{model} needs at least {needed} values, and y has {rows}")


def check_values(
    model: Model, y: ArrayLike, length: ArrayLike | None, weights: ArrayLike | None
) -> None:
    """Refuse values that the model cannot take, where they are known at trace time."""
    if any(isinstance(part, jax.core.Tracer) for part in jax.tree.leaves((y, length, weights))):
        return
    y = np.asarray(y)
    misshapen = weights is not None and np.shape(weights) != y.shape
    if misshapen or (length is not None and np.ndim(length)):
        return  # tracing reports the shape
    used = np.arange(len(y)) < (len(y) if length is None else np.asarray(length))
    if np.isinf(y[used]).any():
        raise ValueError("y has an infinite value; NaN marks a missing one")
    if model.family == COUNTS and ((y[used] < 0) | (y[used] % 1 > 0)).any():
        raise ValueError("negative binomial errors need counts: whole numbers from 0 up")
    positive = [form_of(code, model.family).needs_positive for code in model.codes]
    if positive and all(positive) and (y[used] <= 0).any():
        raise ValueError(f"{model} needs positive values, and y has {np.nanmin(y[used]):g}")
    if weights is not None and not (np.asarray(weights)[used & (y == y)] >= 0).all():
        raise ValueError("weights must be 0 or more")


def check_params(params: object) -> None:
    if not isinstance(params, Params):
        raise ValueError(
            f"params must be a core.Params, such as fit(...).params, not a {type(params).__name__}"
        )


def dtype_of(params: Params) -> jnp.dtype:
    """The precision to work in where there is no y to follow."""
    check_params(params)
    common = jnp.result_type(float, *jax.tree.leaves(params))
    return jnp.promote_types(common, jnp.float32)


def count_of(value: int, name: str, most: int = MAX_HORIZON) -> int:
    """A size, which must be known at trace time."""
    whole = hasattr(value, "__index__") and not isinstance(value, bool | jax.core.Tracer)
    if not whole or not 1 <= operator.index(value) <= most:
        raise ValueError(
            f"{name} must be a whole number from 1 to {most:,} (static under jit), not {value!r}"
        )
    return operator.index(value)


def smoothing_of(
    model: Model, params: Params, dtype: jnp.dtype, steps: int | None = None
) -> Smoothing:
    """All four parameters. Each is a scalar or, given `steps`, may have a value for each step."""
    check_params(params)
    shapes: list[Shape] = [()] if steps is None else [(), (steps,)]
    parts = zip(Smoothing._fields, parameters_of(model.code), strict=True)
    return Smoothing(*(_part(model, params, name, used, dtype, *shapes) for name, used in parts))


def state_of(model: Model, state: State, dtype: jnp.dtype, seasons: int | None = None) -> State:
    if not isinstance(state, State):
        raise ValueError(f"a state must be a core.State, not a {type(state).__name__}")
    level = _part(model, state, "level", True, dtype)
    slope = _part(model, state, "slope", model.form.trended, dtype)
    if model.cycled:
        elapsed = jnp.asarray(0 if state.elapsed is None else state.elapsed, dtype)
        return State(level, slope, _tables(model, state.season, dtype), elapsed)
    season = _part(model, state, "season", model.seasonal, dtype, (seasons or model.first_period,))
    return State(level, slope, season if model.seasonal else None)


def public_state(code: str, state: State) -> State:
    return state if form_of(code).trended else state.replace(slope=None)


def variance_of(model: Model, params: Params, dtype: jnp.dtype) -> Scalar:
    return _part(model, params, "sigma2", True, dtype)


def gammas_of(model: Model, params: Params, dtype: jnp.dtype) -> Float[Array, "seasons"]:
    return _part(model, params, "gamma", True, dtype, (len(model.periods),))


def _tables(model: Model, season: Any, dtype: jnp.dtype) -> Any:
    """One for each of several seasons."""
    shapes = [(slots(period),) for period in model.periods]
    if not isinstance(season, tuple) or [*map(np.shape, season)] != shapes:
        raise ValueError(f"season of {model} must be a tuple of arrays with the shapes {shapes}")
    return tuple(jnp.asarray(table, dtype) for table in season)


def tail_of(model: Model, params: Params, dtype: jnp.dtype) -> Scalar | None:
    dof = _part(model, params, "dof", model.family == STUDENT, dtype)
    return dof if model.family == STUDENT else None


def _part(
    model: Model, owner: Params | State, name: str, used: Flag, dtype: jnp.dtype, *shapes: Shape
) -> Values:
    """It is a scalar unless `shapes` are given, and neutral if it is not used."""
    shapes = shapes or ((),)
    value = getattr(owner, name)
    if (value is None) == used:
        raise ValueError(f"{model} {'needs' if used else 'has no'} {name}")
    if not used:
        return jnp.asarray(1.0 if name == "phi" else 0.0, dtype)
    value = jnp.asarray(value, dtype)
    if value.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"{name} of {model} must have shape {expected}, not {value.shape}")
    return value


def regressors_of(
    regressors: Float[ArrayLike, "rows *columns"], rows: int, dtype: jnp.dtype, name: str
) -> Float[Array, "rows columns"]:
    """One column may be given as a vector."""
    regressors = jnp.asarray(regressors, dtype)
    if regressors.ndim not in (1, 2) or len(regressors) != rows:
        raise ValueError(f"{name} must have shape ({rows}, columns), not {regressors.shape}")
    return regressors.reshape(rows, -1)


def centres_of(params: Params, dtype: jnp.dtype) -> Float[Array, "regressors"]:
    shape = jnp.shape(jnp.asarray(params.coefficients))
    centres = jnp.zeros(shape, dtype) if params.centres is None else jnp.asarray(params.centres)
    if len(shape) != 1 or centres.shape != shape:
        raise ValueError(
            "the coefficients and the centres must have a value for each column, not the shapes "
            f"{shape} and {centres.shape}"
        )
    return centres


def check_columns(ensemble: Ensemble, regressors: BlockColumns | None, name: str) -> None:
    count = 0 if ensemble.centres is None else len(ensemble.centres)
    if count == 0:
        if regressors is not None:
            raise ValueError(f"{name} were given, but params has no coefficients")
    elif regressors is None:
        raise ValueError(f"params has coefficients, so {name} must be given")
    elif regressors.shape[1] != count:
        raise ValueError(
            f"{name} has {regressors.shape[1]} columns, but params has {count} coefficients"
        )
