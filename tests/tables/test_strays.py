"""One stray row does not change how a table is read, and a refusal gives true advice."""

import numpy as np
import pandas as pd
import pytest
from table_support import long

import etsjax

DAYS = pd.date_range("2023-01-02", periods=728)
SUNDAYS = DAYS[6::7]


def closed_days(fit):
    """Of the first series, whose first row is on a Monday."""
    closures = fit._dataset.closures
    return [] if closures is None else np.flatnonzero(closures[0]).tolist()


@pytest.mark.parametrize(
    ("opened", "closed"),
    [
        ([], [6]),
        ([50], [6]),
        ([102, 103], [6]),
        ([47, 48, 49, 50], [6]),
        ([100, 102, 103], []),
        (range(0, 104, 2), []),
    ],
)
def test_a_few_open_sundays_do_not_open_them_all(opened, closed):
    table = long(a=DAYS.difference(SUNDAYS).union(SUNDAYS[opened]))
    assert closed_days(etsjax.fit(table, etsjax.Naive())) == closed
    fit = etsjax.fit(table[:240], etsjax.Naive())
    for first in range(240, len(table), 20):
        fit = fit.update(table[first : first + 20])
    assert closed_days(fit) == closed


@pytest.mark.parametrize("share", [0.03, 0.1, 0.5])
def test_rows_that_are_absent_at_random_close_no_day(share):
    days = DAYS[np.random.default_rng(0).random(728) < share].union(DAYS[:1])
    assert closed_days(etsjax.fit(long(a=days), etsjax.Naive(), freq="day")) == []


def test_a_sale_on_a_closed_day_is_in_its_sums():
    table = long(a=DAYS.difference(SUNDAYS).union(SUNDAYS[[50]]), b=DAYS)
    fitted = etsjax.fit(table, etsjax.Naive(), hierarchy="unique_id").fitted()
    total = fitted[fitted["unique_id"].isna()]["y"]
    np.testing.assert_array_equal(total, table.groupby("ds")["y"].sum())
