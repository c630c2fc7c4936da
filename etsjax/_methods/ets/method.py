"""The `ETS` method: its options, and the fit that they make."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar

import jax
import numpy as np

from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._methods.base import NO_VALUES, statuses
from etsjax._methods.default import Combined
from etsjax._methods.default.fitted import Signs
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.ets.search import search
from etsjax._methods.protocol import Fitted, Method
from etsjax._methods.searching import plan_for
from etsjax._methods.transformed import Transformed
from etsjax.core._estimate.choice import check_criterion
from etsjax.core._estimate.problem import Recipe
from etsjax.core._model.bounds import Limit, codes_with, make_bounds
from etsjax.core._model.names import Model, check_family, codes_of, is_seasonal, label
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
                object.__setattr__(self, "learned", Combined(self.learned).numbers)  # once checked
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

    def within(self, nonnegative: bool | None, ceiling: float | None, signs: Signs = ()) -> Method:
        """With a call's limits. They are part of the default's model, and cut any other off."""
        if self.is_default:
            return Combined(self.learned, nonnegative, ceiling, signs)
        unlimited = not nonnegative and ceiling is None
        return self if unlimited else Transformed(self, None, bool(nonnegative), ceiling)

    def fit(self, panel: Panel, runtime: Runtime) -> Fitted:
        if self.is_default:
            return Combined(self.learned).fit(panel, runtime)
        codes = codes_with(codes_of(self.model), self._limits)
        if panel.period == 1 and is_seasonal(codes[0]):
            cause = f"{label(codes[0])} is seasonal, but the period is 1: give period="
            status = statuses((panel.counts == 0, NO_VALUES), (panel.counts > 0, cause))
            return ETSFit.none(Model(self.model, 2, family=self.family), codes, panel, status)
        given = None if panel.dates is None else panel.dates.period
        model = Model(self.model, given or panel.period, family=self.family)
        plan = plan_for(self.loss, self.optimizer, runtime)
        return search(model, self._limits, plan, self.criterion, panel, runtime)

    @property
    def _limits(self) -> Smoothing[Limit]:
        return Smoothing(self.alpha, self.beta, self.gamma, self.phi)
