import numpy as np
import pandas as pd
import pytest

from etsjax._batch.panel import SeriesError
from etsjax.cli._files.times import in_zone, read_times


def read(texts, form=None, zone=None):
    times = read_times(pd.Index(texts, dtype=object), form)[0]
    return list(times if zone is None else in_zone(times, zone, np.zeros(len(times), int)))


def stamps(*texts):
    return [pd.Timestamp(text) for text in texts]


SPELLINGS = {
    "2024-04-01": "2024-04|2024/4|04/2024|Apr 2024|APRIL 2024|2024 Apr|Apr-24|2024M04|2024 Q2|"
    "2024-Q2|2024Q2|Q2 2024|2024-W14|202404|2024年4月",
    "2024-01-31": "2024-01-31|2024/01/31|31/01/2024|1/31/2024|31.01.2024|31 Jan 2024|31-Jan-24|"
    "January 31st, 2024|Wed, 31 Jan 2024|31JAN2024|20240131|2024-01-30 24:00",
    "2024-01-31 00:30": "2024-01-31T00:30:00|1/31/2024 12:30 AM|31.01.2024, 0:30",
    "2024-01-31 13:00:01.5": "2024-01-31 13:00:01.500|Jan 31, 2024 1:00:01.5 pm",
    "2024-01-31 08:00+05:30": "2024-01-31T08:00:00+05:30|2024-01-31 02:30Z",
}


@pytest.mark.parametrize(
    ("text", "expected"), [(t, e) for e, texts in SPELLINGS.items() for t in texts.split("|")]
)
def test_spellings(text, expected):
    assert read([text]) == stamps(expected)


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d"])
@pytest.mark.parametrize("freq", ["D", "B", "W", "MS", "ME", "QS", "YS"])
def test_a_calendar_is_read_rightly_or_refused(pattern, freq):
    rng, read_rightly = np.random.default_rng(0), 0
    for _ in range(15):
        start = pd.Timestamp("1990-01-01") + pd.Timedelta(days=int(rng.integers(4000)))
        dates = pd.date_range(start, periods=int(rng.integers(3, 40)), freq=freq)
        try:
            found = read(dates.strftime(pattern))
        except SeriesError as error:
            assert "is ambiguous" in error.cause  # noqa: PT017
        else:
            assert found == list(dates)
            read_rightly += 1
    assert read_rightly >= (8 if "%Y" in pattern else 1)


def test_months_are_not_taken_for_days():
    months = pd.date_range("2024-01", periods=14, freq="MS")
    assert read(months.strftime("%m/%d/%Y")) == read(months.strftime("%d/%m/%Y")) == list(months)
    one_year = months[:12].strftime("%m/%d/%Y")
    with pytest.raises(SeriesError, match=r"more than one order.* --date-format dmy") as error:
        read(one_year)
    assert one_year[error.value.row] == "02/01/2024"
    assert read(one_year, "mdy") == list(months[:12])
    assert read(one_year, "dmy") == list(pd.date_range("2024-01", periods=12))
    with pytest.raises(SeriesError, match="no order gives a regular calendar"):
        read(["01/02/2024", "03/07/2024", "11/05/2024"])


def test_years():
    assert read(["1960", "1961"]) == [1960, 1961]
    assert read(["2010-11", "2011-12"]) == [2010, 2011]
    assert read(["Dec-68", "Jan-69", "Jan-01"]) == stamps("1968-12", "1969-01", "2001-01")


def test_numbers_that_may_be_dates_need_the_option():
    for texts, form in ((["45322", "45322.5"], "excel"), (["1706659200", "1706702400"], "unix")):
        with pytest.raises(SeriesError, match=f"--date-format {form}"):
            read(texts)
        assert read(texts, form) == stamps("2024-01-31", "2024-01-31 12:00")
    assert read(["45322", "45323"], "integer") == [45322, 45323]
    assert read(["31|01|2024"], "%d|%m|%Y") == stamps("2024-01-31")


def test_clock_changes():
    days = ["2024-03-31T00:00+01:00", "2024-04-01T00:00+02:00"]
    assert read(days) == stamps("2024-03-31", "2024-04-01")
    hours = read(["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"])
    assert hours[1] - hours[0] == pd.Timedelta(hours=1)
    in_paris = read(["2024-03-30 23:00:00+00", "2024-03-31 22:00:00+00"], zone="Europe/Paris")
    assert [stamp.isoformat(timespec="minutes") for stamp in in_paris] == days
    assert [
        stamp.isoformat(timespec="minutes") for stamp in read(days, zone="Europe/Paris")
    ] == days


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["31/01/2024", "01/31/2024"], "not a valid date with the day first"),
        (["2024-01-01", "2024-13-01"], "not a valid date"),
        (["2024-01-01", "1 Foo 2024"], "not a date"),
        (["2024-01-01 10:00", "2024-01-01 25:00"], "no valid time of day"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], "no UTC offset"),
        (["2024", "2024.25"], "neither a date nor a whole number"),
        (["2023", "2024*"], "is not a number, as '2023' is"),
        (["202412", "202413"], "--date-format integer"),
    ],
)
def test_the_text_at_fault_is_named(texts, message):
    with pytest.raises(SeriesError, match=message) as error:
        read(texts)
    assert error.value.row == 1


def test_days_without_a_year_are_not_taken_for_years():
    with pytest.raises(SeriesError, match="a day with no year"):
        read(["Jan 24", "Jan 25", "Jan 26"])
