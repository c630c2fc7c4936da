"""Classical decomposition, and the transformation that evens out a season's size."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from etsjax._statistics import boxcox, decomposition
from etsjax._tables.dataset import Dataset
from etsjax._tables.frames import Frame
from etsjax.explore._data import Layout, beside_data, describe, read_data, report

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Decomposition:
    """y = trend + season + remainder, or their product."""

    kind: str
    _trend: np.ndarray
    _figure: np.ndarray
    _dataset: Dataset

    @property
    def figure(self) -> np.ndarray:
        """One cycle of the season, from the first row's: `(period,)` or `(series, period)`."""
        return (self._figure[0] if self._dataset.single else self._figure).copy()

    def to_frame(self) -> Frame:
        """The data with `trend`, `season`, `remainder` and the seasonally `adjusted` series."""
        return beside_data(self._dataset, self._parts())

    def plot(self, *, series: object = None) -> "Figure":
        from etsjax._plots.diagnostics import decomposition_figure

        dataset, row = self._dataset, self._dataset.find_one(series)
        title = f"{dataset.ids.title(row)}: {self.kind} decomposition"
        neutral = float(self.kind == "multiplicative")
        return decomposition_figure(dataset, row, self._parts(), neutral, title)

    def _parts(self) -> dict[str, np.ndarray]:
        panel, multiplicative = self._dataset.history, self.kind == "multiplicative"
        season = self._figure[panel.rows, panel.positions % panel.period]
        adjusted = decomposition.remove(panel.values, season, multiplicative)
        rest = decomposition.remove(adjusted, self._trend, multiplicative)
        trend = self._trend.copy()
        return {"trend": trend, "season": season, "remainder": rest, "adjusted": adjusted}

    def __repr__(self) -> str:
        dataset = self._dataset
        subject = f"{describe(dataset)}, period {dataset.period}"
        title = f"Classical {self.kind} decomposition of {subject}"
        if len(dataset) > 1:
            return title
        return f"{title}\nseasonal figure:\n{np.array2string(self._figure[0], precision=3)}"


def decompose(data: Any, *, kind: str = "additive", **layout: Unpack[Layout]) -> Decomposition:
    """Split each series into a trend, a fixed season and a remainder, as R's `decompose` does.

    `kind` is `"additive"` or `"multiplicative"`.
    """
    multiplicative = decomposition.is_multiplicative(kind)
    dataset = read_data(data, **layout).detached()
    trend, figure, cause = decomposition.decompose(dataset.history, multiplicative)
    report(dataset, np.isnan(figure[:, 0]), cause)
    return Decomposition(kind, trend, figure, dataset)


def guerrero(data: Any, **layout: Unpack[Layout]) -> Frame:
    """A row a series, with the Box-Cox `lambda` that `transform="boxcox"` would choose."""
    dataset = read_data(data, **layout)
    power = boxcox.guerrero(dataset.history)
    report(dataset, np.isnan(power), lambda row: "has a negative value, which Box-Cox cannot take")
    return dataset.table(np.arange(len(dataset)), None, {"lambda": power})
