import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from classical_support import assert_matches_r
from numpy.testing import assert_allclose
from scipy import special

from etsjax import stats

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("error")

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 40))


def cases(reference, name):
    classical = reference("classical")
    return [(case, pd.DataFrame(classical["tables"][case["table"]])) for case in classical[name]]


def test_linear_regression_matches_r(reference):
    for case, table in cases(reference, "lm"):
        model = stats.linear_regression(table[case["terms"][1:]], table[case["response"]])
        assert model.terms[1:] == tuple(case["terms"][1:])
        figures = "estimate std_error t p_value sigma df_residual r2 adj_r2 f_statistic f_p_value"
        for name in [*figures.split(), "loglik", "aic", "bic", "fitted"]:
            assert_matches_r(getattr(model, name), case[name])
        limits = model.coefficients()[["lower", "upper"]].T
        assert_matches_r(limits, [case["coef_lower95"], case["coef_upper95"]])
        assert_matches_r(model.predict(case["new"]), case["predict"]["mean"])
        for kind in ("confidence", "prediction"):
            expected = [case["predict"][f"{kind}_{side}95"] for side in ("lower", "upper")]
            assert_matches_r(getattr(model, f"{kind}_interval")(case["new"]), expected)
        assert f"R² {case['r2']:.4f}" in repr(model)


def test_logistic_regression_matches_r(reference):
    for case, table in cases(reference, "glm_binomial"):
        model = stats.logistic_regression(table[case["terms"][1:]], table[case["response"]])
        figures = "estimate std_error z p_value deviance null_deviance df_residual aic fitted"
        for name in figures.split():
            assert_matches_r(getattr(model, name), case[name])
        assert_matches_r(model.predict(case["new"]), case["probability"])
        half = 1.959963984540054 * np.array(case["std_error"])
        assert_matches_r(model.coefficients()["upper"], case["estimate"] + half)
        assert f"AIC {case['aic']:.2f}" in repr(model)


def test_correlations_match_r(reference):
    for case, table in cases(reference, "correlation"):
        x, y = table[case["x"]], table[case["y"]]
        linear, ranked = stats.pearson(x, y), stats.spearman(x, y)
        found = [linear.r, linear.t, linear.df, linear.p_value, *linear.interval(95)]
        assert_matches_r(found, list(case["pearson"].values()))
        found = [ranked.rho, ranked.s, ranked.p_value, ranked.p_value_exact or np.nan]
        assert_matches_r(found, list(case["spearman"].values()))
        assert f"{linear.r:.4f}" in repr(linear)
        assert f"{ranked.rho:.4f}" in repr(ranked)


@pytest.mark.parametrize("regression", [stats.linear_regression, stats.logistic_regression])
def test_every_kind_of_table_and_missing_value_gives_one_answer(regression):
    y = A - B + 2 * NOISE > 0
    clean = regression(np.column_stack([A, B])[2:], y[2:])
    columns, response = {"a": [None, *A[1:].tolist()], "b": B}, [y[0], None, *y[2:].tolist()]
    for x in (columns, pl.DataFrame(columns), pd.DataFrame(columns).astype("Float64")):
        model = regression(x, response)
        assert model.n == 38
        assert_allclose(model.std_error, clean.std_error)
        assert_allclose(
            model.predict({"note": ["text"], "b": [2], "a": [1]}), clean.predict([1, 2])
        )


@pytest.mark.parametrize("regression", [stats.linear_regression, stats.logistic_regression])
def test_units_and_origins_do_not_matter(regression):
    y = A - B + 2 * NOISE > 0
    plain = regression({"a": A, "b": B}, y)
    moved = regression({"a": A * 1e-200, "b": (B + 1e7) * 1e200}, y)
    assert_allclose(moved.p_value[1:], plain.p_value[1:], rtol=1e-6)


def test_an_ill_conditioned_polynomial_is_recovered():
    x = np.vander(np.arange(21.0), 6, increasing=True)  # Wampler's first problem
    assert_allclose(stats.linear_regression(x[:, 1:], x.sum(axis=1)).estimate, 1, rtol=1e-7)


def test_perfect_fits_have_figures():
    line = stats.linear_regression([1, 2, 3, 4], [3, 5, 7, 9])
    assert (line.r2, line.f_p_value) == (1, 0)
    assert_allclose(line.estimate, [1, 2])
    assert "R² nan" in repr(stats.linear_regression(A, [0.1] * 40))
    assert stats.pearson([1, 2, 3, 4], [8, 6, 4, 2]).interval() == pytest.approx((-1, -1))
    assert stats.spearman([1, 2, 3], [1, 4, 9]).p_value_exact == pytest.approx(1 / 3)


