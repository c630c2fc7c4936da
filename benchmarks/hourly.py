"""Dated hourly data beside FLAIR and augurs' MSTL: warm CPU seconds, with 95% intervals.

    uv run --group peers python benchmarks/hourly.py M4_HOURLY.csv

The file is a long table of M4's 414 hourly series, each with its 48 test values at the end.
"""

import argparse
from functools import partial
from pathlib import Path

import augurs
import flaircast
import numpy as np
from common import long_table, m4_hourly, machine, timed

import etsjax

HORIZON = 48


def with_etsjax(series: list[np.ndarray]) -> np.ndarray:
    table = long_table(series)
    table["ds"] = table["ds"].to_numpy().astype("datetime64[h]")
    return etsjax.forecast(table, HORIZON, level=95)["ETS"].to_numpy().reshape(-1, HORIZON)


def with_augurs(series: list[np.ndarray]) -> np.ndarray:
    points = []
    for y in series:
        model = augurs.MSTL.ets([24, 168])
        model.fit(y)
        points.append(model.predict(HORIZON, 0.95).point())
    return np.array(points)


def with_flair(series: list[np.ndarray]) -> np.ndarray:
    paths = [flaircast.forecast(y, HORIZON, "H", seed=0) for y in series]
    return np.quantile(paths, [0.025, 0.5, 0.975], axis=1)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    data, t = m4_hourly(parser.parse_args().file), np.arange(50_000 + HORIZON)
    long = (100 + 30 * np.sin(t * np.pi / 12)) * np.where(t // 24 % 7 > 4, 0.7, 1)
    long *= np.random.default_rng(0).lognormal(0, 0.05, len(t))
    print(machine())
    for name, series, test in [
        ("M4 hourly", data.history, data.test),
        ("50,000 points", [long[:-HORIZON]], long[-HORIZON:]),
    ]:
        scale = np.array([np.abs(y[24:] - y[:-24]).mean() for y in series])[:, None]
        for run in (with_etsjax, with_augurs, with_flair):
            run(series if run is with_etsjax else series[:1])
            seconds, points = min(
                (timed(partial(run, series)) for _ in range(2)), key=lambda pair: pair[0]
            )
            mase = (np.abs(points - test) / scale).mean()
            print(f"{name:14}{run.__name__[5:]:8}{seconds:7.3f} s, MASE {mase:.3f}", flush=True)


if __name__ == "__main__":
    main()
