"""Regression and correlation between columns of data. `etsjax.Regression` is for forecasting."""

from etsjax.stats._correlation import Pearson, Spearman, pearson, spearman
from etsjax.stats._linear import LinearRegression, linear_regression
from etsjax.stats._logistic import LogisticRegression, logistic_regression

__all__ = [
    "LinearRegression",
    "LogisticRegression",
    "Pearson",
    "Spearman",
    "linear_regression",
    "logistic_regression",
    "pearson",
    "spearman",
]
