"""The `ETS` method: which models to try, and how a panel goes through the engine."""

import re
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import product
from typing import Any, ClassVar

import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._engine.fitting import Candidates, Job, Request, fit_panel
from etsjax._methods.ets import assembly, long_seasons, selection
from etsjax._methods.ets.eligibility import eligible_models
from etsjax._methods.ets.fitted import ETSFit
from etsjax._methods.ets.preparation import prepare
from etsjax.core._estimate.problem import Recipe
from etsjax.core._model.bounds import Limit, check_limits_apply, make_bounds, parameters_of
from etsjax.core._model.types import Smoothing
from etsjax.core.losses import Loss, as_loss

_PATTERN = re.compile(r"([AMZ])(Ad|Md|[NAMZ])([NAMZ])")

# The priors smooth the likelihood's local optima away, so one start is enough, and a weight
# needs only a rough AICc.
_COMBINING: dict[str, Any] = {
    "prior": True,
    "starts": ((0.4, 0.05, 0.15, 0.8, 1.0),),
    "tolerance": 1e-2,
}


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
    criterion: str = "aicc"

    name: ClassVar[str] = "ETS"
    takes_regressors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.criterion not in ("aicc", "aic", "bic"):
            raise ValueError(f"criterion must be 'aicc', 'aic' or 'bic', not {self.criterion!r}")
        Recipe(1, optimizer=self.optimizer)  # which checks it
        self._request()

    def fit(self, panel: Panel, runtime: Runtime) -> ETSFit:
        request, combined = self._request(), self.model == "combined"
        prepared = prepare(panel, combined, Hardware.of(runtime))
        eligible, status = eligible_models(prepared, request)

        def fit_to(members: np.ndarray, request: Request) -> list[assembly.Piece]:
            job = Job(prepared.panel, prepared.unit, eligible & members[:, None])

            def finish(found: Candidates) -> assembly.Piece:
                weights = selection.weights(job, request, self.criterion, combined, found)
                return assembly.piece(prepared, request, found, weights)

            return fit_panel(job, request, runtime, finish)

        far = long_seasons.suited(prepared.panel) if combined else np.zeros(len(panel), bool)
        pieces = fit_to(~far, request) + fit_to(far, long_seasons.far_ahead(request))
        return assembly.assembled(prepared, request, status, pieces, combined)

    def _request(self) -> Request:
        limits = Smoothing(self.alpha, self.beta, self.gamma, self.phi)
        codes = _codes(self.model)
        fitting = [code for code in codes if _has_parameters(code, limits)]
        if not fitting:
            check_limits_apply(codes[-1], limits)
        tuning = _COMBINING if self.model == "combined" else {}
        loss = as_loss(self.loss)
        # A function may read values that have changed, so no earlier program may serve it.
        search = {"loss": partial(loss) if callable(loss) else loss, "optimizer": self.optimizer}
        return Request(tuple(fitting), make_bounds(limits), **search, **tuning)


def _has_parameters(code: str, limits: Smoothing) -> bool:
    return all(has or limit is None for has, limit in zip(parameters_of(code), limits, strict=True))


def _codes(model: str) -> list[str]:
    """The models that a name stands for, simplest first."""
    pattern = "ZZZ" if model in ("combined", "auto") else model
    if not isinstance(pattern, str) or not (parts := _PATTERN.fullmatch(pattern)):
        raise ValueError(
            f"unknown model {model!r}: give 'combined', 'auto', or an error (A, M), a trend "
            "(N, A, Ad, M, Md) and a season (N, A, M), as in 'MAdM', with Z for any to be chosen"
        )
    choices = (("A", "M"), ("N", "A", "Ad"), ("N", "A", "M"))
    options = [
        free if part == "Z" else (part,) for part, free in zip(parts.groups(), choices, strict=True)
    ]
    # An additive error with a multiplicative part is unstable, so it has to be asked for.
    named = parts[1] == "A" and parts[3] != "Z"
    return [
        error + trend + season
        for season, trend, error in product(*options[::-1])
        if named or error + season != "AM"
    ]
