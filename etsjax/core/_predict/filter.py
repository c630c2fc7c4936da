"""Run an ensemble over some rows: its one-step results, and its states after them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from etsjax.core._model.arrays import (
    Block,
    BlockColumns,
    BlockMask,
    PerSeries,
    SeriesInts,
    last_observed,
)
from etsjax.core._model.cycles import combined, run_cycles
from etsjax.core._model.ensemble import Ensemble, gradient_only_where
from etsjax.core._model.recursion import Step, history, run, state_after
from etsjax.core._model.types import Smoothing, State, present, rescaled


class Pass(NamedTuple):
    """The recursion over some rows, with a `Step` and a `history` for each group."""

    ensemble: Ensemble  # with its final states after the last value that it saw
    steps: tuple[Step, ...]
    states: tuple[State, ...]  # empty with several seasons
    effect: Float[Array, "time candidates series"] | float
    seen: BlockMask
    fitted: Block  # the weighted one-step forecasts
    errors: Block
    innovations: Block
    relative: BlockMask  # whether an innovation is relative, as the best candidate's are
    reached: SeriesInts  # the rows up to the final states


def run_over(ensemble: Ensemble, y: Block, regressors: BlockColumns | None) -> Pass:
    """Filter the values from the initial states. A row that lacks a regressor is missing."""
    ensemble = ensemble.guarded()
    seen = ~jnp.isnan(y)
    if regressors is not None:
        seen &= ~jnp.isnan(regressors).any(axis=1)
    reached = last_observed(seen)
    effect = ensemble.effects(regressors)
    rest = jnp.where(seen[:, None], y[:, None] - effect, 1) + jnp.zeros_like(ensemble.weights)
    rest = gradient_only_where(ensemble.weights > 0, rest)
    groups, steps, states = [], [], []
    for group, own in zip(ensemble.groups, ensemble.split(rest), strict=True):
        if group.form.periods is None:
            past = Smoothing(*(p[: len(y)] if p.ndim == 3 else p for p in group.smoothing))
            found = run(group.form, past, group.initial, own, seen[:, None])
            states.append(history(group.initial, found))
            final = state_after(states[-1], reached)
        else:
            found, final = run_cycles(group, own, seen[:, None])
        steps.append(found)
        groups.append(group._replace(final=final))
    ensemble = ensemble._replace(groups=tuple(groups))

    means = jnp.concatenate([each.mean for each in steps], axis=1)
    spread = ensemble.average(means)
    fitted = ensemble.average(means + effect)
    errors = jnp.where(seen, y - fitted, 0)
    relative = ensemble.leader().groups[0].form.relative_error & seen & (spread != 0)
    innovations = errors / jnp.where(relative, spread, 1)
    results = seen, fitted, errors, innovations, relative, reached
    return Pass(ensemble, tuple(steps), tuple(states), effect, *results)


def season_names(ensemble: Ensemble) -> tuple[str, ...]:
    """Of each part of a season that has several."""
    return tuple(f"season_{period:g}" for period in ensemble.groups[0].form.periods or ())


def components(
    ensemble: Ensemble, y: Block, regressors: BlockColumns | None, unit: PerSeries
) -> dict[str, Block]:
    """The best candidate's states after each row, in the units of `unit` times y."""
    past = run_over(ensemble.leader(), y, regressors)
    form = past.ensemble.groups[0].form
    (steps,) = past.steps
    state = rescaled(form, State(steps.level, steps.slope, steps.season), unit)
    each: tuple[Array, ...] = state.season if isinstance(state.season, tuple) else ()
    whole = combined(form, each) if each else state.season
    nothing = jnp.full_like(state.level, jnp.nan)
    remainder = steps.innovation * jnp.where(form.relative_error, 1, unit)
    parts = {
        "level": state.level,
        "slope": jnp.where(form.trended, present(state.slope), nothing),
        "season": nothing if whole is None else whole,
        **dict(zip(season_names(ensemble), each, strict=True)),
        "remainder": jnp.where(past.seen[:, None], remainder, jnp.nan),
    }
    return {name: part[:, 0] for name, part in parts.items()}
