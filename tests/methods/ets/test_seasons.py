"""Several seasons, fractional ones, and the calendar, in tables and in `core`."""

import jax
import numpy as np
import pandas as pd
import pytest

import etsjax
from etsjax import core

T = np.arange(150)
SIGNAL = 100 + np.array([9, -3, -6])[T % 3] + 8 * np.sin(2 * np.pi * T / 10)
Y = (SIGNAL + np.random.default_rng(0).normal(0, 1, 150))[:120]
HOURS = pd.date_range(
    "2024-02-24", periods=960, freq="h", tz="Europe/Berlin"
)  # the clocks change at 866
LOAD = pd.Series(10 + 40.0 * (HOURS.hour == 8), HOURS) * np.random.default_rng(1).lognormal(
    0, 0.03, 960
)


@pytest.mark.parametrize("code", ["ANA", pytest.param("MNM", marks=pytest.mark.slow)])
def test_a_named_model_has_a_gamma_and_a_component_for_each_season(code, tmp_path):
    etsjax.fit(Y[:110], code, (3, 10)).update(Y[110:]).save(tmp_path / "fit")
    fit = etsjax.load(tmp_path / "fit")
    forecast = fit.forecast(30)
    assert np.abs(forecast.mean - SIGNAL[120:]).mean() < 0.8
    assert {"gamma_3", "gamma_10"} <= set(fit.summary())
    assert {"season_3", "season_10"} <= set(fit.components())
    np.testing.assert_allclose(
        np.quantile(forecast.sample(2000), 0.9, axis=0), forecast.quantile(0.9), atol=0.3
    )
    with jax.enable_x64(True):
        np.testing.assert_allclose(core.forecast(*fit.to_core(), Y, 30).mean, forecast.mean)


def test_a_fixed_gamma_is_each_seasons_and_free_ones_share_the_range():
    fixed, bounded = (
        etsjax.fit(Y[:110], etsjax.ETS("ANA", gamma=gamma), (3, 10)).summary().iloc[0]
        for gamma in (0.1, (0.2, 0.3))
    )
    np.testing.assert_allclose([*fixed[["gamma_3", "gamma_10", "gamma"]]], [0.1, 0.1, 0.2])
    np.testing.assert_allclose([*bounded[["gamma_3", "gamma_10"]]], 0.1, atol=1e-3)


@pytest.mark.slow
def test_a_fit_of_several_seasons_has_a_gradient():
    model = core.Model("ANA", (3, 10))
    with jax.enable_x64(True):
        run = jax.jit(
            jax.value_and_grad(
                lambda y: core.forecast(model, core.fit(model, y).params, y, 5).mean.sum()
            )
        )
        (value, gradient), change = run(Y), 1e-4 * np.random.default_rng(2).normal(size=120)
        assert float(gradient @ Y) == pytest.approx(float(value), rel=1e-4)
        assert float(gradient @ change) == pytest.approx(
            float(run(Y + change)[0] - run(Y - change)[0]) / 2, rel=0.02
        )


@pytest.mark.parametrize("model", ["combined", pytest.param("ANA", marks=pytest.mark.slow)])
def test_a_fractional_period_does_not_slip(model):
    t = np.arange(292)
    signal = 100 + 30 * np.sin(2 * np.pi * t / 12.4)
    y = signal + np.random.default_rng(0).normal(0, 1, len(t))
    assert np.abs(etsjax.fit(y[:250], model, 12.4).forecast(42).mean - signal[250:]).mean() < 3


@pytest.mark.parametrize("model", ["combined", etsjax.SeasonalNaive()], ids=str)
@pytest.mark.parametrize("rows", [850, 900])
@pytest.mark.slow
def test_a_peak_keeps_its_local_hour_through_every_verb(model, rows, tmp_path):
    etsjax.fit(LOAD[:840], model).update(LOAD[840:rows]).save(tmp_path / "fit")
    fit = etsjax.load(tmp_path / "fit")
    forecast, peaks = fit.forecast(48), HOURS[rows : rows + 48].hour == 8
    np.testing.assert_array_equal(forecast.mean > 30, peaks)
    np.testing.assert_array_equal(forecast.sample(64).mean(axis=0) > 30, peaks)
    assert fit.fitted()["residual"].abs().max() < 10


