"""The default's recursions and seasons, in words."""

from typing import Any, NamedTuple

import numpy as np

from etsjax._methods.protocol import Columns
from etsjax.core._default.bank import PER_VIEW, parameters_of
from etsjax.core._default.learned import Learned
from etsjax.core._default.timescale import Timescale
from etsjax.core._default.views import VIEWS

_NOTABLE = 0.1  # of the deviation of an error, below which a pattern is not named


class Recursions(NamedTuple):
    labels: np.ndarray  # such as "ETS(A,Ad,A) of y over patterns"
    parameters: Columns

    @classmethod
    def of(cls, timescale: Timescale, learned: Learned) -> "Recursions":
        found = parameters_of(timescale, learned["bank"])
        gamma = sum(found.gammas) if found.gammas else np.full(found.alpha.shape, np.nan)
        parameters = {"alpha": found.alpha, "beta": found.beta, "gamma": gamma, "phi": found.phi}
        if len(found.gammas) > 1:
            pairs = zip(timescale.seasons, found.gammas, strict=True)
            parameters |= {f"gamma_{period}": each for period, each in pairs}
        model = f"ETS(A,Ad,{'A' if found.gammas else 'N'})"
        views = VIEWS if timescale.cycles else ("y", "y", "y", "log y")
        labels = np.repeat([f"{model} of {view}" for view in views], PER_VIEW).astype(object)
        figures = {name: np.ravel(each).astype(float) for name, each in parameters.items()}
        return cls(labels, figures)

    @property
    def titles(self) -> list[str]:
        """The labels, each of its own."""
        pairs = zip(self.labels, self.parameters["alpha"], strict=True)
        return [f"{label}, alpha {alpha:.4f}" for label, alpha in pairs]


def seasons_kept(timescale: Timescale, strengths: Any, deviations: np.ndarray) -> np.ndarray:
    """Such as "day, week, year", for each series."""
    days = timescale.days_per_step or np.inf
    spans = {f"season_{count / days:g}": word for count, word in ((1, "day"), (7, "week"))}
    words = [
        spans.get(cycle.name, cycle.name.removeprefix("season_")) for cycle in timescale.cycles
    ]
    kept = strengths[: len(words)] > _NOTABLE * deviations
    kinds, which = np.unique(2 ** np.arange(len(words)) @ kept, return_inverse=True)
    texts = [", ".join(w for i, w in enumerate(words) if kind >> i & 1) or "none" for kind in kinds]
    return np.array(texts, dtype=object)[which]
