"""Sales and counts: zeros, interruptions, launches and limits."""

import numpy as np
import pandas as pd
import pytest
from support import short_of
from table_support import dated, predict

import etsjax


def test_falling_sales_are_not_forecast_below_zero():
    """Monthly units that fall from 200 to 25 have no negative forecast."""
    y = np.random.default_rng(1).poisson(200 - 5 * np.arange(36))
    mean = predict(dated(y, "MS"), 18)["mean"]
    assert mean.min() >= 0, f"lowest forecast {mean.min():.1f}"


def test_lower_bound_of_positive_sales_is_not_negative():
    """Erratic revenue that has always been positive has no negative 95% bound."""
    y = np.random.default_rng(2).lognormal(np.log(500), 0.6, 48)
    lo = predict(dated(y, "MS"), 12)["lo"]
    assert lo.min() >= 0, f"lowest bound {lo.min():.0f}, lowest value {y.min():.0f}"


def test_odd_last_value_does_not_lift_the_year():
    """One good month in the low season leaves next year's total within 20% of the usual."""
    season = np.array([60, 75, 20, 70, 110, 120, 80, 130, 105, 110, 90, 140])
    y = season[np.arange(39) % 12] * np.linspace(1.15, 0.9, 39)
    y = np.round(y + np.random.default_rng(3).normal(0, 2, 39))
    usual = y[-13:-1].sum()
    y[-1] = 62
    total = predict(dated(y, "MS"), 12)["mean"].sum()
    assert abs(total / usual - 1) < 0.2, f"total {total:.0f}, usual {usual:.0f}"


def test_season_with_zeros_follows_its_growth():
    """A summer item that has grown every year sells at least 90% of last year's total."""
    season = np.array([0, 0, 0, 5, 40, 120, 200, 160, 50, 4, 0, 0])
    y = np.random.default_rng(7).poisson(np.tile(season, 5) * np.linspace(1, 2.5, 60))
    total = predict(dated(y, "MS"), 12)["mean"].sum()
    years = y.reshape(5, 12).sum(axis=1)
    assert 0.9 < total / years[-1] < 1.4, f"total {total:.0f} after {years}"


def test_lockdown_leaves_no_trace_after_recovery():
    """18 normal months after a 14-month closure, each month is forecast within 12%."""
    truth = 1000 * (1 + 0.3 * np.sin(np.arange(96) * np.pi / 6))
    y = truth[:84] * np.random.default_rng(12).lognormal(0, 0.03, 84)
    y[52:66] = 0
    out = predict(dated(y, "MS"), 12)
    ratio = out["mean"] / truth[84:]
    assert (abs(ratio - 1) < 0.12).all(), f"{ratio.round(2).tolist()}, bound {out['lo'].min():.0f}"


def test_steady_intermittent_demand_is_not_chased():
    """Of 300 steady items that sell in half the months, under 8% are forecast over 50% off."""
    rng = np.random.default_rng(13)
    y = rng.poisson(8, (300, 36)) * (rng.random((300, 36)) < 0.5)
    rate = etsjax.fit(y, period=12).forecast(12).mean.mean(axis=1)
    share = (abs(rate / 4 - 1) > 0.5).mean()
    assert share < 0.08, f"{share:.0%} are; from {rate.min():.1f} to {rate.max():.1f} for 4"


def test_discontinued_item_stays_near_zero():
    """An item that sold 50 to 150 a month and nothing for nine months stays within 10 of zero."""
    y = np.random.default_rng(14).poisson(100 + 50 * np.sin(np.arange(48) * np.pi / 6))
    y[-9:] = 0
    mean = predict(dated(y, "MS"), 12)["mean"]
    assert mean.abs().max() < 10, f"from {mean.min():.0f} to {mean.max():.0f}"


def test_sales_recover_after_a_stock_out():
    """Two normal days after a week out of stock, next week's total is within 25% of the usual."""
    week = np.array([40, 40, 40, 40, 52, 80, 20])
    y = np.random.default_rng(15).poisson(week[np.arange(198) % 7])
    y[-9:-2] = 0
    total = predict(dated(y, "D"), 7)["mean"].sum()
    assert abs(total / week.sum() - 1) < 0.25, f"total {total:.0f}, usual {week.sum()}"


def test_percentage_stays_under_its_ceiling():
    """Occupancy that has stopped at exactly 100 for three summers is not forecast above that."""
    t = np.arange(60)
    y = 72 + 0.35 * t - 22 * np.cos(t * np.pi / 6) + np.random.default_rng(16).normal(0, 1, 60)
    mean = predict(dated(np.minimum(y, 100), "MS"), 24, ceiling=100)["mean"]
    assert mean.max() <= 100, f"highest forecast {mean.max():.1f}"


