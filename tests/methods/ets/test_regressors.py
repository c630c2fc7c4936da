import re

import numpy as np
import pandas as pd
import pytest

import etsjax

pytestmark = pytest.mark.filterwarnings("error")
COLUMNS = ["price", "promotion"]


def shop(seed, n=100, growth=0):
    """Sales with a wandering level, where price has the effect -4 and a promotion +60.

    Only as the level grows can those be told from effects that multiply.
    """
    rng = np.random.default_rng(seed)
    price, promotion = rng.normal(20, 1, n), 1.0 * (np.arange(n) % 29 == 9)
    errors = rng.normal(0, 2, n)
    y = 300 + 0.3 * (np.cumsum(errors) - errors) + errors - 4 * price + 60 * promotion
    y += growth * np.arange(n)
    columns = {"price": price, "promotion": promotion, "ignored": "text"}
    return pd.DataFrame({"unique_id": seed, "ds": np.arange(n), "y": y, **columns})


def reported(fit, series, name):
    line = re.search(rf"{name} +(\S+) +\(standard error (\S+)\)", fit.report(series))
    return float(line[1]), float(line[2])


@pytest.mark.parametrize(("model", "growth"), [("combined", 3), ("ANN", 0)])
@pytest.mark.slow
def test_known_coefficients_are_recovered_with_honest_errors(model, growth):
    table = pd.concat([shop(seed, growth=growth) for seed in range(60)])
    table.loc[table["ds"].isin([20, 21, 50]), "y"] = np.nan
    fit = etsjax.fit(table, model, regressors=COLUMNS)
    assert not fit.fitted()["discounted"].any()
    added = fit.coefficients().query("scale == 'y'")
    assert len(added) >= 0.7 * 2 * 60
    for name, truth in (("price", -4), ("promotion", 60)):
        estimate, error = added[added["term"] == name][["estimate", "std_error"]].to_numpy().T
        assert estimate.mean() == pytest.approx(truth, abs=3 * error.mean() / np.sqrt(len(error)))
        assert ((estimate - truth) / error).std() == pytest.approx(1, abs=0.25)


def test_future_values_move_the_forecast_through_update_and_save(tmp_path):
    table = shop(0, 112, growth=3)
    etsjax.fit(table[:90], regressors=COLUMNS).save(tmp_path / "fit")
    fit, future = etsjax.load(tmp_path / "fit").update(table[90:100]), table[100:]
    planned = fit.forecast(12, future=future)
    dearer = fit.forecast(12, future=future.assign(price=future["price"] + 1))
    np.testing.assert_allclose(dearer.mean - planned.mean, -4, atol=0.6)
    np.testing.assert_allclose(planned.sample(2000).mean(axis=0), planned.mean, atol=0.4)
    trace = fit.update(future[:1]).fitted()["fitted"]
    # The default's fitted values use the effects and weights of all the rows, this one too.
    assert planned.mean.ravel()[0] == pytest.approx(trace.iloc[-1], abs=1)


def test_regressors_win_a_backtest():
    def error(**options):
        result = etsjax.backtest(shop(1), h=6, windows=4, **options)
        return (result["y"] - result["ETS"]).abs().mean()

    assert error(regressors=COLUMNS) < 0.5 * error()


@pytest.mark.parametrize(("model", "origin", "rtol"), [("combined", 0, 1e-5), ("ANN", 1e9, 1e-7)])
def test_the_columns_units_do_not_matter(model, origin, rtol):
    """The default works in float32, and judges a change in a price by the price's size."""
    table = shop(2, 104)
    other = table.assign(price=table["price"] * 1e6 + origin)
    means = [
        etsjax.forecast(t[:100], 4, model, regressors=COLUMNS, future=t[100:])
        for t in (table, other)
    ]
    np.testing.assert_allclose(means[0]["ETS"], means[1]["ETS"], rtol=rtol)


def test_a_constant_column_has_no_effect_and_collinear_ones_are_named():
    table = shop(3)
    fit = etsjax.fit(table.assign(promotion=1.0), "ANN", regressors=COLUMNS)
    assert reported(fit, 3, "promotion") == (0, np.inf)
    row = fit.summary().iloc[0]
    assert row["aic"] + 2 * row["loglik"] == pytest.approx(2 * 4)
    twin = table.assign(promotion=2 * table["price"] + 1).drop(columns="unique_id")
    with pytest.raises(ValueError, match="collinear columns 'price', 'promotion'"):
        etsjax.fit(twin, "ANN", regressors=COLUMNS)


def test_a_spike_is_still_set_aside():
    table = shop(4)
    table.loc[99, "y"] *= 20
    discounted = etsjax.fit(table, regressors=COLUMNS).fitted()["discounted"]
    assert np.flatnonzero(discounted).tolist() == [99]


def test_a_spike_does_not_take_the_promotions_with_it():
    table = shop(4, 101).assign(promotion=lambda t: 1.0 * t["ds"].isin([9, 38, 67, 100]))
    table.loc[96, "y"] -= 60
    table.loc[50, "y"] *= 30
    fit = etsjax.fit(table[:100], regressors=COLUMNS)
    assert np.flatnonzero(fit.fitted()["discounted"]).tolist() == [50]
    on, off = (fit.forecast(1, future=table.assign(promotion=flag)).mean for flag in (1, 0))
    assert on - off == pytest.approx(60, abs=4)


@pytest.mark.parametrize("wobble", [1e-2, 1e-7])
def test_a_column_that_hardly_moved_does_not_throw_the_forecast(wobble):
    rng = np.random.default_rng(1)
    table = pd.concat([shop(seed, 102) for seed in range(12)])
    price = np.where(table["ds"] < 100, 2 - wobble * (table["ds"] == 40), 2.2)
    table = table.assign(y=rng.poisson(50, len(table)), price=price)
    fit = etsjax.fit(table[table["ds"] < 100], regressors=COLUMNS)
    for each in (fit, fit.update(table[table["ds"] == 100])):
        np.testing.assert_allclose(each.forecast(1, future=table).mean, 50, atol=20)


def test_intervals_and_paths_widen_where_a_column_leaves_its_range():
    table = shop(5, 101)
    fit = etsjax.fit(table[:100], regressors=COLUMNS)
    usual, far = (fit.forecast(1, future=table.assign(price=price)) for price in (20, 60))
    shown = 4 * np.ptp(table["price"][:100])
    assert -2 * shown < far.mean - usual.mean < -shown
    low, high = far.interval(95)
    assert low < usual.mean - 160 < high
    drawn = np.quantile(far.sample(4000), [0.025, 0.975])
    assert np.ptp(drawn) == pytest.approx(np.ptp(far.interval(95)), rel=0.06)


def test_a_spike_among_a_regressors_wide_swings_is_found():
    table = shop(6).assign(y=lambda t: t["y"] + 2000 - 50 * t["price"])
    table.loc[99, "y"] += 100
    discounted = etsjax.fit(table, regressors=COLUMNS).fitted()["discounted"]
    assert np.flatnonzero(discounted).tolist() == [99]
