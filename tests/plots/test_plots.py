import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot as plt
from table_support import Walk, long, months

import etsjax

matplotlib.use("Agg")

TABLE = long(a=months(8), b=months(6))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_a_fan_chart_shows_the_data_the_mean_and_the_intervals():
    forecast = etsjax.fit(TABLE, Walk()).forecast(3)
    _, given = plt.subplots()
    assert forecast.plot(series="b", history=4, ax=given) is given
    data, mean = given.lines
    assert data.get_ydata().tolist() == [103, 104, 105, 106]
    np.testing.assert_array_equal(mean.get_xdata(), months(3, "2020-07"))
    for band, level in zip(given.collections, (95, 80), strict=True):
        assert band.get_paths()[0].vertices[:, 1].max() == forecast.interval(level)[1][1, -1]


def test_a_panel_is_a_grid_of_its_first_series():
    forecast = etsjax.fit(np.ones((20, 5)), Walk()).forecast(1)
    assert [ax.get_title() for ax in forecast.plot().axes] == [str(i) for i in range(12)]
    assert [ax.get_title() for ax in forecast.plot(series=[19, 3]).axes] == ["19", "3"]
    with pytest.raises(ValueError, match="as many axes"):
        forecast.plot(ax=plt.subplots()[1])


def test_a_series_with_no_values_keeps_its_dates():
    with pytest.warns(etsjax.FitWarning):
        forecast = etsjax.fit(TABLE.assign(y=np.nan), Walk()).forecast(1)
    first, last = matplotlib.dates.num2date(forecast.plot(series="a").get_xlim())
    assert (f"{first:%Y-%m}", f"{last:%Y-%m}") == ("2019-12", "2020-08")


def test_users_text_stays_text():
    name = r"$\nonsense{$"
    table = long(**{name: months(8)}).rename(columns={"y": name})
    fit = etsjax.fit(table, {name: Walk(), "_mean": etsjax.Mean()}, target_col=name)
    ax = fit.forecast(2).plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [name, "_mean"]
    for figure in (ax.figure, fit[name].plot_components(), fit[name].plot_residuals()):
        figure.canvas.draw()  # which fails if the name is read as mathematics


def test_components_and_residuals_of_one_series():
    fit = etsjax.fit(TABLE.assign(y=TABLE["y"] ** 2), Walk())
    assert [ax.get_ylabel() for ax in fit.plot_components("b").axes] == ["y", "level"]
    figure = plt.figure()
    assert fit.plot_residuals("a", figure=figure) is figure
    over_time, _, histogram = figure.axes
    np.testing.assert_array_equal(over_time.lines[1].get_ydata(), [np.nan, *range(3, 16, 2)])
    assert sum(bar.get_height() for bar in histogram.patches) == 7
    with pytest.raises(ValueError, match="series='a'"):
        fit.plot_components()


@pytest.mark.parametrize("data", [[3.0], [3.0] * 9, long(a=months(3).to_period())])
def test_short_and_constant_series_can_be_drawn(data):
    fit = etsjax.fit(data, Walk())
    for figure in (fit.forecast(1).plot().figure, fit.plot_components(), fit.plot_residuals()):
        figure.canvas.draw()
        assert figure.axes[0].lines
