"""What fitting Holt-Winters leaves: a recursion for each series, and the size of its errors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from etsjax._engine.hardware import Hardware
from etsjax._engine.runaway import overshoot
from etsjax._methods.base import Details, SingleModel
from etsjax._methods.distributions import Distribution, Student
from etsjax._methods.holt_winters.skew import Skewed, compounded_skewness
from etsjax._methods.protocol import Columns, Horizon, Trace
from etsjax._methods.recursions import Recursions
from etsjax._methods.stored import stored
from etsjax._panel import Panel, SeriesError
from etsjax._runtime import Runtime
from etsjax.core._bounds import Bounds, parameters_of
from etsjax.core._model import Smoothing

NAMES = ("alpha", "beta_star", "gamma_star", "phi")
_HOPELESS = 10.0  # a forecast that overshoots by more than this is refused


def not_positive(value: float) -> str:
    return f"has the value {value:g}, but a multiplicative season needs values > 0"


@stored("HoltWintersFit")
@dataclass(frozen=True)
class HoltWintersFit(SingleModel):
    code: str  # of the ETS model with the same parts
    recursions: Recursions
    starred: np.ndarray  # (2, series) beta* and gamma*
    estimated: int  # smoothing parameters
    window: int  # the first values that the start was taken from; 0 if it was not
    sse: np.ndarray  # (series,)
    sigma: np.ndarray  # (series,) relative for a multiplicative season; NaN without two errors

    @classmethod
    def of(
        cls,
        code: str,
        status: np.ndarray,
        lanes: Recursions,
        bounds: Bounds,
        free: int,
        window: int,
    ) -> Self:
        """The fit before its errors are measured."""
        alpha, beta, gamma, _ = map(lanes.of_leaders, lanes.smoothing)
        shares = np.stack([alpha, 1 - alpha])
        # Where alpha is 0 or 1, one of them has no effect, and shows its lower bound.
        starred = np.stack([beta, gamma]) / np.where(shares == 0, 1, shares)
        starred = starred.clip(*(np.array(side[1:3])[:, None] for side in bounds))
        unknown = np.full(len(status), np.nan)
        return cls(status, code, lanes, starred, free, window, unknown, unknown)

    def measured(self, history: Panel, unknowns: np.ndarray) -> Self:
        """With the size of the one-step errors, and without the series whose smoothing fails.

        A multiplicative season's errors are relative, so that its variance has a closed form.
        """
        lanes, unit = self.recursions, self.recursions.unit
        with np.errstate(over="ignore", invalid="ignore"):
            fitted, errors = (part / unit[history.rows] for part in lanes.one_step(history))
            count = history.with_values(errors).counts
            squares = np.where(count > 0, history.mean(errors**2), 0)
            if self._multiplicative:  # a ratio of sums, which a forecast near zero cannot upset
                spread = squares / history.mean(np.where(np.isnan(errors), np.nan, fitted) ** 2)
            else:
                spread = history.mean((errors - history.mean(errors)[history.rows]) ** 2)
            dof = count - unknowns.clip(1)
            variance = spread * count / np.where(dof > 0, dof, np.nan)
            sse = squares * count * unit**2
        form = lanes.models.form._replace(relative_error=lanes.models.form.relative_season)
        lanes = replace(lanes, form=np.stack(form), sigma2=np.nan_to_num(variance)[lanes.row])
        sound = np.isfinite(lanes.final).all(axis=0) & np.isfinite(squares)[lanes.row]
        if self._multiplicative:
            panel, hardware = lanes.at_unit_size(history), Hardware.of(Runtime())
            sound &= overshoot(panel, lanes.row, lanes.models, hardware) <= _HOPELESS
        remedy = "use an additive season" if self._multiplicative else "use smaller parameters"
        failed = ~lanes.of_leaders(sound, False)
        status = self.status.copy()
        status[self.ok & failed] = f"has forecasts that run away under {self._label}; {remedy}"
        sigma = np.sqrt(variance) * (1 if self._multiplicative else unit)
        return replace(
            self,
            status=status,
            recursions=lanes.keep(np.flatnonzero(sound)),
            starred=np.where(failed, np.nan, self.starred),
            sse=np.where(failed, np.nan, sse),
            sigma=np.where(failed, np.nan, sigma),
        )

    def summary(self) -> Columns:
        has, lanes = parameters_of(self.code), self.recursions
        values = [*map(lanes.of_leaders, lanes.smoothing), *self.starred]
        parameters = zip([*Smoothing._fields, *NAMES[1:3]], [*has, *has[1:3]], values, strict=True)
        with np.errstate(over="ignore"):
            errors = {"sigma2": self.sigma**2, "sse": self.sse}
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
        if self._multiplicative:
            for row in np.flatnonzero(self.ok & (new.extremes[0] <= 0))[:1].tolist():
                raise SeriesError(row, not_positive(new.extremes[0][row]))
        return replace(self, recursions=self.recursions.advance(new))

    def forecast(self, horizon: Horizon) -> Distribution:
        lanes = self.recursions
        found = lanes.distribution(horizon)
        assert isinstance(found, Student)  # `measured` leaves only forms with exact moments
        scale = np.where(np.isnan(self.sigma)[:, None], np.nan, found.scale)
        if not self._multiplicative:
            return Student(found.mean, scale)
        # The mean of ETS has a term beyond the point forecast, which the classical update cancels.
        mean = replace(lanes, sigma2=np.zeros_like(lanes.sigma2)).distribution(horizon).mean
        return Skewed(mean, scale, compounded_skewness(lanes, mean, scale))

    def simulate(
        self, horizon: Horizon, shocks: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        paths = self.recursions.paths(horizon, shocks, rng)
        paths[:, np.isnan(self.sigma)] = np.nan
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
