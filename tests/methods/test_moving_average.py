import numpy as np
import pytest
from classical_support import assert_matches_r, fit, forecast, panel_of, paths
from numpy.testing import assert_allclose

from etsjax import Mean, MovingAverage

pytestmark = pytest.mark.filterwarnings("error")


def test_forecasts_and_errors_match_r(reference, reference_series):
    for case in reference("classical")["ma_forecast"]:
        y = reference_series(case["series"])["y"].to_numpy()
        fitted = fit(MovingAverage(case["k"]), y)
        trace = fitted.trace(panel_of(y))
        assert_matches_r(trace.fitted, case["fitted"])
        assert_matches_r(forecast(fitted, 3).mean[0], [case["forecast"]] * 3)
        assert_matches_r(fitted.summary()["sigma2"], [case["mse"]])
        assert_matches_r(np.nanmean(np.abs(trace.innovations)), case["mad"])
        assert_matches_r(np.nanmean(np.abs(100 * trace.innovations / y)), case["mape"])


def test_weights_run_from_oldest_to_newest_and_gaps_are_passed_over():
    nan = np.nan
    series = [9, 9, 9], [nan, nan, 4, nan, 8, nan, 12, nan]
    fitted = fit(MovingAverage(2, weights=[1, 3]), *series)
    assert_allclose(forecast(fitted, 1).mean, [[9], [11]])
    assert_allclose(fitted.trace(panel_of(*series)).fitted[3:], [nan] * 5 + [7, 7, 11])


def test_a_window_longer_than_the_series_is_refused():
    assert fit(MovingAverage(4), [1, np.nan, 2, 3]).status[0] == (
        "has 3 observations, too few for a window of 4"
    )
    assert np.isnan(forecast(fit(MovingAverage(1_000_000), *[[1, 2]] * 10_000), 1).mean).all()


def test_a_window_as_long_as_the_series_is_its_mean():
    average, mean = (forecast(fit(method, [1, 5, 2]), 2) for method in (MovingAverage(3), Mean()))
    assert_allclose(average.quantile(0.9), mean.quantile(0.9))


def simulated(kind):
    noise, steps = np.random.default_rng(0).normal(size=(2, 1000, 76))
    return {
        "noise": noise,
        "walk": steps.cumsum(axis=1),
        "noisy walk": noise + 0.4 * steps.cumsum(axis=1),
        "drift": 0.1 * np.arange(76) + noise + 0.2 * steps.cumsum(axis=1),
    }[kind]


@pytest.mark.parametrize("k", [1, 6])
@pytest.mark.parametrize("kind", ["noise", "walk", "noisy walk", "drift"])
def test_intervals_cover_near_and_far(kind, k):
    y = simulated(kind)
    distribution = forecast(fit(MovingAverage(k), *y[:, :64]), 12)
    inside = (distribution.quantile(0.025) < y[:, 64:]) & (y[:, 64:] < distribution.quantile(0.975))
    assert_allclose([inside[:, :2].mean(), inside[:, -2:].mean()], 0.95, atol=0.035)


@pytest.mark.parametrize("kind", ["noise", "walk", "noisy walk"])
def test_paths_cover_the_total(kind):
    y = simulated(kind)
    totals = paths(fit(MovingAverage(6), *y[:, :64]), 12, n=200).sum(axis=-1)
    rank = np.mean(totals < y[:, 64:].sum(axis=1), axis=0)
    assert np.mean(np.abs(rank - 0.5) < 0.4) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize(
    ("k", "weights", "message"),
    [
        (0, None, "whole number"),
        (2.5, None, "whole number"),
        (True, None, "whole number"),
        (10**12, None, "whole number"),
        (3, [1, 2], "k = 3 numbers"),
        (2, ["a", "b"], "k = 2 numbers"),
        (2, [0, 0], "positive sum"),
        (2, [1, np.nan], "finite"),
        (2, [-1, 2], "negative"),
    ],
)
def test_bad_windows_are_refused(k, weights, message):
    with pytest.raises(ValueError, match=message):
        MovingAverage(k, weights=weights)
