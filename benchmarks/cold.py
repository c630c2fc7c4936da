"""Whole processes beside statsforecast, on all cores: a first run, which compiles, and a second.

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


def process_seconds(call: str, table: Path, cache: str) -> float:
    code = f"import sys; from common import *; table = pd.read_csv(sys.argv[1]); {call}"
    unset = "JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE"  # an install has its bytecode
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment["XDG_CACHE_HOME"] = cache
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
            runs = []
            for _ in range(5 if count < 100 else 1):
                cache = tempfile.mkdtemp(dir=folder)
                calls = CALLS["etsjax"], CALLS["etsjax"], CALLS["statsforecast"]
                runs.append([process_seconds(call, table, cache) for call in calls])
            first, second, theirs = map(median, zip(*runs, strict=True))
            print(
                f"{count:>5} series: statsforecast {theirs:.2f}; etsjax {first:.2f} (ratio "
                f"{theirs / first:.2f}), and then {second:.2f} (ratio {theirs / second:.2f})",
                flush=True,
            )
    print("\nA ratio above 1 means that etsjax is faster.")


if __name__ == "__main__":
    main()
