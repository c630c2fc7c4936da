"""NumPy arrays in `core`'s records.

`core` types its arrays as JAX's, but a table's fit stays on the host in the same records, and some
of `core`'s functions run there too. `for_core` marks the way in, and `np.asarray` the way out.
Neither copies anything.
"""

from typing import cast, overload

import numpy as np
from jaxtyping import Array

from etsjax.core._model.types import State


@overload
def for_core(values: np.ndarray | Array) -> Array: ...
@overload
def for_core(values: None) -> None: ...
def for_core(values: np.ndarray | Array | None) -> Array | None:
    """The same object, typed as `core` wants it."""
    return cast("Array | None", values)


def host_state(level: np.ndarray, slope: np.ndarray, season: np.ndarray | None = None) -> State:
    return State(for_core(level), for_core(slope), for_core(season))
