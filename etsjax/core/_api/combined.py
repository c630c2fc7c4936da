"""The default model of one series. `core`'s public functions hand `Model("combined")` to these."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from etsjax.core._api import checks
from etsjax.core._default import model as default
from etsjax.core._default.components import Past, past_of
from etsjax.core._default.learned import Learned, checked, shipped
from etsjax.core._default.paths import correlated
from etsjax.core._default.timescale import Timescale
from etsjax.core._effects.regression import Known
from etsjax.core._model.arrays import OneSeries, Values, take_lanes
from etsjax.core._model.dates import Calendar
from etsjax.core._model.names import Model
from etsjax.core._predict.distributions import Forecast


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Combination:
    """The default's parameters. It estimates nothing ahead of a forecast, which works its
    patterns and weights out from the `y` that it is given."""

    learned: Learned  # the bank and the gate
    # How much each of the first rows counts in the patterns and the evidence. Later ones count 1.
    weights: Float[Array, "time"] | None = None
    signs: Float[Array, "columns"] | None = None  # of the regressors' effects; 0 leaves one free
    dated: bool = field(default=False, metadata={"static": True})  # whether it needs its calendar

    def replace(self, **changes: Any) -> "Combination":
        return replace(self, **changes)


class Series(NamedTuple):
    """The arguments of a public function."""

    y: OneSeries
    length: Int[ArrayLike, ""] | None = None
    regressors: Float[ArrayLike, "time columns"] | None = None
    future_regressors: Float[ArrayLike, "h columns"] | None = None
    calendar: Calendar | None = None


def fit(
    model: Model, series: Series, weights: Float[ArrayLike, "time"] | None, learned: Any, signs: Any
) -> Combination:
    if weights is not None:
        weights = jnp.asarray(weights, series.y.dtype)
        if weights.shape != series.y.shape:
            raise ValueError(
                f"weights must have the shape of y, {series.y.shape}, not {weights.shape}"
            )
    signs = None if signs is None else jnp.asarray(signs, series.y.dtype)
    learned = shipped() if learned is None else checked(learned)
    learned = jax.tree.map(lambda part: jnp.asarray(part, series.y.dtype), learned)
    calendar = series.calendar
    dated = calendar is not None and (model.period == 1 or calendar.holidays is not None)
    return Combination(learned=learned, weights=weights, signs=signs, dated=dated)


@partial(jax.jit, static_argnums=0)
def filter(model: Model, params: Combination, series: Series) -> tuple[Past, Values]:
    """The mixture at each of y's rows, and whether each was observed."""
    timescale, options = _timescale(model, series, params), _options(model)
    series = series._replace(future_regressors=None)
    given = _given(params, series, 0, True)[0]
    found = default.forecast(
        timescale, params.learned, _windowed(timescale, given), options, series.y.dtype
    )
    given, places = _given(params, series, 0, False)
    unlimited = replace(timescale, unlimited=True)
    past = past_of(unlimited, params.learned, given, options, found.gated.first_weights)
    observed = ~jnp.isnan(given.y[places, 0]) & checks.observed(series.y, series.length).seen
    return jax.tree.map(lambda part: part[places, ..., 0], past), observed


@partial(jax.jit, static_argnums=(0, 3))
def forecast(model: Model, params: Combination, series: Series, h: int) -> Forecast:
    distribution = take_lanes(_outcome(model, params, series, h)[0].distribution, 0)
    median = distribution.amount(jnp.zeros(h, series.y.dtype))
    # As floats, so that the whole forecast can be differentiated.
    distribution = distribution._replace(counts=distribution.counts.astype(median.dtype))
    return Forecast(distribution.mean, distribution.variance, median, distribution=distribution)


@partial(jax.jit, static_argnums=(0, 3, 5))
def simulate(
    model: Model, params: Combination, series: Series, h: int, key: PRNGKeyArray, n: int
) -> Float[Array, "n h"]:
    outcome, given = _outcome(model, params, series, h)
    keys = jax.vmap(lambda step: jax.random.split(jax.random.fold_in(key, step)))(jnp.arange(h))
    shocks = jax.vmap(lambda key: jax.random.normal(key, (n, 1), series.y.dtype))(keys[:, 0])
    uniform = jax.vmap(lambda key: jax.random.uniform(key, (n, 1), series.y.dtype))(keys[:, 1])
    scores = correlated(outcome.gated.dependence, given.ahead, shocks)
    return outcome.distribution.drawn(scores.swapaxes(0, 1), uniform.swapaxes(0, 1))[..., 0]


