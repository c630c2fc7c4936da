"""Nanoseconds for each lane and time step in the fit program, on one core.

    uv run python benchmarks/kernel.py

A step is the value and the gradient at one observation. The time of the whole program is divided
by the steps that lanes needed, so it includes start values, the optimiser and idle places.
"""

import time
from functools import partial

from common import machine, made_up, timed

import etsjax
from etsjax._batch.programs import Program


def main() -> None:
    calls, call = [], Program.__call__

    def clocked(program: Program, *inputs: object) -> object:
        seconds, result = timed(partial(call, program, *inputs), time.perf_counter)
        if isinstance(result, Outcome):
            evaluations = result.evaluations[: inputs[0].count[0]]
            seasonal = result.estimate.final.season is not None
            calls.append((seasonal, seconds, evaluations.sum(), len(evaluations)))
        return result

    Program.__call__ = clocked
    print(machine())
    for dtype in ("float64", "float32"):
        for length in (60, 120, 480):
            for series in (1, 2048):
                calls.clear()
                etsjax.fit(made_up(series, length), period=12, dtype=dtype, workers=1)
            for seasonal in (True, False):
                parts = [each[1:] for each in calls if each[0] == seasonal]
                seconds, evaluations, lanes = map(sum, zip(*parts, strict=True))
                print(
                    f"{dtype}, {length:>3} points, {'seasonal' if seasonal else 'no season':>9}: "
                    f"{1e9 * seconds / evaluations / length:5.1f} ns a step, "
                    f"{evaluations / lanes:.1f} evaluations a fit",
                    flush=True,
                )


if __name__ == "__main__":
    main()
