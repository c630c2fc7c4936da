"""Forecast distributions, one for each series and step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy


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
        standard = scipy.special.stdtrit(dof, probability)[inverse]
        return self.mean + self.scale * standard.reshape(-1, 1)


@dataclass(frozen=True)
class Tabulated:
    """A distribution of which only some quantiles were kept."""

    mean: np.ndarray
    quantiles: dict[float, np.ndarray]

    def quantile(self, probability: float) -> np.ndarray:
        return self.quantiles[probability]


@dataclass(frozen=True)
class Mapped:
    """Other distributions, whose means and quantiles go through a function that keeps order."""

    parts: Sequence[Distribution]
    function: Callable[..., np.ndarray]  # of an array from each

    @cached_property
    def mean(self) -> np.ndarray:
        return self.function(*(part.mean for part in self.parts))

    def quantile(self, probability: float) -> np.ndarray:
        return self.function(*(part.quantile(probability) for part in self.parts))
