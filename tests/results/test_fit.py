import numpy as np
import pandas as pd
import pytest
from scipy import stats
from table_support import Walk, in_library, long, months

import etsjax

TABLE = long(a=months(8), b=months(6))


def test_fitted_and_components_have_a_row_for_every_date():
    fit = etsjax.fit(long(a=months(4)).drop(2), Walk())
    fitted, components = fit.fitted(), fit.components()
    assert list(fitted.columns) == ["unique_id", "ds", "y", "fitted", "residual", "innovation"]
    assert fitted["ds"].tolist() == components["ds"].tolist() == months(4).tolist()
    np.testing.assert_array_equal(fitted["residual"], [np.nan, 1, np.nan, 2])
    assert components["level"].tolist() == [1, 2, 2, 4]


def test_the_report():
    with pytest.warns(etsjax.FitWarning):
        fit = etsjax.fit(long(**dict.fromkeys("abcdefghijkl", months(6))).replace(101, -1), Walk())
    assert repr(fit.report("a")).splitlines() == [
        "Series: a",
        "Data:   6 steps from 2020-01-01 to 2020-06-01, period 12",
        "Model:  Walk",
        "",
        "State",
        "  level             6",
        "  drift             0  (standard error 0.25)",
    ]
    assert "Not fitted: has a negative value" in fit.report()
    assert "And 2 more series" in fit.report()
    assert fit.report(["l", "k"]).count("Series:") == 2
    assert "12 series, period 12 (1 failed)" in repr(fit)
    with pytest.raises(ValueError, match="no series 'z'"):
        fit.report("z")


def test_previews_are_short_and_keep_users_text_as_text():
    table = long(**{f"<script>{i}": months(6) for i in range(50)})
    fit = etsjax.fit(table, {"<b>": Walk()})
    for result in (fit, fit.forecast(3)):
        assert len(repr(result).splitlines()) == 15
        html = result._repr_html_()
        assert "&lt;script&gt;0" in html
        assert "&lt;b&gt;" in html
        assert "<script>" not in html
        assert "<b>" not in html


def test_accuracy_in_the_data():
    row = etsjax.fit([2, 4, 3, 7, 5], Walk(), period=2).accuracy().iloc[0]
    errors, y, naive = np.array([2, -1, 4, -2]), np.array([4, 3, 7, 5]), np.array([1, 3, 2])
    centred = errors - 0.75
    expected = {
        "ME": 0.75,
        "MSE": 6.25,
        "RMSE": 2.5,
        "MAE": 2.25,
        "MPE": np.mean(100 * errors / y),
        "MAPE": np.mean(100 * abs(errors) / y),
        "sMAPE": np.mean(200 * abs(errors) / (2 * y - errors)),
        "WAPE": 100 * 9 / 19,
        "MASE": 2.25 / 2,
        "RMSSE": 2.5 / np.sqrt(np.mean(naive**2)),
        "ACF1": centred[1:] @ centred[:-1] / (centred @ centred),
    }
    assert row.drop("unique_id").to_dict() == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_undefined_measures_are_nan_and_scale_is_no_obstacle():
    series = np.array([1.0, 3, 2, 5])
    data = [[1, 0, 2, 3], [4, 4, 4, 4], [1], series, series * 1e-200, series * 1e200]
    accuracy = etsjax.fit(data, Walk()).accuracy()
    assert accuracy["MAPE"].isna().tolist()[:3] == [True, False, True]
    np.testing.assert_allclose(accuracy["WAPE"], [80, 0, np.nan, 60, 60, 60])
    assert accuracy["MASE"].isna().tolist()[:3] == [False, True, True]
    np.testing.assert_allclose(accuracy["RMSSE"][3:], 1)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_test_rows_are_matched_by_id_and_date(library):
    fit = etsjax.fit(in_library(library, TABLE), Walk(), period=1)
    test = pd.DataFrame({"unique_id": "b", "ds": months(10)[[9, 2, 6]], "y": [111.0, 0, 107]})
    accuracy = fit.accuracy(in_library(library, test), level=80)
    assert np.isnan(accuracy["MAE"][0])
    errors, scales, z = np.array([1, 5]), np.array([1, 2]), stats.norm.ppf(0.9)
    score = errors / scales
    crps = score * (2 * stats.norm.cdf(score) - 1) + 2 * stats.norm.pdf(score) - np.pi**-0.5
    assert (accuracy["MAE"][1], accuracy["MASE"][1], accuracy["coverage"][1]) == (3, 3, 0.5)
    assert accuracy["MSIS"][1] == pytest.approx((2 * z + 4 * z + 10 * (5 - 2 * z)) / 2)
    assert accuracy["CRPS"][1] == pytest.approx(np.mean(scales * crps), rel=1e-3)


