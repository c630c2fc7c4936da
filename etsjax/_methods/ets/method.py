"""The `ETS` method: its options, and the fit that they make."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._methods.base import statuses
from etsjax._methods.distributions import Distribution
from etsjax._methods.ets.causes import NO_VALUES, statuses_of
from etsjax._methods.ets.fitted import ETSFit, for_panel, grid_codes, holidays_in
from etsjax._methods.ets.search import Search
from etsjax._methods.ets.watch import Watch
from etsjax._methods.host import for_core
from etsjax._methods.protocol import OK, Horizon
from etsjax._methods.searching import plan_for, unit_for
from etsjax._methods.state_space import StateSpace
from etsjax.core._combine.candidates import Status
from etsjax.core._combine.choice import Choice
from etsjax.core._combine.ensemble import Kind
from etsjax.core._combine.weights import check_criterion
from etsjax.core._estimate.problem import Recipe
from etsjax.core._model.bounds import Limit, codes_with, free_parameters, make_bounds
from etsjax.core._model.names import (
    Model,
    check_family,
    codes_of,
    forms_of,
    is_seasonal,
    label,
)
from etsjax.core._model.types import NORMAL, Smoothing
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
        # A `Recipe` refuses a bad optimiser, or a loss that does not suit the family.
        Recipe(as_loss(self.loss), self.optimizer, normal=self.family == NORMAL)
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
        if panel.period == 1 and is_seasonal(codes[0]):
            cause = f"{label(codes[0])} is seasonal, but the period is 1: give period="
            status = statuses((panel.counts == 0, NO_VALUES), (panel.counts > 0, cause))
            return ETSFit.none(self._model(2), codes, panel, status)
        search = self._search(panel, runtime)
        model, codes, kept, first, unit = search[:5]
        chosen = search.run()
        gap = panel.lengths - first - chosen.reached
        space = StateSpace(Kind.of(model), chosen.ensemble, unit, first, gap, (*panel.regressors,))
        codes = grid_codes(model) if model.gridded else codes
        status = statuses_of(model, codes, kept, chosen, space.counts)
        tried = (status == OK) | (chosen.status != Status.OK)
        odd = np.zeros(0, np.int64) if chosen.odd is None else np.flatnonzero(chosen.odd)
        row = np.searchsorted(kept.offsets, odd, side="right") - 1
        discounted = np.stack([row, first[row] + odd - kept.offsets[row]])
        seasonal = np.array([*map(is_seasonal, codes)])
        free = free_parameters(forms_of(codes), for_core(seasonal), make_bounds(self._limits))
        return ETSFit(
            status=status,
            model=model,
            codes=codes,
            space=space.only(status == OK),
            estimated=np.sum(np.broadcast_arrays(*free), axis=0),
            count=np.asarray(chosen.count),
            loglik=np.where(
                tried, -chosen.tried.deviance / 2 - chosen.count * np.log(unit), np.nan
            ),
            parameters=np.rint(chosen.tried.parameters).astype(np.int32) * tried,
            converged=np.asarray(chosen.tried.converged),
            watch=Watch.after_fit(panel, discounted, len(codes)) if model.combined else None,
            holidays=holidays_in(model, panel),
        )

    def forecast(
        self, panel: Panel, runtime: Runtime, horizon: Horizon, probabilities: Sequence[float]
    ) -> tuple[np.ndarray, Distribution] | None:
        """The statuses and these quantiles, without bringing the fit back from the device.

        None where only `fit` will do.
        """
        if panel.period == 1 and is_seasonal(codes_with(codes_of(self.model), self._limits)[0]):
            return None
        search = self._search(panel, runtime)
        return search.forecast(panel, horizon, probabilities)

    @property
    def _limits(self) -> Smoothing[Limit]:
        return Smoothing(self.alpha, self.beta, self.gamma, self.phi)

    def _model(self, period: Any) -> Model:
        return Model(
            self.model,
            period,
            family=self.family,
            nonnegative=self.nonnegative,
            ceiling=self.ceiling,
        )

    def _search(self, panel: Panel, runtime: Runtime) -> Search:
        model = for_panel(self._model, panel)
        tolerance = COMBINED_TOLERANCE if model.combined else TABLE_TOLERANCE
        plan = plan_for(self.loss, self.optimizer, tolerance, runtime)
        if not plan.recipe.plain or any(limit is not None for limit in self._limits):
            model = model.by_search()
        codes = codes_with(model.codes, self._limits)
        kept, stop = panel, panel.last_observed
        first = np.minimum(panel.first_observed, stop)
        if (stop - first < panel.lengths).any():
            kept = panel.windows(np.arange(len(panel)), first, stop)
        choice, bounds = Choice.of(model, codes, plan, self.criterion), make_bounds(self._limits)
        return Search(model, codes, kept, first, unit_for(model, kept), choice, bounds, runtime)
