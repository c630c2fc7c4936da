"""Totals, scores, the best method, coefficients and categories."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import seasonal_series
from table_support import long, months

import etsjax


def test_totals_take_a_service_level_and_a_lead_time_for_each_item():
    table = long(a=months(40), b=months(40)).assign(
        y=100 + np.random.default_rng(0).normal(0, 5, 80).cumsum()
    )
    fit = etsjax.fit(table, etsjax.Naive())
    q, steps = pd.Series({"b": 0.8, "a": 0.99, "gone": 0.5}), pd.Series({"a": 2, "b": 6})
    found, sigma = fit.forecast(6).totals(q, steps)["Naive"], np.sqrt(fit.summary()["sigma2"])
    spread = sigma * np.sqrt([1 + 4, 1 + 4 + 9 + 16 + 25 + 36])
    scores = (found - table["y"].to_numpy()[[39, 79]] * [2, 6]) / spread
    np.testing.assert_allclose(scores, stats.norm.ppf([0.99, 0.8]), atol=0.08)
    table = fit.forecast(6).totals(q, steps)
    assert table["first_ds"].tolist() == [months(41)[-1]] * 2
    assert table["last_ds"].tolist() == [months(42)[-1], months(46)[-1]]
    with pytest.raises(ValueError, match="series 'b' has 0 values of steps"):
        fit.forecast(6).totals(0.9, steps[:1])
    with pytest.raises(ValueError, match="past the limit of 6"):
        fit.forecast(6).totals(0.9, 7)


def test_shared_draws_give_the_totals_of_many_paths():
    rng = np.random.default_rng(0)
    series = [seasonal_series(seed, noise=0.03 * seed) for seed in (1, 2, 3, 4)]
    series += [rng.poisson(8, 72), rng.gamma(9, 9, 72) * (rng.random(72) < 0.8)]
    forecast = etsjax.fit(series, period=12).forecast(12)
    found = forecast.total_quantile([0.5, 0.95])
    np.testing.assert_allclose(
        found, forecast.total_quantile([0.5, 0.95], n=50_000), rtol=0.01, atol=0.5
    )  # totals of counts are whole
    assert found[1, 4] % 1 == 0
    with pytest.raises(ValueError, match="past the limit"):
        etsjax.fit(np.ones((100, 3)), etsjax.Mean()).forecast(10_000).quantile(
            np.linspace(0.1, 0.9, 2000)
        )


def test_a_series_paths_do_not_depend_on_its_neighbours():
    table = long(a=months(48), b=months(48)).assign(
        y=np.concatenate([seasonal_series(s, 48) for s in (0, 1)])
    )
    both, alone = (etsjax.fit(part).forecast(4).sample(9, seed=3) for part in (table, table[48:]))
    np.testing.assert_allclose(both[:, 1:], alone)


def test_scores_are_accuracys_measures():
    table, models = (
        long(a=months(30), b=months(24)),
        {"naive": etsjax.Naive(), "mean": etsjax.Mean()},
    )
    table["y"] += np.random.default_rng(0).normal(size=54)
    found = etsjax.scores(etsjax.backtest(table, 4, models, windows=1, level=[80, 95]), table)
    past = table.groupby("unique_id").head(-4)
    pd.testing.assert_frame_equal(
        found, etsjax.fit(past, models).accuracy(table).drop(columns="CRPS")
    )


def test_best_takes_each_series_own_winner(tmp_path):
    rng = np.random.default_rng(0)
    series = [np.arange(40.0) + rng.normal(0, 0.1, 40), rng.normal(50, 5, 40), [7.0]]
    methods = {"drift": etsjax.Drift(), "mean": etsjax.Mean()}
    etsjax.fit(series, etsjax.Best(methods, h=6)).save(tmp_path / "fit")
    fit = etsjax.load(tmp_path / "fit")
    assert fit.summary()["chosen"].tolist() == ["drift", "mean", "mean"]
    for row, name in enumerate(fit.summary()["chosen"]):
        np.testing.assert_allclose(
            fit.forecast(3).mean[row], etsjax.fit(series[row], methods[name]).forecast(3).mean
        )
    assert fit.forecast(3).sample(5).shape == (5, 3, 3)
    assert fit.candidates()["unique_id"].tolist() == [0, 1, 2]
    assert len(fit.components()) == 81


@pytest.mark.parametrize("model", ["ANN", etsjax.Regression(season=False)], ids=str)
def test_text_regressors_have_an_effect_for_each_level(model):
    rng, table = np.random.default_rng(0), long(a=months(100), b=months(100))
    table["offer"] = np.r_[
        rng.choice([None, "half", "bundle"], 100), rng.choice(["half", "bundle"], 100, p=[0.3, 0.7])
    ]
    table["y"] = (
        50 + table["offer"].map({"half": 30, "bundle": 10}).fillna(0) + rng.normal(0, 1, 200)
    )
    past = table[table["ds"] < "2028"]
    fit = etsjax.fit(past, model, regressors="offer")
    found = fit.coefficients()
    assert found["term"].tolist()[:2] == ["offer=bundle", "offer=half"]
    np.testing.assert_allclose(found["estimate"].iloc[[0, 1, -1]], [10, 30, 20], atol=0.8)
    np.testing.assert_allclose(found["std_error"].iloc[[0, 1, -1]], 0.24, atol=0.06)
    assert (fit.accuracy(table)["MAE"] < 2).all()
    assert len(fit.update(table).fitted()) == 200
    with pytest.raises(ValueError, match="level 'free' was not in the fitted data"):
        fit.forecast(1, future=table.assign(offer="free"))


def test_a_fan_chart_shows_what_happened_and_a_history_that_suits_the_horizon():
    matplotlib.use("Agg")
    y = np.arange(1000.0)
    ax = etsjax.fit(y[:-5], etsjax.Mean()).forecast(5).plot(actual=y[-5:])
    assert len(ax.lines[0].get_ydata()) == 120
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), y[-5:])
