"""Make the forecasts of a hierarchy add up."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from etsjax.core._api import checks
from etsjax.core._model.arrays import SeriesMask
from etsjax.core._reconcile.means import check_method, coherent, covariance_of


def reconcile(
    forecasts: Float[ArrayLike, "series *steps"],
    groups: Int[Array | np.ndarray, "levels bottom"],
    errors: Float[ArrayLike, "series time"] | None = None,
    *,
    method: str = "shrink",
    nonnegative: Bool[ArrayLike, "*series"] = False,
    closed: Bool[ArrayLike, "series *steps"] | None = None,
) -> Float[Array, "series *steps"]:
    """The nearest forecasts in which each sum is that of its series. It has derivatives.

    Args:
        forecasts: `(series, ...)`, with the sums first and then the bottom series.
        groups: `(levels, bottom series)` integers: the row of each one's sum at each level.
        errors: `(series, time)` past one-step errors, with NaN where one is missing.
        method: "shrink" for MinT with a shrunk covariance, "variance" or "structural" for least
            squares weighted by the errors or by the series in each sum, or "bottom-up". The last
            two need no errors.
        nonnegative: Whether to keep bottom series at or above zero: one flag, or `(series,)`.
        closed: Like `forecasts`: where a bottom series is closed, and so is 0.

    Returns:
        An array like `forecasts`.

    Example:
        >>> total_and_two = jnp.array([14.0, 4.0, 6.0])
        >>> reconcile(total_and_two, jnp.array([[0, 0]]), method="structural").round(3).tolist()
        [12.0, 5.0, 7.0]
    """
    check_method(method)
    forecasts, traced = checks.floating(forecasts, "forecasts"), isinstance(groups, jax.core.Tracer)
    groups = groups if traced else np.asarray(groups)
    if groups.ndim != 2 or groups.dtype.kind not in "iu" or not forecasts.ndim:
        raise ValueError("groups must be (levels, bottom series) integers, and forecasts an array")
    sums = len(forecasts) - groups.shape[1]
    if sums < 1 or not (traced or np.array_equal(np.unique(groups), np.arange(sums))):
        raise ValueError(
            f"forecasts has {len(forecasts)} rows for {groups.shape[1]} bottom series, so groups "
            f"must name each of the {sums} rows before those, and no other"
        )
    if errors is not None:
        errors = jnp.asarray(errors, forecasts.dtype)
        if errors.ndim != 2 or len(errors) != len(forecasts):
            raise ValueError(f"errors must have shape ({len(forecasts)}, time), not {errors.shape}")
    elif method in ("shrink", "variance"):
        raise ValueError(f"method={method!r} needs the past errors")
    if closed is not None:
        closed = jnp.broadcast_to(closed, forecasts.shape).reshape(len(forecasts), -1)
    floored = jnp.broadcast_to(nonnegative, len(forecasts))
    return _reconcile(method, forecasts, groups, errors, floored, closed)


@partial(jax.jit, static_argnums=0)
def _reconcile(
    method: str,
    forecasts: Float[Array, "series *steps"],
    groups: Int[Array, "levels bottom"],
    errors: Float[Array, "series time"] | None,
    nonnegative: SeriesMask,
    closed: Bool[Array, "series columns"] | None,
) -> Float[Array, "series *steps"]:
    weights = covariance_of(method, groups, errors, forecasts, nonnegative)
    columns = forecasts.reshape(len(forecasts), -1)
    return coherent(method, groups, weights, columns, nonnegative, closed).reshape(forecasts.shape)
