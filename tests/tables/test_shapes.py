import decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from table_support import Walk, as_pandas, in_library, long, months

import etsjax

TABLE = long(b=months(8), a=months(6))
WIDE = pd.DataFrame({"b": np.arange(8.0), "a": np.arange(8) + 10}, index=months(8))
both_libraries = pytest.mark.parametrize("library", ["pandas", "polars"])


@pytest.mark.parametrize(
    "data",
    [
        [1, 2, 3],
        (1.0, None, 3.0),
        range(1, 4),
        np.array([1, 2, 3], dtype=np.uint8),
        np.ma.array([1, 3, 9], mask=[0, 0, 1]),
        jnp.array([1.0, 2.0, 3.0]),
        [decimal.Decimal(1), decimal.Decimal(3)],
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([3.0, 2.0, 1.0], index=months(3)[::-1]),
        pl.Series([1, None, 3]),
        pd.DataFrame({"ds": months(3), "y": [1, 2, 3], "note": "ignored"}),
        pl.DataFrame({"ds": [1, 2, 3], "y": [1, None, 3]}),
    ],
    ids=lambda data: type(data).__name__,
)
def test_one_series(data):
    forecast = etsjax.fit(data, Walk()).forecast(2)
    assert forecast.mean.tolist() == [3, 3]
    assert list(forecast.to_frame().columns) == ["unique_id", "ds", "Walk"]


@pytest.mark.parametrize(
    ("data", "ids", "last"),
    [
        (np.array([[1, 2], [3, 4]]), [0, 1], [2, 4]),
        (np.array([[1, 2]]), [0], [2]),
        ([[1, 2, 3], np.array([5.0])], [0, 1], [3, 5]),
        (TABLE, ["a", "b"], [106, 8]),
        (TABLE[:8], ["b"], [8]),
        (TABLE.set_index("ds"), ["a", "b"], [106, 8]),
        (TABLE.set_index("unique_id"), ["a", "b"], [106, 8]),
        (TABLE.set_index(["unique_id", "ds"]), ["a", "b"], [106, 8]),
        (TABLE.set_index(["unique_id", "ds"])["y"], ["a", "b"], [106, 8]),
        (pl.from_pandas(TABLE), ["a", "b"], [106, 8]),
        (WIDE, ["b", "a"], [7, 17]),
        (WIDE[::-1], ["b", "a"], [7, 17]),
        (WIDE.to_period(), ["b", "a"], [7, 17]),
        (WIDE.set_axis(["x", "y"], axis=1), ["x", "y"], [7, 17]),
        (pd.DataFrame(WIDE.to_numpy()), [0, 1], [7, 17]),
        (WIDE.reset_index(names="ds"), ["b", "a"], [7, 17]),
        (pl.from_pandas(WIDE.reset_index(names="month")), ["b", "a"], [7, 17]),
    ],
)
def test_panels(data, ids, last):
    fit = etsjax.fit(data, Walk())
    assert fit.summary()["unique_id"].to_list() == ids
    assert fit.forecast(3).mean.tolist() == [[value] * 3 for value in last]
    assert isinstance(fit.summary(), pl.DataFrame) == isinstance(data, pl.DataFrame)


def test_target_col_picks_one_column_of_a_wide_table():
    assert etsjax.fit(WIDE, Walk(), target_col="a").forecast(2).mean.tolist() == [17, 17]


def test_arrays_count_their_steps_from_zero():
    assert etsjax.forecast([[1, 2, 3], [1]], 2, Walk())["ds"].tolist() == [3, 4, 1, 2]


def test_a_late_start_in_a_wide_table_is_no_part_of_the_series():
    wide, walk = WIDE.astype(float), Walk()
    wide.iloc[[0, 1, 2, 7], 1] = np.nan
    out = etsjax.forecast(wide, 1, walk)
    assert walk.calls[0][0].lengths.tolist() == [8, 5]
    assert out["ds"].tolist() == [months(9)[-1]] * 2


@both_libraries
def test_own_column_names_are_kept(library):
    table = in_library(library, TABLE.set_axis(["shop", "month", "level"], axis=1))
    fit = etsjax.fit(table, Walk(), id_col="shop", time_col="month", target_col="level")
    assert list(fit.forecast(1).to_frame().columns) == ["shop", "month", "Walk"]
    assert list(fit.components().columns) == ["shop", "month", "observed", "level"]


@both_libraries
@pytest.mark.parametrize("seed", range(3))
def test_row_order_does_not_matter(library, seed):
    table = long(**{f"s{i}": months(6 + i) for i in range(12)})
    expected = etsjax.fit(in_library(library, table.sort_values(["unique_id", "ds"])), Walk())
    for other in (table, table.sort_values("ds"), table.sample(frac=1, random_state=seed)):
        assert etsjax.fit(in_library(library, other), Walk()).fitted().equals(expected.fitted())


