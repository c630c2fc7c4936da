from pathlib import Path

import pandas as pd
import pytest

from etsjax._options import Options
from etsjax.cli._files.history import Reading
from etsjax.cli._files.holidays import read_holidays
from etsjax.cli._files.reading import read_table

SALES = "store,date,sold\n" + "".join(f"{s},2024-01-1{d},5\n" for s in ("007", "8") for d in "345")
CLEAN = "unique_id,ds,name\n007,2024-05-01,Fair\n,2024-12-25,Christmas\n"
SAVED = {
    "clean": CLEAN,
    "semicolons and a mark": "\ufeff" + CLEAN.replace(",", ";"),
    "padded": CLEAN.replace(",", " , "),
    "trailing commas": CLEAN.replace("\n", ",\n").replace("name,", "name"),
    "a title and empty rows": "Holidays\n\n" + CLEAN + ",,\n",
    "the history's headers": CLEAN.replace("unique_id,ds,name", "Store,Date,Name"),
    "by R": CLEAN.replace("\n,", "\nNA,"),
    "day first": CLEAN.replace("2024-05-01", "01/05/2024").replace("2024-12-25", "25/12/2024"),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, **options):
        Path("sales.csv").write_text(SALES)
        Path("days.csv").write_text(text, encoding="utf-8")
        table = read_table("sales.csv", Reading(**options))
        return read_holidays("days.csv", table.reading, table.history())

    return read


@pytest.mark.parametrize("text", SAVED.values(), ids=list(SAVED))
def test_holidays_however_they_were_saved(read, text):
    assert read(text).fillna("all").to_dict("list") == {
        "ds": [pd.Timestamp("2024-05-01"), pd.Timestamp("2024-12-25")],
        "name": ["Fair", "Christmas"],
        "unique_id": ["007", "all"],
    }


REFUSED = {
    CLEAN.replace("007", "7"): "history's '007'",
    CLEAN.replace("007", "8.0"): "history's '8'",
    CLEAN.replace("unique_id", "branch"): "head it 'store'",
    CLEAN.replace("2024-05-01", ""): "needs a date and a name",
    CLEAN.replace("2024-05-01", "soon"): "'soon' is not plainly a date",
    CLEAN.replace("name", "title"): "no column 'name'",
    "ds,name\n01/05/2024,a\n02/05/2024,b\n04/05/2024,c\n": "--date-format dmy",
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.items(), ids=list(REFUSED.values()))
def test_doubtful_holidays_are_refused(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_the_order_of_dates_is_the_historys(read):
    assert read("ds,name\n01/05/2024,a", date_format="dmy")["ds"].item().month == 5


@pytest.mark.parametrize("name", ["sales.csv", "sales.parquet"])
@pytest.mark.usefixtures("cli")
def test_a_holiday_reaches_its_own_series(name, shared):
    dates = pd.date_range("2024-01-01", periods=20)
    sales = pd.DataFrame({"store": [1] * 20 + [2] * 20, "date": [*dates] * 2, "sold": 5})
    sales.to_csv("sales.csv", index=False)
    sales.to_parquet("sales.parquet")
    Path("days.csv").write_text("store,date,name\n2,2024-01-05,Fair\n,2024-01-09,Sale\n")
    table, options = shared(file=name, holidays="days.csv").load()
    del options["model"]
    assert Options(**options).read(table.data).holidays.series.tolist() == [1, -1]
