"""Exact forecast means and variances, for the models of classes 1 to 3.

Each position of the cycle has a track: the level and slope with that position's seasonal state
added in, or multiplied in. A track z moves as

    z' = Fz + (g + γ[1, 0])u          additive season or none, for an error u
    z' = (Fz + gTε)(1 + γε)           multiplicative season, with T = level + φ·slope

where γ is 0 except on the track's own steps, at which T is the one-step mean. Both are linear in
z, so its mean and covariance follow exactly. Covariances are kept about the mean, so that a small
variance is not lost beside a large level.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from etsjax.core._model.arrays import Horizon, Index, Lanes, Season, time_axis
from etsjax.core._model.errors import positive_mean
from etsjax.core._model.recursion import varying
from etsjax.core._model.types import COUNTS, Form, Smoothing, State, choose, present

_Row = tuple[Season | float, Season | float]  # a linear function of (level, slope)


class Track(NamedTuple):
    level: Season
    slope: Season
    level_variance: Season
    covariance: Season
    slope_variance: Season

    def mean(self, a: _Row) -> Season:
        return a[0] * self.level + a[1] * self.slope

    def covary(self, a: _Row, b: _Row) -> Season:
        mixed = (a[0] * b[1] + a[1] * b[0]) * self.covariance
        return a[0] * b[0] * self.level_variance + mixed + a[1] * b[1] * self.slope_variance

    def product(self, a: _Row, b: _Row) -> Season:
        return self.covary(a, b) + self.mean(a) * self.mean(b)


def tracks_of(form: Form, state: State) -> Track:
    """Those of a known state, in order of use."""
    relative = form.relative_season
    season = jnp.zeros_like(state.level)[None] if state.season is None else state.season
    level = choose(relative, state.level * season, state.level + season)
    slope = present(state.slope) * choose(relative, season, jnp.ones_like(season))
    zero = jnp.zeros_like(level)
    return Track(level, slope, zero, zero, zero)


def moments_from(
    form: Form, smoothing: Smoothing, track: Track, sigma2: Lanes, steps: int
) -> tuple[Horizon, Horizon]:
    def advance(track: Track, inputs: Any) -> tuple[Track, tuple[Lanes, Lanes]]:
        return track_step(form, smoothing._replace(**inputs[1]), track, sigma2, inputs[0])

    due = jnp.arange(steps, dtype=jnp.int32) % len(track.level)
    return lax.scan(advance, track, (due, varying(smoothing, track.level.ndim)))[1]


def track_step(
    form: Form, smoothing: Smoothing, track: Track, sigma2: Lanes, due: Index
) -> tuple[Track, tuple[Lanes, Lanes]]:
    """The tracks after a step at position `due`, and that step's mean and variance."""
    relative, (alpha, beta, gamma, phi) = form.relative_season, smoothing
    position = time_axis(len(track.level), track.level.ndim)
    trend = (1, phi)
    now = Track(*(lax.dynamic_index_in_dim(part, due, keepdims=False) for part in track))
    if form.family == COUNTS:  # the variance is in proportion to the mean
        sigma2 *= positive_mean(now.mean(trend))
        sigma2 /= choose(form.relative_error, now.product(trend, trend) + 1e-12, 1)
    noise = sigma2 * choose(form.relative_error, now.product(trend, trend), 1)
    own = jnp.where(position == due, gamma, 0)
    # z' = Mz + (Nz)ε + q·(noise uncorrelated with both), by rows: the level, then the slope
    k = choose(relative, own, 0)
    lift = (1 + k * sigma2 * alpha, k * sigma2 * beta)
    m = ((lift[0], lift[0] * phi), (lift[1], (1 + lift[1]) * phi))
    n = ((alpha + k, (alpha + k) * phi), (beta, (beta + k) * phi))
    q = (alpha + choose(relative, 0, own), beta)
    rest = choose(relative, 2 * (k * sigma2) ** 2 * track.product(trend, trend), noise)

    def covariance(i: int, j: int) -> Season:
        scaled = choose(relative, sigma2 * track.product(n[i], n[j]), 0)
        return track.covary(m[i], m[j]) + scaled + q[i] * q[j] * rest

    covariances = covariance(0, 0), covariance(0, 1), covariance(1, 1)
    after = Track(track.mean(m[0]), track.mean(m[1]), *covariances)
    return after, (now.mean(trend), now.covary(trend, trend) + noise)
