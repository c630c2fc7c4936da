"""Under a multiplicative error, every one-step mean that a fit scores must be positive.

Past zero lie only wild optima, so such a point has no finite value, and a search draws back. The
likelihood itself rises towards zero. Another loss does not, and would end against the wall with
relative errors beyond all measure, so it is given a barrier.
"""

from typing import NamedTuple

import jax.numpy as jnp

from etsjax.core._model.arrays import Lanes, RowMask, Rows, Values
from etsjax.core._model.recursion import reciprocal
from etsjax.core._model.types import Form, choose


class Barrier(NamedTuple):
    floor: Lanes  # a mean above this costs nothing
    height: Lanes  # the cost of one at half the floor

    def at(self, spread: Values) -> Values:
        """The cost of each step, with two derivatives."""
        return self.height * jnp.maximum(self.floor * reciprocal(spread) - 1, 0) ** 3


def lowest_counted(y: Rows, counted: RowMask) -> Lanes:
    """It is at most 1, the `spread` of a missing step, which must cost nothing."""
    return jnp.min(jnp.where(counted, y, 1), axis=0, initial=1)


def make_barrier(form: Form, lowest: Lanes, typical_loss: Lanes) -> Barrier:
    """One that starts at half the lowest value, so that it leaves an ordinary fit alone."""
    return Barrier(choose(form.relative_error, lowest / 2, 0), typical_loss)
