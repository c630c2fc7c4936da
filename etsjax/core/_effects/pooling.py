"""What the series of a group learn from each other, as priors of the one estimator of effects.

A group's index is a weighted mean of its series, each in units of its own size. The index has
patterns p_c and holidays as any series has, with far less noise. A series of the group has

    η_t = Σ λ_c log(1 + p_ct) + Σ b_k x_kt + …

where the prior means of its holidays are the index's. Its loadings λ and its regressors' effects b
are random effects, N(μ, τ²) over the group (Laird and Ware, 1982). A first fit of each series gives
a normal likelihood of them, from which μ and τ are found by Fisher's scoring. A second fit
has λ at its posterior mean, and the group's prior for b.

A regressor that never reaches zero, as a price, is compared relative to each series' own mean.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from etsjax.core._effects import pairs
from etsjax.core._effects.pairs import Terms
from etsjax.core._effects.regression import problem_of
from etsjax.core._effects.terms import Design, Known, Ranges, Term
from etsjax.core._model.arrays import Block, BlockColumns, PerRegressor, PerSeries
from etsjax.core._settings import POOL_NOISE, POOL_ROWS, POOL_SPREADS, SIGNED_LEVEL
from etsjax.core._solve.linalg import inverse

Matrices = Float[Array, "terms terms series"]

_ITERATIONS = 8
_LAGS = 1, 2, 3  # over a whole cycle, a held-out pattern changes only against the series' own noise
_SETTLED = 1e-4  # the scale of a prior that holds a coefficient at its mean


class Prior(NamedTuple):
    """The loadings are settled by the first fit. The rest is of the regressors."""

    loadings: Float[Array, "cycles series"]
    mean: PerRegressor
    scale: PerRegressor  # 0 for a series that has no group
    lowest: PerRegressor
    highest: PerRegressor


class Group(NamedTuple):
    """What each series of a block is told of its group."""

    seasons: BlockColumns  # each cycle's log(1 + p), for the rows and the steps ahead
    dated: dict[str, Terms]  # the index's coefficients of the holidays and the calendar
    swing: PerSeries  # the mean size of those of its series that take both signs
    prior: Prior | None  # None in the first fit


class Likelihood(NamedTuple):
    """exp(score · b − b · information · b / 2), for the loadings and the regressors."""

    information: Matrices
    score: Terms
    slack: PerSeries  # a variance to add, since a few rows may fit well by chance
    ranges: Ranges


class _Moments(NamedTuple):
    mean: Terms  # μ
    doubt: Terms  # the variance of its estimate
    variance: Terms  # τ²
    shown: Terms  # the part of it that the series have shown


def gain_of(base: PerSeries, size: PerSeries, swing: PerSeries) -> PerSeries:
    """What makes a group's effect one on u. Series that take both signs share effects that add."""
    return jnp.where(base < 0, SIGNED_LEVEL * swing / size, 1).clip(1e-6, 1)


def contribution(
    u: Block, weights: Block, gain: PerSeries, period: float
) -> tuple[Block, PerSeries]:
    """A series' values in the index, and its weight there. That is low for a noisy series, and for
    a short one, whose mean has absorbed its season."""
    u = jnp.where(weights > 0, 1 + (u - 1) / gain, 0).clip(0)
    paired = weights[1:] * weights[:-1]
    noise = jnp.sum(paired * jnp.diff(u, axis=0) ** 2, axis=0) / (2 * paired.sum(axis=0).clip(1))
    length = (weights.sum(axis=0) / (2 * period)).clip(max=1)
    weight = jnp.any(u > 0, axis=0) * length**3 / (POOL_NOISE + noise)
    return jnp.where(weights > 0, u, jnp.nan), weight


def pooled_design(
    design_with: Callable[..., Any], known: Known, weights: Block, group: Group, gain: PerSeries
) -> Design:
    """`design_with(ranges, first)` is `design_of` for these series."""
    prior, ranges = group.prior, None
    seasons = Term((gain * group.seasons).astype(weights.dtype), POOL_SPREADS[0], 1.0, 1.0)
    if prior is not None:
        seasons = Term(seasons.columns, _SETTLED, _SETTLED, prior.loadings)
    if prior is not None and known.regressors is not None:
        own = Ranges.of(known.regressors, weights)
        shared = Ranges(prior.lowest, prior.highest, own.mean)
        ranges = jax.tree.map(partial(jnp.where, prior.scale > 0), shared, own)
    design = design_with(ranges, {"seasons": seasons})
    terms = design.terms | {"seasons": seasons}
    for name in terms.keys() & group.dated:
        terms[name] = terms[name]._replace(mean=gain * group.dated[name])
        if prior is None:  # a few rows could not tell them from the loadings
            terms[name] = terms[name]._replace(scale=_SETTLED, first_scale=_SETTLED)
    if prior is not None and (term := terms.get("regressors")) is not None:
        terms["regressors"] = term._replace(
            mean=jnp.where(term.signs * prior.mean < 0, 0, gain * prior.mean),
            scale=jnp.where(prior.scale > 0, gain * prior.scale, term.scale),
        )
    return design._replace(terms=terms)


