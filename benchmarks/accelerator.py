"""The default forecast of many made-up monthly series, on JAX's default devices.

    uv run --with "jax[cuda13]" python benchmarks/accelerator.py

It prints wall seconds, array to table.
"""

import argparse
import time
from functools import partial

import jax
import numpy as np
from common import machine, made_up, timed

import etsjax


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=1_000_000)
    parser.add_argument("--length", type=int, default=60)
    parser.add_argument("--dtypes", nargs="+", default=["float64", "float32"])
    args = parser.parse_args()
    whole = made_up(args.series, args.length + 12)
    y, test = whole[:, :-12], whole[:, -12:]
    naive = np.abs(y[:, 12:] - y[:, :-12]).mean(axis=1, keepdims=True)
    print(f"{machine()}\n{len(jax.local_devices())} x {jax.local_devices()[0].device_kind}")

    for dtype in args.dtypes:
        for label in ("first call", "warm"):
            run = partial(etsjax.forecast, y, 12, period=12, level=[95], dtype=dtype)
            seconds, table = timed(run, time.perf_counter)
            mase = (np.abs(table["ETS"].to_numpy().reshape(test.shape) - test) / naive).mean()
            print(
                f"{args.series:,} series, {dtype}, {label}: {seconds:.1f} s, MASE {mase:.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
