"""Moving averages that estimate a trend, and the weights of exponential smoothing."""

from numbers import Real
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from etsjax._statistics import averages
from etsjax._tables import limits
from etsjax._tables.frames import Frame
from etsjax.explore._data import Layout, beside_data, read_data, report


def moving_average(
    data: Any,
    k: int,
    *,
    align: str = "centred",
    weights: ArrayLike | None = None,
    **layout: Unpack[Layout],
) -> Frame:
    """The data with a column `average`, which is NaN where a window is not complete.

    `align` is `"centred"` (the 2×k average for an even `k`), `"trailing"`, or `"uncentred"` (a
    plain even window, with one more value after the middle than before). `weights` run from the
    oldest to the newest, and are scaled to sum to 1.
    """
    if align not in ("centred", "trailing", "uncentred"):
        raise ValueError(f"align must be 'centred', 'trailing' or 'uncentred', not {align!r}")
    window = averages.window_weights(k, weights)
    window = averages.centred(window) if align == "centred" else window
    dataset = read_data(data, **layout)
    panel = dataset.history
    average = averages.moving_average(panel, window, lead=0 if align == "trailing" else k // 2)
    empty = panel.with_values(average).counts == 0
    cause = f"observations, and no {len(window)} in a row to fill a window"
    report(dataset, empty, lambda row: f"has {panel.counts[row]} {cause}")
    return beside_data(dataset, {"average": average})


def smoothing_weights(alpha: float, n: int) -> np.ndarray:
    """The weight that simple smoothing gives each of the last `n` observations, newest first.

    They are alpha (1 - alpha)^j. What they lack of 1 is the weight of the level before them.
    """
    if not isinstance(alpha, Real) or not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be a number from 0 to 1, not {alpha!r}")
    return alpha * (1.0 - alpha) ** np.arange(limits.whole_number(n, "n", most=averages.MAX_WINDOW))
