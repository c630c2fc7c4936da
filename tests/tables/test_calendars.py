import datetime
import functools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from table_support import Walk, as_pandas, in_library, long, months

import etsjax
from etsjax._options import Options
from etsjax._tables.calendar.frequency import Frequency
from etsjax._tables.calendar.survey import Survey, survey
from etsjax._tables.rows import Names
from etsjax._tables.shapes import read_rows


def dates(start, freq, tz=None):
    return pd.date_range(start, periods=40, freq=freq, tz=tz)


def monthly_on(day):
    start = pd.Timestamp(2019, 1, day)
    return pd.DatetimeIndex([start + pd.DateOffset(months=i) for i in range(40)])


CALENDARS = {
    "month starts": (dates("2019-01-01", "MS"), 12),
    "month ends": (dates("2019-01-31", "ME"), 12),
    "mid-month": (monthly_on(15), 12),
    "the 30th": (monthly_on(30), 12),
    "last business days": (dates("2019-01-31", "BME"), 12),
    "first business days": (dates("2019-01-01", "BMS"), 12),
    "months in a zone": (dates("2019-01-01 09:00", "MS", "America/New_York"), 12),
    "quarter starts": (dates("2010-02-01", "QS-FEB"), 4),
    "quarter ends": (dates("2010-06-30", "QE"), 4),
    "half-years": (dates("2000-06-30", "6ME"), 2),
    "years": (dates("1960-01-01", "YS"), 1),
    "ends of February": (dates("1961-02-28", "YE-FEB"), 1),
    "weeks": (dates("2020-01-01", "W-WED"), 52),
    "fortnights": (dates("2020-01-01", "2W"), 26),
    "business days": (dates("1969-12-10", "B"), 5),
    "days": (dates("2020-02-01", "D"), 7),
    "days into summer time": (dates("2021-02-25", "D", "Europe/Berlin"), 7),
    "days out of summer time": (dates("2021-10-20 08:00", "D", "Europe/Berlin"), 7),
    "hours into summer time": (dates("2021-03-26 18:00", "h", "Europe/Berlin"), 24),
    "hours out of summer time": (dates("2021-10-30 18:00", "h", "Europe/Berlin"), 24),
    "six wall hours": (dates("2021-03-24", "6h").tz_localize("Europe/Berlin"), 4),
    "six elapsed hours": (dates("2021-03-24", "6h", "Europe/Berlin"), 4),
    "wall half-days": (dates("2021-10-30 07:30", "12h").tz_localize("America/New_York"), 2),
    "quarter-hours": (dates("2021-01-01 00:05", "15min"), 96),
    "minutes": (dates("2021-01-01", "min"), 1440),
    "integers": (pd.Index(np.arange(-7, 33)), 1),
    "every fifth year": (pd.Index(np.arange(1800, 2000, 5)), 1),
}


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("name", CALENDARS)
def test_the_calendar_continues_and_absent_dates_are_missing(name, library):
    times, period = CALENDARS[name]
    table = in_library(library, long(a=times[:28]).drop([3, 11, 12]).sample(frac=1, random_state=0))
    walk = Walk()
    out = etsjax.forecast(table, 12, walk)
    assert type(out) is type(table)
    assert out["ds"].dtype == table["ds"].dtype
    assert as_pandas(out)["ds"].tolist() == times[28:].tolist()
    panel, _ = walk.calls[0]
    assert panel.period == period
    expected = np.where(np.isin(np.arange(28), [3, 11, 12]), np.nan, np.arange(1.0, 29))
    np.testing.assert_array_equal(panel.values, expected)


