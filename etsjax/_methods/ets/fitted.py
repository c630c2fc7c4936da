"""What fitting ETS to a panel leaves: weighted recursions, and every candidate's figures."""

from dataclasses import dataclass, replace

import numpy as np

from etsjax._engine.inference import surprises
from etsjax._methods.base import Details, scale_draws
from etsjax._methods.distributions import Distribution
from etsjax._methods.ets import spikes
from etsjax._methods.ets.preparation import without
from etsjax._methods.protocol import Columns, Horizon, Trace
from etsjax._methods.recursions import Recursions
from etsjax._methods.stored import stored
from etsjax._panel import Panel, SeriesError
from etsjax.core._bounds import parameters_of
from etsjax.core._likelihood import criteria, residual_dof
from etsjax.core._model import Smoothing, label

_FEWEST_DOF = 3  # below it, a t distribution has no variance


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
        fitted, innovations = self.recursions.one_step(without(history, points))
        discounted = np.zeros(len(fitted), bool)
        discounted[points] = True
        return Trace(fitted, innovations, {"discounted": discounted})

    def components(self, history: Panel) -> Columns:
        columns = self.recursions.components(without(history, self._discounted_in(history)))
        seasonal = np.array([code[-1] != "N" for code in self.codes] + [False])[self._best_code]
        columns["season"][~seasonal[history.rows]] = np.nan
        return columns

    def advance(self, new: Panel) -> "ETSFit":
        fit = self
        if self.combined:
            new, fit = self._screened(new)
        fit = fit._able_to_take(new)
        return replace(
            fit, recursions=fit.recursions.advance(new), lengths=fit.lengths + new.lengths
        )

    def forecast(self, horizon: Horizon) -> Distribution:
        return self.recursions.distribution(horizon, self._dof if self.combined else np.inf)

    def simulate(
        self, horizon: Horizon, shocks: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if self.combined:
            shocks = shocks * scale_draws(self._dof, len(shocks), rng)
        return self.recursions.paths(horizon, shocks, rng)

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
        dof = residual_dof(self.count[lanes.row], self.parameters[lanes.row, self.code])
        return np.rint(np.bincount(lanes.row, lanes.weight * dof, len(self.count))).clip(
            _FEWEST_DOF
        )

    def _criteria(self, row: np.ndarray, code: np.ndarray) -> Columns:
        loglik = self.loglik[row, code]
        return {
            "loglik": loglik,
            **criteria(-2 * loglik, self.count[row], self.parameters[row, code]),
        }

    def _discounted_in(self, history: Panel) -> np.ndarray:
        return history.offsets[self.discounted[0]] + self.discounted[1]

    def _keep(self, lanes: np.ndarray) -> "ETSFit":
        kept = {"code": self.code[lanes], "standard_errors": self.standard_errors[:, lanes]}
        return replace(self, recursions=self.recursions.keep(lanes), **kept)

    def _screened(self, new: Panel) -> tuple[Panel, "ETSFit"]:
        """Set aside each new value that is far from its forecast, unless the one before was too."""
        best = self.recursions.keep(self.recursions.leaders)
        panel, _ = best.resumed(new)
        limits = spikes.SURPRISE * np.sqrt(best.sigma2), self.ordinary[best.row]
        far, surprised = surprises(panel, best.row, best.models, limits, self.surprised)
        row = panel.rows[far]
        step = panel.positions[far] - best.gap[row]
        discounted = np.hstack([self.discounted, np.stack([row, self.lengths[row] + step])])
        fit = replace(self, discounted=discounted, surprised=surprised)
        return without(new, new.offsets[row] + step), fit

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
