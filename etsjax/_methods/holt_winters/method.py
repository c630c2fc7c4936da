"""The `HoltWinters` method: its options, and how a panel goes through the engine."""

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import jax
import numpy as np

from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._engine.fitting import Job, Request, fit_panel
from etsjax._engine.models import Models, joined
from etsjax._engine.runaway import overshoot
from etsjax._methods.base import gap_after, known_models, statuses
from etsjax._methods.holt_winters.fitted import NAMES, HoltWintersFit
from etsjax._methods.holt_winters.passes import Errors, smooth, with_best_alpha
from etsjax._methods.holt_winters.start import Rule, Start, checked_rule, starting_state, window
from etsjax._methods.protocol import OK
from etsjax._methods.recursions import Recursions
from etsjax._statistics.blocks import check_seasons
from etsjax._statistics.decomposition import not_positive
from etsjax.core._model.bounds import (
    USUAL,
    Bounds,
    Limit,
    free_parameters,
    from_shares,
    parameters_of,
)
from etsjax.core._model.types import Model, Smoothing, take_lanes
from etsjax.core.losses import Loss, Squared, as_loss

_RANGES = Smoothing((0.0, 1.0), (0.0, 1.0), (0.0, 1.0), USUAL.phi)
_HOPELESS = 10.0  # a forecast that overshoots by more than this is refused
_TRENDS = {False: "N", True: "A", "damped": "Ad"}
_SEASONS = {False: "N", True: "A", "additive": "A", "multiplicative": "M"}


@dataclass(frozen=True, kw_only=True)
class HoltWinters:
    """Simple, double or triple exponential smoothing. The defaults reproduce R's function.

    Args:
        trend: True, False or "damped".
        season: "additive", "multiplicative" or False. True is additive, or none at period 1.
        alpha, beta_star, gamma_star, phi: The classical parameters, from 0 to 1. A number fixes
            one and a pair bounds it; otherwise it is chosen by `loss`.
        start: "first" takes the initial state from the first value, the first two with a trend,
            or the first two cycles with a season, and a number from that many first values.
            "estimated" chooses it by `loss`. A dict gives any of "level", "slope" and "season"
            (in order from the first row), and the rest is estimated.
        loss: "squared" for one-step errors, "multistep" or `core.losses.MultiStep(h)` for the
            errors of forecasts from every origin, or any other that `ETS` takes.
    """

    trend: bool | str = True
    season: bool | str = True
    alpha: Limit = None
    beta_star: Limit = None
    gamma_star: Limit = None
    phi: Limit = None
    start: Rule = "first"
    loss: str | Loss = "squared"

    name: ClassVar[str] = "HoltWinters"

    def __post_init__(self) -> None:
        for option, choices in (("trend", _TRENDS), ("season", _SEASONS)):
            value = getattr(self, option)
            if not isinstance(value, bool | str) or value not in choices:
                raise ValueError(f"{option} must be one of {list(choices)}, not {value!r}")
        has = parameters_of(self._code)
        needs = "", "a trend", "a season", "trend='damped'"
        for name, used, part in zip(NAMES, has, needs, strict=True):
            if getattr(self, name) is not None and not used:
                raise ValueError(f"HoltWinters has {name} only with {part}")
        object.__setattr__(self, "start", checked_rule(self.start, has.beta, has.gamma))
        as_loss(self.loss)
        self._bounds()

    def fit(self, panel: Panel, runtime: Runtime) -> HoltWintersFit:
        model, bounds, unit = self._model(panel.period), self._bounds(), panel.units
        check_seasons(panel, model.cycle)
        scaled = Panel(panel.values / np.repeat(unit, panel.lengths), panel.lengths, model.cycle)
        start = starting_state(self.start, model, scaled, unit)
        first = np.minimum(start.first, panel.last_observed)
        scored = scaled.windows(np.arange(len(panel)), first, panel.last_observed)
        free = int(sum(free_parameters(model.form, model.seasonal, bounds)))
        status = _status(panel, model, start, scored.counts, free)

        job = Job(scored, unit, (status == OK)[:, None], start.state)
        hardware = Hardware.of(runtime)
        request = Request((model.code,), bounds, loss=as_loss(self.loss), classical=True)
        rows, models = _choose(job, request, runtime, model, start, free)
        final, errors = smooth(model.code, models, scored, rows, hardware)
        sigma2 = errors.variance(scored.counts[rows], start.unknowns[rows], model.form)
        # Relative errors give a multiplicative season a variance in closed form.
        form = models.form._replace(relative_error=models.form.relative_season)
        models = models._replace(form=form, final=final, sigma2=np.nan_to_num(sigma2))

        kept = np.flatnonzero(_sound(scaled, rows, models, errors, hardware))
        rows, models, errors, sigma2 = take_lanes((rows, models, errors, sigma2), kept)
        places = {"unit": unit, "first": first, "gap": gap_after(panel)}
        # Only a multiplicative season is updated differently; the rest share the programs of ETS.
        classical = bool(model.form.relative_season)
        lanes = Recursions.of(models, rows, np.ones(len(rows)), classical=classical, **places)
        beta_star, gamma_star = _starred(lanes, bounds)
        return HoltWintersFit(
            status=_with_failures(status, rows, model),
            code=model.code,
            recursions=lanes,
            beta_star=beta_star,
            gamma_star=gamma_star,
            estimated=free,
            window=window(self.start, model),
            squares=lanes.of_leaders(errors.squares),
            has_variance=lanes.of_leaders(~np.isnan(sigma2), False),
        )

    @property
    def _code(self) -> str:
        return "A" + _TRENDS[self.trend] + _SEASONS[self.season]

    def _model(self, period: int) -> Model:
        if period > 1 or self.season is False:
            return Model(self._code, period if self.season else 1)
        given = isinstance(self.start, dict) and "season" in self.start
        if self.season is not True or self.gamma_star is not None or given:
            raise ValueError("this HoltWinters has a season, but the period is 1: give period=")
        return Model(self._code[:-1] + "N")

    def _bounds(self) -> Bounds:
        pairs = []
        for name, usual in zip(NAMES, _RANGES, strict=True):
            limit = getattr(self, name)
            pair = usual if limit is None else limit if isinstance(limit, tuple) else (limit, limit)
            numbers = all(isinstance(x, Real) and not isinstance(x, bool) for x in pair)
            if not (numbers and len(pair) == 2 and 0 <= pair[0] <= pair[1] <= 1):
                raise ValueError(
                    f"{name} must be a number or a (low, high) pair from 0 to 1, not {limit!r}"
                )
            pairs.append((float(pair[0]), float(pair[1])))
        return Bounds(*(Smoothing(*side) for side in zip(*pairs, strict=True)))