@pytest.mark.parametrize(
    ("freq", "period"), [("M", 12), ("Q-MAR", 4), ("Y", 1), ("W-TUE", 52), ("D", 7), ("h", 24)]
)
@pytest.mark.parametrize("rows", [1, 2, 20])
def test_periods_know_their_own_frequency(freq, period, rows):
    times, walk = pd.period_range("2001-05-05", periods=rows + 3, freq=freq), Walk()
    out = etsjax.forecast(long(a=times[:rows]), 3, walk)
    assert out["ds"].dtype == times.dtype
    assert out["ds"].tolist() == times[rows:].tolist()
    assert walk.calls[0][0].period == period


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_date_objects_stay_dates(library):
    table = in_library(library, long(a=months(8, "1900-01-01").date))
    out = etsjax.forecast(table, 2, Walk())
    assert out["ds"].to_list() == [datetime.date(1900, 9, 1), datetime.date(1900, 10, 1)]
    assert type(out["ds"].to_list()[0]) is datetime.date


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize(
    ("text", "following"),
    [
        (["2020-01-31", "2020-02-29", "2020-03-31"], "2020-04-30"),
        (["2020-10", "2020-11", "2020-12"], "2021-01-01"),
        (["2020-01-01T22:00", "2020-01-01 23:00:00"], "2020-01-02"),
        (["2020-01-01 00:00+02:00", "2020-02-01 00:00+02:00"], "2020-03-01 00:00+02:00"),
        (["2021-03-28 01:00+01:00", "2021-03-28 03:00+02:00"], "2021-03-28 04:00+02:00"),
    ],
)
def test_iso_text_is_read_as_dates(text, following, library):
    out = etsjax.forecast(in_library(library, long(a=text)), 1, Walk())
    assert pd.Timestamp(out["ds"].to_list()[0]) == pd.Timestamp(following)


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        ("UTC", "UTC"),
        ("dateutil/Europe/Paris", "Europe/Paris"),
        (datetime.timezone(datetime.timedelta(hours=1), "CET"), "Etc/GMT-1"),
    ],
)
def test_other_kinds_of_zone(zone, name):
    times = dates("2020-01-01", "MS", name)  # pandas 2 cannot localise with a recent dateutil
    table = pd.DataFrame({"ds": times[:30].tz_convert(zone), "y": 1.0})
    assert etsjax.forecast(table, 10, Walk())["ds"].tolist() == times[30:].tolist()


def test_days_go_on_where_the_clocks_skip_midnight():
    local = pd.date_range("2018-10-30", periods=14)
    times = local.tz_localize("America/Sao_Paulo", nonexistent="shift_forward")
    for rows in (4, 10):
        out = etsjax.forecast(long(a=times[:rows]), 4, Walk())
        assert out["ds"].tolist() == times[rows : rows + 4].tolist()


def on_the_wall(start, end, freq, earlier=True):
    local = pd.date_range(start, end, freq=freq)
    ambiguous = np.full(len(local), earlier)
    return local.tz_localize("Europe/Berlin", ambiguous=ambiguous, nonexistent="shift_forward")


@pytest.mark.parametrize("freq", ["2h", "3h", "6h", "90min"])
@pytest.mark.parametrize("end", ["2020-10-27", "2021-03-30"])
def test_wall_time_goes_on_through_times_that_are_skipped_or_repeated(freq, end):
    times, walk = on_the_wall("2020-10-23", "2021-11-02", freq), Walk()
    seen, later = long(a=times[times < end]), long(a=times[times >= end])
    fit = etsjax.fit(seen, walk)
    assert walk.calls[0][0].lengths == len(seen)
    assert fit.forecast(len(later)).to_frame()["ds"].tolist() == later["ds"].tolist()
    assert fit.update(later).fitted()["ds"].tolist() == times.tolist()


@pytest.mark.parametrize("freq", [None, "6h"])
def test_each_series_keeps_its_own_kind_of_time(freq, tmp_path):
    wall = on_the_wall("2021-03-25", "2021-11-05", "6h")
    elapsed = pd.date_range(wall[0], periods=len(wall), freq="6h")
    table = long(elapsed=elapsed[:20], unsure=wall[:8], wall=wall[:20])
    etsjax.fit(table, Walk(), freq=freq).save(tmp_path / "fit")
    fit = etsjax.load(tmp_path / "fit")
    expected = [*elapsed[20:880], *elapsed[8:868], *wall[20:880]]
    assert fit.forecast(860).to_frame()["ds"].tolist() == expected
    out = fit.update(long(unsure=wall[8:20])).forecast(1).to_frame()
    assert out["ds"].tolist() == [elapsed[20], wall[20], wall[20]]


def test_a_series_cannot_change_its_kind_of_time():
    wall = on_the_wall("2021-03-24", "2021-04-01", "6h")
    with pytest.raises(ValueError, match=r"series 'a': 2021-04-01 07:00.* is off"):
        etsjax.fit(long(a=[*wall, wall[-1] + pd.Timedelta(hours=7)]), Walk(), freq="6h")


