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
from support import seasonal_series

from etsjax import HoltWinters
from etsjax.core.losses import MultiStep

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan
SIMPLE, DOUBLE = {"trend": False, "season": False}, {"season": False}
KINDS = {
    "simple": SIMPLE,
    "trend": DOUBLE,
    "additive": {},
    "multiplicative": {"season": "multiplicative"},
}
FIXED = {"alpha": 0.3, "beta_star": 0.1, "gamma_star": 0.2}
QUARTERS = seasonal_series(0, n=40, period=4)


def flat(state):
    return np.hstack(list(state.values()))


def initial(fitted, row=0):
    return flat(fitted.details(row)["Initial states"])


def by_the_book(y, level, slope, season, alpha, beta_star, gamma_star, phi=1, relative=False):
    """One-step forecasts from the component form."""
    season, forecasts = list(season), []
    put, take = (np.multiply, np.divide) if relative else (np.add, np.subtract)
    for value in y:
        due, trend = season.pop(0), level + phi * slope
        forecasts.append(put(trend, due))
        value = np.where(np.isnan(value), forecasts[-1], value)
        new = alpha * take(value, due) + (1 - alpha) * trend
        level, slope = new, beta_star * (new - level) + (1 - beta_star) * phi * slope
        season.append(gamma_star * take(value, level) + (1 - gamma_star) * due)
    return np.array(forecasts)


@pytest.fixture
def cases(reference, reference_series):
    cases = reference("classical")["holt_winters"]
    assert len(cases) == 14
    return [(case, reference_series(case["series"])["y"].to_numpy(float)) for case in cases]


def test_at_rs_parameters_every_figure_is_rs(cases):
    for case, y in cases:
        fitted = fit(HoltWinters(**KINDS[case["kind"]], **case["params"]), y, period=case["m"])
        history, first = panel_of(y, period=case["m"]), case["first_fitted_index"]
        assert_matches_r(fitted.trace(history).fitted, [None] * first + case["fitted"])
        assert_matches_r(initial(fitted), flat(case["start"]))
        parts = fitted.components(history)
        final = {k: parts[k][-case["m"] if k == "season" else -1 :] for k in list(parts)[:-1]}
        assert_matches_r(flat(final), flat(case["final"]))
        assert_matches_r(fitted.summary()["sse"], [case["sse"]])
        distribution = forecast(fitted, len(case["forecast"]["mean"]))
        assert_matches_r(distribution.mean[0], case["forecast"]["mean"])
        if case["intervals_are_a_target"]:
            assert_matches_r(fitted.summary()["sigma2"], [case["residual_variance"]])
            assert_intervals_match_r(distribution, case["forecast"])


def test_the_search_does_as_well_as_rs(cases):
    for case, y in (pair for pair in cases if pair[0]["optimised"]):
        fitted = fit(HoltWinters(**KINDS[case["kind"]]), y, period=case["m"])
        summary = fitted.summary()
        assert_allclose(summary["sse"], case["best"]["sse"], rtol=1e-6)
        for name in case["params"]:
            assert_allclose(summary[name], case["best"][name], atol=2e-3)
        if case["intervals_are_a_target"]:
            upper = case["forecast"]["upper95"]
            assert_allclose(forecast(fitted, len(upper)).quantile(0.975)[0], upper, rtol=1e-3)


@pytest.mark.parametrize("season", ["additive", "multiplicative"])
def test_a_damped_recursion_with_gaps_follows_the_component_form(season):
    y, relative = QUARTERS.copy(), season == "multiplicative"
    y[[0, 7, 8, 39]] = NAN
    start = {"level": 95, "slope": 1, "season": np.array([0.1, 0, -0.2, 0.1]) + relative}
    method = HoltWinters(trend="damped", season=season, phi=0.9, start=start, **FIXED)
    expected = by_the_book([*y, NAN, NAN], **start, **FIXED, phi=0.9, relative=relative)
    fitted = fit(method, y, period=4)
    assert_allclose(fitted.trace(panel_of(y, period=4)).fitted, expected[:40])
    assert_allclose(forecast(fitted, 2).mean[0], expected[40:])


def test_a_season_without_a_trend_keeps_the_start_and_drops_its_slope():
    level, _, *season = initial(fit(HoltWinters(**FIXED), QUARTERS, period=4))
    fitted = fit(HoltWinters(trend=False, alpha=0.3, gamma_star=0.2), QUARTERS, period=4)
    expected = by_the_book(QUARTERS[4:], level, 0, season, 0.3, 0, 0.2)
    assert_allclose(fitted.trace(panel_of(QUARTERS, period=4)).fitted[4:], expected)


def test_a_start_from_the_first_values_passes_over_gaps():
    y = [NAN, 2, NAN, 7, 6, 30, 8]
    assert_allclose(initial(fit(HoltWinters(**SIMPLE, alpha=0.5, start=3), y)), [5])
    holt = {**DOUBLE, "alpha": 0.5, "beta_star": 0.5}
    assert_allclose(initial(fit(HoltWinters(**holt), [1, 2, 3], y), 1), [7, 2.5])
    line = np.polynomial.Polynomial.fit([1, 3, 4], [2, 7, 6], 1)
    assert_allclose(initial(fit(HoltWinters(**holt, start=3), y)), [line(3), line.deriv()(0)])


