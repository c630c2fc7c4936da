"""How a panel goes to `core` to be fitted: in blocks, each of which runs a few programs."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from etsjax._batch.blocks import map_blocks, rounded_up
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Call, Target
from etsjax._batch.runtime import Runtime
from etsjax._methods import state_space
from etsjax._methods.distributions import Distribution, Tabulated
from etsjax._methods.ets.causes import statuses_of
from etsjax._methods.protocol import OK, Horizon
from etsjax._methods.searching import laid_out, search_blocks
from etsjax._methods.state_space import Origin, data_of, forms_for, future_of, in_units
from etsjax.core._estimate.candidates import Task, admit
from etsjax.core._estimate.choice import Choice, Chosen, select
from etsjax.core._estimate.data import Data, Scaled
from etsjax.core._estimate.fit import FittedGroup, fit_group
from etsjax.core._estimate.search import Plan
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
        scores = [*map(NormalDist().inv_cdf, probabilities)]
        future = future_of(horizon, (*self.panel.regressors,), steps)
        rows = (whole.lengths - self.first).astype(np.int32)
        block = partial(_forecast_block, steps, horizon.steps, scores)
        chosen, values = self._in_blocks(block, rows, future)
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
        lanes = max(map(len, groups)) * len(self.choice.plan.starts)
        blocks = search_blocks(panel, lanes, self.runtime)
        if model.cycled:  # a block then costs by its size, and not by its longest series
            blocks = {"sizes": rounded_up(panel.lengths, 64, 2), "width": _cycled_width}
        args = forms, self.bounds, data, *more
        return map_blocks(
            function, (self.choice,), args, runtime=self.runtime, staged=True, **blocks
        )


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


def _forecast_block(size: int, steps: int, scores: list[float], run: Run, *args: Any) -> Any:
    """The first `steps` of a forecast that is compiled for `size`."""
    *args_of_fit, rows, future = args
    chosen = _fit_block(run, *args_of_fit)
    origin = Origin.of(chosen.ensemble, rows - np.asarray(chosen.reached), future)
    gap = int(state_space.gap_sizes(np.asarray(origin.gap)).max())
    (found,) = run([(state_space.forecast_block, (size,), (origin,))], size=gap)
    typed = [np.asarray(score, found.mean.dtype) for score in scores]
    quantiles = run([(state_space.at_score, (), (found, score)) for score in typed], size=0)
    values = [np.asarray(part)[:steps] for part in (found.mean, *quantiles)]
    return chosen._replace(ensemble=UNSET, tried=UNSET), values


def _stage(target: Target, function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _search(target: Target, plan: Plan, period: Any, task: Task, scaled: Scaled) -> FittedGroup:
    return fit_group(laid_out(plan, target, task.wanted.size), period, task, scaled)
