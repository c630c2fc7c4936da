"""A series in units of its own size, and the four views of it that the bank smooths.

    y = base + size · u,  with u ≥ 0

The views are u itself, u less its patterns, u over its patterns, and log u less the patterns of
that. A series that takes both signs has its base far below it, where all four are nearly additive.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._default.timescale import Timescale
from etsjax.core._effects.profiles import ByView, Pattern, Steps, patterns_of
from etsjax.core._model.arrays import Block, PerSeries, Scalar, SeriesMask, Values
from etsjax.core._settings import (
    FARTHEST,
    LOG_OFFSETS,
    NEAR_ZERO,
    PROFILE_ROBUSTNESS,
    RETURNS,
    WHOLE_BELOW,
)
from etsjax.core._solve.xla import kept

VIEWS = "y", "y less patterns", "y over patterns", "log y less patterns"
_, ADDITIVE, RATIO, LOG = range(len(VIEWS))

_ROOM = 100  # ranges from a base to the lowest value, which leaves float32 five digits of the range
_MOST_GROWTH = 1.5  # in the log past the highest value, after which growth goes on in a line


class Units(NamedTuple):
    base: PerSeries
    size: PerSeries
    signed: PerSeries  # from 0 for a series that stays above zero to 1 for one that does not
    counts: SeriesMask  # whether its values are small whole numbers
    wholeness: PerSeries  # the same without a threshold, for the gate


class Views(NamedTuple):
    u: Block  # of the smoothed rows, and 0 where missing
    trust: Block  # how far each row moves the recursions
    weights: Block  # and how much it counts in the evidence
    offset: PerSeries  # added before the log
    patterns: list[Pattern]  # of the views but the first, at those rows and the steps ahead

    @property
    def zeros(self) -> Block:
        return zero_share(self.u)

    @property
    def z(self) -> Float[Array, "rows views 1 series"]:
        """What the bank smooths."""
        factor, effect = self.seasonal(self.patterns)
        rows = len(self.u)
        plain = jnp.concatenate([self.u[:, None], _transformed(self.u, self.offset)], axis=1)
        return (plain[:, :, None] - effect[:rows]) / factor[:rows]

    def seasonal(self, patterns: list[Pattern]) -> tuple[Values, Values]:
        """What some patterns multiply each view by, and add to it: (rows, views, 1, series)."""
        effect = jnp.zeros_like(self.patterns[0].effect)
        factor = effect + 1
        for pattern in patterns:
            factor *= jnp.where(_IS_RATIO, 1 + pattern.effect, 1)
            effect += jnp.where(_IS_RATIO, 0, pattern.effect)
        first_view = ((0, 0), (1, 0), (0, 0))
        factor = jnp.pad(factor, first_view, constant_values=1)
        effect = jnp.pad(effect, first_view)
        return kept((factor[:, :, None], effect[:, :, None]))

    def restored(self, seasoned: Values) -> Values:
        """From (rows, views, recursions, series) with their patterns, to values of u."""
        limit = jnp.log(jnp.max(self.u * (self.trust > 0.5), axis=0) + self.offset) + _MOST_GROWTH
        limit = kept(limit)
        grown = jnp.exp(jnp.minimum(seasoned, limit)) * (1 + (seasoned - limit).clip(0))
        logged = (np.arange(len(VIEWS)) == LOG)[:, None, None]
        return jnp.where(logged, grown - self.offset, seasoned).clip(0)


_IS_RATIO = (np.arange(1, len(VIEWS)) == RATIO)[:, None]


def bounded(y: Block) -> Block:
    """No one value counts as further than a few times beyond all the others.

    That bounds its influence on every sum that follows, and keeps the gate among the series that
    it was trained on. A few values other than zero are needed to say what is far.
    """
    observed = ~jnp.isnan(y)

    def second_highest(values: Block) -> PerSeries:
        values = jnp.where(observed, values, -jnp.inf)
        highest = values.max(axis=0)
        below = jnp.where(values < highest, values, -jnp.inf).max(axis=0)
        return jnp.where(jnp.sum(values == highest, axis=0) > 1, highest, below)

    enough = jnp.sum(jnp.abs(y) > 0, axis=0) > 4
    high = jnp.where(enough, second_highest(y), 0)
    low = jnp.where(enough, -second_highest(-y), 0)
    reach = jnp.where(enough, FARTHEST * jnp.maximum(jnp.abs(high), jnp.abs(low)), jnp.inf)
    return jnp.where(observed, jnp.where(observed, y, 0).clip(low - reach, high + reach), jnp.nan)


def units_of(y: Block, signed: Scalar | float, recent: int) -> Units:
    """`signed` is the user's word, or NaN to follow the data. The size is that of `recent` rows."""
    observed = ~jnp.isnan(y)
    count = observed.sum(axis=0, dtype=y.dtype).clip(1)
    y = jnp.where(observed, y, 0)
    magnitude = _positive(jnp.abs(y).sum(axis=0) / count)

    # Returns are few and stand alone. A quantity that can be negative is so often, or in runs.
    depth = (-y / magnitude).clip(0, 1)
    runs = jnp.minimum(depth[1:], depth[:-1])
    negative = (depth.sum(axis=0) + RETURNS[1] * runs.sum(axis=0)) / count
    signed = jnp.where(jnp.isnan(signed), (negative / RETURNS[0] - 1).clip(0, 1), signed)

    lowest = jnp.where(observed, y, jnp.inf).min(axis=0)
    highest = jnp.where(observed, y, -jnp.inf).max(axis=0)
    lowest = jnp.where(lowest <= highest, lowest, 0)
    # A few values say little of the range, so their own size stands in for it.
    room = _ROOM * (highest - lowest).clip(0) + magnitude * (1e-6 + 2 * 0.7**count)
    far = lowest - room
    base = lax.stop_gradient(far.clip(0) + signed**4 * far.clip(max=0))
    above = (observed * (y - base).clip(0))[-recent:]
    size = above.sum(axis=0) / observed[-recent:].sum(axis=0, dtype=y.dtype).clip(1)

    off_whole = jnp.abs(y - jnp.round(y))
    sales = jnp.abs(y).clip(max=1)
    near_whole = jnp.sum(sales * (1 - 20 * off_whole).clip(0) * (sales > 0.5), axis=0)
    # A tenth of any values lie that near by chance, which must not tie a forecast to its units.
    wholeness = (2 * near_whole / sales.sum(axis=0).clip(1e-3) - 1).clip(0)
    wholeness /= 1 + size + jnp.abs(base)
    counts = (off_whole.max(axis=0) == 0) & (size + base < WHOLE_BELOW) & (base >= 0) & (signed < 1)
    return Units(base, _positive(size, magnitude), signed, counts, wholeness)


