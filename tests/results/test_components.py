"""A forecast taken apart."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from table_support import long, months

import etsjax

pytestmark = pytest.mark.slow

DAYS = pd.date_range("2021-01-01", "2024-12-31")
WEEK = np.array([0.9, 0.9, 0.9, 0.9, 1.0, 1.3, 1.1])


def assert_adds_up(forecast):
    table = forecast.components()
    parts = table.loc[:, "trend":].drop(columns="mean")
    np.testing.assert_allclose(table["mean"], forecast.mean.ravel())
    np.testing.assert_allclose(parts.sum(axis=1), table["mean"], rtol=1e-6)
    return table.set_index("ds").loc[:, "trend":]


@pytest.mark.parametrize("size", [8, 400])
def test_offers_and_holidays_are_not_drawn_as_season(size):
    rng = np.random.default_rng(0)
    offer = np.where((rng.random(len(DAYS)) < 0.1) | (DAYS == "2024-12-19"), "half", "")
    offer[(DAYS > "2024-12-19")] = ""
    christmas = (DAYS.month == 12) & (DAYS.day == 25)
    mean = size * WEEK[DAYS.day_of_week] * np.where(offer == "", 1, 2) * ~christmas
    df = pd.DataFrame({"ds": DAYS, "y": rng.poisson(mean), "offer": offer})
    named = pd.DataFrame({"ds": DAYS[christmas], "name": "Christmas"})
    fit = etsjax.fit(df[:-14], regressors="offer", holidays=named)
    forecast = fit.forecast(14, future=df)
    table = assert_adds_up(forecast) / size

    np.testing.assert_allclose(table["trend"], 1, atol=0.1)
    np.testing.assert_allclose(table["season_7"], WEEK[table.index.day_of_week] - 1, atol=0.1)
    np.testing.assert_allclose(table["offer"], 0.9 * (table.index == "2024-12-19"), atol=0.15)
    np.testing.assert_allclose(table["holidays"], -0.9 * (table.index == "2024-12-25"), atol=0.2)
    np.testing.assert_allclose(table["year"], 0, atol=0.1)
    past = fit.components()[100:]
    assert past["offer"][df["offer"] != ""].mean() == pytest.approx(size, rel=0.15)
    assert "Christmas" in fit.report()

    figure = forecast.plot_components()
    charts = {chart.get_ylabel(): chart.lines for chart in figure.axes}
    np.testing.assert_allclose(charts["offer"][1].get_ydata(), size * table["offer"])
    np.testing.assert_allclose(charts["trend"][0].get_ydata(), past["level"][-120:])
    plt.close(figure)


def monthly(name="price"):
    rng = np.random.default_rng(1)
    price = rng.normal(20, 1, 72)
    y = 200 + np.arange(72) + 30 * np.cos(np.arange(72) * np.pi / 6) - 5 * (price - 20)
    return pd.DataFrame({"ds": months(72), "y": y + rng.normal(0, 0.5, 72), name: price})


@pytest.mark.parametrize("options", [{}, {"transform": "log"}, {"ceiling": 280}])
def test_a_named_model_has_its_trend_season_and_regressors(options):
    df = monthly("trend")
    forecast = etsjax.fit(df[:60], "AAA", regressors="trend", **options).forecast(12, future=df)
    table = assert_adds_up(forecast)
    within = 12 if "transform" in options else 1.5
    np.testing.assert_allclose(table["season"], 30 * np.cos(np.arange(12) * np.pi / 6), atol=within)
    assert np.polyfit(df["trend"][60:], table["trend (regressor)"], 1)[0] == pytest.approx(
        -5, abs=1
    )


def test_a_hierarchy_shows_what_reconciling_changed():
    table = long(a=months(40), b=months(40))
    table["y"] *= np.random.default_rng(2).lognormal(0, 0.1, len(table))
    found = assert_adds_up(etsjax.fit(table, hierarchy="unique_id").forecast(3))
    assert 0 < (found["reconciliation"] / found["mean"]).abs().max() < 0.2


def test_other_methods_refuse():
    with pytest.raises(ValueError, match="only the forecasts of ETS"):
        etsjax.fit(monthly(), etsjax.Mean()).forecast(2).components()
