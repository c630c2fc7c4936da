"""`etsjax update` reads a night as the history was read, and refuses anything else."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import etsjax
from etsjax.cli import _saved

FIT = "fit.etsjax"


def days(header, *rows):
    return header + "\n" + "".join(f"{row % day}\n" for day in range(1, 21) for row in rows)


LONG = days("item,date,sold", "007,2024-01-%02d,100", "tea,2024-01-%02d,100")
WIDE = days("date,tea,jam", "2024-01-%02d,100,100")
LONE = days("date,sold", "2024-01-%02d,100")
GERMAN = days("Ware;Tag;Menge", "Öl;%02d.01.2024;1.000,5", "Tee;%02d.01.2024;100")
HOURLY = days("site,date,hour,load", "a,2024-01-01,%d,100", "b,2024-01-01,%d,100")
ACROSS = "item,2021,2022,2023\ntea,100,100,100\njam,100,100,100\n"
GRID = "year,Q1,Q2,Q3,Q4\n2022,100,100,100,100\n2023,100,100,100,100\n"


@pytest.fixture
def fit(cli):
    def fit(history, options="", encoding="utf-8"):
        cli(f"fit -m naive --fit {FIT} {options}", piped=history.encode(encoding))

    return fit


@pytest.fixture
def update(cli):
    def update(night, status=0, options="", encoding="utf-8"):
        return cli(f"update --fit {FIT} {options}", status, night.encode(encoding))[1]

    return update


def last():
    """Each series' last value."""
    return etsjax.load(FIT).forecast(1).mean.ravel().tolist()


NIGHTS = {
    "one row": (LONG, "item,date,sold\n007,2024-01-21,5", [5, 100]),
    "a new item": (LONG, "item,date,sold\n9,2024-01-21,5", [100, 100, 5]),
    "more columns": (LONG, "Price,SOLD,Date,Item\n9,5,2024-01-21,tea", [100, 5]),
    "a title": (LONG, "Sales,2024-01-22,7\n\nitem,date,sold\ntea,2024-01-21,5", [100, 5]),
    "the library's names": (LONG, "unique_id,ds,y\ntea,2024-01-21,5", [100, 5]),
    "no header": (LONG.partition("\n")[2], "tea,2024-01-21,5", [100, 5]),
    "date order and mark": (GERMAN, "Ware;Tag;Menge\nTee;01.02.2024;1.234", [1234, 1000.5]),
    "one hour": (HOURLY, "site,date,hour,load\nb,2024-01-01,21,5", [100, 5]),
    "one series": (LONE, "date,price,sold\n2024-01-21,9,5", [5]),
    "some of a wide file": (WIDE, "date,jam\n2024-01-21,5", [100, 5]),
    "more of a wide file": (WIDE, "date,jam,tea,oil\n2024-01-21,5,6,7", [6, 5, 7]),
    "an unnamed index": (WIDE.removeprefix("date"), ",tea,jam\n2024-01-21,5,6", [5, 6]),
    "one column across": (ACROSS, "item,2024\njam,5", [100, 5]),
    "a grid": (GRID, "year,Q1,Q2,Q3,Q4\n2024,5,,,", [5]),
    "a split year": ("year,n\n2009-10,1\n2010-11,2\n", "year,n\n2011-12,5", [5]),
    "a bare column": ("n\n1\n2\n", "n\n1\n2\n5\n", [5]),
}


@pytest.mark.parametrize(("history", "night", "expected"), NIGHTS.values(), ids=list(NIGHTS))
def test_a_night_is_read_as_the_history_was(fit, update, history, night, expected):
    fit(history)
    assert update(night) == ""
    assert last() == expected


REFUSED = {
    "another value": (LONG, "item,date,price\n007,2024-01-21,7", "no column 'sold'"),
    "another id": (LONG, "store,date,sold\nnorth,2024-01-21,7", "no column 'item'"),
    "another date": (LONG, "item,shipped,sold\n007,2024-01-21,7", "no column 'date'"),
    "no header": (LONG, "007,2024-01-21,7", "no column 'item'"),
    "lost zeros": (LONG, "item,date,sold\n7,2024-01-21,7", "history's '007'"),
    "another case": (LONG, "item,date,sold\nTEA,2024-01-21,7", "history's 'tea'"),
    "a rounded code": (LONG, "item,date,sold\n5.01235E+12,2024-01-21,7", "rounded"),
    "garbled accents": (GERMAN, "Ware;Tag;Menge\nÃ–l;21.01.2024;7", "history's 'Öl'"),
    "a failed export": (LONG, "ERROR: connection refused\n", "no rows"),
    "saved another way": (GERMAN, "Ware\tTag\tMenge\nTee\t21.01.2024\t1,234", "--decimal"),
    "no hour": (HOURLY.replace("date", "ds"), "site,ds,load\nb,2024-01-02,5", "no column 'hour'"),
    "another series": (LONE, "date,price\n2024-01-21,7", "no column 'sold'"),
    "long for wide": (WIDE, "item,date,sold\n007,2024-01-21,7", "no series 'item', 'sold'"),
    "a renamed column": (WIDE, "date,tea,jelly\n2024-01-21,7,7", "no series 'jelly'"),
    "an error in a cell": (WIDE, "date,tea,jam\n2024-01-21,7,#REF!", "not a finite number"),
    "long for across": (ACROSS, "item,year,price\ntea,2024,7", "no column 'y'"),
    "no grid": (GRID, "year,price\n2024,7", "no series 'price'"),
    "part of a bare column": ("n\n1\n2\n", "n\n1\n", "whole series"),
}


