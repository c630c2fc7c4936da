"""Fit a set of models to every series of a panel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime, progress_bar
from etsjax._engine import models as batch
from etsjax._engine.models import Models
from etsjax._engine.multistep import multistep_errors
from etsjax._engine.program import Block, Kind, Outcome, Settings, Shape, capacities, fit_program
from etsjax._engine.runaway import overshoot
from etsjax.core._estimate.coordinates import STARTS
from etsjax.core._estimate.problem import Recipe, Series
from etsjax.core._estimate.search import Stopping
from etsjax.core._estimate.setup import Lanes
from etsjax.core._model.bounds import Bounds, free_parameters
from etsjax.core._model.errors import Sums, deviance, parameter_count, residual_dof, resolution
from etsjax.core._model.types import Form, State, form_of, take_lanes
from etsjax.core.losses import Likelihood, Loss

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    codes: tuple[str, ...]
    bounds: Bounds
    starts: tuple[tuple[float, ...], ...] = STARTS
    tolerance: float = 1e-5  # on −2 log L
    prior: bool = False
    loss: Loss = Likelihood()  # noqa: RUF009 (it is frozen)
    optimizer: Any = None
    classical: bool = False
    far_ahead: bool = False  # starts also cap alpha, and are judged by their multi-step errors

    @cached_property
    def forms(self) -> Form:
        return Form(*np.array([form_of(code) for code in self.codes]).T)

    @property
    def seasonal(self) -> np.ndarray:
        return np.array([code[-1] != "N" for code in self.codes])

    def parameter_counts(self, season_dof: Any, regressors: Any = 0) -> np.ndarray:
        """k for each code, along the last axis."""
        free = free_parameters(self.forms, self.seasonal, self.bounds)
        return parameter_count(self.forms, free, self.seasonal * season_dof, regressors)


class Job(NamedTuple):
    """Series of unit size that begin with an observed value, and what to fit to each."""

    panel: Panel
    unit: np.ndarray  # (series,) what each was divided by
    eligible: np.ndarray  # (series, codes)
    given: State | None = None  # initial states to hold fixed, series last; NaN is estimated


class Candidates(NamedTuple):
    """The best optimum of each eligible (series, model) pair, in order of series."""

    row: np.ndarray  # in the panel
    code: np.ndarray  # an index into the request's
    models: Models
    deviance: np.ndarray  # of the series at unit size; NaN where the search found nothing
    score: np.ndarray  # what to compare models by: the deviance, or its multi-step analogue
    evenness: np.ndarray  # (mean |ε|)² / mean ε²: 0.64 if normal, and less if a few dominate
    parameters: np.ndarray  # k
    overshoot: np.ndarray  # above 1, the forecast runs away


def fit_panel(
    job: Job, request: Request, runtime: Runtime, finish: Callable[[Candidates], Result]
) -> list[Result]:
    """Fit chunks of series in parallel. `finish` reduces each chunk, which bounds the memory."""
    hardware = Hardware.of(runtime)
    chunks = list(_chunks(job, request, hardware))
    _compile_side_by_side(job, request, hardware, chunks)

    def work(chunk: tuple[Shape, np.ndarray]) -> Result:
        return finish(_fit_chunk(job, request, hardware, *chunk))

    results = []
    with progress_bar(runtime, sum(len(rows) for _, rows in chunks)) as advance:
        for (_, rows), result in zip(chunks, hardware.map(work, chunks), strict=True):
            results.append(result)
            advance(len(rows))
    return results


def _chunks(job: Job, request: Request, hardware: Hardware) -> Iterator[tuple[Shape, np.ndarray]]:
    """Series of similar length, longest first, as many at a time as fill the devices."""
    lengths = job.panel.lengths
    rows = np.flatnonzero(job.eligible.any(axis=1))
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    sizes, devices = capacities(lengths[rows]), len(hardware.devices)
    lanes = max(request.seasonal.sum(), (~request.seasonal).sum()) * len(request.starts)
    for capacity in np.unique(sizes)[::-1].tolist():
        alike = rows[sizes == capacity]
        shape = Shape.of(capacity, -(-len(alike) // devices), hardware.on_cpu)
        most = min(shape.series, shape.lanes // lanes) * devices
        for chunk in np.array_split(alike, -(-len(alike) // most)):
            yield shape, chunk


def _groups(job: Job, request: Request, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Models without a season get a program of their own, which is much faster."""
    for period, members in ((job.panel.period, request.seasonal), (1, ~request.seasonal)):
        if job.eligible[rows][:, members].any():
            yield period, members


def _call(
    job: Job, request: Request, hardware: Hardware, shape: Shape, period: int, blocks: list[Block]
) -> tuple[Any, Block, Settings]:
    """The program for these blocks, one for each device, and its arguments."""
    recipe = Recipe(period, request.loss, request.optimizer, None, request.classical)
    growth, dtype = bool(request.forms.relative_trend.any()), hardware.dtype
    columns, given, capped = len(job.panel.regressors), job.given is not None, request.far_ahead
    kind = Kind(recipe, shape, growth, columns, given, capped, dtype)
    tolerance = max(request.tolerance, 1e-3 if dtype == np.float32 else 0)
    bounds, prior, tolerance = jax.tree.map(dtype.type, (request.bounds, request.prior, tolerance))
    settings = Settings(bounds, prior, Stopping(tolerance, np.int32(recipe.max_steps)))
    return fit_program(kind, hardware.devices), batch.joined(blocks), settings