def test_steady_compound_growth_is_covered():
    """After three years of 15% a month, the same growth lies within the 95% interval."""
    truth = 100 * 1.15 ** np.arange(48)
    y = truth[:36] * np.random.default_rng(18).lognormal(0, 0.02, 36)
    end = predict(dated(y, "MS"), 12).iloc[-1]
    assert end["lo"] < truth[-1] < end["hi"], (
        f"{end['mean']:.0f} (to {end['hi']:.0f}) for {truth[-1]:.0f}"
    )


def test_reopening_is_no_spike():
    """In the first ordinary month after four closed ones, the interval holds the usual level."""
    y = np.round(np.random.default_rng(21).normal(740, 30, (100, 48)))
    y[:, -5:-1] = 7
    upper = etsjax.fit(y, period=12).forecast(1).interval(95)[1]
    assert (upper > 700).mean() > 0.9, f"median upper bound {np.median(upper):.0f}"


def test_a_first_sale_is_not_the_new_rate():
    """After 59 empty months and one sale, the interval holds zero and the mean is under half."""
    out = predict(dated(np.r_[np.zeros(59), 5000], "MS"), 12)
    assert (out["lo"] == 0).all(), out
    assert out["mean"].mean() < 2500, out


def test_a_young_seasonal_item_stays_positive():
    """Fourteen months after its launch, an item that never sold under 3,599 keeps selling."""
    sold = [3599, 4371, 5177, 6895, 10096, 13456, 16733, 20787, 19616, 18674, 15551, 12619]
    mean = predict(dated(np.r_[np.zeros(46), sold, 10091, 7739], "MS"), 12)["mean"]
    assert mean.min() > 2000, mean.round().tolist()


def test_a_dying_item_does_not_come_back():
    """An item that sold thousands in its season has sold at most a few dozen for 16 months."""
    rng, season = np.random.default_rng(30), np.array([9, 12, 15, 18, 21, 25, 28, 3, 0, 1, 3, 6])
    y = rng.poisson(np.resize(season, 72) * np.where(np.arange(72) < 56, 700, 1.4))
    mean = predict(dated(y, "MS"), 12)["mean"]
    assert mean.min() >= 0
    assert mean.sum() < 2000, mean.round().tolist()


def test_prices_act_in_proportion_and_do_not_drive_sales_below_zero():
    rng = np.random.default_rng(31)
    price = np.append(rng.choice([1.2, 1.6, 2.0, 2.2], 100), [1.2, 2.6, 3.0, 2.0])
    truth = 40_000 * np.exp(-2 * price)
    df = pd.DataFrame(
        {"ds": np.arange(104), "y": truth * rng.lognormal(0, 0.2, 104), "price": price}
    )
    out = predict(df[:-4], 4, regressors="price", future=df[-4:])
    means = out["mean"].to_numpy()
    np.testing.assert_allclose(means[[0, 1, 3]], truth[[-4, -3, -1]], rtol=0.2)
    assert truth[-2] < means[2] < 1.01 * means[1]  # far outside its range, an effect is cut off


def test_paths_of_a_slow_mover_are_counts_that_agree_with_the_forecast():
    y = np.random.default_rng(22).poisson(0.2, 60)
    forecast = etsjax.fit(y, period=12).forecast(12)
    paths = forecast.sample(20_000)
    assert paths.min() == 0
    assert (paths % 1 == 0).all()
    assert (forecast.quantile(0.9) % 1 == 0).all()
    assert abs(paths.sum(axis=1).mean() / forecast.mean.sum() - 1) < 0.05


def test_paths_do_not_depend_on_the_other_series():
    wide = pd.DataFrame(np.random.default_rng(23).normal(100, 5, (48, 3)), columns=list("abc"))
    three, two = (etsjax.fit(df, period=12).forecast(3) for df in (wide, wide[["b", "c"]]))
    np.testing.assert_allclose(three.sample(5, seed=1)[:, 1], two.sample(5, seed=1)[:, 0])


def test_paths_agree_with_the_interval():
    rng, t = np.random.default_rng(0), np.arange(75)
    y = (100 + 0.4 * t + rng.normal(size=75).cumsum()) * (1 + 0.2 * np.sin(t * np.pi / 6))
    forecast = etsjax.fit(y + rng.normal(size=75), period=12).forecast(12)
    (lower, upper), paths = forecast.interval(80), forecast.sample(20_000)
    np.testing.assert_allclose(((lower <= paths) & (paths <= upper)).mean(axis=0), 0.8, atol=0.025)


def after_an_odd_value(last):
    fit = etsjax.fit(np.append(np.random.default_rng(32).normal(100, 2, 60), last))
    assert fit.fitted()["discounted"].tolist() == [False] * 60 + [True]
    return fit.forecast(3)


