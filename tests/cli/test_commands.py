import io
import os
import re
import shutil
import threading
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import etsjax
from etsjax.cli import _outputs, run

PAGE = Path(__file__).resolve().parents[2] / "docs" / "command-line.md"
RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "unique_id": np.repeat(["north", "south"], 30),
        "ds": np.tile(pd.date_range("2022-01", periods=30, freq="MS"), 2),
        "y": RNG.normal(100, 10, 60),
        "price": RNG.uniform(1, 2, 60),
    }
)
QUICK = "forecast sales.csv -h 2 -m mean"


@pytest.fixture
def cli(cli):
    SALES.to_csv("sales.csv", index=False)
    return cli


def assert_table(output, expected):
    dates = [name for name in ("ds", "cutoff", "first_ds", "last_ds") if name in expected]
    found = pd.read_csv(io.BytesIO(output), parse_dates=dates)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-12)


def test_forecast_gives_what_the_library_does(cli):
    out, err = cli(
        "forecast sales.csv -h '1 quarter' -m mean -m 'ma=moving-average(3)' -l 80,95 -l 99.5 "
        "--transform 0.5 --nonnegative --period 6 --freq month --workers 1"
    )
    models = {"Mean": etsjax.Mean(), "ma": etsjax.MovingAverage(3)}
    options = {"level": [80, 95, 99.5], "transform": 0.5, "nonnegative": True, "period": 6}
    assert_table(out, etsjax.forecast(SALES, 3, models, **options))
    assert err == ""


def test_backtest_and_report_give_what_the_library_does(cli):
    out, _ = cli("backtest sales.csv -h 2 -m mean --windows 2 --step 1 --train-size 9 --no-refit")
    options = {"windows": 2, "step": 1, "train_size": 9, "refit": False}
    assert_table(out, etsjax.backtest(SALES, 2, etsjax.Mean(), **options))
    fit = etsjax.fit(SALES, etsjax.Mean())
    assert cli("report sales.csv -m mean --series south")[0].decode() == fit.report("south") + "\n"
    assert_table(cli("report sales.csv -m mean --table accuracy")[0], fit.accuracy())


@pytest.mark.parametrize("lone", [False, True])
def test_future_regressors_are_read_as_the_history_was(cli, lone):
    data = SALES[:30].drop(columns="unique_id") if lone else SALES
    past, plan = data[data["ds"] < "2024-04"], data[data["ds"] >= "2024-04"].drop(columns="y")
    plan = plan.assign(price=1.125)  # alone, this file's dates and numbers are ambiguous
    for name, table in (("past.csv", past), ("plan.csv", plan)):
        table = table.rename(columns={"unique_id": "Shop", "ds": "When"})
        table.to_csv(name, index=False, sep=";", decimal=",", date_format="%m/%d/%Y")
    out, _ = cli("forecast past.csv -h 3 -m regression --regressors price --future plan.csv")
    expected = etsjax.forecast(past, 3, etsjax.Regression(), regressors="price", future=plan)
    assert_table(out, expected)


def test_signs_reach_the_fit(cli):
    SALES.to_csv("priced.csv", index=False)
    cli("fit priced.csv --regressors price --signs price=-1 --fit fit.etsjax")
    assert etsjax.load("fit.etsjax")._models["ETS"].method.signs == (("price", -1),)


def test_totals_and_regressors_of_text_give_what_the_library_does(cli):
    data = SALES.assign(offer=np.tile(["", "", "leaflet", "10% off", ""], 12))
    past, plan = data[data["ds"] < "2024-05"], data[data["ds"] >= "2024-05"].drop(columns="y")
    past.to_csv("past.csv", index=False)
    plan.to_csv("plan.csv", index=False)  # whose one level would pass for a number
    model = "-m 'regression(season=false)' --regressors offer --regressors price"
    fit = etsjax.fit(past, etsjax.Regression(season=False), regressors=["offer", "price"])
    forecasts, ahead = fit.forecast(2, future=plan), "-h 2 --future plan.csv"
    assert_table(cli(f"forecast past.csv {model} {ahead}")[0], forecasts.to_frame())
    assert_table(cli(f"forecast past.csv {model} {ahead} --total 0.9")[0], forecasts.totals(0.9))
    cli(f"fit past.csv {model} --fit f.etsjax")
    assert_table(cli(f"forecast f.etsjax {ahead} --total 0.9")[0], forecasts.totals(0.9))


