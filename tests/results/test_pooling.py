"""Series that learn from their group."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import etsjax

pytestmark = pytest.mark.slow

SEASON = np.array([60, 55, 70, 90, 120, 160, 190, 170, 120, 85, 70, 110.0])
MONTHS = pd.date_range("2019-01", periods=66, freq="MS")
CUT = MONTHS[54]


def shop(name, chain, first=0, shift=0, size=1.0):
    rng = np.random.default_rng(list(name.encode()))
    truth = size * np.roll(SEASON, shift)[MONTHS.month - 1]
    y = truth * rng.lognormal(0, 0.05, len(truth))
    columns = {"unique_id": name, "chain": chain, "ds": MONTHS, "y": y, "truth": truth}
    return pd.DataFrame(columns)[first:]


WHOLE = pd.concat(
    [shop(f"north {k}", "north", size=1 + k) for k in range(3)]
    + [shop(f"south {k}", "south", shift=6) for k in range(3)]
    + [shop("new north", "north", 48, size=9), shop("new south", "south", 50, 6)]
    + [shop("east 0", "east"), shop("east 1", "east"), shop("own way", "east", shift=3)]
    + [shop("lone", "west")],
    ignore_index=True,
)
PAST = WHOLE[WHOLE["ds"] < CUT]
NEW = ["new north", "new south"]


def worst_errors(forecasts, column=None):
    column = column or forecasts.columns[-1]
    table = forecasts.merge(WHOLE.drop(columns="y"))
    return (table[column] / table["truth"] - 1).abs().groupby(table["unique_id"]).max()


def means(fit, ids=None):
    table = fit.forecast(12).to_frame().set_index("unique_id").iloc[:, -1]
    return table.sort_index(kind="stable") if ids is None else table[ids]


@pytest.fixture(scope="module")
def fit():
    return etsjax.fit(PAST, pool="chain")


def test_a_short_series_has_its_groups_season_and_a_long_one_keeps_its_own(fit):
    errors = worst_errors(fit.forecast(12).to_frame())
    assert errors[NEW].max() < 0.2
    assert errors.drop(NEW).max() < 0.1
    assert (worst_errors(etsjax.forecast(PAST, 12))[NEW] > 0.5).all()


def test_a_series_alone_in_its_group_and_other_models_are_as_without_pooling(fit):
    np.testing.assert_allclose(means(fit, "lone"), means(etsjax.fit(PAST), "lone"), rtol=1e-4)
    pooled = etsjax.forecast(PAST, 3, etsjax.Drift(), pool="chain")
    pd.testing.assert_frame_equal(pooled, etsjax.forecast(PAST, 3, etsjax.Drift()))


def test_a_group_does_not_depend_on_the_others_nor_on_how_it_is_named(fit):
    south = PAST[PAST["chain"] == "south"]
    expected = means(fit, sorted({*south["unique_id"]}))
    np.testing.assert_allclose(means(etsjax.fit(south, pool=True)), expected, rtol=1e-4)
    keyed = etsjax.forecast(pl.from_pandas(south), 12, id_col=["chain", "unique_id"], pool="chain")
    np.testing.assert_allclose(keyed["ETS"], expected, rtol=1e-4)


def test_series_that_end_apart_line_up_by_their_dates():
    table = PAST[(PAST["unique_id"] != "new south") | (PAST["ds"] < MONTHS[52])]
    assert worst_errors(etsjax.forecast(table, 12, pool="chain"))["new south"] < 0.2


def test_series_that_take_both_signs_share_a_season_that_adds():
    logs = np.log(PAST["y"])
    signed = PAST.assign(y=logs - logs.groupby(PAST["unique_id"]).transform("mean"))
    parts = etsjax.fit(signed, pool="chain").forecast(12).components().merge(WHOLE)
    misses = (parts["season_12"] - np.log(parts["truth"])).groupby(parts["unique_id"])
    assert misses.std()[NEW].max() < 0.2 * np.log(SEASON).std()


def test_the_groups_season_is_in_the_components_and_the_summary(fit):
    parts = fit.forecast(12).components().set_index("unique_id").loc["new south"]
    np.testing.assert_allclose(parts.drop(columns=["ds", "mean"]).sum(axis=1), parts["mean"], 1e-4)
    assert np.ptp(parts["season_12"]) > 100 > 5 * np.ptp(parts["trend"])
    assert fit.summary().set_index("unique_id").loc["new south", "seasons"] == "12"
    assert worst_errors(fit.fitted().drop(columns="y"), "fitted")["new south"] < 0.25


def test_an_update_is_a_fit_and_takes_new_series(fit):
    early = PAST["ds"] < MONTHS[49]
    earlier = etsjax.fit(PAST[early], pool="chain")
    np.testing.assert_allclose(means(earlier.update(PAST[~early])), means(fit), rtol=1e-4)
    with pytest.raises(ValueError, match=r"'new south' is new, so pool= needs .*'chain'"):
        earlier.update(PAST[~early].drop(columns="chain"))
    with pytest.raises(ValueError, match="in both the groups 'west' and 'north'"):
        earlier.update(PAST[~early].replace("west", "north"))


@pytest.mark.parametrize(
    "model", ["combined", etsjax.Best({"default": "combined", "naive": etsjax.Naive()}, h=1)]
)
def test_select_keeps_the_lesson_in_a_file_too_until_an_update(model, tmp_path):
    fit = etsjax.fit(PAST, model, pool="chain")
    fit.select(NEW).save(tmp_path / "fit.etsjax")
    selected = etsjax.load(tmp_path / "fit.etsjax")
    np.testing.assert_allclose(means(selected), means(fit, NEW), rtol=1e-4)
    night = WHOLE[WHOLE["ds"] == CUT].drop(columns="chain")
    assert worst_errors(fit.update(night).forecast(11).to_frame())[NEW[1]] < 0.2
    later = selected.update(night[night["unique_id"].isin(NEW)]).forecast(11).to_frame()
    assert worst_errors(later).min() > 0.4


@pytest.mark.parametrize("refit", [True, False])
def test_each_window_of_a_backtest_is_a_forecast_from_its_cutoff(refit):
    with pytest.warns(etsjax.FitWarning, match="start too late"):
        tested = etsjax.backtest(WHOLE, 12, windows=2, step=5, pool="chain", refit=refit)
    for cutoff, window in tested.groupby("cutoff"):
        expected = etsjax.forecast(WHOLE[WHOLE["ds"] <= cutoff], 12, pool="chain")
        np.testing.assert_allclose(window["ETS"], expected["ETS"], rtol=1e-3)


def test_a_group_stays_together_in_a_dask_frame(fit):
    frame = dd.from_pandas(PAST.sample(frac=1, random_state=0), npartitions=4, sort=False)
    found = etsjax.forecast(frame, 12, pool="chain").compute().sort_values(["unique_id", "ds"])
    np.testing.assert_allclose(found["ETS"], means(fit), rtol=1e-4)


def test_a_hierarchy_pools_unless_told_not_to():
    def error(**options):
        table = etsjax.forecast(PAST, 12, hierarchy="chain/unique_id", **options)
        return worst_errors(table.dropna())["new south"]

    assert error() < 0.2 < 0.5 < error(pool=False)


def test_a_first_promotion_and_a_first_price_cut_get_the_groups_effect():
    rng, steps = np.random.default_rng(0), np.arange(62)
    parts = []
    for k in range(7):
        on = (rng.random(62) < 0.2) * (k > 0)
        price = (k + 1) * np.where((rng.random(62) < 0.3) & (k > 0), 0.8, 1)
        on[-2:], price[-2:] = [1, 0], [k + 1, 0.8 * (k + 1)]
        y = 100 * 2**on * (price / (k + 1)) ** -2 * rng.lognormal(0, 0.05, 62)
        columns = {"unique_id": k, "g": 1, "ds": steps, "on": on, "price": price, "y": y}
        parts.append(pd.DataFrame(columns))
    table = pd.concat(parts)
    past, plan = table[table["ds"] < 60], table.drop(columns=["y", "g"])
    options = {"regressors": ["on", "price"], "future": plan, "pool": "g"}
    np.testing.assert_allclose(etsjax.forecast(past, 2, **options)["ETS"][:2], [200, 156], 0.1)
    spread = etsjax.forecast(
        dd.from_pandas(past, npartitions=3, sort=False), 2, **options
    ).compute()
    np.testing.assert_allclose(spread["ETS"][spread["unique_id"] == 0], [200, 156], 0.1)


def test_a_first_holiday_gets_the_groups_effect():
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=200)
    fairs = pd.DataFrame({"ds": days[[40, 100, 150, 195]], "name": "fair"})
    truth = 100 + 100 * days.isin(fairs["ds"])
    wide = pd.DataFrame({k: truth * rng.lognormal(0, 0.05, 200) for k in "abcd"}, days)[:190]
    wide.iloc[:170, 0] = np.nan
    found = etsjax.forecast(wide, 10, holidays=fairs, pool=True)["ETS"][:10]
    np.testing.assert_allclose(found, truth[190:], rtol=0.1)


@pytest.mark.parametrize(
    ("table", "pool", "message"),
    [
        (PAST, "region", r"needs a long table with the columns \['region'\]"),
        (PAST, "truth", "must be constant within a series"),
        (PAST.replace("west", None), "chain", "no id in the column 'chain'"),
        ([[1.0, 2.0], [3.0, 4.0]], "chain", "needs a long table"),
        (PAST, [], "pool must be a column"),
        (PAST, 1, "pool must be a column"),
    ],
)
def test_bad_groups_are_refused(table, pool, message):
    with pytest.raises(ValueError, match=message):
        etsjax.fit(table, pool=pool)


def test_to_core_refuses_only_a_series_that_has_learned_from_others(fit):
    with pytest.raises(ValueError, match="learns from its group"):
        fit.to_core("new south")
    assert fit.to_core("lone")[0].combined


def test_hours_line_up_on_the_local_clock():
    """The new series starts after the clocks have gone forward."""
    hours = pd.date_range("2024-03-20", periods=312, freq="h", tz="Europe/Berlin")
    truth = 100 + 100 * (hours.hour == 8)
    noise = np.random.default_rng(0).lognormal(0, 0.03, (3, 312))
    wide = pd.DataFrame(dict(zip("abc", truth * noise, strict=True)), hours)[:288]
    wide.iloc[:-10, 0] = np.nan
    found = etsjax.forecast(wide, 24, period=24, pool=True, dtype="float32")["ETS"][:24]
    np.testing.assert_allclose(found, truth[288:], rtol=0.15)


def test_an_item_that_was_always_on_offer_is_not_lifted_again():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"unique_id": np.arange(8).repeat(62), "ds": np.tile(np.arange(62), 8)})
    on_offer = (rng.random(len(table)) < 0.3) | (table["unique_id"] == 0)
    table["offer"] = np.where(on_offer, "half price", "none")
    table["y"] = 100 * (1 + on_offer) * rng.lognormal(0, 0.03, len(table))
    fit = etsjax.fit(table[table["ds"] < 60], regressors="offer", pool=True)
    np.testing.assert_allclose(fit.forecast(2, future=table).mean[0], 200, rtol=0.05)


def test_promotions_do_not_hide_a_groups_holiday_from_a_new_item():
    rng, days = np.random.default_rng(0), pd.date_range("2022-11-01", "2024-11-28")
    thanksgiving = (days.month == 11) & (days.day_of_week == 3) & days.day.isin(range(22, 29))
    usual = 40 * np.where(thanksgiving, 0.3, 1) * (1 + 0.3 * np.cos(days.day_of_year / 58 - 3.4))
    items = []
    for item in range(6):
        offer = (rng.random(len(days)) < 0.15).repeat(7)[: len(days)] * (item > 0)
        rows = {"unique_id": item, "ds": days, "offer": 1.0 * offer}
        items.append(pd.DataFrame(rows | {"y": rng.poisson(usual * (1 + 3 * offer))}))
    table = pd.concat([items[0][-32:], *items[1:]])
    fit = etsjax.fit(table[table["ds"] < days[-4]], regressors="offer", holidays="US", pool=True)
    np.testing.assert_allclose(fit.forecast(4, future=table).mean[0], usual[-4:], rtol=0.3)