@jax.default_matmul_precision("highest")
def likelihood_of(design: Design, u: Block, weights: Block, gain: PerSeries) -> Likelihood:
    """The posterior of a first fit, with its prior divided out."""
    problem = problem_of(design._replace(lags=_LAGS), u, weights)
    found = pairs.solve(problem, 0.0)
    ranges = design.ranges or Ranges(*[u[:0]] * 3)
    loadings = jnp.ones_like(design.columns["seasons"][0])
    units = jnp.concatenate([loadings, gain + jnp.zeros_like(ranges.mean)], dtype=u.dtype)
    count = len(units)
    precision = inverse(pairs.covariance(problem, found)[:count, :count])
    score = _times(precision, found.coefficients[:count]) - (problem.mean / found.variance)[:count]
    information = precision - _diagonal(1 / found.variance[:count])
    slack = (POOL_ROWS / weights.sum(axis=0).clip(1)) ** 2
    return Likelihood(information * units * units[:, None], score * units, slack, ranges)


@jax.default_matmul_precision("highest")
def prior_of(groups: int, own: Likelihood, members: Int[Array, "series"]) -> Prior:
    """Each series' prior for its second fit. One whose group is negative counts in none."""

    def in_group(values: Array, reduce: Callable[..., Array] = jax.ops.segment_sum) -> Array:
        return jnp.moveaxis(reduce(jnp.moveaxis(values, -1, 0), members, groups)[members], 0, -1)

    def extremes(size: PerRegressor | float) -> tuple[PerRegressor, PerRegressor]:
        lowest = size * in_group(own.ranges.lowest / size, jax.ops.segment_min)
        highest = size * in_group(own.ranges.highest / size, jax.ops.segment_max)
        return jnp.minimum(lowest, own.ranges.lowest), jnp.maximum(highest, own.ranges.highest)

    lowest, highest = extremes(1)
    relative = (members >= 0) & ((lowest > 0) | (highest < 0))
    ranges = Ranges(*extremes(jnp.where(relative, jnp.abs(own.ranges.mean), 1)), own.ranges.mean)
    cycles = len(own.score) - len(lowest)
    units = jnp.concatenate([jnp.ones_like(own.score[:cycles]), own.ranges.unit / ranges.unit])
    information = own.information * units * units[:, None]
    is_loading = jnp.arange(len(units))[:, None] < cycles
    usual = jnp.where(is_loading, *POOL_SPREADS) ** 2

    def against(variance: Terms) -> tuple[Matrices, Terms]:
        """The information and score of μ, when a series departs from it by this variance."""
        variance += own.slack
        shrunk = inverse(information + _diagonal(1 / variance)) / variance[:, None]
        return jnp.einsum("ijs,jks->iks", shrunk, information), _times(shrunk, own.score * units)

    def step(_: int, last: _Moments) -> _Moments:
        weight, score = against(last.variance)
        vague = 1 / (usual + (last.mean - is_loading) ** 2)
        covariance = inverse(in_group(weight) + _diagonal(vague))
        mean = _times(covariance, in_group(score) + vague * is_loading)

        # Each series' estimate of τ² counts by its reliability, beside one of the usual spread.
        departure = last.variance * (score - _times(weight, mean))
        reliability = last.variance * jnp.einsum("iis->is", weight)
        squares = in_group(departure**2 - last.variance * reliability * (1 - reliability))
        count = in_group(reliability**2) + 1
        shown = squares.clip(0) / count
        doubt = jnp.einsum("iis->is", covariance)
        return _Moments(mean, doubt, shown + usual / count, shown)

    ones = jnp.ones_like(units)
    start = _Moments(ones * ~is_loading, ones, ones * usual, ones)
    mean, doubt, variance, shown = lax.fori_loop(0, _ITERATIONS, step, start)
    # A series is part of its own index, so loadings average 1 even with nothing in common.
    mean *= mean**2 / (mean**2 + jnp.where(is_loading, shown, doubt) + 1e-12)
    weight, score = against(variance)
    loadings = (mean + variance * (score - _times(weight, mean)))[:cycles]
    scale = jnp.sqrt(variance + doubt.clip(max=usual)) * (members >= 0)
    return Prior(loadings, mean[cycles:], scale[cycles:], ranges.lowest, ranges.highest)


def _times(matrices: Matrices, vectors: Terms) -> Terms:
    return jnp.einsum("ijs,js->is", matrices, vectors)


def _diagonal(terms: Terms) -> Matrices:
    return jnp.eye(len(terms), dtype=terms.dtype)[..., None] * terms
