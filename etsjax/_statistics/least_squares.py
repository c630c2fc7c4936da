"""Least squares of every series on its columns, with an intercept for each season.

Centring within seasons stands in for seasonal dummies, so the cost does not grow with the period.
The columns are then orthogonalised by modified Gram-Schmidt, which is as accurate as QR, shows
which of them are collinear, and needs no LAPACK call (batched ones can hang between threads).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from etsjax._batch.panel import Panel
from etsjax._statistics.series import by_cycle, check_seasons, for_each_series, magnitudes
from etsjax.core._model.arrays import OneSeries
from etsjax.core._model.errors import criteria

_COLLINEAR = 1e-7  # a column with less than this share of its variation left depends on others
_ROUNDING = 1e-13  # variation this small beside a column's size is rounding


_Sweep = tuple[Float[Array, "width time"], Float[Array, "width width"]]


class Solution(NamedTuple):
    """One series' solution, or, with a leading axis, many."""

    counts: Float[Array, "*series period"]  # total weight in each season
    centres: Float[Array, "*series period columns+1"]  # each season's means, y last
    slopes: Float[Array, "*series columns"]
    root: Float[Array, "*series columns columns"]  # root.T @ root is the inverse of centred X'WX
    residual: Float[Array, "*series"]  # the norm of the residuals
    variation: Float[Array, "*series"]  # the norm of y about its overall mean
    collinear: Bool[Array, "*series columns"]  # the members of the first dependency found


def solve(data: Float[Array, "columns+1 time"], weights: OneSeries, period: int) -> Solution:
    """Regress the last row of `data`, `(columns + 1, length)`, on the others, which are near 1
    in size. Points of weight zero may hold anything."""
    width, length = data.shape
    data = by_cycle(jnp.where(weights > 0, data, 0.0), period, 0.0)
    weights = by_cycle(weights, period, 0.0)
    counts = weights.sum(axis=0)
    totals = (data * weights).sum(axis=1)
    centres = totals / jnp.where(counts > 0, counts, 1.0)
    centred = ((data - centres[:, None]) * jnp.sqrt(weights)).reshape(width, -1)[:, :length]
    norms = jnp.linalg.norm(centred, axis=1)
    sizes = jnp.sqrt((centres**2 * counts).sum(axis=1))
    tolerance = jnp.maximum(_COLLINEAR * norms, _ROUNDING * sizes)

    def sweep(j: int, state: _Sweep) -> _Sweep:
        rest, recipe = state  # rest = recipe @ centred
        products = rest @ rest[j]
        used = (jnp.arange(width) > j) & (products[j] > tolerance[j] ** 2)
        shares = jnp.where(used, products / products[j], 0.0)[:, None]
        return rest - shares * rest[j], recipe - shares * recipe[j]

    rest, recipe = jax.lax.fori_loop(0, width - 1, sweep, (centred, jnp.eye(width)))
    left = jnp.linalg.norm(rest, axis=1)
    dependent = (left <= tolerance).at[-1].set(False)
    first = jnp.argmax(dependent)
    members = (jnp.abs(recipe[first]) * norms > 10 * tolerance[first]).at[first].set(True)
    between = (counts * (centres[-1] - totals[-1].sum() / counts.sum()) ** 2).sum()
    variation = jnp.sqrt(norms[-1] ** 2 + between)
    return Solution(
        counts=counts,
        centres=centres.T,
        slopes=-recipe[-1, :-1],
        root=(recipe / jnp.where(dependent, jnp.inf, left)[:, None])[:-1, :-1],
        residual=left[-1],
        variation=jnp.where(variation > _ROUNDING * sizes[-1], variation, jnp.nan),
        collinear=(members & dependent.any())[:-1],
    )


def _solve_complete(period: int, data: Float[Array, "columns+1 time"]) -> Solution:
    return solve(data, (~jnp.isnan(data).any(axis=0)).astype(data.dtype), period)


