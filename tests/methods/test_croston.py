import numpy as np
import pytest

import etsjax

SALES = np.array([0, 3, 0, 0, 5, 0, 2, 0, 0, 0, 4, 1, 0, 0.0])


def smoothed(values):
    level = values[0]
    for value in values:
        level += 0.1 * (value - level)
    return level


@pytest.mark.parametrize("variant", ["classic", "sba", "tsb"])
def test_the_forecast_is_the_textbooks_after_a_fit_or_an_update(variant):
    size, interval = smoothed([3, 5, 2, 4, 1]), smoothed([2, 3, 2, 4, 1])
    expected = {
        "classic": size / interval,
        "sba": 0.95 * size / interval,
        "tsb": size * smoothed(1.0 * (SALES > 0)),
    }
    method = etsjax.Croston(variant)
    for fit in (etsjax.fit(SALES, method), etsjax.fit(SALES[:8], method).update(SALES[8:])):
        forecast = fit.forecast(2)
        np.testing.assert_allclose(forecast.mean, expected[variant])
        np.testing.assert_allclose(forecast.sample(50_000).mean(axis=0), forecast.mean, rtol=0.03)


def test_the_forecasts_are_statsforecasts():
    """From its CrostonClassic(), CrostonSBA() and TSB(0.1, 0.1), in version 2.1.1."""
    variants = "classic", "sba", "tsb"
    ours = [etsjax.fit(SALES, etsjax.Croston(each)).forecast(1).mean[0] for each in variants]
    np.testing.assert_allclose(ours, [1.37247434, 1.30385062, 0.79399817])


def test_a_negative_sale_is_refused():
    with pytest.raises(ValueError, match="has the value -1"):
        etsjax.fit([2, -1, 0], etsjax.Croston())
