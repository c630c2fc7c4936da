"""What linear and logistic regression share."""

from typing import Any

import numpy as np
import pandas as pd

from etsjax._batch.panel import Panel
from etsjax._statistics.least_squares import LeastSquares, collinearity, least_squares
from etsjax.stats._data import Sample

FIRST = np.array(0)  # a sample is the one series of its panel, with one season


def checked_least_squares(sample: Sample) -> LeastSquares:
    estimates = least_squares(Panel(sample.y, np.array([len(sample.y)]), 1), [*sample.x.T], 1)
    if estimates.dof[0] < 1:
        raise ValueError(
            f"{estimates.terms} coefficients need at least {estimates.terms + 1} complete rows, "
            f"but there are {sample.complete.sum()}"
        )
    if estimates.collinear.any():
        raise ValueError(f"x has {collinearity(sample.names, estimates.collinear[0], period=1)}")
    return estimates


class Estimated:
    """`estimate` and the other arrays follow `terms`, and `n` counts the complete rows."""

    def __init__(self, sample: Sample, estimates: LeastSquares, sigma: float) -> None:
        self._sample = sample
        self._estimates = estimates
        self.terms = ("intercept", *sample.names)
        self.estimate, errors = estimates.coefficients(0)
        self.std_error = sigma * errors
        self.n = int(sample.complete.sum())
        self.df_residual = self.n - len(self.terms)

    def _predictor(self, x: Any) -> np.ndarray:
        return self._estimates.predict(FIRST, FIRST, self._sample.new_rows(x))

    def _table(self, statistic: str, critical: float) -> pd.DataFrame:
        """The interval reaches `critical` standard errors to each side."""
        names = "estimate", "std_error", statistic, "p_value"
        columns = {name: getattr(self, name) for name in names}
        half = critical * self.std_error
        table = pd.DataFrame(columns, index=pd.Index(self.terms, name="term"))
        return table.assign(lower=self.estimate - half, upper=self.estimate + half)

    def _describe(self, kind: str, table: pd.DataFrame, footer: str) -> str:
        table = table.drop(columns=["lower", "upper"]).rename_axis(None)
        body = table.to_string(float_format="{:.5g}".format)
        return f"{kind} regression of {self._sample.response}, {self.n} rows\n{body}\n{footer}"
