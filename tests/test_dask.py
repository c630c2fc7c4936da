import os
import pickle
import re
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from table_support import Walk, long, months

import etsjax
from etsjax import Mean, Naive, Regression

PATIENCE = 120  # seconds; only a failing test waits this long
SPARSE = 12  # more partitions than series, so that some are empty


def panel(times=None, series=9):
    """Ragged series with gaps, then one of two rows and one of a single row, in no order."""
    times = months(36) if times is None else times
    table = long(**{f"s{i}": times[i:30] for i in range(series)}, two=times[[0, 3]], one=times[:1])
    rng = np.random.default_rng(0)
    table["y"] += rng.normal(size=len(table)) + 10
    return table.drop([4, 40]).sample(frac=1, random_state=0).reset_index(drop=True)


TABLE = panel()
LONG = TABLE[TABLE["unique_id"].str.startswith("s")]
PRICED = LONG.assign(price=np.random.default_rng(1).uniform(size=len(LONG)), note=1j)
PLAN = long(**{f"s{i}": months(8, "2022-05") for i in range(12)}).rename(columns={"y": "price"})


def spread(table, partitions=4):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(table, npartitions=partitions, sort=False)


def from_parts(*parts):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(lambda part: part, parts, meta=parts[0][:0])


def assert_same(result, expected):
    assert not result.duplicated(list(expected.columns[:2])).any()
    result = result.sort_values(expected.columns[0], kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(result, expected, rtol=1e-9)


def check(frame, h=3, model=None, **options):
    """The lazy frame computes to the pandas result, and declares that result's types."""
    model = model or Walk()
    lazy = etsjax.forecast(frame, h, model, **options)
    assert isinstance(lazy, dd.DataFrame)
    eager = {name: dask.compute(value)[0] for name, value in options.items()}
    expected = etsjax.forecast(frame.compute(), h, model, **eager)
    assert_same(lazy.compute(), expected)
    assert lazy.dtypes.map(str).to_dict() == expected.dtypes.map(str).to_dict()


@pytest.mark.parametrize("partitions", [1, 3, 40])
def test_series_spread_over_partitions(partitions):
    check(spread(TABLE, partitions), "3 years", level=[80, 97.5])


@pytest.mark.parametrize("shuffle", ["tasks", "disk"])
def test_empty_partitions_and_one_with_a_single_row(shuffle):
    lone = TABLE["unique_id"] == "one"
    with dask.config.set({"dataframe.shuffle.method": shuffle}):
        check(from_parts(TABLE[:0], TABLE[lone], TABLE[~lone], *[TABLE[:0]] * 20))


def test_a_short_series_alone_in_its_partition_follows_the_whole_frame():
    lazy = etsjax.forecast(spread(TABLE, 40), 1, Walk())
    alone = [part for part in dask.compute(*lazy.to_delayed()) if len(part) == 1]
    following = pd.concat(alone).set_index("unique_id")["ds"]
    assert (following["one"], following["two"]) == (months(2)[1], months(5)[4])


@pytest.mark.parametrize(
    "convert",
    [
        lambda ids: ids.astype("string[pyarrow]"),
        lambda ids: ids.factorize()[0],
        lambda ids: ids.factorize()[0] + 2**62,
        lambda ids: ids.factorize()[0] / 2,
        lambda ids: pd.Categorical(ids, ["unused", *ids.unique()], ordered=True),
        lambda ids: pd.Categorical(ids.factorize()[0]),
    ],
    ids=["text", "integers", "huge", "floats", "categories", "numbered categories"],
)
def test_ids_keep_their_type(convert):
    check(spread(TABLE.assign(unique_id=convert(TABLE["unique_id"])), SPARSE))


def check_unknown_categories(ids, partitions):
    table = TABLE.assign(unique_id=ids).sort_values("ds")
    frame = spread(table, partitions).astype({"unique_id": "category"})
    assert not frame["unique_id"].cat.known
    result = etsjax.forecast(frame, 3, Walk()).compute()
    assert set(result["unique_id"].cat.categories) == set(ids)
    assert_same(result.astype({"unique_id": ids.dtype}), etsjax.forecast(table, 3, Walk()))


@pytest.mark.parametrize("ids", [TABLE["unique_id"], TABLE["unique_id"].factorize()[0]])
def test_unknown_categories(ids):
    check_unknown_categories(ids, SPARSE)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2021-03-27", periods=30, freq="h", tz="Europe/Berlin"),
        pd.date_range("2021-03-25", periods=30, freq="6h").tz_localize("Europe/Berlin"),
        pd.date_range("2021-03-01", periods=30, freq="B").as_unit("s"),
        pd.period_range("2001", periods=30, freq="Q"),
        months(30).date,
        months(30).strftime("%Y-%m-%d").astype("string"),
        pd.Categorical(months(30)),
        pd.array(months(30), "timestamp[ms][pyarrow]"),
        np.arange(-30, 120, 5, dtype=np.int32),
        pd.array(range(202401, 202431), "Int64"),
        np.arange(30.0),
    ],
    ids=lambda times: str(times.dtype),
)
def test_every_kind_of_time(times):
    check(spread(panel(times), SPARSE))


