"""Accuracy measures for every series of a panel. One that is undefined is NaN."""

import numpy as np

from etsjax._batch.panel import Panel
from etsjax._methods.default.paths import Predicted
from etsjax._methods.distributions import Distribution
from etsjax._methods.protocol import Columns
from etsjax._statistics.autocorrelation import autocorrelations, portmanteau
from etsjax._tables import limits

_CRPS_PROBABILITIES = (np.arange(100) + 0.5) / 100


def point_accuracy(actual: Panel, predicted: np.ndarray, history: Panel) -> Columns:
    """`predicted` lines up with `actual.values`. `history` gives the scale of MASE and RMSSE."""
    y = actual.values
    errors = y - predicted
    naive = _naive_errors(history)
    mae, rmse = actual.mean(np.abs(errors)), _root_mean_square(actual, errors)

    def percentage(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        undefined = actual.reduce(np.logical_or, (bottom == 0) & ~np.isnan(top), False)
        return np.where(undefined, np.nan, 100 * actual.mean(_ratio(top, bottom)))

    with np.errstate(over="ignore"):
        mse = rmse**2
    return {
        "ME": actual.mean(errors),
        "MSE": mse,
        "RMSE": rmse,
        "MAE": mae,
        "MPE": percentage(errors, y),
        "MAPE": percentage(np.abs(errors), np.abs(y)),
        "sMAPE": percentage(2 * np.abs(errors), np.abs(y) + np.abs(predicted)),
        "WAPE": 100 * _ratio(mae, actual.mean(np.where(np.isnan(errors), np.nan, np.abs(y)))),
        "MASE": _ratio(mae, history.mean(np.abs(naive))),
        "RMSSE": _ratio(rmse, _root_mean_square(history, naive)),
        "ACF1": autocorrelations(actual, errors, 1)[:, 1],
    }


def forecast_accuracy(test: Panel, forecast: Distribution, history: Panel, level: float) -> Columns:
    """Each series of `test` starts at the forecast's first step."""
    cells = test.rows, test.positions
    lower, upper = (forecast.quantile(probability)[cells] for probability in limits.tails(level))
    return {
        **point_accuracy(test, forecast.mean[cells], history),
        **interval_accuracy(test, lower, upper, history, level),
        "CRPS": test.mean(_crps(test, forecast)),
    }


def _crps(test: Panel, forecast: Distribution) -> np.ndarray:
    """Twice the pinball loss, integrated over the probability."""
    if isinstance(forecast, Predicted):
        return forecast.crps(test)
    pinball = np.zeros_like(test.values)
    for probability in _CRPS_PROBABILITIES:
        miss = test.values - forecast.quantile(probability)[test.rows, test.positions]
        pinball += miss * (probability - (miss < 0))
    return 2 * pinball / len(_CRPS_PROBABILITIES)


def interval_accuracy(
    actual: Panel, lower: np.ndarray, upper: np.ndarray, history: Panel, level: float
) -> Columns:
    outside = np.maximum(lower - actual.values, 0) + np.maximum(actual.values - upper, 0)
    score = actual.mean(upper - lower + outside / limits.tails(level)[0])
    return {
        "coverage": actual.mean(np.where(np.isnan(outside), np.nan, outside == 0)),
        "MSIS": _ratio(score, history.mean(np.abs(_naive_errors(history)))),
    }


def residual_test(
    history: Panel, innovations: np.ndarray, lag: int | None, dof: np.ndarray
) -> Columns:
    """Ljung-Box. By default over 10 lags or two seasons, but no more than a fifth of the data."""
    if lag is None:
        usual = 10 if history.period == 1 else 2 * history.period
        lags = np.maximum(np.minimum(usual, history.counts // 5), dof + 3)
    else:
        lags = np.full(len(history), lag)
    statistic, p_value = portmanteau(history, innovations, lags, dof)
    return {"lag": lags, "dof": dof, "statistic": statistic, "p_value": p_value}


def _naive_errors(history: Panel) -> np.ndarray:
    return history.values - history.lagged(history.values, history.period)


def _root_mean_square(panel: Panel, points: np.ndarray) -> np.ndarray:
    largest = panel.reduce(np.fmax, np.abs(points), np.nan)
    unit = np.where(largest > 0, largest, 1.0)  # so that the squares neither overflow nor vanish
    return unit * np.sqrt(panel.mean((points / unit[panel.rows]) ** 2))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom == 0, np.nan, bottom)
