"""A model's name, and the candidates that it stands for."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from etsjax.core._model.types import FAMILIES, NORMAL, Form, Smoothing

MAX_PERIOD = 100_000
MAX_SEASONS = 5

_CODE = re.compile(r"([AMZ])(Ad|Md|[NAMZ])([NAMZ])")
_CHOICES = ("A", "M"), ("N", "A", "Ad"), ("N", "A", "M")


@dataclass(frozen=True)
class Model:
    """An ETS model, or a choice of them. It is static under `jit`.

    Args:
        code: "combined" for the default, a learned mixture of recursions, "auto" for the model with
            the lowest AICc, or an error (A, M), a trend (N, A, Ad, M, Md) and a season (N, A, M),
            as in "MAdM". A Z in any place chooses that part.
        period: The steps in a season, which may be fractional, or a tuple of several.
        family: The errors of any model but "combined": "normal", "student" or "negative-binomial".
        nonnegative: Whether no mean, quantile or path may be negative. If it is not given, the
            default follows the data, and other models take False.
        ceiling: A value that no mean, quantile or path is above.
        skip_leading: Whether the model starts at the first observed value, as it does in a table,
            or at the first row. By default a choice of models skips, and a single one does not.

    Example:
        >>> Model("ZNN").codes
        ('ANN', 'MNN')
    """

    code: str
    period: float | tuple[float, ...] = 1
    _: KW_ONLY
    family: str = NORMAL
    nonnegative: bool | None = None
    ceiling: float | None = None
    skip_leading: bool | None = None

    def __post_init__(self) -> None:
        check_family(self.code, self.family)
        check_limits(self.nonnegative, self.ceiling)
        object.__setattr__(self, "period", checked_period(self.period))
        codes = codes_of(self.code)
        if self.cycled and (self.family != NORMAL or any(code[1] == "M" for code in codes)):
            raise ValueError(
                "several seasons, or a fractional one, need normal errors "
                "and no multiplicative trend"
            )
        usual = self.combined or self.chooses or self.cycled
        skips = usual if self.skip_leading is None else bool(self.skip_leading)
        object.__setattr__(self, "skip_leading", skips)
        if self.period == 1 and codes and is_seasonal(codes[0]):
            raise ValueError(f"{self} is seasonal and needs a period above 1")

    def __str__(self) -> str:
        return label(self.code) if _CODE.fullmatch(self.code) else f"Model({self.code!r})"

    @property
    def combined(self) -> bool:
        return self.code == "combined"

    @property
    def chooses(self) -> bool:
        """Whether its parameters are a `Mixture`, not a single `Params`."""
        return self.code == "auto" or "Z" in self.code

    @property
    def codes(self) -> tuple[str, ...]:
        """Its candidates, simplest first."""
        codes = codes_of(self.code)
        if self.cycled:  # then it is their seasons that were asked for
            return tuple(filter(is_seasonal, codes))
        return tuple(code for code in codes if self.period != 1 or not is_seasonal(code))

    @property
    def form(self) -> Form:
        return form_of(self.code, self.family)

    @property
    def simulated(self) -> bool:
        return not self.cycled and forms_of(self.codes, self.family).simulated

    @property
    def seasonal(self) -> bool:
        return any(map(is_seasonal, self.codes))

    @property
    def cycle(self) -> int:
        """The number of seasonal states, or 1 if there are none."""
        return self.first_period if self.seasonal else 1

    @property
    def periods(self) -> tuple[float, ...]:
        """Shortest first."""
        return self.period if isinstance(self.period, tuple) else (self.period,) * (self.period > 1)

    @property
    def first_period(self) -> int:
        return round(min(self.periods, default=1))

    @property
    def cycled(self) -> bool:
        """Whether it is a named model with several seasons, or with a fractional one."""
        several = not isinstance(self.period, int)
        return several and any(map(is_seasonal, codes_of(self.code)))


def checked_period(period: Any) -> float | tuple[float, ...]:
    """A whole number, a fraction, or a rising tuple of several."""
    given = tuple(period) if isinstance(period, tuple | list) else (period,)
    given = tuple(operator.index(p) if hasattr(p, "__index__") else p for p in given)
    for each in given or (None,):
        if not isinstance(each, Real) or not (each == 1 or 2 <= float(each) <= MAX_PERIOD):
            raise ValueError(
                f"period must be 1, a number from 2 to {MAX_PERIOD:,} or a tuple of such numbers, "
                f"not {period!r}"
            )
    periods = sorted({float(p) if p % 1 else int(p) for p in given} - {1})
    if len(periods) > MAX_SEASONS:
        raise ValueError(f"a model has at most {MAX_SEASONS} seasons, not {len(periods)}")
    return tuple(periods) if len(periods) > 1 else periods[0] if periods else 1


def codes_of(name: str) -> tuple[str, ...]:
    """The models that a name stands for, simplest first, and so with the seasonal ones last.

    The default is none of the textbook's.
    """
    if isinstance(name, str) and name == "combined":
        return ()
    pattern = "ZZZ" if isinstance(name, str) and name == "auto" else name
    if not isinstance(pattern, str) or not (parts := _CODE.fullmatch(pattern)):
        raise ValueError(
            f"unknown model {name!r}: give 'combined', 'auto', or an error (A, M), a trend "
            "(N, A, Ad, M, Md) and a season (N, A, M), as in 'MAdM', with Z for any to be chosen"
        )
    pairs = zip(parts.groups(), _CHOICES, strict=True)
    errors, trends, seasons = (free if part == "Z" else (part,) for part, free in pairs)
    # An additive error with a multiplicative season is unstable, so it has to be asked for.
    asked = parts[1] == "A" and parts[3] != "Z"
    return tuple(
        error + trend + season
        for season, trend, error in product(seasons, trends, errors)
        if asked or error + season != "AM"
    )


def label(code: str) -> str:
    return f"ETS({code[0]},{code[1:-1]},{code[-1]})"


def is_seasonal(code: str) -> bool:
    return code[-1] != "N"


def by_group(codes: Sequence[str]) -> list[tuple[str, ...]]:
    """The models without a season, which run much faster apart, and then the rest."""
    groups = (tuple(c for c in codes if is_seasonal(c) == kind) for kind in (False, True))
    return [group for group in groups if group]


def parameters_of(code: str) -> Smoothing[bool]:
    """Which smoothing parameters a model has."""
    return Smoothing(True, code[1] != "N", is_seasonal(code), "d" in code)


def used_parameters(code: str, smoothing: Smoothing[Any]) -> dict[str, Any]:
    """Those that a model has, by name."""
    parts = zip(Smoothing._fields, smoothing, parameters_of(code), strict=True)
    return {name: value for name, value, used in parts if used}


def form_of(code: str, family: str = NORMAL) -> Form:
    flags = code[0] == "M", code[1] != "N", "d" in code, code[1] == "M", code[-1] == "M"
    return Form(*flags, family=family)


def code_of(form: Form, seasonal: bool) -> str:
    """The reverse of `form_of`."""
    trend = "AM"[bool(form.relative_trend)] + "d" * bool(form.damped) if form.trended else "N"
    season = "AM"[bool(form.relative_season)] if seasonal else "N"
    return "AM"[bool(form.relative_error)] + trend + season


def forms_of(codes: Sequence[str], family: str = NORMAL) -> Form:
    """Several models as data, so that one program serves any. Flags have shape (codes,).

    The flag of a costly part that none of them has is a plain False, so that it is not compiled.
    So is that of the error where it is additive beside a multiplicative season: see `simulated`.
    """
    flags = np.array([form_of(code)[:5] for code in codes]).T
    relative_error, trended, damped, relative_trend, relative_season = flags
    return Form(
        relative_error=bool(relative_error.any() or not relative_season.any()) and relative_error,
        trended=trended,
        damped=bool(damped.any() or not relative_trend.any()) and damped,
        relative_trend=bool(relative_trend.any()) and relative_trend,
        relative_season=any(map(is_seasonal, codes)) and relative_season,
        family=family,
    )


def check_family(name: str, family: str) -> None:
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {', '.join(map(repr, FAMILIES))}, not {family!r}")
    if family != NORMAL and name == "combined":
        raise ValueError("the default learns its errors' shape, so family= needs 'auto' or a code")
    if family != NORMAL and any(code[1] == "M" for code in codes_of(name)):
        raise ValueError(f"a multiplicative trend needs normal errors, not family={family!r}")


def check_limits(nonnegative: bool | None, ceiling: float | None) -> None:
    if not isinstance(nonnegative, bool | np.bool_ | None):
        raise ValueError(f"nonnegative must be True, False or None, not {nonnegative!r}")
    number = isinstance(ceiling, Real) and not isinstance(ceiling, bool)
    if ceiling is not None and not (number and math.isfinite(ceiling)):
        raise ValueError(f"ceiling must be a finite number, not {ceiling!r}")
    if nonnegative and ceiling is not None and ceiling < 0:
        raise ValueError(f"no forecast is both non-negative and under ceiling={ceiling!r}")