def test_dates_go_from_parquet_to_parquet(tmp_path):
    table = panel(months(30).date)
    table.to_parquet(tmp_path / "in.parquet")
    frame = dd.read_parquet(tmp_path / "in.parquet").repartition(npartitions=3)
    lazy = etsjax.forecast(frame, 2, Walk())
    assert lazy.compute()["ds"].dtype == lazy["ds"].dtype == frame["ds"].dtype
    lazy.to_parquet(tmp_path / "out", write_index=False)
    written = dd.read_parquet(tmp_path / "out").compute()
    assert_same(written, etsjax.forecast(frame.compute(), 2, Walk()))


def test_several_models_and_other_column_names():
    table = LONG.rename(columns={"unique_id": "shop", "ds": "month", "y": "sales"})
    names = {"id_col": "shop", "time_col": "month", "target_col": "sales"}
    check(spread(table), 4, {"a": Mean(), "b": Naive()}, level=90, transform="log", **names)


def test_ids_and_times_in_the_index():
    check(spread(TABLE).set_index("unique_id"))
    check(spread(TABLE.set_index("ds").rename_axis(None)))
    check(spread(TABLE).groupby(["unique_id", "ds"])["y"].sum(split_out=3))


@pytest.mark.parametrize(
    "future",
    [
        PLAN,
        PLAN.set_index(["unique_id", "ds"]),
        spread(PLAN[::-1], 7),
        spread(PLAN, 2).astype({"unique_id": "category"}),
    ],
    ids=["pandas", "indexed", "dask", "categories"],
)
@pytest.mark.parametrize("partitions", [1, 5])
def test_regressors(future, partitions):
    check(spread(PRICED, partitions), 3, Regression(), regressors="price", future=future, level=80)


def test_future_rows_find_ids_of_another_numeric_type():
    data, plan = (t.assign(unique_id=t["unique_id"].str[1:].astype(int)) for t in (PRICED, PLAN))
    plan = plan.astype({"unique_id": "float32"})
    check(spread(data, 5), 3, Regression(), regressors="price", future=plan)


@pytest.mark.parametrize("partitions", [1, 40])
def test_a_series_missing_from_the_future_is_named(partitions):
    options = {"regressors": "price", "future": PLAN[PLAN["unique_id"] != "s3"]}
    lazy = etsjax.forecast(spread(PRICED, partitions), 3, Regression(), **options)
    with pytest.warns(etsjax.FitWarning, match="series 's3': has no rows in future="):
        found = lazy.compute()
    assert (found["Regression"].isna() == (found["unique_id"] == "s3")).all()


def test_the_call_computes_nothing_and_a_compute_reads_each_partition_once():
    reads = []

    def read(first):
        reads.append(first)
        return PRICED[first::3]

    frame = dd.from_map(read, range(3), meta=PRICED[:0])
    lazy = etsjax.forecast(frame, "1 quarter", Regression(), regressors="price", future=PLAN)
    assert (lazy.npartitions, list(lazy.columns), reads) == (
        3,
        ["unique_id", "ds", "Regression"],
        [],
    )
    assert len(lazy.compute()) == 27
    assert sorted(reads) == [0, 1, 2]


