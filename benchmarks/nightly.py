"""Nightly updates beside nightly refits, on daily sales.

    uv run python benchmarks/nightly.py M5_ITEMS.csv

Each night's forecast of the next week is scored by the quantile loss over the deciles, scaled by
each item's weekly changes. Times are warm CPU seconds, and include the forecasts.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from common import machine, timed

import etsjax

HORIZON, DECILES = 7, np.arange(1, 10) / 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a long table in which every item has every day")
    parser.add_argument("--nights", type=int, default=100)
    args = parser.parse_args()
    sales = pd.read_csv(args.file, parse_dates=["ds"]).pivot(
        index="ds", columns="unique_id", values="y"
    )
    first = len(sales) - HORIZON - args.nights
    scale = sales[:first].diff(7).abs().mean().to_numpy()[:, None]
    fit, seconds, losses, refits = etsjax.fit(sales[:first]), np.zeros(2), np.zeros(2), 0
    fit.update(sales[first : first + 1]).forecast(HORIZON).quantile(0.5)

    def night(make: partial) -> tuple[etsjax.Fit, np.ndarray]:
        return (made := make()), made.forecast(HORIZON).quantile(DECILES)

    for day in range(first + 1, first + args.nights + 1):
        ways = partial(etsjax.fit, sales[:day]), partial(fit.update, sales[day - 1 : day])
        for way, make in enumerate(ways):
            taken, (fit, quantiles) = timed(partial(night, make))
            miss = sales[day : day + HORIZON].to_numpy().T - quantiles
            losses[way] += 2 * np.mean(miss * (DECILES[:, None, None] - (miss < 0)) / scale)
            seconds[way] += taken
        refits += fit.summary()["refitted"].sum()
    print(
        f"{machine()}\n{sales.shape[1]} items, {args.nights} nights, "
        f"{refits} refits within the updates"
    )
    for name, (refitting, updating) in {"loss": losses / args.nights, "seconds": seconds}.items():
        print(
            f"{name}: refits {refitting:.4f}, updates {updating:.4f}, "
            f"ratio {updating / refitting:.3f}"
        )


if __name__ == "__main__":
    main()
