"""Pearson's and Spearman's correlation, with their tests."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from etsjax._tables import limits
from etsjax.stats._data import Sample, read_sample

_MOST_EXACT = 9  # pairs whose orders are all counted, as in R


@dataclass(frozen=True)
class Pearson:
    r: float
    t: float
    df: int
    p_value: float  # two-sided

    def interval(self, level: float = 95) -> tuple[float, float]:
        """A confidence interval by Fisher's z transformation."""
        critical = scipy.special.ndtri(limits.tails(level)[1])
        if self.df < 2:
            return -1.0, 1.0
        reach = float(np.tanh(critical / np.sqrt(self.df - 1)))
        return (self.r - reach) / (1 - self.r * reach), (self.r + reach) / (1 + self.r * reach)

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return (
            f"Pearson's r {self.r:.4f} (95%: {lower:.4f} to {upper:.4f}), "
            f"t {self.t:.4g} on {self.df} degrees of freedom, p {self.p_value:.3g}"
        )


@dataclass(frozen=True)
class Spearman:
    rho: float
    s: float  # the sum of squared rank differences, where there are no ties
    p_value: float  # two-sided, by the t approximation
    p_value_exact: float | None  # for up to nine pairs with no ties

    def __repr__(self) -> str:
        exact = "" if self.p_value_exact is None else f" (exact {self.p_value_exact:.3g})"
        return f"Spearman's rho {self.rho:.4f}, S {self.s:.6g}, p {self.p_value:.3g}{exact}"


def pearson(x: Any, y: Any) -> Pearson:
    """The linear correlation of two columns, leaving out pairs with a missing value."""
    return _correlate(_pairs(read_sample(x, y)))


def spearman(x: Any, y: Any) -> Spearman:
    """The correlation of two columns' ranks. Tied values share their mean rank."""
    ranks = pd.DataFrame(_pairs(read_sample(x, y))).rank().to_numpy()
    n, test = len(ranks), _correlate(ranks)
    countable = n <= _MOST_EXACT and all(len(set(column)) == n for column in ranks.T)
    exact = _exact_p_value(ranks) if countable else None
    return Spearman(test.r, (n**3 - n) * (1 - test.r) / 6, test.p_value, exact)


def _pairs(sample: Sample) -> np.ndarray:
    if len(sample.names) != 1:
        raise ValueError(f"a correlation needs one column as x, not {list(sample.names)}")
    pairs = np.column_stack([sample.x, sample.y])[sample.complete]
    if len(pairs) < 3:
        raise ValueError(f"a correlation needs at least 3 complete pairs, not {len(pairs)}")
    for name, column in zip((*sample.names, sample.response), pairs.T, strict=True):
        if np.ptp(column) == 0:
            raise ValueError(f"column {name!r} is constant, so it has no correlation")
    return pairs


def _correlate(pairs: np.ndarray) -> Pearson:
    r, df = np.corrcoef((pairs - pairs[0]).T / np.ptp(pairs, axis=0)[:, None])[0, 1], len(pairs) - 2
    with np.errstate(divide="ignore"):
        t = r * np.sqrt(df / (1 - r**2))
    return Pearson(float(r), float(t), df, float(2 * scipy.special.stdtr(df, -abs(t))))


def _exact_p_value(ranks: np.ndarray) -> float:
    x, y = (ranks - ranks.mean(axis=0)).T
    orders = np.array(list(itertools.permutations(y.tolist())))
    return float(np.mean(np.abs(orders @ x) >= abs(x @ y)))
