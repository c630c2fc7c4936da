"""How a panel goes to `core` to be fitted: in blocks, each of which runs a few programs."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from etsjax._batch.blocks import FEW, MANY, ByRow, map_blocks, rounded_up, where_needed
from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Call, Target
from etsjax._batch.runtime import Runtime
from etsjax._methods.distributions import Distribution, Tabulated
from etsjax._methods.ets.causes import statuses_of
from etsjax._methods.host import for_core
from etsjax._methods.protocol import OK, Horizon
from etsjax._methods.searching import capacities, laid_out, search_width
from etsjax._methods.state_space import (
    StateSpace,
    at_score,
    data_of,
    forecast_block,
    forms_for,
    future_of,
    gap_sizes,
    horizon_size,
    in_units,
    unfitted,
    without_start,
)
from etsjax.core._combine.choice import Choice, Chosen
from etsjax.core._combine.ensemble import Kind
from etsjax.core._combine.fit import fit_model
from etsjax.core._estimate.data import Data
from etsjax.core._estimate.fit import Plan, Task
from etsjax.core._model.arrays import UNSET
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.names import Model, by_group
from etsjax.core._model.types import Form

_GRID_POINTS = 1 << 13  # in a block
_MOST_DIRECT = 96  # steps, past which a forecast needs narrower blocks than a fit


class Search(NamedTuple):
    model: Model
    codes: tuple[str, ...]
    panel: Panel  # from each series' first value to its last
    first: np.ndarray  # the rows before that
    unit: np.ndarray
    choice: Choice
    bounds: Bounds
    runtime: Runtime

    def run(self) -> Chosen:
        return self._in_blocks(_fit_block, ())

    def forecast(
        self, whole: Panel, horizon: Horizon, probabilities: Sequence[float]
    ) -> tuple[np.ndarray, Distribution] | None:
        """Each block stays on the device from its values to its quantiles."""
        kind, steps, dates = (
            Kind.of(self.model),
            horizon_size(horizon.steps, len(whole)),
            whole.dates,
        )
        closes = dates is not None and dates.almanac is not None and dates.almanac.closes
        if not self._searched or kind is Kind.SIMULATED or steps > _MOST_DIRECT or closes:
            return None
        ahead = _Ahead(kind, steps, horizon.steps, tuple(map(NormalDist().inv_cdf, probabilities)))
        future = future_of(horizon, (*self.panel.regressors,), steps)
        rows = (whole.lengths - self.first).astype(np.int32)
        chosen, counts, values = self._in_blocks(
            partial(_forecast_block, ahead), (rows, future), steps
        )
        status = statuses_of(self.model, self.codes, self.panel, chosen, counts)
        unit = np.where(status == OK, self.unit, np.nan)
        mean, *quantiles = (in_units(part, unit) for part in values)
        return status, Tabulated(mean, dict(zip(probabilities, quantiles, strict=True)))

    @property
    def _searched(self) -> bool:
        """Else a block costs by its size, and not by its longest series."""
        return not (self.model.gridded or self.model.cycled)

    def _in_blocks(
        self, function: Callable[..., Any], more: tuple[Any, ...], steps: int = 12
    ) -> Any:
        """The forecast that will be wanted next is likely to have these `steps`."""
        model, panel, groups = self.model, self.panel, by_group(self.codes)
        data = data_of(panel, self.unit, model)
        if callable(self.choice.plan.recipe.loss) or model.ceiling is not None:
            data = data._replace(unit=for_core(self.unit))  # they are in the user's units
        forms = [forms_for(alike, len(panel), model.family) for alike in groups]
        sizes, width = rounded_up(panel.lengths, 64, 2), _grid_width
        if self._searched:
            lanes = max(map(len, groups)) * len(self.choice.plan.starts)
            sizes = capacities(panel.lengths, Hardware.of(self.runtime, len(panel)).on_cpu)
            width = partial(search_width, lanes, len(panel))
        series = 1 + max(each for each in (0, FEW, MANY) if each < max(len(panel), 1))
        spare = partial(
            _compile_forecast, model, self.codes, (*panel.regressors,), series, min(steps, 24)
        )
        args = forms, self.bounds, data, *more
        return map_blocks(
            function,
            (self.choice, spare),
            args,
            sizes=sizes,
            width=width,
            runtime=self.runtime,
            staged=True,
        )


class _Ahead(NamedTuple):
    kind: Kind
    size: int  # the steps that are compiled for
    steps: int
    scores: tuple[float, ...]


def _grid_width(size: int) -> int:
    return max(1, _GRID_POINTS // size)


def _fit_block(
    run: Callable[..., list[Any]],
    choice: Choice,
    next_programs: Callable[[], None],
    forms: list[Form],
    bounds: Bounds,
    data: Data,
) -> Chosen:
    def compiled(calls: Sequence[Call], needed: Any = None, otherwise: Any = None) -> list[Any]:
        searches = isinstance(calls[0][1][0], Plan)
        staged = [(_stage, (function, *static), args) for function, static, args in calls]
        if needed is None:
            return run(staged, [next_programs] * searches)
        return [where_needed(run, staged[0], np.asarray(needed), otherwise)]

    chosen = fit_model(choice, forms, bounds, data, run=compiled)
    odd: Any = None if chosen.odd is None else ByRow(chosen.odd)  # `map_blocks` unwraps it
    return chosen._replace(odd=odd)


def _forecast_block(ahead: _Ahead, run: Callable[..., list[Any]], *args: Any) -> tuple[Any, ...]:
    *args_of_fit, rows, future = args
    chosen = _fit_block(run, *args_of_fit)
    ensemble, gap = without_start(chosen.ensemble), rows - np.asarray(chosen.reached, np.int32)
    call = forecast_block, (ahead.kind, ahead.size), (ensemble, gap, future, None)
    (found,) = run([call], size=int(gap_sizes(gap).max()))
    scores = np.array(ahead.scores, found.mean.dtype)
    quantiles = run([(at_score, (), (found, np.asarray(score))) for score in scores], size=0)
    counts = ensemble.demand and np.asarray(ensemble.demand.rates.counts) > 0
    return (
        chosen._replace(ensemble=UNSET, tried=UNSET, odd=None),
        np.zeros(len(gap), bool) if counts is None else counts,
        [np.asarray(part)[: ahead.steps] for part in (found.mean, *quantiles)],
    )


def _stage(target: Target, function: Callable[..., Any], *args: Any) -> Any:
    if isinstance(args[0], Plan):
        lanes = sum(arg.wanted.size for arg in args if isinstance(arg, Task))
        return function(laid_out(args[0], target, max(lanes, 1)), *args[1:])
    return function(*args)


@lru_cache(maxsize=256)
def _compile_forecast(
    model: Model, codes: tuple[str, ...], columns: tuple[str, ...], series: int, steps: int
) -> None:
    """Compiling is most of a first call's time, so the next programs share it with the fit's."""
    if Kind.of(model) is not Kind.SIMULATED and not (model.gridded or model.cycled):
        none, ensemble = np.zeros(series, np.int64), unfitted(model, codes, series, len(columns))
        space = StateSpace(Kind.of(model), ensemble, np.ones(series), none, none, columns)
        space.distribution(
            Horizon(steps, dict.fromkeys(columns, np.zeros((series, steps))))
        ).quantile(0.5)