@pytest.mark.parametrize("freq", ["2h", "D"])
def test_a_repeated_wall_time_has_room_for_one_row(freq):
    first, second = (on_the_wall("2021-10-24 02:00", "2021-11-05", freq, e) for e in (True, False))
    assert etsjax.fit(long(a=second), Walk()).fitted()["y"].notna().all()
    with pytest.raises(ValueError, match=r"series 'a': 2021-10-31 02:00:00\+01:00 is off"):
        etsjax.fit(long(a=first.union(second)), Walk(), freq=freq)


def test_a_finer_future_table_gives_the_value_at_the_forecasts_own_time():
    times = pd.date_range("2021-10-28", periods=20, freq="6h", tz="Europe/Berlin")
    hours = pd.date_range(times[0], times[-1], freq="h")
    future = long(a=hours).assign(x=hours.hour)
    past = long(a=times[:8]).assign(x=0.0, y=0.0)
    out = etsjax.forecast(past, 10, Walk(takes_regressors=True), regressors="x", future=future)
    assert out["Walk"].tolist() == out["ds"].dt.hour.tolist()


def test_each_series_keeps_its_own_anchor():
    for anchored in (
        {"a": dates("2020-01-01", "W-MON"), "b": dates("2019-01-01 06:00", "W-FRI")},
        {"a": dates("2020-01-01", "MS"), "b": dates("2020-01-01", "ME"), "c": monthly_on(15)},
    ):
        out = etsjax.forecast(long(**{k: v[:30] for k, v in anchored.items()}), 10, Walk())
        assert out["ds"].tolist() == [time for times in anchored.values() for time in times[30:]]


def test_short_series_follow_the_table():
    days = pd.date_range("2021-01-01", periods=20)
    table = long(a=days, b=days[:1], c=pd.to_datetime(["2021-02-01", "2021-03-01"]))
    out = etsjax.forecast(table, 1, Walk())
    assert out["ds"].dt.strftime("%m-%d").tolist() == ["01-21", "01-02", "03-02"]


@pytest.mark.parametrize(
    ("series", "following"),
    [
        ([["2021-02-01", "2021-03-01"]], "2021-04-01"),
        ([["2021-06-30", "2021-09-30"]], "2021-12-31"),
        ([["2021-01-04", "2021-01-11"]], "2021-01-18"),
        ([["2021-01-07", "2021-01-08"]], "2021-01-09"),
        ([["2021-01-07", "2021-01-08"], ["2021-01-07", "2021-01-08", "2021-01-11"]], "2021-01-11"),
        ([["2021-01-01", "2021-03-01"], ["2021-01-01", "2021-04-01"]], "2021-04-01"),
    ],
)
def test_tables_of_short_series_alone(series, following):
    table = long(**{f"s{i}": pd.to_datetime(times) for i, times in enumerate(series)})
    assert etsjax.forecast(table, 1, Walk())["ds"][0] == pd.Timestamp(following)


def test_one_date_needs_a_frequency_from_somewhere():
    with pytest.raises(ValueError, match=r"series 'a'.*freq="):
        etsjax.fit(long(a=months(1)), Walk())
    for freq in ("MS", "ME", "month", "1 Month", pd.offsets.MonthBegin()):
        assert etsjax.forecast(long(a=months(1)), 1, Walk(), freq=freq)["ds"][0] == months(2)[1]
    assert etsjax.forecast(pd.Series([1.0], months(1)), 1, Walk())["ds"][0] == months(2)[1]
    assert etsjax.forecast(long(a=[7]), 1, Walk())["ds"][0] == 8


@pytest.mark.parametrize(
    ("fine", "coarse", "freq"), [("MS", "QS", "month"), ("D", "W", "day"), ("D", "B", "D")]
)
def test_no_series_is_quietly_put_on_a_neighbours_calendar(fine, coarse, freq):
    table = long(a=dates("2020-01-01", fine), b=dates("2020-01-01", coarse))
    with pytest.raises(ValueError, match=r"differ in frequency: series 'a'.*series 'b'"):
        etsjax.fit(table, Walk())
    assert etsjax.fit(table, Walk(), freq=freq).fitted()["y"].isna().any()


