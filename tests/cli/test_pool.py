"""`--pool` reaches the fit."""

from pathlib import Path

import pytest

import etsjax

DOWN = "item,kind,year,sold\n" + "".join(
    f"{item},{year},{year % 7}\n" for item in ("tea,drink", "jam,food") for year in (2021, 2022)
)
ACROSS = "kind,item,2021,2022,2023\ndrink,tea,1,2,3\nfood,jam,4,5,6\n"


def groups():
    dataset = etsjax.load("fit.etsjax")._dataset
    return dict(zip(dataset.ids.values, dataset.groups, strict=True))


@pytest.mark.parametrize(
    ("history", "night", "newcomer"),
    [
        (DOWN, "item,year,sold\ntea,2023,1\n", "item,kind,year,sold\nale,drink,2023,1\n"),
        (ACROSS, "item,2024\ntea,1\n", "kind,item,2024\ndrink,ale,1\n"),
    ],
)
def test_a_night_needs_the_groups_only_for_a_new_series(cli, history, night, newcomer):
    Path("history.csv").write_text(history)
    cli("fit history.csv -m naive --pool kind --fit fit.etsjax")
    cli("update --fit fit.etsjax", piped=night.encode())
    assert "is new" in cli("update --fit fit.etsjax", 1, night.replace("tea", "ale").encode())[1]
    cli("update --fit fit.etsjax", piped=newcomer.encode())
    assert groups() == {"ale": "drink", "jam": "food", "tea": "drink"}


def test_all_is_one_group_and_none_stops_a_hierarchy_pooling(cli):
    Path("history.csv").write_text(DOWN)
    cli("fit history.csv -m naive --id-col item --pool all --fit fit.etsjax")
    assert groups() == {"jam": "", "tea": ""}
    cli("fit history.csv -m naive --hierarchy kind/item --pool none --fit fit.etsjax")
    assert etsjax.load("fit.etsjax")._dataset.groups is None
