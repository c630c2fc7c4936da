"""What fitting ETS to a panel leaves: weighted recursions, and every candidate's figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from etsjax._batch.blocks import map_blocks
from etsjax._batch.panel import Panel, SeriesError
from etsjax._batch.programs import Target
from etsjax._methods.base import Details, coefficient_table, statuses
from etsjax._methods.distributions import Distribution
from etsjax._methods.ets.causes import not_counts, not_for
from etsjax._methods.ets.watch import Watch
from etsjax._methods.host import for_core
from etsjax._methods.protocol import OK, Columns, Horizon, Trace
from etsjax._methods.state_space import StateSpace, unfitted
from etsjax._methods.streams import Streams
from etsjax.core._calendar.leads import grid_of
from etsjax.core._combine.alarm import calls_for_refit
from etsjax.core._combine.ensemble import Kind, with_later_errors
from etsjax.core._combine.rates import Rates, expected_ahead, mean_smoothing
from etsjax.core._combine.weights import all_converged
from etsjax.core._model.arrays import PerSeries, present
from etsjax.core._model.errors import criteria
from etsjax.core._model.names import Model, is_seasonal, label, parameters_of
from etsjax.core._model.types import COUNTS, STUDENT, Group, Smoothing

_COUNT_MODEL = "Count model (negative binomial)"


@dataclass(frozen=True)
class ETSFit:
    status: np.ndarray
    model: Model
    codes: tuple[str, ...]  # the candidates, in the order of `space`
    space: StateSpace
    estimated: np.ndarray  # (codes,) how many smoothing parameters each estimates
    count: np.ndarray  # (series,) the values that were fitted
    loglik: np.ndarray  # (codes, series) in R's convention; NaN if not fitted
    parameters: np.ndarray  # (codes, series) k; 0 if not tried
    converged: np.ndarray | None  # (codes, series); None where the search is not known
    watch: Watch | None  # of the combination
    holidays: tuple[str, ...] = ()  # their names

    @classmethod
    def none(
        cls, model: Model, codes: tuple[str, ...], panel: Panel, status: np.ndarray
    ) -> "ETSFit":
        """A fit in which no series has a model."""
        zero, shape = np.zeros_like(panel.lengths), (len(codes), len(panel))
        ensemble = unfitted(model, codes, len(panel), len(panel.regressors))
        space = StateSpace(Kind.of(model), ensemble, panel.units, zero, zero, (*panel.regressors,))
        watch = (
            Watch.after_fit(panel, np.zeros((2, 0), np.int64), len(codes))
            if model.combined
            else None
        )
        figures = np.full(shape, np.nan), np.zeros(shape, np.int32), None
        return cls(
            status, model, codes, space, np.zeros(len(codes), int), panel.counts, *figures, watch
        )

    def summary(self) -> Columns:
        space = self.space
        has = np.array([parameters_of(code) for code in self.codes]).T[..., None]
        smoothing = np.where(has, space.joined(lambda group: np.stack(group.smoothing)), np.nan)
        relative = np.array(
            [[code[0] != "A" or self.model.family == COUNTS] for code in self.codes]
        )
        with np.errstate(over="ignore"):
            units = np.where(space.of_leaders(relative, True), 1, space.unit**2)
        columns = {
            "model": self._labels[self._best],
            **dict(zip(Smoothing._fields, map(space.of_leaders, smoothing), strict=True)),
            "sigma2": space.of_leaders(space.joined(lambda group: group.sigma2)) * units,
            **_figures(*map(space.of_leaders, (self.loglik, self.count, self.parameters))),
            "weight": space.of_leaders(space.weights),
        }
        columns |= {name: space.of_leaders(gamma) for name, gamma in self._gammas.items()}
        if (grid := space.ensemble.grid) is not None:
            logs = np.asarray(space.ensemble.groups[0].form.logarithmic)[0] & (self._best >= 0)
            columns["model"] = columns["model"] + np.where(logs, " of log y", "").astype(object)
            columns["sigma2"] = np.where(
                logs, space.of_leaders(space.ensemble.groups[0].sigma2), columns["sigma2"]
            )
            used, year = np.array(grid.strengths) > 0, present(space.ensemble.demand).rates.year
            if year is not None:  # the rate has its own
                used[-1] = used[-1] & ~space.counts | (np.asarray(year) != 1).any(axis=0)
            columns["seasons"] = _seasons_used(self.model, space.season_names, used)
        if self.model.family == STUDENT:
            columns["dof"] = space.of_leaders(space.joined(lambda group: group.tail))
        if self.model.combined:
            alpha, phi, rate, dispersion = self._rates
            own: dict[str, str | float | np.ndarray] = {
                "model": _COUNT_MODEL,
                "alpha": alpha,
                "phi": phi,
                "sigma2": dispersion,
                "weight": 1.0,
            }
            columns |= {
                name: np.where(space.counts, value, columns[name]) for name, value in own.items()
            }
            columns["chance_of_sale"] = np.where(
                self.status == OK, _chance(space.counts, rate, dispersion), np.nan
            )
        if self.converged is not None:
            converged = all_converged(for_core(space.weights), for_core(self.converged))
            columns["converged"] = np.asarray(converged) & (self.status == OK)
        return columns

    def candidates(self) -> Columns:
        code, row = places = np.nonzero(self.parameters | (self.space.weights > 0))
        figures = _figures(self.loglik[places], self.count[row], self.parameters[places])
        columns = {"row": row, "model": self._labels[code], **figures}
        columns["weight"] = self.space.weights[places]
        if self.converged is not None:
            columns["converged"] = self.converged[places]
        if len(counts := np.flatnonzero(self.space.counts)):
            own = {"row": counts, "model": _COUNT_MODEL, "weight": 1.0, "converged": True}
            columns = {
                name: np.append(column, np.full(len(counts), own.get(name, np.nan), column.dtype))
                for name, column in columns.items()
            }
        order = np.lexsort((columns["aicc"], -columns["weight"], columns["row"]))
        return {name: column[order] for name, column in columns.items()}

    def coefficients(self) -> Columns:
        space, (_, seen, demand, grid) = self.space, self.space.ensemble
        logs = space.of_leaders(
            space.joined(lambda g: g.form.logarithmic & (g.weight == g.weight)), False
        )
        terms, unit, parts = (
            list(space.columns),
            np.where(logs, 1, space.unit),
            [np.zeros((2, 0, len(logs)))],
        )
        if terms:
            own = space.joined(lambda group: group.coefficients)[: len(terms)]
            own = np.array([*map(space.of_leaders, own)])
            seen, errors = present(seen), np.nan * own
            if seen.errors is not None:
                errors = seen.errors / np.where(logs, present(seen.size), 1)
            parts.append(np.array([own, errors]) * unit)
            if demand is not None:
                counted = np.array([demand.rates.coefficients, demand.rates.errors])[
                    :, : len(terms)
                ]
                parts[-1] = np.where(space.counts, counted, parts[-1])
        if grid is not None and grid.profiles.holidays is not None:
            terms += self.holidays
            # A count's rate takes the calendar's effect as its last regressor.
            share = np.where(space.counts, present(present(demand).rates.coefficients)[-1], unit)
            errors = np.where(share == 0, 0, present(grid.profiles.holiday_errors)) * np.abs(share)
            parts.append(np.array([grid.profiles.holidays * share, errors]))
        estimates, errors = np.where(self.status == OK, np.concatenate(parts, axis=1), np.nan)
        return coefficient_table(terms, estimates.T, errors.T, logs | space.counts)

    def contradicted(self) -> np.ndarray:
        watch = self.watch
        if watch is None:
            return np.zeros(len(self.status), bool)
        return calls_for_refit(watch.alarm, watch.lengths, watch.fitted_rows)

    def best(self) -> "ETSFit":
        best = np.arange(len(self.codes))[:, None] == self._best
        space, grid = self.space.with_weights(1.0 * best), self.space.ensemble.grid
        if grid is not None:
            grid = replace(grid, leads=grid.leads._replace(weights=0 * grid.leads.weights + best))
            space = replace(space, ensemble=space.ensemble._replace(grid=grid))
        return replace(self, space=space, parameters=self.parameters * best)

    def details(self, row: int) -> Details:
        best, space = int(self._best[row]), self.space
        aside = 0 if self.watch is None else np.sum(self.watch.discounted[0] == row)
        set_aside: Details = {"Set aside": {"values": aside} if aside else {}}
        if space.counts[row]:
            return self._count_details(row) | set_aside
        has, own = parameters_of(self.codes[best]), space.leader_of(row)
        state = own.initial
        initial = {"level": state.level} | ({"slope": state.slope} if has.beta else {})
        if has.gamma and not isinstance(state.season, tuple):
            initial |= {
                f"season[{-i}]": value for i, value in enumerate(present(state.season)[::-1])
            }
        coefficients = self._effects(own, row) if space.columns else {}
        figures = _figures(self.loglik[best, row], self.count[row], self.parameters[best, row])
        smoothing = zip(Smoothing._fields, has, own.smoothing, strict=True)
        return {
            "Smoothing parameters": {name: value for name, used, value in smoothing if used}
            | {name: gamma[best, row] for name, gamma in self._gammas.items()},
            "Seasons, by the deviation of their effect": self._strengths(row),
            "Initial states": initial,
            "Coefficients of log y" if own.form.logarithmic else "Coefficients": coefficients,
            "Fit": {
                "sigma2": own.sigma2,
                **({} if own.tail is None else {"dof": own.tail}),
                **{name: float(f) for name, f in figures.items() if f == f},
            },
        } | set_aside

    def _effects(self, own: Group, row: int) -> dict[str, Any]:
        """Each regressor's coefficient, paired with its standard error where that is known."""
        space, seen = self.space, present(self.space.ensemble.regressors)
        estimates = present(own.coefficients)[: len(space.columns)]
        if seen.errors is None:
            return dict(zip(space.columns, estimates, strict=True))
        scale = 1 / present(seen.size)[row] if own.form.logarithmic else space.unit[row]
        pairs = zip(estimates, seen.errors[:, row] * scale, strict=True)
        return dict(zip(space.columns, pairs, strict=True))

    def _count_details(self, row: int) -> Details:
        alpha, phi, rate, dispersion = (float(part[row]) for part in self._rates)
        assert self.space.ensemble.demand is not None
        rates = self.space.ensemble.demand.rates
        effects = (
            () if rates.coefficients is None else rates.coefficients[: len(self.space.columns), row]
        )
        return {
            "Smoothing parameters": {"alpha": alpha, "phi": phi},
            "Coefficients of the log of the mean": dict(
                zip(self.space.columns, effects, strict=True)
            ),
            "Fit": {"rate": rate, "variance over mean": dispersion},
        }

    def smoothing_parameters(self) -> np.ndarray:
        return self.space.of_leaders(self.estimated[:, None], 0)

    def trace(self, history: Panel) -> Trace:
        odd = self._odd_in(history)
        discounted = np.zeros(len(history.values), bool) if odd is None else odd
        return Trace(*self.space.one_step(history, odd), {"discounted": discounted})

    def components(self, history: Panel) -> Columns:
        columns = self.space.components(history, self._odd_in(history))
        seasonal = np.array([*map(is_seasonal, self.codes), self.model.period != 1])[self._best]
        columns["season"][~seasonal[history.rows] & (not self.model.gridded)] = np.nan
        return columns

    def advance(self, new: Panel) -> "ETSFit":
        watch, rows, odd = self.watch, new, None
        if watch is not None:
            watch, rows, odd = watch.judged(new, self.space, self.model)
        again, follows_data = rows.lengths - new.lengths, self.model.nonnegative is None
        space, found = self.space.advance(
            rows, odd, again, follows_data, alarm=None if watch is None else watch.alarm
        )
        causes = statuses(
            not_counts(self.model, new),
            (
                ~np.asarray(found.able),
                lambda row: not_for(self.codes[self._best[row]], new.extremes[0][row], True),
            ),
        )
        if refused := np.flatnonzero((causes != OK) & (self.status == OK)).tolist():
            raise SeriesError.of({row: causes[row] for row in refused})
        if watch is not None:
            squares = watch.later_squares + found.total.squares
            watch = replace(
                watch,
                later_count=watch.later_count + found.taken,
                later_squares=squares,
                alarm=np.asarray(found.alarm),
            )
        return replace(self, space=space, watch=watch)

    def forecast(self, horizon: Horizon) -> Distribution:
        return self.current.distribution(horizon)

    def simulate(self, horizon: Horizon, shocks: np.ndarray, streams: Streams) -> np.ndarray:
        return self.current.paths(horizon, shocks, streams)

    @cached_property
    def current(self) -> StateSpace:
        """What forecasts are made from. The combination's variances follow the later errors."""
        if self.watch is None or not self.watch.later_count.any():
            return self.space
        later = for_core(self.watch.later_count), for_core(self.watch.later_squares)
        return replace(self.space, ensemble=with_later_errors(self.space.ensemble, *later))

    @property
    def _gammas(self) -> Columns:
        """(candidates, series) for each of several seasons."""
        group = self.space.ensemble.groups[0]
        pairs = zip(
            group.form.periods or (), () if group.gammas is None else group.gammas, strict=True
        )
        return {f"gamma_{period:g}": gamma for period, gamma in pairs}

    def _odd_in(self, history: Panel) -> np.ndarray | None:
        return None if self.watch is None else self.watch.marked(history)

    def _strengths(self, row: int) -> dict[str, Any]:
        grid = self.space.ensemble.grid
        return (
            {}
            if grid is None
            else dict(zip(self.space.season_names, np.sqrt(grid.strengths[:, row]), strict=True))
        )

    @cached_property
    def _rates(self) -> tuple[np.ndarray, ...]:
        """The combination's smoothed rate: its α, φ, level and dispersion."""
        assert self.space.ensemble.demand is not None
        rates = self.space.ensemble.demand.rates
        return map_blocks(_describe, (), (rates,), sizes=np.ones(len(self.status), np.int8))

    @cached_property
    def _best(self) -> np.ndarray:
        return self.space.of_leaders(np.arange(len(self.codes))[:, None], -1)

    @property
    def _labels(self) -> np.ndarray:
        """By code, and last that of a series that was not fitted."""
        labels = [label(code) for code in self.codes]
        return np.array([*labels, labels[0] if len(labels) == 1 else "ETS"], dtype=object)


