"""The default forecast beside statsforecast's and aeon's AutoETS: time and accuracy.

    uv run --group peers python benchmarks/competitions.py

Times are warm CPU seconds from a long table to a table of forecasts with intervals. etsjax's are so
short that they vary, so each is the median of five.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    LIBRARIES,
    SUBSETS,
    Data,
    competition,
    joined,
    long_table,
    m4_hourly,
    machine,
    show,
    timed,
)

import etsjax

DIGITS = {"MASE": ".3f", "MSIS": ".2f", "cover80": ".2f", "cover95": ".2f", "seconds": ".3f"}


def measure(data: Data, library: str, options: dict[str, str]) -> dict[str, float]:
    run, table = partial(LIBRARIES[library], h=data.h, period=data.period), long_table(data.history)
    if library == "etsjax":
        run = partial(run, **options)
    run(table if library == "etsjax" else table[table["unique_id"] < 2])  # they all compile
    runs = [timed(partial(run, table)) for _ in range(5 if library == "etsjax" else 1)]
    seconds, forecasts = float(np.median([each[0] for each in runs])), runs[0][1]
    return {"seconds": seconds, **data.scores(forecasts, "ETS")}


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """Total time over etsjax's, geometric means of ratios to statsforecast, and mean coverage."""
    totals = results["seconds"].groupby("library").sum()
    table = pd.DataFrame({"seconds": totals, "time ratio": totals / totals["etsjax"]})
    if "statsforecast" in totals:
        scores = results[["MASE", "MSIS"]]
        ratios = scores.div(scores.xs("statsforecast", level="library"), level="subset")
        table = table.join(np.exp(np.log(ratios).groupby("library").mean()).add_suffix(" ratio"))
    return table.join(results[["cover80", "cover95"]].groupby("library").mean())


def likelihood_share(path: Path, dtype: str | None) -> float:
    """The share of M3 where, for the model that R chose, we come within 0.1 of R or beat it."""
    theirs, reached = pd.read_csv(path, index_col="unique_id"), 0
    for subset in SUBSETS["M3"]:
        data = competition("M3", subset)
        history = dict(zip(data.names, data.history, strict=True))
        for code, chosen in theirs.loc[data.names].groupby("model"):
            series = [history[name] for name in chosen.index]
            with warnings.catch_warnings(action="ignore", category=etsjax.FitWarning):
                ours = etsjax.fit(series, code, data.period, dtype=dtype).summary()["loglik"]
            reached += (ours.to_numpy() >= chosen["loglik"].to_numpy() - 0.1).sum()
    return reached / len(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sets", nargs="*", choices=SUBSETS, default=list(SUBSETS))
    parser.add_argument("--peers", nargs="*", default=["statsforecast", "aeon"])
    parser.add_argument("--model", default="combined")
    parser.add_argument("--dtype")
    parser.add_argument("--m4-hourly", type=Path, help="a long CSV of M4's hourly series")
    parser.add_argument("--r-fits", type=Path, help="a CSV of R's model and loglik for M3")
    args = parser.parse_args()
    sets = {name: {s: competition(name, s) for s in SUBSETS[name]} for name in args.sets}
    if args.m4_hourly:
        sets["M4"] = {"hourly": m4_hourly(args.m4_hourly)}
    print(machine())
    for name, subsets in sets.items():
        rows = {
            (subset, library): measure(data, library, {"model": args.model, "dtype": args.dtype})
            for subset, data in subsets.items()
            for library in ["etsjax", *args.peers]
        }
        results = pd.DataFrame(rows).T.rename_axis(["subset", "library"])
        by_subset = results.unstack(sort=False)
        cells = {column: joined(by_subset[column], digits) for column, digits in DIGITS.items()}
        show(pd.DataFrame(cells), name)
        show(summary(results), name)
    if args.m4_hourly:
        data = sets["M4"]["hourly"]
        naive = etsjax.forecast(data.history, data.h, etsjax.SeasonalNaive(), period=data.period)
        print(f"\nSeasonal naive has MASE {data.scores(naive, 'SeasonalNaive')['MASE']:.3f}")
    if args.r_fits:
        print(
            f"\nLikelihood at least R's less 0.1: {likelihood_share(args.r_fits, args.dtype):.2%}"
        )


if __name__ == "__main__":
    main()
