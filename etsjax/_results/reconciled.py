"""A hierarchy's forecast, whose means and paths add up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from etsjax import core
from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Target, run_programs
from etsjax._batch.runtime import QUIET
from etsjax._methods.distributions import Distribution
from etsjax._methods.protocol import OK
from etsjax._methods.streams import Streams
from etsjax._results.models import FittedMethod
from etsjax._tables.dataset import Hierarchy
from etsjax.core._combine.reconcile import coherent, covariance_of, whole_errors

_ERRORS = 60, 1000  # the fewest and the most past steps whose errors are used
_VALUES = 1 << 23  # in one array of errors or paths


def reconciled(
    tree: Hierarchy | None,
    model: FittedMethod,
    history: Panel,
    base: Distribution,
    begun: Any = True,
) -> Distribution:
    """A series that has no forecast of its own takes part with its last value."""
    if tree is None:
        return base
    rows, failed = (
        np.arange(len(history)),
        (model.fitted.status != OK) | np.isnan(base.mean).any(axis=1),
    )
    fitted = model.fitted.trace(model.view(history)).fitted
    if failed.any():
        fitted = np.where(
            failed[history.rows], np.nan_to_num(history.lagged(history.values, 1)), fitted
        )
    times = max(1, min(history.lengths.max(), np.clip(_VALUES // len(history), *_ERRORS)))
    places = history.positions - history.lengths[history.rows] + times
    errors = np.full((len(rows), times), np.nan)
    errors[history.rows[places >= 0], places[places >= 0]] = (history.values - fitted)[places >= 0]
    last = np.append(history.values, 0)[
        np.where(history.counts > 0, history.offsets + history.last_observed - 1, -1)
    ]
    waiting = ~np.broadcast_to(begun, len(rows))  # in a backtest, a series that starts later
    failed, errors[waiting] = failed | waiting, np.nan
    means = np.where(failed[:, None], (last * ~waiting)[:, None], base.mean)
    return Reconciled(
        tree, base, means, errors, tree.nonnegative & ~(history.extremes[0] < 0), failed
    )


@dataclass(frozen=True)
class Reconciled:
    tree: Hierarchy
    base: Distribution
    base_mean: np.ndarray
    errors: np.ndarray  # (series, time) of the last steps
    nonnegative: np.ndarray  # (series,)
    failed: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        return self._run(_means)

    def quantile(self, probability: float) -> np.ndarray:
        """Each series' own, as much narrower or wider as reconciling makes its past errors."""
        own, (before, after) = self.base.quantile(probability), self._deviations
        ratio = np.divide(after, before, out=np.ones_like(after), where=before > 0)
        lacking = self.failed[:, None] | np.isnan(own)
        spread = np.where(lacking, special.ndtri(probability) * self._walk, own - self.base_mean)
        found, floor = self.mean + ratio * spread, self.nonnegative[:, None]
        return np.where(floor, found.clip(0) * ((own != 0) | (probability > 0.5)), found)

    def shocks(self, streams: Streams, own: np.ndarray, bootstrap: bool) -> np.ndarray:
        """(paths, series, steps) that are correlated as the series' past errors were."""
        (paths, _, steps), times = own.shape, self.errors.shape[1]
        scores = np.nan_to_num(self.errors)
        norms = np.hypot.reduce(scores, axis=1, keepdims=True)
        scores /= np.where(norms > 0, norms, 1)
        common = streams.take(np.zeros(1, int))
        if bootstrap:  # the same past step for every series
            picks = (common.uniform(steps)[:, 0] * times).astype(int)
            shocks = np.sqrt(times) * scores[:, picks].swapaxes(0, 1)
        else:
            shocks = scores @ common.normal(steps * times).reshape(paths, steps, times).swapaxes(
                1, 2
            )
        streams.normal(1)  # so that no later draw is the same as these
        return np.where(norms > 0, shocks, own)

    def paths(self, base: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        lacking = self.failed[:, None] | np.isnan(base)
        if lacking.any():
            base = np.where(
                lacking, self.base_mean + self._walk[:, :1] * shocks.cumsum(axis=-1), base
            )
        columns = np.moveaxis(base, 1, 0).reshape(base.shape[1], -1)
        width = min(1024, max(8, 1 << (_VALUES // len(columns)).bit_length() - 1))
        padded = np.pad(columns, ((0, 0), (0, -columns.shape[1] % width)))
        parts = [
            self._run(_paths, part) for part in np.split(padded, padded.shape[1] // width, axis=1)
        ]
        return np.moveaxis(
            np.hstack(parts)[:, : columns.shape[1]].reshape(len(columns), len(base), -1), 0, 1
        )

    @cached_property
    def _deviations(self) -> np.ndarray:
        """(2, series, 1) of the past errors, before and after they are reconciled."""
        return self._run(_deviations)[..., None]

    @property
    def _walk(self) -> np.ndarray:
        return self._deviations[0] * np.sqrt(np.arange(1, self.base_mean.shape[1] + 1))

    def _run(self, function: Callable[..., Any], *more: np.ndarray) -> np.ndarray:
        hardware = Hardware.of(QUIET)
        hardware = replace(hardware, devices=hardware.devices[:1])
        args = self.base_mean, self.tree.groups, self.errors, self.nonnegative, *more
        with hardware.active():
            return np.asarray(
                run_programs(hardware, [(function, (self.tree.method,), args)])[0], float
            )


def _means(target: Target, method: str, *args: jax.Array) -> jax.Array:
    means, groups, errors, nonnegative = args
    return core.reconcile(means, groups, errors, method=method, nonnegative=nonnegative)


def _paths(target: Target, method: str, *args: jax.Array) -> jax.Array:
    means, groups, errors, nonnegative, paths = args
    return coherent(
        method,
        groups,
        covariance_of(method, groups, errors, means, nonnegative),
        paths,
        nonnegative,
    )


def _deviations(target: Target, method: str, *args: jax.Array) -> jax.Array:
    means, groups, errors, nonnegative = args
    weights, errors = (
        covariance_of(method, groups, errors, means, nonnegative),
        whole_errors(errors),
    )
    both = jnp.stack(
        [errors, coherent(method, groups, weights, errors, jnp.zeros_like(nonnegative))]
    )
    return jnp.sqrt(jnp.mean(both**2, axis=-1))
