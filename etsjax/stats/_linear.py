"""Simple and multiple linear regression."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy

from etsjax._tables import limits
from etsjax.stats._data import Sample, read_sample
from etsjax.stats._model import FIRST, Estimated, checked_least_squares

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def linear_regression(x: Any, y: Any) -> "LinearRegression":
    """Least squares of `y` on an intercept and `x`, leaving out rows with a missing value.

    `x` is one column, an array `(rows, columns)`, a dict of columns or a data frame.
    """
    return LinearRegression(read_sample(x, y))


class LinearRegression(Estimated):
    """The figures are those of R's `lm`; `aic` and `bic` count the variance as a parameter."""

    def __init__(self, sample: Sample) -> None:
        estimates = checked_least_squares(sample)
        self.sigma = float(estimates.sigma[0])
        super().__init__(sample, estimates, self.sigma)
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit
            self.t = self.estimate / self.std_error
        self.p_value = 2 * scipy.special.stdtr(self.df_residual, -np.abs(self.t))
        self.r2 = float(estimates.r2[0])
        self.adj_r2 = 1 - (1 - self.r2) * (self.n - 1) / self.df_residual
        explained = np.inf if self.r2 == 1 else self.r2 / (1 - self.r2)
        slopes = len(sample.names)
        self.f_statistic = explained * self.df_residual / slopes
        self.f_p_value = float(scipy.special.fdtrc(slopes, self.df_residual, self.f_statistic))
        criteria = estimates.criteria()
        self.loglik = float(criteria["loglik"][0])
        self.aic = float(criteria["aic"][0])
        self.bic = float(criteria["bic"][0])
        self.fitted = self.predict(sample.x)
        self.residuals = sample.y - self.fitted

    def coefficients(self, level: float = 95) -> pd.DataFrame:
        """A row a term: estimate, standard error, t, p value and confidence interval."""
        return self._table("t", self._critical(level))

    def predict(self, x: Any) -> np.ndarray:
        return self._predictor(x)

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
        return self._describe("Linear", self.coefficients(), footer)
