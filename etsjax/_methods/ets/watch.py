"""What the combination keeps in order to judge new values as it judged the fitted ones."""

from dataclasses import dataclass, replace

import numpy as np

from etsjax._batch.blocks import ByRow, map_blocks, rounded_up
from etsjax._batch.panel import Panel, join
from etsjax._batch.programs import Target
from etsjax._methods.state_space import StateSpace, data_of, without_states
from etsjax.core._combine.ensemble import Ensemble
from etsjax.core._combine.filter import odd_in
from etsjax.core._estimate.data import Data
from etsjax.core._model.names import Model
from etsjax.core._settings import ODD_RECURS, ODD_WINDOW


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
        Other odd values stay aside, and one that recurs calls for a new fit, which may learn it.
        """
        earlier, last, (row, step) = (
            self.recent.lengths,
            self.recent.last_observed - 1,
            self.discounted,
        )
        places = step - (self.lengths - earlier)[row]  # among the recent rows
        again = (places == last[row]) & (places >= 0) & (new.counts > 0)[row]
        window = join([replace(self.recent, dates=new.dates and new.dates.moved(-earlier)), new])
        clean = window.without((window.offsets[row] + places)[(places >= 0) & ~again])
        known = without_states(space.ensemble) if model.gridded else Ensemble(())
        args, sizes = (
            (known, data_of(clean, space.unit, model)),
            rounded_up(window.lengths, 2 * ODD_WINDOW, 4),
        )
        odd = map_blocks(_odd, (model.first_period,), args, sizes=sizes)
        starts = earlier.copy()
        starts[row[again]] = last[row[again]]
        taken = window.positions >= starts[window.rows]
        found = np.stack([window.rows[odd & taken], window.positions[odd & taken]])
        found[1] += (self.lengths - earlier)[found[0]]
        discounted = np.hstack([self.discounted[:, ~again], found])
        watch = replace(
            self,
            recent=last_rows(window),
            discounted=discounted,
            alarm=np.where(_recurs(discounted, found, len(new), model), np.inf, self.alarm),
            lengths=self.lengths + new.lengths,
        )
        return watch, window.windows(np.arange(len(new)), starts, window.lengths), odd[taken]


def _recurs(discounted: np.ndarray, latest: np.ndarray, series: int, model: Model) -> np.ndarray:
    """Whether a new odd value is its series' third, or the second at its place in the season."""
    cycle = 1 if model.gridded else model.first_period  # the dates may show a longer one
    places, counts = np.unique(discounted[0] * cycle + discounted[1] % cycle, return_counts=True)
    recurs = np.bincount(discounted[0], minlength=series) >= ODD_RECURS
    recurs[places[counts > 1] // cycle] |= model.gridded or cycle > 1
    return recurs & np.isin(np.arange(series), latest[0])


def last_rows(panel: Panel) -> Panel:
    rows = max(ODD_WINDOW, 3 * panel.period)
    if panel.lengths.max(initial=0) <= rows:
        return replace(panel, dates=None)
    return replace(panel, dates=None).windows(
        np.arange(len(panel)), (panel.lengths - rows).clip(0), panel.lengths
    )


def _odd(target: Target, period: int, ensemble: Ensemble, data: Data) -> ByRow:
    return ByRow(odd_in(ensemble, data, period))
