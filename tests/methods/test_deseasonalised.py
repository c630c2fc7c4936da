import numpy as np
import pytest
from classical_support import assert_matches_r, fit, forecast
from numpy.testing import assert_allclose

from etsjax import Deseasonalised, Mean, Regression
from etsjax._methods.base import takes_regressors

pytestmark = pytest.mark.filterwarnings("error")


def test_rs_seasonal_figure_is_taken_out_and_put_back_in_phase(reference, reference_series):
    for case in reference("classical")["decompose"]:
        y, m = reference_series(case["series"])["y"].to_numpy(), case["m"]
        fitted = fit(Deseasonalised(Mean(), kind=case["type"]), y, period=m)
        assert_matches_r([*fitted.details(0)["Seasonal figure"].values()], case["figure"])
        season, additive = np.resize(case["figure"], len(y) + 5), case["type"] == "additive"
        adjusted = y - season[:-5] if additive else y / season[:-5]
        upper = forecast(fit(Mean(), adjusted), 5).quantile(0.9)
        expected = upper + season[-5:] if additive else upper * season[-5:]
        assert_matches_r(forecast(fitted, 5).quantile(0.9), expected)


def test_a_line_and_a_season_are_continued_exactly_through_many_gaps():
    t = np.arange(36)
    truth = 5 + 0.5 * t + np.array([3, -1, 0, -2])[t % 4]
    y = np.where(t % 3 == 1, np.nan, truth)[:30]  # no window of the trend is complete
    fitted = fit(Deseasonalised(Regression()), y, period=4)
    assert_allclose(forecast(fitted, 6).mean[0], truth[30:])
    assert fitted.summary()["model"][0] == "Regression(trend) + season"


def test_series_without_a_seasonal_figure_say_why():
    series = [1] * 7, [1] * 7 + [0], [1, 2, np.nan, 3] * 4, [1, 2, 4, 3] * 2
    status = fit(Deseasonalised(Mean(), kind="multiplicative"), *series, period=4).status
    assert "needs two cycles of 4" in status[0]
    assert "has the value 0" in status[1]
    assert "too many gaps" in status[2]
    assert status[3] == "ok"


@pytest.mark.parametrize("method", [Deseasonalised(Mean()), Regression()])
def test_a_period_far_beyond_the_data_is_refused_before_allocating(method):
    with pytest.raises(ValueError, match="past the limit"):
        fit(method, *[[1, 2]] * 10_000, period=100_000)


def test_arguments_are_checked():
    with pytest.raises(ValueError, match="period of 2 or more"):
        fit(Deseasonalised(Mean()), [1, 2, 3])
    with pytest.raises(ValueError, match="kind must be"):
        Deseasonalised(Mean(), kind="mult")
    with pytest.raises(ValueError, match="needs a method"):
        Deseasonalised(Mean)
    assert takes_regressors(Deseasonalised(Regression()))
    assert not takes_regressors(Deseasonalised(Mean()))
