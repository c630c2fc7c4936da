"""Coverage of the intervals on series drawn from known models.

uv run python benchmarks/calibration.py
"""

from collections import defaultdict

import jax
import numpy as np
import pandas as pd
from common import show

import etsjax
from etsjax import core

SERIES, HORIZON = 2000, 12
WAVE = np.sin(2 * np.pi * np.arange(12) / 12)
TRUTHS = {
    "ANN": core.Params(alpha=0.3, initial=core.State(100.0), sigma2=9.0),
    "AAdN": core.Params(alpha=0.5, beta=0.1, phi=0.9, initial=core.State(200.0, 1.0), sigma2=4.0),
    "AAA": core.Params(
        alpha=0.3, beta=0.01, gamma=0.1, initial=core.State(200.0, 0.5, 20 * WAVE), sigma2=9.0
    ),
    "MNM": core.Params(
        alpha=0.2, gamma=0.1, initial=core.State(100.0, None, 1 + 0.3 * WAVE), sigma2=0.01
    ),
    "MAM": core.Params(
        alpha=0.4,
        beta=0.01,
        gamma=0.05,
        initial=core.State(100.0, 1.0, 1 + 0.2 * WAVE),
        sigma2=0.0016,
    ),
}


def main() -> None:
    columns = defaultdict(dict)
    for seed, (code, params) in enumerate(TRUTHS.items()):
        period = 1 if code.endswith("N") else 12
        for n in (48, 120):
            model, key = core.Model(code, period), jax.random.key(seed)
            y = np.asarray(
                core.simulate(model, params, np.ones(1), n + HORIZON, key, n=SERIES, length=0)
            )
            for method in ("combined", "auto"):
                forecast = etsjax.fit(y[:, :n], method, period).forecast(HORIZON)
                shares = [
                    np.mean((low <= y[:, n:]) & (y[:, n:] <= high))
                    for low, high in map(forecast.interval, (80, 95))
                ]
                columns[f"{method}, from {n} points"][code] = "{:.2f}, {:.2f}".format(*shares)
    show(pd.DataFrame(columns), "True model")


if __name__ == "__main__":
    main()
