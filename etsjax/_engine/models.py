"""Many fitted models, one a lane, and the core's functions over blocks of them."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Program
from etsjax._engine.program import rounded_up
from etsjax.core._model.recursion import Step, history, less_regression, paths, run, state_after
from etsjax.core._model.types import Array, Form, Smoothing, State, take_lanes
from etsjax.core._predict.moments import moments
from etsjax.core._solve.xla import as_one_kernel

Tree = TypeVar("Tree")


class Models(NamedTuple):
    """NumPy arrays with lanes last, for series of unit size."""

    form: Form
    smoothing: Smoothing
    initial: State
    final: State  # after the last observed value
    sigma2: np.ndarray
    coefficients: np.ndarray | None  # (columns, lanes)


def with_season(estimates: Any, period: int) -> Any:
    """Give models without a season one of zeros, so that they can be handled with the others."""
    if period == 1 or estimates.final.season is not None:
        return estimates
    zeros = np.zeros((period, len(estimates.final.level)), estimates.final.level.dtype)
    initial, final = (state.replace(season=zeros) for state in (estimates.initial, estimates.final))
    return estimates._replace(initial=initial, final=final)


def joined(trees: Sequence[Tree]) -> Tree:
    """Trees of arrays, joined along their last axes."""
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *trees)


def resized(array: np.ndarray, lanes: int, dtype: np.dtype, fill: float = 0) -> np.ndarray:
    """An array padded to `lanes`, in `dtype` if it holds floats."""
    if array.shape[-1] == lanes:
        return array.astype(dtype, copy=False) if array.dtype.kind == "f" else array
    block = np.full(
        (*array.shape[:-1], lanes), fill, dtype if array.dtype.kind == "f" else array.dtype
    )
    block[..., : array.shape[-1]] = array
    return block


@lru_cache(maxsize=256)
def _program(function: Callable[..., Any], static: tuple[Any, ...], *key: Any) -> Program:
    """`key` is the device and the arguments' shapes."""

    def build(fused: bool) -> Callable[..., Any]:
        bound = partial(function, *static)
        return as_one_kernel(bound) if fused and function is _moments else bound

    return Program(build, key[0].platform == "cpu")


def in_blocks(
    function: Callable[..., Any], static: tuple[Any, ...], args: Any, cost: int, hardware: Hardware
) -> Any:
    """`function(*static, *args)` over all lanes, in blocks of one size. A lane holds about `cost`
    numbers."""
    lanes = jax.tree.leaves(args)[0].shape[-1]
    width = int(np.clip((1 << 15) // rounded_up(cost, 1, 2), 8, 1024))
    if not hardware.on_cpu:
        width = min(width * 1024, rounded_up(lanes, width, 8))
    results = []
    with hardware.active():
        for first in range(0, max(lanes, 1), width):
            part = take_lanes(args, slice(first, first + width))
            block = jax.tree.map(lambda a: resized(a, width, hardware.dtype), part)
            leaves, structure = jax.tree.flatten(block)
            key = hardware.devices[0], hardware.dtype, structure, tuple(a.shape for a in leaves)
            results.append(_program(function, static, *key)(*block))
    return take_lanes(joined(results), slice(0, lanes))


def known(form: Form, growth: bool, state: State) -> Form:
    """Settle the flags that no lane has, so that their arithmetic is not compiled."""
    return form._replace(
        relative_trend=growth and form.relative_trend,
        relative_season=state.season is not None and form.relative_season,
    )


def _horizon_size(steps: int) -> int:
    return rounded_up(steps, 24, 2 if steps > 96 else 4)


def _moments(steps: int, form: Form, smoothing: Smoothing, state: State, sigma2: Array) -> Any:
    return jnp.stack(moments(known(form, False, state), smoothing, state, sigma2, steps))


def exact_moments(models: Models, steps: int, hardware: Hardware) -> np.ndarray:
    """`(2, steps, lanes)` means and variances from the final states, for classes 1 to 3."""
    size, state = _horizon_size(steps), models.final
    seasonal = np.zeros(len(state.level), bool)
    if state.season is not None:
        seasonal = state.season.any(axis=0) | (models.smoothing.gamma != 0)
    results = np.empty((2, steps, len(seasonal)))
    # Each position of a season costs as much as a whole lane without one.
    for members, start in ((seasonal, state), (~seasonal, state.replace(season=None))):
        if members.any():
            lanes = slice(None) if members.all() else np.flatnonzero(members)
            args = take_lanes((models.form, models.smoothing, start, models.sigma2), lanes)
            cost = max(size // 8, 8 * min(size, 1 if start.season is None else len(start.season)))
            results[..., lanes] = in_blocks(_moments, (size,), args, cost, hardware)[:, :steps]
    return results


def compile_moments(hardware: Hardware, period: int) -> None:
    """Compile for the shortest horizon, which is the likeliest, and the one that a fit checks."""
    one = np.ones(1)
    state = State(one, one, np.ones((period, 1)) if period > 1 else None)
    form, smoothing = Form(*[one > 1] * 5), Smoothing(*[one] * 4)
    exact_moments(Models(form, smoothing, state, state, one, None), 1, hardware)


def _paths(
    growth: bool, classical: bool, form: Form, smoothing: Smoothing, state: State, e: Array
) -> Any:
    return paths(known(form, growth, state), smoothing, state, e, classical)


def future_paths(
    models: Models, shocks: np.ndarray, classical: bool, hardware: Hardware
) -> np.ndarray:
    """`(steps, lanes)` values from the final states, for shocks of that shape and variance 1."""
    size = _horizon_size(len(shocks))
    innovations = np.pad(shocks * np.sqrt(models.sigma2), ((0, size - len(shocks)), (0, 0)))
    static = bool(models.form.relative_trend.any()), classical
    args = models.form, models.smoothing, models.final, innovations
    return in_blocks(_paths, static, args, size // 8, hardware)[: len(shocks)]


def _filter(
    growth: bool,
    classical: bool,
    form: Form,
    smoothing: Smoothing,
    state: State,
    y: Array,
    stop: Array,
) -> tuple[Step, State]:
    steps = run(known(form, growth, state), smoothing, state, y, y == y, classical)
    return steps, state_after(history(state, steps), stop)


def lane_batches(
    panel: Panel, row: np.ndarray, models: Models
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Lanes of similar length, with `(size, lanes)` of their series less the regressors' effect."""
    sizes = rounded_up(panel.lengths[row], 8, 4)
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        for lanes in np.array_split(alike, -(-len(alike) // max(1, (1 << 20) // size))):
            columns = [panel.padded(row[lanes], size, x).T for x in panel.regressors.values()]
            coefficients = take_lanes(models.coefficients, lanes)
            yield lanes, less_regression(panel.padded(row[lanes], size).T, columns, coefficients)


def filtered(
    models: Models,
    state: State,
    y: np.ndarray,
    stop: np.ndarray,
    classical: bool,
    hardware: Hardware,
) -> tuple[Step, State]:
    """Run from `state` over `y`. Also gives the state once each lane has taken `stop` steps."""
    static = bool(models.form.relative_trend.any()), classical
    args = models.form, models.smoothing, state, y, stop.astype(np.int32)
    return in_blocks(_filter, static, args, len(y), hardware)
