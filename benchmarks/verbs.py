"""Every verb's warm CPU time, as a multiple of the default forecast's, on small and large tables.

uv run python benchmarks/verbs.py
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import long_table, machine, made_up, show, timed

import etsjax
from etsjax.cli._process import run


def verbs(series: int, folder: Path) -> dict[str, Callable[[], object]]:
    whole = long_table(made_up(series, 84))
    whole["price"] = np.random.default_rng(0).normal(size=len(whole))
    whole["ds"] = pd.date_range("2015", periods=84, freq="MS")[whole["ds"]]
    table, test = whole[whole["ds"] < "2021"], whole[whole["ds"] >= "2021"]
    counts = table.assign(y=np.random.default_rng(0).poisson(table["y"] / 50))
    forecast, fit = partial(etsjax.forecast, h=12, level=[80, 95]), etsjax.fit(table)
    ahead, night = fit.forecast(12), test[test["ds"] == "2021"]
    table.drop(columns="price").to_csv(folder / "in.csv", index=False)
    return {
        "forecast": partial(forecast, table),
        "counts": partial(forecast, counts),
        "one regressor": partial(forecast, table, regressors="price", future=test),
        "absolute loss": partial(forecast, table, loss="absolute"),
        "multiplicative trend": partial(forecast, table, model="MMN"),
        "auto": partial(forecast, table, model="auto"),
        "total_quantile": partial(ahead.total_quantile, 0.95),
        "sample(100)": partial(ahead.sample, 100),
        "accuracy(test)": partial(fit.accuracy, test),
        "fitted": fit.fitted,
        "components": fit.components,
        "update and forecast": lambda: fit.update(night).forecast(12).mean,
        "backtest": partial(etsjax.backtest, table, 12),
        "save and load": lambda: (fit.save(folder / "fit"), etsjax.load(folder / "fit")),
        "command line": partial(
            run, f"forecast {folder}/in.csv -h 12 -l 80,95 -o {folder}/out.csv".split()
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, nargs="+", default=[1, 2000])
    columns = {}
    for series in parser.parse_args().series:
        with tempfile.TemporaryDirectory() as folder:
            times = {
                name: [timed(call)[0] for _ in range(3)]
                for name, call in verbs(series, Path(folder)).items()
            }
        warm = pd.Series({name: min(each) for name, each in times.items()})
        columns[series, "first s"] = pd.Series({name: each[0] for name, each in times.items()})
        columns[series, "warm s"], columns[series, "ratio"] = warm, warm / warm["forecast"]
    print(machine())
    show(pd.DataFrame(columns))


if __name__ == "__main__":
    main()
