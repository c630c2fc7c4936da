"""A model's form, parameters and state, as pytrees."""

from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from etsjax.core._model.arrays import LaneMask, Lanes, PerCandidate, Record, Scalar, Season, Tree

if TYPE_CHECKING:  # Python's own has no `default` before 3.13
    from typing_extensions import TypeVar

    Each = TypeVar("Each", default=Lanes, covariant=True)
    Seasons = TypeVar("Seasons", default=Season, covariant=True)
else:
    from typing import TypeVar

    Each, Seasons = TypeVar("Each"), TypeVar("Seasons")

FAMILIES = NORMAL, STUDENT, COUNTS = "normal", "student", "negative-binomial"

Flag: TypeAlias = bool | LaneMask  # a plain boolean is known at trace time
UNSET: Any = None  # for a field of a record that is filled in later, or is never read


def present(part: Tree | None) -> Tree:
    """An optional part, where the model is known to have it. It is a cast, and checks nothing."""
    return cast(Tree, part)


def choose(flag: Flag, yes: ArrayLike, no: ArrayLike) -> Array:
    """`where`, settled at trace time when the flag is known then.

    It is typed as JAX's, though a number or a NumPy array that is chosen comes back as one.
    """
    if isinstance(flag, bool):
        return cast(Array, yes if flag else no)
    on_host = all(isinstance(a, np.ndarray | np.generic | int | float) for a in (flag, yes, no))
    return (np if on_host else jnp).where(flag, yes, no)


class Form(NamedTuple):
    """A model as flags. A plain boolean is static under `jit`; an array makes the model data."""

    relative_error: Flag
    trended: Flag
    damped: Flag
    relative_trend: Flag
    relative_season: Flag
    # Holt-Winters' variant: bounds are on β* and γ*, and a relative season divides by the new level
    classical: bool = False
    family: str = "normal"  # of the errors
    periods: tuple[float, ...] | None = None  # of the seasons, where `cycles` runs the model

    @property
    def multiplicative(self) -> Flag:
        return self.relative_error | self.relative_trend | self.relative_season

    @property
    def needs_positive(self) -> Flag:
        return self.multiplicative & (self.family != COUNTS)

    @property
    def more_seasons(self) -> int:
        """How many it has beside the longest."""
        return len(self.periods or [1]) - 1

    @property
    def simulated(self) -> bool:
        """Whether its forecast is found from paths, since its moments have no closed form."""
        mixed = self.relative_season is not False and self.relative_error is False
        normal = self.family == NORMAL and self.periods is None
        return normal and (mixed or self.relative_trend is not False)


_DATA = ...  # marks a flag that is an array


def _flatten_form(form: Form) -> tuple[list[Any], tuple[Any, ...]]:
    static = [flag if isinstance(flag, bool | str) else _DATA for flag in form[:-1]]
    arrays = [flag for flag, own in zip(form, static, strict=False) if own is _DATA]
    return arrays, (*static, form.periods)


def _unflatten_form(static: tuple[Any, ...], leaves: list[Any]) -> Form:
    rest = iter(leaves)
    return Form._make(next(rest) if flag is _DATA else flag for flag in static)


jax.tree_util.register_pytree_node(Form, _flatten_form, _unflatten_form)


class State(Record, Generic[Seasons]):
    """The state before an observation. What the model lacks is None.

    `season` is in order of use: `season[0]` belongs to the next observation. Several seasons
    are a tuple of such arrays.
    """

    level: Lanes
    slope: Lanes | None = None
    season: Seasons | None = None
    elapsed: Lanes | None = None  # with several seasons, the steps since the initial state


class Params(Record, kw_only=True):
    """State-space parameters (β = αβ*, γ = (1 − α)γ*). What the model lacks is None."""

    alpha: Float[Array, "*time"]
    beta: Float[Array, "*time"] | None = None
    gamma: Float[Array, "*time"] | None = None
    phi: Float[Array, "*time"] | None = None
    initial: State[Any]  # its season is one array, or a tuple of several
    sigma2: Scalar | None = None  # the variance of the innovations; for counts, over the mean
    dof: Scalar | None = None  # of Student errors
    coefficients: Float[Array, "regressors"] | None = None  # one for each regressor
    # What each regressor is measured from; None is 0.
    centres: Float[Array, "regressors"] | None = None


class Filtered(NamedTuple):
    """A value for each row of y. At a missing one, the residual and the innovation are 0.

    For a choice of models, `states` and `final` are dicts with each candidate's `State`. The
    default's are its recursions' weighted states, and its `season` is the sum of its seasons.
    """

    fitted: Float[Array, "time"]  # the one-step forecast
    residuals: Float[Array, "time"]
    # The residuals, over the model's mean if the error is multiplicative.
    innovations: Float[Array, "time"]
    observed: Bool[Array, "time"]
    states: State | dict[str, State]  # after each row; `season` is the one that the row updated
    final: State | dict[str, State]  # after the last row, or `length` rows


class Smoothing(NamedTuple, Generic[Each]):
    """All four smoothing parameters, with neutral values for those that a model lacks.

    It also holds anything else that each of them has, such as a limit or a flag.
    """

    alpha: Each
    beta: Each
    gamma: Each
    phi: Each


class Group(NamedTuple):
    """Models that share a period, side by side. Arrays end in (candidates, series)."""

    form: Form
    smoothing: Smoothing
    initial: State
    final: State = UNSET  # after the last observed value
    sigma2: PerCandidate = UNSET
    coefficients: Float[Array, "regressors candidates series"] | None = None
    weight: PerCandidate = UNSET  # in the series' forecast
    dof: PerCandidate = UNSET  # n − k + 1, the values behind `sigma2`; 0 if it was not fitted
    tail: PerCandidate | None = None  # the degrees of freedom of Student errors
    gammas: Float[Array, "seasons candidates series"] | None = None  # where the form has `periods`

    def rescaled(self, factor: Lanes) -> "Group":
        """The same models for series that are multiplied by `factor`."""
        initial, final = (s and rescaled(self.form, s, factor) for s in (self.initial, self.final))
        squared = choose(self.form.relative_error, 1, factor**2)
        # A count's `sigma2` is a variance over a mean.
        sigma2 = self.sigma2 * (factor if self.form.family == COUNTS else squared)
        coefficients = None if self.coefficients is None else self.coefficients * factor
        return self._replace(initial=initial, final=final, sigma2=sigma2, coefficients=coefficients)

    def params(self, centres: Float[Array, "regressors *lanes"] | None) -> Params:
        """As the public parameters. Where the form is data, one that it lacks stays neutral."""
        form, initial, (alpha, beta, gamma, phi) = self.form, self.initial, self.smoothing
        plain = isinstance(form.trended, bool) and initial.season is None
        return Params(
            alpha=alpha,
            beta=None if form.trended is False else beta,
            gamma=None if plain else gamma if self.gammas is None else self.gammas,
            phi=None if form.damped is False else phi,
            initial=initial.replace(slope=None) if form.trended is False else initial,
            sigma2=self.sigma2,
            dof=self.tail,
            coefficients=self.coefficients,
            centres=centres,
        )


def rescaled(form: Form, state: State, factor: Lanes) -> State:
    """The same state for a series that is multiplied by `factor`."""
    slope = present(state.slope) * choose(form.relative_trend, 1, factor)
    additive = choose(form.relative_season, 1, factor)
    season = jax.tree.map(lambda table: table * additive, state.season)
    return State(state.level * factor, slope, season, state.elapsed)
