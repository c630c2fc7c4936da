"""What fitting ETS to a panel leaves: weighted recursions, and every candidate's figures."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from etsjax._batch.panel import Panel, SeriesError
from etsjax._engine.screening import Watch, surprises
from etsjax._methods.base import Details, scale_draws
from etsjax._methods.distributions import Distribution, Student
from etsjax._methods.ets.extrapolation import Extrapolation
from etsjax._methods.protocol import Columns, Horizon, Trace
from etsjax._methods.recursions import Recursions
from etsjax._methods.stored import stored
from etsjax.core._model.bounds import parameters_of
from etsjax.core._model.errors import criteria, residual_dof
from etsjax.core._model.types import Smoothing, label

_FEWEST_DOF = 3  # below it, a t distribution has no variance
# A multiplicative error's variance compounds without end, but all in a tail that no interval
# reaches: a lognormal's 97.5% quantile is never more than six of its means above the mean.
_WIDEST = 3.0


@stored("ETSFit")
@dataclass(frozen=True)
class ETSFit:
    status: np.ndarray
    recursions: Recursions
    code: np.ndarray  # (lanes,) each recursion's index in `codes`
    codes: tuple[str, ...]
    estimated: np.ndarray  # (codes,) how many smoothing parameters each estimates
    count: np.ndarray  # (series,) the values that were fitted
    loglik: np.ndarray  # (series, codes) in R's convention; NaN if not fitted
    parameters: np.ndarray  # (series, codes) k; 0 if not tried
    standard_errors: np.ndarray  # (regressors, lanes) at unit size; inf for a constant column
    combined: bool  # then the fit is robust, and the forecast a t distribution
    discounted: np.ndarray  # (2, points) the series and step of each value set aside
    lengths: np.ndarray  # (series,) rows seen
    ordinary: np.ndarray  # (series,) an error up to this, at unit size, is never a spike
    surprised: np.ndarray  # (series,) whether the last value was far from its forecast
    later_count: np.ndarray  # (series,) the values that updates have taken in
    later_squares: np.ndarray  # (lanes,) the sum of their squared innovations
    ranges: np.ndarray  # (2, regressors, series) each column's lowest and highest fitted value

    def summary(self) -> Columns:
        lanes, code = self.recursions, self._best_code
        has = np.array([parameters_of(code) for code in self.codes]).T[:, self.code]
        smoothing = map(lanes.of_leaders, np.where(has, lanes.smoothing, np.nan))
        rows = np.arange(len(code))
        figures = {
            name: np.where(code >= 0, f, np.nan) for name, f in self._criteria(rows, code).items()
        }
        with np.errstate(over="ignore"):
            units = np.where(lanes.models.form.relative_error, 1, lanes.unit[lanes.row] ** 2)
        return {
            "model": self._labels[code],
            **dict(zip(Smoothing._fields, smoothing, strict=True)),
            "sigma2": lanes.of_leaders(lanes.sigma2 * units),
            **figures,
            "weight": lanes.of_leaders(lanes.weight),
        }

    def candidates(self) -> Columns:
        weights = np.zeros(self.loglik.shape)
        weights[self.recursions.row, self.code] = self.recursions.weight
        row, code = np.nonzero(self.parameters)
        columns = {"model": self._labels[code], **self._criteria(row, code)}
        columns = {"row": row, **columns, "weight": weights[row, code]}
        order = np.lexsort((columns["aicc"], -columns["weight"], row))
        return {name: column[order] for name, column in columns.items()}

    def best(self) -> "ETSFit":
        best = np.arange(len(self.codes)) == self._best_code[:, None]
        return replace(self._keep(self.recursions.leaders), parameters=self.parameters * best)

    def details(self, row: int) -> Details:
        lanes = self.recursions
        lane = int(np.searchsorted(lanes.row, row))
        code, state, unit = self.codes[self.code[lane]], lanes.initial_state(lane), lanes.unit[row]
        has, values = parameters_of(code), lanes.smoothing[:, lane]
        initial = {"level": state.level} | ({"slope": state.slope} if has.beta else {})
        if has.gamma:
            initial |= {f"season[{-i}]": value for i, value in enumerate(state.season[::-1])}
        estimates = zip(
            lanes.centres, lanes.coefficients[:, lane], self.standard_errors[:, lane], strict=True
        )
        figures = {
            name: f[0] for name, f in self._criteria(np.array([row]), self.code[[lane]]).items()
        }
        variance = lanes.sigma2[lane] * (1 if code[0] == "M" else unit**2)
        return {
            "Smoothing parameters": {
                name: value
                for name, used, value in zip(Smoothing._fields, has, values, strict=True)
                if used
            },
            "Initial states": initial,
            "Coefficients": {name: (b * unit, error * unit) for name, b, error in estimates},
            "Fit": {"sigma2": variance, **figures},
            "Set aside": {"values": n} if (n := np.sum(self.discounted[0] == row)) else {},
        }

    def smoothing_parameters(self) -> np.ndarray:
        return self.recursions.of_leaders(self.estimated[self.code], 0)

    def trace(self, history: Panel) -> Trace:
        points = self._discounted_in(history)
        fitted, innovations = self.recursions.one_step(self._bounded(history).without(points))
        discounted = np.zeros(len(fitted), bool)
        discounted[points] = True
        return Trace(fitted, innovations, {"discounted": discounted})

    def components(self, history: Panel) -> Columns:
        history = self._bounded(history).without(self._discounted_in(history))
        columns = self.recursions.components(history)
        seasonal = np.array([code[-1] != "N" for code in self.codes] + [False])[self._best_code]
        columns["season"][~seasonal[history.rows]] = np.nan
        return columns

    def advance(self, new: Panel) -> "ETSFit":
        new, fit = self._screened(self._bounded(new)) if self.combined else (new, self)
        fit = fit._able_to_take(new)
        recursions, squares = fit.recursions.advance_and_score(new)
        return replace(
            fit,
            recursions=recursions,
            lengths=fit.lengths + new.lengths,
            later_count=fit.later_count + new.counts,
            later_squares=fit.later_squares + squares,
        )

    def forecast(self, horizon: Horizon) -> Distribution:
        if not self.combined:
            return self.recursions.distribution(horizon)
        horizon, doubts = self._extrapolation.ahead(horizon)
        student = self._current.distribution(horizon, self._dof, _WIDEST)
        assert isinstance(student, Student)  # every candidate has exact moments
        return replace(student, scale=reduce(np.hypot, doubts, student.scale))

    def simulate(
        self, horizon: Horizon, shocks: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if not self.combined:
            return self.recursions.paths(horizon, shocks, rng)
        # Scaling the shocks themselves would compound in a multiplicative model.
        factors, mean = scale_draws(self._dof, len(shocks), rng), self.forecast(horizon).mean
        horizon, doubts = self._extrapolation.ahead(horizon)
        errors = sum(doubt * rng.standard_normal(factors.shape) for doubt in doubts)
        return mean + factors * (self._current.paths(horizon, shocks, rng) + errors - mean)

    @property
    def _current(self) -> Recursions:
        """With variances that take in the errors since the fit, so that a stale one shows it."""
        lanes = self.recursions
        if not self.later_count.any():
            return lanes
        later = self.later_count[lanes.row]
        gained = (self.later_squares - later * lanes.sigma2) / (self._residual_dof + later)
        return replace(lanes, sigma2=lanes.sigma2 + gained)

    @property
    def _residual_dof(self) -> np.ndarray:
        row = self.recursions.row
        return residual_dof(self.count[row], self.parameters[row, self.code])

    @property
    def _extrapolation(self) -> Extrapolation:
        return Extrapolation.of(self.recursions, self.standard_errors, self.ranges)

    def _bounded(self, panel: Panel) -> Panel:
        return self._extrapolation.bounded(panel) if self.combined else panel

    @property
    def _best_code(self) -> np.ndarray:
        return self.recursions.of_leaders(self.code, -1)

    @property
    def _labels(self) -> np.ndarray:
        """By code, and last that of a series that was not fitted."""
        labels = [label(code) for code in self.codes]
        return np.array([*labels, labels[0] if len(labels) == 1 else "ETS"], dtype=object)

    @property
    def _dof(self) -> np.ndarray:
        lanes = self.recursions
        dof = np.bincount(lanes.row, lanes.weight * self._residual_dof, len(self.count))
        return np.rint(dof).clip(_FEWEST_DOF)

    def _criteria(self, row: np.ndarray, code: np.ndarray) -> Columns:
        loglik = self.loglik[row, code]
        return {
            "loglik": loglik,
            **criteria(-2 * loglik, self.count[row], self.parameters[row, code]),
        }

    def _discounted_in(self, history: Panel) -> np.ndarray:
        return history.offsets[self.discounted[0]] + self.discounted[1]

    def _keep(self, lanes: np.ndarray) -> "ETSFit":
        by_lane = "code", "standard_errors", "later_squares"
        kept = {name: getattr(self, name)[..., lanes] for name in by_lane}
        return replace(self, recursions=self.recursions.keep(lanes), **kept)

    def _screened(self, new: Panel) -> tuple[Panel, "ETSFit"]:
        """Set aside each new value that is far from its forecast, unless the one before was too."""
        leaders = self.recursions.leaders
        best = self._current.keep(leaders)
        panel, _ = best.resumed(new)
        dof = self._residual_dof[leaders] + self.later_count[best.row]
        watch = Watch(best.sigma2, 1.0 * dof, self.ordinary[best.row], self.surprised[best.row])
        surprised = self.surprised.copy()
        far, surprised[best.row] = surprises(panel, best.row, best.models, watch)
        row = panel.rows[far]
        step = panel.positions[far] - best.gap[row]
        discounted = np.hstack([self.discounted, np.stack([row, self.lengths[row] + step])])
        fit = replace(self, discounted=discounted, surprised=surprised)
        return new.without(new.offsets[row] + step), fit

    def _able_to_take(self, new: Panel) -> "ETSFit":
        """A value at or below zero ends a series' multiplicative candidates, or is refused."""
        lanes, lowest = self.recursions, new.extremes[0]
        multiplicative = np.array(["M" in code for code in self.codes])[self.code]
        able = ~(multiplicative & (lowest[lanes.row] <= 0))
        if rows := np.setdiff1d(lanes.row[~able], lanes.row[able]).tolist():
            causes = {
                row: f"{label} is multiplicative and needs positive values, but the new data has "
                f"{lowest[row]:g}; fit again"
                for row, label in zip(rows, self._labels[self._best_code[rows]], strict=True)
            }
            raise SeriesError.of(causes)
        return self if able.all() else self._keep(np.flatnonzero(able))
