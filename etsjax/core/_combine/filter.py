"""Run an ensemble over some rows: its one-step results, and its states after them."""

from dataclasses import replace
from typing import NamedTuple, cast

import jax.numpy as jnp
from jaxtyping import Array, Float

from etsjax.core._combine.demand import (
    amounts_of,
    rate_factors,
    restarted,
    since_launch,
)
from etsjax.core._combine.ensemble import Ensemble, Kind, from_logs, guarded, leader, logarithmic
from etsjax.core._combine.grid import from_scale, to_scale, with_calendar
from etsjax.core._combine.outliers import odd_about, odd_values
from etsjax.core._combine.rates import smooth
from etsjax.core._combine.regressors import bounded, effects
from etsjax.core._estimate.data import Data
from etsjax.core._model.arrays import (
    Block,
    BlockColumns,
    BlockMask,
    Flag,
    SeriesInts,
    Tree,
    advanced,
    gradient_only_where,
    last_observed,
    time_axis,
)
from etsjax.core._model.cycles import last_error, run_cycles
from etsjax.core._model.dates import Timing
from etsjax.core._model.recursion import Step, history, run, state_after
from etsjax.core._model.types import Smoothing, State


class Pass(NamedTuple):
    """The recursion over some rows, with a `Step` and a `history` for each group.

    For the combination those start at the first amount, and `in_place` moves them to the rows of y.
    """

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
    rate: Block | None = None  # the combination's chance of a sale, or mean count

    def in_place(self, rows: Tree) -> Tree:
        demand = self.ensemble.demand
        return rows if demand is None else advanced(rows, -demand.delay)


def run_over(kind: Kind, ensemble: Ensemble, data: Data, odd: BlockMask | bool = False) -> Pass:
    """Filter the values from the initial states, stepping over the odd ones."""
    ensemble, demand = guarded(ensemble), ensemble.demand
    y, regressors, grid = data.y, data.regressors, ensemble.grid
    if kind is Kind.COMBINED:
        regressors = with_calendar(grid, bounded(ensemble, regressors), data.timing)
    if regressors is not None:
        y = jnp.where((regressors == regressors).all(axis=1), y, jnp.nan)
    kept = jnp.where(odd, jnp.nan, y)
    amounts, columns = kept, regressors
    if demand is not None:
        amounts, columns = advanced((amounts_of(demand, kept), regressors), demand.delay)
    if grid is not None:
        logs: Flag = cast(Array, ensemble.groups[0].form.logarithmic)[0]
        amounts = jnp.where(logs & (amounts + grid.offset <= 0), jnp.nan, amounts)
    seen, effect = amounts == amounts, effects(ensemble, columns)
    amounts, logs = jnp.where(seen, amounts, 1)[:, None], logarithmic(ensemble)
    if grid is not None:
        amounts = to_scale(logs, grid.offset, amounts)
    elif logs is not False:
        amounts = jnp.where(logs, jnp.log(jnp.where(amounts > 0, amounts, 1)), amounts)
    rest = amounts - jnp.where(seen[:, None], effect, 0) + jnp.zeros_like(ensemble.weights)
    rest = gradient_only_where(ensemble.weights > 0, rest)
    groups, steps, states, reached = [], [], [], last_observed(seen)
    for group, own in zip(ensemble.groups, ensemble.split(rest), strict=True):
        if group.form.periods is not None:
            found, final = run_cycles(group, own, seen[:, None])
            steps.append(found)
            groups.append(group._replace(final=final))
            continue
        past = Smoothing(*(p[: len(y)] if p.ndim == 3 else p for p in group.smoothing))
        steps.append(run(group.form, past, group.initial, own, seen[:, None]))
        states.append(history(group.initial, steps[-1]))
        groups.append(group._replace(final=state_after(states[-1], reached)))
    ensemble = ensemble._replace(groups=tuple(groups))

    means = jnp.concatenate([each.mean for each in steps], axis=1)
    spread = ensemble.average(means)
    fitted = means + effect
    if grid is not None:
        before = jnp.concatenate([grid.last_error[None], steps[0].error[:-1]])
        fitted = ensemble.average(fitted + grid.leads.carried[0] * before)[:, None]
        fitted = from_scale(logs, grid.offset, fitted)
        error = jnp.where(seen.any(axis=0), last_error(steps[0], seen), grid.last_error)
        ensemble = ensemble._replace(grid=replace(grid, last_error=error))
    elif logs is not False:
        fitted = from_logs(logs, fitted, ensemble.joined(lambda group: group.sigma2))[0]
    if demand is not None:
        fitted = jnp.where(
            (demand.nonnegative > 0) & (demand.zeros_apart > 0), fitted.clip(0), fitted
        )
    fitted, rate = ensemble.average(fitted), None
    if demand is not None:
        waiting = time_axis(len(y), 2) < demand.delay  # rows before the candidates start
        amount = jnp.where(waiting, fitted[0], advanced(fitted, -demand.delay))
        ensemble, fitted, reached, rate = _with_rates(
            ensemble, y, kept, regressors, data.timing, amount, reached
        )
        spread = fitted
    errors = jnp.where(kept == kept, kept - fitted, 0)
    form = leader(ensemble).groups[0].form
    relative = (form.relative_error | form.logarithmic) & (kept == kept) & (spread != 0)
    if demand is not None:
        relative &= ~jnp.any(y == 0, axis=0) & (demand.rates.counts == 0)
    results = (
        kept == kept,
        fitted,
        errors,
        errors / jnp.where(relative, spread, 1),
        relative,
        reached,
        rate,
    )
    return Pass(ensemble, tuple(steps), tuple(states), effect, *results)


