import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from classical_support import assert_matches_r
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal

from etsjax import explore

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan
Y = 20 + np.arange(24) + np.tile([4, -1, 0, -3], 6) + np.random.default_rng(0).normal(size=24)


@pytest.fixture
def cases(reference, reference_series):
    def load(name):
        found = reference("classical")[name]
        return [(case, reference_series(case["series"])[["ds", "y"]]) for case in found]

    return load


def test_moving_averages_match_r(cases):
    for case, data in cases("moving_average"):
        align = "uncentred" if case["kind"] == "uncentred" else "centred"
        table = explore.moving_average(data, case["k"], align=align)
        assert_matches_r(table["average"], case["values"])


def test_trailing_averages_are_rs_forecasts_one_row_earlier(cases):
    for case, data in cases("ma_forecast"):
        table = explore.moving_average(data, case["k"], align="trailing")
        assert_matches_r(table["average"], [*case["fitted"][1:], case["forecast"]])


def test_weights_and_gaps():
    table = explore.moving_average([4, 8, 12, NAN, 4, 8], 2, align="trailing", weights=[1, 3])
    assert_allclose(table["average"], [NAN, 7, 11, NAN, NAN, 7])
    cubic = np.arange(9.0) ** 3  # these weights pass a cubic unchanged
    table = explore.moving_average(cubic, 5, weights=[-3, 12, 17, 12, -3])
    assert_allclose(table["average"], [NAN, NAN, *cubic[2:-2], NAN, NAN])
    assert_allclose(
        explore.moving_average(Y[:16], 16, align="trailing")["average"][15], Y[:16].mean()
    )


def test_decompositions_match_r_with_the_period_from_the_dates(cases):
    for case, data in cases("decompose"):
        result = explore.decompose(data, kind=case["type"])
        table = result.to_frame()
        assert_matches_r(result.figure, case["figure"])
        assert_matches_r(table["trend"], case["trend"])
        assert_matches_r(table["remainder"], case["remainder"])
        combine = np.add if case["type"] == "additive" else np.multiply
        assert_allclose(combine(table["adjusted"], table["season"]), data["y"])
        assert f"{case['type']} decomposition" in repr(result)


def test_an_odd_period_and_an_absent_date_keep_the_season_in_phase():
    figure = np.array([3, -1, 0, -2, 1, 2, -3])
    days = pd.date_range("2024-01-01", periods=30)
    y = pd.Series(np.arange(30) + np.resize(figure, 30), days).drop(days[[1, 12]])
    assert_allclose(explore.decompose(y).figure, figure, atol=1e-12)


def test_correlograms_match_r(cases):
    for case, data in cases("autocorrelation"):
        for function in (explore.acf, explore.pacf):
            result = function(data, case["max_lag"])
            assert_matches_r(result.values, case[result.kind])
            assert_matches_r(result.to_frame()[result.kind], case[result.kind])
            assert_matches_r(result.band(), 1.959963984540054 / len(data) ** 0.5)
            assert f"{case['acf'][1]:.3f}" in repr(result)


def test_portmanteau_tests_match_r(cases):
    for case, data in cases("box_test"):
        test = explore.ljung_box if case["type"] == "Ljung-Box" else explore.box_pierce
        table = test(np.diff(data["y"], case["differences"]), case["lag"], dof=case["dof"])
        assert_matches_r(table[["statistic", "p_value"]], [[case["statistic"], case["p_value"]]])


def test_guerreros_lambda_matches_r(cases):
    for case, data in cases("boxcox_guerrero"):
        assert_allclose(explore.guerrero(data)["lambda"], case["lambda"], atol=1e-4)


def test_smoothing_weights_give_the_smoothed_level():
    level = 7.0
    for value in Y:
        level += 0.2 * (value - level)
    weights = explore.smoothing_weights(0.2, len(Y))
    assert weights @ Y[::-1] + (1 - weights.sum()) * 7 == pytest.approx(level)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("column", "verb"),
    [
        ("average", lambda data, **layout: explore.moving_average(data, 4, **layout)),
        ("adjusted", lambda data, **layout: explore.decompose(data, **layout).to_frame()),
        ("acf", lambda data, **layout: explore.acf(data, 5, **layout).to_frame()),
        ("pacf", lambda data, **layout: explore.pacf(data, 5, **layout).to_frame()),
        ("p_value", explore.ljung_box),
        ("lambda", explore.guerrero),
    ],
)
def test_a_series_with_no_result_raises_alone_and_warns_in_a_panel(library, column, verb):
    data = library.DataFrame({"shop": ["b"] * 24 + ["a"], "ds": [*range(24), 0], "y": [*Y, -1.0]})
    with pytest.warns(UserWarning, match="1 of 2 series get NaN; series 'a'") as caught:
        table = verb(data, period=4, id_col="shop")
    assert [warning.filename for warning in caught] == [__file__]
    assert isinstance(table, library.DataFrame)
    values, good = table[column].to_numpy(), table["shop"].to_numpy() == "b"
    assert np.isnan(values[~good]).all()
    assert_array_equal(values[good], verb(Y, period=4)[column])
    with pytest.raises(ValueError, match=r"series 'y'|needs 6 rows"):
        verb([-1.0], period=4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: explore.moving_average(Y, 24), "no 25 in a row"),
        (lambda: explore.moving_average(Y, 1000), "no 1001 in a row"),
        (lambda: explore.moving_average(Y, 3, align="left"), "align must be"),
        (lambda: explore.decompose(Y), "period of 2 or more"),
        (lambda: explore.decompose(Y - 30, period=4, kind="multiplicative"), "needs values > 0"),
        (lambda: explore.acf(Y, 24), "longest series has 24"),
        (lambda: explore.acf([0.1] * 9), "no two different values"),
        (lambda: explore.acf(Y).band(0.95), "percentage"),
        (lambda: explore.acf(Y, id_col="ds"), "'ds' is named twice"),
        (lambda: explore.acf([Y, Y]).plot(), "series="),
        (lambda: explore.box_pierce(Y, 2, dof=2), "more than dof"),
        (lambda: explore.smoothing_weights(1.5, 3), "alpha must be"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_plots_show_the_series_asked_for_with_its_name_as_text():
    name = r"$\shop$"
    data = pd.DataFrame({"a": Y[::-1], name: Y}, pd.period_range("2020Q1", periods=24, freq="Q"))
    ax = explore.pacf(data).plot(series=name)
    figure = explore.decompose(data).plot(series=name)
    for drawn in (ax.figure, figure):
        drawn.canvas.draw()  # would fail on the name, were it read as mathematics
    heights = [segment[1, 1] for segment in ax.collections[-1].get_segments()]
    assert_allclose(heights, explore.pacf(Y).values)
    assert_allclose(figure.axes[0].lines[0].get_ydata(), Y)
    plt.close("all")


@pytest.mark.parametrize(
    "data",
    [
        Y,
        pd.Series(Y, pd.date_range("2024-03-30", periods=24, freq="h", tz="Europe/Paris")),
        pl.DataFrame({"ds": np.arange(24).astype("M8[D]"), "y": Y}),
    ],
    ids=["positions", "zoned", "polars"],
)
def test_a_decomposition_plots_on_any_time_axis(data):
    figure = explore.decompose(data, period=4).plot()
    figure.canvas.draw()
    assert (np.diff(figure.axes[0].lines[0].get_xydata()[:, 0]) > 0).all()
    plt.close("all")