@pytest.mark.parametrize("prices", [["1.5", "oops"], ["1.5 USD", "2 USD"]])
def test_a_mistyped_regressor_is_not_taken_for_text(cli, prices):
    SALES.assign(price=prices * 30).to_csv("past.csv", index=False)
    assert "not a finite number" in cli("report past.csv -m regression --regressors price", 1)[1]


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize(
    ("times", "following"),
    [
        (pd.date_range("2024-01-01", periods=60, tz="Asia/Tokyo"), "2024-03-01 00:00:00+09:00"),
        (pd.date_range("2024-01", periods=6, freq="MS", tz="+05:30"), "2024-07-01 00:00:00+05:30"),
        (pd.period_range("2024-01", periods=6, freq="M"), "2024-07-01"),
        (pd.period_range("2024Q1", periods=3, freq="Q-MAR"), "2024-01-01"),
        (pd.period_range("2024-01-01", periods=3, freq="W"), "2024-01-22"),
    ],
)
def test_parquet_keeps_the_zones_and_periods_of_pandas(cli, times, following, indexed):
    data = pd.DataFrame({"y": 1.0}, times)
    (data if indexed else data.reset_index(names="when")).to_parquet("y.parquet")
    assert cli("forecast y.parquet -h 1 -m mean")[0].decode().endswith(f"y,{following},1.0\n")
    cli("forecast y.parquet -h 1 -m mean -o out.parquet")
    assert str(pd.read_parquet("out.parquet")["ds"].item()) == following


def test_named_columns_head_the_output(cli):
    out, _ = cli(
        "backtest -h 1 --windows 1 -m mean --id-col shop --time-col n --target-col sold",
        piped=b"Shop,N,Sold,Cost\n1,1,4,0\n1,2,6,0\n1,3,9,0\n",
    )
    assert out == b"shop,n,cutoff,sold,Mean\n1,3,2,9.0,5.0\n"


def test_wide_files_with_named_columns(cli):
    wide = b"when,a,b,c\n2020,1,2,3\n2021,3,4,5\n"
    out, _ = cli("forecast -h 1 -m mean --time-col when --target-col c --target-col a", piped=wide)
    assert out == b"unique_id,when,Mean\nc,2022,4.0\na,2022,2.0\n"
    across = b"code,name,2019,2020,2021\nx,a,1,2,3\n"
    out, _ = cli("forecast -h 1 -m mean --id-col name", piped=across)
    assert out == b"unique_id,ds,Mean\na,2022,2.0\n"


def test_parquet_through_files_and_pipes(cli):
    data = SALES.assign(unique_id=np.repeat([10, 9], 30))
    duckdb.from_df(data).write_parquet("sales.parquet")
    cli("forecast sales.parquet -h 2 -m mean -o out.parquet --plot p.png --series 9")
    piped = Path("sales.parquet").read_bytes()
    assert cli("forecast -h 2 -m mean --format parquet", piped=piped)[0] == (
        Path("out.parquet").read_bytes()
    )
    found = duckdb.read_parquet("out.parquet")
    assert list(map(str, found.types)) == ["BIGINT", "DATE", "DOUBLE"]
    expected = etsjax.forecast(data, 2, etsjax.Mean())
    pd.testing.assert_frame_equal(found.df(), expected, check_dtype=False)


def test_times_keep_their_offset(cli):
    hours = b"at,load\n2024-03-31 00:00,1\n2024-03-31 01:00,3\n"
    out, _ = cli("forecast -h 1 -m mean --time-zone Europe/Paris --format tsv", piped=hours)
    assert out == b"unique_id\tds\tMean\nload\t2024-03-31 03:00:00+02:00\t2.0\n"


def test_formulas_stay_text_and_numbers_stay_numbers(cli):
    ids = ["+a", "-5", "-a", "=1+1", "@a", "a-b", "a;=1"]
    data = ("unique_id,ds,y\n" + "".join(f"{name},1,-2\n" for name in ids)).encode()
    out, _ = cli("forecast -h 1 -m '@m=mean'", piped=data)
    guarded = ["'+a", "-5", "'-a", "'=1+1", "'@a", "a-b", "a;'=1"]
    assert out.decode().split() == ["unique_id,ds,'@m", *(f"{name},2,-2.0" for name in guarded)]
    cli("""forecast -h 1 -m '@"m".n=mean' -o out.parquet""", piped=data)
    found = duckdb.read_parquet("out.parquet").df()
    assert (list(found["unique_id"]), found.columns[-1]) == (ids, '@"m".n')


