import numpy as np
import pandas as pd
import pytest
from table_support import Walk, as_pandas, in_library, long, months
from utilsforecast import losses
from utilsforecast.evaluation import evaluate

import etsjax

TABLE = long(a=months(12), b=months(10))


def test_windows_end_at_each_series_own_end_and_are_fitted_as_one_batch():
    walk = Walk()
    out = etsjax.backtest(TABLE, 2, walk, windows=3, level=80)
    assert list(out.columns) == [
        "unique_id",
        "ds",
        "cutoff",
        "y",
        "Walk",
        "Walk-lo-80",
        "Walk-hi-80",
    ]
    assert out["cutoff"].dt.month.tolist() == [6, 6, 8, 8, 10, 10, 4, 4, 6, 6, 8, 8]
    assert out["ds"].dt.month.tolist() == [*range(7, 13), *range(5, 11)]
    assert (out["y"] - out["Walk"]).tolist() == [1, 2] * 6
    assert [panel.lengths.tolist() for panel, _ in walk.calls] == [[6, 8, 10, 4, 6, 8]]


@pytest.mark.parametrize("train_size", [None, 4])
def test_each_window_equals_a_forecast_from_the_data_before_it(train_size):
    table = TABLE.assign(y=np.random.default_rng(0).normal(size=22))
    out = etsjax.backtest(table, 3, etsjax.Mean(), step="1 month", train_size=train_size, level=90)
    assert len(out) == 18
    for (name, cutoff), window in out.groupby(["unique_id", "cutoff"]):
        seen = table[(table["unique_id"] == name) & (table["ds"] <= cutoff)].tail(train_size or 99)
        expected = etsjax.forecast(seen, 3, etsjax.Mean(), level=90)
        pd.testing.assert_frame_equal(window[expected.columns].reset_index(drop=True), expected)


def test_without_refitting_the_states_move_on():
    walk = Walk()
    out = etsjax.backtest(TABLE, 2, walk, refit=False, level=80)
    pd.testing.assert_frame_equal(out, etsjax.backtest(TABLE, 2, Walk(), level=80))
    assert [panel.lengths.tolist() for panel, _ in walk.calls] == [[6, 4]]


@pytest.mark.parametrize("refit", [True, False])
def test_a_series_that_fails_midway_leaves_the_rest(refit):
    table = TABLE.assign(y=TABLE["y"].replace(8, -8))
    with pytest.warns(etsjax.FitWarning, match="'a': has a negative value .* 2020-08-01") as seen:
        out = etsjax.backtest(table, 2, Walk(), refit=refit)
    assert len(seen) == 1
    assert out["Walk"].isna().tolist() == [False] * 2 + [True] * 4 + [False] * 6
    with pytest.raises(ValueError, match="negative value"):
        etsjax.backtest(table[:12].drop(columns="unique_id"), 2, Walk(), refit=refit)


@pytest.mark.parametrize("refit", [True, False])
def test_windows_before_a_series_start_are_left_out(refit):
    with pytest.warns(etsjax.FitWarning, match="'b': is too short for 2 of the 3 windows") as seen:
        out = etsjax.backtest(long(a=months(12), b=months(3)), 2, Walk(), refit=refit)
    assert "NaN" not in str(seen[0].message)
    assert out["y"].tolist()[6:] == [102, 103]
    assert out["Walk"].tolist()[6:] == [101, 101]


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("transform", [None, "boxcox"])
def test_nothing_after_a_cutoff_reaches_its_forecast(refit, transform):
    data = np.random.default_rng(0).uniform(9, 11, (2, 20)) + np.arange(20)
    changed = np.where(np.arange(20) < 16, data, 1000 * data)
    models = {"drift": etsjax.Drift(), "adjusted": etsjax.Deseasonalised(etsjax.Mean())}
    options = {"period": 4, "refit": refit, "transform": transform, "level": 80}
    before, after = (etsjax.backtest(y, 2, models, **options) for y in (data, changed))
    same = (before == after).drop(columns="y").all(axis=1)
    assert same.tolist() == (before["cutoff"] < 16).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"windows": 6}, "series 'a', the longest, is too short"),
        ({"windows": 10**9}, "too short"),
        ({"windows": 0}, "windows"),
        ({"step": 0.5}, "step"),
        ({"train_size": 0}, "train_size"),
        ({"refit": "no"}, "refit"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        etsjax.backtest(TABLE, 2, Walk(), **options)


def test_too_many_long_windows_are_refused():
    with pytest.raises(ValueError, match="limit"):
        etsjax.backtest(np.ones(100_000), 1, Walk(), windows=50_000)


@pytest.mark.parametrize("refit", [True, False])
def test_regressors_come_from_the_table(refit):
    table = TABLE.assign(price=TABLE["y"] - 1).drop(10)
    models = {"with": Walk(takes_regressors=True), "without": Walk()}
    out = etsjax.backtest(table, 2, models, regressors=["price"], refit=refit)
    np.testing.assert_array_equal(out["with"], out["y"])
    assert out["y"].isna().sum() == 1
    assert out["without"].notna().all()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_utilsforecast_evaluates_the_table_as_it_is(library):
    table = in_library(library, TABLE.drop(10))
    out = etsjax.backtest(table, 2, {"walk": Walk()}, windows=1, level=[95])
    scores = as_pandas(evaluate(out, metrics=[losses.mae, losses.coverage], level=[95]))
    scores = scores.set_index(["metric", "unique_id"])["walk"]
    assert (scores["mae", "a"], scores["mae", "b"]) == (2, 1.5)
    assert scores["coverage_level95", "b"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"model": etsjax.Mean(), "transform": "log"},
        {"model": "MNN"},
        {"model": etsjax.HoltWinters(trend=False, season="multiplicative"), "period": 4},
    ],
    ids=["log", "MNN", "HoltWinters"],
)
def test_series_that_cannot_move_on_are_dropped_together(options):
    data = np.random.default_rng(0).uniform(9, 11, (40, 20))
    data[1::2, 17] = -np.arange(1, 21)
    with pytest.warns(etsjax.FitWarning, match=r"20 of 40.*series 1: .* -1\b.*series 3: .* -2\b"):
        out = etsjax.backtest(data, 2, windows=2, refit=False, **options)
    assert out.iloc[:, -1].isna().tolist() == ([False] * 6 + [True] * 2) * 20


@pytest.mark.parametrize("refit", [True, False])
def test_a_short_series_that_also_fails_is_told_of_once_for_both(refit):
    table = long(a=months(12), b=months(3)).replace({"y": {101: -1}})
    with pytest.warns(etsjax.FitWarning, match="NaN: .*negative.*left out: .*too short") as seen:
        etsjax.backtest(table, 2, Walk(), refit=refit)
    assert len(seen) == 1


def test_the_last_window_holds_whole_months():
    table = long(a=pd.date_range("2023-06", "2023-12-31"))
    out = etsjax.backtest(table, "2 months", Walk(), windows=1)
    assert out["ds"].tolist() == list(pd.date_range("2023-11", "2023-12-31"))
