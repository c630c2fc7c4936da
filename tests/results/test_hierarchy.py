"""Forecasts that add up."""

import tracemalloc

import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
import pytest
from table_support import as_pandas, in_library, months

import etsjax
from etsjax._batch import programs

pytestmark = pytest.mark.slow

FORMULA, KEYS = "region/store * item", ["region", "store", "item"]


def shops(rows=60, seed=0):
    """Eight series that share half of their noise."""
    rng, parts = np.random.default_rng(seed), []
    common = rng.normal(0, 4, rows)
    for region, store in [("n", "a"), ("n", "b"), ("n", "c"), ("s", "d")]:
        for item in (1, 2):
            y = 50 * item + common + rng.normal(0, 4, rows)
            parts.append(
                pd.DataFrame(
                    {"region": region, "store": store, "item": item, "ds": months(rows), "y": y}
                )
            )
    return pd.concat(parts, ignore_index=True)


TABLE = shops()
PAST = TABLE[TABLE["ds"] < "2024"]


def of(table, store, item):
    return (table["store"] == store) & (table["item"] == item)


def assert_adds_up(table, column):
    table = as_pandas(table)
    bottom = table.dropna(subset=KEYS)
    assert table[column].notna().all()
    for kept in ([], ["region"], ["item"], ["region", "store"], ["region", "item"]):
        level = table[(table[KEYS].notna() == np.isin(KEYS, kept)).all(axis=1)]
        sums = bottom.groupby([*kept, "ds"])[column].sum()
        np.testing.assert_allclose(level.groupby([*kept, "ds"])[column].sum(), sums, atol=1e-8)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("method", ["shrink", "variance", "structural", "bottom-up"])
def test_every_level_adds_up(library, method):
    out = etsjax.forecast(
        in_library(library, TABLE), 3, etsjax.Drift(), hierarchy=FORMULA, reconcile=method, level=80
    )
    assert len(out) == 3 * (1 + 2 + 2 + 4 + 4 + 8)
    assert out["item"].dtype != float
    assert_adds_up(out, "Drift")


def test_paths_add_up_and_carry_the_correlation():
    fit = etsjax.fit(TABLE, hierarchy=FORMULA)
    forecast = fit.forecast(3)
    assert_adds_up(forecast.to_frame(), "ETS")
    for bootstrap in (False, True):
        paths = forecast.sample(500, bootstrap=bootstrap)
        np.testing.assert_allclose(paths[:, 0], paths[:, -8:].sum(axis=1))
        # The total's deviation is 34, and would be 16 if the series were independent.
        assert paths[:, 0, 0].std() == pytest.approx(34, rel=0.25)
        np.testing.assert_allclose(paths.mean(axis=0), forecast.mean, rtol=0.03)
    low, high = forecast.interval(95)
    assert high[0, 0] - low[0, 0] == pytest.approx(4 * 34, rel=0.25)
    assert forecast.totals(0.9)["ETS"][0] > forecast.mean[0].sum()


def test_late_starters_stops_gaps_zeros_and_failures():
    table = TABLE.copy()
    table.loc[of(table, "b", 1), "y"] = 0
    table.loc[of(table, "d", 1), "y"] = np.nan
    gap = of(table, "c", 2) & table["ds"].between("2022-03", "2022-05")
    late, stopped = (
        of(table, "a", 1) & (table["ds"] < "2024"),
        of(table, "a", 2) & (table["ds"] > "2023"),
    )
    with pytest.warns(etsjax.FitWarning, match="'d', 1.*no observed"):
        fit = etsjax.fit(table[~(gap | late | stopped)], hierarchy=FORMULA)
    total = fit.fitted()[:60].set_index("ds")["y"]
    assert not (total["2022-03":"2022-05"] < total["2021"].mean() - 75).any()
    forecast = fit.forecast(3)
    out = forecast.to_frame(95)
    assert_adds_up(out, "ETS")
    assert out["ds"].nunique() == 3
    assert out[of(out, "a", 2).fillna(False)]["ETS"].max() < 5
    assert (out[(of(out, "b", 1) | of(out, "d", 1)).fillna(False)]["ETS"] < 1e-6).all()
    assert out["ETS-lo-95"].min() >= 0
    assert forecast.sample(50).min() >= 0


