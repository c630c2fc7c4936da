"""Forecast distributions, one for each series and step."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special


class Distribution(Protocol):
    @property
    def mean(self) -> np.ndarray:
        """(series, steps)"""

    def quantile(self, probability: float) -> np.ndarray:
        """(series, steps)"""


@dataclass(frozen=True)
class Student:
    """`mean + scale * t`, which is normal where the degrees of freedom are infinite."""

    mean: np.ndarray  # (series, steps)
    scale: np.ndarray  # (series, steps)
    dof: np.ndarray | float = np.inf  # (series,)

    def quantile(self, probability: float) -> np.ndarray:
        dof, inverse = np.unique(self.dof, return_inverse=True)  # the t quantile is slow
        standard = special.stdtrit(dof, probability)[inverse]
        return self.mean + self.scale * standard.reshape(-1, 1)


SCORES = np.linspace(-3.5, 3.5, 71)  # the normal scores at which simulated quantiles are kept


@dataclass(frozen=True)
class Simulated:
    """A `Student`, except in some rows, whose quantiles come from simulated paths."""

    others: Student
    rows: np.ndarray
    quantiles: np.ndarray  # (rows, steps, scores)

    @property
    def mean(self) -> np.ndarray:
        return self.others.mean

    def quantile(self, probability: float) -> np.ndarray:
        place = (special.ndtri(probability) - SCORES[0]) / (SCORES[1] - SCORES[0])
        below = int(np.clip(np.floor(place), 0, len(SCORES) - 2))
        low, high = self.quantiles[..., below], self.quantiles[..., below + 1]
        if not 0 <= place <= len(SCORES) - 1:  # past the paths, go on as a normal tail does
            spread = self.others.scale[self.rows] * (SCORES[1] - SCORES[0])
            low, high = (low, low + spread) if place < 0 else (high - spread, high)
        result = self.others.quantile(probability)
        result[self.rows] = low + (place - below) * (high - low)
        return result
