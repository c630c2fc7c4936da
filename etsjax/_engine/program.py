"""The compiled program that fits a block of lanes, on one device or on several."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from etsjax._batch.programs import Program
from etsjax.core._estimate.problem import Estimate, Recipe, Series
from etsjax.core._estimate.search import Layout, Stopping, search
from etsjax.core._estimate.setup import Lanes, set_up
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.types import MAX_FREE_SEASON, Array, State
from etsjax.core._solve.xla import as_one_kernel

_LANES_PER_SERIES = 9  # the default seasonal models, from one start each


@dataclass(frozen=True)
class Shape:
    """The sizes of a block. On a CPU they follow from the capacity alone, so that a series meets
    the same program, and gets the same result, whatever else is in the panel."""

    capacity: int  # rows
    series: int
    lanes: int
    width: int  # lanes that advance together

    @classmethod
    def of(cls, capacity: int, waiting: int, on_cpu: bool) -> "Shape":
        if on_cpu:
            series = int(np.clip((1 << 18) // capacity, 1, 256))
            width = 64 if capacity <= 512 else 32 if capacity <= 8192 else 16
        else:
            series = max(1, min((1 << 24) // capacity, rounded_up(waiting, 256, 8)))
            width = max(64, min(2 * series, (1 << 25) // capacity))
        return cls(capacity, series, max(64, _LANES_PER_SERIES * series), width)


def rounded_up(size: Any, smallest: int, ratio: int) -> Any:
    """The first of `smallest`, `smallest * ratio`, … that holds `size`: few sizes, few programs."""
    sizes = smallest * ratio ** np.arange(32 // int(np.log2(ratio)))
    found = sizes[np.searchsorted(sizes, size)]
    return found if found.ndim else int(found)


def capacities(lengths: np.ndarray) -> np.ndarray:
    """A block costs time by its longest series, not its capacity, so the steps can be coarse."""
    return np.where(lengths <= 8192, rounded_up(lengths, 128, 4), rounded_up(lengths, 8192, 2))


class Block(NamedTuple):
    """One device's share of the work. The last axis of each array is series or lanes."""

    series: Series
    given: State | None
    lanes: Lanes
    count: Array  # (1,) lanes in use


class Settings(NamedTuple):
    """Numbers that can change without a new program."""

    bounds: Bounds
    prior: Array
    stopping: Stopping


class Outcome(NamedTuple):
    value: Array
    evaluations: Array
    season_dof: Array
    estimate: Estimate


@dataclass(frozen=True)
class Kind:
    """All that a program is compiled for."""

    recipe: Recipe
    shape: Shape
    relative_trend: bool  # whether any lane may have one; its power function is slow
    regressors: int
    given: bool
    capped: bool  # whether a start has a sixth entry, the most that alpha may be
    dtype: np.dtype


def fit_block(kind: Kind, fused: bool, block: Block, settings: Settings) -> Outcome:
    recipe, form = kind.recipe, block.lanes.form
    form = form._replace(
        relative_trend=kind.relative_trend and form.relative_trend,
        relative_season=recipe.period > 1 and form.relative_season,
    )

    def prepare() -> Any:
        lanes = block.lanes._replace(form=form)
        low, high = settings.bounds
        if kind.capped:
            high = high._replace(alpha=jnp.clip(lanes.start[5], low.alpha, high.alpha))
        problem, dof = set_up(recipe.period, block.series, lanes, Bounds(low, high), 0, block.given)
        return problem._replace(space=problem.space._replace(form=block.lanes.form)), dof

    calls_library = kind.regressors or recipe.period > MAX_FREE_SEASON
    problem, season_dof = (as_one_kernel(prepare) if fused and not calls_library else prepare)()
    problem = problem._replace(space=problem.space._replace(form=form), prior=settings.prior)
    layout = Layout(kind.shape.width, "search" if fused else None)
    which, count = block.lanes.series, block.count[0]
    optimum = search(recipe, problem, block.series, which, count, settings.stopping, layout)
    return Outcome(optimum.value, optimum.evaluations, season_dof, optimum.estimate)


def sharded(function: Callable[..., Any], devices: tuple[Any, ...]) -> Callable[..., Any]:
    """Give each device its own slice of the block's last axes. No device talks to another."""
    if len(devices) == 1:
        return function
    mesh = Mesh(np.array(devices), ("lanes",))

    def by_lanes(tree: Any) -> Any:
        return jax.tree.map(lambda a: PartitionSpec(*[None] * (a.ndim - 1), "lanes"), tree)

    def spread(block: Block, settings: Settings) -> Outcome:
        specs = {
            "in_specs": (by_lanes(block), PartitionSpec()),
            "out_specs": by_lanes(jax.eval_shape(function, block, settings)),
        }
        return jax.shard_map(function, mesh=mesh, check_vma=False, **specs)(block, settings)

    return spread


@lru_cache(maxsize=128)
def fit_program(kind: Kind, devices: tuple[Any, ...]) -> Program:
    def build(fused: bool) -> Callable[..., Any]:
        return sharded(partial(fit_block, kind, fused), devices)

    return Program(build, devices[0].platform == "cpu")
