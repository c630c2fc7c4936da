"""The `ETS` method: its options, how a panel goes to `core`, and the words for what went wrong."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache, partial
from typing import Any, ClassVar

import jax
import numpy as np

from etsjax._batch.blocks import ByRow, map_blocks, rounded_up
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Call, Target
from etsjax._batch.runtime import Runtime
from etsjax._methods.base import statuses
from etsjax._methods.ets.fitted import ETSFit, for_panel, grid_codes, not_counts, not_for
from etsjax._methods.ets.watch import Watch
from etsjax._methods.protocol import OK, Horizon
from etsjax._methods.searching import capacities, laid_out, plan_for, search_width, unit_for
from etsjax._methods.state_space import StateSpace, data_of, forms_for, unfitted
from etsjax._statistics.least_squares import collinearity, least_squares
from etsjax.core._combine.candidates import Status
from etsjax.core._combine.choice import Choice, Chosen
from etsjax.core._combine.ensemble import Kind
from etsjax.core._combine.fit import fit_model
from etsjax.core._combine.weights import check_criterion
from etsjax.core._estimate.data import Data
from etsjax.core._estimate.fit import Plan
from etsjax.core._estimate.problem import Recipe
from etsjax.core._model.bounds import Bounds, Limit, codes_with, free_parameters, make_bounds
from etsjax.core._model.names import (
    Model,
    by_group,
    check_family,
    codes_of,
    forms_of,
    is_seasonal,
    label,
)
from etsjax.core._model.types import NORMAL, Form, Smoothing
from etsjax.core._settings import COMBINED_TOLERANCE, TABLE_TOLERANCE
from etsjax.core.losses import Loss, as_loss


@dataclass(frozen=True)
class ETS:
    """Exponential smoothing with an error, a trend and a season.

    Args:
        model: "combined" for a robust, weighted mixture of every sensible model, "auto" for the
            best one by plain maximum likelihood, or a code such as "MAdM", where Z means choose.
        alpha, beta, gamma, phi: State-space parameters. A number fixes one and a pair bounds it.
            Only models that have the parameter are then tried.
        loss: What to minimise: "likelihood", "squared", "absolute", "huber", "multistep", one
            from `etsjax.core.losses`, or a JAX function of `(y, fitted)`.
        optimizer: An optax optimiser to use in place of the built-in BFGS.
        family: The errors of any model but "combined": "normal", "student" or "negative-binomial".
        criterion: What chooses or weights the models: "aicc", "aic" or "bic".
    """

    model: str = "combined"
    _: KW_ONLY
    alpha: Limit = None
    beta: Limit = None
    gamma: Limit = None
    phi: Limit = None
    loss: str | Loss = "likelihood"
    optimizer: Any = None
    family: str = NORMAL
    criterion: str = "aicc"
    nonnegative: bool | None = field(default=None, init=False, repr=False)
    ceiling: float | None = field(default=None, init=False, repr=False)

    name: ClassVar[str] = "ETS"
    takes_regressors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_criterion(self.criterion)
        Recipe(
            as_loss(self.loss), self.optimizer, normal=self.family == NORMAL
        )  # which checks them
        check_family(self.model, self.family)
        codes_with(codes_of(self.model), self._limits)
        make_bounds(self._limits)

    @property
    def seasonal(self) -> bool:
        return is_seasonal(codes_of(self.model)[-1])

    def within(self, nonnegative: bool | None, ceiling: float | None) -> "ETS":
        """The combination with a call's limits, which are part of its model."""
        method = copy.copy(self)
        vars(method).update(nonnegative=nonnegative, ceiling=ceiling)
        return method

    def fit(self, panel: Panel, runtime: Runtime) -> ETSFit:
        codes = codes_with(codes_of(self.model), self._limits)
        model_of = partial(
            Model,
            self.model,
            family=self.family,
            nonnegative=self.nonnegative,
            ceiling=self.ceiling,
        )
        if panel.period == 1 and is_seasonal(codes[0]):
            cause = f"{label(codes[0])} is seasonal, but the period is 1: give period="
            status = statuses((panel.counts == 0, _NO_VALUES), (panel.counts > 0, cause))
            return ETSFit.none(model_of(2), codes, panel, status)
        model = for_panel(model_of, panel)
        if not Recipe(as_loss(self.loss), self.optimizer).plain or any(
            p is not None for p in self._limits
        ):
            model = model.by_search()
        codes = tuple(code for code in codes if code in model.codes)
        kept, stop = panel, panel.last_observed
        first = np.minimum(panel.first_observed, stop)
        if (stop - first < panel.lengths).any():
            kept = panel.windows(np.arange(len(panel)), first, stop)
        unit = unit_for(model, kept)
        chosen = self._choose(model, codes, kept, unit, runtime)
        gap = panel.lengths - first - chosen.reached
        space = StateSpace(Kind.of(model), chosen.ensemble, unit, first, gap, (*panel.regressors,))
        codes = grid_codes(model) if model.gridded else codes
        status = _statuses(model, codes, kept, chosen, space.counts)
        tried = (status == OK) | (chosen.status != Status.OK)
        odd = np.zeros(0, np.int64) if chosen.odd is None else np.flatnonzero(chosen.odd)
        row = np.searchsorted(kept.offsets, odd, side="right") - 1
        discounted = np.stack([row, first[row] + odd - kept.offsets[row]])
        seasonal = np.array([*map(is_seasonal, codes)])
        free = free_parameters(forms_of(codes), seasonal, make_bounds(self._limits))
        return ETSFit(
            status=status,
            model=model,
            codes=codes,
            space=space.only(status == OK),
            estimated=np.sum(np.broadcast_arrays(*free), axis=0),
            count=chosen.count,
            loglik=np.where(
                tried, -chosen.tried.deviance / 2 - chosen.count * np.log(unit), np.nan
            ),
            parameters=np.rint(chosen.tried.parameters).astype(np.int32) * tried,
            converged=chosen.tried.converged,
            watch=Watch.after_fit(panel, discounted, len(codes)) if model.combined else None,
        )

    @property
    def _limits(self) -> Smoothing:
        return Smoothing(self.alpha, self.beta, self.gamma, self.phi)

    def _choose(
        self, model: Model, codes: tuple[str, ...], panel: Panel, unit: np.ndarray, runtime: Runtime
    ) -> Chosen:
        tolerance = COMBINED_TOLERANCE if model.combined else TABLE_TOLERANCE
        plan = plan_for(self.loss, self.optimizer, tolerance, runtime)
        choice, data = Choice.of(model, codes, plan, self.criterion), data_of(panel, unit, model)
        if callable(plan.recipe.loss) or model.ceiling is not None:  # they are in the user's units
            data = data._replace(unit=unit)
        forms = [forms_for(alike, len(panel), model.family) for alike in by_group(codes)]
        lanes = max(map(len, by_group(codes))) * len(choice.plan.starts)
        searched = not (model.gridded or model.cycled)  # else a block costs by its size
        return map_blocks(
            _fit_block,
            (choice, partial(_compile_forecast, model, codes, (*panel.regressors,))),
            (forms, make_bounds(self._limits), data),
            sizes=capacities(panel.lengths) if searched else rounded_up(panel.lengths, 64, 2),
            width=partial(search_width, lanes)
            if searched
            else lambda size: max(1, _GRID_POINTS // size),
            runtime=runtime,
            staged=True,
        )


_GRID_POINTS = 1 << 13  # in a block
_NO_VALUES = "has no observed values"


def _fit_block(
    run: Callable[..., list[Any]],
    choice: Choice,
    next_programs: Callable[[], None],
    forms: list[Form],
    bounds: Bounds,
    data: Data,
) -> Chosen:
    def compiled(calls: Sequence[Call], needed: Any = True) -> list[Any] | None:
        if not np.any(np.asarray(needed)):
            return None
        searches = isinstance(calls[0][1][0], Plan)
        staged = [(_stage, (function, *static), args) for function, static, args in calls]
        return run(staged, [next_programs] * searches)

    chosen = fit_model(choice, forms, bounds, data, run=compiled)
    return chosen._replace(odd=None if chosen.odd is None else ByRow(chosen.odd))


def _stage(target: Target, function: Callable[..., Any], *args: Any) -> Any:
    if isinstance(args[0], Plan):
        return function(
            laid_out(args[0], target, jax.tree.leaves(args[-1])[0].shape[-1]), *args[1:]
        )
    return function(*args)


@lru_cache(maxsize=256)
def _compile_forecast(model: Model, codes: tuple[str, ...], columns: tuple[str, ...]) -> None:
    """Compiling is most of a first call's time, so the next programs share it with the fit's."""
    if Kind.of(model) is not Kind.SIMULATED and not (model.gridded or model.cycled):
        none, ensemble = np.zeros(1, np.int64), unfitted(model, codes, 1, len(columns))
        space = StateSpace(Kind.of(model), ensemble, np.ones(1), none, none, columns)
        space.distribution(Horizon(1, dict.fromkeys(columns, np.zeros((1, 1))))).quantile(0.5)


def _statuses(
    model: Model, codes: tuple[str, ...], panel: Panel, chosen: Chosen, counts: np.ndarray
) -> np.ndarray:
    name, found, collinear = (
        label(codes[0]),
        np.where(counts, Status.OK, chosen.status),
        _collinear(panel),
    )
    with_period = f" with period {model.period}" * is_seasonal(codes[0])
    return statuses(
        (found == Status.NO_VALUES, _NO_VALUES),
        not_counts(model, panel),
        (found == Status.NOT_POSITIVE, lambda row: not_for(codes[0], panel.extremes[0][row])),
        (
            found == Status.TOO_SHORT,
            lambda row: (
                f"is too short for {name}{with_period}, which needs {chosen.needed[row]:.0f} "
                f"values and has {panel.counts[row]}"
            ),
        ),
        (collinear != OK, lambda row: collinear[row]),
        (
            found == Status.NO_OPTIMUM,
            f"{name} has no admissible fit whose one-step forecasts stay finite, and positive if "
            "it is multiplicative; free its parameters, or use an additive model",
        ),
        (
            found == Status.RUNS_AWAY,
            f"every fit of {name} gives forecasts that run away; use an additive model",
        ),
    )


def _collinear(panel: Panel) -> np.ndarray:
    """Name the columns whose effects cannot be told apart. A constant one just has no effect."""
    names, status = list(panel.regressors), statuses((np.zeros(len(panel), bool), ""))
    if len(names) < 2:
        return status
    missing = np.isnan(panel.values)
    ranges = [
        panel.with_values(np.where(missing, np.nan, x)).extremes for x in panel.regressors.values()
    ]
    varying = np.stack([high - low > 1e-13 * np.abs(low) for low, high in ranges], axis=1)
    patterns, pattern_of = np.unique(varying, axis=0, return_inverse=True)
    for index in np.flatnonzero(patterns.sum(axis=1) > 1):
        rows, used = (
            np.flatnonzero(pattern_of == index),
            np.compress(patterns[index], names).tolist(),
        )
        part = panel.take(rows)
        members = least_squares(part, [part.regressors[name] for name in used], 1).collinear
        for i in np.flatnonzero(members.any(axis=1)):
            status[rows[i]] = f"has {collinearity(used, members[i], 1)}"
    return status