def test_a_longer_start_decomposes_more_cycles():
    y = 10 + np.tile([3.0, -1, -2], 5)
    y[6:9] += [6, -6, 0]
    assert_allclose(initial(fit(HoltWinters(**FIXED), y, period=3))[2:], [3, -1, -2])
    longer = initial(fit(HoltWinters(**FIXED, start=15), y, period=3))
    departures = np.r_[NAN, y[1:-1] - np.convolve(y, np.ones(3) / 3, "valid"), NAN]
    figure = np.nanmean(departures.reshape(5, 3), axis=0)
    assert_allclose(longer[2:], figure - figure.mean())


def test_gaps_in_the_first_cycles_leave_the_start_to_be_estimated():
    truth = 50 + np.arange(28) + np.tile([5.0, -3, 0, -2], 7)
    y = np.r_[NAN, NAN, truth[:24]]
    y[[4, 7]] = NAN
    fitted = fit(HoltWinters(), QUARTERS, y, period=4)
    assert_allclose(forecast(fitted, 4).mean[1], truth[24:], rtol=1e-6)


def test_an_estimated_start_is_the_least_squares_one():
    def errors(level, slope=0):
        return QUARTERS - by_the_book(QUARTERS, level, slope, [0], 0.3, 0.1, 0)

    design = np.transpose([errors(0) - errors(1), errors(0) - errors(0, 1)])
    best, (sse,), *_ = np.linalg.lstsq(design, errors(0))
    holt = {**DOUBLE, "alpha": 0.3, "beta_star": 0.1}
    fitted = fit(HoltWinters(**holt, start="estimated"), QUARTERS)
    assert_allclose(initial(fitted), best, atol=0.01)
    assert_allclose(fitted.summary()["sse"], sse, rtol=1e-6)
    assert_allclose(fitted.summary()["sigma2"], errors(*best).var(ddof=2), rtol=1e-4)
    (level,), *_ = np.linalg.lstsq(design[:, :1], errors(0, 2))
    partly = fit(HoltWinters(**holt, start={"slope": 2}), QUARTERS)
    assert_allclose(initial(partly), [level, 2], atol=0.01)


def test_parameters_may_be_fixed_bounded_and_free_at_once():
    method = HoltWinters(trend="damped", alpha=(0.6, 0.7), gamma_star=0.25)
    summary = fit(method, QUARTERS, period=4).summary()
    assert 0.6 <= summary["alpha"] <= 0.7
    assert 0.8 <= summary["phi"] <= 0.98
    assert summary["gamma_star"] == 0.25
    assert_allclose(summary["gamma"], (1 - summary["alpha"]) * 0.25)
    assert_allclose(summary["beta"], summary["alpha"] * summary["beta_star"])
    assert summary["model"] == "HoltWinters(Ad,A)"


def test_simple_smoothing_finds_the_best_alpha_within_its_bounds():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2, 12, 40))
    series = noise[0] + np.geomspace(0.01, 20, 12)[:, None] * noise[1].cumsum(axis=1)
    series[:, 5] = NAN
    for low, high in (0, 1), (0.2, 0.6):
        summary = fit(HoltWinters(**SIMPLE, alpha=(low, high)), *series, []).summary()
        for y, alpha, sse in zip(series, summary["alpha"], summary["sse"], strict=False):
            grid = np.linspace(low, high, 1001)
            forecasts = by_the_book(y[1:], y[0] + 0 * grid, 0, [0], grid, 0, 0)
            squares = np.nansum((y[1:, None] - forecasts) ** 2, axis=0)
            assert low <= alpha <= high
            assert sse <= squares.min() * (1 + 1e-8)


def test_forecasts_that_run_away_are_refused():
    y = np.random.default_rng(0).lognormal(0, 2, 40)
    wild = HoltWinters(season="multiplicative", alpha=0.5, beta_star=1, gamma_star=1)
    fitted = fit(wild, y, QUARTERS, period=4)
    assert fitted.status.tolist() == ["has forecasts that run away; use an additive season", "ok"]
    assert np.isnan(forecast(fitted, 2).mean).tolist() == [[True, True], [False, False]]


def test_cross_validation_minimises_the_errors_from_every_origin():
    noise = np.random.default_rng(0).normal(size=(2, 64))
    y = np.convolve(noise[0], np.ones(4), "same") + 0.5 * noise[1].cumsum()

    def score(alpha):
        levels = by_the_book(y[1:], y[0], 0, [0], alpha, 0, 0)
        return np.mean([np.mean((y[h:] - levels[: len(y) - h]) ** 2) for h in range(1, 7)])

    best = min(np.linspace(0, 1, 201), key=score)
    chosen = fit(HoltWinters(**SIMPLE, loss=MultiStep(6)), y).summary()["alpha"][0]
    assert score(chosen) <= score(best) * (1 + 1e-6)
    assert score(chosen) < score(fit(HoltWinters(**SIMPLE), y).summary()["alpha"][0]) * 0.999


