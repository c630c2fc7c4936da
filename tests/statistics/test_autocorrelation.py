from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from etsjax._batch.panel import Panel
from etsjax._statistics.autocorrelation import autocorrelations, portmanteau


def panel_of(*series):
    return Panel(np.concatenate(series, dtype=float), np.array([len(y) for y in series]), 1)


def test_autocorrelations_match_r(reference, reference_series):
    for case in reference("classical")["autocorrelation"]:
        panel = panel_of(reference_series(case["series"])["y"])
        found = autocorrelations(panel, panel.values, case["max_lag"])
        assert_allclose(found[0], case["acf"], rtol=1e-8, atol=1e-10)


def test_portmanteau_tests_match_r(reference, reference_series):
    for case in reference("classical")["box_test"]:
        panel = panel_of(np.diff(reference_series(case["series"])["y"], case["differences"]))
        test = partial(portmanteau, small_sample=case["type"] == "Ljung-Box")
        found = np.ravel(test(panel, panel.values, case["lag"], case["dof"]))
        assert_allclose(found, [case["statistic"], case["p_value"]], rtol=1e-8, atol=1e-10)


def test_each_series_has_its_own_lag_whatever_its_units_and_leading_gap():
    y = np.random.default_rng(0).normal(size=40)
    panel = panel_of(y * 1e200, np.r_[np.nan, np.nan, y], y * 1e-200)
    together = portmanteau(panel, panel.values, np.array([5, 8, 3]), np.array([0, 2, 1]))
    alone = [portmanteau(panel_of(y), y, lag, dof) for lag, dof in [(5, 0), (8, 2), (3, 1)]]
    assert_allclose(together, np.hstack(alone))


def test_undefined_results_are_nan():
    panel = panel_of([0.1] * 7, [], [np.nan] * 5, [1, 2, 4], [1, 3, 2, 5, 4])
    found = autocorrelations(panel, panel.values, 3)
    assert np.isnan(found[:3]).all()
    assert np.isnan(found[3]).tolist() == [False, False, False, True]
    statistic, p_value = portmanteau(panel, panel.values, 3, 3)
    assert np.isnan(statistic).tolist() == [True, True, True, True, False]
    assert np.isnan(p_value).all()


def test_ljung_box_keeps_its_size_with_gaps():
    rng = np.random.default_rng(1)
    y = np.where(rng.random((2000, 120)) < 0.3, np.nan, rng.normal(size=(2000, 120)))
    panel = panel_of(*y)
    assert 0.035 < np.mean(portmanteau(panel, panel.values, 10, 0)[1] < 0.05) < 0.07