@short_of("reach", (160, 1), goal=(250, 3))
def test_the_interval_after_an_odd_last_value_holds_both_an_accident_and_a_shift(reach):
    highest, steps = reach
    for last in (30, 160, highest):
        forecast = after_an_odd_value(last)
        low, high = forecast.interval(95)
        assert ((low < min(last, 98)) & (high > max(last, 102)))[:steps].all()
        np.testing.assert_allclose(forecast.sample(20_000).mean(axis=0), forecast.mean, rtol=0.01)


@pytest.mark.parametrize("last", [30, 160, 250])
@short_of("share", 0.35, goal=0.045)
def test_an_odd_last_value_moves_the_mean_by_only_a_share_of_its_size(last, share):
    assert np.abs(after_an_odd_value(last).mean - 100).max() < share * abs(last - 100)


def test_limits_hold_for_means_quantiles_and_paths_and_can_be_lifted():
    y = np.random.default_rng(33).normal(100 - 2.5 * np.arange(36), 3)
    assert etsjax.fit(y, nonnegative=False).forecast(18).mean.min() < -15
    for model, options in (("combined", {}), ("AAN", {"nonnegative": True})):
        for values, ceiling in ((y, 1000), (y[::-1], 105)):
            forecast = etsjax.fit(values, model, ceiling=ceiling, **options).forecast(18)
            for part in (forecast.mean, forecast.quantile([0.001, 0.999]), forecast.sample(500)):
                assert 0 <= part.min() <= part.max() <= ceiling
    capped = etsjax.fit(y[::-1], ceiling=105).forecast(6)
    np.testing.assert_allclose(capped.sample(20_000).mean(axis=0), capped.mean, rtol=0.003)


def test_a_negative_value_in_an_update_lifts_the_floor():
    fit = etsjax.fit(np.linspace(40, 2, 30) + np.sin(np.arange(30))).update([1, -1, -2, -4])
    assert fit.forecast(3).mean.max() < 0


@pytest.mark.slow
def test_a_promotion_multiplies_a_count():
    rng = np.random.default_rng(34)
    promotion = np.append(rng.random(300) < 0.1, [0, 1])
    df = pd.DataFrame({"ds": np.arange(302), "y": rng.poisson(2 + 6 * promotion), "x": promotion})
    mean = predict(df[:-2], 2, regressors="x", future=df[-2:])["mean"]
    np.testing.assert_allclose(mean, [2, 8], rtol=0.25)


@pytest.mark.slow
def test_an_effect_is_estimated_from_more_rows_than_the_bank_sees():
    rng = np.random.default_rng(36)
    promotion = rng.random((64, 300)) < 0.1
    table = pd.DataFrame(np.indices(promotion.shape).reshape(2, -1).T, columns=["unique_id", "ds"])
    table = table.assign(y=rng.poisson(2 + 6 * promotion).ravel(), x=promotion.ravel())
    found = etsjax.fit(table, regressors="x").coefficients().query("scale == 'log y'")
    assert len(found) > 56
    assert np.sqrt(np.mean((found["estimate"] - np.log(4)) ** 2)) < 0.14  # the last 96 give 0.2


@short_of("within", 0.25, goal=0.15)
def test_what_was_chosen_is_said(within):
    rng = np.random.default_rng(35)
    fit = etsjax.fit([rng.poisson(0.7, 90), rng.normal(300, 9, 90) * (rng.random(90) < 0.6)])
    summary = fit.summary()
    heaviest = fit.candidates().groupby("unique_id").first()
    assert summary["model"].tolist() == heaviest["model"].tolist()
    np.testing.assert_allclose(summary["chance_of_sale"], [0.5, 0.6], atol=within)
    assert fit.report().count("chance of a sale") == 2
    assert np.isfinite(fit.components()["level"][10:]).mean() > 0.95


@short_of("most", 1000, goal=50)  # of a peak of 150,000
def test_fitted_values_before_a_launch_are_on_the_scale_of_the_data(most):
    growth = 5 * 1.3 ** np.arange(40) * np.random.default_rng(0).lognormal(0, 0.05, 40)
    fit = etsjax.fit([np.r_[np.zeros(zeros), growth] for zeros in (1, 10)], period=12)
    fitted = fit.fitted()
    assert fitted["fitted"].between(0, 2 * growth.max()).all()
    assert fitted.loc[fitted["y"] == 0, "fitted"].max() < most


def test_an_item_that_stopped_while_it_grew_stays_stopped():
    growth = 5 * 1.3 ** np.arange(40) * np.random.default_rng(0).lognormal(0, 0.05, 40)
    mean = etsjax.fit(np.r_[growth, np.zeros(60)], period=12).forecast(12).mean
    assert mean.max() < 0.01 * growth.max()
