"""The Box-Cox transformation, and Guerrero's (1993) choice of its power, lambda."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from etsjax._batch.panel import Panel, ranges
from etsjax._statistics.series import for_each_series
from etsjax.core._model.arrays import Scalar

_LOWEST, _HIGHEST = -1.0, 2.0
_LOWEST_WITH_ZEROS = 0.1  # a zero becomes -1 / lambda, which must not dwarf the other values
_FEWEST_GROUPS = 3  # two groups fit some lambda exactly, whatever the series
_GRID = 16
_BISECTIONS = 40
_LOG_LARGEST = 600.0  # leaves room to add up many back-transformed values


def inverse_boxcox(z: np.ndarray, power: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """`unit * (1 + power * z) ** (1 / power)`: zero or huge, but finite, past its domain."""
    with np.errstate(divide="ignore"):
        logs = scipy.special.log1p(np.maximum(power * z, -1.0)) / np.where(power == 0, 1.0, power)
    logs = np.where(power == 0, z, logs)
    return unit * np.exp(np.minimum(logs, _LOG_LARGEST - np.clip(np.log(unit), 0, 550)))


def guerrero(panel: Panel) -> np.ndarray:
    """Each series' lambda that makes sd / mean^(1 - lambda) most alike over its cycles.

    Cycles (pairs, without a season) are counted back from the last row. Lambda is 1 where
    they say nothing about it or most values are zero, and NaN if a value is negative.
    """
    size = max(panel.period, 2)
    counts = panel.lengths // size
    rows = np.repeat(np.arange(len(panel)), counts)
    starts = panel.lengths[rows] % size + size * ranges(np.zeros_like(counts), counts)
    scaled = panel.values / panel.units[panel.rows]
    groups = Panel(scaled, panel.lengths, 1).windows(rows, starts, starts + size)

    means = groups.mean(groups.values)
    usable = (groups.counts > 1) & (means > 0)
    squares = groups.mean((groups.values - means[groups.rows]) ** 2)
    spreads = np.sqrt(squares * groups.counts / np.maximum(groups.counts - 1, 1))
    spreads[spreads < 1e-13 * means] = 0.0  # rounding in a constant group
    cycles = Panel(np.log(np.where(usable, means, np.nan)), counts, 1)
    smallest = panel.extremes[0]
    lowest = np.where(smallest == 0, _LOWEST_WITH_ZEROS, _LOWEST)

    powers = for_each_series(_search, cycles, [cycles.values, spreads, lowest[rows]])
    powers[2 * panel.reduce(np.add, 1 * (panel.values == 0), 0) > panel.counts] = 1
    return np.where(smallest < 0, np.nan, powers)


def _search(columns: Float[Array, "3 cycles"]) -> Scalar:
    """A grid finds the lowest valley; bisecting the slope finds its floor to full precision."""
    log_means, spreads, lowest = columns
    usable = ~jnp.isnan(log_means) & (spreads > 0)
    width = jnp.ptp(jnp.where(usable, log_means, log_means[jnp.argmax(usable)]))
    log_means, spreads = jnp.where(usable, log_means, 0.0), jnp.where(usable, spreads, 0.0)

    def unevenness(power: Scalar) -> Scalar:  # rises with the coefficient of variation
        ratios = spreads * jnp.exp((power - 1) * log_means)
        return jnp.sum(ratios**2) / jnp.sum(ratios) ** 2

    def bisect(_: int, bracket: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        low, high = bracket
        middle = (low + high) / 2
        rising = jax.jvp(unevenness, (middle,), (1.0,))[1] > 0
        return jnp.where(rising, low, middle), jnp.where(rising, middle, high)

    grid = jnp.linspace(lowest[0], _HIGHEST, _GRID)
    best = jnp.argmin(jax.lax.map(unevenness, grid))
    bracket = grid[jnp.maximum(best - 1, 0)], grid[jnp.minimum(best + 1, _GRID - 1)]
    low, high = jax.lax.fori_loop(0, _BISECTIONS, bisect, bracket)
    informative = (usable.sum() >= _FEWEST_GROUPS) & (width > 1e-9)
    return jnp.where(informative, jnp.where(high == _HIGHEST, high, low), 1.0)
