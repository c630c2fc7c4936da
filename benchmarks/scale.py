"""Time and memory against the number of series and their length.

    uv run --group peers python benchmarks/scale.py --plot scale.png

Each size runs in a process of its own, warm, on made-up monthly series. Memory is the process's
peak, with the input table in it. A peer is not run where it would take over a minute.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
from common import LIBRARIES, long_table, machine, made_up, show, timed


def measure(library: str, series: int, length: int, beside: int = 0) -> dict[str, object]:
    """`beside` is the length of one further series."""
    extra = list(made_up(1, beside)) if beside else []
    run = partial(LIBRARIES[library], h=12, period=12)
    warming = min(series, 1000) if library == "etsjax" else 1
    run(long_table([*made_up(warming, length), *extra]))
    table = long_table([*made_up(series, length), *extra])
    wall, (cpu, forecasts) = timed(partial(timed, partial(run, table)), time.perf_counter)
    if forecasts["ETS"].isna().any():
        raise RuntimeError("some forecasts are missing")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    size = {"library": library, "series": series, "length": length, "beside": beside}
    return size | {"CPU s": cpu, "wall s": wall, "GiB": peak / 2**30}


def in_new_process(*args: object) -> dict[str, object]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *args).result()


def plot(results: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    ax = figure.subplots()
    for library, rows in results.groupby("library", sort=False):
        ax.loglog(rows["series"], rows["CPU s"], marker="o", label=library)
    ax.set(xlabel="monthly series of 60 points", ylabel="warm CPU seconds")
    ax.set_title("Automatic ETS, table to table", loc="left")
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--most", type=int, default=100_000, help="series")
    parser.add_argument("--peers", nargs="*", default=["aeon", "statsforecast"])
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    print(machine())
    rows = []
    for library in ["etsjax", *args.peers]:
        series = 1
        while series <= args.most:
            rows.append(in_new_process(library, series, 60))
            if library != "etsjax" and rows[-1]["CPU s"] > 6:
                break
            series *= 10
    long = [in_new_process("etsjax", 1, 100_000), in_new_process("etsjax", 10_000, 60, 100_000)]
    show(pd.DataFrame(rows + long).set_index("library"))
    if args.plot:
        plot(pd.DataFrame(rows), args.plot)


if __name__ == "__main__":
    main()
