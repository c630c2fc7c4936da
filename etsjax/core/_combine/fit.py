"""Fit any model to a block of series. `core.fit` and the tables both end here."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from etsjax.core._calendar.leads import judged, started
from etsjax.core._calendar.profiles import solved
from etsjax.core._combine.candidates import Status
from etsjax.core._combine.choice import Choice, Chosen, Stages, Tried, fit_choice, inline
from etsjax.core._combine.demand import (
    Demand,
    amounts_of,
    holiday_closures,
    kind_of,
    launch_of,
    places_from,
    plain_demand,
    restarted,
    since_launch,
    zeros_recur,
)
from etsjax.core._combine.ensemble import Ensemble, Kind, Regressors, rescaled_ensemble
from etsjax.core._combine.filter import run_over
from etsjax.core._combine.grid import Grid, scale_of, to_scale, with_calendar
from etsjax.core._combine.outliers import odd_about, odd_values
from etsjax.core._combine.rates import fit_rates
from etsjax.core._estimate.data import Data, at_unit_size, ranges_of
from etsjax.core._estimate.fit import Plan
from etsjax.core._model.arrays import (
    UNSET,
    Block,
    BlockMask,
    PerCandidate,
    SeriesInts,
    SeriesMask,
    advanced,
    last_observed,
    present,
)
from etsjax.core._model.bounds import Bounds
from etsjax.core._model.cycles import last_error, run_cycles
from etsjax.core._model.dates import places_of
from etsjax.core._model.names import Model, form_of
from etsjax.core._model.types import Form, State
from etsjax.core._solve.xla import each_lane, kernel_if


def fit_model(
    choice: Choice,
    forms: Sequence[Form],
    bounds: Bounds,
    data: Data,
    warm: Ensemble | None = None,
    run: Stages = inline,
) -> Chosen:
    """`forms` has each group's flags, as (candidates, series)."""
    model = choice.model
    if not model.combined:
        return fit_choice(choice, forms, bounds, data, warm, None, run)
    if model.gridded:
        ((chosen, parts),) = run([(_fit_grid, (choice.plan, model), (data,))])
    else:
        ((amounts, parts),) = run([(_taken_apart, (model,), (data,))])
        chosen = fit_choice(choice, forms, bounds, amounts, warm, parts.demand.launched, run)
    # Most series have no zero and no odd last value, and a table then leaves them out.
    call = _with_rates, (model,), (chosen.ensemble, parts)
    ensemble = chosen.ensemble._replace(demand=run([call], parts.needs_rates, parts.demand)[0])
    return chosen._replace(ensemble=ensemble, reached=parts.reached, odd=parts.odd)


class _Parts(NamedTuple):
    """What the combination sets apart from the amounts."""

    demand: Demand
    data: Data  # as it was given
    odd: BlockMask
    reached: SeriesInts  # the rows up to the last value that the candidates, or a count's rate, see
    needs_rates: SeriesMask  # whether `demand` is not complete
    held_out: Block | None = None  # the calendar's effect, with no row's own say in it


def _taken_apart(
    model: Model, data: Data, odd: BlockMask | None = None, apart: SeriesMask | bool = True
) -> tuple[Data, _Parts]:
    """The amounts, from the first one on, and the rest."""
    dtype = data.y.dtype
    odd = odd_values(data.y, data.regressors, model.first_period) if odd is None else odd
    y = jnp.where(odd, jnp.nan, data.y)
    kind = kind_of(y, model.first_period, model.nonnegative)
    nonnegative, whole, counts = (flag.astype(dtype) for flag in kind)
    columns = 0 if data.regressors is None else data.regressors.shape[1]
    demand = plain_demand(nonnegative, model, columns)
    demand = demand._replace(
        rates=demand.rates._replace(counts=counts), whole=whole, zeros_apart=nonnegative * apart
    )
    if model.ceiling is not None:
        ceiling = jnp.full_like(whole, model.ceiling) / (1 if data.unit is None else data.unit)
        demand = demand._replace(ceiling=ceiling)
    delay, launched = launch_of(y)
    delay = jnp.where(nonnegative > 0, delay, jnp.argmax(y == y, axis=0))
    demand = demand._replace(delay=delay.astype(dtype), launched=launched * nonnegative)
    amounts = amounts_of(demand, y)
    reached = last_observed(jnp.where(counts > 0, y == y, amounts == amounts))
    demand = demand._replace(phase=reached.astype(dtype))
    odd_last = last_observed(odd) >= last_observed(y == y).clip(1)
    needs_rates = (counts > 0) | (jnp.any(data.y == 0, axis=0) & apart) | odd_last
    moved = Data(*advanced((amounts, data.regressors, data.weights), delay), data.unit)
    return moved, _Parts(demand, data, odd, reached, needs_rates)


