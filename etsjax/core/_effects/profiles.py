"""Patterns that recur: a profile over each cycle, in proportion to how well it predicts itself.

The departures from a centred trend are laid out as (cycles, places). Each cycle is predicted from
the other cycles alone, smoothed over places at a few bandwidths b, and those predictions are
stacked (Breiman, 1996, *Stacked regressions*):

    minimise Σ w (d − Σ_b s_b p_b)²    with every s_b ≥ 0

So a pattern that does not recur gets no weight, and no row's own value is in its effect.

Arrays are (rows, views, series), and every series ends at the last row. A view's pattern either
adds to it or, where `ratio` holds, multiplies it by one plus the effect.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from etsjax.core._model.arrays import Block, Index, SeriesAhead, Values, added, time_axis
from etsjax.core._model.dates import places_of
from etsjax.core._settings import (
    CYCLE_BANDWIDTHS,
    CYCLES_NEEDED,
    CYCLES_REMEMBERED,
    PROFILE_EVIDENCE,
    UNUSUAL_CYCLE,
    YEAR_BANDWIDTHS,
)
from etsjax.core._solve.xla import column_sums, kept

ByView: TypeAlias = Float[Array, "rows views series"]
Cells: TypeAlias = Float[Array, "cycles places views series"]
Steps: TypeAlias = Int[Array, "steps #series"]

LEAST_FACTOR = 0.005  # a series is divided by its factors, so none may be zero
_EXACT = 0.3  # places: a kernel this narrow reaches no neighbour
_MONTH_END = 3  # the last days of a month are counted from its end


@dataclass(frozen=True)
class Cycle:
    name: str
    period: float  # in steps
    places: int
    bandwidths: tuple[float, ...]  # in places, narrowest first
    sought: bool  # whether it is only a possibility, and so needs clear evidence

    @property
    def too_few(self) -> float:
        """So many rows cannot show that it recurs."""
        return CYCLES_NEEDED * self.period

    @classmethod
    def of_steps(cls, period: float, name: str | None = None) -> "Cycle":
        # A step of a fractional period falls between the places of the cycle before.
        per_step = 4 if period % 1 and period < 100 else 1
        steps = [0.25, *(max(share * period, least) for share, least in CYCLE_BANDWIDTHS)]
        bandwidths = tuple(per_step * each for each in steps)
        places = round(per_step * period)
        return cls(name or f"season_{period:g}", period, places, bandwidths, name is not None)

    @classmethod
    def of_month(cls, days_per_step: float) -> "Cycle":
        bandwidths = (days_per_step / 4 if days_per_step > 2 else _EXACT, 1.5 + days_per_step / 4)
        return cls("month", 30.44 / days_per_step, 31 + _MONTH_END, bandwidths, True)

    @classmethod
    def of_year(cls, days_per_step: float) -> "Cycle":
        narrowest = days_per_step / 4 if days_per_step > 2 else _EXACT
        return cls("year", 365.25 / days_per_step, 366, (narrowest, *YEAR_BANDWIDTHS), True)


class Pattern(NamedTuple):
    """One cycle's, at each row and then each step ahead."""

    effect: ByView
    scatter: Block  # the size of the first view's errors at that place, over their usual size


class _Layout(NamedTuple):
    """Where the rows and the steps ahead lie in a cycle's table."""

    cycles: int
    places: int
    cell: Int[Array, "rows #series"] | None  # None where the rows fill the table in order
    place: Steps  # of each row and step ahead

    def cells(self, *each: ByView) -> list[Cells]:
        size = self.cycles * self.places
        if self.cell is None:
            flats = [jnp.pad(rows, ((size - len(rows), 0), (0, 0), (0, 0))) for rows in each]
        else:
            rows = jnp.concatenate(kept(each), axis=1)  # a scatter costs by its rows, not its width
            flat = jnp.zeros((size, *rows.shape[1:]), rows.dtype)
            if self.cell.shape[-1] == 1:
                flat = flat.at[self.cell[:, 0]].add(rows)
            else:
                flat = jax.vmap(lambda a, i, b: a.at[i].add(b), -1, -1)(flat, self.cell, rows)
            flats = jnp.split(flat, len(each), axis=1)
        return [kept(flat).reshape(self.cycles, self.places, *flat.shape[1:]) for flat in flats]

    def rows(self, cells: Cells, count: int) -> ByView:
        flat = kept(cells).reshape(-1, *cells.shape[2:])
        return flat[-count:] if self.cell is None else _at(flat, self.cell)


