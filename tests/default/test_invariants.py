"""Seeded properties of the default, over simulated series of every kind and length."""

import jax
import numpy as np
import pytest

import etsjax
from etsjax import core
from etsjax._training.simulator import simulated

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module", params=[1, 12, 7])
def panel(request):
    """A period, and 200 series from one value up."""
    rng, period = np.random.default_rng(request.param), request.param
    lengths = [1, 2, 3, *rng.integers(4, 140, 197)]
    cycles = (period,) * (period > 1)
    return period, [simulated(rng, length, cycles, None).astype(float) for length in lengths]


def bands(period, series):
    forecast = etsjax.fit(series, period=period).forecast(12)
    return np.stack([forecast.mean, *forecast.interval(95)])


def sizes(series):
    return np.array([np.abs(y).max() for y in series])[:, None]


def test_a_forecast_is_finite_and_in_order(panel):
    mean, low, high = bands(*panel)
    assert np.isfinite([mean, low, high]).all()
    assert (low <= high).all()
    assert (low[[y.min() >= 0 for y in panel[1]]] >= 0).all()


@pytest.mark.parametrize("unit", [1e-100, 37.0, 1e100])
def test_a_forecast_scales_with_its_data(panel, unit):
    period, series = panel
    series = [np.pi * 1000 * y for y in series]  # whole numbers mean something, so there are none
    change = bands(period, [unit * y for y in series]) / unit - bands(period, series)
    assert (np.abs(change) <= 1e-3 * sizes(series)).all()


def test_a_forecast_stays_near_the_range_of_its_data(panel):
    period, series = panel
    long = [len(y) >= 24 for y in series]
    assert (np.abs(bands(period, series)[0]) <= 10 * sizes(series))[long].all()


def test_a_small_change_in_one_value_changes_little(panel):
    period, series = panel
    rng = np.random.default_rng(0)
    nudged = [
        y + 1e-5 * np.abs(y).max() * (np.arange(len(y)) == rng.integers(len(y))) for y in series
    ]
    before, after = bands(period, series)[0], bands(period, nudged)[0]
    assert (np.abs(after - before) <= 0.01 * np.maximum(sizes(series), sizes(before))).all()


def test_intervals_and_a_stock_hold_what_they_say():
    rng = np.random.default_rng(0)
    series = np.array([simulated(rng, 96, (12,), None) for _ in range(700)])
    series = series[(series % 1 != 0).any(axis=1) & (series != 0).all(axis=1)][:256]
    forecast, actual = etsjax.fit(series[:, :84], period=12).forecast(12), series[:, 84:]
    for level in (80, 95):
        low, high = forecast.interval(level)
        assert np.mean((low <= actual) & (actual <= high)) == pytest.approx(level / 100, abs=0.045)
    assert np.mean(actual.sum(axis=1) <= forecast.total_quantile(0.95)) > 0.92


@pytest.mark.parametrize("returns", [1, 3])
def test_a_few_returns_do_not_remove_the_floor(returns):
    rng = np.random.default_rng(returns)
    y = rng.poisson([[0.8], [5], [300]], (3, 60)) * 1.0
    y[:, [7, 25, 51][:returns]] = -1
    forecast = etsjax.fit(y, period=12).forecast(12)
    assert forecast.quantile(0.0001).min() == forecast.sample(2000).min() == 0


@pytest.mark.slow
def test_core_gives_the_tables_forecast_in_its_own_precision():
    y = 1e9 + np.random.default_rng(1).normal(size=40).cumsum()
    model, table = core.Model("combined"), etsjax.fit(y).forecast(6)
    with jax.enable_x64(True):
        params = core.fit(model, y, weights=np.ones(40)).params
        found = core.forecast(model, params, np.append(y, [5.0] * 8), 6, length=40)
        assert found.mean.dtype == np.float64
        np.testing.assert_allclose(found.mean, table.mean, rtol=0, atol=0.01)
        np.testing.assert_allclose(found.quantile(0.9), table.quantile(0.9), rtol=0, atol=0.01)
        single = (y - 1e9).astype(np.float32)
        shapes = jax.eval_shape(
            lambda y: core.forecast(model, core.fit(model, y).params, y, 6), single
        )
    assert {part.dtype for part in jax.tree.leaves(shapes)} == {np.dtype(np.float32)}


@pytest.mark.slow
def test_gradients_in_the_data_and_in_every_learned_number():
    model, rng = core.Model("combined", period=(2, 4)), np.random.default_rng(2)
    y = rng.poisson(np.resize([1, 4, 9, 3], 30)) * 1.0

    @jax.jit
    @jax.value_and_grad
    def loss(inputs):
        params = core.fit(model, inputs["y"], learned=inputs["learned"]).params
        forecast = core.forecast(model, params, inputs["y"], 4)
        return forecast.crps(np.array([1.0, 5, 7, 2])).sum() + forecast.quantile(0.9).sum()

    with jax.enable_x64(True):
        inputs = {"y": y, "learned": jax.tree.map(np.float64, core.pretrained())}
        gradient = loss(inputs)[1]  # of counts
        assert all(np.isfinite(part).all() and part.any() for part in jax.tree.leaves(gradient))
