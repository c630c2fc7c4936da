"""What fitting Holt-Winters leaves: a recursion for each series, and the size of its errors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from etsjax._batch.panel import Panel, SeriesError
from etsjax._methods.base import Details, SingleModel
from etsjax._methods.distributions import Distribution, Student
from etsjax._methods.holt_winters.skew import Skewed, compounded_skewness
from etsjax._methods.protocol import Columns, Horizon, Trace
from etsjax._methods.recursions import Recursions
from etsjax._methods.stored import stored
from etsjax._statistics.decomposition import not_positive
from etsjax.core._model.bounds import parameters_of
from etsjax.core._model.types import Smoothing

NAMES = ("alpha", "beta_star", "gamma_star", "phi")


@stored("HoltWintersFit")
@dataclass(frozen=True)
class HoltWintersFit(SingleModel):
    code: str  # of the ETS model with the same parts
    recursions: Recursions
    beta_star: np.ndarray  # (series,)
    gamma_star: np.ndarray  # (series,)
    estimated: int  # smoothing parameters
    window: int  # the first values that the start was taken from; 0 if it was not
    squares: np.ndarray  # (series,) the sum of squared errors, at unit size
    has_variance: np.ndarray  # (series,) whether there were errors enough to measure it

    def summary(self) -> Columns:
        has, lanes = parameters_of(self.code), self.recursions
        values = [*map(lanes.of_leaders, lanes.smoothing), self.beta_star, self.gamma_star]
        parameters = zip([*Smoothing._fields, *NAMES[1:3]], [*has, *has[1:3]], values, strict=True)
        sigma2 = np.where(self.has_variance, lanes.of_leaders(lanes.sigma2), np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            area = lanes.unit**2
            errors = {
                "sigma2": sigma2 * (1 if self._multiplicative else area),
                "sse": self.squares * area,
            }
        return {**self.named(self._label), **{k: v for k, used, v in parameters if used}, **errors}

    def details(self, row: int) -> Details:
        summary, has = self.summary(), parameters_of(self.code)
        state = self.recursions.initial_state(int(np.searchsorted(self.recursions.row, row)))
        initial = {"level": state.level} | ({"slope": state.slope} if has.beta else {})
        if has.gamma:
            initial |= {f"season{i}": value for i, value in enumerate(state.season, start=1)}
        return {
            "Smoothing parameters": {name: summary[name][row] for name in NAMES if name in summary},
            "Initial states": initial,
            "Fit": {name: summary[name][row] for name in ("sigma2", "sse")},
        }

    def smoothing_parameters(self) -> np.ndarray:
        return self.estimated * self.ok

    def trace(self, history: Panel) -> Trace:
        extra = {"weight": self._weights(history)} if self.code == "ANN" else {}
        return Trace(*self.recursions.one_step(history), extra)

    def components(self, history: Panel) -> Columns:
        columns, has = self.recursions.components(history), parameters_of(self.code)
        names = ["level"] + ["slope"] * has.beta + ["season"] * has.gamma + ["remainder"]
        return {name: columns[name] for name in names}

    def advance(self, new: Panel) -> Self:
        lowest = new.extremes[0]
        if self._multiplicative and (rows := np.flatnonzero(self.ok & (lowest <= 0)).tolist()):
            raise SeriesError.of({row: not_positive(lowest[row]) for row in rows})
        return replace(self, recursions=self.recursions.advance(new))

    def forecast(self, horizon: Horizon) -> Distribution:
        lanes = self.recursions
        found = lanes.distribution(horizon)
        assert isinstance(found, Student)  # every form here has exact moments
        scale = np.where(self.has_variance[:, None], found.scale, np.nan)
        if not self._multiplicative:
            return Student(found.mean, scale)
        # The mean of ETS has a term beyond the point forecast, which the classical update cancels.
        mean = replace(lanes, sigma2=np.zeros_like(lanes.sigma2)).distribution(horizon).mean
        return Skewed(mean, scale, compounded_skewness(lanes, mean, scale))

    def simulate(
        self, horizon: Horizon, shocks: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        paths = self.recursions.paths(horizon, shocks, rng)
        paths[:, ~self.has_variance] = np.nan
        return paths

    @property
    def _multiplicative(self) -> bool:
        return self.code[-1] == "M"

    @property
    def _label(self) -> str:
        return f"HoltWinters({self.code[1:-1]},{self.code[-1]})"

    def _weights(self, history: Panel) -> np.ndarray:
        """Each row's share of simple smoothing's forecast, including its share of the start."""
        lanes, rows, seen = self.recursions, history.rows, ~np.isnan(history.values)
        alpha, counts = lanes.of_leaders(lanes.smoothing[0])[rows], history.counts
        rank = np.cumsum(seen) - (np.cumsum(counts) - counts)[rows]
        weights = alpha * (1 - alpha) ** (counts[rows] - rank) * (rank > min(self.window, 1))
        if self.window:
            weights += (
                (rank <= self.window) / self.window * (1 - alpha) ** (counts[rows] - 1).clip(0)
            )
        return weights * seen
