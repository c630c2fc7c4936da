"""A changing assortment, retries, restated rows and refits."""

import numpy as np
import pandas as pd
import pytest
from support import seasonal_series
from table_support import Walk, in_library, long, months

import etsjax

TABLE = long(a=months(60), b=months(60), c=months(60)).assign(
    y=np.concatenate([seasonal_series(seed, 60) for seed in range(3)])
)
EARLY = TABLE["ds"] < "2024-07"
METHODS = {
    "default": "combined",
    "named": etsjax.ETS("AAA", alpha=0.3),
    "seasonal": etsjax.SeasonalNaive(),
    "average": etsjax.MovingAverage(3, weights=[1, 2, 3]),
    "regression": etsjax.Regression(),
    "adjusted": etsjax.Deseasonalised(etsjax.Drift()),
    "croston": etsjax.Croston("tsb"),
    "simple": etsjax.HoltWinters(trend=False, season=False, start={"level": 90}),
    "best": etsjax.Best({"mean": etsjax.Mean(), "naive": etsjax.Naive()}, h=3),
}


@pytest.mark.parametrize("name", METHODS)
def test_a_new_series_is_fitted_by_the_saved_method_and_the_rest_move_on(name, tmp_path):
    model, new = METHODS[name], TABLE["unique_id"] == "b"
    first = etsjax.fit(TABLE[EARLY & ~new], model, ceiling=135)
    first.save(tmp_path / "fit")
    fit = etsjax.load(tmp_path / "fit").update(TABLE, refit=False)
    assert fit.summary()["refitted"].tolist() == [False, True, False]
    for ids, expected in (
        ("b", etsjax.fit(TABLE[new], model, ceiling=135)),
        (["c", "a"], first.update(TABLE[~new & ~EARLY], refit=False)),
    ):
        own = fit.select(ids)
        pd.testing.assert_frame_equal(
            own.forecast(3).to_frame(80), expected.forecast(3).to_frame(80)
        )
        pd.testing.assert_frame_equal(own.fitted(), expected.fitted())
    assert fit.update(TABLE).forecast(3).to_frame(80).equals(fit.forecast(3).to_frame(80))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_changed_row_needs_restate(library):
    fit, changed = etsjax.fit(in_library(library, TABLE), etsjax.Mean()), TABLE.copy()
    changed.loc[70, "y"] = 7
    with pytest.raises(ValueError, match=r"series 'b'.*2020-11-01.* to 7\. Pass restate=True"):
        fit.update(in_library(library, changed[65:75]))
    with pytest.raises(ValueError, match="refit=False forbids"):
        fit.update(changed[65:75], restate=True, refit=False)
    fit = fit.update(in_library(library, changed[65:75]), restate=True)
    np.testing.assert_allclose(fit.forecast(1).mean[:, 0], changed.groupby("unique_id")["y"].mean())


def test_only_a_contradicted_series_is_refitted():
    fit, later = etsjax.fit(TABLE[EARLY]), TABLE[~EARLY].copy()
    later.loc[later["unique_id"] == "b", "y"] *= 2
    updated = fit.update(later)
    assert updated.summary()["refitted"].tolist() == [False, True, False]
    assert not fit.update(later, refit=False).summary()["refitted"].any()
    np.testing.assert_allclose(
        updated.forecast(3).mean[1],
        etsjax.fit(pd.concat([TABLE[EARLY], later])).forecast(3).mean[1],
    )


def test_a_series_that_was_too_short_is_fitted_once_it_can_be():
    fit = etsjax.fit(long(a=months(3)), etsjax.Drift())
    with pytest.warns(etsjax.FitWarning, match="'b': has 1 observation"):
        fit = fit.update(long(b=months(1, "2020-03")))
    assert fit.update(long(b=months(2, "2020-03"))).forecast(1).mean.tolist() == [[4], [3]]


def test_an_id_of_another_type_is_no_new_series():
    table = pd.DataFrame({"unique_id": 7, "ds": months(3), "y": 1.0})
    with pytest.raises(ValueError, match="'7' has an id of another type"):
        etsjax.fit(table, Walk()).update(table.assign(unique_id="7"))


def test_rows_of_nan_say_that_a_far_date_is_meant():
    fit, later = etsjax.fit(long(a=months(6)), Walk()), long(a=months(30, "2020-07"))
    with pytest.raises(ValueError, match="2022-12-01 is far past"):
        fit.update(later[-1:])
    assert fit.update(later.assign(y=later["y"].where(later.index == 29))).forecast(1).mean == 30


def test_absent_rows_are_zeros_for_old_and_new_series():
    days = pd.date_range("2024-01-01", periods=9)
    fit = etsjax.fit(long(a=days[[0, 1, 3]], b=days[:6]), etsjax.Mean(), absent="zero")
    fitted = fit.update(long(c=days[[6, 8]], d=days[6:7])).fitted()
    assert fitted.groupby("unique_id")["ds"].max().eq(days[-1]).all()
    assert fitted.groupby("unique_id")["y"].agg(lambda y: (y == 0).sum()).tolist() == [6, 3, 1, 2]


def test_only_plainly_ambiguous_gaps_are_refused():
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=120)
    y, default = pd.Series(1 + rng.poisson(3, 120), days), etsjax.ETS()
    sparse, read = y[rng.random(120) < 0.5], etsjax._options.Options(freq="day").read
    with pytest.raises(ValueError, match="absent='zero'"):
        read(sparse, [default])
    for clear in (
        y[rng.random(120) < 0.8],
        y[days.day_of_week < 4],
        y.drop(days[30:100]),
        sparse[:5],
        sparse - 1,
        sparse / 2,
        sparse.reindex(days),
    ):
        assert len(read(clear, [default])) == 1
    assert len(read(sparse, [etsjax.Mean()])) == 1
