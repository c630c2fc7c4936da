"""From each series' candidates to weights: all on the best, or spread over the plausible."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from etsjax.core._model.arrays import CandidateMask, PerCandidate, PerSeries, SeriesMask, time_axis
from etsjax.core._model.errors import criteria
from etsjax.core._settings import HOPELESS, NEGLIGIBLE_WEIGHT, SAMPLE_CREDIT, TEMPERATURE, UNEVEN


class Evidence(NamedTuple):
    """What the candidates are compared by, as (candidates, series)."""

    score: PerCandidate  # the deviance
    parameters: PerCandidate  # k
    evenness: PerCandidate  # (mean |ε|)² / mean ε², which is low where a few errors dominate
    overshoot: PerCandidate
    additive: CandidateMask
    penalty: PerCandidate  # on the scale of the deviance


def check_criterion(criterion: str) -> None:
    if criterion not in ("aicc", "aic", "bic"):
        raise ValueError(f"criterion must be 'aicc', 'aic' or 'bic', not {criterion!r}")


def usable(evidence: Evidence) -> CandidateMask:
    """The candidates that do not run away, or else those that do so least."""
    tolerated = evidence.overshoot.min(axis=0).clip(1, HOPELESS)
    return jnp.isfinite(evidence.score) & (evidence.overshoot <= tolerated)


def best_alone(evidence: Evidence, count: PerSeries, criterion: str) -> PerCandidate:
    """Of equals, the simplest wins."""
    excess = _excess(_criterion(evidence, count, criterion), usable(evidence))
    best = time_axis(len(excess), 2) == jnp.argmax(excess < 1e-9, axis=0)
    return (best & usable(evidence)).astype(excess.dtype)


def spread(evidence: Evidence, count: PerSeries, criterion: str) -> PerCandidate:
    kept = usable(evidence)
    score = _criterion(evidence, count + SAMPLE_CREDIT * (criterion == "aicc"), criterion)
    score += evidence.penalty
    # Where one error dominates, as at a shift in level, squares reward any season or trend that
    # spreads it out. Absolute errors (a Laplace likelihood) do not.
    evenness = jnp.where(kept, evidence.evenness, 1)
    score += count * jnp.log(jnp.where(evenness.min(axis=0) < UNEVEN, evenness, 1))
    weights = jnp.exp(-_excess(score, kept) * count.clip(1) ** 0.25 / TEMPERATURE)
    # One additive model is always kept, to carry on if an update brings a negative value.
    reserve = _excess(score, kept & evidence.additive) == 0
    trace = jnp.finfo(weights.dtype).tiny ** 0.5
    weights = jnp.where(
        weights > NEGLIGIBLE_WEIGHT, weights, jnp.where(reserve, weights + trace, 0)
    )
    return weights / weights.sum(axis=0).clip(0.5)


def all_converged(weights: PerCandidate, converged: CandidateMask) -> SeriesMask:
    """Whether the search converged for every candidate that has a say."""
    return (converged | (weights < NEGLIGIBLE_WEIGHT / 10)).all(axis=0)


def _criterion(evidence: Evidence, count: PerSeries, name: str) -> PerCandidate:
    """Finite, since a lone candidate stands even if it has no AICc."""
    score = criteria(evidence.score, count, evidence.parameters)[name]
    return jnp.where(score < jnp.inf, score, jnp.finfo(score.dtype).max / 4)


def _excess(score: PerCandidate, among: CandidateMask) -> PerCandidate:
    """Over the lowest of these candidates' scores; infinite for the others."""
    lowest = lax.stop_gradient(jnp.where(among, score, jnp.inf).min(axis=0))
    return jnp.where(among, score - lowest, jnp.inf)
