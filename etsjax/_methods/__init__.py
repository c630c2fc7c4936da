"""The forecasting methods, each behind the protocol in `protocol.py`."""

from etsjax._methods.deseasonalised import Deseasonalised
from etsjax._methods.moving_average import MovingAverage
from etsjax._methods.regression import Mean, Regression
from etsjax._methods.transformed import Transformed

__all__ = ["Deseasonalised", "Mean", "MovingAverage", "Regression", "Transformed"]
