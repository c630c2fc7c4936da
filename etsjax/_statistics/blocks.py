"""Running a jitted function over a ragged panel, with one compiled shape for each length."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from etsjax._batch.panel import Panel

_BLOCK_POINTS = 1 << 15  # small enough to stay in cache, and to waste little on a lone series
SHORTEST_BLOCK = 64  # shorter series share its program, as compiling another takes a second
_MAX_SEASONS = 50_000_000  # seasonal estimates in a panel that has fewer points than that


def map_blocks(
    function: Callable[[np.ndarray], Any],
    panel: Panel,
    columns: Sequence[np.ndarray],
    min_length: int = 1,
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield rows and `function`'s results for them as NumPy arrays, computed in float64.

    `function` takes `(rows, columns, length)`, padded with NaN on the right and below, and
    returns arrays whose first axis is rows. Each column lines up with `panel.values`.
    """
    for batch, length in panel.batches():
        length = max(length, min_length, SHORTEST_BLOCK)
        size = max(1, _BLOCK_POINTS // (length * len(columns)))
        for first in range(0, len(batch), size):
            rows = batch[first : first + size]
            block = np.full((size, len(columns), length), np.nan)
            for index, column in enumerate(columns):
                block[: len(rows), index] = panel.padded(rows, length, column)
            with jax.enable_x64(True):
                results = function(block)
            yield rows, _first_rows(results, len(rows))


def _first_rows(results: Any, count: int) -> Any:
    return jax.tree.map(lambda result: np.asarray(result)[:count], results)


def check_seasons(panel: Panel, period: int) -> None:
    """Refuse, before allocating, a period whose estimates would far outnumber the data."""
    if len(panel) * period > max(_MAX_SEASONS, len(panel.values)):
        raise ValueError(
            f"a period of {period:,} for {len(panel):,} series is past the limit of "
            f"{_MAX_SEASONS:,} seasonal estimates, and longer than the average series"
        )


def by_cycle(points: jax.Array, period: int, fill: float) -> jax.Array:
    """`(..., length)` as `(..., cycles, period)`, with the last cycle filled out."""
    padding = [(0, 0)] * (points.ndim - 1) + [(0, -points.shape[-1] % period)]
    return jnp.pad(points, padding, constant_values=fill).reshape(*points.shape[:-1], -1, period)


def magnitudes(panel: Panel, points: np.ndarray) -> np.ndarray:
    """A power of two near each series' largest value: dividing by it is exact and saves squares
    from overflow and underflow."""
    return np.ldexp(0.5, np.frexp(panel.reduce(np.fmax, np.abs(points), 0.0))[1])