def patterns_of(
    cycles: tuple[Cycle, ...],
    memory: int,
    z: ByView,
    weights: Block,
    ratio: np.ndarray,
    robustness: np.ndarray,
    ahead: Steps,
    days: Steps | None,
) -> list[Pattern]:
    """Each cycle's pattern, in what the cycles before it leave.

    Args:
        memory: The rows over which a value's weight fades, if that is enough cycles.
        ratio, robustness: For each view, as (views, 1).
        ahead: How far each future step is from the last row.
        days: Of the rows and the steps ahead, since 1970.
    """
    rows = len(z)
    age = time_axis(rows, 2)[::-1].astype(z.dtype)
    span = jnp.max((weights > 0) * (age + 1), axis=0)
    factor = jnp.ones((rows + len(ahead), *z.shape[1:]), z.dtype)
    patterns = []
    for cycle in cycles:
        if rows <= cycle.too_few:
            patterns.append(Pattern(jnp.zeros_like(factor), jnp.ones_like(factor[:, 0])))
            continue
        trend = centred_trend(z, weights[:, None] * factor[:rows].clip(max=1), span, cycle.period)
        trend = jnp.where(ratio, trend.clip(0.02), trend)
        # Weighted by what was expected, a mean of ratios is a ratio of sums, which zeros suit.
        weight = (weights * jnp.exp(-age / max(memory, CYCLES_REMEMBERED * cycle.period)))[:, None]
        weight *= jnp.where(ratio, trend * factor[:rows], 1)
        weight /= column_sums(weight) / column_sums(weights).clip(1) + 1e-9
        departure = jnp.where(ratio, z / trend - 1, z - trend)
        busy = _busy_share(factor[:, ratio[:, 0]]) if cycle.name == "year" else None
        layout = _layout(cycle, rows, ahead, days)
        effect, scatter = _pattern(cycle, layout, departure, weight, robustness, busy)

        recurs = span > cycle.too_few
        least = LEAST_FACTOR / factor - 1
        effect = recurs * jnp.where(ratio, jnp.maximum(effect, least), effect)
        patterns.append(kept(Pattern(effect, jnp.where(recurs, scatter, 1))))
        effect = patterns[-1].effect
        factor *= jnp.where(ratio, 1 + effect, 1)
        z = jnp.where(ratio, z / jnp.where(ratio, 1 + effect[:rows], 1), z - effect[:rows])
    return patterns


def centred_trend(
    z: ByView, weights: ByView, span: Float[Array, "series"], period: float
) -> ByView:
    """The centred mean over a cycle. Near an end, the mean slope carries it on."""
    rows, width = len(z), round(period)
    half = width // 2
    pairs = weights[width:] * weights[:-width]
    slope = column_sums(pairs * (z[width:] - z[:-width])) / (column_sums(pairs) + 1e-3) / width
    row = time_axis(rows, 3)
    line = slope * (row - rows)
    # About a line through the mean, the running sums stay small enough for float32.
    line += column_sums(weights * (z - line)) / (column_sums(weights) + 1e-6)

    def window_sums(values: ByView) -> ByView:
        totals = running_sums(jnp.pad(values, ((1, 0), (0, 0), (0, 0))))
        sums = totals[width:] - totals[:-width]
        return sums if width % 2 else (sums[1:] + sums[:-1]) / 2

    means = kept(window_sums(weights * (z - line)) / window_sums(weights).clip(0.25))
    first = (rows - span.astype(jnp.int32)).clip(max=len(means) - 1)
    earliest = _at(means, first[None])
    padded = kept(jnp.pad(means, ((half, half), (0, 0), (0, 0))))
    inside = jnp.where(row < rows - half, padded, means[-1])
    return kept(line + jnp.where(row < first + half, kept(earliest), inside))


