"""From series and models to a search problem in each lane."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from etsjax.core._estimate.coordinates import Start, make_space
from etsjax.core._estimate.initial import guess, guess_coefficients
from etsjax.core._estimate.problem import Problem, Series
from etsjax.core._model.arrays import Lanes, last_observed, take_lanes
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.types import Form, State, choose
from etsjax.core._settings import MAX_FREE_SEASON


class Starts(NamedTuple):
    """A search in each lane."""

    series: Int[Array, "lanes"] | np.ndarray  # which series each one fits
    form: Form
    start: Start


def set_up(
    period: int, series: Series, lanes: Starts, bounds: Bounds, given: State | None
) -> tuple[Problem, Lanes]:
    """Each lane's problem, and the degrees of freedom in its initial season.

    `given` holds each series' initial states where they are not to be estimated, else NaN.
    """
    seen, y, regression = series.y == series.y, series.y, None
    counted = None if series.weights is None else seen & (series.weights > 0)
    if series.regressors is not None:
        regression = guess_coefficients(y, seen if counted is None else counted, series.regressors)
        y = series.less_regression(regression[0])
    relative = lanes.form.relative_season
    if isinstance(relative, bool):
        guessed = take_lanes(guess(y, seen, period, relative, counted), lanes.series)
    else:  # guess once for each series and kind of season, however many lanes share it
        kinds = jnp.arange(2 * y.shape[1]) >= y.shape[1]
        counted = None if counted is None else jnp.tile(counted, 2)
        both = guess(jnp.tile(y, 2), jnp.tile(seen, 2), period, kinds, counted)
        guessed = take_lanes(both, lanes.series + choose(relative, y.shape[1], 0))
    sizes = seen.sum(axis=0).astype(y.dtype), last_observed(seen)
    (count, length), given, regression = take_lanes((sizes, given, regression), lanes.series)
    guessed = guessed._replace(regression=regression)
    space = make_space(lanes.form, bounds, guessed, lanes.start, count.clip(1), given)
    # These only guide the search, and move no optimum. A long season is part of the estimate.
    guides = ("origin", "scale") if period > MAX_FREE_SEASON else ("origin", "scale", "season")
    space = space._replace(**{name: lax.stop_gradient(getattr(space, name)) for name in guides})
    return Problem(space, count, length, guessed.noise), guessed.season_dof