def _status(panel: Panel, model: Model, start: Start, errors: np.ndarray, free: int) -> np.ndarray:
    counts, lowest, unknowns = panel.counts, panel.extremes[0], start.unknowns
    # A parameter acts from the second error on. An estimated state uses errors up.
    wanted = np.where(unknowns > 0, unknowns + free + 1, 2 * (free > 0))
    needed = np.maximum(start.needed, counts - errors + wanted)
    return statuses(
        (counts == 0, "has no observations"),
        (model.form.relative_season & (lowest <= 0), lambda row: not_positive(lowest[row])),
        (
            counts < start.needed,
            lambda row: f"has {counts[row]} observations, but the start needs {start.needed}",
        ),
        (
            counts < needed,
            lambda row: (
                f"has {counts[row]} observations, but choosing the parameters needs {needed[row]}"
            ),
        ),
    )


def _sound(
    panel: Panel, rows: np.ndarray, models: Models, errors: Errors, hardware: Hardware
) -> np.ndarray:
    """Which lanes have neither overflowed nor a forecast that leaves the scale of the data."""
    finite = np.isfinite(np.vstack([*jax.tree.leaves(models.final), *errors])).all(axis=0)
    return finite & (overshoot(panel, rows, models, hardware) <= _HOPELESS)


def _with_failures(status: np.ndarray, fitted: np.ndarray, model: Model) -> np.ndarray:
    failed = status == OK
    failed[fitted] = False
    remedy = "an additive season" if model.form.relative_season else "smaller parameters"
    return np.where(failed, f"has forecasts that run away; use {remedy}", status)


def _starred(lanes: Recursions, bounds: Bounds) -> np.ndarray:
    """beta* and gamma*. Where alpha is 0 or 1, one has no effect, and shows its lower bound."""
    alpha, beta, gamma, _ = map(lanes.of_leaders, lanes.smoothing)
    shares = np.stack([alpha, 1 - alpha])
    starred = np.stack([beta, gamma]) / np.where(shares == 0, 1, shares)
    return starred.clip(*(np.array(side[1:3])[:, None] for side in bounds))


def _choose(
    job: Job, request: Request, runtime: Runtime, model: Model, start: Start, free: int
) -> tuple[np.ndarray, Models]:
    """The series that have a model, in order, and each one's parameters and initial state."""
    rows, bounds = np.flatnonzero(job.eligible), request.bounds
    lowest, _ = from_shares(model.form, model.cycle, bounds, Smoothing(0, 0, 0, 0), classical=True)
    models = take_lanes(known_models(model.code, Smoothing(*map(float, lowest)), start.state), rows)
    if not start.unknowns[rows].any():
        if not free:
            return rows, models
        if model.code == "ANN" and request.loss == Squared():
            return rows, with_best_alpha(models, bounds, job.panel, rows, Hardware.of(runtime))
    chunks = fit_panel(job, request, runtime, lambda c: (c.row, np.isfinite(c.deviance), c.models))
    rows, found, models = joined(chunks or [(rows, rows >= 0, models)])
    order = np.argsort(rows)
    return take_lanes((rows, models), order[found[order]])
