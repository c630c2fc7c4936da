"""A panel's fitted recursions, one or a weighted few for each series.

Every method that runs on the ETS recursion keeps a `StateSpace`, which pads and batches for `core`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from etsjax import core
from etsjax._batch.blocks import FEW, MANY, ByRow, Points, map_blocks, rounded_up, width_for
from etsjax._batch.dates import Dates
from etsjax._batch.panel import Panel, join
from etsjax._batch.programs import Common, Target, is_common
from etsjax._batch.runtime import QUIET
from etsjax._methods.host import for_core
from etsjax._methods.protocol import Columns, Horizon
from etsjax._methods.streams import Streams
from etsjax.core._combine import predict
from etsjax.core._combine.alarm import alarm_after
from etsjax.core._combine.components import components, season_names
from etsjax.core._combine.demand import Demand, amounts_of, plain_demand
from etsjax.core._combine.ensemble import (
    Ensemble,
    Kind,
    Regressors,
    able_to_take,
    logarithmic,
)
from etsjax.core._combine.filter import restart, run_over
from etsjax.core._estimate.data import Data
from etsjax.core._model.arrays import (
    UNSET,
    Block,
    ColumnsAhead,
    Paths,
    PerCandidate,
    PerSeries,
    Scalar,
    SeriesAhead,
    SeriesInts,
    SeriesMask,
    take_lanes,
)
from etsjax.core._model.dates import Timing
from etsjax.core._model.errors import Sums, log_densities, sums
from etsjax.core._model.names import Model, by_group, forms_of, is_seasonal
from etsjax.core._model.types import (
    NORMAL,
    STUDENT,
    Form,
    Group,
    Smoothing,
    State,
    rescaled_group,
)
from etsjax.core._predict.future import Ahead, Draws

_SIMULATED_LANES = 48  # steps × series, whose paths are sorted side by side
_MOST_SIMULATED = 10_000  # steps
_PATH_BATCHES = 8, 512  # paths in a block


@dataclass(frozen=True)
class StateSpace:
    kind: Kind
    ensemble: Ensemble  # of NumPy arrays; a series that was not fitted has no weight
    unit: np.ndarray  # (series,) the states are for the series divided by this
    first: np.ndarray  # (series,) rows before the initial state
    gap: np.ndarray  # (series,) rows after the final state, all missing
    columns: tuple[str, ...] = ()  # the regressors' names

    @cached_property
    def weights(self) -> np.ndarray:
        return self.joined(lambda group: group.weight)

    @cached_property
    def leaders(self) -> np.ndarray:
        """Each series' heaviest candidate."""
        return self.weights.argmax(axis=0)

    @cached_property
    def counts(self) -> np.ndarray:
        """Which series the combination takes for small counts, and so gives no ETS candidate."""
        demand = self.ensemble.demand
        if demand is None:
            return np.zeros(len(self.unit), bool)
        return np.asarray(demand.rates.counts) > 0

    @property
    def season_names(self) -> tuple[str, ...]:
        """Of each part of a season that has several."""
        return season_names(self.ensemble)

    def joined(self, part: Callable[[Group], Any]) -> np.ndarray:
        """Some part of every group, as (..., candidates, series)."""
        return np.concatenate([part(group) for group in self.ensemble.groups], axis=-2)

    def of_leaders(self, values: np.ndarray | Array, absent: Any = np.nan) -> np.ndarray:
        """From (candidates, series), the value of each series' heaviest."""
        whole = np.broadcast_to(values, self.weights.shape)
        return np.where(
            self.weights.any(axis=0), whole[self.leaders, np.arange(len(self.unit))], absent
        )

    def leader_of(self, row: int) -> Group:
        """One series' heaviest candidate, in the series' own units."""
        place = int(self.leaders[row])
        for group in self.ensemble.groups:
            if place < len(group.weight):
                break
            place -= len(group.weight)
        return rescaled_group(jax.tree.map(lambda a: a[..., place, row][()], group), self.unit[row])

    def with_weights(self, weights: np.ndarray | PerCandidate) -> "StateSpace":
        return replace(self, ensemble=self.ensemble.with_parts(weight=for_core(weights)))

    def only(self, fitted: np.ndarray) -> "StateSpace":
        """With no model for the other series."""
        space, demand = self.with_weights(np.where(fitted, self.weights, 0)), self.ensemble.demand
        if demand is None:
            return space
        demand = demand._replace(rates=demand.rates._replace(counts=demand.rates.counts * fitted))
        return replace(space, ensemble=space.ensemble._replace(demand=demand))

    def distribution(self, horizon: Horizon) -> "Predicted":
        steps, simulated = horizon_size(horizon.steps, len(self.unit)), self.kind is Kind.SIMULATED
        if simulated and (reach := self.gap.max() + horizon.steps) > _MOST_SIMULATED:
            raise ValueError(
                "this model's intervals are simulated, so it forecasts at most "
                f"{_MOST_SIMULATED:,} steps past the last value, not {reach:,}"
            )
        if simulated and horizon.steps <= 24:  # each step costs thousands of paths
            steps = rounded_up(horizon.steps, 6, 2)
        found = map_blocks(
            forecast_block,
            (self.kind, steps),
            self._origin(horizon, steps),
            sizes=gap_sizes(self.gap),
            width=lambda _: (
                max(1, _SIMULATED_LANES // steps) if simulated else self._width(steps, 1)
            ),
            runtime=replace(QUIET, workers=horizon.workers),
        )
        return Predicted(found, self.unit, horizon.steps)

    def paths(self, horizon: Horizon, shocks: np.ndarray, streams: Streams) -> np.ndarray:
        """A series' paths go in batches, each of which is a series of its own to `core`."""
        n, series, steps = shocks.shape
        size, each = horizon_size(steps), _PATH_BATCHES[n > 8 * _PATH_BATCHES[0]]
        if streams.shared:
            size, each, shocks = rounded_up(steps, 12, 2), n, shocks[:, :1]
        batches = -(-n // each)
        padded = np.zeros((size, batches * each, shocks.shape[1]))
        padded[:steps, :n] = np.moveaxis(shocks, -1, 0)
        rows, seeds = np.tile(np.arange(series), batches), streams.seeds(batches).ravel()
        draws: Any = padded.reshape(size, each, -1), seeds
        values = map_blocks(
            _paths,
            (self.kind,),
            (
                *take_lanes(self._origin(horizon, size), rows),
                Common((draws[0], seeds[:1])) if streams.shared else draws,
            ),
            sizes=gap_sizes(self.gap)[rows],
            width=lambda _: max(self._width(size, each), FEW * streams.shared),
            # A total is good to a percent, so it needs no double precision.
            runtime=replace(
                QUIET, workers=horizon.workers, dtype="float32" if streams.shared else None
            ),
        )
        values = values[:steps].reshape(steps, -1, series)[:, :n]
        values *= self.unit
        return np.moveaxis(values, 0, -1)

    def advance(
        self,
        new: Panel,
        odd: np.ndarray | None = None,
        again: Any = 0,
        follows_data: bool = True,
        delayed: bool = False,
        alarm: np.ndarray | None = None,
    ) -> tuple["StateSpace", "Advanced"]:
        """Move each final state on to the last value of `new` that it takes.

        The first `again` rows are the last of the present gap. If these are a series' first rows,
        the combination's candidates are `delayed` until its first amount.
        """
        reached, rows = new.last_observed, np.arange(len(new))
        waited = np.where(reached > 0, self.gap - again, 0)
        missing = np.full(waited.sum(), np.nan)
        dates = new.dates and new.dates.moved(-waited)
        before = Panel(missing, waited, new.period, dict.fromkeys(new.regressors, missing), dates)
        panel = join([before, new.windows(rows, np.zeros_like(rows), reached)])
        if odd is not None:
            flags = np.zeros(len(panel.values), bool)
            flags[(panel.offsets + waited)[new.rows[odd]] + new.positions[odd]] = True
            odd = flags
        start, demand = (
            self.ensemble.each(lambda g: g._replace(initial=g.final)),
            self.ensemble.demand,
        )
        start = start._replace(demand=demand and demand._replace(delay=delayed * demand.delay))
        found = self.over(_advance, start, panel, odd, static=(follows_data,), more=(alarm,))
        pairs = zip(self.ensemble.groups, found.finals, strict=True)
        groups = tuple(group._replace(final=final) for group, final in pairs)
        grid = self.ensemble.grid and replace(self.ensemble.grid, last_error=found.last_error)
        demand = demand and found.demand._replace(delay=demand.delay)
        ensemble = self.ensemble._replace(groups=groups, demand=demand, grid=grid)
        moved = replace(self, ensemble=ensemble, gap=self.gap - again + new.lengths - found.reached)
        return moved.with_weights(found.weights), found

    def one_step(
        self, history: Panel, odd: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weighted one-step forecasts, and their errors: relative if the leader's are."""
        return self._by_row(_one_step, history, odd)

    def components(self, history: Panel, odd: np.ndarray | None = None) -> Columns:
        """The leader's states after each row, and its innovations."""
        parts = self._by_row(_components, history, odd)
        return {
            name: parts[name]
            for name in ("level", "slope", "season", *self.season_names, "remainder")
        }

    def over(
        self,
        function: Callable[..., Any],
        ensemble: Ensemble,
        panel: Panel,
        odd: np.ndarray | None,
        static: tuple[Any, ...] = (),
        more: tuple[Any, ...] = (),
    ) -> Any:
        """`function(target, kind, *static, ensemble, data, odd, unit, *more)` over the panel."""
        ensemble = ensemble.each(lambda group: group._replace(final=UNSET))
        grid = self.ensemble.grid
        return map_blocks(
            function,
            (self.kind, *static),
            (
                ensemble,
                data_of(panel, self.unit, None if grid is None else grid.model),
                0.0 if odd is None else Points(panel, odd),
                self.unit,
                *more,
            ),
            sizes=rounded_up(panel.lengths, 8, 4),
            width=lambda size: width_for(size * len(self.weights) // 4 + self._period, 256),
        )

    def _by_row(self, function: Callable[..., Any], history: Panel, odd: np.ndarray | None) -> Any:
        """Results that line up with `history.values`: NaN before the initial state."""
        first = np.where(self.weights.any(axis=0) | self.counts, self.first, history.lengths)
        first = np.minimum(first, history.lengths)
        panel = history.windows(np.arange(len(history)), first, history.lengths)
        begun = history.positions >= first[history.rows]

        def placed(values: np.ndarray) -> np.ndarray:
            column = np.full(len(begun), np.nan)
            column[begun] = values
            return column

        ensemble = restart(self.ensemble)
        return jax.tree.map(
            placed, self.over(function, ensemble, panel, None if odd is None else odd[begun])
        )

    @property
    def _period(self) -> int:
        season = self.ensemble.groups[-1].final.season
        return sum(map(len, jax.tree.leaves(season))) or 1

    def _width(self, steps: int, paths: int) -> int:
        candidates = len(self.weights) if self.kind is Kind.COMBINED else 1
        most = FEW if len(self.unit) <= FEW and paths == 1 else 256
        return width_for((candidates * (steps + self._period) + 4 * paths * steps) // 16, most)

    def _origin(self, horizon: Horizon, steps: int) -> tuple[Any, ...]:
        future = future_of(horizon, self.columns, steps)
        ensemble = without_start(self.ensemble)
        timing, dates, rows = None, horizon.dates, np.arange(len(self.unit))
        if ensemble.demand is not None and dates is not None:
            ahead = np.arange(steps)[:, None]
            if ensemble.grid is not None:
                timing = timing_of(ensemble.grid.model, dates, rows, ahead)
                timing = timing._replace(
                    holidays=None if timing.holidays is None else timing.holidays.swapaxes(0, 1)
                )
            if dates.almanac is not None:
                closed = dates.almanac.closed(dates.series, dates.starts + ahead)
                if closed is not None:
                    timing = (timing or Timing(UNSET))._replace(closed=for_core(closed))
        elif ensemble.grid is not None:
            timing = Timing(for_core(np.zeros((steps, len(rows)))))
        return ensemble, self.gap.astype(np.int32), future, timing


@dataclass(frozen=True)
class Predicted:
    """A forecast from `core`, whose arrays are (steps, series) and may run past the horizon."""

    forecast: core.Forecast
    unit: np.ndarray
    steps: int

    @cached_property
    def mean(self) -> np.ndarray:
        return self._in_units(np.asarray(self.forecast.mean))

    @cached_property
    def deviation(self) -> np.ndarray:
        return self._in_units(np.sqrt(self.forecast.variance))

    def quantile(self, probability: float) -> np.ndarray:
        size = len(self.forecast.mean) * (32 if self.forecast.simulated else 4)
        width = width_for(size, FEW if len(self.unit) <= FEW else 256)
        args, sizes = (
            (self.forecast, NormalDist().inv_cdf(probability)),
            np.zeros(len(self.unit), np.int8),
        )
        return self._in_units(map_blocks(at_score, (), args, sizes=sizes, width=lambda _: width))

    def _in_units(self, values: np.ndarray) -> np.ndarray:
        return in_units(values[: self.steps], self.unit)


def in_units(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """From (steps, series) at the states' size to (series, steps)."""
    with np.errstate(over="ignore"):
        return np.multiply(values.T, unit[:, None], order="C")


def future_of(horizon: Horizon, columns: Sequence[str], steps: int) -> np.ndarray | None:
    """(steps, columns, series)"""
    if not columns:
        return None
    future = np.stack([horizon.regressors[name].T for name in columns], axis=1)
    return np.pad(future, ((0, steps - horizon.steps), (0, 0), (0, 0)))


def without_start(ensemble: Ensemble) -> Ensemble:
    """What a forecast needs."""
    return ensemble.each(lambda group: group._replace(initial=UNSET))


def without_states(ensemble: Ensemble) -> Ensemble:
    return ensemble.each(lambda group: group._replace(initial=UNSET, final=UNSET))


def data_of(panel: Panel, unit: np.ndarray, model: Model | None = None) -> Data:
    """For `map_blocks`. Near unit size, squares stay within even float32's range."""
    y, timing = panel.values, None
    if (unit != 1).any():
        y = y / np.repeat(unit, panel.lengths)
    regressors = np.stack([*panel.regressors.values()]) if panel.regressors else None
    if model is not None and model.gridded:
        dates = panel.dates or Dates(None, None, panel.lengths, 0 * panel.lengths)
        timing = timing_of(model, dates, panel.rows, panel.positions)
    data = Data(for_core(y), for_core(regressors), timing=timing)
    return jax.tree.map(partial(Points, panel), data)


def timing_of(model: Model, dates: Dates, rows: np.ndarray, positions: np.ndarray) -> Timing:
    steps = dates.starts[rows] + positions
    if dates.almanac is None or not (model.dated or model.holidays):
        return Timing(1.0 * steps)
    days, holidays = dates.almanac.days(dates.series[rows], steps)
    return Timing(1.0 * steps, 1.0 * days, for_core(holidays))


def forms_for(codes: Sequence[str], series: int, family: str = NORMAL) -> Form:
    """Flags as (candidates, series)."""
    return jax.tree.map(
        lambda flag: np.broadcast_to(flag[:, None], (len(codes), series)), forms_of(codes, family)
    )


def unfitted(model: Model, codes: Sequence[str], series: int, columns: int = 0) -> Ensemble:
    """Candidates of no weight, with harmless values."""

    def group(alike: Sequence[str]) -> Group:
        def full(value: float, *leading: int) -> Array:
            return for_core(np.full((*leading, len(alike), series), value, float))

        def state() -> State:
            return State(
                full(1), full(0), full(1, model.first_period) if is_seasonal(alike[0]) else None
            )

        smoothing, coefficients = Smoothing(full(0), full(0), full(0), full(1)), full(0, columns)
        parts = state(), state(), full(1), coefficients if columns else None, full(0), full(0)
        return Group(
            forms_for(alike, series, model.family),
            smoothing,
            *parts,
            full(5) if model.family == STUDENT else None,
        )

    regressors = None
    if columns:
        parts = *np.zeros((4, columns, series)), np.ones(series)
        regressors = Regressors(*map(for_core, parts))
    demand = plain_demand(np.zeros(series), model, columns) if model.combined else None
    return Ensemble(tuple(map(group, by_group(codes))), regressors, demand)


def alone(group: Group) -> Ensemble:
    """An ensemble of one model, whose arrays have no axis of candidates yet."""
    return Ensemble((jax.tree.map(lambda part: part[..., None, :], group),))


def horizon_size(steps: int, series: int = 1) -> int:
    if series > MANY and steps <= 24:
        return -(-steps // 6) * 6
    return rounded_up(steps, 24, 2 if steps > 96 else 4)


def gap_sizes(gaps: np.ndarray) -> np.ndarray:
    return np.where(gaps > 0, rounded_up(gaps, 8, 8), 0)


def forecast_block(
    target: Target,
    kind: Kind,
    steps: int,
    ensemble: Ensemble,
    gap: SeriesInts,
    future: ColumnsAhead | None,
    timing: Timing | None,
) -> core.Forecast:
    return predict.forecast(
        kind, ensemble, Ahead(steps, gap, target.size, 0, target.fused, timing), future
    )


def at_score(target: Target, forecast: core.Forecast, score: Scalar) -> SeriesAhead:
    if (shape := forecast.shape) is not None:  # the steps share them
        forecast = replace(forecast, shape=shape._replace(dof=shape.dof[:1]))
    return forecast.at_score(score)


def _paths(
    target: Target,
    kind: Kind,
    ensemble: Ensemble,
    gap: SeriesInts,
    future: ColumnsAhead | None,
    timing: Timing | None,
    draws: Any,
) -> Paths:
    shared = is_common(draws)
    shocks, seeds = draws.value if shared else draws
    shocks = shocks.astype(ensemble.weights.dtype)
    ahead = Ahead(len(shocks), gap, target.size, 0, target.fused, timing)
    return predict.sample(
        kind, ensemble, ahead, future, Draws(shocks, jax.vmap(jax.random.key)(seeds), shared)
    )


class Advanced(NamedTuple):
    """What running the recursions over new rows finds."""

    finals: list[State]
    weights: PerCandidate
    demand: Demand | None
    last_error: PerCandidate | None  # of a grid
    reached: SeriesInts  # the rows up to the final states
    total: Sums  # each candidate's, over the new rows
    density: PerCandidate | None  # their log likelihood, if the errors are not normal
    taken: SeriesInts  # the number of values in those sums
    able: SeriesMask  # whether each series has a candidate left that can take the new values
    alarm: PerSeries | None


def _advance(
    target: Target,
    kind: Kind,
    follows_data: bool,
    ensemble: Ensemble,
    data: Data,
    odd: Block | Scalar,
    unit: PerSeries,
    alarm: PerSeries | None,
) -> Advanced:
    kept = jnp.where(odd > 0, jnp.nan, data.y)
    ensemble, able = able_to_take(ensemble, kept, follows_data)
    past = run_over(kind, ensemble, data, odd > 0)
    total = jax.tree.map(lambda *parts: jnp.concatenate(parts), *map(sums, past.steps))
    finals, demand = [group.final for group in past.ensemble.groups], past.ensemble.demand
    kept = kept if demand is None else amounts_of(demand, kept)
    density = None
    if kind is Kind.FAMILY:
        effects = ensemble.split(jnp.nan_to_num(past.effect) + jnp.zeros_like(ensemble.weights))
        terms = [
            log_densities(g.form, steps, effect, g.sigma2, g.tail, 1.0)
            for g, steps, effect in zip(ensemble.groups, past.steps, effects, strict=True)
        ]
        density = jnp.where(past.seen[:, None], jnp.concatenate(terms, axis=1), 0).sum(axis=0)
    if (logs := logarithmic(ensemble)) is not False:
        total = total._replace(
            log_spread=total.log_spread + logs * jnp.log(jnp.where(kept > 0, kept, 1)).sum(axis=0)
        )
    return Advanced(
        finals,
        ensemble.weights,
        demand,
        None if past.ensemble.grid is None else past.ensemble.grid.last_error,
        past.reached,
        total,
        density,
        jnp.sum(kept == kept, axis=0),
        able,
        None if alarm is None else alarm_after(alarm, past, data.y),
    )


def _one_step(
    target: Target, kind: Kind, ensemble: Ensemble, data: Data, odd: Block | Scalar, unit: PerSeries
) -> ByRow:
    past = run_over(kind, ensemble, data, odd > 0)
    innovations = jnp.where(
        past.seen, past.innovations * jnp.where(past.relative, 1, unit), jnp.nan
    )
    return ByRow((past.fitted * unit, innovations))


def _components(
    target: Target, kind: Kind, ensemble: Ensemble, data: Data, odd: Block | Scalar, unit: PerSeries
) -> ByRow:
    return ByRow(components(kind, ensemble, data, odd > 0, unit))
