"""The parts of a series after each row, as its best candidate has them."""

from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array

from etsjax.core._calendar.profiles import profile_effects
from etsjax.core._combine.demand import rate_factors
from etsjax.core._combine.ensemble import Ensemble, Kind, leader
from etsjax.core._combine.filter import run_over
from etsjax.core._combine.grid import with_calendar
from etsjax.core._estimate.data import Data
from etsjax.core._model.arrays import (
    Block,
    BlockMask,
    PerSeries,
    Values,
    choose,
    present,
    time_axis,
)
from etsjax.core._model.cycles import combined
from etsjax.core._model.types import State, rescaled


def season_names(ensemble: Ensemble) -> tuple[str, ...]:
    """Of each part of a season that has several, in the order of `Grid.strengths`."""
    periods, grid = ensemble.groups[0].form.periods or (), ensemble.grid
    if grid is None:
        return tuple(f"season_{period:g}" for period in periods)
    names = [f"season_{period:g}" for period in (*periods, *grid.model.fractional)]
    profiles = {name: getattr(grid.profiles, name) for name in ("holidays", "month", "year")}
    return *names, *(name for name, profile in profiles.items() if profile is not None)


def components(
    kind: Kind, ensemble: Ensemble, data: Data, odd: BlockMask | bool, unit: PerSeries
) -> dict[str, Block]:
    """In the units of `unit` times y. On the log scale they multiply, as a count's do."""
    past, grid = run_over(kind, leader(ensemble), data, odd), ensemble.grid
    form, (steps,) = past.ensemble.groups[0].form, past.in_place(past.steps)
    level, slope, season = steps[:3]
    each: tuple[Values, ...] = season if isinstance(season, tuple) else ()
    if grid is not None:
        each += tuple(
            effect[:, None]
            for effect in profile_effects(
                grid.profiles, present(data.timing), grid.model.fractional
            )
        )
    whole = combined(form, each) if isinstance(season, tuple) else season
    state = rescaled(form, State(level, slope, cast(Array, (whole, each))), unit)
    state = jax.tree.map(lambda part: choose(form.logarithmic, jnp.exp(part), part), state)
    nothing, relative = jnp.full_like(level, jnp.nan), form.relative_error | form.logarithmic
    remainder = steps.innovation * jnp.where(relative, 1, unit)
    parts = {
        "level": state.level - (0 if grid is None else grid.offset * unit),
        "slope": jnp.where(form.trended, state.slope, nothing),
        "season": nothing if state.season[0] is None else state.season[0],
        **dict(zip(season_names(ensemble), state.season[1], strict=True)),
        "remainder": jnp.where(past.seen[:, None], remainder, jnp.nan),
    }
    parts = {name: part[:, 0] for name, part in parts.items()}
    if (demand := ensemble.demand) is None:
        return parts
    rates, begun = demand.rates, time_axis(len(data.y), 2) >= demand.delay
    columns = with_calendar(grid, data.regressors, data.timing)
    factors = rate_factors(demand.rates, demand.phase, len(data.y), columns, data.timing)
    own = {"level": past.fitted / factors, "season": factors}
    own["remainder"] = jnp.where(past.seen, past.errors, jnp.nan)
    return {
        name: jnp.where(rates.counts > 0, own.get(name, jnp.nan), jnp.where(begun, part, jnp.nan))
        for name, part in parts.items()
    }
