"""The verbs on real ETS fits. The tests of each verb use a simpler method."""

import numpy as np
import pandas as pd
import pytest
from table_support import long, months

import etsjax
from etsjax._options import Options

SEASON = 1 + 0.2 * np.sin(np.arange(120) * np.pi / 6)
NOISE = np.random.default_rng(0).normal(1, 0.03, 120)
TABLE = long(a=months(60), b=months(60)).assign(y=(100 + np.arange(120)) * SEASON * NOISE)
PAST, LATER = TABLE[TABLE["ds"] < "2024-07"], TABLE[TABLE["ds"] >= "2024-07"]


@pytest.fixture(scope="module")
def fit():
    return etsjax.fit(PAST)


def test_the_default_call(fit):
    out = etsjax.forecast(PAST, 6, level=[80, 95])
    pd.testing.assert_frame_equal(out, fit.forecast(6).to_frame([80, 95]))
    assert list(out.columns)[:4] == ["unique_id", "ds", "ETS", "ETS-lo-80"]
    np.testing.assert_allclose(out["ETS"], LATER["y"], rtol=0.12)


def test_every_table_of_a_combined_fit(fit):
    weights = fit.candidates().groupby("unique_id")["weight"]
    np.testing.assert_allclose(weights.sum(), 1)
    np.testing.assert_allclose(weights.max(), fit.summary()["weight"])
    assert fit.best().summary()["model"].equals(fit.summary()["model"])
    assert fit.summary()["model"][0] in fit.report()
    assert {"level", "slope", "season", "remainder"} <= set(fit.components().columns)
    assert (fit.accuracy()["MASE"] < 1).all()
    assert (fit.accuracy(LATER)["MASE"] < 1).all()
    assert fit.diagnostics()["p_value"].between(0, 1).all()


def test_updates_in_pieces_equal_one_update(fit):
    whole = fit.update(LATER).forecast(6).to_frame(95)
    pieces = fit.update(LATER[:2]).update(LATER[2:]).forecast(6).to_frame(95)
    pd.testing.assert_frame_equal(pieces, whole)
    pd.testing.assert_frame_equal(whole, etsjax.forecast(TABLE, 6, level=95))


def test_paths_agree_with_intervals_and_not_with_the_horizon(fit):
    forecast = fit.forecast(6)
    paths = forecast.sample(4000)
    lower, upper = forecast.interval(80)
    assert np.mean((lower <= paths) & (paths <= upper)) == pytest.approx(0.8, abs=0.02)
    np.testing.assert_allclose(fit.forecast(3).sample(4000), paths[..., :3])


def test_a_loaded_fit_goes_on_as_the_original_does(fit, tmp_path):
    fit.save(tmp_path / "fit")
    loaded = etsjax.load(tmp_path / "fit")
    ours, theirs = (each.update(LATER).forecast(6).to_frame(95) for each in (loaded, fit))
    assert ours.equals(theirs)
    assert loaded.report() == fit.report()


@pytest.mark.parametrize("refit", [True, False])
def test_nothing_after_a_cutoff_reaches_its_forecast(fit, refit):
    spoilt = TABLE.assign(y=TABLE["y"].where(TABLE["ds"] < "2024-07", 1e6))
    out = etsjax.backtest(spoilt, 3, windows=2, refit=refit, level=95)
    first = out[out["cutoff"] == "2024-06-01"]
    expected = fit.forecast(3).to_frame(95)
    pd.testing.assert_frame_equal(first[expected.columns].reset_index(drop=True), expected)


def test_text_names_an_ets_model():
    assert Options(loss="squared").methods("AAN") == {"ETS": etsjax.ETS("AAN", loss="squared")}
    with pytest.raises(ValueError, match="XYZ"):
        etsjax.fit(PAST, "XYZ")
