"""Named days stay with a fit, wherever and whenever it is used."""

import numpy as np
import pandas as pd
import pytest
from table_support import in_library, long

import etsjax
from etsjax._tables.calendar import holidays

DAYS = pd.date_range("2023-01-01", "2024-06-30")


def marked(fit, day):
    """How many named days each series has on that day."""
    dataset = fit._dataset
    days = np.full(len(dataset), np.datetime64(day).astype(int))
    return dataset.holidays.within(np.arange(len(dataset)), days, days).sum(axis=0).tolist()


def fitted(table, days, **options):
    dataset = etsjax._options.Options(holidays=days, **options).read(table, [etsjax.ETS()])
    return etsjax.Fit(dataset, {}, False)


def test_a_countrys_days_do_not_depend_on_the_locale(monkeypatch):
    names = set()
    for locale in ("en_US", "de", "C"):
        monkeypatch.setenv("LANGUAGE", locale)
        holidays._in_years.cache_clear()
        names.add(fitted(long(a=DAYS), "DE")._dataset.holidays.titles)
    assert len(names) == 1


def test_a_holiday_that_the_package_renames_is_still_known(monkeypatch):
    fit, look_up = fitted(long(a=DAYS), "US"), holidays._in_years
    monkeypatch.setattr(
        holidays, "_in_years", lambda *args: [(day, name + "!") for day, name in look_up(*args)]
    )
    assert (marked(fit, "2024-11-28"), marked(fit, "2024-11-27")) == ([1], [0])


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.slow
def test_a_series_that_comes_later_has_its_own_days(library, tmp_path):
    days = pd.DataFrame(
        {"unique_id": ["c", None, "a"], "ds": pd.date_range("2024-07-01", periods=3), "name": "x"}
    )
    first = etsjax.fit(
        in_library(library, long(b=DAYS, c=DAYS)), holidays=in_library(library, days)
    )
    first.select(["b"]).save(tmp_path / "fit")
    fit = etsjax.load(tmp_path / "fit").update(long(a=DAYS, c=DAYS))
    assert [marked(fit, f"2024-07-0{day}") for day in "123"] == [[0, 0, 1], [1, 1, 1], [1, 0, 0]]


def test_a_sum_has_the_days_of_its_series():
    days = pd.DataFrame({"unique_id": ["b"], "ds": DAYS[-1:], "name": "fair"})
    fit = fitted(long(a=DAYS, b=DAYS), days, hierarchy="unique_id")
    assert marked(fit, "2024-06-30") == [1, 0, 1]
