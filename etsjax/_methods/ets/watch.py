"""What the combination keeps in order to judge new values as it judged the fitted ones."""

from dataclasses import dataclass, replace

import numpy as np

from etsjax._batch.blocks import ByRow, map_blocks, rounded_up
from etsjax._batch.panel import Panel, join
from etsjax._batch.programs import Target
from etsjax._methods.state_space import StateSpace, data_of
from etsjax.core._combine.ensemble import Ensemble
from etsjax.core._combine.filter import odd_in
from etsjax.core._estimate.data import Data
from etsjax.core._model.names import Model
from etsjax.core._settings import ODD_WINDOW


@dataclass(frozen=True)
class Watch:
    recent: Panel  # each series' last rows
    discounted: np.ndarray  # (2, points) the series and step of each value set aside
    lengths: np.ndarray  # (series,) rows seen
    later_count: np.ndarray  # (series,) the amounts that updates have taken in
    later_squares: np.ndarray  # (candidates, series) the sum of their squared innovations
    alarm: np.ndarray  # (series,) how far those rows contradict the fit
    fitted_rows: np.ndarray  # (series,) the rows that were fitted

    @classmethod
    def after_fit(cls, history: Panel, discounted: np.ndarray, candidates: int) -> "Watch":
        later = np.zeros(len(history), np.int64), np.zeros((candidates, len(history)))
        return cls(
            last_rows(history),
            discounted,
            history.lengths,
            *later,
            np.zeros(len(history)),
            history.lengths,
        )

    def marked(self, history: Panel) -> np.ndarray:
        odd = np.zeros(len(history.values), bool)
        odd[history.offsets[self.discounted[0]] + self.discounted[1]] = True
        return odd

    def judged(
        self, new: Panel, space: StateSpace, model: Model
    ) -> tuple["Watch", Panel, np.ndarray]:
        """The watch after these rows; the rows for the model to take, which end where the new ones
        do; and which of them are odd.

        An odd last value is judged again, and is among those rows, since it may have been a shift.
        """
        earlier = self.recent.lengths
        window = join([replace(self.recent, dates=new.dates and new.dates.moved(-earlier)), new])
        sizes = rounded_up(window.lengths, 2 * ODD_WINDOW, 4)
        known = (
            space.ensemble.each(lambda g: g._replace(initial=None, final=None))
            if model.gridded
            else Ensemble(())
        )
        odd = map_blocks(
            _odd, (model.first_period,), (known, data_of(window, space.unit, model)), sizes=sizes
        )
        last, (row, step) = self.recent.last_observed - 1, self.discounted
        again = (
            (step == (self.lengths - earlier + last)[row])
            & (last >= 0)[row]
            & (new.counts > 0)[row]
        )
        starts = earlier.copy()
        starts[row[again]] = last[row[again]]
        taken = window.positions >= starts[window.rows]
        found = window.rows[odd & taken], window.positions[odd & taken]
        found = np.stack([found[0], found[1] + (self.lengths - earlier)[found[0]]])
        watch = replace(
            self,
            recent=last_rows(window),
            discounted=np.hstack([self.discounted[:, ~again], found]),
            lengths=self.lengths + new.lengths,
        )
        return watch, window.windows(np.arange(len(new)), starts, window.lengths), odd[taken]


def last_rows(panel: Panel) -> Panel:
    rows = max(ODD_WINDOW, 3 * panel.period)
    if panel.lengths.max(initial=0) <= rows:
        return replace(panel, dates=None)
    return replace(panel, dates=None).windows(
        np.arange(len(panel)), (panel.lengths - rows).clip(0), panel.lengths
    )


def _odd(target: Target, period: int, ensemble: Ensemble, data: Data) -> ByRow:
    return ByRow(odd_in(ensemble, data, period))
