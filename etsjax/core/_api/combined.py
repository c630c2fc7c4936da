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
    given = _block(params, series, 0, timescale.window)[0]
    found = default.forecast(timescale, params.learned, given, options, series.y.dtype)
    given, places = _block(params, series, 0, None)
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
    given = _block(params, series, h, timescale.window)[0]
    return default.forecast(
        timescale, params.learned, given, _options(model), series.y.dtype
    ), given


def _timescale(model: Model, series: Series, params: Any = None) -> Timescale:
    if not isinstance(params, Combination | None):
        raise ValueError(
            f"params of {model} must be a core.Combination, such as fit(...).params, "
            f"not a {type(params).__name__}"
        )
    if series.calendar is None and params is not None and params.dated:
        raise ValueError(f"this {model} was fitted to dates, so it needs calendar=")
    return Timescale.of(model.periods or None, series.calendar, series.regressors is not None)


def _options(model: Model) -> default.Options:
    return default.Options.of(model.nonnegative, model.ceiling)


def _block(
    params: Combination, series: Series, h: int, window: int | None
) -> tuple[default.Given, Int[Array, "time"]]:
    """A block of one series on the local clock, and where each of y's rows went in it.

    With a `window` it has at most that many rows, and ends at the last observed value. Without
    one it has every row in use.
    """
    y, seen, length = checks.observed(series.y, series.length)
    rows = len(y)
    regressors = _regressors(series, h)
    if regressors is not None:
        seen &= ~jnp.isnan(regressors[:rows]).any(axis=1)
    steps, spare = _clock(series.calendar, rows + h)

    size = min(rows + spare, window or rows + spare)
    last = jnp.max(seen * jnp.arange(rows)) if window else (length - 1).clip(0)
    reached = lax.cummax(steps[:rows])
    places = steps[:rows] - reached[last] + size - 1
    # Of an hour that is repeated, the first is kept.
    fresh = (jnp.diff(reached, prepend=steps[0] - 1) > 0) & (places >= 0)
    sources = (
        jnp.full(size, -1).at[jnp.where(fresh, places, size)].set(jnp.arange(rows), mode="drop")
    )
    observed = (sources >= 0) & seen[sources]
    sources = lax.cummax(sources.clip(0))
    later = (length + jnp.arange(max(h, 1))).clip(max=rows + h - 1)

    known = Known(signs=_signs(params, regressors))
    if regressors is not None:
        future = regressors[rows:] if h else regressors[last][None]
        known = known._replace(regressors=jnp.concatenate([regressors[sources], future])[..., None])
    closed = None
    if (calendar := series.calendar) is not None:
        dates = jax.tree.map(lambda part: part[jnp.append(sources, later), ..., None], calendar)
        known = known._replace(days=dates.days.astype(jnp.int32), holidays=dates.holidays)
        closed = None if dates.closed is None else dates.closed[size:] > 0
    weights = params.weights
    if weights is not None:
        weights = jnp.append(weights, jnp.ones(rows, y.dtype))[sources, None]
    ahead = (steps[later] - reached[last]).clip(1)[:, None]
    y = jnp.where(observed, y[sources], jnp.nan)[:, None]
    return default.Given(y, ahead, known, weights, closed), places.clip(0, size - 1)


def _clock(calendar: Calendar | None, count: int) -> tuple[Int[Array, "count"], int]:
    """Each row's step on the local clock, and how many more rows than y a block may need: one, as
    the evidence needs two, and those that a change of the clocks skips."""
    if calendar is None:
        return jnp.arange(count), 1
    if len(calendar.steps) < count:
        raise ValueError(
            f"the calendar has {len(calendar.steps)} steps, but y and the horizon have {count}"
        )
    return jnp.asarray(calendar.steps)[:count], 1 + int(1 / 24 / calendar.days_per_step)


def _regressors(series: Series, h: int) -> Float[Array, "time+h columns"] | None:
    if h and (series.regressors is None) != (series.future_regressors is None):
        raise ValueError("regressors and future_regressors must be given together")
    if series.regressors is None:
        return None
    past = checks.regressors_of(series.regressors, len(series.y), series.y.dtype, "regressors")
    if series.future_regressors is None:
        return past
    future = checks.regressors_of(series.future_regressors, h, past.dtype, "future_regressors")
    if future.shape[1] != past.shape[1]:
        raise ValueError(
            f"future_regressors has {future.shape[1]} columns, but regressors has {past.shape[1]}"
        )
    return jnp.concatenate([past, future])


def _signs(params: Combination, regressors: Float[Array, "time columns"] | None) -> Values | None:
    if params.signs is None:
        return None
    if regressors is None or jnp.shape(params.signs) != regressors.shape[1:]:
        raise ValueError(
            f"signs needs one number a regressor, not the shape {jnp.shape(params.signs)}"
        )
    return jnp.sign(params.signs)[:, None]