ID_COLUMNS = [
    pd.Series(["b", "a"], dtype=object),
    pd.Series(["b", "a"], dtype="string"),
    pd.Series(["b", "a"]),
    pd.Series([10, 9], dtype="int16"),
    pd.Series([10, 9], dtype="Int64"),
    pd.Series([2**63 + 1, 2**63], dtype="uint64"),
    pd.Series([1.5, 0.5]),
    pd.Series(["b", 1], dtype=object),
    pd.Series(pd.Categorical(["a", "b"], categories=["unused", "b", "a"], ordered=True)),
    pd.Series(pd.Categorical([7, 3], categories=[3, 5, 7])),
    pl.Series(["b", "a"]),
    pl.Series([10, 9], dtype=pl.UInt8),
    pl.Series(["b", "a"], dtype=pl.Categorical),
    pl.Series(["a", "b"], dtype=pl.Enum(["unused", "b", "a"])),
]


@pytest.mark.parametrize("ids", ID_COLUMNS, ids=lambda ids: str(ids.dtype))
def test_ids_are_sorted_and_keep_their_type_even_through_a_file(ids, tmp_path):
    rows = [0, 1, 0, 1]
    columns = {"ds": [1, 1, 2, 2], "y": [1, 2, 3, 4]}
    if isinstance(ids, pd.Series):
        table = pd.DataFrame({"unique_id": ids.iloc[rows].reset_index(drop=True), **columns})
    else:
        table = pl.DataFrame({"unique_id": ids.gather(rows), **columns})
    etsjax.fit(table[:2], Walk()).save(tmp_path / "fit")
    out = etsjax.load(tmp_path / "fit").update(table[2:]).forecast(1).to_frame()
    assert out["unique_id"].dtype == ids.dtype
    assert out["unique_id"].to_list() == ids.to_list()[::-1]
    assert out["Walk"].to_list() == [4, 3]


def changed(column, row, value):
    table = TABLE.astype({column: object}) if isinstance(value, str) else TABLE.copy()
    table.loc[row, column] = value
    return table.astype({column: str}) if isinstance(value, str) else table


@both_libraries
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.concat([TABLE, TABLE[9:10]]), "series 'a': the timestamp 2020-02-01 is repeated"),
        (TABLE.drop(columns="unique_id"), "repeated.*id_col="),
        (changed("y", 9, -np.inf), "series 'a' at 2020-02-01: the value -inf is infinite"),
        (changed("y", 9, "n/a"), "series 'a' at 2020-02-01: the value 'n/a' is not numeric"),
        (TABLE.assign(y=TABLE["ds"]), "series 'b'.*not numeric"),
        (changed("unique_id", 9, None), "row 9 has no id"),
        (TABLE.drop(columns="y"), "no column 'y'"),
        (TABLE.drop(columns="ds"), "no column 'ds'"),
        (TABLE.set_axis(["shop", "month", "sales"], axis=1)[:8], "not numeric.*id_col="),
        (pd.DataFrame({"year": [2020, 2021], "y": [1, 2]}), "no column 'ds'"),
        (TABLE[:0], "no rows"),
    ],
)
def test_malformed_tables(table, message, library):
    with pytest.raises(ValueError, match=message):
        etsjax.fit(in_library(library, table), Walk())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no rows"),
        (pd.Series([], dtype=float), "no rows"),
        ([[1, 2], [3, np.inf]], "series 1 at position 1.*infinite"),
        ([1, "x"], "position 1.*'x' is not numeric"),
        ([1, [2, 3]], "not numeric"),
        ([[1, 2], 3], "series 1 is not a one-dimensional"),
        ([1j, 2], "not numeric"),
        (np.zeros((2, 2, 2)), "one or two dimensions"),
        (WIDE.replace(12, np.inf), "series 'a' at 2020-03-01.*infinite"),
        ("sales.csv", "data must be"),
        (None, "data must be"),
        ({"a": [1, 2]}, "data must be"),
        (pl.from_pandas(TABLE).lazy(), "data must be"),
    ],
)
def test_other_malformed_data(data, message):
    with pytest.raises(ValueError, match=message):
        etsjax.fit(data, Walk())


def test_a_fit_shares_no_memory_with_what_goes_in_or_comes_out():
    values = np.array([1.0, 2.0, 3.0])
    fit = etsjax.fit(values, Walk())
    forecast = fit.forecast(1)
    values[:] = 0
    forecast.mean[:] = 0
    summary, fitted = fit.summary(), fit.fitted()
    summary.loc[0, "level"] = fitted.loc[0, "y"] = 0
    assert as_pandas(fit.fitted())["y"].tolist() == [1, 2, 3]
    assert forecast.mean == fit.forecast(1).mean == 3


def test_row_numbers_left_by_sorting_are_not_taken_for_times():
    table = pd.DataFrame({"year": [2022, 2021, 2020], "a": [3, 2, 1]}).sort_values("year")
    for data in (table["a"], table[["a"]]):
        with pytest.raises(ValueError, match=r"row numbers.*reset_index"):
            etsjax.fit(data, Walk())
    newest_first = pd.Series([3, 2, 1], [2022, 2021, 2020])
    for data in (table["a"].reset_index(drop=True), newest_first):
        assert etsjax.fit(data, Walk()).forecast(1).mean == 3


def test_an_array_of_one_column_is_one_series_unless_it_updates_a_panel():
    column = np.array([[1.0], [2.0], [3.0]])
    fit = etsjax.fit(column, Walk())
    assert fit.forecast(2).mean.tolist() == [3, 3]
    assert fit.update(column + 3).forecast(1).mean.tolist() == [6]
    panel = etsjax.fit(np.ones((3, 4)), Walk())
    assert panel.update(column).forecast(1).mean.tolist() == column.tolist()
