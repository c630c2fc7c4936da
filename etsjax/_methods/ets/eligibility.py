"""Which models each series can take, and why it can take none."""

import numpy as np

from etsjax._engine.fitting import Request
from etsjax._methods.base import statuses
from etsjax._methods.ets.preparation import Prepared
from etsjax._methods.protocol import OK
from etsjax.core._model.types import MAX_FREE_SEASON, label


def eligible_models(prepared: Prepared, request: Request) -> tuple[np.ndarray, np.ndarray]:
    """A `(series, codes)` mask, and each series' status."""
    panel, period, seasonal = prepared.panel, prepared.panel.period, request.seasonal
    count, lowest = panel.counts[:, None], panel.extremes[0]
    long = period > MAX_FREE_SEASON
    columns = sum((spread > 0 for spread in prepared.spreads.values()), np.zeros(len(panel), int))
    k = request.parameter_counts(0 if long else period - 1, columns[:, None])
    # A long season is an average over cycles, so it needs two.
    needed = np.maximum(k, 2 * period * (seasonal & long))
    level_alone = np.array([code[1:] == "NN" for code in request.codes]) & (columns == 0)[:, None]
    needed = np.where(level_alone, 1, needed)
    multiplicative = np.array(["M" in code for code in request.codes])
    possible = (count >= needed) & ~(multiplicative & (lowest <= 0)[:, None])
    possible &= ~(seasonal & (period == 1))

    # A choice by AICc needs two spare values. Without them, the simplest model stands.
    comparable = possible & (count >= k + 2)
    simplest = possible & (np.cumsum(possible, axis=1) == 1)
    eligible = np.where(comparable.any(axis=1, keepdims=True), comparable, simplest)

    name, none = label(request.codes[0]), eligible.sum(axis=1) == 0
    with_period = f" with period {period}" * bool(seasonal[0])
    status = statuses(
        (panel.counts == 0, "has no observed values"),
        (
            none & seasonal[0] & (period == 1),
            f"{name} is seasonal, but the period is 1: give period=",
        ),
        (
            none & multiplicative[0] & (lowest <= 0),
            lambda row: (
                f"{name} is multiplicative and needs positive values, but the series has "
                f"{lowest[row] * prepared.unit[row]:g}; use an additive model"
            ),
        ),
        (
            none,
            lambda row: (
                f"is too short for {name}{with_period}, which needs {needed[row, 0]} values and "
                f"has {count[row, 0]}"
            ),
        ),
        (prepared.status != OK, lambda row: prepared.status[row]),
    )
    return eligible & (status == OK)[:, None], status
