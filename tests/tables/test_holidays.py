"""Named days stay with a fit, wherever and whenever it is used."""

import re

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


def columns(dates, named):
    """The calendar's holidays as a table, with only the columns that are ever used."""
    calendar = etsjax.calendar(dates, holidays=named)
    names = fitted(long(a=dates), named)._dataset.almanac.holiday_names
    table = pd.DataFrame(calendar.holidays, dates, names)
    return table.loc[:, table.any()]


def test_a_holiday_has_one_name_and_the_days_beside_it():
    spellings = ["Feast", " feast ", "Feast (estimated)", "Feast (observed, estimated)"]
    table = columns(DAYS, pd.DataFrame({"ds": DAYS[[10, 11, 100, 200]], "name": spellings}))
    assert {name: np.flatnonzero(column).tolist() for name, column in table.items()} == {
        "Feast": [10, 11, 100, 200],
        "Feast, the day before": [9, 99, 199],
        "Feast, the day after": [12, 101, 201],
        "Feast, more when observed": [200],
    }


@pytest.mark.parametrize("country", ["CN", "HU", "PK", "KR"])
def test_a_countrys_names_do_not_change_with_the_year(country):
    titles = fitted(long(a=DAYS), country)._dataset.holidays.titles
    assert not re.search(r"estimated|observed|\d\d/|Alternative", " ".join(titles))


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2020", periods=8, freq="QS"),
        pd.date_range("2020", periods=8, freq="QE"),
        pd.date_range("2020", periods=8, freq="BQE"),
        pd.date_range("2020", periods=8, freq="QS") + pd.DateOffset(months=1, days=14),
        pd.period_range("2020", periods=8, freq="Q"),
    ],
)
def test_a_holiday_is_in_its_own_quarter(dates):
    named = pd.DataFrame({"ds": pd.to_datetime(["2020-04-01", "2020-06-30"]), "name": "x"})
    assert etsjax.calendar(dates, holidays=named).holidays.ravel().tolist() == [0, 2, *[0] * 6]


@pytest.mark.parametrize("key", [7, 7.0, "7", " 7"])
def test_an_id_is_known_whatever_its_type(key):
    table = long(a=DAYS, b=DAYS).assign(unique_id=lambda t: np.where(t["unique_id"] == "a", 3, 7))
    days = pd.DataFrame({"unique_id": [key], "ds": DAYS[-1:], "name": "fair"})
    assert marked(fitted(table, days), "2024-06-30") == [0, 1]


def test_a_countrys_names_from_an_older_version_keep_their_days():
    day = np.datetime64("2024-06-17").astype(int)[None]
    old = holidays.Holidays(("Eid al-Adha (estimated)",), "PK", day, 0 * day, 0 * day - 1)
    (place,) = np.flatnonzero(old.within(0 * day, day, day))
    assert old.titles[place].endswith("Adha")
