"""The forecasting methods, each behind the protocol in `protocol.py`."""

from etsjax._methods.best import Best
from etsjax._methods.croston import Croston
from etsjax._methods.deseasonalised import Deseasonalised
from etsjax._methods.holt_winters import HoltWinters
from etsjax._methods.moving_average import MovingAverage
from etsjax._methods.random_walk import Drift, Naive, SeasonalNaive
from etsjax._methods.regression import Mean, Regression
from etsjax._methods.transformed import Transformed

__all__ = [
    "Best",
    "Croston",
    "Deseasonalised",
    "Drift",
    "HoltWinters",
    "Mean",
    "MovingAverage",
    "Naive",
    "Regression",
    "SeasonalNaive",
    "Transformed",
]