@pytest.mark.parametrize(("history", "night", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_anything_else_is_refused(fit, update, history, night, cause):
    fit(history)
    before = Path(FIT).read_bytes()
    assert cause in update(night, 1)
    assert Path(FIT).read_bytes() == before


@pytest.mark.parametrize("night", ["", "\n", "item,date,sold\n", "Sales\nitem,date,sold\n,,\nEnd"])
def test_an_empty_night_changes_nothing(fit, update, night):
    fit(LONG)
    before = Path(FIT).read_bytes()
    assert "the fit is as it was" in update(night)
    assert Path(FIT).read_bytes() == before


def test_options_outlast_an_update_in_python_and_a_night_with_its_own(fit, update):
    fit(GERMAN, "--missing -999 --encoding cp1252", "cp1252")
    row = pd.DataFrame({"unique_id": ["Tee"], "ds": pd.Timestamp("2024-01-21"), "y": 5})
    etsjax.load(FIT).update(row).save(FIT)
    night = "Ware;Tag;Stück\nÖl;21.01.2024;-999\nTee;22.01.2024;-"
    update(night, 0, "--target-col Stück --missing - --encoding utf-8")
    assert last() == [5, 1000.5]
    update("Ware;Tag;Menge\nÖl;01.02.2024;8\nTee;01.02.2024;-999", encoding="cp1252")
    assert last() == [5, 8]


def test_a_fit_from_python_is_read_by_its_own_names(update):
    hours = pd.date_range("2024-01-01 04:00", periods=20, freq="h")
    data = pd.DataFrame({"unique_id": [1] * 20 + [2] * 20, "ds": [*hours] * 2, "y": 100})
    etsjax.fit(data, etsjax.Naive()).save(FIT)
    assert "no column 'y'" in update("unique_id,ds,price\n1,2024-01-02 01:00,5", 1)
    update("unique_id,ds,hour,price,y\n2,2024-01-02,0,9,4")
    update("unique_id,ds,hour,price,y\n2,2024-01-02,1,9,5")
    assert last() == [100, 5]


@pytest.mark.parametrize("name", ["one row", "one hour", "one series", "some of a wide file"])
def test_a_fit_that_kept_no_reading_learns_it_from_its_first_night(fit, update, name):
    history, night, expected = NIGHTS[name]
    fit(history)
    replace(etsjax.load(FIT), _reading=None).save(FIT)
    update(night)
    assert last() == expected
    update(night.replace("sold", "cost").replace("load", "cost").replace("jam", "cost"), 1)


def test_a_regressor_of_text_stays_text(fit, update):
    history = days("date,offer,sold", "2024-01-%02d,,100").replace("5,,", "5,leaflet,")
    fit(history, "--regressors offer -m regression")
    assert "history's 'leaflet'" in update("date,offer,sold\n2024-01-21,LEAFLET,5", 1)
    update("date,offer,sold\n2024-01-21,NA,5")
    update("date,offer,sold\n2024-01-22,2,5")
    assert etsjax.load(FIT)._dataset.names.levels == {"offer": ("", "leaflet", "2")}


def test_ids_are_the_same_in_text_and_in_parquet(cli, fit):
    fit(LONG.replace("007", "7").replace("tea", "8"))
    pd.DataFrame({"item": [8], "date": pd.Timestamp("2024-01-21"), "sold": 5}).to_parquet("night")
    cli(f"update night --fit {FIT}")
    assert last() == [100, 5]


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
def test_updates_at_once_take_turns(fit, shared, monkeypatch):
    fit(WIDE)
    together, load = threading.Barrier(3), etsjax.load

    def load_and_let_the_others(path):
        fit = load(path)
        with contextlib.suppress(threading.BrokenBarrierError):
            together.wait(0.5)
        return fit

    def update(day):
        Path(f"{day}.csv").write_text(f"date,tea,jam,new{day}\n2024-01-21,,,{day}")
        options = shared(file=f"{day}.csv", target_col=[f"new{day}"])
        _saved.updated(options, FIT, restate=False, refit=True)

    with monkeypatch.context() as patch, ThreadPoolExecutor(3) as pool:
        patch.setattr(etsjax, "load", load_and_let_the_others)
        list(pool.map(update, [1, 2, 3]))
    assert sorted(last()) == [1, 2, 3, 100, 100]