def test_test_data_that_cannot_be_matched():
    fit = etsjax.fit(TABLE, Walk())
    for test, message in [
        (TABLE, "no rows after"),
        (long(c=months(20)), "series 'c' is unknown"),
        (np.ones((2, 3)), "has dates"),
        (long(a=range(20)), "integer times"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.accuracy(test)
    assert etsjax.fit([1, 2], Walk()).accuracy([4, 6])["ME"][0] == 3


def test_ljung_box():
    y = 100 + np.random.default_rng(0).normal(size=61).cumsum()
    fit, centred = etsjax.fit(y, Walk()), np.diff(y) - np.diff(y).mean()
    terms = [
        (centred[k:] @ centred[:-k] / (centred @ centred)) ** 2 / (60 - k) for k in range(1, 11)
    ]
    statistic = 60 * 62 * sum(terms)
    expected = [10, 1, statistic, stats.chi2.sf(statistic, 9)]
    assert fit.diagnostics().iloc[0].tolist()[1:] == pytest.approx(expected)
    chosen = fit.diagnostics(lag=4, dof=0)["p_value"][0]
    assert chosen == pytest.approx(stats.chi2.sf(60 * 62 * sum(terms[:4]), 4))
    assert etsjax.fit(y, Walk(), period=4).diagnostics()["lag"][0] == 8


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_update_handles_gaps_and_series_with_no_new_rows(library):
    whole = long(a=months(12), b=months(6), c=months(9)).drop([8, 9])
    parts = [whole[whole["ds"].dt.month.between(*span)] for span in [(1, 6), (7, 8), (9, 12)]]
    first = etsjax.fit(in_library(library, parts[0]), Walk())
    updated = first.update(parts[1][::-1]).update(in_library(library, parts[2]))
    expected = etsjax.fit(in_library(library, whole), Walk())
    assert updated.forecast(2).to_frame(80).equals(expected.forecast(2).to_frame(80))
    assert updated.fitted().equals(expected.fitted())
    assert updated.summary()["fitted_to"].to_list() == [6, 6, 6]
    assert first.update(in_library(library, whole[:0])).forecast(1).mean[0] == 6


def test_a_named_series_updates_its_own_row_of_a_panel():
    new = pd.Series([7.0], months(1, "2020-03"), name="b")
    fit = etsjax.fit(long(a=months(2), b=months(2)), Walk())
    assert fit.update(new).forecast(1).mean.tolist() == [[2], [7]]
    assert etsjax.fit(long(a=months(2)), Walk()).update(new).forecast(1).mean.tolist() == [[2], [7]]


def test_update_does_not_touch_the_history(monkeypatch):
    fit = etsjax.fit([[1, 2], [3]], Walk())
    monkeypatch.setattr("etsjax._tables.dataset.join", None)
    out = fit.update([[5], []]).update([[], [6, 7]]).forecast(1).to_frame()
    assert (out["ds"].tolist(), out["Walk"].tolist()) == ([3, 3], [5, 7])


def test_update_takes_other_resolutions_and_zones_and_settles_the_day_of_the_month():
    hours = pd.date_range("2021-01-01", periods=9, freq="h", tz="Asia/Tokyo", unit="ns")
    fit = etsjax.fit(long(a=hours[:6]), Walk())
    fit = fit.update(long(a=hours[6:8].tz_convert("UTC").as_unit("s")))
    assert fit.forecast(1).to_frame()["ds"][0] == hours[8]
    fit = etsjax.fit(long(a=["2021-04-30"]), Walk(), freq="month").update(long(a=["2021-05-30"]))
    assert fit.forecast(2).to_frame()["ds"][1] == pd.Timestamp("2021-07-30")


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (long(b=months(2, "2020-06")), "series 'b'.*2020-06-01 is not after the last one"),
        (long(b=pd.to_datetime(["2020-07-01 12:00"])), "series 'b': 2020-07-01 12:00:00 is off"),
        (long(b=months(1, "2021")).assign(y=-1), "series 'b': has a negative value"),
        (long(b=months(1, "2021")).assign(y=np.inf), "series 'b'.*infinite"),
        (long(b=months(1, "2021").tz_localize("UTC")), "time zone"),
        (pd.Series([1.0], months(1, "2021")), "2 series"),
    ],
)
def test_update_refuses_by_name(new, message):
    with pytest.raises(ValueError, match=message):
        etsjax.fit(TABLE, Walk()).update(new)


def test_update_refuses_a_row_far_in_the_future():
    with pytest.raises(ValueError, match=r"series 'a'.*limit"):
        etsjax.fit(long(a=range(9)), Walk()).update(long(a=[10**14]))


@pytest.mark.parametrize(("rows", "lag"), [(120, 24), (60, 12)])
def test_the_default_lag_is_the_same_for_every_model(rows, lag):
    models = {"mean": etsjax.Mean(), "naive": etsjax.Naive(), "seasonal": etsjax.SeasonalNaive()}
    fit = etsjax.fit(np.random.default_rng(0).normal(size=rows), models, period=12)
    assert fit.diagnostics()["lag"].tolist() == [lag] * 3


def test_the_defaults_crps_is_twice_its_mean_pinball_loss():
    rng = np.random.default_rng(0)
    data = np.array([rng.normal(100, 5, 66), rng.poisson(2, 66)])
    data[0, 62] = np.nan
    table = long(a=months(66), b=months(66)).assign(y=data.ravel())
    fit = etsjax.fit(table[table["ds"] < "2025"])
    probabilities = (np.arange(200) + 0.5) / 200
    misses = data[:, 60:] - fit.forecast(6).quantile(probabilities)
    pinball = misses * (probabilities[:, None, None] - (misses < 0))
    expected = 2 * np.nanmean(pinball, axis=(0, 2))
    np.testing.assert_allclose(fit.accuracy(table)["CRPS"], expected, rtol=0.005)
