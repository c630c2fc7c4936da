"""Whole processes beside statsforecast, on all cores: imports, compiling and no cache.

uv run --group peers python benchmarks/cold.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from common import competition, long_table, machine, timed

CALLS = {
    "etsjax": "with_etsjax(table, 18, 12)",
    "statsforecast": f"with_statsforecast(table, 18, 12, jobs={os.cpu_count()})",
}


def process_seconds(call: str, table: Path) -> float:
    code = f"import sys; from common import *; table = pd.read_csv(sys.argv[1]); {call}"
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    command = [sys.executable, "-c", code, str(table)]
    run = partial(subprocess.run, command, cwd=Path(__file__).parent, env=environment, check=True)
    return timed(run, time.perf_counter)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, nargs="+", default=[1, 1428])
    args = parser.parse_args()
    history = competition("M3", "monthly").history
    print(f"{machine()}\n\nWall seconds on M3's monthly series")
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "table.csv"
        for count in args.series:
            long_table(history[-count:]).to_csv(table, index=False)
            runs = [
                [process_seconds(c, table) for c in CALLS.values()]
                for _ in range(5 if count < 100 else 1)
            ]
            ours, theirs = map(median, zip(*runs, strict=True))
            times = f"etsjax {ours:.2f}, statsforecast {theirs:.2f}"
            print(f"{count:>5} series: {times}, ratio {theirs / ours:.2f}", flush=True)
    print("\nA ratio above 1 means that etsjax is faster.")


if __name__ == "__main__":
    main()
