"""Autocorrelations, and tests that they are all zero."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from etsjax._statistics import autocorrelation
from etsjax._tables import limits
from etsjax._tables.dataset import Dataset
from etsjax._tables.frames import Frame
from etsjax.explore._data import Layout, describe, read_data, report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONSTANT = "has no two different values, so it has no autocorrelation"
_SHOWN = 12


@dataclass(frozen=True, repr=False, eq=False)
class Correlogram:
    """The ACF or PACF of each series. A lag beyond a series' length is NaN."""

    kind: str  # "acf" or "pacf"
    lags: np.ndarray
    _values: np.ndarray  # (series, lags)
    _dataset: Dataset

    @property
    def values(self) -> np.ndarray:
        """`(lags,)`, or `(series, lags)` for a panel."""
        return self._values[0] if self._dataset.single else self._values

    def band(self, level: float = 95) -> np.ndarray:
        """z / √n for each series: white noise stays within plus or minus this."""
        band = self._bands(level)
        return band[0] if self._dataset.single else band

    def to_frame(self, level: float = 95) -> Frame:
        rows = np.repeat(np.arange(len(self._dataset)), len(self.lags))
        columns = {"lag": np.tile(self.lags, len(self._dataset)), self.kind: self._values.flatten()}
        return self._dataset.table(rows, None, columns, {"band": self._bands(level)[rows]})

    def plot(self, *, series: object = None, level: float = 95, ax: "Axes | None" = None) -> "Axes":
        from etsjax._plots.diagnostics import correlogram

        row, shown = self._dataset.find_one(series), self.lags > 0
        values, band = self._values[row, shown], self._bands(level)[row]
        ax = correlogram(ax, self.lags[shown], values, band, self.kind.upper())
        ax.set_title(self._dataset.ids.title(row), parse_math=False)
        return ax

    def _bands(self, level: float) -> np.ndarray:
        counts = self._dataset.history.counts
        return autocorrelation.white_noise_band(counts, limits.tails(level)[1])

    def __repr__(self) -> str:
        title = f"{self.kind.upper()} of {describe(self._dataset)} to lag {self.lags[-1]}"
        if len(self._dataset) > 1:
            return title
        band, lines = self._bands(95)[0], []
        for lag, value in zip(self.lags, self._values[0], strict=True):
            if 0 < lag <= _SHOWN:
                lines.append(f"{lag:4} {value:7.3f}{' *' if abs(value) > band else ''}")
        more = ["   …"] if self.lags[-1] > _SHOWN else []
        return "\n".join([f"{title} (* outside the 95% band of ±{band:.3f})", *lines, *more])


def acf(data: Any, lags: int | None = None, **layout: Unpack[Layout]) -> Correlogram:
    """Autocorrelations from lag 0, by default to 10 log10(n) or two cycles, whichever is more."""
    dataset = read_data(data, **layout).detached()
    panel, lags = dataset.history, _checked_lags(dataset, lags)
    values = autocorrelation.autocorrelations(panel, panel.values, lags)
    report(dataset, np.isnan(values[:, 0]), lambda row: _CONSTANT)
    return Correlogram("acf", np.arange(lags + 1), values, dataset)


def pacf(data: Any, lags: int | None = None, **layout: Unpack[Layout]) -> Correlogram:
    """Partial autocorrelations from lag 1, with the default `lags` of `acf`."""
    dataset = read_data(data, **layout).detached()
    panel, lags = dataset.history, _checked_lags(dataset, lags)
    values = autocorrelation.partial_autocorrelations(panel, panel.values, lags)
    report(dataset, np.isnan(values[:, 0]), lambda row: "is constant, or has no adjacent values")
    return Correlogram("pacf", np.arange(1, lags + 1), values, dataset)


def ljung_box(data: Any, lag: int = 10, *, dof: int = 0, **layout: Unpack[Layout]) -> Frame:
    """Test for white noise: a row a series, with `statistic` and `p_value`.

    `dof` is the number of parameters fitted, where the data are residuals.
    """
    return _test(read_data(data, **layout), lag, dof, small_sample=True)


def box_pierce(data: Any, lag: int = 10, *, dof: int = 0, **layout: Unpack[Layout]) -> Frame:
    """As `ljung_box`, without its correction for short series."""
    return _test(read_data(data, **layout), lag, dof, small_sample=False)


def _test(dataset: Dataset, lag: int, dof: int, small_sample: bool) -> Frame:
    lag, dof = limits.whole_number(lag, "lag"), limits.whole_number(dof, "dof", least=0)
    if dof >= lag:
        raise ValueError(f"lag ({lag}) must be more than dof ({dof})")
    panel = dataset.history
    statistic, p_value = autocorrelation.portmanteau(panel, panel.values, lag, dof, small_sample)
    report(dataset, np.isnan(statistic), lambda row: f"is constant, or too short for lag {lag}", 4)
    columns = {"statistic": statistic, "p_value": p_value}
    return dataset.table(np.arange(len(dataset)), None, columns)


def _checked_lags(dataset: Dataset, lags: int | None) -> int:
    longest = int(dataset.lengths.max())
    if lags is None:
        lags = max(autocorrelation.usual_lags(longest, dataset.period), 1)
    lags = limits.whole_number(lags, "lags")
    if lags >= longest:
        raise ValueError(f"lag {lags} needs {lags + 1} rows, but the longest series has {longest}")
    limits.check_cells(lags * len(dataset), "the correlogram")
    return lags
