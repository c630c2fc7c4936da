"""Run an ensemble over some rows: its one-step results, and its states after them."""

from itertools import repeat
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from etsjax.core._model.arrays import Block, BlockMask, Columns, Lanes, SeriesInts, last_observed
from etsjax.core._model.cycles import combined, run_cycles
from etsjax.core._model.ensemble import Ensemble, gradient_only_where
from etsjax.core._model.recursion import Step, history, run, state_after, varying
from etsjax.core._model.types import UNSET, Group, State, present, rescaled


class Pass(NamedTuple):
    """The recursion over some rows, with a `Step` and a `history` for each group."""

    ensemble: Ensemble  # with its final states after the last value that it saw
    steps: tuple[Step, ...]
    states: tuple[State, ...]
    effect: Float[Array, "time candidates series"] | float
    seen: BlockMask
    fitted: Block  # the weighted one-step forecasts
    errors: Block
    innovations: Block
    relative: BlockMask  # whether an innovation is relative, as the best candidate's are
    reached: SeriesInts  # the rows up to the final states


def run_group(group: Group, y: Array, seen: Array) -> tuple[Group, Step, State]:
    """The models with their final states, each row's step, and their `history`, which several
    seasons do not keep."""
    if group.form.periods:
        steps, final = run_cycles(group, y, seen, last_observed(seen))
        return group._replace(final=final), steps, UNSET
    past = {name: p[: len(y)] for name, p in varying(group.smoothing, y.ndim).items()}
    steps = run(group.form, group.smoothing._replace(**past), group.initial, y, seen)
    states = history(group.initial, steps)
    return group._replace(final=state_after(states, last_observed(seen))), steps, states


def run_over(ensemble: Ensemble, y: Block, regressors: Columns | None) -> Pass:
    """Filter the values from the initial states. A row that lacks a regressor is missing."""
    ensemble = ensemble.guarded()
    seen = ~jnp.isnan(y)
    if regressors is not None:
        seen &= ~jnp.isnan(regressors).any(axis=1)
    effect = ensemble.effects(regressors)
    rest = jnp.where(seen[:, None], y[:, None] - effect, 1) + jnp.zeros_like(ensemble.weights)
    rest = gradient_only_where(ensemble.weights > 0, rest)
    runs = map(run_group, ensemble.groups, ensemble.split(rest), repeat(seen[:, None]))
    groups, steps, states = zip(*runs, strict=True)
    ensemble = ensemble._replace(groups=groups)

    means = jnp.concatenate([each.mean for each in steps], axis=1)
    spread = ensemble.average(means)
    fitted = ensemble.average(means + effect)
    errors = jnp.where(seen, y - fitted, 0)
    relative = ensemble.leader().groups[0].form.relative_error & seen & (spread != 0)
    innovations = errors / jnp.where(relative, spread, 1)
    results = seen, fitted, errors, innovations, relative, last_observed(seen)
    return Pass(ensemble, steps, states, effect, *results)


def season_names(ensemble: Ensemble) -> tuple[str, ...]:
    """Of each part of a season that has several."""
    return tuple(f"season_{period:g}" for period in ensemble.groups[0].form.periods or ())


def components(
    ensemble: Ensemble, y: Block, regressors: Columns | None, unit: Lanes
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
