"""What the default forecast would ask of an H100, found without one.

    uv run --with "jax[cuda13]" python benchmarks/gpu_report.py --chip h100_sxm.txtpb

The chip's description is xla/backends/gpu/target_config/specs/h100_sxm.txtpb in openxla/xla. Each
program of a block is compiled for it, and its launches, waits and bytes are read from the result.
Bytes are all that kernels read and write, as if there were no cache.

Without `--chip`, it measures on a CPU what needs no compiler: the share of the search's evaluations
that are useful, and the host's own work for a million series.
"""

import argparse
import math
import re
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
from common import made_up, timed
from jax.experimental import topologies

import etsjax
from etsjax._batch import programs
from etsjax._batch.hardware import Hardware
from etsjax._batch.programs import Program
from etsjax.core._estimate import search

LENGTH, BLOCK = 60, 131_072
_LINE = re.compile(r"\s+(?:ROOT )?(%\S+) = (.*?) ([a-z-]+)\((.*?)\)(.*)")
_KERNELS = "fusion", "fusion-start", "custom-call", "copy", "sort"


def forecast(y: np.ndarray) -> object:
    return etsjax.forecast(y, 12, period=12, level=95, progress=False)


def stand_in(seen: Callable[[Program, tuple], object] = lambda *_: None) -> Callable:
    """In place of running a program: results of the right shapes, as for series with no zeros."""
    results = {}

    def call(program: Program, *block: object) -> object:
        if program not in results:
            seen(program, block)
            shapes = jax.eval_shape(program.jitted(False), *block)
            results[program] = jax.tree.map(
                lambda a: np.broadcast_to(np.zeros((), a.dtype), a.shape), shapes
            )
            if hasattr(chosen := results[program], "reached"):
                results[program] = chosen._replace(reached=chosen.reached + LENGTH)
            elif hasattr(parts := type(chosen) is tuple and chosen[-1], "reached"):
                results[program] = chosen[0], parts._replace(reached=parts.reached + LENGTH)
        return results[program]

    return call


def without_a_device(call: Callable, run: Callable[[], object]) -> object:
    with (
        patch.object(Hardware, "on_cpu", False),
        patch.object(Program, "ready", True),
        patch.object(Program, "__call__", call),
    ):
        return run()


def computations(text: str) -> dict[str, dict[str, tuple]]:
    """Each one's operations by name: the kind, the result's bytes, the operands and the rest."""
    found = {}
    for line in text.splitlines():
        if title := re.match(r"(ENTRY|%\S+) .*\{$", line):
            own = found[title[1]] = {}
        elif match := _LINE.match(line):
            arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", match[2])
            size = sum(
                int(bits or 8) // 8 * math.prod(int(n) for n in shape.split(",") if n)
                for bits, shape in arrays
            )
            own[match[1]] = match[3], size, re.findall(r"%[\w.-]+", match[4]), match[5]
    return found


def called(rest: str, role: str) -> str:
    return re.search(rf"{role}=(%[\w.-]+)", rest)[1]


def moved(module: dict, own: dict, operation: tuple) -> int:
    """A fusion's input counts only as far as its slices go, and a write in place by its part."""
    kind, size, operands, rest = operation
    if not kind.startswith("fusion"):
        return size + sum(own[name][1] for name in operands)
    inside = module[called(rest, "calls")]
    for kind, _, operands, _ in inside.values():
        if kind in ("dynamic-update-slice", "scatter"):
            size -= inside[operands[0]][1] - inside[operands[1 + (kind == "scatter")]][1]

    def read(name: str) -> int:
        total = 0
        for user, (kind, result, operands, _) in inside.items():
            if name in operands and not (
                kind in ("dynamic-update-slice", "scatter") and operands[0] == name
            ):
                total += (
                    read(user)
                    if kind == "bitcast"
                    else result
                    if kind in ("slice", "dynamic-slice", "gather")
                    else inside[name][1]
                )
        return min(total, inside[name][1])

    return max(size, 0) + sum(read(name) for name, each in inside.items() if each[0] == "parameter")