def test_the_result_takes_further_dask_operations(tmp_path):
    TABLE.assign(other=1).pipe(spread, 5).to_parquet(tmp_path / "in")
    frame = dd.read_parquet(tmp_path / "in")
    short, far = (etsjax.forecast(frame, h, Walk()) for h in (2, 5))
    assert [len(result) for result in dask.compute(short, far)] == [22, 55]
    assert len(far) == sum(len(far.partitions[i].compute()) for i in range(far.npartitions)) == 55
    assert len(far[far["unique_id"] == "one"]["Walk"].compute()) == 5
    far.to_parquet(tmp_path / "out", write_index=False)
    assert_same(
        dd.read_parquet(tmp_path / "out").compute(), etsjax.forecast(frame.compute(), 5, Walk())
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"h": h}, "horizon") for h in (0, 1.5, "soon", "0 years", 10**12)],
        ({"h": "4 months", "freq": "quarter"}, "not a whole number of steps"),
        ({"h": "1 year", "time_col": "step"}, "no dates"),
        ({"time_col": "flag"}, "must be dates, periods or integers"),
        ({"level": 0.95}, "level"),
        ({"period": 1.5}, "period"),
        ({"freq": "fortnightly"}, "unknown freq"),
        ({"freq": 1}, "freq must be text"),
        ({"model": "XYZ"}, "model"),
        ({"model": {"a": Mean(), "a-lo-80": Mean()}, "level": 80}, "two columns"),
        ({"workers": 0}, "workers"),
        ({"id_col": "shop"}, "no column 'shop'"),
        ({"target_col": "sales"}, "no column 'sales'"),
        ({"future": PLAN}, "none were named"),
        ({"regressors": "price"}, "future="),
        ({"regressors": "price", "future": TABLE}, "no column 'price'"),
        ({"regressors": "price", "future": pl.from_pandas(PLAN)}, "Dask or pandas"),
    ],
)
def test_bad_arguments_fail_at_the_call(options, message):
    frame = spread(PRICED.assign(step=1, flag=True))
    with pytest.raises(ValueError, match=message):
        etsjax.forecast(frame, **{"h": 2, "model": Regression(), **options})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.concat([TABLE, TABLE[:1]]), "series 's.*repeated"),
        (long(a=months(9), b=months(27)[::3]), "differ in frequency: series 'a'.*series 'b'"),
        (long(a=months(1), b=months(1)), "one date does not tell"),
        (long(a=[202311, 202312, 202401], b=[202401, 202402]), "series 'a'.*look like dates"),
        (long(a=["2020-01-01 00:00+01:00", "2020-01-02 00:00+01:00"]), "UTC offset"),
    ],
)
def test_faults_in_the_data_fail_at_compute(table, message):
    lazy = etsjax.forecast(spread(table.reset_index(drop=True), 9), 2, Walk())
    with pytest.raises(ValueError, match=message):
        lazy.compute()


def test_a_given_frequency_is_used():
    check(spread(long(a=months(9), b=months(27)[::3])), "1 year", freq="month")


