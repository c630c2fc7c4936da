import numpy as np
import pytest
from classical_support import (
    assert_intervals_match_r,
    assert_matches_r,
    fit,
    forecast,
    panel_of,
    paths,
)
from numpy.testing import assert_allclose

from etsjax import Mean, Regression

pytestmark = pytest.mark.filterwarnings("error")


def test_the_mean_matches_r(reference, reference_series):
    cases = [case for case in reference("classical")["benchmarks"] if case["method"] == "mean"]
    assert len(cases) == 2
    for case in cases:
        fitted = fit(Mean(), reference_series(case["series"])["y"], period=4)
        assert_intervals_match_r(forecast(fitted, case["h"]), case)


def test_the_mean_of_one_value_has_no_interval():
    distribution = forecast(fit(Mean(), [np.nan, 5]), 2)
    assert distribution.mean.tolist() == [[5, 5]]
    assert np.isnan(distribution.quantile(0.9)).all()


def test_trend_and_season_match_r(reference, reference_series):
    for case in reference("classical")["tslm"]:
        y = reference_series(case["series"])["y"]
        fitted = fit(Regression(), y, period=case["m"])
        details = fitted.details(0)
        terms = details["Coefficients"] | details["Seasons"]
        assert list(terms) == ["intercept", *case["terms"][1:]]
        assert_matches_r(np.transpose([*terms.values()]), [case["estimate"], case["std_error"]])
        assert_matches_r(fitted.trace(panel_of(y)).fitted, case["fitted"])
        summary = fitted.summary()
        assert_matches_r(summary["sigma2"] ** 0.5, [case["sigma"]])
        for name in ("r2", "loglik", "aic", "bic"):
            assert_matches_r(summary[name], [case[name]])
        assert_intervals_match_r(forecast(fitted, case["h"]), case["forecast"])


@pytest.fixture
def shop():
    """Sales with gaps in y and in a column, and their dense design, 5 rows into the future."""
    rng, t = np.random.default_rng(0), np.arange(35)
    price, promotion = rng.normal(10, 2, 35), rng.random(35) < 0.3
    design = np.column_stack([t**0, t + 1, price, promotion, *(t % 4 == s for s in (1, 2, 3))])
    y = (design @ [50, 0.5, -2, 8, 3, -1, 4] + rng.normal(size=35))[:30]
    y[[3, 29]] = design[7, 2] = np.nan
    past = {"price": [design[:30, 2]], "promotion": [design[:30, 3]]}
    future = {"price": design[None, 30:, 2], "promotion": design[None, 30:, 3]}
    return y, design, past, future


def test_regressors_with_gaps_agree_with_dense_least_squares(shop):
    y, design, past, future = shop
    complete = ~np.isnan(y + design[:30, 2])
    x = design[:30][complete]
    estimate, (sse,), *_ = np.linalg.lstsq(x, y[complete])
    covariance = np.linalg.inv(x.T @ x) * sse / (27 - 7)
    fitted = fit(Regression(), y, period=4, **past)
    details = fitted.details(0)
    assert details.pop("Fit")["sigma2"] == pytest.approx(sse / 20)
    pairs = [pair for group in details.values() for pair in group.values()]
    assert_allclose(np.transpose(pairs), [estimate, np.diag(covariance) ** 0.5])

    joint = design[30:] @ covariance @ design[30:].T + np.eye(5) * sse / 20
    distribution = forecast(fitted, 5, **future)
    assert_allclose(distribution.mean[0], design[30:] @ estimate)
    assert_allclose(distribution.scale[0] ** 2, np.diag(joint))
    sample = paths(fitted, 5, **future)[:, 0]
    assert_allclose(np.cov(sample.T), joint * 20 / 18, atol=0.03 * joint.max())


def test_components_add_up(shop):
    y, design, past, _ = shop
    parts = fit(Regression(), y, period=4, **past).components(panel_of(y, period=4, **past))
    assert list(parts) == ["level", "season", "regression", "remainder"]
    assert_allclose(sum(parts.values()), y + 0 * design[:30, 2])
    assert parts["season"][:4].sum() == pytest.approx(0, abs=1e-12)


def test_collinear_columns_are_named():
    y, a, b, c = np.random.default_rng(1).normal(size=(4, 30))
    t = np.arange(30)
    thirds = [c, 3 * a + 1e6, 0 * t, 0 * t + 0.1, t % 4 == 2, 2 * t + b]
    status = fit(Regression(), *[y] * 6, period=4, a=[a] * 6, b=[b] * 6, c=thirds).status
    assert status[0] == "ok"
    assert "collinear columns 'a', 'c' " in status[1]
    assert all("'c', that is constant within each season" in cause for cause in status[2:5])
    assert "collinear columns 'trend', 'b', 'c' " in status[5]


def test_short_series_and_unseen_seasons_are_refused():
    closed = np.where(np.arange(30) % 4 == 2, np.nan, np.arange(30))
    status = fit(Regression(), [1, 2, 3, 4, 6], closed, period=4).status
    assert "5 complete observations, but this regression needs at least 6" in status[0]
    assert "no observation in season 3 of 4" in status[1]
    line = fit(Regression(season=False), closed, period=4)
    assert_allclose(forecast(line, 2).mean, [[30, 31]])


def test_a_long_season_needs_no_dummy_columns():
    season, t = np.random.default_rng(2).normal(size=8760), np.arange(20_000)
    fitted = fit(Regression(), season[t % 8760] + t / 1000, period=8760)
    assert_allclose(forecast(fitted, 1).mean, season[20_000 % 8760] + 20)


def test_options_are_checked():
    with pytest.raises(ValueError, match="season must be True or False"):
        Regression(season=12)
