import numpy as np
import pandas as pd
import pytest
from sktime.utils.estimator_checks import check_estimator
from support import seasonal_series

import etsjax
from etsjax.sktime import Forecaster

INDEX = pd.MultiIndex.from_product(
    [["b", "a"], pd.period_range("2020-01", periods=60, freq="M")], names=["unique_id", "ds"]
)
Y = pd.DataFrame(
    {"y": np.concatenate([seasonal_series(seed, 60) for seed in (0, 1)])}, INDEX
).sort_index()
X = pd.DataFrame({"price": np.random.default_rng(0).normal(size=120)}, Y.index)
TIMES = Y.index.get_level_values(-1)


def test_a_panel_with_regressors_is_fitted_and_updated_as_a_table_is():
    first, second, table = TIMES < "2024-01", (TIMES >= "2024-01") & (TIMES < "2024-07"), Y.join(X)
    ours = Forecaster("ANN").fit(Y[first], X[first]).update(Y[second], X[second])
    theirs = (
        etsjax.fit(table[first], "ANN", regressors="price")
        .update(table[second])
        .forecast(3, future=table)
    )
    later = X[TIMES.isin(TIMES[[54, 56]])]
    np.testing.assert_allclose(ours.predict([1, 3], later)["y"], theirs.mean[:, ::2].ravel())
    found = ours.predict_quantiles([1, 3], later, alpha=[0.9])
    assert found.index.equals(later.index)
    np.testing.assert_allclose(found.iloc[:, 0], theirs.quantile(0.9)[:, ::2].ravel())


@pytest.mark.slow
def test_it_passes_sktimes_checks():
    results = check_estimator(Forecaster, verbose=False)
    assert len(results) > 100
    assert {name: result for name, result in results.items() if result != "PASSED"} == {}