@pytest.mark.parametrize(
    "schedule", [{"step": 2, "train_size": "1 year"}, {"windows": 2, "refit": False}]
)
def test_a_backtest_equals_the_pandas_one(schedule):
    options = {"h": "1 quarter", "model": Mean(), "level": 80, **schedule}
    lazy, expected = (etsjax.backtest(data, **options) for data in (spread(LONG, SPARSE), LONG))
    assert isinstance(lazy, dd.DataFrame)
    result = lazy.compute().sort_values("unique_id", kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(result, expected, rtol=1e-9)
    assert lazy.dtypes.map(str).to_dict() == expected.dtypes.map(str).to_dict()


def test_only_forecast_and_backtest_take_a_dask_frame():
    frame, fit = spread(TABLE), etsjax.fit(PRICED, Regression(), regressors="price")
    for call in (
        lambda: etsjax.fit(frame),
        lambda: etsjax.fit(frame["y"]),
        lambda: fit.update(frame),
        lambda: fit.forecast(2, future=spread(PLAN)),
    ):
        with pytest.raises(ValueError, match=r"Dask frame goes only to etsjax.forecast.*compute"):
            call()


@pytest.mark.parametrize(
    ("partitions", "workers", "threads"), [(3, None, 1), (3, 2, 2), (1, None, None)]
)
def test_partitions_leave_the_cores_to_dask(partitions, workers, threads):
    walk = Walk()
    etsjax.forecast(spread(TABLE, partitions), 1, walk, workers=workers).compute()
    assert {(runtime.workers, runtime.progress) for _, runtime in walk.calls} == {(threads, False)}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def check_a_failing_series():
    table = LONG.assign(y=LONG["y"].where(LONG["unique_id"] != "s2", -1))
    with warnings.catch_warnings(record=True, action="always") as seen:
        result = etsjax.forecast(spread(table), 2, Mean(), transform="log").compute()
        wait_until(lambda: etsjax.FitWarning in {warning.category for warning in seen})
    (message,) = [str(warning.message) for warning in seen if warning.category is etsjax.FitWarning]
    assert re.match("in one partition, 1 of .*series 's2'", message)
    assert result.loc[result["Mean"].isna(), "unique_id"].tolist() == ["s2", "s2"]
    assert len(result) == 18


def test_a_series_that_cannot_be_fitted_warns_and_the_rest_go_on():
    check_a_failing_series()


def test_the_documented_function_as_spark_and_ray_call_it():
    """Both pickle it, then pass each group with its key column, in no order, perhaps read-only."""
    page = (Path(__file__).parents[1] / "docs" / "distributed.md").read_text(encoding="utf-8")
    source = re.search(r"^def forecast_bucket.*?(?=^```)", page, re.DOTALL | re.MULTILINE)[0]
    namespace = {"etsjax": etsjax, "pd": pd}
    exec(source.replace("level=", "model=etsjax.Naive(), level="), namespace)
    function = pickle.loads(cloudpickle.dumps(namespace["forecast_bucket"]))
    table = pd.concat([LONG, long(short=months(10)[::3])], ignore_index=True)
    buckets = pd.util.hash_array(table["unique_id"].to_numpy(object)) % 3
    table["bucket"] = np.where(table["unique_id"] == "short", 3, buckets)
    groups = [
        pl.from_pandas(group).to_pandas(split_blocks=True) for _, group in table.groupby("bucket")
    ]
    assert not groups[0]["y"].values.flags.writeable
    expected = etsjax.forecast(table, 12, Naive(), level=95)
    assert_same(pd.concat(map(function, groups)), expected)


class TestOnACluster:
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls):
        with (
            distributed.LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # for its health checks
            ) as cluster,
            distributed.Client(cluster) as client,
        ):
            client.wait_for_workers(2, timeout=PATIENCE)
            yield client

    def test_ets_equals_the_pandas_result(self, client):
        options = {"h": "1 year", "model": "AAN", "level": 95}
        expected = etsjax.forecast(LONG, **options)  # first, so that the workers find it compiled
        running = client.compute(etsjax.forecast(spread(LONG, 2), **options))
        assert_same(running.result(PATIENCE), expected)

    def test_zones_categories_and_regressors(self, client):
        data, plan = (t.assign(ds=t["ds"].dt.tz_localize("Asia/Tokyo")) for t in (PRICED, PLAN))
        frame = spread(data.astype({"unique_id": "category"}), 6)
        check(frame, 3, Regression(), regressors="price", future=spread(plan, 2))
        check_unknown_categories(TABLE["unique_id"], 6)

    def test_warnings_and_errors_reach_the_client(self, client):
        check_a_failing_series()
        with pytest.raises(ValueError, match="repeated"):
            etsjax.forecast(spread(pd.concat([TABLE, TABLE[:1]])), 1, Mean()).compute()

    def test_a_worker_killed_in_the_middle_of_a_fit(self, client, tmp_path):
        @dataclass(frozen=True)
        class Stalling:
            """The first fit to start gives its process id, and waits there to be killed."""

            name: str = "Mean"

            def fit(self, panel, runtime):
                try:
                    (tmp_path / "first").touch(exist_ok=False)
                except FileExistsError:
                    return Mean().fit(panel, runtime)
                (tmp_path / f"{os.getpid()}.pid").touch()
                time.sleep(PATIENCE)
                raise AssertionError("the worker was not killed")

        running = client.compute(etsjax.forecast(spread(LONG, 6), 3, Stalling(), level=80))
        wait_until(lambda: any(tmp_path.glob("*.pid")))
        pid = int(next(tmp_path.glob("*.pid")).stem)
        (nanny,) = [nanny for nanny in client.cluster.workers.values() if nanny.pid == pid]
        assert not running.done()
        psutil.Process(nanny.pid).kill()
        assert_same(running.result(PATIENCE), etsjax.forecast(LONG, 3, Mean(), level=80))
        assert pid not in client.run(os.getpid).values()


def test_a_month_has_the_same_steps_in_every_partition():
    ends = ["2023-01-31", "2023-02-28", "2023-03-31", "2023-04-30"]
    check(spread(long(**{end: pd.date_range(end=end, periods=9) for end in ends}), 6), "1 month")
