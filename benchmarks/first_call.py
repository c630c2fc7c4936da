"""A first call, which compiles, for each kind of data, each in a new process with an empty cache.

    uv run python benchmarks/first_call.py

It prints wall seconds, and their ratio to those of plain monthly data.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from common import long_table, machine, made_up, show, timed

HOLIDAYS, REGRESSOR = {"holidays": "US"}, {"regressors": "price"}
KINDS = {  # rows, their frequency, and options
    "monthly, with no dates": (60, None, {"period": 12}),
    "monthly": (60, "MS", {}),
    "monthly, with holidays": (60, "MS", HOLIDAYS),
    "monthly, with a regressor": (60, "MS", REGRESSOR),
    "daily": (730, "D", {}),
    "daily, with holidays": (730, "D", HOLIDAYS),
    "daily, with both": (730, "D", HOLIDAYS | REGRESSOR),
}


def first_call(series: int, rows: int, freq: str | None, options: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        import etsjax

        table = long_table(made_up(series, rows + 12))
        table["price"] = np.random.default_rng(0).uniform(1, 2, len(table))
        past = table["ds"] < rows
        if freq:
            table["ds"] = pd.date_range("2020", periods=rows + 12, freq=freq)[table["ds"]]
        future = table[~past] if "regressors" in options else None
        run = partial(etsjax.forecast, table[past], 12, level=95, future=future, **options)
        return timed(run, time.perf_counter)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, nargs="+", default=[1, 200])
    print(machine())
    found = {}
    for series in parser.parse_args().series:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            calls = {name: pool.submit(first_call, series, *kind) for name, kind in KINDS.items()}
        seconds = pd.Series({name: call.result() for name, call in calls.items()})
        found |= {
            f"{series} series": seconds,
            f"{series}, over the first": seconds / seconds.iloc[0],
        }
    show(pd.DataFrame(found), "Data")


if __name__ == "__main__":
    main()