def _with_rates(
    ensemble: Ensemble,
    y: Block,
    kept: Block,
    regressors: BlockColumns | None,
    timing: Timing | None,
    amount: Block,
    reached: SeriesInts,
) -> tuple[Ensemble, Block, SeriesInts, Block]:
    """Run the rates too. Adds the one-step forecast, the rows to the final states, and the rate."""
    demand = ensemble.demand
    assert demand is not None
    factors = rate_factors(demand.rates, demand.phase, len(y), regressors, timing)
    rates, rate = smooth(demand.rates, since_launch(demand, kept), factors)
    counts = rates.counts > 0
    amount = jnp.where(demand.nonnegative > 0, amount.clip(0), amount)
    fitted = jnp.where(counts, rate, jnp.where(demand.zeros_apart > 0, rate, 1) * amount)
    # No model sees the rows up to a launch, so each is forecast by the one before.
    before = jnp.nan_to_num(jnp.roll(y, 1, axis=0)).at[0].set(0)
    fitted = jnp.where(time_axis(len(y), 2) < demand.delay * demand.launched, before, fitted)
    reached += jnp.where(reached > 0, demand.delay.astype(reached.dtype), 0)
    reached = jnp.where(counts, last_observed(kept == kept), reached)

    last = time_axis(len(y), 2) == last_observed(y == y) - 1
    surprise = jnp.sum(jnp.where(last & (kept != kept), jnp.nan_to_num(y) - amount, 0), axis=0)
    surprise = jnp.where(last.any(axis=0), jnp.where(counts, 0, surprise), demand.surprise)
    demand = demand._replace(rates=rates, phase=demand.phase + reached, surprise=surprise)
    return ensemble._replace(demand=demand), jnp.minimum(fitted, demand.ceiling), reached, rate


def restart(ensemble: Ensemble) -> Ensemble:
    """As it is before the first row."""
    demand, grid = ensemble.demand, ensemble.grid
    return ensemble._replace(
        demand=demand and restarted(demand),
        grid=grid and replace(grid, last_error=0 * grid.last_error),
    )


def odd_in(ensemble: Ensemble, data: Data, period: int) -> BlockMask:
    """The values that the combination sets aside."""
    if (grid := ensemble.grid) is None:
        return odd_values(data.y, data.regressors, period)
    effect = cast(Array, effects(ensemble, with_calendar(grid, data.regressors, data.timing)))[:, 0]
    return odd_about(
        cast(Array, ensemble.groups[0].form.logarithmic)[0], grid.offset, data.y, effect, period
    )
