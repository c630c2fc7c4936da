"""What a series' result must not depend on, and what the options do."""

import numpy as np
import pandas as pd
import pytest
from support import seasonal_series

import etsjax
from etsjax import ETS

pytestmark = pytest.mark.filterwarnings("error")
MODELS = ["combined", "auto", "MAdM"]


def bands(data, model="combined", h=12, **options):
    forecast = etsjax.fit(data, model, 12, **options).forecast(h)
    return np.stack([forecast.mean, *forecast.interval(90)])


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(0)
    return [seasonal_series(seed, n=rng.integers(30, 120)) for seed in range(12)]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_neighbours_do_not_matter(series, model):
    together = bands(series, model)
    np.testing.assert_array_equal(bands(series[::-1], model)[:, ::-1], together)
    # The number of series chooses a block's shape, and so the order of XLA's sums. The default
    # works in float32, and has more shapes.
    default = model == "combined"
    alone = bands(series[3], model)
    np.testing.assert_array_equal(bands(series[: 4 if default else 8], model)[:, 3], alone)
    np.testing.assert_allclose(alone, together[:, 3], rtol=1e-5 if default else 1e-13)
    crowd = [seasonal_series(99, n=300), *series * 30]
    np.testing.assert_allclose(bands(crowd, model)[:, -12:], together, rtol=1e-5 * default)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("unit", [1e-9, 7.0, 1e12])
def test_units_do_not_matter(series, model, unit):
    scaled = bands([y * unit for y in series], model)
    np.testing.assert_allclose(scaled / unit, bands(series, model), rtol=1e-5)


@pytest.mark.parametrize("model", [*MODELS, "MMdM"])
def test_the_horizon_does_not_matter(series, model):
    fit = etsjax.fit(series[:2], model, 12)
    short, long = fit.forecast(5), fit.forecast(40)
    np.testing.assert_allclose(short.mean, long.mean[:, :5], rtol=1e-12)
    np.testing.assert_allclose(short.quantile(0.9), long.quantile(0.9)[:, :5], rtol=1e-12)


def test_integers_are_floats(series):
    whole = np.rint(series[0])
    np.testing.assert_array_equal(bands(whole.astype(int)), bands(whole))


def test_row_order_and_absent_dates(series):
    y = series[0].copy()
    table = pd.DataFrame({"ds": pd.date_range("2000-01-31", periods=len(y), freq="ME"), "y": y})
    y[[5, 17, 18]] = np.nan
    shuffled = table.drop([5, 17, 18]).sample(frac=1, random_state=0)
    np.testing.assert_array_equal(bands(shuffled), bands(table.assign(y=y)))


@pytest.mark.parametrize("model", MODELS)
def test_missing_ends_only_move_the_horizon(series, model):
    padded = np.r_[[np.nan] * 7, series[0], [np.nan] * 3]
    np.testing.assert_allclose(bands(padded, model, 9), bands(series[0], model)[:, 3:], rtol=1e-12)


@pytest.mark.parametrize("model", ["auto", "MAdM"])
def test_an_update_is_the_same_recursion(series, model):
    y = series[1].copy()
    y[[-7, -6, -3]] = np.nan
    fit = etsjax.fit(y[:-8], model, 12)
    moved = fit.update(y[-8:-5]).update(y[-5:-1])
    trace = moved.update(y[-1:]).fitted()["fitted"].to_numpy()
    assert moved.forecast(1).mean[0] == pytest.approx(trace[-1], rel=1e-10)
    assert fit.forecast(1).mean[0] == pytest.approx(trace[-8], rel=1e-10)


def test_a_multiplicative_model_refuses_an_update_with_a_zero(series):
    with pytest.raises(ValueError, match="needs positive values"):
        etsjax.fit(series[0], "MAdM", 12).update([0.0])


def test_the_combination_weights_its_candidates(series):
    fit = etsjax.fit(series[0], period=12)
    tried = fit.candidates()
    assert len(tried) == 16
    assert tried["weight"].sum() == pytest.approx(1)
    assert tried["weight"].is_monotonic_decreasing
    best = fit.best()
    assert best.candidates()["model"].tolist() == [tried["model"].iloc[0]]
    assert best.summary()["alpha"].item() == fit.summary()["alpha"].item()
    assert 0 < np.abs(best.forecast(12).mean / fit.forecast(12).mean - 1).max() < 0.1


