"""Every case of textbook.json: printed figures at fable's estimates, and our own fits."""

from decimal import Decimal

import jax
import numpy as np
import pytest
from scipy.stats import norm
from support import floats, reference_params

import etsjax
from etsjax import core
from etsjax.core._api.rows import filtered, rows_of, series_of
from etsjax.core._estimate.objective import error_loss

CASES = [
    "algeria_ANN",
    "population_AAN",
    "holidays_AAA",
    "holidays_MAM",
    "holidays_auto",
    "h02_AAA",
    "h02_auto",
]


def at_fables_estimates(case, table):
    """Our fit of the model at fable's estimates, and the one figure that no table has."""
    fable, y = case["fable"], table["y"].to_numpy(float)
    model = core.Model(case["model"], case["m"])
    params = reference_params(fable["params"], fable["initial_state"], None)

    @jax.jit
    def three_steps_ahead(params):
        past = filtered(model, params, rows_of(model, series_of(model, y, None, None)))
        smoothing, values = past.ensemble.groups[0].smoothing, y[:, None, None]
        loss, states = core.losses.MultiStep(3), past.states[0]
        return error_loss(loss, model.form, smoothing.phi, states, values, values * 0 + 1, None)

    with jax.enable_x64(True):
        amse = three_steps_ahead(params).item() / len(y)
    return etsjax.from_core(table, model, params), amse


def figures(case, fit, amse):
    """What the fit reports, laid out as the reference file has it."""
    summary, accuracy, fitted = fit.summary().iloc[0], fit.accuracy().iloc[0], fit.fitted()
    forecast = fit.forecast(len(case["fable"]["forecast"]["mean"]))
    deviation = (forecast.quantile(0.9) - forecast.mean) / norm.ppf(0.9)
    initial = fit._models["ETS"].fitted.details(0)["Initial states"]
    season = [value for name, value in initial.items() if name.startswith("season")]
    # fable prints the initial state as rows before the first observation.
    before = {"y": [], "remainder": [], "season": season[::-1]}
    before |= {name: [initial[name]] for name in ("level", "slope") if name in initial}
    rows, components = max(1, len(season)), fit.components()
    return {
        **summary[["sigma2", "aic", "aicc", "bic"]],
        "params": summary,
        "initial_state": {**initial, "season": season},
        "loglik_r": summary["loglik"],
        "mse": accuracy["MSE"],
        "amse": amse,
        "mae": fitted["innovation"].abs().mean(),
        "accuracy": accuracy,
        "components": {
            name: np.r_[[np.nan] * (rows - len(start)), start, components[name]]
            for name, start in before.items()
        },
        "augment": fitted.rename(columns={"residual": "resid", "innovation": "innov"}),
        "forecast": {"mean": forecast.mean, "variance": deviation**2},
    }


def pairs(ours, theirs, path=""):
    """Each of their numbers or lists, with ours of the same name and length."""
    if isinstance(theirs, dict):
        for name in theirs.keys() - {"ds", "point", "model", "slide_numbers"}:
            yield from pairs(ours[name], theirs[name], f"{path}.{name}".lstrip("."))
    else:
        yield path, np.atleast_1d(ours)[: np.size(theirs)], np.atleast_1d(theirs)


def test_every_case_is_listed(reference):
    assert set(reference("textbook")["cases"]) == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_printed_figures(reference, reference_series, name):
    case = reference("textbook")["cases"][name]
    fit, amse = at_fables_estimates(case, reference_series(case["series"]))
    ours, fable = figures(case, fit, amse), case["fable"]
    for path, mine, theirs in pairs(ours, {k: v for k, v in fable.items() if k in ours}):
        if path not in case["fable_vs_book"]:
            np.testing.assert_allclose(mine, floats(theirs), rtol=1e-6, err_msg=path)
    for path, mine, theirs in pairs(ours, case["book"]):
        np.testing.assert_allclose(mine, floats(theirs), rtol=1e-6, err_msg=path)
    for path, mine, printed in pairs(ours, case["slides"]):
        for value, text in zip(mine, printed, strict=True):
            if text is not None and path not in case["slides_not_matched_by_book"]:
                half_a_digit = 0.5 * 10.0 ** Decimal(str(text)).as_tuple().exponent
                assert abs(value - float(text)) <= half_a_digit * (1 + 1e-9), path
    dates = fit.forecast(len(fable["forecast"]["ds"])).to_frame()["ds"]
    assert dates.dt.strftime("%Y-%m-%d").tolist() == fable["forecast"]["ds"]
    for test in fable["ljung_box"]:
        mine = fit.diagnostics(lag=test["lag"], dof=test["dof"]).iloc[0]
        assert mine["statistic"] == pytest.approx(test["statistic"], rel=1e-6)
        assert mine["p_value"] == pytest.approx(test["p_value"], rel=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_our_fit_is_at_least_as_likely_as_fables(reference, reference_series, name):
    case = reference("textbook")["cases"][name]
    summary = etsjax.fit(reference_series(case["series"]), case["model"]).summary().iloc[0]
    assert case["fable"]["loglik_r"] - 1e-3 <= summary["loglik"] <= case["best"]["loglik_r"] + 0.01
    assert summary["aic"] + 2 * summary["loglik"] == pytest.approx(2 * case["k"])


@pytest.mark.parametrize("series", ["aus_holidays", "h02"])
def test_automatic_search(reference, reference_series, series):
    search = reference("textbook")["search"][series]
    tried = etsjax.fit(reference_series(series), "auto").candidates()
    tried.index = tried["model"].str.replace(r"ETS|[(,)]", "", regex=True)
    assert set(tried.index) == {each["model"] for each in search["candidates"]}
    for each in search["candidates"]:
        assert tried.loc[each["model"], "loglik"] >= each["fable_loglik_r"] - 1e-3, each["model"]
    assert tried["weight"].idxmax() == tried["aicc"].idxmin() == search["best_choice"]
