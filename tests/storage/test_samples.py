"""Files that earlier versions saved still open, and answer as they did.

The default keeps no estimates, so it answers as a new fit of the same data does.
"""

import json
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from storage.samples.make import (
    FITTED,
    FOLDER,
    UPDATED,
    answers,
    keyed_answers,
    keyed_fit,
    made_up_table,
)

import etsjax
from etsjax._storage.files import FORMAT
from etsjax._storage.records import SCHEMAS

SAMPLES = sorted(FOLDER.glob("*.etsjax"))
POOLED = sorted(FOLDER.glob("pooled/*.etsjax"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_a_sample_gives_its_recorded_forecasts_updates_and_report(path):
    fit = etsjax.load(path)
    found = (keyed_answers if "keyed" in path.name else answers)(fit)
    for name, recorded in json.loads(path.with_suffix(".json").read_text()).items():
        if isinstance(recorded[0], float):
            recorded = pytest.approx(recorded, rel=1e-6, nan_ok=True)
        assert found[name] == recorded, name
    assert str(fit.fitted()["ds"].dt.tz) == "Europe/Berlin"


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
@pytest.mark.filterwarnings("ignore::etsjax.FitWarning", "error:the file has")
def test_a_samples_default_is_a_new_fit_of_its_data(path):
    table = made_up_table()
    if "keyed" in path.name:
        new, options = keyed_fit()["default"], {}
    else:
        new = etsjax.fit(table[table["ds"] < FITTED], {"default": "combined"}, regressors="price")
        options = {"future": table}
    fits = etsjax.load(path)["default"], new
    pd.testing.assert_frame_equal(*(fit.forecast(4, **options).to_frame(80) for fit in fits))


@pytest.mark.parametrize("path", POOLED, ids=lambda path: path.name)
def test_a_sample_keeps_the_season_that_its_group_taught(path):
    np.testing.assert_allclose(etsjax.load(path).forecast(4).mean, [[50, 100, 150, 100]], rtol=0.2)


def old_default(name):
    return etsjax.load(FOLDER / "defaults" / f"{name}.etsjax")


def assert_alike(loaded, new):
    ours, theirs = (fit.forecast(4).to_frame(80).select_dtypes(float) for fit in (loaded, new))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.filterwarnings("error:the file has")
def test_an_old_default_is_made_again_with_its_options_and_wrappers():
    fit = old_default("options")
    y = fit["plain"].fitted()["y"].to_numpy()
    assert_alike(fit["plain"], etsjax.fit(y, period=4, ceiling=70))
    assert_alike(fit["chosen"], etsjax.fit(y, period=4, ceiling=70))
    assert_alike(fit["adjusted"], etsjax.fit(y, etsjax.Deseasonalised(etsjax.ETS()), 4, ceiling=70))
    assert_alike(old_default("best"), etsjax.fit(y, period=4, transform="log").best())


@pytest.mark.slow
def test_an_old_default_with_a_fixed_parameter_is_fitted_as_auto():
    fit = old_default("fixed")
    y = fit.fitted()["y"].to_numpy()
    assert_alike(fit, etsjax.fit(y, etsjax.ETS("auto", alpha=0.3), 4, ceiling=70))


def test_an_old_defaults_own_parameters_are_given_up_with_a_warning():
    with pytest.warns(UserWarning, match="fitted again from its data"):
        fit = old_default("from-core")
    assert_alike(fit, etsjax.fit(fit.fitted()["y"].to_numpy(), period=4))


def test_the_samples_hold_every_format_and_every_kind_of_record():
    formats, tags = set(), set()
    for path in SAMPLES + POOLED:
        index = zipfile.Path(path, "etsjax.json").read_text()
        formats.add(json.loads(index)["format"])
        if json.loads(index)["format"] == FORMAT:
            tags.update(re.findall(r'"record": "([\w-]+)"', index))
    assert formats == set(range(1, FORMAT + 1))
    assert tags == {tag for tag, each in SCHEMAS.items() if "etsjax." in each.kind.__module__}


def test_a_file_of_format_1_is_updated_and_saved_again_whole(tmp_path):
    table, fit = made_up_table(), etsjax.load(FOLDER / "format-1.etsjax")
    fit = fit.update(table[(table["ds"] >= FITTED) & (table["ds"] < UPDATED)])
    fit.save(tmp_path / "fit")
    loaded = etsjax.load(tmp_path / "fit")
    assert loaded.report() == fit.report()
    assert loaded.components().equals(fit.components())
    ours, theirs = (each.forecast(4, future=table).to_frame(80) for each in (loaded, fit))
    assert ours.equals(theirs)


def test_format_1_keeps_the_means_that_its_own_release_gave():
    found = answers(etsjax.load(FOLDER / "format-1.etsjax"))
    for name, means in json.loads((FOLDER / "format-1-released-means.json").read_text()).items():
        assert found[name] == pytest.approx(means, rel=0.01, nan_ok=True), name
