"""The baselines and Holt-Winters beside statsforecast: warm CPU seconds, table to table.

    uv run --group peers python benchmarks/classical.py

The series are made up, and monthly. CPU time adds up every thread, so more cores favour neither.
statsforecast's Holt and HoltWinters are AutoETS with and without damping, which is two fits. The
peer here is the one undamped model. It estimates its initial states, so etsjax does so too.
"""

import argparse
from collections.abc import Callable
from functools import partial

import pandas as pd
from common import long_table, machine, made_up, timed
from statsforecast import StatsForecast, models

import etsjax
from etsjax import HoltWinters

PERIOD, HORIZON = 12, 12
PAIRS = {
    "mean": (etsjax.Mean(), models.HistoricAverage()),
    "naive": (etsjax.Naive(), models.Naive()),
    "seasonal-naive": (etsjax.SeasonalNaive(), models.SeasonalNaive(PERIOD)),
    "drift": (etsjax.Drift(), models.RandomWalkWithDrift()),
    "moving-average": (etsjax.MovingAverage(6), models.WindowAverage(6)),
    "simple-fixed": (
        HoltWinters(trend=False, season=False, alpha=0.3),
        models.SimpleExponentialSmoothing(0.3),
    ),
    "simple": (
        HoltWinters(trend=False, season=False),
        models.SimpleExponentialSmoothingOptimized(),
    ),
    "croston": (etsjax.Croston(), models.CrostonClassic()),
    "sba": (etsjax.Croston("sba"), models.CrostonSBA()),
    "tsb": (etsjax.Croston("tsb"), models.TSB(0.1, 0.1)),
    "holt": (HoltWinters(season=False, start="estimated"), models.AutoETS(1, "AAN", damped=False)),
    "additive": (HoltWinters(start="estimated"), models.AutoETS(PERIOD, "AAA", damped=False)),
    "multiplicative": (
        HoltWinters(season="multiplicative", start="estimated"),
        models.AutoETS(PERIOD, "MAM", damped=False),
    ),
}
INTERMITTENT = "croston", "sba", "tsb"
NO_PEER_INTERVALS = {
    "moving-average",
    "simple-fixed",
    "simple",
    *INTERMITTENT,
}  # only conformal ones


def monthly_table(series: int, length: int) -> pd.DataFrame:
    table = long_table(made_up(series, length))
    return table.assign(ds=pd.date_range("2010-01", periods=length, freq="MS")[table["ds"]])


def cpu_seconds(run: Callable[[], pd.DataFrame], repeats: int) -> float:
    """The best of some runs, or of fewer once they have taken ten seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < 10:
        seconds, table = timed(run)
        times.append(seconds)
        if table.isna().any(axis=None):
            raise RuntimeError("some forecasts are missing, so the times would not compare")
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--length", type=int, default=120)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--methods", nargs="+", choices=PAIRS, default=list(PAIRS))
    args = parser.parse_args()
    data = monthly_table(args.series, args.length)
    few = data[data["unique_id"] < 4]

    print(f"{args.series:,} series of {args.length}; {machine()}")
    print(f"\n{'method':16}{'intervals':>10}{'etsjax':>9}{'statsforecast':>15}  ratio")
    for name in args.methods:
        method, peer = PAIRS[name]
        for level in [None] if name in NO_PEER_INTERVALS else [None, [80, 95]]:
            ours = partial(etsjax.forecast, h=HORIZON, model=method, level=level, progress=False)
            theirs = partial(StatsForecast([peer], freq="MS").forecast, h=HORIZON, level=level)
            ours(data), theirs(df=few)  # compile
            mine = cpu_seconds(partial(ours, data), args.repeats)
            other = cpu_seconds(partial(theirs, df=data), args.repeats)
            shown = "yes" if level else "no"
            print(f"{name:16}{shown:>10}{mine:9.3f}{other:15.3f}{other / mine:7.1f}", flush=True)
    sparse = few.assign(y=few["y"].round() * (few["y"] % 1 < 0.3))
    for method, peer in map(PAIRS.get, INTERMITTENT):
        theirs = StatsForecast([peer], freq="MS").forecast(df=sparse, h=1).iloc[:, -1]
        gap = (etsjax.forecast(sparse, 1, method)["Croston"] / theirs - 1).abs().max()
        print(f"{method.variant} differs from statsforecast's by at most {gap:.1e}")
    print("\nA ratio above 1 means that etsjax is faster.")


if __name__ == "__main__":
    main()
