import contextlib

import numpy as np
import pandas as pd
import pytest
from table_support import Walk, as_pandas, in_library, long, months

import etsjax
from etsjax._batch.runtime import Runtime

TABLE = long(a=months(8), b=months(6))
PRICED = TABLE.assign(price=np.arange(14.0), note="ignored")
FUTURE = long(a=months(3, "2020-09"), b=months(3, "2020-07")).rename(columns={"y": "price"})
both_libraries = pytest.mark.parametrize("library", ["pandas", "polars"])


def test_the_table_has_nixtlas_columns_and_the_forecasts_values():
    out = etsjax.forecast(TABLE, 4, Walk(), level=[80, 97.5])
    ends = ["Walk-lo-80", "Walk-hi-80", "Walk-lo-97.5", "Walk-hi-97.5"]
    assert list(out.columns) == ["unique_id", "ds", "Walk", *ends]
    np.testing.assert_allclose(out["Walk-hi-80"][[3, 4]], [8 + 2 * 1.2815516, 106 + 1.2815516])
    forecast = etsjax.fit(TABLE, Walk()).forecast(4)
    pd.testing.assert_frame_equal(forecast.to_frame([80, 97.5]), out)
    np.testing.assert_array_equal(forecast.interval(80)[0].ravel(), out["Walk-lo-80"])
    np.testing.assert_allclose(forecast.quantile([0.1, 0.9]), forecast.interval(80))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"h": h}, "horizon") for h in (0, -1, 1.5, True, None, np.nan, "soon", "0 years")],
        ({"h": 10**12}, "horizon.*limit"),
        *[({"level": level}, "level") for level in (0.95, [80, 100], 1, "95", [np.nan])],
        *[({"period": period}, "period") for period in (1.5, 0, "12", 10**9)],
        *[({"model": model}, "model") for model in (None, Walk, {}, {1: Walk()}, {"ds": Walk()})],
        ({"workers": 0}, "workers"),
        ({"dtype": "float16"}, "dtype"),
        ({"progress": "yes"}, "progress"),
        ({"loss": "squared"}, r"ETS\(loss="),
        ({"transform": "sqrt"}, "transform"),
        ({"id_col": "shop"}, "no column 'shop'"),
        ({"id_col": "ds"}, "named twice"),
        ({"regressors": ["price"]}, "none of .* can use them"),
        ({"future": FUTURE}, "none were named"),
    ],
)
def test_bad_arguments_are_refused_before_any_fitting(options, message):
    walk = Walk()
    with pytest.raises(ValueError, match=message):
        etsjax.forecast(TABLE, **{"h": 2, "model": walk, **options})
    assert not walk.calls


def test_a_forecast_too_large_to_hold_is_refused():
    with pytest.raises(ValueError, match="limit"):
        etsjax.forecast(np.ones((20_000, 2)), 100_000, Walk())


def test_keywords_reach_the_method():
    walk = Walk()
    etsjax.fit(TABLE, walk, period=3.0, workers=np.int64(1), dtype=np.float32, progress=False)
    panel, runtime = walk.calls[0]
    assert (panel.period, runtime) == (3, Runtime(1, "float32", False))


def test_transformations_wrap_the_method():
    assert etsjax.forecast([0.5], 1, Walk(), level=95, nonnegative=True)["Walk-lo-95"][0] == 0
    upper = etsjax.fit([5.0], Walk(), transform="log").forecast(1).interval(95)[1]
    np.testing.assert_allclose(upper, 5 * np.exp(1.959964), rtol=1e-6)


def test_a_lone_series_that_fails_raises():
    with pytest.raises(ValueError, match=r"^series 'sales': has a negative value$"):
        etsjax.fit(pd.Series([1, -1], name="sales"), Walk())


def test_a_panel_warns_once_and_goes_on():
    data = [[1, 2], [-1], [], [np.nan], [-2], [3]]
    with pytest.warns(etsjax.FitWarning, match=r"4 of 6.*series 1: has a negative.*1 more") as seen:
        fit = etsjax.fit(data, Walk())
    assert [warning.filename for warning in seen] == [__file__]
    assert fit.summary()["status"].tolist()[:3] == [
        "ok",
        "has a negative value",
        "has no observations",
    ]
    np.testing.assert_array_equal(fit.forecast(1).mean[:, 0], [2, *[np.nan] * 4, 3])


def test_chunks_change_nothing(monkeypatch):
    table = long(**{name: months(6 + i) for i, name in enumerate("abcdefg")}).assign(price=1.0)
    table.loc[table["unique_id"].isin(["b", "g"]), "y"] = -1
    future = long(**dict.fromkeys("abcdefg", months(20))).rename(columns={"y": "price"})

    def run(walk):
        with pytest.warns(etsjax.FitWarning, match="2 of 7.*'b'.*'g'") as seen:
            out = etsjax.forecast(table, 2, walk, level=80, regressors="price", future=future)
        assert len(seen) == 1
        return out

    whole, walk = run(Walk(takes_regressors=True)), Walk(takes_regressors=True)
    monkeypatch.setattr("etsjax._chunks.CHUNK_SERIES", 3)
    pd.testing.assert_frame_equal(run(walk), whole)
    assert [len(panel) for panel, _ in walk.calls] == [2, 2, 3]


