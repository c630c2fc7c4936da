"""The lean of a multiplicative forecast: relative errors compound, so it spreads upwards."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from etsjax._methods.recursions import Recursions

_MOST = 2.0  # beyond this skewness, three moments no longer describe the paths


@dataclass(frozen=True)
class Skewed:
    """The shifted lognormal with these three moments, each `(series, steps)`."""

    mean: np.ndarray
    scale: np.ndarray
    skewness: np.ndarray

    def quantile(self, probability: float) -> np.ndarray:
        # A lognormal whose deviation is c times its mean has the skewness c³ + 3c.
        c = 2 * np.sinh(np.arcsinh(np.maximum(self.skewness, 1e-100) / 2) / 3)
        variance = np.log1p(c**2)
        score = np.expm1(np.sqrt(variance) * special.ndtri(probability) - variance / 2) / c
        return self.mean + self.scale * score


def compounded_skewness(lanes: Recursions, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """A product of factors with variances v that sum to V has a skewness near 3(V² − Σv²) / V^1.5.

    The last factor is the step's own error, and the earlier steps share the rest of V equally.
    """
    earlier = lanes.gap[:, None] + np.arange(mean.shape[1])
    final, row = lanes.models.final, lanes.row
    due = np.take_along_axis(final.season.T, earlier[row] % len(final.season), axis=1)
    # A trend that falls to zero leaves errors that were made at today's level.
    size = np.abs(mean)
    size[row] = np.maximum(size[row], np.abs(due * (final.level * lanes.unit[row])[:, None]))
    with np.errstate(all="ignore"):  # with no spread, or an endless one, there is no lean
        variation = scale / size
        last = lanes.of_leaders(lanes.sigma2)[:, None] / variation**2
        skewness = 3 * variation * (1 - last**2 - (1 - last) ** 2 / earlier.clip(1))
    return np.nan_to_num(skewness).clip(0, _MOST)
