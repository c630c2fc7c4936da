import numpy as np
import pytest
from classical_support import assert_matches_r, fit, forecast, panel_of, paths, short_of_the_pole
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from etsjax import Mean, MovingAverage, Regression
from etsjax._methods.base import takes_regressors
from etsjax._methods.transformed import Transformed

pytestmark = pytest.mark.filterwarnings("error")

SKEWED = np.exp(np.random.default_rng(0).normal(3, 0.2, 400))


def test_guerreros_lambda_matches_r_in_any_units(reference, reference_series):
    for case in reference("classical")["boxcox_guerrero"]:
        y = reference_series(case["series"])["y"]
        fitted = fit(Transformed(Mean(), "boxcox"), y, y * 1e-150, y * 3e12, period=case["m"])
        power = fitted.summary()["lambda"]
        assert_allclose(power, case["lambda"], atol=1e-4)  # as far as R's search goes
        m = max(case["m"], 2)
        cycles = y.to_numpy()[len(y) % m :].reshape(-1, m)
        ratios = cycles.std(axis=1, ddof=1) / cycles.mean(axis=1) ** (1 - power[0])
        assert ratios.std(ddof=1) / ratios.mean() <= case["criterion"] + 1e-12
        assert_allclose(power, power[0], atol=1e-9)
        assert fitted.details(0)["Box-Cox transformation of y / unit"]["lambda"] == power[0]


def test_the_transformation_is_rs_apart_from_its_unit(reference, reference_series):
    for case in reference("classical")["boxcox_guerrero"]:
        y, power = reference_series(case["series"])["y"], case["lambda"]
        fitted = fit(Transformed(Mean(), power), y)
        z, unit = fitted.components(panel_of(y))["transformed"][:5], fitted.unit
        assert_matches_r(z * unit**power + special.boxcox(unit, power), case["transformed_head"])


def test_lambda_is_one_without_evidence_and_positive_with_zeros():
    growing = np.r_[0, 1.5 ** np.arange(20) ** 1.2]
    series = [5.0], [1, 2, 4, 9], [0.1] * 20, [1, 3] * 10, [0] * 20, growing
    fitted = fit(Transformed(Mean(), "boxcox"), *series)
    assert_allclose(fitted.summary()["lambda"], [1, 1, 1, 1, 1, 0.1])
    assert np.isfinite(forecast(fitted, 1).mean).all()


@pytest.mark.parametrize("power", [-1, -0.3, 0, 1e-12, 0.5, 1, 2])
def test_quantiles_transform_back_exactly_and_the_mean_is_that_of_the_paths(power):
    fitted = fit(Transformed(Regression(), power), SKEWED)
    inner = forecast(fit(Regression(), special.boxcox(SKEWED, power)), 2)
    for probability in (0.05, 0.5, 0.975):
        expected = special.inv_boxcox(inner.quantile(probability), power)
        assert_allclose(forecast(fitted, 2).quantile(probability), expected, rtol=1e-10)
    sample = short_of_the_pole(paths(fitted, 2), power)
    assert_allclose(forecast(fitted, 2).mean, sample.mean(axis=0), rtol=0.003)


def test_the_mean_after_a_log_is_lognormal():
    logs = 5 * np.log(SKEWED)
    mean = forecast(fit(Transformed(Mean(), "log"), np.exp(logs)), 1).mean
    assert_allclose(mean, np.exp(logs.mean() + logs.var(ddof=1) / 2), rtol=0.005)


@pytest.mark.parametrize("power", [-2, -1, -0.01, 0, 0.5, 2])
@pytest.mark.parametrize("method", [Regression(), MovingAverage(2)])
def test_nothing_is_infinite_where_the_domain_ends(method, power):
    series = [1, 30, 200], [200, 30, 1], 1e200 * np.array([1, 50, 2, 900]), [1e-200, 1e-190, 1e-195]
    fitted = fit(Transformed(method, power), *series)
    distribution = forecast(fitted, 500)
    quantiles = [distribution.quantile(probability) for probability in (1e-6, 0.5, 1 - 1e-6)]
    for values in (distribution.mean, *quantiles, paths(fitted, 500, n=20)):
        assert np.isfinite(values).all()
        assert (values >= 0).all()
    assert (np.diff(quantiles, axis=0) >= 0).all()


def test_the_pole_of_a_negative_lambda_does_not_take_over_the_mean():
    distribution = forecast(fit(Transformed(Mean(), -1), SKEWED**3), 1)
    assert distribution.quantile(0.975) == 10 * (SKEWED**3).max()
    assert 1 < distribution.mean / distribution.quantile(0.5) < 2


def test_values_outside_the_domain_fail_their_series_alone():
    series = [1, 2, 3], [1, 0, 3], [1, -2, 3]
    log = fit(Transformed(Mean(), "log"), *series)
    assert log.status[1] == "has the value 0, but a log transformation needs values above zero"
    assert np.isnan(forecast(log, 1).mean[:, 0]).tolist() == [False, True, True]
    for transform in (0.5, "boxcox"):
        status = fit(Transformed(Mean(), transform), *series).status
        assert status[:2].tolist() == ["ok", "ok"]
        assert "has the value -2" in status[2]
    # A series that has already failed keeps its cause.
    assert log.advance(panel_of([4], [-1], [])).status.tolist() == log.status.tolist()
    assert log.advance(panel_of([4, 0], [1], [])).status[0] == log.status[1]


def test_nonnegative_cuts_means_quantiles_and_paths_off_at_zero():
    falling = 10 - 0.3 * np.arange(30) + np.random.default_rng(1).normal(size=30)
    fitted = fit(Transformed(Regression(), nonnegative=True), falling, falling + 1e4)
    plain = forecast(fit(Regression(), falling, falling + 1e4), 30)
    distribution, sample = forecast(fitted, 30), paths(fitted, 30, n=40_000)
    assert plain.mean.min() < -5
    assert sample.min() == 0
    assert_allclose(distribution.quantile(0.8), np.quantile(sample, 0.8, axis=0), atol=0.04)
    assert_array_equal(distribution.mean, np.maximum(plain.mean, 0))
    assert_array_equal(distribution.quantile(0.2), np.maximum(plain.quantile(0.2), 0))


def test_the_wrapped_method_shows_through():
    assert Transformed(Regression(), "log").name == "Regression"
    assert takes_regressors(Transformed(Regression(), "log"))
    assert not takes_regressors(Transformed(Mean(), "log"))
    price = np.random.default_rng(2).random(30)
    fitted = fit(Transformed(Regression(), "log"), 9 * np.exp(-2 * price), price=[price])
    assert fitted.details(0)["Regressors"]["price"][0] == pytest.approx(-2)


@pytest.mark.parametrize("transform", ["sqrt", True, np.nan, np.inf, 50, [0.5]])
def test_unknown_transforms_are_refused(transform):
    with pytest.raises(ValueError, match="transform must be"):
        Transformed(Mean(), transform)
