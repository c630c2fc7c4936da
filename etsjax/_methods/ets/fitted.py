"""What fitting ETS to a panel leaves: weighted recursions, and every candidate's figures."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from etsjax._batch.panel import Panel, SeriesError
from etsjax._methods.base import Details
from etsjax._methods.distributions import Distribution
from etsjax._methods.ets.watch import Watch
from etsjax._methods.protocol import Columns, Horizon, Trace
from etsjax._methods.state_space import StateSpace, unfitted
from etsjax.core._combine.ensemble import with_later_errors
from etsjax.core._combine.predict import Kind
from etsjax.core._combine.weights import all_converged
from etsjax.core._model.errors import criteria
from etsjax.core._model.names import Model, is_seasonal, label, parameters_of
from etsjax.core._model.types import Smoothing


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
    watch: Watch

    @classmethod
    def none(
        cls, model: Model, codes: tuple[str, ...], panel: Panel, status: np.ndarray
    ) -> "ETSFit":
        """A fit in which no series has a model."""
        zero, shape = np.zeros_like(panel.lengths), (len(codes), len(panel))
        ensemble = unfitted(codes, model.period, len(panel), len(panel.regressors))
        space = StateSpace(Kind.of(model), ensemble, panel.units, zero, zero, (*panel.regressors,))
        watch = Watch.after_fit(panel, panel, np.zeros((2, 0), np.int64), len(codes))
        figures = np.full(shape, np.nan), np.zeros(shape, np.int32), None
        return cls(
            status, model, codes, space, np.zeros(len(codes), int), panel.counts, *figures, watch
        )

    def summary(self) -> Columns:
        space = self.space
        has = np.array([parameters_of(code) for code in self.codes]).T[..., None]
        smoothing = np.where(has, space.joined(lambda group: np.stack(group.smoothing)), np.nan)
        relative = np.array([[code[0] == "M"] for code in self.codes])
        with np.errstate(over="ignore"):
            units = np.where(space.of_leaders(relative, True), 1, space.unit**2)
        columns = {
            "model": self._labels[self._best],
            **dict(zip(Smoothing._fields, map(space.of_leaders, smoothing), strict=True)),
            "sigma2": space.of_leaders(space.joined(lambda group: group.sigma2)) * units,
            **_figures(*map(space.of_leaders, (self.loglik, self.count, self.parameters))),
            "weight": space.of_leaders(space.weights),
        }
        if self.converged is not None:
            columns["converged"] = all_converged(space.weights, self.converged) & (self._best >= 0)
        return columns

    def candidates(self) -> Columns:
        code, row = places = np.nonzero(self.parameters)
        figures = _figures(self.loglik[places], self.count[row], self.parameters[places])
        columns = {"row": row, "model": self._labels[code], **figures}
        columns["weight"] = self.space.weights[places]
        if self.converged is not None:
            columns["converged"] = self.converged[places]
        order = np.lexsort((code, columns["aicc"], -columns["weight"], row))
        return {name: column[order] for name, column in columns.items()}

    def best(self) -> "ETSFit":
        best = np.arange(len(self.codes))[:, None] == self._best
        return replace(
            self, space=self.space.with_weights(1.0 * best), parameters=self.parameters * best
        )

    def details(self, row: int) -> Details:
        best, space = int(self._best[row]), self.space
        has, own = parameters_of(self.codes[best]), space.leader_of(row)
        state, coefficients = own.initial, {}
        initial = {"level": state.level} | ({"slope": state.slope} if has.beta else {})
        if has.gamma:
            initial |= {f"season[{-i}]": value for i, value in enumerate(state.season[::-1])}
        if (seen := space.ensemble.regressors) is not None:
            errors = () if seen.errors is None else seen.errors[:, row] * space.unit[row]
            estimates = (
                zip(own.coefficients, errors, strict=True) if len(errors) else own.coefficients
            )
            coefficients = dict(zip(space.columns, estimates, strict=True))
        figures = _figures(self.loglik[best, row], self.count[row], self.parameters[best, row])
        smoothing = zip(Smoothing._fields, has, own.smoothing, strict=True)
        return {
            "Smoothing parameters": {name: value for name, used, value in smoothing if used},
            "Initial states": initial,
            "Coefficients": coefficients,
            "Fit": {"sigma2": own.sigma2, **{name: float(f) for name, f in figures.items()}},
            "Set aside": {"values": n} if (n := np.sum(self.watch.discounted[0] == row)) else {},
        }

    def smoothing_parameters(self) -> np.ndarray:
        return self.space.of_leaders(self.estimated[:, None], 0)

    def trace(self, history: Panel) -> Trace:
        points = self._discounted_in(history)
        fitted, innovations = self.space.one_step(history.without(points))
        discounted = np.zeros(len(fitted), bool)
        discounted[points] = True
        return Trace(fitted, innovations, {"discounted": discounted})

    def components(self, history: Panel) -> Columns:
        columns = self.space.components(history.without(self._discounted_in(history)))
        seasonal = np.array([*map(is_seasonal, self.codes), False])[self._best]
        columns["season"][~seasonal[history.rows]] = np.nan
        return columns

    def advance(self, new: Panel) -> "ETSFit":
        watch = self.watch
        if self.model.combined:
            new, watch = watch.screened(self.current, new)
        space, total, able = self.space.advance(new)
        if rows := np.flatnonzero(~able & (self._best >= 0)).tolist():
            raise SeriesError.of(
                {
                    row: not_for(self.codes[self._best[row]], new.extremes[0][row], True)
                    for row in rows
                }
            )
        watch = replace(
            watch,
            lengths=watch.lengths + new.lengths,
            later_count=watch.later_count + new.counts,
            later_squares=watch.later_squares + total.squares,
        )
        return replace(self, space=space, watch=watch)

    def forecast(self, horizon: Horizon) -> Distribution:
        return self.current.distribution(horizon)

    def simulate(
        self, horizon: Horizon, shocks: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return self.current.paths(horizon, shocks, rng)

    @cached_property
    def current(self) -> StateSpace:
        """What forecasts are made from. The combination's variances follow the later errors."""
        later = self.watch.later_count, self.watch.later_squares
        if not (self.model.combined and later[0].any()):
            return self.space
        return replace(self.space, ensemble=with_later_errors(self.space.ensemble, *later))

    @cached_property
    def _best(self) -> np.ndarray:
        return self.space.of_leaders(np.arange(len(self.codes))[:, None], -1)

    @property
    def _labels(self) -> np.ndarray:
        """By code, and last that of a series that was not fitted."""
        labels = [label(code) for code in self.codes]
        return np.array([*labels, labels[0] if len(labels) == 1 else "ETS"], dtype=object)

    def _discounted_in(self, history: Panel) -> np.ndarray:
        row, step = self.watch.discounted
        return history.offsets[row] + step


def not_for(code: str, lowest: float, update: bool = False) -> str:
    where, remedy = ("new data", "fit again") if update else ("series", "use an additive model")
    return (
        f"{label(code)} is multiplicative and needs positive values, but the {where} has "
        f"{lowest:g}; {remedy}"
    )


def _figures(loglik: np.ndarray, count: np.ndarray, k: np.ndarray) -> Columns:
    return {"loglik": loglik, **criteria(-2 * loglik, np.asarray(count), k)}
