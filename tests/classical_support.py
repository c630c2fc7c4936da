"""Shorthands for testing methods on panels, below the tables."""

import numpy as np
from numpy.testing import assert_allclose

from etsjax._batch.panel import Panel
from etsjax._batch.runtime import Runtime
from etsjax._methods.protocol import Horizon
from etsjax._methods.streams import Streams


def panel_of(*series, period=1, **regressors):
    columns = {name: np.concatenate(parts, dtype=float) for name, parts in regressors.items()}
    lengths = np.array([len(y) for y in series])
    return Panel(np.concatenate(series, dtype=float), lengths, period, columns)


def fit(method, *series, period=1, **regressors):
    return method.fit(panel_of(*series, period=period, **regressors), Runtime())


def forecast(fitted, steps, **regressors):
    return fitted.forecast(Horizon(steps, regressors))


def paths(fitted, steps, n=100_000, **regressors):
    streams = Streams(np.arange(len(fitted.status)), range(n))
    return fitted.simulate(Horizon(steps, regressors), streams.normal(steps), streams)


def short_of_the_pole(sample, power):
    """Paths as the mean counts them: with a negative lambda, the plain mean is infinite."""
    if power >= 0:
        return sample
    return np.minimum(sample, np.median(sample, axis=0) * 2 ** (-1 / power))


def assert_matches_r(found, expected):
    assert_allclose(found, np.array(expected, dtype=float), rtol=1e-8, atol=1e-10)


def assert_intervals_match_r(distribution, case):
    assert_matches_r(distribution.mean[0], case["mean"])
    for level in (80, 95):
        assert_matches_r(distribution.quantile(0.5 - level / 200)[0], case[f"lower{level}"])
        assert_matches_r(distribution.quantile(0.5 + level / 200)[0], case[f"upper{level}"])
