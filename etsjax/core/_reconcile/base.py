"""A hierarchy's base forecasts, with the sums first and then the bottom series."""

from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from etsjax.core._model.arrays import SeriesMask

Groups: TypeAlias = Int[Array, "levels bottom"]  # the row of each one's sum at each level
Steps: TypeAlias = Float[Array, "series steps"]
Errors: TypeAlias = Float[Array, "series time"]  # one step ahead; NaN where one is missing

REACH = 3.0  # the normal score at which a distribution is taken to end


class Base(NamedTuple):
    """What each series' own model says."""

    mean: Steps
    deviation: Steps  # standard deviations
    errors: Errors
    nonnegative: SeriesMask
    closed: Bool[Array, "series steps"]


def added_up(
    groups: Groups, bottom: Float[Array, "bottom *columns"], series: int
) -> Float[Array, "series *columns"]:
    """The sums, and then the bottom series themselves."""
    totals = jnp.zeros((series - len(bottom), *bottom.shape[1:]), bottom.dtype)
    totals = lax.scan(lambda totals, level: (totals.at[level].add(bottom), None), totals, groups)[0]
    return jnp.concatenate([totals, bottom])
