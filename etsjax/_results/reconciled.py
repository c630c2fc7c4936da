"""A hierarchy's forecast, whose means and paths add up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy
from jaxtyping import Array, Bool, Float, Int

from etsjax import core
from etsjax._batch.dates import Dates
from etsjax._batch.hardware import Hardware
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Target, run_programs
from etsjax._batch.runtime import QUIET
from etsjax._methods.distributions import Distribution
from etsjax._methods.protocol import OK
from etsjax._methods.streams import Streams
from etsjax._results.models import FittedMethod
from etsjax._tables.dataset import Hierarchy
from etsjax.core._model.arrays import SeriesMask
from etsjax.core._reconcile.means import coherent, covariance_of, deviations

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
    failed = (model.fitted.status != OK) | np.isnan(base.mean).any(axis=1)
    fitted = model.fitted.trace(model.view(history)).fitted
    if failed.any():
        fitted = np.where(
            failed[history.rows], np.nan_to_num(history.lagged(history.values, 1)), fitted
        )
    times = max(1, min(history.lengths.max(), np.clip(_VALUES // len(history), *_ERRORS)))
    places = history.positions - history.lengths[history.rows] + times
    errors = np.full((len(history), times), np.nan)
    errors[history.rows[places >= 0], places[places >= 0]] = (history.values - fitted)[places >= 0]
    last = np.append(history.values, 0)[
        np.where(history.counts > 0, history.offsets + history.last_observed - 1, -1)
    ]
    waiting = ~np.broadcast_to(begun, len(history))  # in a backtest, a series that starts later
    failed, errors[waiting] = failed | waiting, np.nan
    means = np.where(failed[:, None], (last * ~waiting)[:, None], base.mean)
    nonnegative = tree.nonnegative & ~(history.extremes[0] < 0)
    return Reconciled(tree, base, means, errors, nonnegative, failed, _closed(history.later, means))


def _closed(dates: Dates | None, means: np.ndarray) -> np.ndarray | None:
    """The closed times ahead, where the method has heeded them."""
    if dates is None or dates.almanac is None or not dates.almanac.closes:
        return None
    series, steps = dates.series[:, None], dates.starts[:, None] + np.arange(means.shape[1])
    closed = dates.almanac.closed(series, dates.almanac.local_steps(series, steps))
    return np.where(means == 0, np.asarray(closed), False)


@dataclass(frozen=True)
class Reconciled:
    tree: Hierarchy
    base: Distribution
    base_mean: np.ndarray
    errors: np.ndarray  # (series, time) of the last steps
    nonnegative: np.ndarray  # (series,)
    failed: np.ndarray
    closed: np.ndarray | None  # (series, steps)

    @cached_property
    def mean(self) -> np.ndarray:
        return self._run(_means, self.base_mean, self.nonnegative, self.closed)

    def quantile(self, probability: float) -> np.ndarray:
        """Each series' own, about the reconciled mean."""
        own = self.base.quantile(probability)
        lacking = self.failed[:, None] | np.isnan(own)
        spread = np.where(
            lacking, scipy.special.ndtri(probability) * self._walk, own - self.base_mean
        )
        found, floor = self.mean + self._stretch * spread, self.nonnegative[:, None]
        return np.where(floor, found.clip(0) * ((own != 0) | (probability > 0.5)), found)

    def shocks(self, streams: Streams, own: np.ndarray, bootstrap: bool) -> np.ndarray:
        """(paths, series, steps) that are correlated as the series' past errors were."""
        steps, times = own.shape[-1], self.errors.shape[1]
        scores = np.nan_to_num(self.errors)
        norms = np.hypot.reduce(scores, axis=1, keepdims=True)
        scores /= np.where(norms > 0, norms, 1)
        common = streams.take(np.zeros(1, int))
        if bootstrap:  # the same past step for every series
            picks = (common.uniform(steps)[:, 0] * times).astype(int)
            shocks = np.sqrt(times) * scores[:, picks].swapaxes(0, 1)
        else:
            if len(scores) < times:  # the same correlations, from fewer draws
                scores = np.linalg.qr(scores.T).R.T
            rank = scores.shape[1]
            batches = common.batches(max(1, _VALUES // (8 * steps * rank)))
            draws = (each.normal(steps * rank).reshape(-1, steps, rank) for each in batches)
            shocks = np.concatenate([scores @ each.swapaxes(1, 2) for each in draws])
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
        parts = []
        for places in np.arange(padded.shape[1]).reshape(-1, width):
            closed = None if self.closed is None else self.closed[:, places % base.shape[-1]]
            args = self.base_mean, self.nonnegative, padded[:, places], closed
            parts.append(self._run(_paths, *args))
        whole = np.hstack(parts)[:, : columns.shape[1]]
        return np.moveaxis(whole.reshape(len(columns), len(base), -1), 0, 1)

    @cached_property
    def _stretch(self) -> np.ndarray:
        """What reconciling does to the size of past errors, and then to the doubt in each step:
        a forecast that it moves far is one on which the levels disagree."""
        before, after = self._deviations
        deviation = (self.base.quantile(0.975) - self.base.quantile(0.025)) / 3.92
        ratio = np.divide(after, before, out=np.ones_like(after), where=before > 0)
        moved = (self.mean - self.base_mean) / np.where(deviation > 0, deviation, np.inf)
        return np.hypot(ratio, np.nan_to_num(moved))

    @cached_property
    def _deviations(self) -> np.ndarray:
        """(2, series, 1) of the past errors, before and after they are reconciled."""
        return self._run(_deviations)[..., None]

    @property
    def _walk(self) -> np.ndarray:
        return self._deviations[0] * np.sqrt(np.arange(1, self.base_mean.shape[1] + 1))

    def _run(self, function: Callable[..., Any], *more: np.ndarray | None) -> np.ndarray:
        hardware = Hardware.of(QUIET)
        hardware = replace(hardware, devices=hardware.devices[:1])
        args = self.tree.groups, self.errors, *more
        with hardware.active():
            return np.asarray(
                run_programs(hardware, [(function, (self.tree.method,), args)])[0], float
            )


_Means: TypeAlias = Float[Array, "series steps"]
_Groups: TypeAlias = Int[Array, "levels bottom"]
_Errors: TypeAlias = Float[Array, "series time"]


def _means(
    target: Target,
    method: str,
    groups: _Groups,
    errors: _Errors,
    means: _Means,
    nonnegative: SeriesMask,
    closed: Bool[Array, "series steps"] | None,
) -> _Means:
    return core.reconcile(
        means, groups, errors, method=method, nonnegative=nonnegative, closed=closed
    )


def _paths(
    target: Target,
    method: str,
    groups: _Groups,
    errors: _Errors,
    means: _Means,
    nonnegative: SeriesMask,
    paths: Float[Array, "series draws"],
    closed: Bool[Array, "series draws"] | None,
) -> Float[Array, "series draws"]:
    weights = covariance_of(method, groups, errors, means, nonnegative)
    return coherent(method, groups, weights, paths, nonnegative, closed)


def _deviations(
    target: Target, method: str, groups: _Groups, errors: _Errors
) -> Float[Array, "2 series"]:
    return deviations(method, groups, errors)