def test_one_bar_counts_the_series_of_all_chunks(monkeypatch):
    bars, walk = [], Walk()

    @contextlib.contextmanager
    def progress_bar(runtime, series):
        bars.append([runtime.progress, series])
        yield bars[-1].append

    monkeypatch.setattr("etsjax._chunks.CHUNK_SERIES", 3)
    monkeypatch.setattr("etsjax._chunks.progress_bar", progress_bar)
    etsjax.forecast(np.ones((7, 4)), 1, walk)
    assert bars == [[True, 7, 2, 2, 3]]
    assert not any(runtime.progress for _, runtime in walk.calls)


@both_libraries
def test_models_side_by_side(library):
    table, models = in_library(library, TABLE), {"walk": Walk(), "mean": etsjax.Mean()}
    fit = etsjax.fit(table, models)
    forecast = fit.forecast(2)
    out = forecast.to_frame(80)
    assert out.equals(etsjax.forecast(table, 2, models, level=80))
    assert list(out.columns)[2::3] == ["walk", "mean"]
    np.testing.assert_allclose(forecast["mean"].mean[:, 0], [4.5, 103.5])
    np.testing.assert_array_equal(fit["walk"].forecast(2).mean, forecast["walk"].mean)
    for verb in (fit.summary, fit.accuracy, fit.diagnostics, fit.candidates):
        assert verb()["name"].to_list() == ["walk", "walk", "mean", "mean"]
    for verb in (fit.fitted, fit.components):
        assert verb()["name"].to_list() == ["walk"] * 14 + ["mean"] * 14
    assert "name" not in fit["walk"].summary().columns
    with pytest.raises(ValueError, match="pick it"):
        forecast.interval(80)
    with pytest.raises(KeyError, match="walk"):
        fit["other"]


@both_libraries
def test_future_regressors_are_matched_by_id_and_date(library):
    stranger = FUTURE[:1].assign(unique_id="c")
    future = pd.concat([FUTURE[::-1], PRICED.drop(columns="y"), stranger])
    plain = Walk()
    models = {"with": Walk(takes_regressors=True), "without": plain}
    fit = etsjax.fit(in_library(library, PRICED), models, regressors=["price"])
    out = as_pandas(fit.forecast(2, future=in_library(library, future)).to_frame())
    assert out["with"].tolist() == [1 + 1, 1 + 2, 93 + 101, 93 + 102]
    assert out["without"].tolist() == [8, 8, 106, 106]
    assert plain.calls[0][0].regressors == {}
    assert fit["without"].forecast(1).mean.tolist() == [[8], [106]]


def test_missing_regressors_are_named():
    def fit(table):
        return etsjax.fit(table, Walk(takes_regressors=True), regressors="price")

    with pytest.raises(ValueError, match="future="):
        fit(PRICED).forecast(2)
    with pytest.raises(ValueError, match=r"series 'b'.*'price' at 2020-08-01 is missing"):
        fit(PRICED).forecast(2, future=FUTURE.drop(4))
    gap = PRICED.assign(price=PRICED["price"].where(PRICED.index != 9))
    with pytest.raises(ValueError, match=r"series 'b'.*'price' is missing at 2020-02-01"):
        fit(gap)
    assert len(fit(gap.assign(y=gap["y"].where(gap.index != 9))).fitted()) == 14
    with pytest.raises(ValueError, match=r"series 'a', column 'price' at 2020-01-01.*numeric"):
        fit(PRICED.assign(price=["dear", *["2"] * 13]))
    with pytest.raises(ValueError, match="no column 'price'"):
        fit(TABLE)
    with pytest.raises(ValueError, match="regressors need a table"):
        fit([1, 2, 3])


def test_regressors_go_through_update_accuracy_and_a_file(tmp_path):
    table = long(a=months(8)).drop(columns="unique_id").assign(price=lambda t: t["y"] - 1)
    fit = etsjax.fit(table[:4], Walk(takes_regressors=True), regressors=["price"])
    fit.update(table[4:6]).save(tmp_path / "fit")
    loaded = etsjax.load(tmp_path / "fit")
    assert loaded.forecast(2, future=table).mean.tolist() == [7, 8]
    assert loaded.accuracy()["MAE"][0] == loaded.accuracy(table[7:])["MAE"][0] == 0


@pytest.mark.parametrize("function", [etsjax.fit, etsjax.forecast, etsjax.backtest])
@pytest.mark.parametrize(
    ("keyword", "hint"),
    [("season_length", "mean period="), ("time_cols", "mean time_col="), ("x", "takes .*period")],
)
def test_an_unknown_keyword_names_the_function_and_a_remedy(function, keyword, hint):
    with pytest.raises(TypeError, match=rf"etsjax\.{function.__name__}\(\) .*'{keyword}'.*{hint}"):
        function(TABLE, 1, **{keyword: 7})
