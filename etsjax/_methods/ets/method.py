"""The `ETS` method: its options, and the fit that they make."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar

import jax
import numpy as np

from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._methods.base import statuses, with_own_baselines
from etsjax._methods.default import Combined
from etsjax._methods.default.fitted import Signs
from etsjax._methods.distributions import Distribution
from etsjax._methods.ets.causes import NO_VALUES, statuses_of
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.ets.search import Search
from etsjax._methods.protocol import OK, Fitted, Horizon, Method
from etsjax._methods.searching import plan_for, unit_for
from etsjax._methods.state_space import StateSpace
from etsjax._methods.transformed import Transformed
from etsjax.core._estimate.candidates import Status
from etsjax.core._estimate.choice import Choice, check_criterion
from etsjax.core._estimate.problem import Recipe
from etsjax.core._model.bounds import Limit, codes_with, free_parameters, make_bounds
from etsjax.core._model.names import Model, check_family, codes_of, forms_of, is_seasonal, label
from etsjax.core._model.types import NORMAL, Smoothing
from etsjax.core.losses import Loss, as_loss


@dataclass(frozen=True)
class ETS:
    """Exponential smoothing with an error, a trend and a season.

    Args:
        model: "combined" for the default, a learned mixture of recursions, "auto" for the best
            model by maximum likelihood, or a code such as "MAdM", where Z means choose. The default
            has no search, so with any option below but `learned` it means "auto".
        alpha, beta, gamma, phi: State-space parameters. A number fixes one and a pair bounds it.
            Only models that have the parameter are then tried.
        loss: What to minimise: "likelihood", "squared", "absolute", "huber", "multistep", one
            from `etsjax.core.losses`, or a JAX function of `(y, fitted)`.
        optimizer: An optax optimiser to use in place of the built-in BFGS.
        family: The errors: "normal", "student" or "negative-binomial".
        criterion: What chooses among the models: "aicc", "aic" or "bic".
        learned: The default's numbers, in place of those that `etsjax.core.pretrained()` gives.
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
    learned: Any = field(default=None, repr=False, compare=False)
    nonnegative: bool | None = field(default=None, init=False, repr=False)
    ceiling: float | None = field(default=None, init=False, repr=False)
    signs: Signs = field(default=(), init=False, repr=False)

    name: ClassVar[str] = "ETS"
    takes_regressors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_criterion(self.criterion)
        # A `Recipe` refuses a bad optimiser, or a loss that does not suit the family.
        recipe = Recipe(as_loss(self.loss), self.optimizer, normal=self.family == NORMAL)
        free = all(limit is None for limit in self._limits)
        plain = recipe.plain and recipe.normal and free and self.criterion == "aicc"
        if self.is_default and not plain:
            object.__setattr__(self, "model", "auto")
        if self.is_default:
            if self.learned is not None:
                object.__setattr__(self, "learned", self.default().numbers)  # which checks them
            return
        if self.learned is not None:
            raise ValueError(f"learned= is for the default, and these options mean {self.model!r}")
        check_family(self.model, self.family)
        codes_with(codes_of(self.model), self._limits)
        make_bounds(self._limits)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ETS):
            return NotImplemented
        names = [each.name for each in fields(self) if each.compare]
        ours, theirs = (jax.tree.leaves(each.learned) for each in (self, other))
        same_numbers = len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
        return same_numbers and all(getattr(self, name) == getattr(other, name) for name in names)

    @property
    def is_default(self) -> bool:
        return isinstance(self.model, str) and self.model == "combined"

    @property
    def seasonal(self) -> bool:
        return self.is_default or is_seasonal(codes_of(self.model)[-1])

    def default(self) -> Combined:
        return Combined(self.learned, self.nonnegative, self.ceiling, self.signs)

    def within(self, nonnegative: bool | None, ceiling: float | None, signs: Signs = ()) -> Method:
        """With a call's limits. They are part of the default's model, and cut any other off."""
        if not self.is_default:
            unlimited = not nonnegative and ceiling is None
            return self if unlimited else Transformed(self, None, bool(nonnegative), ceiling)
        method = copy.copy(self)
        vars(method).update(nonnegative=nonnegative, ceiling=ceiling, signs=signs)
        return method

    def fit(self, panel: Panel, runtime: Runtime) -> Fitted:
        if self.is_default:
            return self.default().fit(panel, runtime)
        codes = codes_with(codes_of(self.model), self._limits)
        if panel.period == 1 and is_seasonal(codes[0]):
            cause = f"{label(codes[0])} is seasonal, but the period is 1: give period="
            status = statuses((panel.counts == 0, NO_VALUES), (panel.counts > 0, cause))
            return ETSFit.none(Model(self.model, 2, family=self.family), codes, panel, status)
        search = self._search(panel, runtime)
        model, codes, kept, first, unit = search[:5]
        chosen = search.run()
        gap = panel.lengths - first - chosen.reached
        space = StateSpace(chosen.ensemble, unit, first, gap, (*panel.regressors,))
        status = statuses_of(model, codes, kept, chosen)
        tried = (status == OK) | (chosen.status != Status.OK)
        seasonal: Any = np.array([*map(is_seasonal, codes)])
        free = free_parameters(forms_of(codes), seasonal, search.bounds)
        loglik = -chosen.tried.deviance / 2 - chosen.observed * np.log(unit)
        return ETSFit(
            status=status,
            model=model,
            codes=codes,
            space=space.only(status == OK),
            estimated=np.sum(np.broadcast_arrays(*free), axis=0),
            count=np.asarray(chosen.observed),
            loglik=np.where(tried, loglik, np.nan),
            parameters=np.rint(chosen.tried.parameters).astype(np.int32) * tried,
            converged=np.asarray(chosen.tried.converged),
        )

    def forecast(
        self, panel: Panel, runtime: Runtime, horizon: Horizon, probabilities: Sequence[float]
    ) -> tuple[np.ndarray, Distribution] | None:
        """The statuses and these quantiles, without bringing the fit back from the device.

        None where only `fit` will do.
        """
        if self.is_default:
            fitted = self.default().fit(panel, runtime)
            return fitted.status, fitted.tabulated(horizon, probabilities)
        if panel.period == 1 and is_seasonal(codes_with(codes_of(self.model), self._limits)[0]):
            return None
        return self._search(panel, runtime).forecast(panel, horizon, probabilities)

    @property
    def _limits(self) -> Smoothing[Limit]:
        return Smoothing(self.alpha, self.beta, self.gamma, self.phi)

    def _search(self, panel: Panel, runtime: Runtime) -> Search:
        given = None if panel.dates is None else panel.dates.period
        model = Model(self.model, given or panel.period, family=self.family)
        plan = plan_for(self.loss, self.optimizer, runtime)
        codes = codes_with(model.codes, self._limits)
        kept, stop = with_own_baselines(panel), panel.last_observed
        first = np.minimum(panel.first_observed, stop)
        if (stop - first < panel.lengths).any():
            kept = kept.windows(np.arange(len(panel)), first, stop)
        choice, bounds = Choice.of(model, codes, plan, self.criterion), make_bounds(self._limits)
        return Search(model, codes, kept, first, unit_for(model, kept), choice, bounds, runtime)
