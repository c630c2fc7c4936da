"""The default's distribution on the host: its quantiles, and paths that agree with them."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from etsjax._batch.blocks import MANY, map_blocks, width_for
from etsjax._batch.panel import Panel
from etsjax._batch.programs import Common, untargeted
from etsjax._batch.runtime import Runtime
from etsjax._methods.default import programs
from etsjax._methods.streams import Streams
from etsjax.core._default.distribution import Piecewise
from etsjax.core._default.paths import Future
from etsjax.core._model.arrays import take_lanes

_PATHS = 256  # in a block
_SUMMED = 32  # how many times more values a block may have when they are only added up


@dataclass(frozen=True)
class Predicted:
    """Its arrays are (steps, series), and may run past the horizon."""

    found: programs.Found
    steps: int
    runtime: Runtime

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self.found.mean)[: self.steps].T

    def quantile(self, probability: float) -> np.ndarray:
        score = np.float64(NormalDist().inv_cdf(probability))
        return self.map(Piecewise.at_score, score)[: self.steps].T

    def crps(self, actual: Panel) -> np.ndarray:
        """Of each point of series that start at the first step."""
        y = actual.padded(slice(None), len(self.found.mean)).T
        return self.map(programs.crps, y)[actual.positions, actual.rows]

    def map(self, function: Any, *args: Any) -> Any:
        """`function(distribution, *args)` for every series."""
        size, series = self.found.mean.shape
        width = width_for(size, 16 if series <= MANY else 1024)
        return self._run(function, series, width, self.found.future.distribution, *args)

    def paths(self, shocks: np.ndarray, streams: Streams) -> np.ndarray:
        """From `(paths, series, steps)` normal scores. Each batch of a series' paths is a lane."""
        n, series, steps = shocks.shape
        size = len(self.found.mean)
        batches = -(-n // _PATHS)

        def in_lanes(draws: np.ndarray) -> np.ndarray:
            draws = np.pad(draws, ((0, -n % _PATHS), (0, 0), (0, size - steps)))
            draws = draws.reshape(batches, _PATHS, series, size)
            return draws.transpose(3, 1, 0, 2).reshape(size, _PATHS, -1)

        future = take_lanes(self.found.future, np.tile(np.arange(series), batches))
        draws = in_lanes(shocks), in_lanes(streams.uniform(steps))
        width = width_for(size * _PATHS // 4, 16)
        values = self._run(Future.paths, batches * series, width, future, *draws)
        values = values[:steps].reshape(steps, _PATHS, batches, series).transpose(2, 1, 3, 0)
        return values.reshape(-1, series, steps)[:n]

    def sums(
        self, rows: np.ndarray, steps: np.ndarray, shocks: np.ndarray, streams: Streams
    ) -> np.ndarray:
        size = len(self.found.mean)
        # A total is good to a percent, so it needs no double precision.
        draws = np.zeros((2, size, len(shocks)), np.float32)
        draws[0, : self.steps] = shocks.T
        draws[1, : self.steps] = streams.take(np.zeros(1, int)).uniform(self.steps)[:, 0].T
        future = take_lanes(self.found.future, rows)
        width = width_for(size * len(shocks) // _SUMMED, 32)
        return self._run(Future.sums, len(rows), width, future, steps, *map(Common, draws))

    def _run(self, function: Any, lanes: int, width: int, *args: Any) -> Any:
        sizes = np.zeros(lanes, np.int8)
        return map_blocks(
            untargeted, (function,), args, sizes=sizes, width=lambda _: width, runtime=self.runtime
        )
