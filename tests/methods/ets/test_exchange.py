"""A table and `core` are one model: parameters pass both ways, and the forecasts are the same."""

from itertools import product

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from support import seasonal_series

import etsjax
from etsjax import core
from etsjax._methods.searching import TABLE_TOLERANCE

NAMED = ["".join(parts) for parts in product("AM", ["N", "A", "Ad", "M", "Md"], "NAM")]
ROWS, STEPS = 48, 6
PRICE = np.random.default_rng(0).normal(10, 1, (3, ROWS + STEPS))
Y = np.stack([seasonal_series(seed, ROWS, period=4) for seed in range(3)]) - 3 * PRICE[:, :ROWS]
Y[1, [0, 1, 2, 20, 21]] = Y[2, [9, -2, -1]] = np.nan
TABLE = pd.DataFrame(
    {
        "unique_id": np.repeat(list("abc"), ROWS + STEPS),
        "ds": np.tile(np.arange(ROWS + STEPS), 3),
        "y": np.pad(Y, ((0, 0), (0, STEPS))).ravel(),
        "price": PRICE.ravel(),
    }
)
PAST = TABLE[TABLE["ds"] < ROWS]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def bands(forecast):
    return np.stack([forecast.mean, *forecast.quantile([0.05, 0.8])], axis=-2)


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def in_core(model, params, y, price):
    known = {"regressors": price[:ROWS], "future_regressors": price[ROWS:]}
    ahead = core.forecast(model, params, y, STEPS, **known)
    return jax.numpy.vstack([ahead.mean, ahead.quantile(np.array([0.05, 0.8]))])


def mostly_slow(codes, quick):
    return [pytest.param(code, marks=[] if code in quick else pytest.mark.slow) for code in codes]


@pytest.mark.parametrize("code", mostly_slow(["auto", "ZZN", *NAMED], ["AAdA", "MAdM", "MMN"]))
def test_a_tables_forecast_is_cores_at_the_same_parameters(jit, code):
    fit = etsjax.fit(PAST, code, 4, regressors="price")
    models, params = zip(*map(fit.to_core, "abc"), strict=True)
    assert models[0] == core.Model(code, 4)
    found = jit(jax.vmap(lambda *args: in_core(models[1], *args)))(stacked(params), Y, PRICE)
    np.testing.assert_allclose(found, bands(fit.forecast(STEPS, future=TABLE)), rtol=1e-9)


@pytest.mark.parametrize("code", mostly_slow(["auto", "MAdM", "AMN"], ["MAdM"]))
def test_a_tables_fit_is_cores(jit, code):
    model = core.Model(code, 4, skip_leading=True)

    def whole(y, price):
        fit = core.fit(model, y, regressors=price[:ROWS], tolerance=TABLE_TOLERANCE)
        return in_core(model, fit.params, y, price), fit

    found, fit = jit(jax.vmap(whole))(Y, PRICE)
    table = etsjax.fit(PAST, code, 4, regressors="price")
    np.testing.assert_allclose(found, bands(table.forecast(STEPS, future=TABLE)), rtol=1e-6)
    assert fit.converged.tolist() == table.summary()["converged"].tolist() == [True] * 3
    back = etsjax.from_core(PAST, model, fit.params, regressors="price")
    np.testing.assert_allclose(bands(back.forecast(STEPS, future=TABLE)), found, rtol=1e-9)
    for verb in ("summary", "fitted", "components"):
        ours, theirs = (getattr(each, verb)().select_dtypes(float) for each in (back, table))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_the_default_crosses_both_ways_with_its_learned_numbers(jit, tmp_path):
    learned = core.pretrained()
    learned["bank"]["alpha"] += 1
    fit = etsjax.fit(PAST, etsjax.ETS(learned=learned), 4, regressors="price", dtype="float64")
    model, params = fit.to_core("a")
    assert model == core.Model("combined", 4)

    def whole(y, price):
        own = core.fit(model, y, regressors=price[:ROWS], learned=params.learned).params
        return (
            in_core(model, own, y, price),
            own,
            core.filter(model, own, y, regressors=price[:ROWS]),
        )

    found, each, past = jit(jax.vmap(whole))(Y, PRICE)
    np.testing.assert_allclose(found, bands(fit.forecast(STEPS, future=TABLE)), rtol=1e-4)
    np.testing.assert_allclose((past.fitted + past.residuals)[past.observed], Y[~np.isnan(Y)])
    etsjax.from_core(PAST, model, each, regressors="price").save(tmp_path / "fit")
    back = etsjax.load(tmp_path / "fit").forecast(STEPS, future=TABLE)
    np.testing.assert_allclose(bands(back), found, rtol=1e-4)
    shipped = etsjax.fit(PAST, period=4, regressors="price").forecast(STEPS, future=TABLE)
    assert np.abs(shipped.mean / back.mean - 1).max() > 1e-3


