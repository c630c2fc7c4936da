"""What every classical method must do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from classical_support import fit, forecast, panel_of, paths, short_of_the_pole
from numpy.testing import assert_allclose, assert_array_equal

from etsjax import (
    Deseasonalised,
    Drift,
    HoltWinters,
    Mean,
    MovingAverage,
    Naive,
    Regression,
    SeasonalNaive,
)
from etsjax._methods.transformed import Transformed

METHODS = {
    "mean": Mean(),
    "average": MovingAverage(3, weights=[1, 2, 3]),
    "regression": Regression(),
    "naive": Naive(),
    "seasonal naive": SeasonalNaive(),
    "drift": Drift(),
    "simple": HoltWinters(trend=False, season=False, alpha=0.4, start=3),
    "damped": HoltWinters(trend="damped", season=False),
    "triple": HoltWinters(),
    "triple multiplicative": HoltWinters(season="multiplicative"),
    "adjusted drift": Deseasonalised(Drift(), kind="multiplicative"),
    "log triple": Transformed(HoltWinters(), "log"),
    "additive": Deseasonalised(MovingAverage(3)),
    "multiplicative": Deseasonalised(Regression(), kind="multiplicative"),
    "log": Transformed(Regression(), "log"),
    "boxcox": Transformed(Deseasonalised(MovingAverage(2)), "boxcox"),
    "nonnegative": Transformed(Mean(), nonnegative=True),
}
ESTIMATED = {"damped": 3, "triple": 3, "triple multiplicative": 3, "log triple": 3}
pytestmark = [
    pytest.mark.parametrize("method", METHODS.values(), ids=METHODS),
    pytest.mark.filterwarnings("error"),
]


def seasonal(n=30, seed=0):
    t = np.arange(n)
    y = (20 + t) * np.array([1.3, 0.8, 1.0, 0.9])[t % 4]
    y *= np.exp(np.random.default_rng(seed).normal(0, 0.1, n))
    y[[0, 9, 22, n - 1]] = np.nan
    return y


def bands(fitted, steps=6):
    distribution = forecast(fitted, steps)
    return np.array([distribution.quantile(0.05), distribution.mean, distribution.quantile(0.9)])


def test_a_series_does_not_depend_on_its_neighbours_or_the_horizon(method):
    together = fit(method, seasonal(60, 1), [], seasonal(), seasonal(25, 2) * 1e9, period=4)
    alone = fit(method, seasonal(), period=4)
    assert np.isfinite(bands(alone)).all()
    assert_allclose(bands(together, 9)[:, 2, :6], bands(alone)[:, 0], rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-200, 7.0, 1e200])
def test_results_follow_the_units(method, unit):
    plain, scaled = (fit(method, seasonal() * factor, period=4) for factor in (1, unit))
    assert_allclose(bands(scaled) / unit, bands(plain), rtol=1e-9)
    assert_allclose(paths(scaled, 3, n=5) / unit, paths(plain, 3, n=5), rtol=1e-6)
    assert scaled.summary()["model"] == plain.summary()["model"]


def test_a_series_that_fails_has_a_cause_and_nan_everywhere(method, request):
    series = seasonal(), [], [np.nan] * 12
    panel, fitted = panel_of(*series, period=4), fit(method, *series, period=4)
    assert fitted.status[0] == "ok"
    assert all(cause.startswith("has ") for cause in fitted.status[1:])
    fitted = fitted.advance(panel_of([40], [1, 2, 3], [4, 5, 6], period=4))
    assert np.isnan(bands(fitted)[:, 1:]).all()
    assert np.isnan(paths(fitted, 2, n=3)[:, 1:]).all()
    for column in (fitted.trace(panel).fitted, *fitted.components(panel).values()):
        assert np.isnan(column[30:]).all()
        assert np.isfinite(column[:30]).any()
    for name, column in fitted.summary().items():
        assert name == "model" or (~column if name == "converged" else np.isnan(column))[1:].all()
    assert fitted.candidates()["row"].tolist() == [0]
    assert fitted.candidates()["weight"].tolist() == [1]
    estimated = ESTIMATED.get(request.node.callspec.id, 0)
    assert np.broadcast_to(fitted.trace(panel).dof, 3).tolist() == [estimated, 0, 0]
    assert all(fitted.details(0).values())
    assert_array_equal(bands(fitted.best()), bands(fitted))


def test_a_panel_in_which_every_series_fails_still_answers(method):
    fitted = fit(method, [], period=4)
    assert np.isnan(bands(fitted)).all()
    assert fitted.trace(panel_of([], period=4)).fitted.shape == (0,)


def test_a_constant_is_forecast_with_no_spread(method):
    fitted = fit(method, [0.3] * 30, period=4)
    assert_allclose(bands(fitted), 0.3)
    assert_allclose(paths(fitted, 3, n=4), 0.3)


def test_advancing_agrees_with_the_trace_and_with_advancing_in_parts(method):
    y, other = seasonal(), seasonal(seed=3)
    fitted = fit(method, y[:21], other, period=4)
    once = fitted.advance(panel_of(y[21:], [], period=4))
    parts = fitted.advance(panel_of(y[21:29], [], period=4)).advance(panel_of(y[29:], [], period=4))
    assert_allclose(bands(parts), bands(once))
    assert_array_equal(bands(once)[:, 1], bands(fitted)[:, 1])
    following = fitted.trace(panel_of([*y, 50], other, period=4)).fitted[30]
    distribution = forecast(once, 1)
    centre = distribution.mean if isinstance(method, HoltWinters) else distribution.quantile(0.5)
    assert_allclose(centre[0], following)


def test_missing_rows_at_the_end_are_steps_of_the_horizon(method):
    fitted = fit(method, seasonal(), period=4)
    later = fitted.advance(panel_of([np.nan] * 3, period=4))
    assert_allclose(bands(later, 4), bands(fitted, 7)[..., 3:])


def test_paths_agree_with_the_forecast(method):
    fitted = fit(method, seasonal(), period=4)
    distribution, sample = forecast(fitted, 6), paths(fitted, 6)
    for probability in (0.025, 0.3, 0.9):
        below = np.mean(sample <= distribution.quantile(probability), axis=0)
        assert_allclose(below, probability, atol=0.005)
    sample = short_of_the_pole(sample, fitted.summary().get("lambda", [1])[0])
    assert_allclose(sample.mean(axis=0), distribution.mean, rtol=0.01)


def test_threads_get_the_same_result(method):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: bands(fit(method, seasonal(), period=4)), range(8)))
    assert_array_equal(results, [bands(fit(method, seasonal(), period=4))] * 8)
