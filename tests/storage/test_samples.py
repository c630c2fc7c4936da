"""Files that earlier versions saved still open, and answer as they did."""

import json
import re
import zipfile

import pytest
from storage.samples.make import FOLDER, answers

import etsjax
from etsjax._methods.stored import CLASSES
from etsjax._storage.archive import FORMAT

SAMPLES = sorted(FOLDER.glob("*.etsjax"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_a_sample_gives_its_recorded_forecasts_updates_and_report(path):
    fit = etsjax.load(path)
    found = answers(fit)
    for name, recorded in json.loads(path.with_suffix(".json").read_text()).items():
        if isinstance(recorded[0], float):
            recorded = pytest.approx(recorded, rel=1e-8, nan_ok=True)
        assert found[name] == recorded, name
    assert fit["default"].fitted()["discounted"].sum() == 1
    assert str(fit.fitted()["ds"].dt.tz) == "Europe/Berlin"


def test_the_samples_hold_every_format_and_every_stored_class():
    formats, tags = set(), set()
    for path in SAMPLES:
        index = zipfile.Path(path, "etsjax.json").read_text()
        formats.add(json.loads(index)["format"])
        tags.update(re.findall(r'"class": "(\w+)"', index))
    assert formats == set(range(1, FORMAT + 1))
    assert tags == {tag for tag, cls in CLASSES.items() if cls.__module__.startswith("etsjax.")}