def test_it_is_updated_saved_scored_and_drawn(tmp_path):
    matplotlib.use("Agg")
    model, options = etsjax.Naive(), {"hierarchy": FORMULA, "reconcile": "structural"}
    fit = etsjax.fit(PAST[~of(PAST, "d", 2)], model, **options)
    fit.save(tmp_path / "fit")
    updated, whole = (
        etsjax.load(tmp_path / "fit").update(TABLE),
        etsjax.fit(TABLE, model, **options),
    )
    pd.testing.assert_frame_equal(updated.forecast(2).to_frame(), whole.forecast(2).to_frame())
    assert len(whole.select([("n", "a", 1), ("n", "a", 2)]).summary()) == 9
    before = etsjax.fit(PAST, model, **options)
    before.forecast(12).plot(series=[(None, None, None), ("n", None, 2)], actual=TABLE)
    for refit in (True, False):
        tested = etsjax.backtest(TABLE, 12, model, windows=2, refit=refit, **options)
        assert_adds_up(tested, "Naive")
        assert_adds_up(tested, "y")
    last = etsjax.scores(
        tested[tested["cutoff"] == tested["cutoff"].max()], TABLE, hierarchy=FORMULA
    )
    np.testing.assert_allclose(last["MASE"], before.accuracy(TABLE)["MASE"])


