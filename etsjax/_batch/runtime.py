"""How work is run, as opposed to what is computed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Runtime:
    workers: int | None = None  # threads on a CPU; None is every core that the process may use
    dtype: str | None = None  # "float32" or "float64"; None is float64 except on a TPU
    progress: bool = True  # a bar on long work, where standard error is a terminal or notebook
    hasty: bool = False  # whether the work is so small that programs should not be optimised
    brief: bool = False  # whether a fit will only forecast, and so need not keep all that it tried


QUIET = Runtime(progress=False)


@contextmanager
def progress_bar(
    runtime: Runtime, total: int, unit: str = " series"
) -> Iterator[Callable[[int], object]]:
    """A function to call with the number just done. A bar appears after a second."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (runtime.progress and watched):
        yield lambda done: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit, delay=1, leave=False) as bar:
        yield bar.update
