import numpy as np
import pytest
from table_support import Walk

import etsjax

DATA = [[10, 11, 10, 11, 10, 11, 10], [5, 5, 5], [1, 2, 3, 4, 9]]
FIT = etsjax.fit(DATA, Walk())


def test_paths_agree_with_the_intervals():
    forecast = FIT.forecast(4)
    paths = forecast.sample(20_000)
    assert paths.shape == (20_000, 3, 4)
    np.testing.assert_allclose(np.quantile(paths, [0.1, 0.9], 0), forecast.interval(80), atol=0.08)
    assert abs(np.corrcoef(paths[:, 0, 0], paths[:, 1, 0])[0, 1]) < 0.03
    assert etsjax.fit(DATA[0], Walk()).forecast(4).sample(5).shape == (5, 4)


@pytest.mark.parametrize("bootstrap", [False, True])
def test_paths_depend_on_the_seed_and_not_on_the_horizon(bootstrap):
    short = FIT.forecast(2).sample(9, seed=1, bootstrap=bootstrap)
    longer = FIT.forecast(5).sample(9, seed=1, bootstrap=bootstrap)
    np.testing.assert_array_equal(short, longer[..., :2])
    assert not np.array_equal(short, FIT.forecast(2).sample(9, seed=2, bootstrap=bootstrap))


def test_the_bootstrap_draws_each_series_own_errors():
    forecast = FIT.forecast(1)
    shocks = (forecast.sample(500, bootstrap=True) - forecast.mean)[..., 0].round(9)
    assert set(shocks[:, 0]) == {-1, 1}
    assert len(set(shocks[:, 1])) == 500  # errors that never vary leave nothing to resample
    assert sorted(set(shocks[:, 2])) == pytest.approx([-(3**-0.5), 3**0.5])


def test_the_total_allows_for_errors_that_persist(monkeypatch):
    monkeypatch.setattr("etsjax._results.sampling._BATCH_VALUES", 900)
    spread = 1.2815516 * np.sqrt(1 + 4 + 9)
    expected = 3 * np.array([10, 5, 9]) + np.array([[-spread], [spread]])
    np.testing.assert_allclose(FIT.forecast(3).total_quantile([0.1, 0.9]), expected, atol=0.2)
    assert etsjax.fit(DATA[0], Walk()).forecast(3).total_quantile(0.5) == pytest.approx(30, abs=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda forecast: forecast.sample(0), "paths"),
        (lambda forecast: forecast.sample(10**9), "limit"),
        (lambda forecast: forecast.sample(1, seed=-1), "seed"),
        (lambda forecast: forecast.quantile(95), "probability"),
        (lambda forecast: forecast.total_quantile(0), "probability"),
        (lambda forecast: forecast.interval(0.95), "percentage"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(FIT.forecast(2))


@pytest.mark.parametrize("steps", [1, 28, 1095])
def test_a_total_needs_only_the_few_shared_paths_at_any_horizon(steps, monkeypatch):
    monkeypatch.delattr("etsjax._results.sampling.Sampler.paths")
    spread = 1.6448536 * np.linalg.norm(np.arange(1, steps + 1))
    found = etsjax.fit(DATA[0], Walk()).forecast(steps).total_quantile(0.95)
    assert found - 10 * steps == pytest.approx(spread, rel=0.02)


@pytest.mark.parametrize("model", ["combined", etsjax.Best({"only": etsjax.ETS()}, h=12)])
def test_bootstrapped_paths_of_a_slow_mover_keep_its_mean(model):
    y = np.random.default_rng(9).poisson(0.1, 60)
    forecast = etsjax.fit(y, model, period=12).forecast(12)
    paths = forecast.sample(8000, bootstrap=True)
    assert paths.mean() == pytest.approx(forecast.mean.mean(), rel=0.05)


def test_the_defaults_totals_are_those_of_many_paths_at_any_scale():
    rng = np.random.default_rng(0)
    amounts = 100 * np.exp(rng.normal(0, 0.05, 60).cumsum() + rng.normal(0, 0.1, 60))
    data = [amounts, amounts * 1e60, rng.poisson(0.5, 60), rng.poisson(20, 60)]
    forecast = etsjax.fit(data, period=12).forecast(12)
    paths = forecast.sample(20_000)
    for steps in (5, 12):
        found = forecast.totals(0.9, steps)["ETS"].to_numpy()
        expected = np.quantile(paths[..., :steps].sum(axis=-1), 0.9, axis=0)
        np.testing.assert_allclose(found[:2], expected[:2], rtol=0.01)
        np.testing.assert_allclose(found[2:], expected[2:], rtol=0.01, atol=1)
        assert (found[2:] % 1 == 0).all()
