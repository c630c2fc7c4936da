"""The default model as a forecasting method."""

from etsjax._methods.default.fitted import Combined, CombinedFit

__all__ = ["Combined", "CombinedFit"]
