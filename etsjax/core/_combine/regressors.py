"""The regressors' effects, and what the combination makes of a value beyond the fitted range.

A price that hardly moved has a coefficient that is mostly noise, and the first real change of
price would multiply that noise many times.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from etsjax.core._combine.ensemble import Ensemble
from etsjax.core._model.arrays import BlockColumns, choose, present
from etsjax.core._settings import EVIDENT_EFFECT


def effects(
    ensemble: Ensemble, regressors: BlockColumns | None
) -> Float[Array, "time candidates series"] | float:
    """Their sum for each candidate: NaN in a row that lacks one, and a plain 0 without any."""
    if regressors is None:
        return 0.0
    known = regressors == regressors
    columns = jnp.where(known, regressors - present(ensemble.regressors).centres, 0)
    coefficients = ensemble.joined(lambda group: group.coefficients)
    effect = jnp.sum(columns[:, :, None] * coefficients, axis=1)
    return jnp.where(known.all(axis=1, keepdims=True), effect, jnp.nan)


def bounded(ensemble: Ensemble, regressors: BlockColumns | None) -> BlockColumns | None:
    """An effect that is not evident stops growing one range beyond the fitted one."""
    seen = present(ensemble.regressors)
    if regressors is None or seen.errors is None:
        return regressors
    in_units = ensemble.joined(
        lambda g: present(g.coefficients) * choose(g.form.logarithmic, present(seen.size), 1)
    )
    coefficients = ensemble.average(in_units)[: len(seen.errors)]  # less the calendar's
    evident = jnp.abs(coefficients) > EVIDENT_EFFECT * seen.errors
    lowest, highest = present(seen.lowest), present(seen.highest)
    margin = highest - lowest
    return jnp.where(evident, regressors, regressors.clip(lowest - margin, highest + margin))


def doubts(ensemble: Ensemble, regressors: BlockColumns) -> BlockColumns:
    """For each column, the standard error, with its sign, of the effect of leaving its range."""
    seen = present(ensemble.regressors)
    if seen.errors is None:
        return regressors[:, :0]
    beyond = regressors - regressors.clip(seen.lowest, seen.highest)
    return beyond * jnp.where(jnp.isfinite(seen.errors), seen.errors, 0)