def views_of(
    timescale: Timescale, u: Block, trust: Block, weights: Block, ahead: Steps, days: Steps | None
) -> Views:
    zeros = jnp.sum(trust * zero_share(u), axis=0)
    share = zeros / trust.sum(axis=0).clip(1)
    offset = 1e-4 + LOG_OFFSETS[0] * zeros.clip(max=1) + LOG_OFFSETS[1] * share
    robustness = np.array(PROFILE_ROBUSTNESS, u.dtype)[:, None]
    z = _transformed(u, offset)
    patterns = patterns_of(
        timescale.cycles, timescale.smoothed, z, weights, _IS_RATIO, robustness, ahead, days
    )
    if not patterns:
        none = jnp.zeros((len(u) + len(ahead), *z.shape[1:]), u.dtype)
        patterns = [Pattern(none, none[:, 0] + 1)]
    first = 0 if timescale.unlimited else max(len(u) - timescale.smoothed, 0)
    patterns = [Pattern(each.effect[first:], each.scatter[first:]) for each in patterns]
    return Views(u[first:], trust[first:], weights[first:], offset, patterns)


def strengths_of(views: Views) -> list[PerSeries]:
    """The mean size of each cycle's additive pattern."""
    count = views.weights.sum(axis=0).clip(1)
    effects = (pattern.effect[: len(views.u), ADDITIVE - 1] for pattern in views.patterns)
    return [jnp.sum(views.weights * jnp.abs(effect), axis=0) / count for effect in effects]


def zero_share(u: Values) -> Values:
    """1 at zero, fading to 0 just above it, so that no forecast jumps as a value leaves zero."""
    return (1 - u / NEAR_ZERO).clip(0)


def _transformed(u: Block, offset: PerSeries) -> ByView:
    return kept(jnp.stack(kept([u, u, jnp.log(u + offset)]), axis=1))


def _positive(size: PerSeries, otherwise: PerSeries | float = 1.0) -> PerSeries:
    return jnp.where(size > 0, size, otherwise)
