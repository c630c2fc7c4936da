"""The structure of a model, and its parameters and state as pytrees.

Inside `core`, an array may have trailing lane axes, with a lane for each (series, model) pair.
Lanes go last so that each operation is a vector one. The public functions take one series.
"""

import operator
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array = Any  # a JAX or NumPy array, or a Python number where it is known at trace time
Tree = TypeVar("Tree")

MAX_PERIOD = 100_000
MAX_FREE_SEASON = 24  # a longer initial season is solved for directly, not searched for

_CODE = re.compile(r"([AM])(N|Ad|A|Md|M)([NAM])")


class Form(NamedTuple):
    """A model as flags: booleans for one known model, or arrays so that the model is data."""

    relative_error: Array
    trended: Array
    damped: Array
    relative_trend: Array
    relative_season: Array


@dataclass(frozen=True)
class Model:
    """One of the 30 ETS models, such as `Model("MAdM", period=12)`.

    The code is the error (A, M), the trend (N, A, Ad, M, Md) and the season (N, A, M).
    """

    code: str
    period: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.code, str) or not _CODE.fullmatch(self.code):
            raise ValueError(
                f"unknown model {self.code!r}: give an error (A, M), a trend (N, A, Ad, M, Md) "
                "and a season (N, A, M), as in 'MAdM'"
            )
        if not hasattr(self.period, "__index__") or not 1 <= self.period <= MAX_PERIOD:
            raise ValueError(
                f"period must be a whole number from 1 to {MAX_PERIOD:,}, not {self.period!r}"
            )
        object.__setattr__(self, "period", operator.index(self.period))
        if self.seasonal and self.period == 1:
            raise ValueError(f"{self} is seasonal and needs a period above 1")

    def __str__(self) -> str:
        return label(self.code)

    @property
    def form(self) -> Form:
        return form_of(self.code)

    @property
    def seasonal(self) -> bool:
        return self.code[-1] != "N"

    @property
    def cycle(self) -> int:
        """The number of seasonal states, or 1 if there are none."""
        return self.period if self.seasonal else 1


def label(code: str) -> str:
    return f"ETS({code[0]},{code[1:-1]},{code[-1]})"


def form_of(code: str) -> Form:
    return Form(code[0] == "M", code[1] != "N", "d" in code, code[1] == "M", code[-1] == "M")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    """The state before an observation. What the model lacks is None.

    `season` is in order of use: `season[0]` belongs to the next observation.
    """

    level: Array
    slope: Array = None
    season: Array = None

    def replace(self, **changes: Array) -> "State":
        return replace(self, **changes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Params:
    """State-space parameters (β = αβ*, γ = (1 − α)γ*). What the model lacks is None."""

    alpha: Array
    beta: Array = None
    gamma: Array = None
    phi: Array = None
    initial: State
    sigma2: Array = None  # the variance of the innovations
    coefficients: Array = None  # one for each regressor
    centres: Array = None  # what each regressor is measured from; None is 0

    def replace(self, **changes: Array) -> "Params":
        return replace(self, **changes)


class Smoothing(NamedTuple):
    """All four smoothing parameters, with neutral values for those that a model lacks."""

    alpha: Array
    beta: Array
    gamma: Array
    phi: Array


def choose(flag: Array, yes: Array, no: Array) -> Array:
    """`where`, settled at trace time when the flag is known then."""
    if isinstance(flag, bool):
        return yes if flag else no
    on_host = all(isinstance(a, np.ndarray | np.generic | int | float) for a in (flag, yes, no))
    return (np if on_host else jnp).where(flag, yes, no)


def has_exact_moments(form: Form) -> Array:
    """Whether the model is of class 1, 2 or 3."""
    return (form.relative_trend ^ True) & (form.relative_error | (form.relative_season ^ True))


def rescaled(form: Form, state: State, factor: Array) -> State:
    """The same state for a series that is multiplied by `factor`."""
    slope = state.slope * choose(form.relative_trend, 1, factor)
    if state.season is None:
        return State(state.level * factor, slope)
    return State(
        state.level * factor, slope, state.season * choose(form.relative_season, 1, factor)
    )


def take_lanes(tree: Tree, lanes: Array) -> Tree:
    """Index the last axis of each leaf. Scalars are common to all lanes and stay as they are."""
    return jax.tree.map(lambda a: a[..., lanes] if getattr(a, "ndim", 0) else a, tree)


def time_axis(steps: int, ndim: int) -> jax.Array:
    """0, 1, 2, … shaped to broadcast against arrays of `ndim` axes, with time first."""
    return jnp.arange(steps, dtype=jnp.int32).reshape(-1, *[1] * (ndim - 1))
