import numpy as np
import pytest
from classical_support import assert_intervals_match_r, fit, forecast, panel_of, paths
from numpy.testing import assert_allclose, assert_array_equal

from etsjax import Drift, Naive, SeasonalNaive

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan


def test_the_baselines_match_r(reference, reference_series):
    methods = {"naive": Naive(), "snaive": SeasonalNaive(), "drift": Drift()}
    cases = [case for case in reference("classical")["benchmarks"] if case["method"] != "mean"]
    assert len(cases) == 6
    for case in cases:
        fitted = fit(
            methods[case["method"]], reference_series(case["series"])["y"], period=case["m"]
        )
        assert_intervals_match_r(forecast(fitted, case["h"]), case)


def test_the_last_value_is_repeated_to_the_last_bit():
    y = np.random.default_rng(0).lognormal(3, 4, (50, 9))
    assert_array_equal(forecast(fit(Naive(), *y), 2).mean, y[:, [8, 8]])
    assert_array_equal(forecast(fit(SeasonalNaive(), *y, period=4), 5).mean, y[:, [5, 6, 7, 8, 5]])


def test_naive_counts_the_steps_across_gaps():
    y = [NAN, 1, 3, NAN, NAN, NAN, 9, NAN]
    fitted = fit(Naive(), y)
    distribution, trace = forecast(fitted, 2), fitted.trace(panel_of(y))
    assert distribution.mean.tolist() == [[9, 9]]
    assert_allclose(distribution.scale**2, (2**2 + 6**2 / 4) / 2 * np.array([[2, 3]]))
    assert_array_equal(trace.fitted, [NAN, NAN, 1, 3, 3, 3, 3, 9])
    assert_array_equal(trace.innovations, [NAN, NAN, 2, NAN, NAN, NAN, 3, NAN])


def test_drift_measures_its_slope_over_the_steps_and_not_the_values():
    y = [NAN, 1, 4, NAN, NAN, 7, 11, NAN]
    fitted = fit(Drift(), y)
    variance, h = (1**2 + 3**2 / 3 + 2**2) / 2, np.array([[2, 3]])
    assert_allclose(forecast(fitted, 2).mean, 11 + 2 * h)
    assert_allclose(forecast(fitted, 2).scale ** 2, variance * (h + h**2 / 5))
    assert_allclose(fitted.details(0)["Coefficients"]["slope"], (2, np.sqrt(variance / 5)))
    assert_allclose(fitted.trace(panel_of(y)).fitted, [NAN, NAN, 3, 6, 8, 10, 9, 13])


def latest_of_season(y, step, period):
    """The last value before `step` in its season and how many cycles back it is, by the book."""
    for back in range(1, step // period + 1):
        if step - back * period < len(y) and not np.isnan(y[step - back * period]):
            return y[step - back * period], back
    return NAN, NAN


@pytest.mark.parametrize("period", [1, 4])
def test_seasonal_naive_follows_its_definition_through_gaps_and_updates(period):
    rng = np.random.default_rng(1)
    series = [np.where(rng.random(n) < 0.35, NAN, rng.normal(size=n)) for n in range(30, 50)]
    fitted = fit(SeasonalNaive(), *(y[:25] for y in series), period=period)
    fitted = fitted.advance(panel_of(*(y[25:27] for y in series), period=period))
    fitted = fitted.advance(panel_of(*(y[27:] for y in series), period=period))
    history = panel_of(*series, period=period)
    distribution, trace = forecast(fitted, 9), fitted.trace(history)
    assert fitted.ok.all()
    for row, y in enumerate(series):
        values, cycles = np.transpose([latest_of_season(y, t, period) for t in range(len(y) + 9)])
        errors = (y - values[:-9]) / np.sqrt(cycles[:-9])
        assert_allclose(distribution.mean[row], values[-9:])
        assert_allclose(distribution.scale[row] ** 2, np.nanmean(errors[:25] ** 2) * cycles[-9:])
        assert_allclose(trace.fitted[history.rows == row], values[:-9])
        assert_allclose(trace.innovations[history.rows == row], errors)


def test_paths_share_the_steps_that_a_season_took_unseen():
    fitted = fit(SeasonalNaive(), [1, 5, 2, 7, NAN, 6], period=2)
    expected = [[2, 0, 2, 0], [0, 1, 0, 1], [2, 0, 3, 0], [0, 1, 0, 2]]
    assert_allclose(np.cov(paths(fitted, 4)[:, 0].T) / 2, expected, atol=0.03)


def test_paths_share_the_error_of_the_slope():
    fitted, h = fit(Drift(), [0, 2, 2]), np.arange(1, 4)
    expected = 2 * (np.minimum.outer(h, h) + np.outer(h, h) / 2)
    assert_allclose(np.cov(paths(fitted, 3)[:, 0].T), expected, rtol=0.02)


@pytest.mark.parametrize(
    ("method", "y", "mean"),
    [(Naive(), [5], [5, 5]), (Drift(), [5, 7], [9, 11]), (SeasonalNaive(), [1, 2, 3, 4], [1, 2])],
)
def test_the_shortest_series_has_a_forecast_and_no_interval(method, y, mean):
    fitted = fit(method, y, period=4)
    assert forecast(fitted, 2).mean.tolist() == [mean]
    assert np.isnan(forecast(fitted, 2).quantile(0.9)).all()
    assert np.isnan(paths(fitted, 2, n=3)).all()


def test_too_little_data_is_named():
    assert fit(Drift(), [NAN, 5]).status[0] == "has 1 observation, but a drift needs 2"
    short, holed = fit(SeasonalNaive(), [1, 2, 3], [1, NAN, 3, 4] * 3, period=4).status
    assert short == "has 3 observations, too few for 4 seasons"
    assert "no observation in season 2 of 4" in holed


@pytest.mark.parametrize("method", [Naive(), Drift(), SeasonalNaive()])
def test_zeros_are_ordinary_values(method):
    distribution = forecast(fit(method, [0] * 9, [0, 3, 0, -2, 0, 1, 0, 0, 0], period=4), 1)
    assert distribution.mean[:, 0].tolist() == [0, 1 if isinstance(method, SeasonalNaive) else 0]
    assert distribution.scale[0] == 0 < distribution.scale[1]
