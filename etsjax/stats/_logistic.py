"""Logistic regression."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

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

    @property
    def std_error(self) -> np.ndarray:
        return self._estimates.coefficients(0)[1]

    @property
    def z(self) -> np.ndarray:
        return self.estimate / self.std_error

    @property
    def p_value(self) -> np.ndarray:
        return 2 * scipy.special.ndtr(-np.abs(self.z))

    @property
    def deviance(self) -> float:
        log_odds = self._estimates.predict(FIRST, FIRST, self._sample.x)
        return float(-2 * np.nansum(scipy.special.log_expit((2 * self._sample.y - 1) * log_odds)))

    @property
    def null_deviance(self) -> float:
        share = self._sample.y[self._sample.complete].mean()
        return float(2 * self.n * (scipy.special.entr(share) + scipy.special.entr(1 - share)))

    @property
    def aic(self) -> float:
        return self.deviance + 2 * len(self.terms)

    @property
    def fitted(self) -> np.ndarray:
        return self.predict(self._sample.x)

    def coefficients(self, level: float = 95) -> pd.DataFrame:
        """A row a term: estimate, standard error, z, p value and Wald confidence interval."""
        half = scipy.special.ndtri(limits.tails(level)[1]) * self.std_error
        table = self._table("z", "p_value")
        return table.assign(lower=self.estimate - half, upper=self.estimate + half)

    def predict(self, x: Any) -> np.ndarray:
        """The probability of a 1 at each row of `x`."""
        return scipy.special.expit(self._estimates.predict(FIRST, FIRST, self._sample.new_rows(x)))

    def __repr__(self) -> str:
        footer = (
            f"deviance {self.deviance:.5g} on {self.df_residual} degrees of freedom, "
            f"null deviance {self.null_deviance:.5g}, AIC {self.aic:.2f}"
        )
        return self._describe("Logistic", self._table("z", "p_value"), footer)
