"""The devices and threads that a call runs on."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import numpy as np

from etsjax._batch.runtime import Runtime
from etsjax.core._api.forks import check_process

Task = TypeVar("Task")
Result = TypeVar("Result")

# Fewer series leave an accelerator idle. An H100 only matched two cores on 1,428 of them.
ACCELERATED = 2048


@dataclass(frozen=True)
class Hardware:
    devices: tuple[Any, ...]
    dtype: np.dtype
    workers: int
    hasty: bool = False  # as in `Runtime`
    tiles: int = 1  # the parts of a block that a program works through in turn

    @classmethod
    def of(cls, runtime: Runtime, series: int = ACCELERATED) -> "Hardware":
        """JAX's default device if one is set. Else every local device of its default backend, or
        the CPU for so few series."""
        check_process()
        chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
        if chosen is None or isinstance(chosen, str):
            devices = tuple(jax.local_devices(backend=chosen))
        else:
            devices = (chosen,)
        dtype = runtime.dtype or ("float32" if devices[0].platform == "tpu" else "float64")
        hardware = cls(devices, np.dtype(dtype), runtime.workers or cores(), runtime.hasty)
        small = series < ACCELERATED and chosen is None and devices[0].platform != "cpu"
        return hardware.cpu() if small and has_cpu() else hardware

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def memory(self) -> int | None:
        """The bytes that JAX may use on each device, if it says."""
        return (self.devices[0].memory_stats() or {}).get("bytes_limit")

    def cpu(self) -> "Hardware":
        return replace(self, devices=tuple(jax.local_devices(backend="cpu")[:1]))

    @contextmanager
    def active(self) -> Iterator[None]:
        """JAX's settings are local to a thread, so each worker enters this for itself."""
        with jax.enable_x64(self.dtype == np.float64), jax.default_device(self.devices[0]):
            yield

    def map(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        """Results in order. On an error or Ctrl-C, the tasks that have not begun are dropped."""

        def run(task: Task) -> Result:
            with self.active():
                return work(task)

        if len(tasks) == 1 or self.workers == 1:
            yield from map(run, tasks)
            return
        pool = ThreadPoolExecutor(self.workers, thread_name_prefix="etsjax")
        try:
            yield from pool.map(run, tasks)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def has_cpu() -> bool:
    """`JAX_PLATFORMS` may leave it out."""
    return "cpu" in (jax.config.jax_platforms or "cpu")  # type: ignore[attr-defined]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
