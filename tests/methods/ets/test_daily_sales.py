"""A shop's daily sales: launches, closures, seasonal items, stock-outs and prices."""

import numpy as np
import pandas as pd
import pytest
from support import short_of

import etsjax

pytestmark = pytest.mark.slow

DAYS = pd.date_range("2020-01-01", "2024-11-25")
CHRISTMAS = (DAYS.month == 12) & (DAYS.day == 25)
SUMMER = DAYS.month.isin([5, 6, 7, 8, 9, 10])
RATES = {
    "closed at Christmas": 150 * ~CHRISTMAS,
    "December": 20 * (DAYS.month == 12),
    "December, large": 200 * (DAYS.month == 12),
    "summer": 3 * SUMMER,
    "summer, large": 60 * SUMMER,
    "Wednesdays": 63 * (DAYS.day_of_week == 2),
    "out for 3": 50 * (DAYS[-3] > DAYS),
    "out for 3, small": 15 * (DAYS[-3] > DAYS),
    "out for 60": 50 * (DAYS[-60] > DAYS),
}


def table(series):
    return pd.concat(
        pd.DataFrame({"unique_id": name, "ds": DAYS[-len(y) :], "y": y})
        for name, y in series.items()
    )


@pytest.fixture(scope="module")
def ahead():
    rng = np.random.default_rng(0)
    sales = table({name: rng.poisson(rate) for name, rate in RATES.items()})
    out = etsjax.forecast(sales, 210, level=90, holidays="US")
    return out.set_axis(["id", "ds", "mean", "lo", "hi"], axis=1).set_index(["id", "ds"])


@pytest.mark.parametrize(
    ("item", "day", "low", "high"),
    [
        ("closed at Christmas", "2024-12-25", 0, 5),
        ("closed at Christmas", "2024-12-26", 140, 160),
        ("December", "2024-12-12", 17, 23),
        ("December", "2025-02-12", 0, 0.2),
        ("December, large", "2024-12-12", 170, 230),
        ("summer", "2025-06-12", 2.4, 3.6),
        ("summer, large", "2025-06-12", 50, 70),
        ("summer, large", "2025-02-12", 0, 1),
        ("out for 3", "2024-12-17", 30, 50),
        ("out for 3, small", "2024-12-17", 9, 15),
        ("out for 60", "2024-12-17", 0, 1),
    ],
)
def test_zeros_end_when_they_should(ahead, item, day, low, high):
    assert low <= ahead.loc[(item, day), "mean"] <= high


def test_an_item_of_one_day_a_week_has_an_interval(ahead):
    low, high = ahead.loc[("Wednesdays", "2024-11-27"), ["lo", "hi"]]
    assert 40 < low < 55
    assert 71 < high < 90


@short_of("most", 1.25, goal=1.15)
def test_a_few_first_days_make_no_trend(most):
    firsts = [50], [15, 30], [30, 15], [20, 25, 31], [40, 41, 50, 62, 75]
    means = etsjax.fit(table(dict(enumerate(firsts))), freq="day").forecast(28).mean
    for y, mean in zip(firsts, means, strict=True):
        assert 0.9 * min(y) < mean.min()
        assert mean.max() < most * max(y)


def test_a_new_item_takes_nothing_from_the_others():
    rng = np.random.default_rng(1)
    sales = table({"new": [20, 26], "x": rng.poisson(100, 300), "y": rng.poisson(50, 300)})
    means = etsjax.fit(sales, hierarchy="unique_id").forecast(28).mean
    alone = etsjax.fit(sales).forecast(28).mean[0, -1]
    np.testing.assert_allclose(means[:, -1], [173, alone, 100, 50], rtol=0.08)


def test_a_price_that_hardly_moved_seldom_throws_the_forecast():
    rng = np.random.default_rng(2)
    sales = table({item: rng.poisson(80, 300) for item in range(30)})
    sales["price"] = 2 + 0.001 * (sales.index // 30)
    future = pd.DataFrame({"unique_id": range(30), "ds": pd.Timestamp("2024-11-26"), "price": 1.99})
    means = etsjax.fit(sales, regressors="price").forecast(1, future=future).mean
    assert np.mean(abs(means / 80 - 1) < 0.1) >= 0.9


def test_a_stray_last_date_does_not_fill_a_till_feed_with_zeros():
    sales = table({"a": np.ones(300), "b": np.ones(300)})
    stray = pd.DataFrame({"unique_id": ["b"], "ds": pd.Timestamp("2042-11-26"), "y": 1})
    with pytest.raises(ValueError, match="series 'b': 2042-11-26 is far past"):
        etsjax.fit(pd.concat([sales, stray]), absent="zero")
