"""The initial values of several seasons, which are solved for directly.

Each cycle is explained by the other cycles alone, smoothed at a few bandwidths, and those are
stacked by non-negative least squares (Breiman, 1996). A pattern that does not recur gets no weight.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Shaped

from etsjax.core._estimate.initial import window_sums
from etsjax.core._model.arrays import OneMask, OneSeries, RowInts, last_observed, time_axis
from etsjax.core._model.cycles import slots
from etsjax.core._model.errors import resolution
from etsjax.core._settings import SEASON_BANDWIDTHS, SEASON_OUTLIER, SEASON_THRESHOLD

Cells: TypeAlias = Shaped[Array, "cycles places"]
Table: TypeAlias = Float[Array, "places"]

_EMPTY_WEIGHT = 1e-3  # of a value, so that a place with none near it gets no effect
_UNSMOOTHED = 0.1  # a bandwidth in steps that reaches no neighbour
_LARGEST_STACK = 1.05  # the weights add up to about 1 at most


def initial_seasons(
    periods: tuple[float, ...], z: OneSeries
) -> tuple[tuple[Table, ...], OneSeries]:
    """One series' table for each period, shortest first, and what they leave of it."""
    seen = ~jnp.isnan(z)
    z = jnp.where(seen, z, 0)
    steps = jnp.arange(len(z), dtype=z.dtype)
    trend = _centred_mean(z, seen, slots(max(periods)))
    tables = []
    for period in periods:
        size = slots(period)
        cycle = (steps / period).astype(jnp.int32)
        place = jnp.round(steps % period * (size / period)).astype(jnp.int32) % size
        tables.append(_recurring(z - trend, seen, cycle, place, (int(len(z) / period) + 2, size)))
        z -= tables[-1][place]
    return tuple(tables), jnp.where(seen, z, jnp.nan)


def _recurring(
    values: OneSeries, seen: OneMask, cycle: RowInts, place: RowInts, shape: tuple[int, int]
) -> Table:
    """The effect of each place in a table of this shape, (cycles, places)."""

    def by_cell(rows: OneSeries) -> Cells:
        return jnp.zeros(shape, values.dtype).at[cycle, place].add(rows, mode="drop")

    counts = by_cell(seen.astype(values.dtype))
    known, cells = counts > 0, by_cell(jnp.where(seen, values, 0)) / counts.clip(1)
    cells = _winsorised(cells, known)
    widths = [_UNSMOOTHED, *(max(share * shape[1], least) for share, least in SEASON_BANDWIDTHS)]
    distance = np.minimum(np.arange(shape[1]), shape[1] - np.arange(shape[1]))
    kernels = np.exp(-((distance / np.array(widths)[:, None]) ** 2) / 2)
    spectra = jnp.asarray(np.fft.rfft(kernels).real, values.dtype)[:, None, None]
    both = jnp.stack([cells, known.astype(values.dtype)])
    sums, weights = jnp.moveaxis(jnp.fft.irfft(spectra * jnp.fft.rfft(both), shape[1]), 1, 0)
    total, weight = sums.sum(axis=1, keepdims=True), weights.sum(axis=1, keepdims=True)
    others = (total - sums) / (weight - weights + _EMPTY_WEIGHT)
    stack = _nonnegative_fit((others * known).reshape(len(widths), -1), cells.ravel())
    return stack @ (total / (weight + _EMPTY_WEIGHT))[:, 0]


def _winsorised(cells: Cells, known: Cells) -> Cells:
    """A cycle's value counts only a little past the nearest that another cycle has at its place."""
    others = known.sum(axis=0) > 1
    centre = jnp.sum(cells, axis=0) / known.sum(axis=0).clip(1)
    roots = jnp.where(known & others, jnp.sqrt(jnp.abs(cells - centre) + 1e-30), 0)
    noise = (roots.sum() / jnp.sum(known & others).clip(1).astype(cells.dtype)) ** 2
    for sign in (1, -1):
        signed = jnp.where(known, sign * cells, -jnp.inf)
        top = time_axis(len(cells), 2) == jnp.argmax(signed, axis=0)
        second = jnp.where(others, jnp.where(top, -jnp.inf, signed).max(axis=0), jnp.inf)
        held = sign * jnp.minimum(sign * cells, second + SEASON_OUTLIER * noise)
        cells = jnp.where(top & known, held, cells)
    return cells


@jax.default_matmul_precision("highest")
def _nonnegative_fit(
    columns: Float[Array, "widths cells"], target: Float[Array, "cells"]
) -> Float[Array, "widths"]:
    """Least squares with no negative weight, by coordinate descent. A weight below its own
    uncertainty is shrunk away, and together they add up to at most about 1."""
    gram, moment = columns @ columns.T, columns @ target
    floor = resolution(target.dtype) ** 2

    def improve(i: int, weights: Float[Array, "widths"]) -> Float[Array, "widths"]:
        j = i % len(moment)
        free = weights[j] + (moment[j] - gram[j] @ weights) / (gram[j, j] + floor)
        return weights.at[j].set(free.clip(0))

    weights = lax.fori_loop(0, 40 * len(moment), improve, jnp.zeros_like(moment))
    explained, count = weights @ moment, jnp.sum(target != 0).clip(1).astype(target.dtype)
    noise = (target @ target - explained) / count
    weights *= (1 - SEASON_THRESHOLD * noise / (explained + floor)).clip(0)
    return weights / jnp.maximum(weights.sum() / _LARGEST_STACK, 1)


def _centred_mean(z: OneSeries, seen: OneMask, width: int) -> OneSeries:
    """A centred mean. Near an end it is that of the nearest whole window."""
    counts = window_sums(seen.astype(z.dtype), width)
    means = window_sums(jnp.where(seen, z, 0), width) / counts.clip(0.25)
    half = width // 2
    last = jnp.maximum(last_observed(seen) - 1 - half, half)
    return means[jnp.arange(len(z)).clip(half, last).clip(max=len(z) - 1)]
