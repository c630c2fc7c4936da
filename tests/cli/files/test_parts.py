"""Times and ids that are spread over several columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from etsjax.cli._files.history import Reading
from etsjax.cli._files.reading import read_table

MONTHS = pd.date_range("2021-03", "2023-10", freq="MS")
QUARTERS = pd.date_range("2021-04", "2023-07", freq="QS")
HOURS = pd.date_range("2024-01-30 22:00", periods=40, freq="h")
WEEKS = pd.date_range("2020-11-02", periods=20, freq="W-MON")
NAMES = [f"{month:%b}" for month in pd.date_range("2021", periods=12, freq="MS")]


@pytest.fixture
def read(tmp_path):
    def read(content, history=None, **options):
        (path := tmp_path / "data.csv").write_text(content)
        if history:
            return read_table(str(path), history.reading, replace(history.history(), future=True))
        return read_table(str(path), Reading(**options))

    return read


def down(header, pattern, times):
    cells = [t.strftime(pattern.replace("%q", str(t.quarter))) for t in times]
    return header + "\n" + "".join(f"{cell},{n}\n" for n, cell in enumerate(cells))


def assert_counts(table, times):
    assert table.data.to_dict() == {time: n for n, time in enumerate(times)}
    assert table.names.time == "ds"


@pytest.mark.parametrize(
    ("header", "pattern", "times", "options"),
    [
        ("Year,Month,Sales", "%Y,%b", MONTHS, {}),
        ("Year,Month,Sales", "%Y,%B", MONTHS, {"time_cols": ["Year"]}),
        ("Year,Month,Sales", "%Y,%m", MONTHS, {"time_cols": ["Month"]}),
        ("month,quarter,year,n", "%m,%q,%Y", MONTHS, {}),
        ("Year,Month,Sales", "%Y.0,%m.0", MONTHS, {}),
        ("Jaar,Naam,n", "%Y,%b", MONTHS, {}),
        ("year,period,n", "%Y,M%m", MONTHS, {"time_cols": ["year", "period"]}),
        ("Year,Period,Sales", "%Y,Q%q", QUARTERS, {}),
        ("Year,Qtr,Sales", "%Y,%q", QUARTERS, {}),
        ("Year,Week,Sales", "%G,%V", WEEKS, {}),
        ("Year,Month,Day,Hour,kWh", "%Y,%m,%d,%H", HOURS, {}),
        ("Date,Time,kWh", "%d/%m/%Y,%H:%M", HOURS, {}),
        ("Date,Time,kWh", "%F 00:00:00,%I:%M %p", HOURS, {"time_cols": ["Date"]}),
        ("Date,Time,kWh", "%Y%m%d,%T", HOURS, {}),
        ("Date,Time,kWh", "%d%m%Y,%T", HOURS, {"date_format": "%d%m%Y"}),
        ("Date,Hour,kWh", "%F,%H", HOURS, {}),
        ("Tag,Stunde,kWh", "%F,%H", HOURS, {"time_cols": ["Tag", "Stunde"]}),
        ("Date,Time,kWh", "%F,08:%d", pd.date_range("2024", periods=9), {}),
        ("Date,Year,Month,n", "%F,%Y,%b", WEEKS, {"target_cols": ["n"]}),
        ("Week,Sales", "%G%V", pd.date_range("2024", periods=9, freq="W-MON"), {}),
        ("ds,y", "%G%V", WEEKS, {"date_format": "%G%V"}),
        ("ds,y", "%G-%V", WEEKS, {"date_format": "%Y-%V"}),
        ("ds,y", "%Y%W", WEEKS, {"date_format": "%Y%W"}),
        ("ds,y", "%Y%U", WEEKS - pd.Timedelta(days=1), {"date_format": "%Y%U"}),
    ],
)
@pytest.mark.filterwarnings("ignore:left out")
def test_times_in_parts_are_one_series(read, header, pattern, times, options):
    assert_counts(read(down(header, pattern, times), **options), times)


def grid(times, labels):
    cells = pd.DataFrame({"Year": times.year, "label": labels, "n": range(len(times))})
    return cells.pivot_table("n", "Year", "label")[list(labels[times.year == 2022])]


@pytest.mark.parametrize(
    ("times", "labels", "header"),
    [(MONTHS, MONTHS.strftime("%b"), "Month"), (QUARTERS, "Q" + QUARTERS.quarter.astype(str), "")],
)
def test_a_grid_is_one_series_without_its_padding(read, times, labels, header):
    cells = grid(times, labels)
    assert_counts(read(cells.to_csv()), times)
    assert_counts(read(cells.T.to_csv(index_label=header)), times)
    with pytest.warns(UserWarning, match="beside the months: 'Total'"):
        assert_counts(read(cells.assign(Total=1).to_csv()), times)


def test_grids_of_numbered_months(read):
    with pytest.warns(UserWarning, match="if they are months, head them Jan to Dec"):
        read(grid(MONTHS, MONTHS.month).to_csv())
    two_years = grid(MONTHS, MONTHS.month)[:2].T.to_csv(index_label="Month")
    assert_counts(read(two_years), MONTHS[:22])
    assert_counts(read(grid(MONTHS, MONTHS.month).T.to_csv(index_label="Month")), MONTHS)


def test_a_series_for_each_id(read):
    cells = grid(MONTHS, MONTHS.strftime("%b"))
    both = pd.concat({"a": cells, "b": cells[:2]}, names=["Shop"])
    for content in (both.to_csv(), both.stack().dropna().rename("n").to_csv()):
        data = read(content).data
        assert data["unique_id"].tolist() == ["a"] * 32 + ["b"] * 22
        assert data["ds"].tolist() == [*MONTHS, *MONTHS[:22]]
        assert data["y"].tolist() == [*range(32), *range(22)]


def test_daily_readings_at_any_time_of_day_stay_daily(read):
    rows = "".join(f"{shop},2024-01-0{day},0{shop}:1{day},1\n" for shop in "78" for day in "12")
    assert read("store,date,time,n\n" + rows).data["ds"].dt.hour.tolist() == [0] * 4


def test_months_are_series_where_the_file_or_the_user_says_so(read):
    content = down("Year,Month,Sales", "%Y,%b", MONTHS)
    for table in read(content, id_cols=["Month"]), read(content.replace("Month", "unique_id")):
        assert set(table.data.iloc[:, 0]) == set(NAMES)
    assert list(read("ds,Q1,Q2,Q3\n1,4,5,6\n2,7,8,9\n").data.columns) == ["Q1", "Q2", "Q3"]


FISCAL = "".join(f"{2020 + n // 12},{NAMES[(n + 3) % 12]},1\n" for n in range(24))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Year,Month,n\n" + FISCAL, "do not start in January"),
        (f"Year,{','.join(np.roll(NAMES, 6))}\n2020{',1' * 12}\n", "do not start in January"),
        ("Year,Jan,Feb,Mar\n21,1,2,3\n22,4,5,6\n", "four digits"),
        (down("Jahr,Monat,n", "%Y,%bx", MONTHS), "'Monat' seems to hold a part of the times"),
        (down("Year,Month,n", "%Y,%b", MONTHS).replace("Apr", "Arp", 1), "has no date"),
        (down("Date,Time,n", "%F,%H:%M", HOURS).replace("23:00", "", 1), "'' in the column 'Time'"),
        ("ds,y\n202312,1\n202313,1\n", "'%G%V' for ISO weeks"),
    ],
    ids=range(7),
)
def test_parts_that_would_be_misread_are_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_future_values_have_their_times_in_parts_too(read):
    history = read(down("Date,Time,x,y", "%F,%T,1", HOURS), regressors=["x"])
    future = read("Date,Time,x\n2024-02-01,14:00,5\n", history)
    assert future.data["ds"].tolist() == [HOURS[-1] + pd.Timedelta(hours=1)]


@pytest.mark.parametrize("freq", ["h", "15min"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_rows_tells_the_two_passes_of_a_repeated_hour(read, freq, order):
    zone = "Europe/Paris"
    times = pd.date_range("2023-10-29", "2023-10-29 05:00", freq=freq, tz=zone).delete(-2)[::order]
    for header, pattern in ("ds,y", "%F %T"), ("Date,Time,kWh", "%F,%T"):
        assert_counts(read(down(header, pattern, times), time_zone=zone), times)
    rows = "".join(f"{meter},{time:%F %T},1\n" for time in times for meter in "ab")
    assert read("meter,ds,y\n" + rows, time_zone=zone).data["ds"].tolist() == [*times.repeat(2)]
    with pytest.raises(ValueError, match="comes twice in Europe/Paris: put the rows in order"):
        read(down("ds,y", "%F %T", times[np.roll(range(len(times)), 2)]), time_zone=zone)