def cost(module: dict, name: str, rounds: list[Counter]) -> Counter:
    """A loop whose length the host must wait for counts once, and is added to `rounds`."""
    total = Counter()
    for operation in module[name].values():
        kind, rest = operation[0], operation[3]
        if kind in _KERNELS:
            total += Counter(launches=1, bytes=moved(module, module[name], operation))
        elif kind == "call":
            total += cost(module, called(rest, "to_apply"), rounds)
        elif kind == "conditional":
            total["waits"] += 1
        elif kind == "while":
            body = cost(module, called(rest, "body"), rounds)
            if trips := re.search(r'known_trip_count":\{"n":"(\d+)', rest):
                total += Counter({key: value * int(trips[1]) for key, value in body.items()})
            else:
                rounds.append(body)
                total["waits"] += 1
    return total


def compiled_for(chip: Path) -> None:
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=chip.read_text(), topology="1x1x1"
    )
    mesh = jax.sharding.Mesh(topology.devices, "device")
    place = jax.sharding.NamedSharding(mesh, jax.P())

    def report(program: Program, block: tuple) -> None:
        shapes = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place), block
        )
        executable, rounds = program.jitted(False).lower(*shapes).compile(), []
        once = cost(computations(executable.as_text()), "ENTRY", rounds)
        name = getattr((*program._static, None)[0], "__name__", program._function.__name__)
        print(
            f"{name:15}{once['launches']:6} launches, {once['waits']} waits, "
            f"{once['bytes'] / BLOCK:8,.0f} bytes a series; "
            f"{executable.memory_analysis().temp_size_in_bytes / 1e9:.1f} GB",
            flush=True,
        )
        if name == "_fit_group":
            width = search.Layout.for_accelerator(block[0].wanted.size).width
            widest = max(rounds, key=lambda each: each["bytes"])
            print(
                "  each evaluation, with its share of the refill: "
                f"{widest['launches'] / search._ROUND:.0f} launches, {widest['waits']} waits, "
                f"{widest['bytes'] / search._ROUND / width:,.0f} bytes a lane, {width:,} lanes wide"
            )

    without_a_device(stand_in(report), partial(forecast, made_up(BLOCK, LENGTH)))


def useful_share(scale: int = 64) -> float:
    """The accelerator's queue, with every width and the block `scale` times smaller."""
    spent, step, layout = [], search._step, search.Layout.for_accelerator

    def counted(*args: object) -> object:
        result = step(*args)
        jax.debug.callback(lambda done: spent.append(done.size), args[-2].done)
        return result

    def smaller(lanes: int) -> search.Layout:
        width, _, _, narrower = layout(lanes * scale)
        return search.Layout(width // scale, None, False, tuple(each // scale for each in narrower))

    with (
        patch.object(Hardware, "on_cpu", False),
        patch.object(search, "_step", counted),
        patch.object(search.Layout, "for_accelerator", smaller),
        patch.object(programs.store, "entry_for", lambda *_: None),
    ):
        evaluations = []
        call = Program.__call__

        def spy(program: Program, *block: object) -> object:
            result = call(program, *block)
            if hasattr(result, "evidence"):
                evaluations.append(int(result.tried.evaluations.sum()))
            return result

        with patch.object(Program, "__call__", spy):
            forecast(made_up(BLOCK // scale, LENGTH))
    print(f"{sum(evaluations) / (BLOCK // scale):.0f} useful evaluations a series")
    return sum(evaluations) / sum(spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chip", type=Path)
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    if args.chip:
        return compiled_for(args.chip)
    print(f"Useful evaluations: {useful_share():.0%}")
    run, call = partial(forecast, made_up(1_000_000, LENGTH)), stand_in()
    seconds = min(
        timed(partial(without_a_device, call, run), time.process_time)[0] for _ in range(2)
    )
    print(f"The host's work for a million series: {seconds:.1f} CPU seconds")


if __name__ == "__main__":
    main()
