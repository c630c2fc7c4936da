"""Fitted recursions for a panel, one or a weighted few for each series.

Every method that runs on the ETS recursion keeps one of these, and gets its forecasts, paths,
updates and one-step results from it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from scipy import special

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel, join
from etsjax._batch.runtime import Runtime
from etsjax._engine import models as batch
from etsjax._engine.models import Models
from etsjax._methods.distributions import SCORES, Distribution, Simulated, Student
from etsjax._methods.protocol import Columns, Horizon
from etsjax._methods.stored import stored
from etsjax.core._api.forecast import antithetic
from etsjax.core._model.recursion import Step
from etsjax.core._model.types import Form, Smoothing, State, has_exact_moments, rescaled, take_lanes

_CHUNK_VALUES = 1 << 20  # of one intermediate array
_MOST_SIMULATED = 10_000  # steps
_FENCE = 10.0  # robust deviations from the median, past which a simulated value counts no further
_BY_LANE = "row", "weight", "form", "smoothing", "initial", "final", "sigma2", "coefficients"


@stored("Recursions")
@dataclass(frozen=True)
class Recursions:
    """Lanes are in order of series, and each series' heaviest is first. A series may have none."""

    unit: np.ndarray  # (series,) the states are for the series divided by this
    first: np.ndarray  # (series,) rows before the initial state
    gap: np.ndarray  # (series,) rows after the final state, all missing
    centres: Columns  # each (series,): a regressor's effect is zero at this value
    row: np.ndarray  # (lanes,)
    weight: np.ndarray  # (lanes,)
    form: np.ndarray  # (5, lanes) as `Form`
    smoothing: np.ndarray  # (4, lanes) alpha, beta, gamma, phi
    initial: np.ndarray  # (2 or 2 + period, lanes) level, slope, season in order of use
    final: np.ndarray  # like `initial`
    sigma2: np.ndarray  # (lanes,)
    coefficients: np.ndarray  # (regressors, lanes)
    classical: bool  # Holt-Winters' update of a multiplicative season

    @classmethod
    def of(
        cls,
        models: Models,
        row: np.ndarray,
        weight: np.ndarray,
        *,
        unit: np.ndarray,
        first: np.ndarray,
        gap: np.ndarray,
        centres: Columns | None = None,
        classical: bool = False,
    ) -> "Recursions":
        none = np.zeros((0, len(row)))
        return cls(
            unit=unit,
            first=first,
            gap=gap,
            centres=centres or {},
            row=row,
            weight=weight,
            form=np.stack(models.form),
            smoothing=np.stack(models.smoothing),
            initial=_rows(models.initial),
            final=_rows(models.final),
            sigma2=models.sigma2,
            coefficients=none if models.coefficients is None else models.coefficients,
            classical=classical,
        )

    @staticmethod
    def merged(parts: "list[Recursions]") -> tuple["Recursions", np.ndarray]:
        """Parts that hold different series of one panel, as one, and the order of their lanes.

        A part without seasons gets seasonal states of zero.
        """
        order = np.argsort(np.concatenate([part.row for part in parts]), kind="stable")
        places = np.split(np.argsort(order), np.cumsum([len(part.row) for part in parts])[:-1])
        merged: dict[str, Any] = {}
        for name in _BY_LANE:
            arrays = [getattr(part, name) for part in parts]
            rows = max(array.shape[:-1] for array in arrays)
            merged[name] = np.zeros((*rows, len(order)), arrays[0].dtype)
            for array, lanes in zip(arrays, places, strict=True):
                merged[name][*map(slice, array.shape[:-1]), lanes] = array
        return replace(parts[0], **merged), order

    @cached_property
    def models(self) -> Models:
        states = _state(self.initial), _state(self.final)
        coefficients = self.coefficients if self.centres else None
        return Models(
            Form(*self.form), Smoothing(*self.smoothing), *states, self.sigma2, coefficients
        )

    @cached_property
    def leaders(self) -> np.ndarray:
        """The first lane of each series that has any."""
        return np.flatnonzero(np.diff(self.row, prepend=-1))

    def keep(self, lanes: np.ndarray) -> "Recursions":
        """Only these lanes, in the order given, with each series' weights adding to 1 again."""
        kept = {name: getattr(self, name)[..., lanes] for name in _BY_LANE}
        kept["weight"] /= np.bincount(kept["row"], kept["weight"])[kept["row"]]
        return replace(self, **kept)

    def of_leaders(self, values: np.ndarray, absent: object = np.nan) -> np.ndarray:
        """For each series, the value of its first lane."""
        result = np.full(len(self.unit), absent, values.dtype)
        result[self.row[self.leaders]] = values[self.leaders]
        return result

    def initial_state(self, lane: int) -> State:
        """In the series' own units."""
        form, state = take_lanes((self.models.form, self.models.initial), lane)
        return rescaled(Form(*map(bool, form)), state, self.unit[self.row[lane]])

    def distribution(
        self, horizon: Horizon, dof: np.ndarray | float = np.inf, widest: float | None = None
    ) -> Distribution:
        """A t distribution with the mixture's mean and variance, or simulated quantiles for a
        lone model whose moments have no closed form. Under a multiplicative error, a lane's
        deviation stops growing at `widest` times its largest mean so far."""
        mean, deviation = np.full((2, len(self.unit), horizon.steps), np.nan)
        hardware, simulated = Hardware.of(Runtime(horizon.workers)), {}

        def fill(lanes: np.ndarray) -> None:
            row, weight = self.row[lanes], self.weight[lanes, None]
            starts = np.flatnonzero(np.diff(row, prepend=-1))
            means, variances, quantiles = self._moments(lanes, horizon.steps, hardware)
            if widest is not None:
                limit = np.maximum.accumulate((widest * means) ** 2, axis=1)
                relative = self.models.form.relative_error[lanes, None]
                np.fmin(variances, limit, out=variances, where=relative)
            effect = self._effect(lanes, horizon)
            means += effect
            unit = self.unit[row, None]
            with np.errstate(over="ignore", invalid="ignore"):  # very far ahead, a variance may
                mean[row[starts]] = np.add.reduceat(weight * means, starts)
                variances += (means - mean[row]) ** 2
                variance = np.add.reduceat(weight * variances, starts)
            deviation[row[starts]] = np.sqrt(np.where(variance == variance, variance, np.inf))
            for i, values in quantiles.items():
                if weight[i] == 1:
                    simulated[int(row[i])] = (values + np.reshape(effect[i], (-1, 1))) * unit[i]

        for _ in hardware.map(fill, list(self._chunks(horizon.steps))):
            pass
        unit = self.unit[:, None]
        student = Student(mean * unit, deviation * unit, dof)
        if not simulated:
            return student
        return Simulated(student, np.array(list(simulated)), np.stack(list(simulated.values())))

    def paths(self, horizon: Horizon, shocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each path follows one of its series' lanes, drawn by weight."""
        n, series, steps = shocks.shape
        hardware, result = Hardware.of(Runtime()), np.full(shocks.shape, np.nan)
        rows, (for_lanes, for_gaps) = self.row[self.leaders], rng.spawn(2)
        draws = np.arange(len(rows)) + for_lanes.random((n, series))[:, rows]
        last = np.append(self.leaders[1:], len(self.row)) - 1
        drawn = np.clip(np.searchsorted(np.cumsum(self.weight), draws), self.leaders, last).ravel()
        path, sizes = np.repeat(np.arange(n), len(rows)), _gap_sizes(self.gap[self.row[drawn]])
        for longest in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == longest)
            values_a_path = longest + steps + 2 * len(self.final)
            for part in np.array_split(alike, -(-len(alike) * values_a_path // _CHUNK_VALUES)):
                lanes = drawn[part]
                row = self.row[lanes]
                ahead = self.gap[row, None] + np.arange(steps)
                noise = np.zeros((len(part), longest + steps))
                noise[:, :longest] = for_gaps.standard_normal((len(part), longest))
                np.put_along_axis(noise, ahead, shocks[path[part], row], axis=1)
                models = take_lanes(self.models, lanes)
                values = batch.future_paths(models, noise.T, self.classical, hardware).T
                values = np.take_along_axis(values, ahead, axis=1) + self._effect(lanes, horizon)
                result[path[part], row] = values * self.unit[row, None]
        return result

    def advance(self, new: Panel) -> "Recursions":
        """Move each final state on to the last observed value of `new`."""
        return self.advance_and_score(new)[0]

    def advance_and_score(self, new: Panel) -> tuple["Recursions", np.ndarray]:
        """`advance`, and each lane's sum of squared innovations on the way."""
        panel, gap = self.resumed(new)
        final, squares = self.final.copy(), np.zeros(len(self.row))
        for lanes, steps, state in self._run(panel, self.models.final):
            final[:, lanes], squares[lanes] = _rows(state), (steps.innovation**2).sum(axis=0)
        return replace(self, final=final, gap=gap), squares

    def resumed(self, new: Panel) -> tuple[Panel, np.ndarray]:
        """The rows from each final state to the last value of `new`, and the gap after that."""
        reached = new.last_observed
        waited = np.where(reached > 0, self.gap, 0)
        missing = np.full(waited.sum(), np.nan)
        before = Panel(missing, waited, new.period, dict.fromkeys(new.regressors, missing))
        rows = np.arange(len(new))
        panel = join([before, new.windows(rows, np.zeros_like(rows), reached)])
        return self.at_unit_size(panel), self.gap - waited + new.lengths - reached

    def at_unit_size(self, panel: Panel) -> Panel:
        regressors = {k: x - self.centres[k][panel.rows] for k, x in panel.regressors.items()}
        return Panel(panel.values / self.unit[panel.rows], panel.lengths, panel.period, regressors)

    def one_step(self, history: Panel) -> tuple[np.ndarray, np.ndarray]:
        """The weighted one-step forecasts, and their errors: relative if the first lane's are."""
        panel, points = self._since_start(history)
        mean, effect = np.zeros((2, len(panel.values)))
        for lanes, steps, _ in self._run(panel, self.models.initial):
            inside, places = _places(panel, self.row[lanes], len(steps.mean))
            weights = np.repeat(self.weight[lanes], panel.lengths[self.row[lanes]])
            np.add.at(mean, places, weights * steps.mean.T[inside])
        for column, coefficients in zip(panel.regressors.values(), self.coefficients, strict=True):
            pooled = np.bincount(self.row, self.weight * coefficients, len(panel))
            effect += pooled[panel.rows] * column
        fitted, spread = np.full((2, len(history.values)), np.nan)
        unit = np.where(self.of_leaders(self.weight) > 0, self.unit, np.nan)[panel.rows]
        relative = self.of_leaders(self.models.form.relative_error, False)[panel.rows]
        fitted[points], spread[points] = (mean + effect) * unit, np.where(relative, mean * unit, 1)
        return fitted, (history.values - fitted) / spread

    def components(self, history: Panel) -> Columns:
        """The first lane's states after each row, and its innovations."""
        alone = self.keep(self.leaders)
        panel, points = alone._since_start(history)
        names = "level", "slope", "season", "remainder"
        columns = {name: np.full(len(history.values), np.nan) for name in names}
        for lanes, steps, _ in alone._run(panel, alone.models.initial):
            form, unit = take_lanes(alone.models.form, lanes), self.unit[alone.row[lanes]]
            states = rescaled(form, State(steps.level, steps.slope, steps.season), unit)
            slope = np.where(form.trended, states.slope, np.nan)
            remainder = steps.innovation * np.where(form.relative_error, 1, unit)
            inside, places = _places(panel, alone.row[lanes], len(steps.mean))
            for name, part in zip(
                names, (states.level, slope, states.season, remainder), strict=True
            ):
                if part is not None:
                    columns[name][points[places]] = part.T[inside]
        columns["remainder"][np.isnan(history.values)] = np.nan
        return columns

    def _since_start(self, history: Panel) -> tuple[Panel, np.ndarray]:
        """The rows from the initial state on, at unit size, and their places in `history`."""
        first = np.minimum(self.first, history.lengths)
        panel = history.windows(np.arange(len(history)), first, history.lengths)
        return self.at_unit_size(panel), np.flatnonzero(history.positions >= first[history.rows])

    def _run(self, panel: Panel, state: State) -> Iterator[tuple[np.ndarray, Step, State]]:
        hardware = Hardware.of(Runtime())
        for lanes, y in batch.lane_batches(panel, self.row, self.models):
            models, start = take_lanes((self.models, state), lanes)
            stop = panel.lengths[self.row[lanes]]
            yield lanes, *batch.filtered(models, start, y, stop, self.classical, hardware)

    def _chunks(self, steps: int) -> Iterator[np.ndarray]:
        """Whole series' lanes, with gaps of similar length."""
        sizes = _gap_sizes(self.gap[self.row])
        for longest in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == longest)
            starts = np.flatnonzero(np.diff(self.row[alike], prepend=-1))
            series = max(1, _CHUNK_VALUES // (16 * max(24, longest + steps)))
            yield from np.split(alike, starts[series::series])

    def _moments(
        self, lanes: np.ndarray, steps: int, hardware: Hardware
    ) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
        """`(lanes, steps)` means and variances, and the quantiles of the lanes simulated."""
        models, gap = take_lanes(self.models, lanes), self.gap[self.row[lanes]]
        ahead = gap[:, None] + np.arange(steps)
        both = batch.exact_moments(models, int(gap.max()) + steps, hardware)
        means, variances = (np.take_along_axis(part.T, ahead, axis=1) for part in both)
        inexact, quantiles = np.flatnonzero(~has_exact_moments(models.form)), {}
        if len(inexact):
            if gap.max() + steps > _MOST_SIMULATED:
                raise ValueError(
                    "this model's intervals are simulated, so it forecasts at most "
                    f"{_MOST_SIMULATED:,} steps past the last value, not {gap.max() + steps:,}"
                )
            # Every series meets the same draws, so none depends on its place in the panel.
            shocks = np.asarray(_shocks(jax.random.key(0), int(gap.max()) + steps, hardware.dtype))
            ranks = np.rint(special.ndtr(SCORES) * (shocks.shape[1] - 1)).astype(int)
        for i in inexact.tolist():
            copies = take_lanes(models, np.full(shocks.shape[1], i))
            values = batch.future_paths(copies, shocks, self.classical, hardware)[ahead[i]]
            quantiles[i] = np.sort(values, axis=1)[:, ranks]
            # A path whose level passes near zero can explode, and would swamp the others.
            low, middle, high = quantiles[i][:, np.abs(SCORES - [[-1], [0], [1]]).argmin(axis=1)].T
            reach = _FENCE * (high - low) / 2
            values = np.fmax(np.fmin(values.T, middle + reach), middle - reach)
            means[i], variances[i] = values.mean(axis=0), values.var(axis=0)
        return means, variances, quantiles

    def _effect(self, lanes: np.ndarray, horizon: Horizon) -> np.ndarray:
        """The regressors' part of each lane's future values, at unit size."""
        row, effect = self.row[lanes], np.zeros((len(lanes), 1))
        for (name, centre), coefficients in zip(
            self.centres.items(), self.coefficients, strict=True
        ):
            column = horizon.regressors[name][row] - centre[row, None]
            effect = effect + coefficients[lanes, None] * column
        return effect


_shocks = jax.jit(antithetic, static_argnums=(1, 2))


def _rows(state: State) -> np.ndarray:
    return np.vstack(jax.tree.leaves(state))


def _state(rows: np.ndarray) -> State:
    return State(rows[0], rows[1], rows[2:] if len(rows) > 2 else None)


def _gap_sizes(gaps: np.ndarray) -> np.ndarray:
    return np.where(gaps > 0, batch.rounded_up(gaps, 8, 8), 0)


def _places(panel: Panel, row: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Which entries of a `(lanes, size)` block are rows of the panel, and where those are."""
    inside = np.arange(size) < panel.lengths[row, None]
    return inside, (panel.offsets[row, None] + np.arange(size))[inside]