@pytest.mark.parametrize("stray", ["2020-05-15", "2020-06-01 00:00:01"])
def test_a_stray_date_is_refused_by_name(stray):
    times = months(12).tolist()
    times[5] = pd.Timestamp(stray)
    with pytest.raises(ValueError, match=r"series 'b'.*regular frequency"):
        etsjax.fit(long(b=times), Walk())
    with pytest.raises(ValueError, match=rf"series 'b': {stray} is off the regular frequency"):
        etsjax.fit(long(a=months(12), b=times), Walk())


@pytest.mark.parametrize("seed", range(5))
def test_random_dates_have_no_frequency(seed):
    days = np.random.default_rng(seed).integers(1, 40, 30).cumsum()
    with pytest.raises(ValueError, match="series 'a': the dates have no regular frequency"):
        etsjax.fit(long(a=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")), Walk())


@pytest.mark.parametrize("form", ["%Y%m", "%Y%m%d"])
def test_dates_packed_into_integers_are_refused(form):
    with pytest.raises(ValueError, match="look like dates"):
        etsjax.fit(long(a=months(30).strftime(form).astype(int)), Walk())


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("start", [202401, 202390, 20240101, 2**40, 2**62, -5, -(2**40)])
@pytest.mark.parametrize("rows", [1, 12, 130])
def test_consecutive_integers_work_from_any_start(start, rows, library):
    starts = np.array([start, start + 100])
    table = long(a=starts[0] + np.arange(rows), b=starts[1] + np.arange(rows))
    out = etsjax.forecast(in_library(library, table), 2, Walk())
    assert out["ds"].to_list() == (starts[:, None] + rows + np.arange(2)).ravel().tolist()


@pytest.mark.parametrize(
    ("freq", "h", "steps"),
    [
        ("MS", "3 years", 36),
        ("QS", "1 year", 4),
        ("W", "3 years", 156),
        ("D", "2 weeks", 14),
        ("D", "1 year", 366),  # with 29 February 2020
        ("B", "2 weeks", 10),
        ("15min", "2 days", 192),
    ],
)
def test_a_horizon_in_words(freq, h, steps):
    assert len(etsjax.forecast(long(a=dates("2020-01-01", freq)), h, Walk())) == steps


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (dates("2020-01-01", "QS"), {"h": "4 months"}, "not a whole number of steps"),
        (range(9), {"h": "3 years"}, "no dates"),
        (range(9), {"h": 1, "freq": "month"}, "freq must be an integer"),
        (months(9), {"h": 1, "freq": 1}, "freq must be text"),
        (months(9), {"h": 1, "freq": "fortnightly"}, "unknown freq"),
        (months(9), {"h": 1, "freq": "0 days"}, "unknown freq"),
        (months(9).date, {"h": 1, "freq": "h"}, "finer than"),
        (months(9), {"h": 1, "freq": "quarter"}, "2020-02-01 is off"),
        (dates("2020-01-01", "D"), {"h": 1, "freq": "B"}, "2020-01-04 is off"),
        (dates("1960", "YS").as_unit("ns"), {"h": 300}, "series 'a': the horizon runs past"),
        (dates("1960", "YS").date, {"h": 9000}, "runs past"),
        ([2**63 - 3, 2**63 - 2], {"h": 5}, "runs past"),
        ([*range(9), 10**15], {"h": 1}, "series 'a'.*span.*limit"),
        ([-(2**63) + 1, 0, 2**63 - 1], {"h": 1, "freq": 1}, "span.*limit"),
        ([*dates("2020", "s"), pd.Timestamp("2200")], {"h": 1}, "span.*limit"),
        (["31/01/2020", "29/02/2020"], {"h": 1}, "series 'a': '31/01/2020' is not an ISO date"),
        ([1.0, 2.5], {"h": 1}, "series 'a'.*2.5"),
        ([pd.Timestamp("2020"), pd.NaT], {"h": 1}, "series 'a': a row has no date"),
        (pd.to_timedelta([1, 2], "D"), {"h": 1}, "must be dates, periods or integers"),
    ],
)
def test_calendar_errors(times, options, message):
    with pytest.raises(ValueError, match=message):
        etsjax.forecast(long(a=times), model=Walk(), **options)


def test_many_series_with_long_gaps_are_refused_together():
    table = long(**{f"s{i}": [*range(8), 900_000] for i in range(60)})
    with pytest.raises(ValueError, match="absent dates in this table"):
        etsjax.fit(table, Walk())