def _with_rates(model: Model, ensemble: Ensemble, parts: _Parts) -> Demand:
    """With the rates fitted and run, and the size of an odd last value."""
    demand, data = restarted(parts.demand), parts.data
    positions = zip(
        places_from(demand.rates, demand.phase, len(data.y)), model.whole_periods, strict=True
    )
    kept = since_launch(demand, jnp.where(parts.odd, jnp.nan, data.y))
    columns = with_calendar(ensemble.grid, data.regressors, data.timing)
    if parts.held_out is not None:  # else the profiles' own noise would pass for an effect
        columns = present(columns).at[:, -1].set(parts.held_out)
    dates = (
        (places_of(present(present(data.timing).days)), present(model.days_per_step))
        if model.dated
        else None
    )
    rates = fit_rates(kept, demand.rates.counts, list(positions), columns, dates)
    ensemble = ensemble._replace(demand=demand._replace(rates=rates))
    found = run_over(Kind.COMBINED, ensemble, data, parts.odd).ensemble.demand
    # The other series get the same whether or not this runs.
    return jax.tree.map(partial(jnp.where, parts.needs_rates), found, parts.demand)


def _fit_grid(plan: Plan, model: Model, data: Data) -> tuple[Chosen, _Parts]:
    series, size, centres = at_unit_size(data)
    y, fused = series.y, plan.layout is not None and plan.layout.kernel is not None
    nonnegative, _, counts = kind_of(data.y, model.first_period, model.nonnegative)
    longest = max(model.whole_periods, default=1)
    apart = nonnegative & ~counts & ~zeros_recur(y, longest)
    y = jnp.where(apart & (y == 0) & ~holiday_closures(y, model, data.timing), jnp.nan, y)
    positive = nonnegative & ~jnp.any(y < 0, axis=0)
    logs, offset = scale_of(y, series.regressors, positive, counts, model.first_period)
    found = each_lane(
        partial(solved, model), to_scale(logs, offset, y), series.regressors, data.timing
    )
    profiles, tables, coefficients, errors, rest, strengths, held_out = found
    one = jnp.ones_like(size)[None]
    centres = 0 * one if centres is None else jnp.concatenate([centres, 0 * one])
    coefficients = one if coefficients is None else jnp.concatenate([coefficients, one])
    # The odd values are judged as they will be later, by the profiles as a whole.
    grid = Grid(profiles, UNSET, offset, strengths, UNSET, model)
    columns = with_calendar(grid, data.regressors, data.timing)
    effect = jnp.sum((present(columns) - centres) * coefficients, axis=1)
    odd = odd_about(logs, offset, series.y, effect, model.first_period)
    amounts, parts = _taken_apart(model, data, odd, apart | counts)
    parts = parts._replace(held_out=held_out)
    delay, seen = parts.demand.delay, amounts.y == amounts.y
    rest = jnp.where(seen, advanced(rest, delay), jnp.nan)
    tables = [advanced(table, delay) for table in tables]

    form = form_of("AAdA")._replace(logarithmic=logs, periods=model.whole_periods)
    leads, sigma2 = judged(model, form, rest, fused)
    leads = leads._replace(spread=advanced(leads.spread, -delay))
    group, count = started(model, form, rest, tables), seen.sum(axis=0)
    z = to_scale(logs, offset, amounts.y / size) - advanced(effect, delay)

    def to_the_end() -> tuple[State, PerCandidate]:
        steps, final = run_cycles(group, z[:, None], seen[:, None])
        return final, last_error(steps, seen)

    final, error = kernel_if(fused, to_the_end)()
    weight = leads.weights[0] * (count > 0)
    group = group._replace(
        final=final,
        sigma2=sigma2,
        coefficients=coefficients[:, None] + 0 * weight,
        weight=weight,
        dof=0 * weight + count,
    )
    grid = replace(grid, leads=leads, last_error=error)
    known = Regressors(centres)
    if errors is not None:
        ranges = ranges_of(present(data.regressors), series.y == series.y)
        known = Regressors(centres, errors, *ranges, one[0])
    ensemble = rescaled_ensemble(Ensemble((group,), known, None, grid), size)
    tried = Tried(
        jnp.full_like(weight, jnp.nan),
        0 * weight,
        weight == weight,
        jnp.zeros(weight.shape, jnp.int32),
    )
    status = jnp.where(count > 0, Status.OK, Status.NO_VALUES).astype(jnp.int8)
    return Chosen(ensemble, tried, status, one[0], count, parts.reached), parts