def running_sums(values: ByView) -> ByView:
    """`cumsum` over the rows, by products with a small triangle, which a CPU does far faster."""
    size = min(len(values), 32)
    flat = jnp.pad(kept(values).reshape(len(values), -1), ((0, -len(values) % size), (0, 0)))
    parts = flat.reshape(-1, size, flat.shape[1])
    sums = _each_times(jnp.tri(size, dtype=values.dtype), parts)
    if len(sums) > 1:
        sums += (running_sums(sums[:, -1]) - sums[:, -1])[:, None]
    return kept(kept(sums).reshape(-1, *values.shape[1:]))[: len(values)]


def _layout(cycle: Cycle, rows: int, ahead: Steps, days: Steps | None) -> _Layout:
    steps = jnp.concatenate([time_axis(rows, 2) - rows + jnp.zeros_like(ahead[:1]), ahead - 1])
    if cycle.places == cycle.period:
        return _Layout(-(-rows // cycle.places), cycle.places, None, steps % cycle.places)
    if days is not None and cycle.name == "year":
        dates = places_of(days)
        number, place = dates.year, dates.day_of_year
    elif days is not None and cycle.name == "month":
        dates = places_of(days)
        from_end = cycle.places - 1 - dates.days_left
        number = dates.month
        place = jnp.where(dates.days_left < _MONTH_END, from_end, dates.day_of_month)
    else:
        position = jnp.round(steps * np.float32(cycle.places / cycle.period)).astype(jnp.int32)
        number, place = jnp.divmod(position, cycle.places)
    cycles = math.ceil(rows / cycle.period + 0.1) + 1
    number = (number[:rows] - number[rows - 1] + cycles - 1).clip(0)
    return _Layout(cycles, cycle.places, number * cycle.places + place[:rows], place)


def _pattern(
    cycle: Cycle,
    layout: _Layout,
    departure: ByView,
    weight: ByView,
    robustness: np.ndarray,
    busy: Float[Array, "rows 1 series"] | None,
) -> tuple[ByView, SeriesAhead]:
    rows = len(departure)
    sums, weights, *busy_weights = layout.cells(
        weight * departure, weight, *([] if busy is None else [weight * busy[:rows]])
    )
    robust = _robust_weights(sums, weights, robustness)
    # A single date's effect is a holiday's, and a day that is quiet anyway has little of it.
    exposures: list[Values | float] = [1.0] * len(cycle.bandwidths)
    if busy is not None:
        exposures[0] = busy_weights[0] / (weights + 1e-9)

    tables, held_out = [], []
    for bandwidth, exposure in zip(cycle.bandwidths, exposures, strict=True):
        near = _smoothed(robust * sums * exposure, bandwidth)
        mass = _smoothed(robust * weights * exposure**2, bandwidth)
        empty = 0.002 if isinstance(exposure, float) else 0.05
        all_near, all_mass = column_sums(near), column_sums(mass)
        tables.append(all_near / (all_mass + empty))
        held_out.append(kept(exposure * (all_near - near) / ((all_mass - mass).clip(0) + empty)))
    stack = _stack(held_out, robust * sums, robust * weights, PROFILE_EVIDENCE * cycle.sought)

    fitted = added(share * each for share, each in zip(stack, held_out, strict=True))
    ahead = [
        share * _at(each, layout.place[rows:]) for share, each in zip(stack, tables, strict=True)
    ]
    if busy is not None:
        ahead[0] *= busy[rows:]
    effect = kept(jnp.concatenate(kept([layout.rows(fitted, rows), added(ahead)])))

    errors = jnp.abs(sums - weights * fitted)[:, :, 0].sum(axis=0, keepdims=True)
    counts = weights[:, :, 0].sum(axis=0, keepdims=True)
    errors /= errors.sum(axis=1) / (counts.sum(axis=1) + 1e-6) + 1e-9
    bandwidth = _EXACT if layout.cell is None else cycle.bandwidths[-1]
    scatter = (_smoothed(errors, bandwidth) + 2) / (_smoothed(counts, bandwidth) + 2)
    return effect, _at(scatter[0], layout.place)


def _busy_share(factor: Float[Array, "rows 1 series"]) -> Float[Array, "rows 1 series"]:
    """Near 1 at the busy times of the shorter cycles, and near 0 at the quiet ones."""
    return factor.clip(max=1) ** 2


def _robust_weights(sums: Cells, weights: Cells, robustness: np.ndarray) -> Cells:
    """Lower for a cell that lies far from the other cycles at its place, and for a whole cycle
    that does, as one with a closure or a shift in it."""
    known = weights > 0
    cells = sums / jnp.where(known, weights, 1)
    count = column_sums(known.astype(sums.dtype), 2).clip(1)
    mass = weights.sum(axis=1)

    def reweighted(_: Index, robust: Cells) -> Cells:
        others = column_sums(robust * weights) - robust * weights
        expected = (column_sums(robust * sums) - robust * sums) / (others.clip(0) + 1e-6)
        residuals = jnp.where(known & (others > 1e-3), cells - expected, 0)
        typical = (column_sums(jnp.sqrt(jnp.abs(residuals) + 1e-20), 2) / count) ** 2
        squares = jnp.sum(kept(weights * residuals**2), axis=1) / (mass + 1e-9)
        usual = (column_sums(mass * (squares + 1e-20) ** 0.25) / (column_sums(mass) + 1e-9)) ** 4
        of_cycle = 1 / (1 + (squares / (UNUSUAL_CYCLE * usual + 1e-12)) ** 2)
        return kept(of_cycle + 1e-3)[:, None] / (
            1 + (robustness * residuals / (typical + 1e-6)) ** 2
        )

    return lax.fori_loop(0, 3, reweighted, jnp.ones_like(weights))


def _smoothed(cells: Values, bandwidth: float) -> Values:
    """Sums over nearby places, with a Gaussian kernel that goes round the cycle.

    The kernel is B·B′ for a few narrower bumps B, so a wide one costs little.
    """
    if bandwidth <= _EXACT:
        return cells
    places = cells.shape[1]
    bumps = min(places, math.ceil(places / (1.4 * bandwidth)))
    centres = jnp.arange(bumps, dtype=cells.dtype) * (places / bumps)
    apart = jnp.abs(jnp.arange(places, dtype=cells.dtype)[:, None] - centres)
    distance = jnp.minimum(apart, places - apart) / bandwidth
    basis = jnp.where(distance < 4, jnp.exp(-(distance**2)), 0)
    basis /= jnp.sqrt(jnp.sum(basis**2) / places)
    return _each_times(basis, _each_times(basis.T, cells))


def _each_times(matrix: Values, parts: Values) -> Values:
    """The matrix times each part. With a copy of it for each, no part has to be transposed."""
    copies = jnp.broadcast_to(matrix, (len(parts), *matrix.shape))
    flat = kept(parts).reshape(*parts.shape[:2], -1)
    product = jnp.matmul(kept(copies), flat, precision="highest")
    return kept(product).reshape(len(parts), len(matrix), *parts.shape[2:])


def _stack(
    columns: list[Cells], sums: Cells, weights: Cells, evidence: float
) -> Float[Array, "bandwidths views series"]:
    """Non-negative least squares, by coordinate descent. The shares add up to about 1 at most,
    and shrink to nothing where they explain only `evidence` cells' worth of noise."""
    count = len(columns)
    products = {
        (i, j): column_sums(columns[i] * columns[j] * weights, 2)
        for i in range(count)
        for j in range(i + 1)
    }
    gram = jnp.array([[products[max(i, j), min(i, j)] for j in range(count)] for i in range(count)])
    moment = jnp.array([column_sums(column * sums, 2) for column in columns])
    index = time_axis(len(columns), 3)

    def descend(_: Index, stack: Values) -> Values:
        for j in range(len(columns)):
            move = (moment[j] - sum(gram[j] * stack)) / (gram[j, j] + 1e-12)
            stack = jnp.where(index == j, (stack + move).clip(0), stack)
        return stack

    stack = lax.fori_loop(0, 20, descend, jnp.zeros_like(moment))
    if evidence:
        explained = jnp.sum(stack * moment, axis=0)
        total = column_sums(sums**2 / (weights + 1e-9), 2)
        noise = (total - explained) / column_sums((weights > 0).astype(sums.dtype), 2).clip(1)
        stack *= (1 - evidence * noise / (explained + 1e-12)).clip(0, 1)
    return stack / jnp.maximum(stack.sum(axis=0) / 1.05, 1)


def _at(table: Values, index: Steps) -> Values:
    index = index.reshape(len(index), *[1] * (table.ndim - 2), -1)
    return jnp.take_along_axis(table, index, axis=0, mode="promise_in_bounds")
