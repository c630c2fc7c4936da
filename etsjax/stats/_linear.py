"""Simple and multiple linear regression."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy

from etsjax._tables import limits
from etsjax.stats._data import read_sample
from etsjax.stats._model import FIRST, Estimated, checked_least_squares

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def linear_regression(x: Any, y: Any) -> "LinearRegression":
    """Least squares of `y` on an intercept and `x`, leaving out rows with a missing value.

    `x` is one column, an array `(rows, columns)`, a dict of columns or a data frame.
    """
    sample = read_sample(x, y)
    return LinearRegression(sample, checked_least_squares(sample))


class LinearRegression(Estimated):
    """The figures are those of R's `lm`; `aic` and `bic` count the variance as a parameter."""

    @property
    def std_error(self) -> np.ndarray:
        return self.sigma * self._estimates.coefficients(0)[1]

    @property
    def t(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit
            return self.estimate / self.std_error

    @property
    def p_value(self) -> np.ndarray:
        return 2 * scipy.special.stdtr(self.df_residual, -np.abs(self.t))

    @property
    def sigma(self) -> float:
        return float(self._estimates.sigma[0])

    @property
    def r2(self) -> float:
        return float(self._estimates.r2[0])

    @property
    def adj_r2(self) -> float:
        return 1 - (1 - self.r2) * (self.n - 1) / self.df_residual

    @property
    def f_statistic(self) -> float:
        explained = np.inf if self.r2 == 1 else self.r2 / (1 - self.r2)
        return explained * self.df_residual / (len(self.terms) - 1)

    @property
    def f_p_value(self) -> float:
        return float(scipy.special.fdtrc(len(self.terms) - 1, self.df_residual, self.f_statistic))

    @property
    def loglik(self) -> float:
        return float(self._estimates.criteria()["loglik"][0])

    @property
    def aic(self) -> float:
        return float(self._estimates.criteria()["aic"][0])

    @property
    def bic(self) -> float:
        return float(self._estimates.criteria()["bic"][0])

    @property
    def fitted(self) -> np.ndarray:
        return self.predict(self._sample.x)

    @property
    def residuals(self) -> np.ndarray:
        return self._sample.y - self.fitted

    def coefficients(self, level: float = 95) -> pd.DataFrame:
        """A row a term: estimate, standard error, t, p value and confidence interval."""
        table, half = self._table("t", "p_value"), self._critical(level) * self.std_error
        return table.assign(lower=self.estimate - half, upper=self.estimate + half)

    def predict(self, x: Any) -> np.ndarray:
        return self._estimates.predict(FIRST, FIRST, self._sample.new_rows(x))

    def confidence_interval(self, x: Any, level: float = 95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper limits for the mean of y at each row of `x`."""
        return self._interval(x, level, noise=0.0)

    def prediction_interval(self, x: Any, level: float = 95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper limits for one new y at each row of `x`."""
        return self._interval(x, level, noise=1.0)

    def plot(self, *, level: float = 95, ax: "Axes | None" = None) -> "Axes":
        """A scatter plot with the fitted line and both intervals. With several predictors, the
        observed values against the fitted ones."""
        from etsjax._plots.diagnostics import scatter

        sample = self._sample
        if len(sample.names) > 1:
            ends = np.array([np.nanmin(self.fitted), np.nanmax(self.fitted)])
            labels = f"fitted {sample.response}", sample.response
            return scatter(ax, (self.fitted, sample.y), (ends, ends), {}, labels)
        x = sample.x[sample.complete, 0]
        grid = np.linspace(x.min(), x.max(), 100)
        bands = {
            f"{level:g}% prediction": self.prediction_interval(grid, level),
            f"{level:g}% confidence": self.confidence_interval(grid, level),
        }
        points, line = (x, sample.y[sample.complete]), (grid, self.predict(grid))
        return scatter(ax, points, line, bands, (sample.names[0], sample.response))

    def _critical(self, level: float) -> float:
        return float(scipy.special.stdtrit(self.df_residual, limits.tails(level)[1]))

    def _interval(self, x: Any, level: float, noise: float) -> tuple[np.ndarray, np.ndarray]:
        rows = self._sample.new_rows(x)
        variance = noise + self._estimates.leverage(FIRST, FIRST, rows)
        mean, half = self.predict(rows), self._critical(level) * self.sigma * np.sqrt(variance)
        return mean - half, mean + half

    def __repr__(self) -> str:
        footer = (
            f"sigma {self.sigma:.5g}, R² {self.r2:.4f}, adjusted R² {self.adj_r2:.4f}, "
            f"AIC {self.aic:.2f}\nF {self.f_statistic:.5g} on {len(self.terms) - 1} and "
            f"{self.df_residual} degrees of freedom, p {self.f_p_value:.3g}"
        )
        return self._describe("Linear", self._table("t", "p_value"), footer)
