"""The effects of what is known ahead: regressors, holidays and the days in a month."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from etsjax.core._model.arrays import Block, BlockColumns, SeriesAhead, SeriesMask


class Known(NamedTuple):
    """For the rows and then the future steps. A series axis of 1 is shared by the block."""

    regressors: BlockColumns | None = None  # NaN only where the weight is 0, or past the horizon
    days: Int[Array, "time #series"] | None = None  # since 1970
    holidays: Float[Array, "time names #series"] | None = None
    signs: Float[Array, "regressors"] | None = None  # -1, 0 or 1


class Effects(NamedTuple):
    """u = adjusted · factor + shift, for the rows and then the future steps."""

    factor: Block
    shift: Block
    doubt: SeriesAhead  # the standard error of the log of each future factor
    shares: dict[str, Float[Array, "time ... series"]]  # each kind's part of log(u / adjusted)
    coefficients: Float[Array, "terms series"]  # the regressors', then the holidays'
    standard_errors: Float[Array, "terms series"]
    logarithmic: SeriesMask  # whether those are on log y, or else in units of u


def estimate_effects(
    periods: tuple[int, ...], days_per_step: float | None, u: Block, weights: Block, known: Known
) -> Effects | None:
    """None if there is nothing to estimate."""
    given = {"regressors": known.regressors, "holidays": known.holidays}
    columns = {kind: x for kind, x in given.items() if x is not None}
    if not columns:
        return None
    none = jnp.zeros((len(next(iter(columns.values()))), u.shape[1]), u.dtype)
    terms = jnp.zeros((sum(x.shape[1] for x in columns.values()), u.shape[1]), u.dtype)
    shares = {"holidays": none, "regressors": none[:, None] * terms}
    shares = {kind: shares[kind] for kind in columns}
    return Effects(none + 1, none, none[len(u) :], shares, terms, terms, none[0] == 0)