@pytest.mark.parametrize("start", ["first", 3])
@pytest.mark.parametrize("alpha", [0.0, 0.3, 1.0])
def test_the_weights_of_simple_smoothing_make_its_forecast(start, alpha):
    series = [NAN, 4, 9, NAN, 2, 7, NAN], [1, 8, 3, 5]
    fitted, history = (
        fit(HoltWinters(**SIMPLE, alpha=alpha, start=start), *series),
        panel_of(*series),
    )
    weights = fitted.trace(history).extra["weight"]
    assert_allclose(weights[[5, 6, 10]], [alpha, 0, alpha])
    assert_allclose(history.reduce(np.add, weights, 0), 1)
    total = history.reduce(np.add, weights * np.nan_to_num(history.values), 0)
    assert_allclose(total, forecast(fitted, 1).mean[:, 0])


def test_multiplicative_intervals_agree_with_the_paths_for_three_cycles():
    y = seasonal_series(1, n=60, period=4, noise=0.08)
    fitted = fit(HoltWinters(season="multiplicative", **FIXED), y, period=4)
    distribution, sample = forecast(fitted, 12), paths(fitted, 12, 400_000)
    assert_allclose(sample.mean(axis=0), distribution.mean, rtol=0.003)
    assert_allclose(sample.std(axis=0), distribution.deviation, rtol=0.01)
    for probability in (0.025, 0.1, 0.5, 0.9, 0.975):
        below = np.mean(sample <= distribution.quantile(probability), axis=0)
        assert_allclose(below, probability, atol=0.006)


def test_multiplicative_intervals_hold_what_follows():
    series = np.array([seasonal_series(seed, n=64, period=4) for seed in range(300)])
    distribution = forecast(fit(HoltWinters(season="multiplicative"), *series[:, :60], period=4), 4)
    below = [np.mean(series[:, 60:] <= distribution.quantile(p)) for p in (0.1, 0.9)]
    assert_allclose(below, [0.1, 0.9], atol=0.04)


def test_a_multiplicative_season_refuses_a_zero_and_an_additive_one_takes_it():
    y = np.where(np.arange(40) == 20, 0, QUARTERS)
    fitted = fit(HoltWinters(season="multiplicative"), QUARTERS, y, period=4)
    assert fitted.status[1] == "has the value 0, but a multiplicative season needs values > 0"
    assert "has the value -1" in fitted.advance(panel_of([-1], [], period=4)).status[0]
    distribution = forecast(fit(HoltWinters(), y, [0] * 12, period=4), 2)
    assert np.isfinite(distribution.quantile(0.9)).all()
    assert distribution.quantile(0.9)[1].tolist() == [0, 0]


def test_short_series_get_an_answer_or_a_cause():
    assert fit(HoltWinters(), QUARTERS[:7], QUARTERS[:8], period=4).status.tolist() == [
        "has 7 observations, but the start needs 8",
        "ok",
    ]
    assert fit(HoltWinters(**DOUBLE), [1, 2, 4], [1, 2, 4, 5]).status.tolist() == [
        "has 3 observations, but choosing the parameters needs 4",
        "ok",
    ]
    fitted = fit(HoltWinters(**SIMPLE, alpha=0.5), [4], [4, 6, NAN])
    assert forecast(fitted, 1).mean.tolist() == [[4], [5]]
    assert np.isnan(forecast(fitted, 1).quantile(0.9)).all()
    assert np.isnan(paths(fitted, 1, n=2)).all()


def test_only_the_default_season_yields_to_a_period_of_1():
    assert fit(HoltWinters(), QUARTERS).summary()["model"] == "HoltWinters(A,N)"
    for options in ({"season": "additive"}, {"gamma_star": 0.1}, {"start": {"season": [1, -1]}}):
        with pytest.raises(ValueError, match="give period="):
            fit(HoltWinters(**options), QUARTERS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trend": "linear"}, "trend must be one of"),
        ({"season": 12}, "season must be one of"),
        ({"alpha": 1.5}, "alpha must be a number"),
        ({"alpha": NAN}, "alpha must be a number"),
        ({"beta_star": False}, "beta_star must be a number"),
        ({"gamma_star": (0.5, 0.1)}, "gamma_star must be a number"),
        ({"phi": 0.9}, "phi only with trend='damped'"),
        ({"season": False, "gamma_star": 0.1}, "gamma_star only with a season"),
        ({"loss": "cubic"}, "unknown loss"),
        ({"start": 0}, "start must be"),
        ({"start": 10**30}, "start must be"),
        ({"start": 7}, "too few values for a season of 4"),
        ({"start": 1, "season": False}, "too few values for a trend"),
        ({"start": {"slope": 1}, "trend": False}, "this model's states are"),
        ({"start": {"level": "high"}}, "level must be a finite number"),
        ({"start": {"season": [1, -1]}}, "2 values, but the period is 4"),
        ({"start": {"level": 0}, "season": "multiplicative"}, "positive level"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(HoltWinters(**options), QUARTERS, period=4)
