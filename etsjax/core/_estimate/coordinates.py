"""The coordinates that an optimiser moves in.

The search starts at zero, and each axis is scaled by its guessed curvature, so that the deviance
has a Hessian near the identity. The axes are the shares of alpha, beta, gamma and phi, the level,
the slope, the season unless it is solved for, the shares of any more gammas, the dispersion of
errors that are not normal, and the regressors' coefficients. One that a model lacks, or that is
fixed, has scale 0.
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from etsjax.core._estimate.initial import Guess
from etsjax.core._model.arrays import Coefficients, Lanes, Position, Values, time_axis
from etsjax.core._model.bounds import Bounds, free_parameters, from_shares, gamma_at, to_shares
from etsjax.core._model.errors import DISPERSIONS, guess_dispersion
from etsjax.core._model.types import NORMAL, Flag, Form, Group, Smoothing, State, choose, present
from etsjax.core._settings import MAX_FREE_SEASON

# The first axes. `Space` says where the others are.
SMOOTHING, LEVEL, SLOPE = slice(0, 4), 4, 5

# The likelihood has local optima, so a search has several starts: how far alpha, beta, gamma and
# phi lie through their ranges, and whether to use the guessed slope and season. The last start
# suits erratic series.
STARTS = (
    (0.3, 0.1, 0.05, 0.8, 1.0),
    (0.02, 0.02, 0.01, 0.8, 1.0),
    (0.8, 0.4, 0.3, 0.5, 1.0),
    (0.1, 0.002, 0.3, 0.5, 0.0),
)
# With several seasons, the errors are correlated, which gives an optimum near each of these.
STARTS_OF_SEVERAL = (0.05, 0.05, 0.15, 0.8, 0.0), (0.6, 0.05, 0.15, 0.8, 0.0)

Start: TypeAlias = Float[Array, "5 lanes"]  # a row of `STARTS` in each lane

_STRIDE = 0.25  # the longest move of a phase in one step
_CLEARANCE = 1e-3  # of its range: a warm start on a bound would be stuck, as the wave is flat there


class Space(NamedTuple):
    form: Form
    bounds: Bounds
    origin: Position
    scale: Position
    season: Any  # at the origin; None without a season, and a tuple for several
    # If given, the smoothing parameters' axes are plain moves from these, and know no bounds.
    smoothing: Smoothing | None = None

    @property
    def period(self) -> int:
        return _longest(self.season)

    @property
    def season_axes(self) -> slice:
        return slice(SLOPE + 1, SLOPE + 1 + self.period * _searched(self.season))

    @property
    def gamma_axes(self) -> slice:
        """Of all the seasons but the longest."""
        return slice(self.season_axes.stop, self.season_axes.stop + self.form.more_seasons)

    @property
    def dispersion_axes(self) -> slice:
        return slice(self.gamma_axes.stop, self.gamma_axes.stop + DISPERSIONS[self.form.family])

    @property
    def coefficient_axes(self) -> slice:
        return slice(self.dispersion_axes.stop, None)


class Point(NamedTuple):
    """What a position in the space stands for."""

    smoothing: Smoothing
    initial: State
    coefficients: Coefficients | None
    excess: Lanes  # how far beta is beyond the admissible region
    dispersion: Position | None  # as `dispersion_at` takes it
    gammas: Position | None  # of several seasons

    def group(self, form: Form) -> Group:
        smoothing, gammas = self.smoothing, self.gammas
        if gammas is not None:
            smoothing = smoothing._replace(gamma=gammas.sum(axis=0))
        return Group(form, smoothing, self.initial, coefficients=self.coefficients, gammas=gammas)

    @property
    def penalty(self) -> Lanes:
        """What keeps a search within the admissible region."""
        return 1e12 * self.excess**2


def _longest(season: Any) -> int:
    return max(map(len, jax.tree.leaves(season)), default=1)


def _searched(season: Any) -> bool:
    """A long season is solved for instead, and so are several."""
    return not isinstance(season, tuple | None) and len(season) <= MAX_FREE_SEASON


def share_at(phase: Values) -> Values:
    """A smooth wave from 0 at even phases to 1 at odd ones.

    It is flat at both ends, so an optimum on a bound becomes an ordinary interior one. It is
    sin² in all but cost: a cubic vectorises, where a CPU calls `sin` lane by lane.
    """
    offset = phase - 2 * jnp.round(phase / 2)
    return offset * offset * (3 - 2 * jnp.abs(offset))


def phase_of(share: Values) -> Values:
    return 0.5 - jnp.sin(jnp.arcsin(1 - 2 * share) / 3)


def make_space(
    form: Form, bounds: Bounds, guess: Guess, start: Start, count: Lanes, given: State | None
) -> Space:
    """A space around a `start`, as in `STARTS`, and the guessed state, for `count` values.

    The parts of `given` that are not NaN are held fixed.
    """
    season, period = guess.season, _longest(guess.season)
    free = free_parameters(form, period > 1, bounds)
    curvatures = 7 * count, 5 * count, 5 * count, jnp.full_like(count, 7)
    scales = [jnp.where(f, c**-0.5, 0) for f, c in zip(free, curvatures, strict=True)]
    smoothing = Smoothing(*zip(phase_of(start[:4]), scales, strict=True))

    # An initial state is known about as well as the mean of the errors that it reaches.
    alpha = jnp.maximum(bounds.low.alpha + start[0] * (bounds.high.alpha - bounds.low.alpha), 1e-3)
    level_reach = jnp.minimum(count, 1 / jnp.maximum(alpha * (2 - alpha), 0.1 * alpha))
    slope_reach = jnp.minimum(count, 1 / start[1]) * jnp.minimum(1 / alpha, count / 2) ** 2
    reaches = level_reach, slope_reach, jnp.minimum(count / period, 12)
    level_scale, slope_scale, season_scale = (guess.noise / jnp.sqrt(2 * each) for each in reaches)
    level, slope = _trend(form, guess, start[4] > 0)
    slope_scale *= choose(form.trended, 1, 0) / jnp.where(form.relative_trend, level, 1)
    if _searched(season):  # then the guess is only a guide, and moves no optimum
        season = lax.stop_gradient(jnp.where(start[4] > 0, season, 1 * form.relative_season))
    if given is not None:
        level, level_scale = _held(given.level, level, level_scale)
        given_slope = choose(form.trended, present(given.slope), jnp.nan)
        slope, slope_scale = _held(given_slope, slope, slope_scale)
        if season is not None:
            season = _held(present(given.season), season, 0)[0]
            season_scale = _held(present(given.season)[0], 0, season_scale)[1]

    axes = [*smoothing, (level, level_scale), (slope, slope_scale)]  # origins, with their scales
    if _searched(season):
        axes.append((jnp.zeros_like(season), jnp.broadcast_to(season_scale, season.shape)))
    axes += [smoothing.gamma] * form.more_seasons
    if form.family != NORMAL:
        axes += [(each, jnp.sqrt(2 / count)) for each in guess_dispersion(form, guess.noise, level)]
    if guess.regression is not None:
        axes.append((guess.regression[0], guess.regression[1] * guess.noise))
    origin, scale = (jnp.vstack(side).astype(level.dtype) for side in zip(*axes, strict=True))
    return Space(form, bounds, lax.stop_gradient(origin), lax.stop_gradient(scale), season)


def _trend(form: Form, guess: Guess, trusted: Flag) -> tuple[Lanes, Lanes]:
    """The guessed line, or a flat one where it would start a multiplicative model below zero."""
    lowest = guess.level + choose(form.relative_trend, jnp.minimum(guess.slope, 0), guess.slope)
    sloped = form.trended & trusted & ~(form.multiplicative & (lowest <= 0.05 * guess.flat_level))
    level = jnp.where(sloped, guess.level, guess.flat_level)
    slope = jnp.where(sloped, guess.slope, 0)
    growth = 1 + slope / jnp.where(form.relative_trend, jnp.maximum(level, guess.flat_level), 1)
    return level, choose(form.relative_trend, growth, slope)


def _held(given: Values, guessed: Values | float, scale: Values | float) -> tuple[Values, Values]:
    free = jnp.isnan(given)
    return jnp.where(free, guessed, given), jnp.where(free, scale, 0)


def centred_on(space: Space, known: Group) -> Space:
    """The space with its origin at earlier estimates, in the lanes that have any: a warm start."""
    shares = jnp.stack(to_shares(space.form, space.period, space.bounds, known.smoothing))
    state = known.initial
    origin = space.origin.at[SMOOTHING].set(phase_of(shares.clip(_CLEARANCE, 1 - _CLEARANCE)))
    origin = origin.at[LEVEL].set(state.level).at[SLOPE].set(state.slope)
    if known.coefficients is not None:
        origin = origin.at[space.coefficient_axes].set(known.coefficients)
    usable = (known.dof > 0) & jnp.isfinite(origin).all(axis=0)
    space = space._replace(origin=jnp.where(usable & (space.scale > 0), origin, space.origin))
    if _searched(space.season):  # the search keeps a season's sum, so the guess's stays
        season = state.season + (space.season - state.season).mean(axis=0)
        space = space._replace(season=jnp.where(usable, season, space.season))
    return space


def around(space: Space, x: Position) -> Space:
    """The space with its origin at `x`, and with the smoothing parameters as plain axes."""
    origin = space.origin + space.scale * x
    return space._replace(origin=origin, smoothing=point_at(space, x).smoothing)


def point_at(space: Space, x: Position) -> Point:
    form, values = space.form, space.origin + space.scale * x
    if space.smoothing is None:
        shares = Smoothing(*share_at(values[SMOOTHING]))
        smoothing, excess = from_shares(form, space.period, space.bounds, shares)
    else:
        smoothing = Smoothing(*(jnp.stack(space.smoothing) + (space.scale * x)[SMOOTHING]))
        excess = jnp.zeros_like(smoothing.alpha)
    season, moves = space.season, values[space.season_axes]
    if len(moves):
        season = season + (moves - moves.mean(axis=0))  # keeps its sum
    initial = State(values[LEVEL], values[SLOPE], season)
    coefficients = values[space.coefficient_axes] if len(x) > space.coefficient_axes.start else None
    dispersion = None if form.family == NORMAL else values[space.dispersion_axes]
    if form.periods is None:
        return Point(smoothing, initial, coefficients, excess, dispersion, None)

    # Each season has an equal part of gamma's range. The edge of admissibility is not known.
    shorter = gamma_at(space.bounds, smoothing.alpha, share_at(values[space.gamma_axes]))
    parts = jnp.where(free_parameters(form, True, space.bounds).gamma, len(form.periods), 1)
    gammas = jnp.concatenate([shorter, smoothing.gamma[None]]) / parts
    zero = jnp.zeros_like(excess)
    return Point(smoothing, initial.replace(elapsed=zero), coefficients, zero, None, gammas)


def inverse_strides(space: Space) -> Position:
    """One over the longest step along each axis: a phase must not leap over its whole range."""
    axis = time_axis(len(space.scale), space.scale.ndim)
    phases = axis < SMOOTHING.stop
    if space.form.periods:
        phases |= (axis >= space.gamma_axes.start) & (axis < space.gamma_axes.stop)
    return jnp.where(phases, space.scale / _STRIDE, 0)
