"""A panel's fitted recursions, one or a weighted few for each series.

Every method that runs on the ETS recursion keeps a `StateSpace`, which pads and batches for `core`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from etsjax import core
from etsjax._batch.blocks import ByRow, Points, map_blocks, rounded_up, width_for
from etsjax._batch.panel import Panel, join
from etsjax._batch.programs import Target
from etsjax._batch.runtime import QUIET
from etsjax._methods.protocol import Columns, Horizon
from etsjax.core._combine import predict
from etsjax.core._combine.ensemble import Ensemble, Regressors, able_to_take, leader
from etsjax.core._combine.predict import Kind
from etsjax.core._estimate.data import Data
from etsjax.core._model.arrays import take_lanes
from etsjax.core._model.errors import Sums, sums
from etsjax.core._model.names import by_group, forms_of, is_seasonal
from etsjax.core._model.types import Form, Group, Smoothing, State, rescaled, rescaled_group
from etsjax.core._predict.future import Ahead, Draws
from etsjax.core._settings import SIMULATED_PATHS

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

    def joined(self, part: Callable[[Group], Any]) -> np.ndarray:
        """Some part of every group, as (..., candidates, series)."""
        return np.concatenate([part(group) for group in self.ensemble.groups], axis=-2)

    def of_leaders(self, values: np.ndarray, absent: Any = np.nan) -> np.ndarray:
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
        return rescaled_group(jax.tree.map(lambda a: a[..., place, row], group), self.unit[row])

    def with_weights(self, weights: np.ndarray) -> "StateSpace":
        return replace(self, ensemble=self.ensemble.with_parts(weight=weights))

    def distribution(self, horizon: Horizon) -> "Predicted":
        steps = _horizon_size(horizon.steps)
        if (
            self.kind is Kind.SIMULATED
            and (reach := self.gap.max() + horizon.steps) > _MOST_SIMULATED
        ):
            raise ValueError(
                "this model's intervals are simulated, so it forecasts at most "
                f"{_MOST_SIMULATED:,} steps past the last value, not {reach:,}"
            )
        paths = SIMULATED_PATHS if self.kind is Kind.SIMULATED else 1
        found = map_blocks(
            _forecast,
            (self.kind, steps),
            self._origin(horizon, steps),
            sizes=_gap_sizes(self.gap),
            width=lambda _: self._width(steps, paths),
            runtime=replace(QUIET, workers=horizon.workers),
        )
        return Predicted(
            jax.tree.map(lambda part: part[: horizon.steps].T.ravel(), found), self.unit
        )

    def paths(self, horizon: Horizon, shocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A series' paths go in batches, each of which is a series of its own to `core`."""
        n, series, steps = shocks.shape
        size, each = _horizon_size(steps), _PATH_BATCHES[n > 8 * _PATH_BATCHES[0]]
        batches = -(-n // each)
        padded = np.zeros((size, batches * each, series))
        padded[:steps, :n] = np.moveaxis(shocks, -1, 0)
        rows, seeds = (
            np.tile(np.arange(series), batches),
            rng.integers(2**32, size=batches * series),
        )
        values = map_blocks(
            _paths,
            (self.kind,),
            (
                *take_lanes(self._origin(horizon, size), rows),
                padded.reshape(size, each, batches * series),
                seeds.astype(np.uint32),
            ),
            sizes=_gap_sizes(self.gap)[rows],
            width=lambda _: self._width(size, each),
        )
        values = values[:steps].reshape(steps, -1, series)[:, :n]
        return np.moveaxis(values * self.unit, 0, -1)

    def advance(self, new: Panel) -> tuple["StateSpace", Sums, np.ndarray]:
        """Move each final state on to the last observed value of `new`.

        Also gives each candidate's sums on the way, and whether each series has a candidate left
        that can take the new values.
        """
        panel, gap = self.resumed(new)
        restarted = self.ensemble.each(lambda group: group._replace(initial=group.final))
        finals, weights, total, able = self.over(_advance, restarted, panel)
        pairs = zip(self.ensemble.groups, finals, strict=True)
        groups = tuple(group._replace(final=final) for group, final in pairs)
        moved = replace(self, ensemble=self.ensemble._replace(groups=groups), gap=gap)
        return moved.with_weights(weights), total, able

    def resumed(self, new: Panel) -> tuple[Panel, np.ndarray]:
        """The rows from each final state to the last value of `new`, and the gap after that."""
        reached = new.last_observed
        waited = np.where(reached > 0, self.gap, 0)
        missing = np.full(waited.sum(), np.nan)
        before = Panel(missing, waited, new.period, dict.fromkeys(new.regressors, missing))
        rows = np.arange(len(new))
        panel = join([before, new.windows(rows, np.zeros_like(rows), reached)])
        return panel, self.gap - waited + new.lengths - reached

    def one_step(self, history: Panel) -> tuple[np.ndarray, np.ndarray]:
        """The weighted one-step forecasts, and their errors: relative if the leader's are."""
        fitted, innovations = self._by_row(_one_step, history)
        relative = self.of_leaders(self.joined(_relative_error), False)
        rows, known = history.rows, np.where(np.isnan(history.values), np.nan, 1)
        return fitted * self.unit[rows], innovations * np.where(relative, 1, self.unit)[
            rows
        ] * known

    def components(self, history: Panel) -> Columns:
        """The leader's states after each row, and its innovations."""
        parts = self._by_row(_components, history, self.unit)
        parts["remainder"][np.isnan(history.values)] = np.nan
        return {name: parts[name] for name in ("level", "slope", "season", "remainder")}

    def over(
        self, function: Callable[..., Any], ensemble: Ensemble, panel: Panel, *args: Any
    ) -> Any:
        """`function(target, kind, ensemble, data, *args)`, with the panel at unit size."""
        return map_blocks(
            function,
            (self.kind,),
            (ensemble.each(lambda g: g._replace(final=None)), data_of(panel, self.unit), *args),
            sizes=rounded_up(panel.lengths, 8, 4),
            width=lambda size: width_for(size * len(self.weights) // 4 + self._period),
        )

    def _by_row(self, function: Callable[..., Any], history: Panel, *args: Any) -> Any:
        """Results that line up with `history.values`: NaN before the initial state."""
        first = np.where(self.weights.any(axis=0), self.first, history.lengths)
        first = np.minimum(first, history.lengths)
        panel = history.windows(np.arange(len(history)), first, history.lengths)
        begun = history.positions >= first[history.rows]

        def placed(values: np.ndarray) -> np.ndarray:
            column = np.full(len(begun), np.nan)
            column[begun] = values
            return column

        return jax.tree.map(placed, self.over(function, self.ensemble, panel, *args))

    @property
    def _period(self) -> int:
        season = self.ensemble.groups[-1].final.season
        return 1 if season is None else len(season)

    def _width(self, steps: int, paths: int) -> int:
        candidates = len(self.weights) if self.kind is Kind.COMBINED else 1
        return width_for((candidates * (steps + 4 * self._period) + paths * steps) // 8)

    def _origin(self, horizon: Horizon, steps: int) -> tuple[Any, ...]:
        future = None
        if self.columns:
            future = np.zeros((steps, len(self.columns), len(self.unit)))
            for i, name in enumerate(self.columns):
                future[: horizon.steps, i] = horizon.regressors[name].T
        ensemble = self.ensemble.each(lambda group: group._replace(initial=None))
        return ensemble, self.gap.astype(np.int32), future


@dataclass(frozen=True)
class Predicted:
    """A forecast from `core`, with a lane for each step of each series."""

    forecast: core.Forecast
    unit: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        return self._in_units(self.forecast.mean)

    @cached_property
    def deviation(self) -> np.ndarray:
        return self._in_units(np.sqrt(self.forecast.variance))

    def quantile(self, probability: float) -> np.ndarray:
        points = len(self.forecast.mean)
        width = 1 << (10 if points <= 1 << 13 or self.forecast.simulated else 15)
        args = self.forecast, special.ndtri(probability)
        sizes = np.zeros(points, np.int8)
        return self._in_units(map_blocks(_at_score, (), args, sizes=sizes, width=lambda _: width))

    def _in_units(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return values.reshape(len(self.unit), -1) * self.unit[:, None]


def data_of(panel: Panel, unit: np.ndarray) -> Data:
    """For `map_blocks`. Near unit size, squares stay within even float32's range."""
    y = Points(panel, panel.values / np.repeat(unit, panel.lengths))
    return Data(
        y, Points(panel, np.stack([*panel.regressors.values()])) if panel.regressors else None
    )


def forms_for(codes: Sequence[str], series: int) -> Form:
    """Flags as (candidates, series)."""
    return jax.tree.map(
        lambda flag: np.broadcast_to(flag[:, None], (len(codes), series)), forms_of(codes)
    )


def unfitted(codes: Sequence[str], period: int, series: int, columns: int = 0) -> Ensemble:
    """Candidates of no weight, with harmless values."""

    def group(alike: Sequence[str]) -> Group:
        def full(value: float, *leading: int) -> np.ndarray:
            return np.full((*leading, len(alike), series), value, float)

        def state() -> State:
            return State(full(1), full(0), full(1, period) if is_seasonal(alike[0]) else None)

        smoothing, coefficients = Smoothing(full(0), full(0), full(0), full(1)), full(0, columns)
        parts = state(), state(), full(1), coefficients if columns else None, full(0), full(0)
        return Group(forms_for(alike, series), smoothing, *parts)

    regressors = Regressors(*np.zeros((4, columns, series))) if columns else None
    return Ensemble(tuple(map(group, by_group(codes))), regressors)


def alone(group: Group) -> Ensemble:
    """An ensemble of one model, whose arrays have no axis of candidates yet."""
    return Ensemble((jax.tree.map(lambda part: part[..., None, :], group),))


def _relative_error(group: Group) -> np.ndarray:
    return np.broadcast_to(group.form.relative_error, group.weight.shape)


def _horizon_size(steps: int) -> int:
    return rounded_up(steps, 24, 2 if steps > 96 else 4)


def _gap_sizes(gaps: np.ndarray) -> np.ndarray:
    return np.where(gaps > 0, rounded_up(gaps, 8, 8), 0)


def _forecast(
    target: Target, kind: Kind, steps: int, ensemble: Ensemble, gap: jax.Array, future: jax.Array
) -> core.Forecast:
    return predict.forecast(kind, ensemble, Ahead(steps, gap, target.size, 0, target.fused), future)


def _at_score(target: Target, forecast: core.Forecast, score: jax.Array) -> jax.Array:
    return forecast.at_score(score)


def _paths(
    target: Target,
    kind: Kind,
    ensemble: Ensemble,
    gap: jax.Array,
    future: jax.Array,
    shocks: jax.Array,
    seeds: jax.Array,
) -> jax.Array:
    ahead = Ahead(len(shocks), gap, target.size, 0, target.fused)
    return predict.sample(
        kind, ensemble, ahead, future, Draws(shocks, jax.vmap(jax.random.key)(seeds))
    )


def _advance(target: Target, kind: Kind, ensemble: Ensemble, data: Data) -> Any:
    ensemble, able = able_to_take(ensemble, data.y)
    past = predict.run_over(kind, ensemble, data.y, data.regressors)
    total = jax.tree.map(lambda *parts: jnp.concatenate(parts), *map(sums, past.steps))
    return [group.final for group in past.ensemble.groups], ensemble.weights, total, able


def _one_step(target: Target, kind: Kind, ensemble: Ensemble, data: Data) -> ByRow:
    fitted, _, innovations = predict.run_over(kind, ensemble, *data[:2]).one_step(data.y)
    return ByRow((fitted, innovations))


def _components(
    target: Target, kind: Kind, ensemble: Ensemble, data: Data, unit: jax.Array
) -> ByRow:
    past = predict.run_over(kind, leader(ensemble), data.y, data.regressors)
    form, (steps,) = past.ensemble.groups[0].form, past.steps
    states, nothing = rescaled(form, State(*steps[:3]), unit), jnp.full_like(steps.level, jnp.nan)
    parts = {
        "level": states.level,
        "slope": jnp.where(form.trended, states.slope, nothing),
        "season": nothing if states.season is None else states.season,
        "remainder": steps.innovation * jnp.where(form.relative_error, 1, unit),
    }
    return ByRow({name: part[:, 0] for name, part in parts.items()})
