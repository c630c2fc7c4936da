"""Logistic regression."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from etsjax._statistics.least_squares import LeastSquares
from etsjax._statistics.logistic import logistic, separation
from etsjax._tables import limits
from etsjax.stats._data import Sample, read_sample
from etsjax.stats._model import FIRST, Estimated, checked_least_squares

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
    estimates, converged = logistic(sample.panel, list(sample.x.T))
    log_odds = estimates.predict(FIRST, FIRST, sample.x[sample.complete])
    solved = converged[0] and not estimates.collinear.any()
    if not solved or np.abs(log_odds).max() > _NEAR_CERTAIN:
        _refuse_separation(sample)
    if not solved:
        raise ValueError("the logistic regression did not converge: x is nearly collinear")
    return LogisticRegression(sample, estimates)


def _refuse_separation(sample: Sample) -> None:
    if found := separation(sample.x[sample.complete], sample.y[sample.complete]):
        columns, perfectly = found
        names = ", ".join(repr(sample.names[column]) for column in columns)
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
        log_chances = scipy.special.log_expit((2 * sample.y - 1) * self._predictor(sample.x))
        self.deviance = float(-2 * np.nansum(log_chances))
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