def _outcome(
    model: Model, params: Combination, series: Series, h: int
) -> tuple[default.Outcome, default.Given]:
    timescale = _timescale(model, series, params)
    if (series.regressors is None) != (series.future_regressors is None):
        raise ValueError("regressors and future_regressors must be given together")
    given = _windowed(timescale, _given(params, series, h, True)[0])
    return default.forecast(
        timescale, params.learned, given, _options(model), series.y.dtype
    ), given


def _timescale(model: Model, series: Series, params: Any = None) -> Timescale:
    if not isinstance(params, Combination | None):
        raise ValueError(
            f"params of {model} must be a core.Combination, such as fit(...).params, "
            f"not a {type(params).__name__}"
        )
    calendar = series.calendar
    if calendar is not None:
        return Timescale.of(model.periods or None, calendar.periods, calendar.days_per_step)
    if params is not None and params.dated:
        raise ValueError(f"this {model} was fitted to dates, so it needs calendar=")
    return Timescale(model.periods)


def _options(model: Model) -> default.Options:
    return default.Options.of(model.nonnegative, model.ceiling)


def _windowed(timescale: Timescale, given: default.Given) -> default.Given:
    first = max(len(given.y) - timescale.window, 0)
    y, weights, *known = jax.tree.map(
        lambda rows: rows[first:], (given.y, given.weights, *given.known[:3])
    )
    return given._replace(y=y, weights=weights, known=Known(*known, *given.known[3:]))


def _given(
    params: Combination, series: Series, h: int, trimmed: bool
) -> tuple[default.Given, Int[Array, "time"]]:
    """A block of one series on the local clock, and where each of y's rows went in it.

    It ends at the last observed value if it is `trimmed`, and else at the last row in use.
    """
    y, seen, length = checks.observed(series.y, series.length)
    rows, calendar, regressors = len(y), series.calendar, series.regressors
    if regressors is not None:
        regressors = checks.regressors_of(regressors, rows, y.dtype, "regressors")
        seen &= ~jnp.isnan(regressors).any(axis=1)
    steps, spare = jnp.arange(rows + h), 1  # the evidence needs two rows
    if calendar is not None:
        if len(calendar.steps) < rows + h:
            raise ValueError(
                f"the calendar has {len(calendar.steps)} steps, but y and the horizon have {rows + h}"
            )
        steps = jnp.asarray(calendar.steps)[: rows + h]
        spare += int(1 / 24 / calendar.days_per_step)  # which a change of the clocks may skip

    last = jnp.max(seen * jnp.arange(rows)) if trimmed else (length - 1).clip(0)
    size, reached = rows + spare, lax.cummax(steps)
    places = steps[:rows] - reached[last] + size - 1
    fresh = jnp.diff(reached[:rows], prepend=steps[0] - 1) > 0  # of a repeated hour, the first
    source = (
        jnp.zeros(size, int).at[jnp.where(fresh, places, size)].set(jnp.arange(rows), mode="drop")
    )
    filled = jnp.zeros(size, bool).at[jnp.where(fresh & seen, places, size)].set(True, mode="drop")
    source = lax.cummax(source)
    later = (length + jnp.arange(max(h, 1))).clip(max=rows + h - 1)

    def with_future(values: Any) -> Any:
        return jnp.asarray(values)[jnp.concatenate([source, later])][..., None]

    known = Known()
    if calendar is not None:
        days, holidays = jax.tree.map(with_future, (calendar.days, calendar.holidays))
        known = Known(days=days.astype(jnp.int32), holidays=holidays)
    if regressors is not None:
        future = regressors[last][None]
        if h:
            future = checks.regressors_of(series.future_regressors, h, y.dtype, "future_regressors")
        if future.shape[1] != regressors.shape[1]:
            raise ValueError(
                f"future_regressors has {future.shape[1]} columns, "
                f"but regressors has {regressors.shape[1]}"
            )
        known = known._replace(regressors=jnp.concatenate([regressors[source], future])[..., None])
    if params.signs is not None:
        columns = () if regressors is None else regressors.shape[1:]
        if not columns or jnp.shape(params.signs) != columns:
            raise ValueError(
                f"signs needs one number a regressor, not the shape {jnp.shape(params.signs)}"
            )
        known = known._replace(signs=jnp.sign(params.signs)[:, None])
    weights = params.weights
    if weights is not None:
        weights = jnp.append(weights, jnp.ones(rows, y.dtype))[source, None]
    closed = None
    if calendar is not None and calendar.closed is not None:
        closed = with_future(calendar.closed)[size:] > 0
    ahead = (steps[later] - reached[last]).clip(1)[:, None]
    y = jnp.where(filled, y[source], jnp.nan)[:, None]
    return default.Given(y, ahead, known, weights, closed), places.clip(0, size - 1)
