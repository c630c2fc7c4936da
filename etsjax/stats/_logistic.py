"""Logistic regression."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from etsjax._batch.panel import Panel
from etsjax._statistics.least_squares import LeastSquares, least_squares
from etsjax._tables import limits
from etsjax.stats._data import Sample, read_sample
from etsjax.stats._model import FIRST, Estimated, checked_least_squares

_MAX_STEPS = 100
_TOLERANCE = 1e-9  # on the log odds; Newton's last step leaves about its square
_NEAR_CERTAIN = 20.0  # log odds that separation always reaches, and honest data seldom does


def logistic_regression(x: Any, y: Any) -> "LogisticRegression":
    """Maximum likelihood for P(y = 1) = 1 / (1 + exp(-a - x·b)), leaving out incomplete rows.

    `y` holds 0 and 1, or booleans. `x` is as for `linear_regression`.
    """
    sample = read_sample(x, y)
    outcomes = np.unique(sample.y[sample.complete]).tolist()
    if outcomes != [0, 1]:
        raise ValueError(
            f"{sample.response!r} must hold both 0 and 1 and nothing else, but has {outcomes[:5]}"
        )
    checked_least_squares(sample)
    x, y = sample.x[sample.complete], sample.y[sample.complete]
    estimates, solved = _newton(x, y)
    if not solved or np.abs(estimates.predict(FIRST, FIRST, x)).max() > _NEAR_CERTAIN:
        _refuse_separation(sample, x, y)
    if not solved:
        raise ValueError("the logistic regression did not converge: x is nearly collinear")
    return LogisticRegression(sample, estimates)


def _deviance(y: np.ndarray, log_odds: np.ndarray) -> float:
    return float(-2 * np.nansum(scipy.special.log_expit((2 * y - 1) * log_odds)))


def _newton(x: np.ndarray, y: np.ndarray) -> tuple[LeastSquares, bool]:
    """Reweighted least squares, whose predictions are log odds, and whether it found an optimum."""
    sign, log_odds = 2 * y - 1, np.zeros(len(y))
    for _ in range(_MAX_STEPS):
        right, wrong = scipy.special.expit([sign * log_odds, -sign * log_odds])
        working = Panel(log_odds + sign / right.clip(1e-300), np.array([len(y)]), 1)
        estimates = least_squares(working, list(x.T), 1, right * wrong)
        step = estimates.predict(FIRST, FIRST, x) - log_odds
        if np.allclose(log_odds + step, log_odds, _TOLERANCE, _TOLERANCE):
            return estimates, not estimates.collinear.any()
        while _deviance(y, log_odds + step) > _deviance(y, log_odds) * (1 + _TOLERANCE):
            step /= 2
        log_odds += step
    return estimates, False


def _refuse_separation(sample: Sample, x: np.ndarray, y: np.ndarray) -> None:
    """Name a minimal set of columns that puts the 0s on one side of a plane and the 1s on the
    other, if there is one. It does so `perfectly` if no point is on the plane."""
    from scipy.optimize import linprog  # slow to import, and rarely needed

    # Medians keep an outlier from pressing the other points into the solver's tolerance.
    x = x - np.median(x, axis=0)
    x = x / np.nanmedian(np.where(x == 0, np.nan, np.abs(x)), axis=0)

    def separates(columns: list[int], perfectly: bool) -> bool:
        sides = np.column_stack([np.ones(len(y)), x[:, columns]]) * (2 * y - 1)[:, None]
        sides /= np.linalg.norm(sides, axis=1, keepdims=True)
        least = np.r_[np.full(len(y), float(perfectly)), 1.0]
        margins = np.vstack([sides, sides.mean(axis=0)])
        return linprog(np.zeros(sides.shape[1]), -margins, -least, bounds=(None, None)).success

    needed = list(range(x.shape[1]))
    if not separates(needed, perfectly=False):
        return
    perfectly = separates(needed, perfectly=True)
    for column in reversed(range(x.shape[1])):
        others = [other for other in needed if other != column]
        if separates(others, perfectly):
            needed = others
    names = ", ".join(repr(sample.names[column]) for column in needed)
    kind, extent = ("perfect", "all") if perfectly else ("quasi-complete", "some")
    raise ValueError(
        f"{kind} separation by {names}: {extent} values of {sample.response!r} are predicted "
        "without error, so the estimates are infinite; drop a column or add rows"
    )


class LogisticRegression(Estimated):
    """The figures are those of R's `glm` with the binomial family. Estimates are log odds."""

    def __init__(self, sample: Sample, estimates: LeastSquares) -> None:
        super().__init__(sample, estimates, sigma=1.0)
        self.z = self.estimate / self.std_error
        self.p_value = 2 * scipy.special.ndtr(-np.abs(self.z))
        self.deviance = _deviance(sample.y, self._predictor(sample.x))
        share = sample.y[sample.complete].mean()
        self.null_deviance = float(2 * self.n * scipy.special.entr([share, 1 - share]).sum())
        self.aic = self.deviance + 2 * len(self.terms)
        self.fitted = self.predict(sample.x)

    def coefficients(self, level: float = 95) -> pd.DataFrame:
        """A row a term: estimate, standard error, z, p value and Wald confidence interval."""
        return self._table("z", scipy.special.ndtri(limits.tails(level)[1]))

    def predict(self, x: Any) -> np.ndarray:
        """The probability of a 1 at each row of `x`."""
        return scipy.special.expit(self._predictor(x))

    def __repr__(self) -> str:
        footer = (
            f"deviance {self.deviance:.5g} on {self.df_residual} degrees of freedom, "
            f"null deviance {self.null_deviance:.5g}, AIC {self.aic:.2f}"
        )
        return self._describe("Logistic", self.coefficients(), footer)
