"""The coordinates that an optimiser moves in.

The search starts at zero, and each axis is scaled by its guessed curvature, so that the deviance
has a Hessian near the identity. The axes are the shares of alpha, beta, gamma and phi, the level,
the slope, the season unless it is long, and the regressors' coefficients. An axis that a model
lacks, or that is fixed, has scale 0.
"""

from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jaxtyping import Array, Float

from etsjax.core._estimate.initial import Guess
from etsjax.core._model.arrays import Coefficients, Lanes, Position, Season, Values, time_axis
from etsjax.core._model.bounds import Bounds, free_parameters, from_shares, to_shares
from etsjax.core._model.errors import DISPERSIONS, guess_dispersion
from etsjax.core._model.types import NORMAL, Flag, Form, Group, Smoothing, State, choose, present
from etsjax.core._settings import MAX_FREE_SEASON

# The first axes. The season's follow, unless it is long, then the errors' dispersion
# unless they are normal, and then the coefficients'.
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

Start: TypeAlias = Float[Array, "5 lanes"]  # a row of `STARTS` in each lane

_STRIDE = 0.25  # the longest move of a phase in one step
_CLEARANCE = 1e-3  # of its range: a warm start on a bound would be stuck, as the wave is flat there


class Space(NamedTuple):
    form: Form
    bounds: Bounds
    origin: Position
    scale: Position
    season: Season | None  # at the origin; None without a season

    @property
    def period(self) -> int:
        return 1 if self.season is None else len(self.season)

    @property
    def season_axes(self) -> slice:
        return slice(SLOPE + 1, SLOPE + 1 + self.period * (1 < self.period <= MAX_FREE_SEASON))

    @property
    def dispersion_axes(self) -> slice:
        return slice(self.season_axes.stop, self.season_axes.stop + DISPERSIONS[self.form.family])

    @property
    def coefficient_axes(self) -> slice:
        return slice(self.dispersion_axes.stop, None)


class Point(NamedTuple):
    """What a position in the space stands for."""

    smoothing: Smoothing
    initial: State
    coefficients: Coefficients | None
    excess: Lanes  # how far beta is beyond the admissible region
    dispersion: Float[Array, "dispersions *lanes"]  # as `dispersion_at` takes it

    @property
    def penalty(self) -> Lanes:
        """What keeps a search within the admissible region."""
        return 1e12 * self.excess**2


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
    period = 1 if guess.season is None else len(guess.season)
    free = free_parameters(form, period > 1, bounds)
    curvatures: tuple[Lanes | float, ...] = (7 * count, 5 * count, 5 * count, 7.0)
    origin = list(phase_of(start[:4]))
    scale = [jnp.where(f, c**-0.5, 0) for f, c in zip(free, curvatures, strict=True)]

    # An initial state is known about as well as the mean of the errors that it reaches.
    alpha = jnp.maximum(bounds.low.alpha + start[0] * (bounds.high.alpha - bounds.low.alpha), 1e-3)
    level_reach = jnp.minimum(count, 1 / jnp.maximum(alpha * (2 - alpha), 0.1 * alpha))
    slope_reach = jnp.minimum(count, 1 / start[1]) * jnp.minimum(1 / alpha, count / 2) ** 2
    reaches = level_reach, slope_reach, jnp.minimum(count / period, 12)
    level_scale, slope_scale, season_scale = (guess.noise / jnp.sqrt(2 * each) for each in reaches)
    level, slope = _trend(form, guess, start[4] > 0)
    slope_scale *= choose(form.trended, 1, 0) / jnp.where(form.relative_trend, level, 1)
    season = guess.season
    if 1 < period <= MAX_FREE_SEASON:
        season = jnp.where(start[4] > 0, present(season), 1 * form.relative_season)
    if given is not None:
        level, level_scale = _held(given.level, level, level_scale)
        given_slope = choose(form.trended, present(given.slope), jnp.nan)
        slope, slope_scale = _held(given_slope, slope, slope_scale)
        if season is not None:
            season = _held(present(given.season), season, 0)[0]
            season_scale = _held(present(given.season)[0], 0, season_scale)[1]
    origin += [level, slope]
    scale += [level_scale, slope_scale]
    parts = [[jnp.stack(jnp.broadcast_arrays(*side))] for side in (origin, scale)]
    if 1 < period <= MAX_FREE_SEASON:
        parts[0].append(jnp.zeros_like(present(season)))
        parts[1].append(jnp.broadcast_to(season_scale, present(season).shape))
    if form.family != NORMAL:
        guessed = jnp.stack(guess_dispersion(form, guess.noise, level))
        parts[0].append(guessed)
        parts[1].append(jnp.ones_like(guessed) * jnp.sqrt(2 / count))
    if guess.regression is not None:
        parts[0].append(guess.regression[0])
        parts[1].append(guess.regression[1] * guess.noise)
    origins, scales = (jnp.concatenate(side).astype(level.dtype) for side in parts)
    return Space(form, bounds, origins, scales, season)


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
    if 1 < space.period <= MAX_FREE_SEASON:
        # The search keeps a season's sum, so the guess's stays.
        earlier = present(state.season)
        guessed = present(space.season)
        season = earlier + (guessed - earlier).mean(axis=0)
        space = space._replace(season=jnp.where(usable, season, guessed))
    return space


def point_at(space: Space, x: Position) -> Point:
    values = space.origin + space.scale * x
    shares = Smoothing(*share_at(values[SMOOTHING]))
    season, moves = space.season, values[space.season_axes]
    if len(moves):
        season = present(season) + (moves - moves.mean(axis=0))  # keeps its sum
    smoothing, excess = from_shares(space.form, space.period, space.bounds, shares)
    initial = State(values[LEVEL], values[SLOPE], season)
    coefficients = values[space.coefficient_axes] if len(x) > space.coefficient_axes.start else None
    return Point(smoothing, initial, coefficients, excess, values[space.dispersion_axes])


def inverse_strides(space: Space) -> Position:
    """One over the longest step along each axis: a phase must not leap over its whole range."""
    phases = time_axis(len(space.scale), space.scale.ndim) < SMOOTHING.stop
    return jnp.where(phases, space.scale / _STRIDE, 0)
