"""Simple, double and triple exponential smoothing, as the classical texts and R define them."""

from etsjax._methods.holt_winters.method import HoltWinters

__all__ = ["HoltWinters"]
