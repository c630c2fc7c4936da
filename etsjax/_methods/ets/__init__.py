"""ETS as a forecasting method: choosing among the 30 models, or combining them."""

from etsjax._methods.ets.method import ETS

__all__ = ["ETS"]
