"""From each series' candidates to weights: all on the best, or spread over the plausible."""

import numpy as np

from etsjax._engine.fitting import Candidates, Job, Request
from etsjax.core._model.errors import criteria

# A weight is exp(−ΔAICc / this). Akaike's 2 trusts the winner too much, and multi-step errors
# overlap, so they are still weaker evidence.
TEMPERATURE = {False: 8.0, True: 100.0}
# AICc's correction is made for this many more values. In full, it would deny a short series its
# evident trend or season, and the priors and the averaging already guard against overfitting.
_CREDIT = 16
_NEGLIGIBLE = 0.01  # of the best candidate's weight
_UNEVEN = 0.35  # an evenness that normal errors (0.64) do not fall to
_HOPELESS = 5.0  # a named model that overshoots by more than this is refused


def weights(
    job: Job, request: Request, criterion: str, combined: bool, found: Candidates
) -> np.ndarray:
    starts = np.flatnonzero(np.diff(found.row, prepend=-1))
    sizes = np.diff(starts, append=len(found.row))

    def lowest(values: np.ndarray) -> np.ndarray:
        return np.repeat(np.minimum.reduceat(values, starts), sizes)

    count = job.panel.counts[found.row]
    credit = _CREDIT if combined and criterion == "aicc" else 0
    score = criteria(found.score, count + credit, found.parameters)[criterion]
    score = np.minimum(score, 1e300)  # a lone candidate stands even if it has no AICc
    tolerated = np.clip(lowest(found.overshoot), 1, _HOPELESS)
    score = np.where(np.isfinite(found.score) & (found.overshoot <= tolerated), score, np.inf)
    usable, order = score < np.inf, np.arange(len(score))
    if combined and not request.far_ahead:
        # Where one error dominates, as at a shift in level, squares reward any season or trend
        # that spreads it out. Absolute errors (a Laplace likelihood) do not.
        uneven = lowest(np.where(usable, found.evenness, 1)) < _UNEVEN
        score += count * np.log(np.where(usable & uneven, found.evenness, 1))
    excess = np.where(usable, score, 0) - np.where(usable, lowest(score), 0)
    if combined:
        weight = np.where(usable, np.exp(-excess / TEMPERATURE[request.far_ahead]), 0)
        # One additive model is always kept, to carry on if an update brings a zero.
        additive = np.array(["M" not in code for code in request.codes])[found.code] & usable
        reserve = additive & (score == lowest(np.where(additive, score, np.inf)))
        weight = np.where(weight > _NEGLIGIBLE, weight, np.where(reserve, weight + 1e-300, 0))
    else:
        tied = usable & (excess < 1e-9)
        weight = 1.0 * (tied & (order == lowest(np.where(tied, order, len(order)))))
    return weight / np.repeat(np.add.reduceat(weight, starts), sizes).clip(1e-300)