def test_a_backtest_crosses_a_clock_change():
    for refit in (True, False):
        tested = etsjax.backtest(LOAD, 48, refit=refit)
        assert (tested["ETS"] - tested["y"]).abs().max() < 10


@pytest.mark.slow
def test_dated_rows_get_the_same_forecast_in_core_and_a_gradient():
    days = pd.date_range("2022-01-01", periods=514)
    rng, marked = np.random.default_rng(3), pd.DataFrame({"ds": days[5::36], "name": "fair"})
    y = (
        np.where(days.day_of_week == 5, 150, 100)
        * np.where(days.isin(marked["ds"]), 2, 1)
        * rng.lognormal(0, 0.05, 514)
    )
    past, model = pd.Series(y, days)[:500], core.Model("combined")
    fit, calendar = (
        etsjax.fit(past, holidays=marked),
        etsjax.calendar(days[:500], 14, holidays=marked),
    )
    assert fit.summary()["seasons"].item().startswith("week")
    (effect,) = fit.coefficients().itertuples()
    assert (effect.term, effect.scale) == ("fair", "log y")
    assert effect.estimate == pytest.approx(np.log(2), abs=4 * effect.std_error)

    def total(y):
        params = core.fit(model, y, calendar=calendar).params
        mean = core.forecast(model, params, y, 14, calendar=calendar).mean
        return mean.sum(), (mean, params)

    with jax.enable_x64(True):
        (value, (mean, params)), gradient = jax.jit(jax.value_and_grad(total, has_aux=True))(
            y[:500]
        )
    np.testing.assert_allclose(mean, fit.forecast(14).mean, rtol=1e-6)
    np.testing.assert_allclose(
        etsjax.from_core(past, model, params, holidays=marked).forecast(14).mean, mean, rtol=1e-6
    )
    assert np.dot(gradient, y[:500]) == pytest.approx(float(value), rel=1e-5)


def test_closed_times_are_zero_unless_they_are_missing():
    days = pd.date_range("2023-01-02", periods=364)
    y = pd.Series(np.random.default_rng(5).normal(100, 5, 364), days)[days.day_of_week < 6]
    fit = etsjax.fit(y[:-6]).update(y[-6:])
    assert (fit.forecast(7).sample(9)[:, 0] == 0).all()
    assert fit.forecast(7).mean[1:].min() > 90
    assert etsjax.fit(y, absent="missing").forecast(7).mean.min() > 90
    assert fit.summary()["seasons"].item() == "none"
    logged = etsjax.fit(y, transform="log").forecast(7)
    for values in (logged.mean, logged.quantile(0.9), logged.sample(9).mean(axis=0)):
        assert values[0] == 0
        assert values[1:].min() > 90


def test_a_long_gap_and_a_regressor_leave_the_week_whole():
    rng, days = np.random.default_rng(6), pd.date_range("2023-01-02", periods=414)
    table = pd.DataFrame({"ds": days, "heat": rng.uniform(0, 10, 414)})
    signal = np.where(days.day_of_week < 5, 100, 60) + 3 * table["heat"]
    table["y"] = (signal + rng.normal(0, 1, 414)).mask((table.index > 200) & (table.index < 390))
    fit = etsjax.fit(table[:400], regressors="heat")
    assert np.abs(fit.forecast(14, future=table).mean - signal[400:]).max() < 2
    (effect,) = fit.coefficients().itertuples()
    assert effect.estimate == pytest.approx(3, abs=4 * effect.std_error)
    # Effects may drift, so today's rests mostly on the ten rows since the gap.
    assert effect.std_error < 0.3
    assert etsjax.fit(table[:200], regressors="heat").coefficients()["std_error"].item() < 0.1