@pytest.mark.parametrize("regression", [stats.linear_regression, stats.logistic_regression])
def test_collinear_columns_are_named(regression):
    with pytest.raises(ValueError, match="collinear columns 'a', 'c' "):
        regression({"a": A, "b": B, "c": 1 - 0.3 * A}, NOISE > 0)
    with pytest.raises(ValueError, match="'b', that is constant"):
        regression({"a": A, "b": [0.1] * 40}, NOISE > 0)


@pytest.mark.parametrize(
    ("b", "y", "message"),
    [
        (B, B > 0.2, "perfect separation by 'b':"),
        (B, A + B > 0, "perfect separation by 'a', 'b':"),
        (B > 1, (B > 1) | (NOISE > 0), "quasi-complete separation by 'b':"),
        (B < 1, (B > 1) | (NOISE > 0), "quasi-complete separation by 'b':"),
        (B.round(), B.round() + NOISE / 10 > 0, "quasi-complete separation by 'b':"),
    ],
)
def test_separation_is_named(b, y, message):
    with pytest.raises(ValueError, match=message):
        stats.logistic_regression({"a": A, "b": b}, y)


def test_near_certain_rows_are_not_mistaken_for_separation():
    x, y = np.r_[A, 1e6], np.r_[A + NOISE > 0, True]
    model = stats.logistic_regression(x, y)
    assert_allclose(model.estimate, stats.logistic_regression(x[:-1], y[:-1]).estimate)
    x, y = np.arange(40.0), np.r_[[0] * 19, 1, 0, [1] * 19]
    intercept, slope = stats.logistic_regression(x, y).estimate
    assert_allclose((y - special.expit(intercept + slope * x)) @ np.vander(x, 2), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("function", "x", "y", "message"),
    [
        (stats.linear_regression, [1, 2, 3], [1, 2], "3 rows, but y has 2"),
        (stats.linear_regression, [1, 2], [1, 2], "at least 3 complete rows"),
        (stats.linear_regression, [], [], "at least 3 complete rows"),
        (stats.linear_regression, {}, A, "no columns"),
        (stats.linear_regression, {"a": ["x", "y"]}, [1, 2], "'a': the value 'x' is not numeric"),
        (stats.linear_regression, np.arange(40).astype("M8[D]"), A, "not numeric"),
        (stats.linear_regression, {"a": A, "b": B[1:]}, A, "equally long"),
        (stats.linear_regression, [1, 2, np.inf], [1, 2, 3], "infinite"),
        (stats.linear_regression, pd.Series(A), pd.Series(B)[::-1], "different indexes"),
        (stats.linear_regression, {"a": pd.Series(A)[::-1]}, pd.Series(B), "different indexes"),
        (stats.logistic_regression, A, B, "both 0 and 1"),
        (stats.logistic_regression, A, [1] * 40, "both 0 and 1"),
        (stats.pearson, A, [2] * 40, "'y' is constant"),
        (stats.pearson, {"a": A, "b": B}, A, "one column"),
        (stats.spearman, [1, 2, np.nan], [1, 2, 3], "at least 3"),
    ],
)
def test_bad_data_is_refused(function, x, y, message):
    with pytest.raises(ValueError, match=message):
        function(x, y)


def test_one_row_of_a_frame_matches_by_name():
    table = pd.DataFrame({"b": B, "other": 1.0, "a": A})
    for names in (["a", "b"], ["a"]):
        model = stats.linear_regression(table[names], NOISE)
        assert_allclose(model.predict(table.iloc[3]), model.fitted[[3]])


def test_bad_new_rows_and_levels_are_refused():
    model = stats.linear_regression({"a": A, "b": B}, NOISE)
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict({"a": [1]})
    with pytest.raises(ValueError, match="must have the columns"):
        model.predict([1, 2, 3])
    with pytest.raises(ValueError, match="level"):
        model.prediction_interval([1, 2], level=0.95)


def test_the_scatter_plot_shows_the_points_the_line_and_labels_as_text():
    model = stats.linear_regression({r"$\price$": A}, A + NOISE)
    ax = model.plot()
    ax.figure.canvas.draw()  # would fail on the label, were it read as mathematics
    assert_allclose(ax.collections[-1].get_offsets(), np.column_stack([A, A + NOISE]))
    assert_allclose(ax.lines[0].get_ydata(), model.predict(ax.lines[0].get_xdata()))
    several = stats.linear_regression({"a": A, "b": B}, NOISE)
    assert_allclose(several.plot().collections[-1].get_offsets()[:, 0], several.fitted)
    matplotlib.pyplot.close("all")
