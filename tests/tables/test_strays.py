"""One stray row does not change how a table is read, and a refusal gives true advice."""

import re

import dask.dataframe as dd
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


def night(**dates):
    return long(**{name: pd.to_datetime([date]) for name, date in dates.items()})


@pytest.mark.parametrize("date", ["2025-01-30", "2025-06-30", "2025-12-30"])
@pytest.mark.parametrize("stray", ["a", "new"])
def test_a_mistyped_month_does_not_fill_the_others_with_zeros(date, stray):
    table, rows = long(a=DAYS, b=DAYS), night(b="2024-12-30", **{stray: date})
    whole, message = pd.concat([table, rows]), f"'{stray}': {date} is far past .* 2024-12-30"
    with pytest.raises(ValueError, match=message):
        etsjax.fit(table, etsjax.Naive(), absent="zero").update(rows)
    with pytest.raises(ValueError, match=message):
        etsjax.fit(whole, etsjax.Naive(), absent="zero")
    with pytest.raises(ValueError, match=message):
        etsjax.forecast(dd.from_pandas(whole, npartitions=5), 1, "ANN", absent="zero").compute()


def test_a_shop_may_reopen_and_rows_across_a_gap_say_that_it_is_meant():
    table = long(a=DAYS, b=DAYS)
    fit = etsjax.fit(table, etsjax.Naive(), absent="zero")
    for rows in (
        night(a="2025-02-28", b="2025-02-28"),
        long(a=pd.date_range("2024-12-30", "2025-02-28")).assign(y=0.0),
    ):
        whole = etsjax.fit(pd.concat([table, rows]), etsjax.Naive(), absent="zero")
        for each in (whole, fit.update(rows)):
            assert set(each.forecast(1).to_frame()["ds"]) == {pd.Timestamp("2025-03-01")}


def read_for_the_default(table):
    return etsjax._options.Options().read(table, [etsjax.ETS()])


@pytest.mark.parametrize("stray", [1, 0, 0.5])
def test_slow_items_among_fast_ones_are_not_read_as_selling_daily(stray):
    rates = np.repeat([20] * 12 + [0.3], 728)
    table = long(**{f"s{i:02}": DAYS for i in range(13)})
    table["y"] = np.random.default_rng(1).poisson(rates).astype(float)
    assert len(read_for_the_default(table)) == 13
    till = table[table["y"] > 0].copy()
    till.loc[5, "y"] = stray
    with pytest.raises(ValueError, match=r"'s12': 7\d% of its dates.*absent='zero'"):
        read_for_the_default(till)


def test_some_of_many_short_series_lack_a_third_of_their_rows_by_chance():
    table = long(**{f"s{i}": DAYS[:30] for i in range(300)}).sample(frac=0.8, random_state=0)
    assert table["unique_id"].value_counts().min() < 18
    assert len(etsjax._options.Options(freq="day").read(table, [etsjax.ETS()])) == 300


@pytest.mark.parametrize(
    ("steps", "period"),
    [([28, 28, 35], 12), ([14, 17, 14, 16], 24), ([10, 10, 11], 35), ([28] * 12 + [35], 13)],
)
def test_uneven_periods_are_to_be_numbered(steps, period):
    times = pd.Timestamp("2021-01-30") + pd.to_timedelta(np.tile(steps, 12).cumsum(), "D")
    for table in (long(a=times), long(a=times, young=times[-2:])):
        with pytest.raises(ValueError, match=f"'a'.*number the periods.*period={period} ") as error:
            etsjax.fit(table, etsjax.Naive())
        assert "freq=" not in str(error.value)


@pytest.mark.parametrize("late", [1, 20, 200])
@pytest.mark.parametrize(
    ("freq", "step"),
    [("10s", "10 seconds"), ("15min", "15 minutes"), ("h", "1 hour"), ("W", "1 week")],
)
def test_late_readings_are_to_be_rounded(freq, step, late):
    rng, times = np.random.default_rng(0), pd.date_range("2024", periods=200, freq=freq)
    delays = rng.integers(1, 1000, 200) * (rng.permutation(200) < late)
    table = long(a=times + pd.to_timedelta(delays, "ms")).drop([7, 50, 51])
    with pytest.raises(ValueError, match=f"about {step} apart") as error:
        etsjax.fit(table, etsjax.Naive())
    table["ds"] = table["ds"].dt.round(re.search(r"round\('(\w+)'\)", str(error.value))[1])
    assert etsjax.forecast(table, 1, etsjax.Naive())["ds"][0] == times.shift(1)[-1]
