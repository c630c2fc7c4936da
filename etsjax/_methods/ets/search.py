"""How a panel goes to `core` to be fitted: in blocks, each of which runs a few programs."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from etsjax._batch.blocks import map_blocks, rounded_up
from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Call, Target
from etsjax._batch.runtime import Runtime
from etsjax._methods import state_space
from etsjax._methods.distributions import Distribution, Tabulated
from etsjax._methods.ets.causes import statuses_of
from etsjax._methods.protocol import OK, Horizon
from etsjax._methods.searching import capacities, laid_out, search_width
from etsjax._methods.state_space import Origin, data_of, forms_for, future_of, in_units
from etsjax.core._estimate.choice import Choice, Chosen, FittedGroup, admit, fit_group, select
from etsjax.core._estimate.data import Data, Scaled
from etsjax.core._estimate.fit import Plan, Task
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.names import Model, by_group
from etsjax.core._model.types import UNSET, Form

Run: TypeAlias = Callable[..., list[Any]]  # `run_programs`, on a block's hardware

_CYCLED_POINTS = 1 << 13  # in a block of series with several seasons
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
        return self._in_blocks(_fit_block)

    def forecast(
        self, whole: Panel, horizon: Horizon, probabilities: Sequence[float]
    ) -> tuple[np.ndarray, Distribution] | None:
        """Each block stays on the device from its values to its quantiles."""
        steps = state_space.horizon_size(horizon.steps, len(whole))
        if self.model.cycled or self.model.simulated or steps > _MOST_DIRECT:
            return None
        ahead = _Ahead(steps, horizon.steps, tuple(map(NormalDist().inv_cdf, probabilities)))
        future = future_of(horizon, (*self.panel.regressors,), steps)
        rows = (whole.lengths - self.first).astype(np.int32)
        chosen, values = self._in_blocks(partial(_forecast_block, ahead), rows, future)
        status = statuses_of(self.model, self.codes, self.panel, chosen)
        unit = np.where(status == OK, self.unit, np.nan)
        mean, *quantiles = (in_units(part, unit) for part in values)
        return status, Tabulated(mean, dict(zip(probabilities, quantiles, strict=True)))

    def _in_blocks(self, function: Callable[..., Any], *more: Any) -> Any:
        model, panel, groups = self.model, self.panel, by_group(self.codes)
        data = data_of(panel, self.unit)
        if callable(self.choice.plan.recipe.loss):
            data = data._replace(unit=cast(Any, self.unit))  # it is in the user's units
        forms = [forms_for(alike, len(panel), model.family) for alike in groups]
        sizes, width = rounded_up(panel.lengths, 64, 2), _cycled_width
        if not model.cycled:  # else a block costs by its size, and not by its longest series
            lanes = max(map(len, groups)) * len(self.choice.plan.starts)
            sizes = capacities(panel.lengths, Hardware.of(self.runtime, len(panel)).on_cpu)
            width = partial(search_width, lanes, len(panel))
        static = (self.choice,)
        args = forms, self.bounds, data, *more
        return map_blocks(
            function, static, args, sizes=sizes, width=width, runtime=self.runtime, staged=True
        )


class _Ahead(NamedTuple):
    size: int  # the steps that are compiled for
    steps: int
    scores: tuple[float, ...]


def _cycled_width(size: int) -> int:
    return max(1, _CYCLED_POINTS // size)


def _fit_block(run: Run, choice: Choice, forms: list[Form], bounds: Bounds, data: Data) -> Chosen:
    """`fit_choice`, with a program for each of its steps."""
    ((scaled, admitted),) = run([(_stage, (admit, choice.periods), (forms, bounds, data))])
    searches: list[Call] = [
        (_search, (choice.plan, period), (Task(form, bounds, wanted), scaled))
        for period, form, wanted in zip(choice.periods, forms, admitted.wanted, strict=True)
    ]
    return run([(_stage, (select, choice.criterion), (run(searches), scaled, admitted))])[0]


def _forecast_block(ahead: _Ahead, run: Run, *args: Any) -> tuple[Any, ...]:
    *args_of_fit, rows, future = args
    chosen = _fit_block(run, *args_of_fit)
    origin = Origin.of(chosen.ensemble, rows - np.asarray(chosen.reached), future)
    size = int(state_space.gap_sizes(np.asarray(origin.gap)).max())
    (found,) = run([(state_space.forecast_block, (ahead.size,), (origin,))], size=size)
    scores = [np.asarray(score, found.mean.dtype) for score in ahead.scores]
    quantiles = run([(state_space.at_score, (), (found, score)) for score in scores], size=0)
    values = [np.asarray(part)[: ahead.steps] for part in (found.mean, *quantiles)]
    return chosen._replace(ensemble=UNSET, tried=UNSET), values


def _stage(target: Target, function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _search(target: Target, plan: Plan, period: Any, task: Task, scaled: Scaled) -> FittedGroup:
    return fit_group(laid_out(plan, target, task.wanted.size), period, task, scaled)