def test_a_sum_takes_the_mean_of_its_regressors():
    price = np.random.default_rng(1).uniform(1, 2, len(TABLE))
    table = TABLE.assign(price=price, y=100 - 20 * price)
    model = etsjax.Regression(trend=False, season=False)
    out = etsjax.forecast(
        table[table["ds"] < "2024"], 12, model, hierarchy=FORMULA, regressors="price", future=table
    )
    np.testing.assert_allclose(out["Regression"][:12], table.groupby("ds")["y"].sum()[-12:])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            TABLE,
            {"hierarchy": "item/region * store"},
            "region does not nest in item: 'n' is in both 1 and 2",
        ),
        (
            TABLE.assign(item=TABLE["item"].where(TABLE.index != 3)),
            {},
            "row 3 has no id in the column 'item'",
        ),
        (TABLE, {"hierarchy": "region/shop"}, "no column 'shop'; it has [^.]*'store'[^.]*$"),
        (
            TABLE.set_index(["region", "store", "item", "ds"])["y"],
            {"hierarchy": "regoin/store * item"},
            "no column 'regoin'; it has 'region'",
        ),
        (TABLE, {"hierarchy": "region//store"}, "names each key column once"),
        (TABLE, {"id_col": ["store", "item"]}, "'region' must be in both"),
        (TABLE, {"reconcile": "top-down"}, "reconcile by one of"),
        (TABLE, {"hierarchy": None, "reconcile": "shrink"}, "needs hierarchy="),
        (dd.from_pandas(TABLE, npartitions=2), {}, "Dask"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_wrong_is_named(table, options, message):
    with pytest.raises(ValueError, match=message):
        etsjax.forecast(table, 1, etsjax.Naive(), **{"hierarchy": FORMULA} | options)


def two_stores():
    days, rng = pd.date_range("2024-01-01", periods=140), np.random.default_rng(0)
    stores = [pd.DataFrame({"store": s, "ds": days, "y": rng.normal(50, 5, 140)}) for s in "ab"]
    return pd.concat(stores, ignore_index=True)


def test_a_closed_day_has_no_sales():
    table = two_stores()
    table = table[(table["store"] == "a") | (table["ds"].dt.day_of_week != 3)]
    forecast = etsjax.fit(table, hierarchy="store").forecast(7)
    for found in (forecast.mean, forecast.quantile(0.99), *forecast.sample(200)):
        assert (found == 0).nonzero() == (2, 3)
    np.testing.assert_allclose(forecast.mean[0], forecast.mean[1:].sum(axis=0))


def test_a_late_row_is_not_ignored_for_want_of_a_refit():
    table = two_stores()
    fit, late = etsjax.fit(table[:-1], etsjax.Naive(), hierarchy="store"), table[-1:]
    with pytest.raises(ValueError, match=r"'b'.*refit=False forbids"):
        fit.update(late, refit=False)
    assert fit.update(late).forecast(1).mean[2] == pytest.approx(late["y"].item())


def test_paths_take_memory_in_proportion_to_their_size():
    table = pd.concat([TABLE.assign(ds=TABLE.index % 60 + 60 * each) for each in range(15)])
    forecast = etsjax.fit(table, etsjax.Naive(), hierarchy=FORMULA).forecast(28)
    forecast.sample(2)
    tracemalloc.start()
    paths = forecast.sample(1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * paths.nbytes


def test_items_that_stopped_do_not_widen_the_totals_interval():
    table = TABLE.assign(y=TABLE["y"].where((TABLE["store"] != "d") | (TABLE.index % 60 < 25), 0))
    low, high = etsjax.fit(table, hierarchy=FORMULA).forecast(1).interval(95)
    assert 40 < high[0, 0] - low[0, 0] < 400


def test_a_table_that_grows_by_a_row_and_a_series_compiles_nothing(monkeypatch):
    def night(table):
        forecast = etsjax.fit(table, etsjax.Naive(), hierarchy=FORMULA).forecast(3)
        return forecast.interval(), forecast.sample(5)

    night(TABLE[(TABLE["store"] != "c") & (TABLE.index % 60 < 59)])
    monkeypatch.setattr(programs, "Program", None)
    night(TABLE)


@pytest.mark.parametrize("method", ["shrink", "variance", "structural", "bottom-up"])
def test_every_levels_paths_agree_with_its_interval(method):
    fit = etsjax.fit(TABLE, etsjax.Naive(), hierarchy=FORMULA, reconcile=method)
    forecast = fit.forecast(3)
    low, high = forecast.interval(80)
    paths = forecast.sample(4000)
    np.testing.assert_allclose(((low < paths) & (paths < high)).mean(axis=0), 0.8, atol=0.03)
    paths = forecast.sample(4000, bootstrap=True)  # of 59 errors, so only right on average
    assert ((low < paths) & (paths < high))[:, :-8].mean() == pytest.approx(0.8, abs=0.03)


def test_shops_that_opened_late_do_not_blur_the_total():
    """Fourteen shops opened a quarter apart, and each sells 100 ± 5."""
    rng = np.random.default_rng(112)
    table = pd.concat(
        pd.DataFrame({"shop": k, "ds": months(48)[k:], "y": rng.normal(100, 5, 48 - k)})
        for k in range(0, 42, 3)
    )
    low, high = etsjax.fit(table, hierarchy="shop").forecast(12).interval(95)
    assert 0.85 * 1400 < low[0, -1] < 1400 < high[0, -1] < 1.15 * 1400


def test_a_newcomer_keeps_its_level_and_leaves_another_store_alone():
    table = TABLE[~of(TABLE, "a", 1) | (TABLE.index % 60 == 59)].copy()
    table.loc[of(table, "a", 1), "y"] = 1000
    out = etsjax.forecast(table, 1, hierarchy=FORMULA, level=95).dropna(subset=KEYS)
    assert out[of(out, "a", 1)]["ETS"].item() == pytest.approx(1000, rel=0.3)
    other = out[of(out, "d", 1)]
    assert 30 < other["ETS-lo-95"].item() < 50 < other["ETS-hi-95"].item() < 70


def test_items_own_promotions_do_not_blur_the_total():
    """Six items double on promotion, with 8% of noise. The five small ones are promoted next."""
    rng = np.random.default_rng(120)
    weeks = pd.date_range("2021-01-03", periods=121, freq="W")
    parts = []
    for item, size in enumerate([1000, 100, 80, 50, 50, 30]):
        on = np.r_[rng.random(120) < 0.15, item > 0] * 1.0
        y = size * (1 + on) * rng.lognormal(0, 0.08, 121)
        parts.append(pd.DataFrame({"item": item, "ds": weeks, "promotion": on, "y": y}))
    table = pd.concat(parts)
    fit = etsjax.fit(table[table["ds"] < weeks[-1]], hierarchy="item", regressors="promotion")
    low, high = fit.forecast(1, future=table).interval(95)
    assert 0.75 * 1620 < low[0, 0] < 1620 < high[0, 0] < 1.3 * 1620


@pytest.mark.parametrize("bootstrap", [False, True])
def test_slow_movers_paths_are_whole_and_agree_with_their_forecast(bootstrap):
    rng = np.random.default_rng(1)
    table = TABLE.assign(y=rng.poisson(np.where(TABLE["item"] == 1, 0.1, 20)))
    forecast = etsjax.fit(table, hierarchy=FORMULA).forecast(3)
    paths = forecast.sample(8000, bootstrap=bootstrap)
    high = forecast.quantile(0.95)
    assert (paths % 1 == 0).all()
    assert (high % 1 == 0).all()
    np.testing.assert_allclose(paths.mean(axis=(0, 2)), forecast.mean.mean(axis=1), rtol=0.12)
    assert ((paths <= high).mean(axis=0) > 0.9).all()


def test_a_return_leaves_a_slow_mover_its_floor():
    y = np.random.default_rng(0).poisson([[0.2], [0.3], [40]], (3, 60)) * 1.0
    y[0, 20] = -1
    y[2, -4:] = 15  # so that the total disagrees with its series
    table = pd.DataFrame(
        {"item": np.arange(3).repeat(60), "ds": np.tile(np.arange(60), 3), "y": y.ravel()}
    )
    forecast = etsjax.fit(table, hierarchy="item", pool=False).forecast(6)
    assert forecast.quantile(0.001).min() == forecast.sample(500).min() == 0
