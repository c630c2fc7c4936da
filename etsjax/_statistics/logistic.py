"""Logistic regression by Newton's method, and the separation that leaves it no solution."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from etsjax._batch.panel import Panel
from etsjax._statistics.least_squares import LeastSquares, Solution, in_units, solve
from etsjax._statistics.series import for_each_series, magnitudes
from etsjax.core._model.arrays import Index, OneSeries, Scalar

_MAX_STEPS = 100
_TOLERANCE = 1e-9  # on the log odds; Newton's last step leaves about its square


class _State(NamedTuple):
    log_odds: OneSeries
    change: Scalar
    steps: Index
    solution: Solution  # of the step that led here


def logistic(panel: Panel, columns: list[np.ndarray]) -> tuple[LeastSquares, np.ndarray]:
    """The weighted least squares at the optimum, whose predictions are log odds and whose sigma
    is to be taken as 1, and whether each series converged. `panel.values` are 0 or 1."""
    units = np.stack([*(magnitudes(panel, x) for x in columns), np.ones(len(panel))], axis=1)
    data = [x / units[panel.rows, j] for j, x in enumerate([*columns, panel.values])]
    solutions, converged = for_each_series(_newton, panel, data)
    return in_units(solutions, units), converged


def _newton(data: Float[Array, "columns+1 time"]) -> tuple[Solution, Bool[Array, ""]]:
    complete = ~jnp.isnan(data).any(axis=0)
    data = jnp.where(complete, data, 0.0)
    x, sign = data[:-1], 2 * data[-1] - 1

    def loss(log_odds: OneSeries) -> Scalar:
        return jnp.sum(jax.nn.softplus(-sign * log_odds), where=complete)

    def regress(log_odds: OneSeries) -> tuple[Solution, OneSeries]:
        right, wrong = jax.nn.sigmoid(sign * log_odds), jax.nn.sigmoid(-sign * log_odds)
        working = data.at[-1].set(log_odds + sign / right)
        solution = solve(working, complete * right * wrong, period=1)
        centre = solution.centres[0]
        return solution, complete * (centre[-1] + solution.slopes @ (x - centre[:-1, None]))

    def step(state: _State) -> _State:
        solution, proposed = regress(state.log_odds)
        full = proposed - state.log_odds
        allowed = loss(state.log_odds) * (1 + _TOLERANCE)
        size = jax.lax.while_loop(
            lambda size: loss(state.log_odds + size * full) > allowed, lambda size: size / 2, 1.0
        )
        change = jnp.max(jnp.abs(full) / (1 + jnp.abs(state.log_odds)))
        return _State(state.log_odds + size * full, change, state.steps + 1, solution)

    unsolved = jax.tree.map(jnp.zeros_like, jax.eval_shape(regress, sign)[0])
    start = _State(jnp.zeros_like(sign), jnp.array(1.0), jnp.array(0), unsolved)
    end = jax.lax.while_loop(
        lambda s: (s.change > _TOLERANCE) & (s.steps < _MAX_STEPS), step, start
    )
    return end.solution, end.change <= _TOLERANCE


def separation(x: np.ndarray, y: np.ndarray) -> tuple[list[int], bool] | None:
    """A minimal set of columns of `x` that puts the 0s of `y` on one side of a plane and the 1s
    on the other, and whether it does so with no point on the plane. None if there is no such set.
    """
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
        return None
    perfectly = separates(needed, perfectly=True)
    for column in reversed(range(x.shape[1])):
        others = [other for other in needed if other != column]
        if separates(others, perfectly):
            needed = others
    return needed, perfectly