def test_plots(cli):
    table, _ = cli(QUICK)
    assert cli(f"{QUICK} --plot fan.svg")[0] == table
    cli("backtest sales.csv -h 2 -m mean -l 80 --plot windows.png")
    cli("report sales.csv -m mean --series north --plot parts.pdf --plot-residuals errors.png")
    assert b"<svg" in Path("fan.svg").read_bytes()
    assert Path("parts.pdf").read_bytes().startswith(b"%PDF")
    assert all(Path(f"{name}.png").read_bytes()[1:4] == b"PNG" for name in ("windows", "errors"))


FAILURES = {
    "forecast sales.csv": (2, "--horizon"),
    f"{QUICK} --colour": (2, "No such option"),
    "forecast absent.csv -h 1": (1, "absent.csv: No such file"),
    "forecast sales.csv -h 0": (1, "horizon"),
    "forecast sales.csv -h 1 -m arima": (1, "unknown model"),
    f"{QUICK} -l high": (1, "level"),
    f"{QUICK} --target-col sold": (1, "no column 'sold', only 'unique_id', 'ds', 'y', 'price'"),
    f"{QUICK} --target-col ds": (1, "sales.csv"),
    f"{QUICK} --date-format german": (1, "--date-format must be"),
    f"{QUICK} --time-zone Mars": (1, "unknown --time-zone"),
    f"{QUICK} --regressors price": (1, "--future"),
    f"{QUICK} --hierarchy regoin": (1, "no column 'regoin', only 'unique_id', 'ds', 'y'"),
    f"{QUICK} --hierarchy id --id-col price --target-col y": (1, "--hierarchy and --id-col"),
    f"{QUICK} --reconcile shrink": (1, "--reconcile needs --hierarchy"),
    f"{QUICK} --pool y --target-col price": (1, "of --pool must be constant"),
    f"{QUICK} --absent none": (1, "--absent must be 'zero'"),
    f"{QUICK} --holidays US": (1, "--holidays need the default model"),
    f"{QUICK} --signs price=1": (1, "--signs has 'price', which is not in --regressors []"),
    "backtest sales.csv -h 1 -m mean --train-size 0": (1, "--train-size must be at least 1"),
    f"{QUICK} --total 95": (1, "between 0 and 1"),
    f"{QUICK} --total 0.9 -l 80": (1, "drop --level or --total"),
    f"{QUICK} --plot no/p.png": (1, "no folder"),
    f"{QUICK} --plot p.txt": (1, ".png"),
    f"{QUICK} --plot p.png --series west": (1, "no series 'west'"),
    "report sales.csv -m mean --plot p.png": (1, "--series 'north'"),
    "forecast -h 1 -m mean": (1, "pass --freq, such as 'month'"),
}


@pytest.mark.parametrize(("line", "failure"), FAILURES.items(), ids=list(FAILURES))
def test_a_failure_is_one_line_and_leaves_the_output_whole(cli, line, failure):
    Path("out.csv").write_text("yesterday")
    out, err = cli(f"{line} -o out.csv", failure[0], piped=b"ds,y\n2024-01-01,1\n")
    assert re.fullmatch(r"etsjax: error: .*\n", err)
    assert failure[1] in err
    assert (out, Path("out.csv").read_text()) == (b"", "yesterday")
    assert sorted(os.listdir()) == ["out.csv", "sales.csv"]


def test_a_warning_is_one_line(cli):
    out, err = cli("forecast -h 1 -m mean", piped=b'ds,a,"b\nc"\n1,2,\n')
    assert out == b'unique_id,ds,Mean\na,2,2.0\n"b\nc",2,\n'
    assert re.fullmatch(r"etsjax: warning: 1 of 2 series could not be fitted.*\n", err)


@pytest.mark.parametrize(("fault", "status"), [(OSError("disk full"), 1), (KeyboardInterrupt, 130)])
def test_a_write_that_stops_halfway_changes_no_file(cli, monkeypatch, fault, status):
    copy = shutil.copyfileobj

    def failing(source, target, *more):
        copy(source, target, *more)
        if getattr(source, "name", "").endswith("output"):
            raise fault

    monkeypatch.setattr(_outputs.shutil, "copyfileobj", failing)
    for name in ("out.csv", "p.svg"):
        Path(name).write_text("yesterday")
    cli(f"{QUICK} -o out.csv --plot p.svg", status)
    assert Path("out.csv").read_text() == Path("p.svg").read_text() == "yesterday"
    assert sorted(os.listdir()) == ["out.csv", "p.svg", "sales.csv"]


