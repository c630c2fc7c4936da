"""The default's distribution on the host: its quantiles, and paths that agree with them."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import jax
import numpy as np

from etsjax._batch.blocks import map_blocks, width_for
from etsjax._batch.programs import Target
from etsjax._batch.runtime import Runtime
from etsjax._methods.default import programs
from etsjax._methods.streams import Streams
from etsjax.core._default.distribution import Piecewise
from etsjax.core._default.paths import Dependence, correlated
from etsjax.core._effects.profiles import Steps
from etsjax.core._model.arrays import Paths, take_lanes

_PATHS = 256  # in a block


@dataclass(frozen=True)
class Predicted:
    """Its arrays are (steps, series), and may run past the horizon."""

    found: programs.Found
    gaps: np.ndarray  # (series,) the missing rows before the first step
    steps: int
    runtime: Runtime

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self.found.mean)[: self.steps].T

    def quantile(self, probability: float) -> np.ndarray:
        score = np.float64(NormalDist().inv_cdf(probability))
        return self.map(programs.quantiles, score)[: self.steps].T

    def map(self, function: Any, *args: Any) -> Any:
        """`function(target, distribution, *args)` for every series."""
        most = 16 if len(self.gaps) <= 256 else 1024
        return map_blocks(
            function,
            (),
            (self.found.distribution, *args),
            sizes=np.zeros(len(self.gaps), np.int8),
            width=lambda _: width_for(len(self.found.mean), most),
            runtime=self.runtime,
        )

    def paths(self, shocks: np.ndarray, streams: Streams) -> np.ndarray:
        """From `(paths, series, steps)` normal scores. Each batch of a series' paths is a lane."""
        n, series, steps = shocks.shape
        size, batches = len(self.found.mean), -(-n // _PATHS)

        def in_lanes(draws: np.ndarray) -> np.ndarray:
            draws = np.pad(draws, ((0, -n % _PATHS), (0, 0), (0, size - steps)))
            return (
                draws.reshape(batches, _PATHS, series, size)
                .transpose(3, 1, 0, 2)
                .reshape(size, _PATHS, -1)
            )

        ahead = self.gaps + np.arange(1, size + 1)[:, None]
        own = self.found.distribution, self.found.dependence, ahead
        values = map_blocks(
            _paths,
            (),
            (
                *take_lanes(own, np.tile(np.arange(series), batches)),
                *map(in_lanes, (shocks, streams.uniform(steps))),
            ),
            sizes=np.zeros(batches * series, np.int8),
            width=lambda _: width_for(size * _PATHS // 4, 16),
            runtime=self.runtime,
        )
        values = values[:steps].reshape(steps, _PATHS, batches, series).transpose(2, 1, 3, 0)
        return values.reshape(-1, series, steps)[:n]


def _paths(
    target: Target,
    distribution: Piecewise,
    dependence: Dependence,
    ahead: Steps,
    shocks: Paths,
    uniform: Paths,
) -> Paths:
    scores = correlated(dependence, ahead.clip(1), shocks)
    return jax.vmap(distribution.drawn, 1, 1)(scores, uniform)
