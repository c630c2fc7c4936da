"""What a fit can minimise. Each loss but the likelihood is a sum over one series' errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar

import jax.numpy as jnp

from etsjax.core._model.arrays import Lanes, OneSeries, Values

__all__ = ["Absolute", "Huber", "Likelihood", "MultiStep", "Pinball", "Squared"]

_SMOOTHING = 0.05  # the width of a rounded corner, in typical one-step changes


@dataclass(frozen=True)
class Likelihood:
    """The Gaussian likelihood of the innovations, with their variance estimated too."""


class ErrorLoss(ABC):
    steps: int = 1  # errors are averaged over forecasts from 1 to this many steps ahead
    degree: ClassVar[int] = 2  # the power of the series' unit that the loss is in

    @abstractmethod
    def of(self, errors: Values, noise: Lanes) -> Values:
        """The loss of each `y - forecast`, where a typical one-step change has size `noise`."""


@dataclass(frozen=True)
class Squared(ErrorLoss):
    """e²"""

    def of(self, errors: Values, noise: Lanes) -> Values:
        return errors**2


@dataclass(frozen=True)
class MultiStep(Squared):
    """The mean of the squared errors at 1, 2, … `steps` steps ahead (the AMSE)."""

    steps: int = 3

    def __post_init__(self) -> None:
        if not isinstance(self.steps, Integral) or not 1 <= self.steps <= 1000:
            raise ValueError(f"steps must be a whole number from 1 to 1,000, not {self.steps!r}")


@dataclass(frozen=True)
class Huber(ErrorLoss):
    """e²/2 out to `delta` typical one-step changes, and a straight line beyond."""

    delta: float = 1.345

    def __post_init__(self) -> None:
        if not isinstance(self.delta, Real) or not self.delta > 0:
            raise ValueError(f"delta must be a positive number, not {self.delta!r}")

    def of(self, errors: Values, noise: Lanes) -> Values:
        corner, size = self.delta * noise, jnp.abs(errors)
        return jnp.where(size < corner, errors**2 / 2, corner * (size - corner / 2))


@dataclass(frozen=True)
class Absolute(ErrorLoss):
    """|e|, smoothed to √(e² + w²) so that it has two derivatives. w is 5% of a typical change."""

    degree = 1

    def of(self, errors: Values, noise: Lanes) -> Values:
        return jnp.hypot(errors, _SMOOTHING * noise)


@dataclass(frozen=True)
class Pinball(Absolute):
    """The quantile loss (q − ½)e + |e|/2, smoothed as `Absolute` is."""

    quantile: float = 0.5

    def __post_init__(self) -> None:
        if not isinstance(self.quantile, Real) or not 0 < self.quantile < 1:
            raise ValueError(f"quantile must lie between 0 and 1, not {self.quantile!r}")

    def of(self, errors: Values, noise: Lanes) -> Values:
        return (self.quantile - 0.5) * errors + super().of(errors, noise) / 2


Loss = Likelihood | ErrorLoss | Callable[[OneSeries, OneSeries], OneSeries]

_NAMED: dict[str, Loss] = {
    "likelihood": Likelihood(),
    "squared": Squared(),
    "absolute": Absolute(),
    "huber": Huber(),
    "multistep": MultiStep(),
}


def as_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, str) and loss in _NAMED:
        return _NAMED[loss]
    if isinstance(loss, Likelihood | ErrorLoss) or (callable(loss) and not isinstance(loss, type)):
        return loss
    raise ValueError(
        f"unknown loss {loss!r}: give one of {', '.join(map(repr, _NAMED))}, a loss from "
        "etsjax.core.losses such as Pinball(0.9), or a function of (y, fitted)"
    )