@pytest.mark.parametrize("criterion", ["aicc", "aic", "bic"])
def test_the_criterion_chooses(series, criterion):
    tried = etsjax.fit(series, ETS("auto", criterion=criterion), 12).candidates()
    lowest = tried.loc[tried.groupby("unique_id")[criterion].idxmin()]
    assert (lowest["weight"] == 1).all()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("ZZN", {"ANN", "MNN", "AAN", "MAN", "AAdN", "MAdN"}),
        ("ANZ", {"ANN", "ANA"}),
        ("ZNM", {"MNM"}),
        (ETS("AZN", beta=0.01), {"AAN", "AAdN"}),
    ],
)
def test_z_means_choose(series, model, expected):
    tried = etsjax.fit(series[0], model, 12).candidates()["model"]
    assert set(tried.str.replace(r"ETS|[(,)]", "", regex=True)) == expected


@pytest.mark.parametrize(
    ("limits", "holds", "k"),
    [
        ({"alpha": 0.5, "beta": (0.0, 0.01)}, lambda s: s.alpha == 0.5 and s.beta <= 0.01, 16),
        ({"alpha": 1.0}, lambda s: s.alpha == 1 and s.gamma == 0, 16),
        ({"alpha": 0.0}, lambda s: s.alpha == 0 and s.beta == 0, 16),
        ({"beta": 0.1}, lambda s: s.beta == 0.1 <= s.alpha, 16),
        ({"gamma": 0.9}, lambda s: s.gamma == 0.9 and s.alpha <= 0.1 + 1e-12, 16),
        ({"alpha": 1.2, "beta": 0.0, "gamma": 0.0}, lambda s: s.alpha == 1.2, 14),
    ],
)
def test_fixed_and_bounded_parameters(series, limits, holds, k):
    for row in etsjax.fit(series, ETS("AAA", **limits), 12).summary().itertuples():
        assert holds(row)
        assert row.aic + 2 * row.loglik == pytest.approx(2 * k)


def test_squared_error_is_what_is_minimised(series):
    def mse(loss):
        return etsjax.fit(series, ETS("MNN", loss=loss)).accuracy()["MSE"].to_numpy()

    additive = etsjax.fit(series, "ANN").accuracy()["MSE"]
    np.testing.assert_allclose(mse("squared"), additive, rtol=1e-5)
    assert mse("likelihood").sum() > mse("squared").sum()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ETS("ABC"), "unknown model"),
        (lambda: ETS("ANN", beta=0.1), "has no beta"),
        (lambda: ETS("AAN", alpha=(0.6, 0.2)), "pair"),
        (lambda: ETS("AAN", alpha=float("nan")), "alpha"),
        (lambda: ETS("AAdN", phi=1.5), "phi"),
        (lambda: ETS("AAA", beta=0.6, gamma=0.6), "no alpha"),
        (lambda: ETS(criterion="r2"), "criterion"),
        (lambda: ETS(loss="l7"), "unknown loss"),
        (lambda: etsjax.fit(np.arange(30.0), "ANA"), "period is 1"),
    ],
)
def test_bad_models_are_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_a_series_that_a_named_model_cannot_fit_gets_nan_and_its_cause(series):
    panel = [series[0], -series[1], series[2][:9], [np.nan, np.nan]]
    with pytest.warns(etsjax.FitWarning, match="3 of 4") as caught:
        fit = etsjax.fit(panel, "MAdM", 12)
    assert len(caught) == 1
    causes = ["ok", "positive", "too short", "no observed"]
    assert all(map(str.__contains__, fit.summary()["status"], causes))
    forecast = fit.forecast(12)
    np.testing.assert_array_equal(forecast.mean[0], bands(series[0], "MAdM")[0])
    assert np.isnan(forecast.mean[1:]).all()
    assert np.isnan(forecast.sample(3)[:, 1:]).all()


def test_a_panel_where_nothing_fits(series):
    with pytest.warns(etsjax.FitWarning):
        fit = etsjax.fit([-series[0]], "MNN").update([[1.0]])
    assert np.isnan(fit.forecast(2).interval(80)).all()
    assert fit.fitted()["fitted"].isna().all()
    assert fit.components()["level"].isna().all()
    assert "positive" in fit.report()


@pytest.mark.parametrize("model", ["combined", "AAdA", "MMdM"])
def test_paths_agree_with_the_intervals(series, model):
    forecast = etsjax.fit(np.r_[series[0], np.nan], model, 12).forecast(15)
    paths, (low, high) = forecast.sample(4000), forecast.interval(80)
    np.testing.assert_allclose(((paths > low) & (paths < high)).mean(axis=0), 0.8, atol=0.035)
    assert (np.abs(paths.mean(axis=0) - forecast.mean) < 0.03 * (high - low)).all()


def test_a_loss_function_is_read_afresh_by_each_fit():
    y, lean = seasonal_series(0, n=40, period=1), [0.0]
    model = etsjax.ETS("ANN", alpha=0.0, loss=lambda y, fitted: (y + lean[0] - fitted) ** 2)
    for lean[0] in (0.0, 10.0):
        assert etsjax.fit(y, model).forecast(1).mean == pytest.approx(y.mean() + lean[0], rel=1e-4)