def _describe(target: Target, rates: Rates) -> tuple[PerSeries, ...]:
    mean, variance = expected_ahead(rates, jnp.ones((1, *rates.mean.shape)), 1)
    return *mean_smoothing(rates), mean[0], jnp.maximum(variance[0] / (mean[0] + 1e-12), 1 + 1e-6)


def _seasons_used(model: Model, names: Sequence[str], used: np.ndarray) -> np.ndarray:
    """Such as "day, week, year", for each series."""
    days = {
        round(count / (model.days_per_step or np.inf)): word
        for count, word in ((1, "day"), (7, "week"))
    }
    words = [name.removeprefix("season_") for name in names]
    words = [days.get(int(word), word) if word.isdigit() else word for word in words]
    kinds, which = np.unique(used.T, axis=0, return_inverse=True)
    return np.array(
        [", ".join(np.compress(kind, words)) or "none" for kind in kinds], dtype=object
    )[which.ravel()]


def grid_codes(model: Model) -> tuple[str, ...]:
    """What each of the grid's candidates is called."""
    smoothing, season = grid_of(model)[0], "A" if model.whole_periods else "N"
    trends = np.select([smoothing.beta == 0, smoothing.phi < 1], ["N", "Ad"], "A")
    return tuple(f"A{trend}{season}" for trend in trends.tolist())


def for_panel(model_of: Callable[..., Model], panel: Panel) -> Model:
    """The model with the period that the user gave, or else with the seasons of the dates."""
    given, almanac = (
        (None, None) if panel.dates is None else (panel.dates.period, panel.dates.almanac)
    )
    model = model_of(panel.period if given is None else given)
    if almanac is None or not model.combined or (given == 1 and not almanac.holiday_names):
        return model
    model = model_of(1) if given is None else model
    return model.on(almanac.periods, almanac.days_per_step, bool(almanac.holiday_names))


def holidays_in(model: Model, panel: Panel) -> tuple[str, ...]:
    almanac = None if panel.dates is None else panel.dates.almanac
    return almanac.holiday_names if almanac is not None and model.holidays else ()


def _chance(counts: np.ndarray, rate: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    return np.where(counts, -np.expm1(-rate * np.log(dispersion) / (dispersion - 1)), rate)


def _figures(loglik: np.ndarray, count: np.ndarray, k: np.ndarray) -> Columns:
    return {"loglik": loglik, **criteria(-2 * loglik, np.asarray(count), k)}
