"""An sktime forecaster. It needs the extra `sktime`."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon

import etsjax
from etsjax._methods.base import takes_regressors

__all__ = ["Forecaster"]

_SHAPES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]


class Forecaster(BaseForecaster):
    """Any etsjax model as an sktime forecaster. A panel is fitted as one batch.

    Parameters
    ----------
    model : str or method, default="combined"
        As in `etsjax.fit`.
    period : float or tuple, optional
        The steps in a season. By default it follows from the index.
    options : dict, optional
        Other keywords of `etsjax.fit`, such as `holidays` or `nonnegative`. They know the ids by
        the names of the index's levels, and the times as `ds`.

    Examples
    --------
    >>> from sktime.datasets import load_airline
    >>> from etsjax.sktime import Forecaster
    >>> Forecaster().fit(load_airline()).predict_interval(fh=[1, 2, 3]).shape
    (3, 2)
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "etsjax",
        "y_inner_mtype": _SHAPES,
        "X_inner_mtype": _SHAPES,
        "requires-fh-in-fit": False,
        "capability:exogenous": True,
        "capability:categorical_in_X": True,
        "capability:missing_values": True,
        "capability:insample": False,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:update": True,
    }

    def __init__(
        self, model: Any = "combined", period: Any = None, options: dict[str, Any] | None = None
    ) -> None:
        self.model, self.period, self.options = model, period, options
        super().__init__()

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        return [{"period": 1}, {"model": etsjax.Drift()}]

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: Any) -> "Forecaster":
        uses = isinstance(self.model, str) or takes_regressors(self.model)
        self.target_ = y.columns
        self.levels_ = y.index.names
        self.keys_ = _keys(y.index, (self.options or {}).get("holidays"))
        self.columns_ = list(X.columns) if uses and X is not None else []
        self.rows_ = self._table(y, X)
        self.fit_ = self._fit_to_cutoff()
        self.end_ = self.cutoff[-1]
        return self

    def _update(
        self, y: pd.DataFrame, X: pd.DataFrame | None = None, update_params: bool = True
    ) -> "Forecaster":
        new = self._table(y, X)
        rows = pd.concat([self.rows_, new]).groupby([*self.keys_, "ds"], observed=True)
        self.rows_ = rows.last().reset_index()
        if self.cutoff[-1] < self.end_:
            self.fit_ = self._fit_to_cutoff()
        else:  # a revised row needs its series to be fitted again
            refit = update_params or new["ds"].min() <= self.end_
            self.fit_ = self.fit_.update(self._known(), restate=True, refit=refit)
        self.end_ = self.cutoff[-1]
        return self

    def _predict(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> pd.DataFrame:
        return self._ahead(fh, X, lambda forecast: forecast.mean[None], self.target_)

    def _predict_quantiles(
        self, fh: ForecastingHorizon, X: pd.DataFrame | None, alpha: list[float]
    ) -> pd.DataFrame:
        columns = pd.MultiIndex.from_product([self._get_varnames(), alpha])
        return self._ahead(fh, X, lambda forecast: forecast.quantile(alpha), columns)

    def _known(self) -> pd.DataFrame:
        """sktime moves the cutoff back to that of earlier rows, and later ones must not be seen."""
        return self.rows_[self.rows_["ds"] <= self.cutoff[-1]]

    def _fit_to_cutoff(self) -> etsjax.Fit:
        options: dict[str, Any] = {"progress": False} | (self.options or {})
        if not pd.api.types.is_integer_dtype(self.cutoff):
            options.setdefault("freq", getattr(self.cutoff, "freq", None))
        options |= {"id_col": self.keys_, "regressors": list(map(_regressor, self.columns_))}
        return etsjax.fit(self._known(), self.model, self.period, **options)

    def _table(self, y: pd.DataFrame, X: pd.DataFrame | None) -> pd.DataFrame:
        index = y.index if y.index.nlevels > 1 else pd.MultiIndex.from_product([["y"], y.index])
        table = index.to_frame(index=False, name=[*self.keys_, "ds"])
        for name in self.columns_:
            table[_regressor(name)] = np.nan if X is None else X[name].reindex(y.index).array
        return table.assign(y=y.iloc[:, 0].array)

    def _ahead(
        self,
        fh: ForecastingHorizon,
        X: pd.DataFrame | None,
        read: Callable[[etsjax.Forecast], np.ndarray],
        columns: pd.Index,
    ) -> pd.DataFrame:
        fit = self._fit_to_cutoff() if self.cutoff[-1] < self.end_ else self.fit_
        ends = self._known().groupby(self.keys_, observed=True, as_index=False)["ds"].max()
        series, options = ends[self.keys_], self.options or {}
        behind = series[ends["ds"] < self.cutoff[-1]]
        if len(behind) and options.get("absent") != "zero" and not options.get("hierarchy"):
            # sktime counts the steps of every series from the cutoff.
            fit = fit.update(self._blank(self._index(behind, self.cutoff), None), refit=False)
        steps = fh.to_relative(self.cutoff).to_numpy()
        wanted = self._index(series, fh.to_absolute_index(self.cutoff))
        future = None
        if self.columns_ and X is not None:
            every = ForecastingHorizon(np.arange(1, steps.max() + 1), freq=self.cutoff)
            index = self._index(series, every.to_absolute_index(self.cutoff))
            table, asked = self._blank(index, X), index.isin(wanted)
            # A step that was not asked for may lack its values.
            future = pd.concat([table[asked & index.isin(X.index)], table.bfill()[~asked]])
        forecast = fit.forecast(int(steps.max()), future=future)
        own = pd.MultiIndex.from_frame(forecast.to_frame()[self.keys_][:: steps.max()])
        values = read(forecast)[:, own.get_indexer(pd.MultiIndex.from_frame(series))]
        return pd.DataFrame(values[..., steps - 1].reshape(len(columns), -1).T, wanted, columns)

    def _blank(self, index: pd.Index, X: pd.DataFrame | None) -> pd.DataFrame:
        return self._table(pd.DataFrame({"y": np.nan}, index), X)

    def _index(self, series: pd.DataFrame, times: pd.Index) -> pd.Index:
        if len(self.levels_) == 1:
            return times
        rows = series.merge(times.to_frame(name="ds"), how="cross")
        return pd.MultiIndex.from_frame(rows, names=self.levels_)


def _keys(index: pd.Index, holidays: Any) -> list[str]:
    """The levels keep their names, by which options such as `holidays` and `pool` go."""
    by_id = "unique_id" in getattr(holidays, "columns", ())
    if index.nlevels == 1 or (index.nlevels == 2 and by_id):
        return ["unique_id"]
    levels = enumerate(index.names[:-1])
    return [name if isinstance(name, str) else f"level_{i}" for i, name in levels]


def _regressor(column: Any) -> str:
    """The column's own name, by which `signs` goes, unless the table needs that."""
    return f"{column} of X" if column in ("unique_id", "ds", "y") else str(column)
