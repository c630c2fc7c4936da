"""What linear and logistic regression share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from etsjax._statistics.least_squares import LeastSquares, collinearity, least_squares
from etsjax.stats._data import Sample

FIRST = np.array(0)  # a sample is the one series of its panel, with one season


def checked_least_squares(sample: Sample) -> LeastSquares:
    estimates = least_squares(sample.panel, list(sample.x.T), period=1)
    if estimates.dof[0] < 1:
        raise ValueError(
            f"{estimates.terms} coefficients need at least {estimates.terms + 1} complete rows, "
            f"but there are {sample.complete.sum()}"
        )
    if estimates.collinear.any():
        raise ValueError(f"x has {collinearity(sample.names, estimates.collinear[0], period=1)}")
    return estimates


@dataclass(frozen=True, repr=False, eq=False)
class Estimated:
    _sample: Sample
    _estimates: LeastSquares

    @property
    def terms(self) -> tuple[str, ...]:
        """The names that `estimate` and the other arrays follow."""
        return ("intercept", *self._sample.names)

    @property
    def estimate(self) -> np.ndarray:
        return self._estimates.coefficients(0)[0]

    @property
    def n(self) -> int:
        """The number of complete rows."""
        return int(self._sample.complete.sum())

    @property
    def df_residual(self) -> int:
        return self.n - len(self.terms)

    def _table(self, *figures: str) -> pd.DataFrame:
        columns = {name: getattr(self, name) for name in ("estimate", "std_error", *figures)}
        return pd.DataFrame(columns, index=pd.Index(self.terms, name="term"))

    def _describe(self, kind: str, table: pd.DataFrame, footer: str) -> str:
        body = table.rename_axis(None).to_string(float_format="{:.5g}".format)
        return f"{kind} regression of {self._sample.response}, {self.n} rows\n{body}\n{footer}"