def _compile_side_by_side(
    job: Job, request: Request, hardware: Hardware, chunks: list[tuple[Shape, np.ndarray]]
) -> None:
    """Compiling is most of a first call's time, and each program takes one core."""
    needed = {
        (s, *group[:1]): group[1] for s, rows in chunks for group in _groups(job, request, rows)
    }

    def compile_fit(shape: Shape, period: int) -> None:
        none = np.zeros(0, np.int64)
        block, _ = _block(job, request, hardware, shape, period, needed[shape, period], none)
        program, *args = _call(
            job, request, hardware, shape, period, [block] * len(hardware.devices)
        )
        program.compile(*args)

    tasks: list[Callable[[], None]] = [partial(compile_fit, *key) for key in needed]
    tasks += [partial(batch.compile_moments, hardware, period) for period in {p for _, p in needed}]
    for _ in hardware.map(lambda task: task(), tasks):
        pass


def _block(
    job: Job,
    request: Request,
    hardware: Hardware,
    shape: Shape,
    period: int,
    members: np.ndarray,
    rows: np.ndarray,
) -> tuple[Block, np.ndarray]:
    """A lane for each start of each eligible pair, and the (row, code) of each pair."""
    panel, dtype, starts = job.panel, hardware.dtype, len(request.starts)

    def columns(points: np.ndarray) -> np.ndarray:
        block = np.full((shape.capacity, shape.series), np.nan, dtype)
        length = panel.lengths[rows].max(initial=0)
        block[:length, : len(rows)] = panel.padded(rows, length, points).T
        return block

    y, regressors = columns(panel.values), None
    if panel.regressors:
        stacked = np.stack([columns(column) for column in panel.regressors.values()], axis=1)
        regressors = np.where(np.isnan(y)[:, None], 0, stacked)
    # Only a user's loss needs the units, and their square may be past float32's range.
    own_loss = callable(request.loss)
    unit = batch.resized(job.unit[rows] if own_loss else np.ones(0), shape.series, dtype, 1)
    given = None if job.given is None else take_lanes(job.given, rows)
    if given is not None:
        given = given if period > 1 else given.replace(season=None)
        given = jax.tree.map(lambda part: batch.resized(part, shape.series, dtype), given)

    which, code = np.nonzero(job.eligible[rows] & members)
    lanes = Lanes(
        np.repeat(which, starts).astype(np.int32),
        take_lanes(request.forms, np.repeat(code, starts)),
        np.tile(np.array(request.starts, dtype).T, len(code)),
    )
    lanes = jax.tree.map(lambda part: batch.resized(part, shape.lanes, dtype), lanes)
    count = np.array([len(code) * starts], np.int32)
    return Block(Series(y, unit, regressors), given, lanes, count), np.stack([rows[which], code])


def _fit_chunk(
    job: Job, request: Request, hardware: Hardware, shape: Shape, rows: np.ndarray
) -> Candidates:
    groups = list(_groups(job, request, rows))
    outcomes, pairs = [], []
    for period, members in groups:
        shares = np.array_split(rows, len(hardware.devices))
        made = [_block(job, request, hardware, shape, period, members, share) for share in shares]
        program, block, settings = _call(
            job, request, hardware, shape, period, [m[0] for m in made]
        )
        used = np.flatnonzero(np.arange(shape.lanes) < block.count[:, None])
        outcome = take_lanes(program(block, settings), used)
        outcomes.append(
            outcome._replace(estimate=batch.with_season(outcome.estimate, groups[0][0]))
        )
        pairs += [m[1] for m in made]
    row, code = batch.joined(pairs)
    return _best_starts(job, request, hardware, row, code, batch.joined(outcomes))


def _best_starts(
    job: Job,
    request: Request,
    hardware: Hardware,
    row: np.ndarray,
    code: np.ndarray,
    outcome: Outcome,
) -> Candidates:
    """Of each pair's optima, the best that does not run away, else the one that does so least."""
    starts, estimate = len(request.starts), outcome.estimate
    order = np.lexsort((code, row))
    row, code = np.repeat(row, starts), np.repeat(code, starts)
    count = job.panel.counts[row]
    columns = 0 if estimate.coefficients is None else (estimate.coefficients != 0).sum(axis=0)
    k = request.parameter_counts(0)[code] + np.rint(outcome.season_dof).astype(int) + columns
    sigma2 = estimate.total.squares / residual_dof(count, k) + resolution(hardware.dtype) ** 2
    form = take_lanes(request.forms, code)
    models = Models(
        form, estimate.smoothing, estimate.initial, estimate.final, sigma2, estimate.coefficients
    )
    found = np.isfinite(outcome.value) & (estimate.excess < 1e-6)
    beyond = np.where(found, overshoot(job.panel, row, models, hardware), np.inf)
    with np.errstate(all="ignore"):
        score = fitness = np.where(found, deviance(estimate.total, count), np.nan)
        total, floor = estimate.total, resolution(hardware.dtype)
        evenness = (total.absolutes / count + floor) ** 2 / (total.squares / count + floor**2)
    value = outcome.value.astype(float)
    if request.far_ahead:
        squares = count * multistep_errors(job.panel, row, models, hardware)
        score = value = np.where(found, deviance(Sums(squares, 0), count), np.nan)
    keys = np.stack([value, np.maximum(beyond, 1), ~found]).reshape(3, -1, starts)
    best = (np.arange(len(order)) * starts + np.lexsort(keys)[:, 0])[order]
    chosen = take_lanes(Candidates(row, code, models, fitness, score, evenness, k, beyond), best)
    return jax.tree.map(lambda a: a.astype(float) if a.dtype == np.float32 else a, chosen)