def test_no_name_of_an_input_can_be_an_output(cli, monkeypatch):
    before = Path("sales.csv").read_bytes()
    os.symlink("sales.csv", "soft.csv")
    os.link("sales.csv", "hard.csv")
    for name in ("./sales.csv", "soft.csv", "hard.csv"):
        assert "is also an input" in cli(f"{QUICK} -o {name}", 1)[1]
    assert "another output" in cli(f"{QUICK} -o p.png --plot ./p.png", 1)[1]
    with open("sales.csv") as redirected:
        monkeypatch.setattr("sys.stdin", redirected)
        assert run(["forecast", "-h", "1", "-m", "mean", "-o", "sales.csv"]) == 1
    assert Path("sales.csv").read_bytes() == before


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_written_to_and_not_replaced(cli):
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(
        target=lambda: received.append(Path("pipe").read_bytes()), daemon=True
    )
    reader.start()
    cli(f"{QUICK} -o pipe")
    reader.join(30)
    assert received == [cli(QUICK)[0]]
    assert Path("pipe").is_fifo()


def test_the_commands_on_the_page_run(cli):
    page = PAGE.read_text(encoding="utf-8")
    for code in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(code, {})
    blocks = re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    commands = "".join(blocks).replace("\\\n", "").splitlines()
    assert len(commands) > 5
    for command in commands:
        piped = b""
        for stage in command.split(" | "):
            program, rest = stage.split(" ", 1)
            assert program in ("cat", "etsjax")
            piped, err = (Path(rest).read_bytes(), "") if program == "cat" else cli(rest, 0, piped)
            assert err == ""


@pytest.mark.parametrize("command", ["forecast", "backtest", "report", "fit", "update"])
def test_every_option_is_on_the_page(cli, command):
    options = set(re.findall(r"--[a-z][a-z-]+\b(?!…)", cli(f"{command} --help")[0].decode()))
    assert len(options) > 20
    assert options - {"--refit"} <= set(re.findall(r"--[a-z-]+", PAGE.read_text(encoding="utf-8")))


def test_several_id_columns_come_back(cli):
    rows = [f"{s},{i},2024-0{m},{m},{10 * i + m}" for s in "ab" for i in (1, 2) for m in (1, 2, 3)]
    Path("long.csv").write_text("\n".join(["shop,item,date,x,n", *rows]))
    Path("plan.csv").write_text(
        "shop,item,date,x\n" + "".join(f"{r[:3]},2024-04,3\n" for r in rows[::3])
    )
    Path("across.csv").write_text(
        "shop,item,2024-01,2024-02,2024-03\na,1,1,1,13\na,2,1,1,23\nb,1,1,1,13\nb,2,1,1,23\n"
    )
    keys = "--id-col shop --id-col item"
    for rest in (
        "long.csv -m naive --target-col n",
        "long.csv -m 'regression(trend=false, season=false)' --regressors x --future plan.csv",
        "across.csv -m naive",
    ):
        found = pd.read_csv(io.BytesIO(cli(f"forecast -h 1 {keys} {rest}")[0]))
        assert list(found.columns[:3]) == ["shop", "item", "ds"]
        assert (found["shop"] + found["item"].astype(str)).tolist() == ["a1", "a2", "b1", "b2"]
        np.testing.assert_allclose(found.iloc[:, 3], [13, 23, 13, 23])
    assert b"b / 2" in cli(f"report across.csv -m naive {keys} --series 'b / 2'")[0]
    clash = b"shop,item,ds,y\na / b,c,1,1\na,b / c,2,1\n"
    assert cli(f"forecast -h 1 -m naive {keys}", 0, clash)[0].count(b"\n") == 3


def test_a_saved_fit_is_updated_and_forecast_from(cli):
    rows = [f"{s},{i},2024-0{m},{10 * i + m}" for s in "ab" for i in (1, 2) for m in (1, 2, 3)]
    Path("sales.csv").write_text("\n".join(["shop,item,date,n", *rows]))
    Path("new.csv").write_text("shop,item,date,n\na,1,2024-04,50\na,2,2024-04,6\nc,1,2024-04,7\n")
    cli("fit sales.csv -m naive --hierarchy 'shop * item' --reconcile bottom-up --fit f.etsjax")
    cli("update new.csv --fit f.etsjax")
    once = cli("forecast f.etsjax -h 1")[0]
    cli("update new.csv --fit f.etsjax")
    assert cli("forecast f.etsjax -h 1")[0] == once
    found = pd.read_csv(io.BytesIO(once))
    assert found["Naive"].iloc[0] == found.dropna()["Naive"].sum() == 50 + 6 + 13 + 23 + 7
    assert "drop --model" in cli("forecast f.etsjax -h 1 -m drift", 1)[1]
    Path("new.csv").write_text("shop,item,date,n\na,1,2024-04,51\n")
    assert "--restate" in cli("update new.csv --fit f.etsjax", 1)[1]
