import numpy as np
import pandas as pd
import pytest
from sktime.forecasting.naive import NaiveForecaster
from sktime.split import ExpandingWindowSplitter
from sktime.utils.estimator_checks import check_estimator
from support import seasonal_series

import etsjax
from etsjax.sktime import Forecaster

INDEX = pd.MultiIndex.from_product(
    [["b", "a"], pd.period_range("2020-01", periods=60, freq="M")], names=["unique_id", "ds"]
)
Y = pd.DataFrame(
    {"y": np.concatenate([seasonal_series(seed, 60) for seed in (0, 1)])}, INDEX
).sort_index()
X = pd.DataFrame({"price": np.random.default_rng(0).normal(size=120)}, Y.index)
TIMES = Y.index.get_level_values(-1)


def test_a_panel_with_regressors_is_fitted_and_updated_as_a_table_is():
    first, second, table = TIMES < "2024-01", (TIMES >= "2024-01") & (TIMES < "2024-07"), Y.join(X)
    ours = Forecaster("ANN").fit(Y[first], X[first]).update(Y[second], X[second])
    theirs = (
        etsjax.fit(table[first], "ANN", regressors="price")
        .update(table[second])
        .forecast(3, future=table)
    )
    later = X[TIMES.isin(TIMES[[54, 56]])]
    np.testing.assert_allclose(ours.predict([1, 3], later)["y"], theirs.mean[:, ::2].ravel())
    found = ours.predict_quantiles([1, 3], later, alpha=[0.9])
    assert found.index.equals(later.index)
    np.testing.assert_allclose(found.iloc[:, 0], theirs.quantile(0.9)[:, ::2].ravel())


def both(y):
    return Forecaster(etsjax.Naive()).fit(y), NaiveForecaster().fit(y)


@pytest.mark.parametrize("update_params", [True, False])
@pytest.mark.parametrize("y", [Y, Y.loc["a", "y"]], ids=["panel", "series"])
def test_earlier_rows_are_not_forecast_from_later_ones(y, update_params):
    rows = y[y.index.get_level_values(-1) >= "2024-05"]
    # Further ahead, sktime's own forecaster reads the later rows.
    splits = ExpandingWindowSplitter(fh=[1], initial_window=3)
    ours, theirs = (
        each.update_predict(rows, splits, update_params=update_params) for each in both(y)
    )
    np.testing.assert_allclose(ours, theirs)
    assert ours.index.equals(theirs.index)
    assert ours.to_numpy().ravel()[0] == Y.loc[("a", "2024-07"), "y"]


@pytest.mark.parametrize("update_params", [True, False])
def test_a_revised_row_is_taken(update_params):
    revised = Y[TIMES == "2024-12"] + 7
    ours, theirs = (
        each.update(revised, update_params=update_params).predict([1, 2]) for each in both(Y)
    )
    pd.testing.assert_frame_equal(ours, theirs)
    np.testing.assert_allclose(ours[::2], revised)


@pytest.mark.parametrize("update_params", [True, False])
def test_series_may_be_updated_one_at_a_time(update_params):
    ours = Forecaster(etsjax.Naive()).fit(Y[TIMES < "2024-12"])
    last, before = Y[TIMES == "2024-12"], Y[TIMES == "2024-11"]
    ours.update(last[:1], update_params=update_params)
    np.testing.assert_allclose(ours.predict([1]), pd.concat([last[:1], before[1:]]))
    ours.update(last[1:], update_params=update_params)
    pd.testing.assert_frame_equal(ours.predict([1]), NaiveForecaster().fit(Y).predict([1]))


def test_a_series_that_ends_early_is_forecast_from_the_cutoff():
    y = Y.drop(Y.index[57:60])
    drift = etsjax.fit(y, etsjax.Drift()).forecast(5).mean
    found = Forecaster(etsjax.Drift()).fit(y).predict([1, 2])
    np.testing.assert_allclose(found["y"], [*drift[0, 3:], *drift[1, :2]])


def test_a_series_does_not_borrow_the_future_regressors_of_the_next():
    past = TIMES < "2024-10"
    ours = Forecaster(etsjax.Regression()).fit(Y[past], X[past])
    with pytest.raises(ValueError, match="'a': the future value of 'price' at 2024-12 is missing"):
        ours.predict([1, 2, 3], X[~past].drop(Y.index[59]))


@pytest.mark.slow
@pytest.mark.parametrize("column", ["shop", "unique_id"])
def test_holidays_go_to_their_own_ids(column):
    days = pd.date_range("2024-01-01", periods=30)
    y = pd.DataFrame({"y": 1.0}, pd.MultiIndex.from_product([[1, 2], days], names=["shop", "day"]))
    holidays = pd.DataFrame({column: [1], "ds": days[9], "name": "fair"})
    ours = Forecaster(options={"holidays": holidays}).fit(y)
    assert ours.fit_._dataset.holidays.series.tolist() == [0]


def test_a_hierarchy_goes_by_the_names_of_the_levels():
    y = pd.concat({"north": Y, "south": 2 * Y}, names=["region"])
    found = Forecaster(etsjax.Naive(), options={"hierarchy": "region * unique_id"}).fit(y)
    pd.testing.assert_frame_equal(found.predict([1]), NaiveForecaster().fit(y).predict([1]))


@pytest.mark.slow
def test_it_passes_sktimes_checks():
    results = check_estimator(Forecaster, verbose=False)
    assert len(results) > 100
    assert {name: result for name, result in results.items() if result != "PASSED"} == {}
