"""What a search that ran as a GPU kernel found, for the plain scan to check on a CPU."""

from dataclasses import field
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from etsjax.core._estimate.data import Series
from etsjax.core._estimate.objective import objective
from etsjax.core._estimate.problem import Estimate, Problem, Recipe
from etsjax.core._model.arrays import LaneMask, Lanes, Position, Record
from etsjax.core._model.errors import deviance
from etsjax.core._solve.xla import each_lane


class Claim(Record):
    """That in a few lanes, the objective at `x` has this value and estimate."""

    recipe: Recipe = field(metadata={"static": True})
    problem: Problem
    series: Series
    wanted: LaneMask
    x: Position
    value: Lanes
    estimate: Estimate

    def check(self) -> tuple[LaneMask, LaneMask]:
        """The lanes that bear the claim out, and those that refute it. Some have no fit."""
        plain = partial(objective, self.recipe)
        value, estimate = each_lane(plain, self.problem, self.series, self.x)
        tolerance = jnp.finfo(value.dtype).eps ** (1 / 3)
        found = self._compared(self.value, self.estimate)
        close = jnp.isclose(found, self._compared(value, estimate), tolerance, tolerance)
        agrees = close.all(axis=0) & jnp.isfinite(self.value)
        fitted = jnp.isfinite(value) | jnp.isfinite(self.value) | jnp.isnan(self.x).any(axis=0)
        return self.wanted & agrees, self.wanted & fitted & ~agrees

    def _compared(self, value: Lanes, estimate: Estimate) -> Float[Array, "parts lanes"]:
        """Each deviance as the size of a typical error: that of a perfect fit is all rounding."""
        count = self.problem.count
        deviances = [deviance(estimate.total, count)]
        if self.recipe.error_loss is None:  # the sweep has a scale of its own for other losses
            deviances.append(value)
        errors = jnp.exp(jnp.stack(deviances) / (2 * count)) / jnp.sqrt(count)
        return jnp.vstack([errors, *jax.tree.leaves(estimate.final)])
