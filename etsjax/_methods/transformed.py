"""Any method on a log or Box-Cox scale, or kept within limits."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Self

import numpy as np
import scipy

from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._methods.base import Details, Fault, Wrapper, statuses
from etsjax._methods.distributions import Distribution, Mapped
from etsjax._methods.protocol import OK, Columns, Fitted, Horizon, Method
from etsjax._statistics.boxcox import guerrero, inverse_boxcox

_MAX_POWER = 5
_TAIL = 10  # times the median or the largest observation: the most that a mean counts
_POLE_CLEARANCE = 20  # typical changes, from the largest observation

# The trapezoid rule over a normal score. Unlike Gauss-Hermite, it copes with the kink at zero.
_SCORES = np.linspace(-6, 6, 41)
_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()


@dataclass(frozen=True)
class Transformed:
    """Fit `method` to transformed data, and give forecasts in the data's own units.

    `transform` is `"log"`, a Box-Cox lambda, or `"boxcox"` for each series' lambda by
    Guerrero's method. `nonnegative` counts every outcome below zero as zero, and `ceiling`
    every one above it as that.
    """

    method: Method
    transform: str | float | None = None
    nonnegative: bool = False
    ceiling: float | None = None

    def __post_init__(self) -> None:
        transform = self.transform
        if isinstance(transform, Real) and not isinstance(transform, bool):
            valid = math.fabs(transform) <= _MAX_POWER
            object.__setattr__(self, "transform", float(transform))
        else:
            valid = isinstance(transform, str | None) and transform in (None, "log", "boxcox")
        if not valid:
            raise ValueError(
                f"transform must be 'log', 'boxcox' or a Box-Cox lambda from -{_MAX_POWER} to "
                f"{_MAX_POWER}, not {transform!r}"
            )

    @property
    def name(self) -> str:
        return self.method.name

    def fit(self, panel: Panel, runtime: Runtime) -> Fitted:
        if self.transform is None:
            return limited(self.method.fit(panel, runtime), self.nonnegative, self.ceiling)
        # It is never below zero, so `nonnegative` has nothing to add.
        return limited(self._fit_boxcox(panel, runtime, self.transform), False, self.ceiling)

    def _fit_boxcox(self, panel: Panel, runtime: Runtime, transform: str | float) -> Fitted:
        if transform == "boxcox":
            power = _clear_of_pole(panel, guerrero(panel))
        else:
            power = np.full(len(panel), 0.0 if transform == "log" else transform)
        refused, cause = _outside_domain(panel, power)
        smallest = panel.extremes[0]
        logs = np.log(np.where(panel.values > 0, panel.values, np.nan))
        unit = np.where(refused, np.nan, np.exp(np.nan_to_num(panel.mean(logs))))
        constant = (smallest > 0) & (smallest == panel.extremes[1])
        unit = np.where(constant, smallest, unit)  # exactly, or rounding would pass for a level
        # Zeros have a meaning of their own, as in sparse sales, so a series with one keeps them.
        origin = np.where((smallest == 0) & ~refused, scipy.special.boxcox(0.0, power), 0.0)
        inner = self.method.fit(_transform(panel, power, unit, origin), runtime)
        status = statuses(
            (refused, cause),
            (inner.status != OK, lambda row: f"{inner.status[row]} (on the transformed scale)"),
        )
        power, unit = np.where(status == OK, [power, unit], np.nan)
        return BoxCoxFit(status, inner, power, unit, origin, panel.extremes[1])


def _transform(panel: Panel, power: np.ndarray, unit: np.ndarray, origin: np.ndarray) -> Panel:
    z = scipy.special.boxcox(panel.values / unit[panel.rows], power[panel.rows])
    return panel.with_values(z - origin[panel.rows])


def _clear_of_pole(panel: Panel, power: np.ndarray) -> np.ndarray:
    """A log, in place of a negative lambda whose pole a forecast might come near."""
    highest, negative = np.where(power < 0, [panel.extremes[1], power], np.nan)
    z = _transform(panel, negative, highest, np.zeros(len(panel))).values
    change = np.sqrt(panel.mean((z - panel.lagged(z, 1)) ** 2))
    return np.where((power < 0) & ~(_POLE_CLEARANCE * change < -1 / negative), 0.0, power)


def _outside_domain(panel: Panel, power: np.ndarray) -> Fault:
    smallest = panel.extremes[0]

    def cause(row: int) -> str:
        kind = "a log" if power[row] == 0 else "a Box-Cox"
        needs = "above zero" if power[row] <= 0 else "of zero or more"
        return f"has the value {smallest[row]:g}, but {kind} transformation needs values {needs}"

    return (smallest < 0) | ((smallest == 0) & (power <= 0)), cause


@dataclass(frozen=True)
class BoxCoxFit(Wrapper):
    """`inner` sees Box-Cox of `y / unit`, so neither it nor rounding depends on the units of y."""

    power: np.ndarray  # (series,) lambda
    unit: np.ndarray  # (series,) the geometric mean of the positive values
    origin: np.ndarray  # (series,) taken off after transforming: −1/λ if it has a zero, else 0
    largest: np.ndarray  # (series,) the largest observation

    def restored(self, times: Panel | Horizon, values: np.ndarray) -> np.ndarray:
        index = times.rows if isinstance(times, Panel) else np.s_[:, None]
        found = inverse_boxcox(values + self.origin[index], self.power[index], self.unit[index])
        found = np.minimum(found, self._ceiling[index])
        # A method that heeds closed times gives 0 there, which is not to be transformed back.
        if isinstance(times, Horizon) and times.dates is not None:
            found[times.dates.closed(times.steps, on_clock=True) & (values == 0)] = 0
        return found

    @cached_property
    def _ceiling(self) -> np.ndarray:
        """A negative lambda has a pole. Stop nine tenths of the way there from the largest
        observation, but not below ten times that observation."""
        with np.errstate(divide="ignore", over="ignore"):
            ceiling = self.largest * 10.0 ** np.maximum(-1 / self.power, 1)
        return np.where(self.power < 0, ceiling, np.inf)

    def altered(self, history: Panel) -> Panel:
        return _transform(history, self.power, self.unit, self.origin)

    def summary(self) -> Columns:
        return {**self.inner.summary(), "lambda": self.power}

    def coefficients(self) -> Columns:
        columns = self.inner.coefficients()
        scales = np.array(["Box-Cox of y", "log y"], object)[1 * (self.power[columns["row"]] == 0)]
        return columns | {"scale": np.where(columns["scale"] == "y", scales, "log of " + scales)}

    def details(self, row: int) -> Details:
        figures = {"lambda": float(self.power[row]), "unit": float(self.unit[row])}
        return {"Box-Cox transformation of y / unit": {**figures}, **self.inner.details(row)}

    def components(self, history: Panel) -> Columns:
        return {"transformed": self.altered(history).values} | super().components(history)

    def advance(self, new: Panel) -> Self:
        status = statuses(_outside_domain(new, self.power), earlier=self.status)
        able = replace(self, status=status, power=np.where(status == OK, self.power, np.nan))
        moved = Wrapper.advance(able, able.altered(new))
        return replace(moved, largest=np.fmax(self.largest, new.extremes[1]))

    def forecast(self, horizon: Horizon) -> Distribution:
        inner = self.inner.forecast(horizon)
        return BackTransformed([inner], partial(self.restored, horizon), self)


@dataclass(frozen=True)
class BackTransformed(Mapped):
    fit: BoxCoxFit

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean under a normal with the inner mean and central 68%.

        The exact mean is infinite under Student's tails, hence the normal, and for a negative
        lambda, hence outcomes count as at most halfway from the centre to the pole.
        """
        (inner,) = self.parts
        centre, power = inner.mean, self.fit.power[:, None]
        low, high = (inner.quantile(scipy.special.ndtr(score)) for score in (-1.0, 1.0))
        spread = np.nan_to_num((high - low) / 2)
        pole = np.divide(-1.0, power, out=np.full_like(power, np.inf), where=power < 0)
        limit = (centre + pole) / 2  # the origin is 0 where there is a pole
        median = self.function(centre)
        total = np.zeros_like(centre)
        most = _TAIL * np.fmax(median, self.fit.largest[:, None])
        for score, weight in zip(_SCORES, _WEIGHTS, strict=True):
            outcome = self.function(np.minimum(centre + score * spread, limit))
            total += weight * np.minimum(outcome, most)
        return np.where(power == 1, median, total)  # a line has no bias to adjust for


def limited(fitted: Fitted, nonnegative: bool | None, ceiling: float | None) -> Fitted:
    if not nonnegative and ceiling is None:
        return fitted
    return LimitedFit(fitted.status, fitted, 0.0 if nonnegative else None, ceiling)


@dataclass(frozen=True)
class LimitedFit(Wrapper):
    floor: float | None
    ceiling: float | None

    def restored(self, times: Panel | Horizon, values: np.ndarray) -> np.ndarray:
        """The mean is clipped too: that of the cut distribution would double a slow mover's."""
        return np.clip(values, self.floor, self.ceiling)