@dataclass(frozen=True)
class LeastSquares:
    """Estimates for every series. In the methods, `x` is `(..., columns)`, and `rows` and
    `seasons` broadcast against its leading axes."""

    counts: np.ndarray  # (series, period) complete rows in each season
    means: np.ndarray  # (series, period) of y
    centres: np.ndarray  # (series, period, columns) means of x
    slopes: np.ndarray  # (series, columns)
    root: np.ndarray  # (series, columns, columns): the slopes' covariance is sigma² root.T @ root
    residual: np.ndarray  # (series,) the norm of the residuals
    r2: np.ndarray  # (series,) NaN where y is constant
    collinear: np.ndarray  # (series, columns) booleans

    @property
    def terms(self) -> int:
        return self.centres.shape[1] + self.centres.shape[2]

    @property
    def dof(self) -> np.ndarray:
        return self.counts.sum(axis=1) - self.terms

    @property
    def sigma(self) -> np.ndarray:
        dof = self.dof
        return self.residual / np.sqrt(np.where(dof > 0, dof, np.nan))

    def predict(self, rows: np.ndarray, seasons: np.ndarray, x: np.ndarray) -> np.ndarray:
        offsets = x - self.centres[rows, seasons]
        return self.means[rows, seasons] + np.einsum("...j,...j->...", offsets, self.slopes[rows])

    def loadings(self, rows: np.ndarray, seasons: np.ndarray, x: np.ndarray) -> np.ndarray:
        """How a prediction moves, in sigmas, with independent unit errors in the slopes."""
        return np.einsum("...ij,...j->...i", self.root[rows], x - self.centres[rows, seasons])

    def leverage(self, rows: np.ndarray, seasons: np.ndarray, x: np.ndarray) -> np.ndarray:
        """A prediction's variance over sigma²."""
        return 1 / self.counts[rows, seasons] + (self.loadings(rows, seasons, x) ** 2).sum(axis=-1)

    def coefficients(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Estimates, and standard errors over sigma: the intercept, the columns, and each
        season after the first as a difference from it."""
        means, centres, variances = self.means[row], self.centres[row], 1 / self.counts[row]
        later = np.arange(len(means)) > 0
        means, centres = means - later * means[0], centres - later[:, None] * centres[0]
        levels = means - centres @ self.slopes[row]
        variances = variances + later * variances[0] + ((centres @ self.root[row].T) ** 2).sum(1)
        errors = np.sqrt(variances)
        return (
            np.r_[levels[0], self.slopes[row], levels[1:]],
            np.r_[errors[0], np.hypot.reduce(self.root[row], axis=0, initial=0.0), errors[1:]],
        )

    def criteria(self) -> dict[str, np.ndarray]:
        """The Gaussian log likelihood and its criteria, counting the variance, as R's `lm` does."""
        n, k = self.counts.sum(axis=1), self.terms + 1
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit is infinitely likely
            loglik = -n * (np.log(self.residual) + (np.log(2 * np.pi / n) + 1) / 2)
            return {"loglik": loglik, **criteria(-2 * loglik, n, np.array(k))}


def least_squares(panel: Panel, columns: Sequence[np.ndarray], period: int) -> LeastSquares:
    """Regress `panel.values` on `columns`, leaving out rows where any of them is missing."""
    check_seasons(panel, period)
    data = [*columns, panel.values]
    units = np.stack([magnitudes(panel, column) for column in data], axis=1)
    scaled = [column / np.repeat(units[:, j], panel.lengths) for j, column in enumerate(data)]
    found = for_each_series(_solve_complete, panel, scaled, static=(period,), shortest=period)
    return in_units(found, units)


def in_units(solutions: Sequence[np.ndarray], units: np.ndarray) -> LeastSquares:
    """Estimates from a batch of `Solution`s whose data were divided by `units`, y last."""
    counts, centres, slopes, root, residual, variation, collinear = solutions
    x_units, y_units = units[:, :-1], units[:, -1:]
    return LeastSquares(
        counts=counts,
        means=centres[..., -1] * y_units,
        centres=centres[..., :-1] * x_units[:, None],
        slopes=slopes * y_units / x_units,
        root=root / x_units[:, None],
        residual=residual * y_units[:, 0],
        r2=1 - (residual / variation) ** 2,
        collinear=collinear.astype(bool),
    )


def collinearity(names: Sequence[str], collinear: np.ndarray, period: int) -> str:
    """Words for a dependency, to follow "has"."""
    members = [repr(name) for name, member in zip(names, collinear, strict=True) if member]
    others = "the intercept" if period == 1 else "the seasonal dummies"
    if len(members) == 1:
        kind = "constant" if period == 1 else "constant within each season"
        return f"a column, {members[0]}, that is {kind} and so collinear with {others}; drop it"
    return f"collinear columns {', '.join(members)} (together with {others}); drop one of them"