def test_narrow_integer_times_widen_only_when_they_must():
    table = long(a=np.arange(120, 126, dtype=np.int8))
    assert etsjax.forecast(table, 2, Walk())["ds"].dtype == np.int8
    assert etsjax.forecast(table, 3, Walk())["ds"].tolist() == [126, 127, 128]


def test_surveys_of_parts_merge_to_that_of_the_whole():
    days = dates("2020-01-01", "B")
    parts = [long(a=days[:1]), long(b=days[[0, 5]]), long(c=days), long(d=days[:2])]
    whole = survey(read_rows(pd.concat(parts), Names()))
    surveys = [survey(read_rows(part, Names())) for part in parts]
    assert functools.reduce(Survey.merge, surveys, Survey()) == whole
    assert functools.reduce(Survey.merge, surveys[::-1]).settle() == Frequency("business", 1)
    out = etsjax.forecast(parts[1], 1, Walk(), freq=whole.settle())
    assert out["ds"][0] == days[6]


def test_a_table_of_many_blocks(monkeypatch):
    monkeypatch.setattr("etsjax._tables.rows.BLOCK_ROWS", 16)
    monkeypatch.setattr("etsjax._tables.dataset.BLOCK_ROWS", 16)
    table = long(**{f"s{i:02}": months(3 + 5 * i) for i in range(12)}).drop([40, 200])
    fitted = etsjax.fit(pl.from_pandas(table), Walk()).fitted().drop_nulls("y").to_pandas()
    pd.testing.assert_frame_equal(fitted[table.columns], table.reset_index(drop=True))


def test_series_on_the_same_dates_are_read_as_any_others(monkeypatch):
    monkeypatch.setattr("etsjax._tables.rows.BLOCK_ROWS", 20)
    dates = pd.date_range("2021-01-31", periods=12, freq="ME").delete([3, 4])
    same = long(**dict.fromkeys("abcde", dates))
    aligned, ragged = (Options().read(t) for t in (same, pd.concat([same, long(z=dates[1:])])))
    assert aligned.lengths.tolist() == [12] * 5
    np.testing.assert_array_equal(aligned.history.values, ragged.history.values[:60])
    assert set(aligned.future_table(1)["ds"]) == {pd.Timestamp("2022-01-31")}


@pytest.mark.parametrize(
    ("freq", "last", "h", "end"),
    [
        ("D", "2023-10-31", "2 months", "2023-12-31"),
        ("D", "2023-01-31", "1 month", "2023-02-28"),
        ("D", "2023-02-28", "1 quarter", "2023-05-31"),
        ("D", "2023-07-15", "1 month", "2023-08-15"),
        ("B", "2023-09-29", "1 month", "2023-10-31"),
        ("B", "2023-11-30", "1 month", "2023-12-29"),
        ("W", "2023-10-01", "1 month", "2023-10-29"),
        ("h", "2023-09-30 23:00", "1 month", "2023-10-31 23:00"),
        ("6h", "2023-11-30 18:00", "1 month", "2023-12-31 18:00"),
    ],
)
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_months_of_finer_data_go_by_the_calendar(freq, last, h, end, zone):
    table = long(a=pd.date_range(end=last, periods=30, freq=freq, tz=zone))
    assert etsjax.forecast(table, h, Walk())["ds"].iloc[-1] == pd.Timestamp(end, tz=zone)


def test_every_series_reaches_the_end_of_its_months():
    table = long(a=pd.date_range("2023", "2023-01-31"), b=pd.date_range("2023", "2023-02-28"))
    assert len(etsjax.forecast(table, "1 month", Walk())) == 2 * 31


def test_a_repeated_hour_suggests_a_zone():
    hours = pd.date_range("2023-10-29", periods=6, freq="h", tz="Europe/Paris").tz_localize(None)
    with pytest.raises(ValueError, match="clocks went back"):
        etsjax.forecast(long(a=hours), 1, Walk())


def test_series_that_end_together_share_their_future_times():
    ends, mondays = dates("2020-01-31", "ME"), dates("2020-01-06", "W-MON")
    for a, b in ((ends, ends[9:]), (ends, monthly_on(15)), (mondays, mondays + pd.Timedelta("6h"))):
        out = etsjax.forecast(long(b=b[:-3], a=a[:-3]), 3, Walk())
        assert out["ds"].tolist() == [*a[-3:], *b[-3:]]
        assert out["unique_id"].tolist() == [*"aaabbb"]