@pytest.mark.parametrize(
    "option", [{"loss": "squared"}, {"phi": 0.9}, {"family": "student"}, {"criterion": "bic"}]
)
def test_an_option_that_needs_a_search_means_auto(option):
    assert etsjax.ETS(**option) == etsjax.ETS("auto", **option)
    with pytest.raises(ValueError, match="learned= is for the default"):
        etsjax.ETS(**option, learned=core.pretrained())


def test_trained_parameters_get_every_verb(tmp_path):
    model, y = core.Model("ANN"), Y[0]
    params = core.Params(alpha=0.4, initial=core.State(70.0))
    fit = etsjax.from_core(y[:-4], model, params)
    errors = core.filter(model, params, y[:-4]).residuals
    assert fit.summary()["sigma2"].item() == pytest.approx(np.sum(errors**2) / (len(errors) - 2))
    assert fit.accuracy(y[-4:])["coverage"].item() > 0.5
    assert "alpha" in fit.report()
    fit.update(y[-4:]).save(tmp_path / "fit")
    level = core.filter(model, params, y).final.level
    np.testing.assert_allclose(etsjax.load(tmp_path / "fit").forecast(2).mean, level)
    shared = etsjax.from_core([y, 2 * y], model, params)
    assert shared.summary()["alpha"].tolist() == [0.4, 0.4]


@pytest.mark.slow
def test_parameters_follow_an_update():
    fit = etsjax.fit(Y[0, :40], "auto", period=4).update(Y[0, 40:])
    ahead = core.forecast(*fit.to_core(), Y[0], STEPS)
    np.testing.assert_allclose(bands(ahead), bands(fit.forecast(STEPS)), rtol=1e-9)


def test_what_cannot_cross_is_named():
    model, params = core.Model("MNN"), core.Params(alpha=0.4, initial=core.State(70.0))
    with pytest.raises(ValueError, match="needs a fit of ETS"):
        etsjax.fit(Y[0], etsjax.Naive()).to_core()
    with pytest.raises(ValueError, match="takes one series"):
        etsjax.from_core(Y, model, params).to_core()
    with pytest.raises(ValueError, match="has 3 series"):
        etsjax.from_core(Y, model, stacked([params, params]))
    with pytest.raises(ValueError, match="needs positive values"):
        etsjax.from_core(-Y[0], model, params)
    with pytest.raises(ValueError, match="not finite"):
        etsjax.from_core(Y[0], model, params.replace(alpha=np.nan))
    with pytest.raises(ValueError, match="regressors must be given"):
        etsjax.from_core(Y[0], model, params.replace(coefficients=np.ones(1)))


def test_a_search_that_did_not_converge_shows_in_the_summary():
    fit = etsjax.fit(Y[0], "ANN", optimizer=optax.sgd(1e-6))
    assert fit.summary()["converged"].tolist() == fit.candidates()["converged"].tolist() == [False]


def test_methods_are_equal_only_with_the_same_learned_numbers():
    other = core.pretrained()
    other["bank"]["alpha"] += 1
    assert etsjax.ETS(learned=other) == etsjax.ETS(learned=other)
    assert etsjax.ETS(learned=other) != etsjax.ETS(learned=core.pretrained())
    assert len({etsjax.ETS(), etsjax.ETS(), etsjax.ETS(learned=other), etsjax.ETS("auto")}) == 3
