import gzip
import warnings

import duckdb
import numpy as np
import pandas as pd
import pytest

from etsjax.cli._files.database import scratch_database
from etsjax.cli._files.history import Reading
from etsjax.cli._files.reading import read_table

CLEAN = """unique_id,ds,y
007,2024-01-31,1200.5
007,2024-02-29,-3
NA,2024-01-31,
NA,2024-02-29,7.25
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with warnings.catch_warnings():
            warnings.simplefilter(options.pop("warnings", "error"))
            return read_table(str(path), Reading(**options)).data

    return read


def assert_clean(data):
    assert list(data.columns) == ["unique_id", "ds", "y"]
    assert list(data["unique_id"]) == ["007", "007", "NA", "NA"]
    assert list(data["ds"]) == [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-29")] * 2
    np.testing.assert_array_equal(data["y"], [1200.5, -3, np.nan, 7.25])


def lines(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace("1200.5", "1.200,5").replace("7.25", "7,25"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "empty rows": CLEAN.replace("\nNA", "\n\n  \n,,\nNA") + ",,\n\n",
    "title": "Sales, by month\nExported,2024-03-01\n\n" + CLEAN,
    "group names and units": CLEAN.replace("unique_id,ds,y", "Keys,,Values\nunique_id,ds,y\n,,kg"),
    "footnote": CLEAN + "\nSource: accounts for 2024\n",
    "joined files": CLEAN.replace("\nNA", "\nunique_id,ds,y\nNA", 1),
    "header case": CLEAN.replace("unique_id,ds,y", " Unique Id , DS,Y "),
    "other names": CLEAN.replace("unique_id,ds,y", "Store,Month,Sales"),
    "padding": CLEAN.replace(",", ", "),
    "quotes": lines(lambda line: '"' + line.replace(",", '","') + '"'),
    "reversed": lines(lambda line: ",".join(line.split(",")[::-1])),
    "more columns": lines(lambda line: line + ",remark,"),
    "row numbers": lines(lambda line: ("," if line[0] == "u" else "0,") + line),
    "missing word": CLEAN.replace("31,\n", "31,#N/A\n"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them_give_the_clean_table(read, content):
    assert_clean(read(content))


def test_encodings_separators_and_compression(read):
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    assert_clean(read(("\ufeff" + CLEAN).encode("utf-16-be"), encoding="utf-16"))
    assert_clean(read(CLEAN.replace(",", " "), separator=" "))
    assert_clean(read(gzip.compress(CLEAN.encode()), "data.csv.gz"))
    latin = CLEAN.replace("NA", "Zürich").encode("latin-1")
    assert read(latin, encoding="latin-1")["unique_id"].iloc[-1] == "Zürich"
    with pytest.raises(ValueError, match="--encoding cp1252"):
        read(latin)


@pytest.mark.parametrize("name", ["d[a]ta*.csv", 'it\'s "x"; --.csv', "y=1/data.csv", "a.parquet"])
def test_a_file_name_is_only_a_name(read, tmp_path, name):
    (tmp_path / "data.csv").write_text(CLEAN.replace("007", "other"))
    assert_clean(read(CLEAN, name))


def test_a_column_name_is_only_a_name(read):
    name = 'a"); DROP TABLE cells; --'
    header = name.replace('"', '""')
    assert read(f'ds,"{header}",b\n1,2,3\n', target_cols=[name]).to_dict() == {1: 2}


def test_duckdb_reaches_nothing_outside_its_folder(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    with scratch_database() as (connection, folder):
        with pytest.raises(duckdb.PermissionException):
            connection.execute("FROM read_csv(?)", [str(tmp_path / "data.csv")])
        for setting in ("autoinstall_known_extensions", "autoload_known_extensions"):
            assert connection.execute("SELECT current_setting(?)", [setting]).fetchall() == [
                (False,)
            ]
    assert not folder.exists()


def column(cells, separator=";"):
    return f"ds{separator}y\n" + "".join(f'{n}{separator}"{c}"\n' for n, c in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234,5", "1.234", "1.234.567"], [1234.5, 1234, 1234567]),
        (["12.0%", "-1.5 %", "0", ""], [12, -1.5, 0, np.nan]),
        (["TRUE", "false", "1"], [1, 0, 1]),
        (["1,234", "0,125", ",5"], [1.234, 0.125, 0.5]),
        (["1\u00a0234,5", "1 234", "1'234"], [1234.5, 1234, 1234]),
        (["(1.5)", "2.5-", "−3", "+4", "-$5", "$-6", "$(7)"], [-1.5, -2.5, -3, 4, -5, -6, -7]),
        (["1.5e-3", "-2E+2", "3 €", "4- €", "NaN", "n/a"], [0.0015, -200, 3, -4, np.nan, np.nan]),
    ],
)
def test_numbers(read, cells, expected):
    np.testing.assert_array_equal(read(column(cells)), expected)


def test_numbers_come_back_exactly(read):
    rng = np.random.default_rng(0)
    values = rng.normal(size=300) * 10.0 ** rng.integers(-30, 30, 300)
    for mark in ".,":
        cells = [repr(value).replace(".", mark) for value in values.tolist()]
        np.testing.assert_array_equal(read(column(cells)), values)


def test_three_digits_after_a_mark_are_ambiguous(read):
    for content in (column(["987", "1,234"]), column(["987", "1,234"], ",")):
        with pytest.raises(ValueError, match=r"'1,234' .* --decimal point if it is 1234, or"):
            read(content)
        assert list(read(content, decimal=".")) == [987, 1234]
        assert list(read(content, decimal=",")) == [987, 1.234]
    with pytest.raises(ValueError, match="--decimal comma if it is 1234"):
        read(column(["987", "1.234"]))
    assert list(read(column(["987", "1.234"], ","))) == [987, 1.234]


@pytest.mark.parametrize("cell", ["inf", "1e999", "#DIV/0!", "-", "12 kg", "1_000", "1,2,3", "5%"])
def test_a_cell_that_is_no_number_is_named(read, cell):
    with pytest.raises(ValueError, match="not a finite number") as error:
        read(column(["1", "2", cell]))
    assert f"{cell!r} in the column 'y' of the row '2 | " in str(error.value)
    np.testing.assert_array_equal(read(column(["1", cell]), missing=[cell]), [1, np.nan])


def test_a_series_is_all_percentages_or_none(read):
    assert read("ds,a,b\n1,5%,7\n").to_dict("list") == {"a": [5], "b": [7]}
    for content in ("ds,y\n1,5%\n2,0.06\n", "id,2020,2021,2022\na,5%,0.06,7%\n"):
        with pytest.raises(ValueError, match=r"'5%' .* as percentages, or none"):
            read(content)
    with pytest.raises(ValueError, match="a plain number with no unit"):
        read("ds,y\n1,5 kg\n")


def test_wide_files_down_and_across(read):
    down = read(",tea,7\n2024-01,1,4\n2024-02,2,5\n2024-03,3,6\n")
    across = read("Sales\nname,Jan 2024,Feb 2024,Mar 2024,Total\ntea,1,2,3,6\n7,4,5,6,15\n")
    for data in (down, across):
        assert data.to_dict("list") == {"tea": [1, 2, 3], "7": [4, 5, 6]}
        assert list(data.index) == list(pd.date_range("2024-01", periods=3, freq="MS"))
    years = read("country,2019,2020,2021\nChile,1,2,3\nPeru,4,5,6\n")
    assert years["Peru"].to_dict() == {2019: 4, 2020: 5, 2021: 6}
    assert list(read("date,x,y,z\n2024-01,1,2,3\n").columns) == ["x", "y", "z"]
    assert list(read("date,x,y,z\n2024-01,1,2,3\n", target_cols=["Z", "x"]).columns) == ["z", "x"]


@pytest.mark.parametrize("header", ["", "Region,When,Sales\n"])
def test_a_long_table_needs_no_known_names(read, header):
    data = read(header + "a,2024-01,1\nb,2024-01,2\n")
    assert data[["unique_id", "y"]].to_dict("list") == {"unique_id": ["a", "b"], "y": [1, 2]}


@pytest.mark.parametrize(
    ("header", "ids"), [("code", ["007", "123"]), ("country", ["NA", "US"]), ("sku", ["007"])]
)
def test_ids_that_look_like_values_are_ids(read, header, ids):
    rows = "".join(f"{name},{1800 + n},{n % 7}\n" for name in ids for n in range(210))
    data = read(f"{header},year,sold\n{rows}")
    assert data["unique_id"].unique().tolist() == ids
    assert data["y"].tolist() == [n % 7 for n in range(210)] * len(ids)


def test_values_that_look_like_ids_are_values(read):
    data = read("year,online,store\n2020,01,0\n2021,01,0\n2022,03,0\n")
    assert data.to_dict("list") == {"online": [1, 1, 3], "store": [0, 0, 0]}


def test_the_header_is_told_from_titles_and_first_rows(read):
    rows = "when,sold\n2024-01,\n2024-02,-999.0\n2024-03,3\n2024-04,4\n"
    for content in (rows, "June 2024\n" + rows, rows.removeprefix("when,sold\n")):
        np.testing.assert_array_equal(read(content, missing=["-999"]), [np.nan, np.nan, 3, 4])
    with pytest.raises(ValueError, match="'2024-0x' in the column 'when' is not a date"):
        read(rows.replace("2024-01,", "2024-0x,1"))


def test_integer_times_and_bare_columns(read):
    assert read("Jahr;Export\n1960;3,5\n1961;4\n").to_dict() == {1960: 3.5, 1961: 4}
    assert read("1,10\n2,30\n3,20\n").to_dict() == {1: 10, 2: 30, 3: 20}
    np.testing.assert_array_equal(read("sales\n5\n\n7\n\n"), [5, np.nan, 7])
    assert list(read("5\n6\n7\n")) == [5, 6, 7]


def test_what_is_left_out_is_said(read):
    with pytest.warns(UserWarning, match="as totals: the row 'Total"):
        assert_clean(read(CLEAN + "Total,,1204.75\n", warnings="always"))
    with pytest.warns(UserWarning, match="columns of text: 'note'"):
        assert list(read("date,a,note\n2024-01,1,x\n2024-02,2,\n", warnings="always")) == [1, 2]
    with pytest.warns(UserWarning, match="'NA' and 'na' are read as two series"):
        read(CLEAN.replace("NA", "na", 1), warnings="always")


def test_accents_coded_in_two_ways_are_one_id(read):
    data = read(CLEAN.replace("NA", "e\u0301", 1).replace("NA", "é"))
    assert list(data["unique_id"]) == ["007", "007", "é", "é"]


LONG = "unique_id,ds,y,note\n" + "".join(f"a,{n},2,\n" for n in range(25_000))
IN_TURN = "shop,date,n\n" + "".join(f"{'ab'[m > 4]},2024-0{m},1\n" for m in range(1, 9))
REFUSED = {
    "": "it is empty",
    "unique_id,ds,y\n": "no rows of data",
    CLEAN + "NA,,5\n": "the row 'NA |  | 5' has no date",
    CLEAN + "NA,soon,5\n": "has no date in the column 'ds'",
    CLEAN + "NA,2024-02-30,5\n": "'2024-02-30' in the column 'ds' is not a valid date",
    CLEAN + ",2024-03-31,5\n": "has no id",
    CLEAN + "NA,2024-03-31,1,234\n": "a field with no header",
    LONG + "a,0,1,234,x\n": "a field with no header",
    LONG + 'b,0,1,"oops\nb,1,2,\n': "quotation mark left open",
    column(["1.5", "2,5"]): "has a decimal point, but '2,5'",
    "ds,a,a\n1,2,3\n": "two columns named 'a'",
    "a,b\n5,2\n3,1\n9,4\n": "name it with --time-col",
    "from,to,n\n2024-01-01,2024-01-31,1\n": "'from', 'to': choose with --time-col",
    "shop,size,date,n\na,s,2024-01,1\nb,s,2024-01,2\n": "'shop', 'size': choose with --id-col",
    "code,date,n,note\n" + "007,2024-01,1,x\n" * 3: "'code', 'note': choose with --id-col",
    "unique_id,ds,n,price\na,1,2,3\n": "'n', 'price': choose with --target-col",
    IN_TURN: "'shop' may name series",
    "PAR1 and then nothing": "not a whole Parquet file",
}


@pytest.mark.parametrize(("content", "message"), REFUSED.items(), ids=REFUSED.values())
def test_a_file_that_would_be_misread_is_refused(read, content, message):
    with pytest.raises(ValueError, match=r"data\.csv: ") as error:
        read(content)
    assert message in str(error.value)


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "data"
    duckdb.sql(
        """FROM (VALUES (10, DATE '2024-01-31', 1.234, '1,5'), (9, DATE '2024-01-31', NULL, '2'))
        t(store, "Date", y, price)"""
    ).write_parquet(str(path))
    data = read_table(str(path), Reading(regressors=["price"])).data
    assert data["unique_id"].tolist() == [10, 9]
    assert (data["ds"] == "2024-01-31").all()
    np.testing.assert_array_equal(data[["y", "price"]], [[1.234, 1.5], [np.nan, 2]])
