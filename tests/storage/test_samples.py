"""Files that earlier versions saved still open, and answer as they did."""

import json
import re
import zipfile

import pytest
from storage.samples.make import FITTED, FOLDER, UPDATED, answers, keyed_answers, made_up_table

import etsjax
from etsjax._storage.files import FORMAT
from etsjax._storage.records import SCHEMAS

SAMPLES = sorted(FOLDER.glob("*.etsjax"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_a_sample_gives_its_recorded_forecasts_updates_and_report(path):
    fit = etsjax.load(path)
    found = (keyed_answers if "keyed" in path.name else answers)(fit)
    for name, recorded in json.loads(path.with_suffix(".json").read_text()).items():
        if isinstance(recorded[0], float):
            recorded = pytest.approx(recorded, rel=1e-6, nan_ok=True)
        assert found[name] == recorded, name
    assert fit["default"].fitted()["discounted"].sum() == ("keyed" not in path.name)
    assert str(fit.fitted()["ds"].dt.tz) == "Europe/Berlin"


def test_the_samples_hold_every_format_and_every_kind_of_record():
    formats, tags = set(), set()
    for path in SAMPLES:
        index = zipfile.Path(path, "etsjax.json").read_text()
        formats.add(json.loads(index)["format"])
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
