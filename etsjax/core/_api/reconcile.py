"""Make the forecasts of a hierarchy add up."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from etsjax.core._api import checks
from etsjax.core._model.meshes import on_any_mesh
from etsjax.core._model.types import UNSET
from etsjax.core._reconcile.base import Base, Groups
from etsjax.core._reconcile.means import coherent_mean
from etsjax.core._reconcile.weights import check_method, covariance_of, unit_rows


@on_any_mesh
def reconcile(
    forecasts: Float[ArrayLike, "series *steps"],
    groups: Int[Array | np.ndarray, "levels bottom"],
    errors: Float[ArrayLike, "series time"] | None = None,
    *,
    method: str = "shrink",
    deviations: Float[ArrayLike, "series *steps"] | None = None,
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
        deviations: Like `forecasts`: their standard deviations, which weigh each series at each
            step. The errors then give only the correlations. By default they give both.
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
    else:
        errors = jnp.zeros((len(forecasts), 0), forecasts.dtype)
    deviation = UNSET if deviations is None else jnp.asarray(deviations, forecasts.dtype)
    if deviations is not None and deviation.shape != forecasts.shape:
        raise ValueError(f"deviations must have shape {forecasts.shape}, not {deviation.shape}")
    closed = jnp.broadcast_to(False if closed is None else closed, forecasts.shape)
    base = Base(forecasts, deviation, errors, jnp.broadcast_to(nonnegative, len(forecasts)), closed)
    return _reconcile(method, groups, base)


@partial(jax.jit, static_argnums=0)
def _reconcile(method: str, groups: Groups, given: Base) -> Float[Array, "series *steps"]:
    mean = given.mean.reshape(len(given.mean), -1)
    textbook = given.deviation is UNSET
    deviation = unit_rows(given.errors)[1] if textbook else given.deviation.reshape(mean.shape)
    deviation = jnp.broadcast_to(deviation, mean.shape)
    base = given._replace(mean=mean, deviation=deviation, closed=given.closed.reshape(mean.shape))
    covariance = covariance_of(method, groups, base, textbook)
    return coherent_mean(method, groups, base, covariance).reshape(given.mean.shape)
