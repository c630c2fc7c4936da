"""An sktime forecaster. It needs the extra `sktime`."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon

import etsjax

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
        Other keywords of `etsjax.fit`, such as `holidays` or `nonnegative`.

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
        self.series_, self.target_ = _instances(y).unique(), y.columns
        uses = isinstance(self.model, str) or getattr(self.model, "takes_regressors", False)
        self.columns_ = list(X.columns) if uses and X is not None else []
        options: dict[str, Any] = {"absent": "missing", "progress": False} | (self.options or {})
        if not pd.api.types.is_integer_dtype(self.cutoff):
            options.setdefault("freq", getattr(self.cutoff, "freq", None))
        regressors = [f"x{i}" for i in range(len(self.columns_))]
        self.fit_ = etsjax.fit(
            self._table(y, X), self.model, self.period, regressors=regressors, **options
        )
        return self

    def _update(
        self, y: pd.DataFrame, X: pd.DataFrame | None = None, update_params: bool = True
    ) -> "Forecaster":
        self.series_ = self.series_.append(_instances(y)).unique()
        self.fit_ = self.fit_.update(self._table(y, X), restate=update_params, refit=update_params)
        return self

    def _predict(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> pd.DataFrame:
        return self._frame(fh, self._ahead(fh, X).mean[None], self.target_)

    def _predict_quantiles(
        self, fh: ForecastingHorizon, X: pd.DataFrame | None, alpha: list[float]
    ) -> pd.DataFrame:
        columns = pd.MultiIndex.from_product([self._get_varnames(), alpha])
        return self._frame(fh, self._ahead(fh, X).quantile(alpha), columns)

    def _table(self, y: pd.DataFrame, X: pd.DataFrame | None) -> pd.DataFrame:
        """A long table in which every series runs to the cutoff, as sktime takes it to."""
        ids, times = self.series_.get_indexer(_instances(y)), y.index.get_level_values(-1)
        table = pd.DataFrame({"unique_id": ids, "ds": times, "y": y.iloc[:, 0].to_numpy()})
        for i, name in enumerate(self.columns_):
            table[f"x{i}"] = (
                pd.Series(np.nan, y.index) if X is None else X[name].reindex(y.index)
            ).array
        ends = pd.DataFrame({"unique_id": np.arange(len(self.series_)), "ds": times.max()})
        return table.merge(ends, how="outer")

    def _ahead(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> etsjax.Forecast:
        steps, future = int(fh.to_relative(self.cutoff).to_pandas().max()), None
        if self.columns_ and X is not None:  # a step that was not asked for may lack its values
            every = ForecastingHorizon(np.arange(1, steps + 1), freq=self.cutoff)
            index = self._index(every.to_absolute_index(self.cutoff))
            future = self._table(pd.DataFrame({"y": np.nan}, index), X).bfill()
        return self.fit_.forecast(steps, future=future)

    def _frame(self, fh: ForecastingHorizon, values: np.ndarray, columns: pd.Index) -> pd.DataFrame:
        steps = fh.to_relative(self.cutoff).to_numpy() - 1
        index = self._index(fh.to_absolute_index(self.cutoff))
        return pd.DataFrame(values[..., steps].reshape(len(values), -1).T, index, columns)

    def _index(self, times: pd.Index) -> pd.Index:
        if self.series_.name == _LONE:
            return times
        rows = self.series_.repeat(len(times)).to_frame(index=False)
        levels = [
            *(column for _, column in rows.items()),
            times[np.tile(np.arange(len(times)), len(self.series_))],
        ]
        return pd.MultiIndex.from_arrays(levels, names=[*self.series_.names, times.name])


_LONE = "the only series"


def _instances(y: pd.DataFrame) -> pd.Index:
    return (
        y.index.droplevel(-1)
        if y.index.nlevels > 1
        else pd.Index(np.zeros(len(y), int), name=_LONE)
    )
