"""Search for each candidate's parameters, and choose the best by an information criterion.

`fit_choice` is three steps: `admit`, `fit_group` for the models without a season and for those with
one, and `select`. A table compiles each apart, so that they compile side by side and are shared.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from etsjax.core._estimate.candidates import Admitted, Task, Tried, admit
from etsjax.core._estimate.coordinates import STARTS_OF_SEVERAL
from etsjax.core._estimate.data import Data, Series
from etsjax.core._estimate.fit import FittedGroup, fit_group
from etsjax.core._estimate.search import Plan
from etsjax.core._model.arrays import PerCandidate, PerSeries, SeriesInts, last_observed, time_axis
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.ensemble import Ensemble
from etsjax.core._model.errors import criteria
from etsjax.core._model.names import Model, by_group, is_seasonal
from etsjax.core._model.types import COUNTS, NORMAL, Form
from etsjax.core._settings import RUNAWAY_LIMITS


@dataclass(frozen=True)
class Choice:
    """How the candidates are fitted and compared. It is static under `jit`."""

    plan: Plan
    periods: tuple[Any, ...]  # of each group
    criterion: str

    @classmethod
    def of(cls, model: Model, codes: Sequence[str], plan: Plan, criterion: str) -> "Choice":
        check_criterion(criterion)
        recipe = replace(plan.recipe, normal=model.family == NORMAL)
        if model.cycled and not recipe.plain:
            raise ValueError(
                "several seasons, or a fractional one, take no other loss, optimizer or prior"
            )
        period = model.periods if model.cycled else model.first_period
        periods = tuple(period if is_seasonal(group[0]) else 1 for group in by_group(codes))
        starts = STARTS_OF_SEVERAL if model.cycled else plan.starts
        return cls(replace(plan, recipe=recipe, starts=starts), periods, criterion)


class Chosen(NamedTuple):
    ensemble: Ensemble
    tried: Tried  # in the units of the data
    status: SeriesInts  # a `Status`
    needed: PerSeries
    observed: SeriesInts  # the values that the candidates were fitted to
    reached: SeriesInts  # the rows up to the final states


def check_criterion(criterion: str) -> None:
    if criterion not in ("aicc", "aic", "bic"):
        raise ValueError(f"criterion must be 'aicc', 'aic' or 'bic', not {criterion!r}")


def fit_choice(
    choice: Choice, forms: Sequence[Form], bounds: Bounds, data: Data, warm: Ensemble | None
) -> Chosen:
    """`forms` has each group's flags, as (candidates, series)."""
    series, admitted = admit(choice.periods, forms, bounds, data)
    starts = warm.groups if warm else [None] * len(forms)
    groups = zip(choice.periods, forms, admitted.wanted, starts, strict=True)
    fitted = [
        fit_group(choice.plan, period, Task(form, bounds, wanted, warm=start), series)
        for period, form, wanted, start in groups
    ]
    return select(choice.criterion, fitted, series, admitted)


def select(
    criterion: str, fitted: Sequence[FittedGroup], series: Series, admitted: Admitted
) -> Chosen:
    """Give each series' best candidate all the weight."""
    groups, figures, errors = zip(*fitted, strict=True)
    tried = jax.tree.map(lambda *parts: jnp.concatenate(parts), *figures)
    weights = _best(tried, series.count, criterion)
    first_leads = jnp.argmax(weights, axis=0) < len(groups[0].weight)
    error = None if errors[0] is None else jnp.where(first_leads, errors[0], errors[-1])
    ensemble = Ensemble(groups, series.centres, error).with_part("weight", weights)
    if groups[0].form.family != COUNTS:  # whose probabilities have no unit
        tried = tried._replace(deviance=tried.deviance + 2 * series.count * jnp.log(series.size))
    seen = ~jnp.isnan(series.y)
    observed = seen.sum(axis=0)
    status = admitted.status(observed, jnp.isfinite(tried.deviance), weights)
    return Chosen(ensemble, tried, status, admitted.needed, observed, last_observed(seen))


def _best(tried: Tried, count: PerSeries, criterion: str) -> PerCandidate:
    """1 for the best of those that do not run away, or else do so least. The simplest wins ties."""
    tried = lax.stop_gradient(tried)
    tolerated = tried.overshoot.min(axis=0).clip(1, RUNAWAY_LIMITS["ets"])
    usable = jnp.isfinite(tried.deviance) & (tried.overshoot <= tolerated)
    score = criteria(tried.deviance, count, tried.parameters)[criterion]
    # A lone candidate stands even if it has no AICc.
    score = jnp.where(usable, jnp.fmin(score, jnp.finfo(score.dtype).max / 4), jnp.inf)
    best = jnp.argmax(score - score.min(axis=0) < 1e-9, axis=0)
    return (usable & (time_axis(len(score), 2) == best)).astype(score.dtype)
