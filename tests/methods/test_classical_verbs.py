"""The methods that run on the ETS recursion, through every public verb."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from support import seasonal_series

import etsjax
from etsjax import Deseasonalised, Drift, HoltWinters, Naive, SeasonalNaive

METHODS = {
    "naive": Naive(),
    "seasonal": SeasonalNaive(),
    "drift": Drift(),
    "simple": HoltWinters(trend=False, season=False),
    "triple": HoltWinters(),
    "adjusted": Deseasonalised(HoltWinters()),
}
PLAIN = {**METHODS, "multiplicative": HoltWinters(season="multiplicative")}
DATES = pd.date_range("2010-01", periods=44, freq="QS")
SALES = pd.concat(
    pd.DataFrame({"unique_id": name, "ds": DATES, "y": seasonal_series(seed, 44, 4)})
    for seed, name in enumerate("ab")
).drop(index=17)
TRAIN, TEST = SALES[SALES["ds"] < DATES[40]], SALES[SALES["ds"] >= DATES[40]]


@pytest.fixture(
    scope="module",
    params=[{"model": PLAIN}, {"model": METHODS, "transform": "log"}],
    ids=["plain", "log"],
)
def options(request):
    return request.param


@pytest.fixture(scope="module")
def fit(options):
    return etsjax.fit(TRAIN, **options)


@pytest.mark.parametrize("refit", [True, False])
def test_a_backtest_repeats_what_fit_and_update_give(options, fit, refit):
    table = etsjax.backtest(SALES, h=2, windows=2, level=80, refit=refit, **options)
    seen = SALES[SALES["ds"] < DATES[42]]
    later = etsjax.fit(seen, **options) if refit else fit.update(TEST[TEST["ds"] < DATES[42]])
    for cutoff, each in (DATES[39], fit), (DATES[41], later):
        found = table[table["cutoff"] == cutoff].drop(columns=["cutoff", "y"])
        assert_frame_equal(found.reset_index(drop=True), each.forecast(2).to_frame(level=80))
    assert table.notna().all(axis=None)


def test_accuracy_rewards_the_methods_with_a_season(fit):
    for table in fit.accuracy(), fit.accuracy(TEST):
        errors = table.groupby("name")["RMSE"].mean()
        assert errors[["seasonal", "triple", "adjusted"]].max() < errors[["naive", "drift"]].min()
    assert fit.diagnostics()["p_value"].between(0, 1).all()


def test_a_saved_fit_goes_on_as_the_original_does(fit, tmp_path):
    fit.save(tmp_path / "fit.ets")
    ours, theirs = fit.update(TEST), etsjax.load(tmp_path / "fit.ets").update(TEST)
    assert_frame_equal(*(each.forecast(6).to_frame(level=95) for each in (ours, theirs)))
    for verb in "summary", "candidates", "components", "fitted":
        assert_frame_equal(getattr(ours, verb)(), getattr(theirs, verb)())
    assert ours.report() == theirs.report()
    assert "beta_star" in ours.report()


def test_samples_centre_on_the_forecast(options, fit):
    for name in options["model"]:
        forecast = fit[name].forecast(5)
        assert_allclose(forecast.sample(4000).mean(axis=0), forecast.mean, rtol=0.04)
        assert_allclose(
            forecast.sample(4000, bootstrap=True).mean(axis=0), forecast.mean, rtol=0.04
        )
        assert_array_equal(forecast.sample(3), fit[name].forecast(9).sample(3)[..., :5])


def test_each_state_gets_a_panel_in_the_plots():
    fit = etsjax.fit(TRAIN, model=PLAIN)
    for name, states in ("naive", 1), ("seasonal", 1), ("drift", 2), ("multiplicative", 3):
        assert len(fit[name].plot_components("a", figure=Figure()).axes) == states + 2
    assert len(fit["seasonal"].plot_residuals("a", figure=Figure()).axes) == 3
    axes = fit.forecast(4).plot(series="a", ax=Figure().subplots())
    assert set(PLAIN) <= {text.get_text() for text in axes.get_legend().get_texts()}


def test_a_zero_in_an_update_names_its_series():
    fit = etsjax.fit(TRAIN, model=PLAIN["multiplicative"])
    with pytest.raises(ValueError, match=r"'b'.*has the value 0"):
        fit.update(TEST.assign(y=np.where(TEST["unique_id"] == "b", 0, TEST["y"])))


@pytest.mark.slow
def test_the_example_ranks_every_method(capsys):
    path = Path(__file__).resolve().parents[2] / "examples" / "compare_methods.py"
    example = runpy.run_path(str(path), run_name="__main__")
    scores = example["scores"]
    assert set(scores.index) == set(example["METHODS"])
    assert scores.notna().all(axis=None)
    assert scores.loc["multiplicative Holt-Winters", "MAE"] < scores.loc["naive", "MAE"] / 2
    assert "seasonal naive" in capsys.readouterr().out
