"""Several key columns, and ids of every type."""

import datetime
import decimal
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from table_support import Walk, as_pandas, in_library, long, months

import etsjax

KEYS = ["store", "item"]
TABLE = long(a=months(6), b=months(6), c=months(6)).drop(columns="unique_id")
TABLE = TABLE.assign(store=np.repeat(["s", "n", "n"], 6), item=np.repeat([1, 2, 1], 6))
DAYS = [datetime.date(2020, 1, day) for day in (1, 2)]
MONEY = [decimal.Decimal("1.50"), decimal.Decimal("2.25")]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_every_verb_gives_the_keys_back(library, tmp_path):
    table = in_library(library, TABLE.assign(price=1.0))
    past, later = table[:17], table[17:]
    fit = etsjax.fit(past, Walk(takes_regressors=True), id_col=KEYS, regressors="price")
    fit.update(later).save(tmp_path / "fit")
    loaded, plan = (
        etsjax.load(tmp_path / "fit"),
        TABLE.assign(ds=TABLE["ds"] + pd.DateOffset(months=6), price=1.0),
    )
    out = as_pandas(loaded.forecast(1, future=in_library(library, plan)).to_frame())
    assert out[[*KEYS, "Walk"]].to_numpy().tolist() == [["n", 1, 206], ["n", 2, 106], ["s", 1, 6]]
    tested = etsjax.backtest(table, 1, Walk(), id_col=KEYS)
    for frame in (
        fit.summary(),
        fit.fitted(),
        fit.accuracy(later),
        tested,
        etsjax.scores(tested, table),
    ):
        assert as_pandas(frame)[KEYS].dtypes.equals(out[KEYS].dtypes)
    assert "Series: n / 2" in fit.report(("n", 2))
    assert "store" in repr(fit)
    assert (
        len(fit.select([("s", 1), ("n", 1)]).summary())
        == len(fit.select(table[:12]).summary())
        == 2
    )


def test_dask_takes_several_keys_and_backtests():
    lazy = dd.from_pandas(TABLE.sample(frac=1, random_state=0), npartitions=3, sort=False)
    for verb in (etsjax.forecast, etsjax.backtest):
        found = verb(lazy, 1, etsjax.Mean(), id_col=KEYS, level=80).compute()
        found = found.sort_values([*KEYS, "ds"], ignore_index=True)
        pd.testing.assert_frame_equal(
            found, verb(TABLE, 1, etsjax.Mean(), id_col=KEYS, level=80), check_dtype=False
        )


def test_dask_fills_absent_rows_to_the_whole_tables_last_date():
    lazy = dd.from_pandas(long(**{f"s{n}": months(n) for n in range(6, 12)}), npartitions=5)
    out = etsjax.forecast(lazy, 1, Walk(), absent="zero").compute()
    assert set(out["ds"]) == {months(12)[-1]}


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series(DAYS),
        pd.Series(MONEY),
        pd.Series([uuid.UUID(int=1), uuid.UUID(int=2)]),
        pd.Series(months(2).tz_localize("Europe/Paris")),
        pd.Series(MONEY, dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
        pd.Series(DAYS, dtype="date32[pyarrow]"),
        pd.Series(["a", "b"], dtype=pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
        pl.Series(DAYS),
        pl.Series(MONEY),
        pl.Series([1, 2**100], dtype=pl.Int128),
    ],
    ids=lambda ids: f"{type(ids).__module__[:6]} {ids.dtype}",
)
def test_ids_of_any_type_come_back_from_a_file(ids, tmp_path):
    library = pd if isinstance(ids, pd.Series) else pl
    table = library.DataFrame({"unique_id": ids, "ds": [1, 1], "y": [3, 4]})
    etsjax.fit(table[:1], etsjax.Mean()).update(table).save(tmp_path / "fit")
    fit = etsjax.load(tmp_path / "fit").update(table)
    out = fit.forecast(1).to_frame()
    assert out["unique_id"].to_list() == ids.to_list()
    assert str(out["unique_id"].dtype).split("<")[0] == str(ids.dtype).split("<")[0]
    assert out["Mean"].to_list() == [3, 4]


@pytest.mark.parametrize(
    "kind", [pa.timestamp("us"), pa.timestamp("s", "Europe/Paris"), pa.date32()], ids=str
)
def test_arrow_times_stay_arrow_times(kind):
    times = pd.array(months(7).tz_localize(getattr(kind, "tz", None)), dtype=pd.ArrowDtype(kind))
    out = etsjax.forecast(pd.DataFrame({"ds": times[:6], "y": 1.0}), 1, Walk())
    assert (out["ds"].dtype, out["ds"][0]) == (times.dtype, times[6])
