"""Every case of recursions.json, at fixed parameters."""

import jax
import numpy as np
import pytest
from support import floats, reference_params

from etsjax import core
from etsjax.core._model.recursion import paths
from etsjax.core._model.types import Smoothing


def close(ours, theirs):
    np.testing.assert_allclose(ours, floats(theirs), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("index", range(48))
def test_recursion_matches_the_book(reference, index):
    file = reference("recursions")
    assert len(file["cases"]) == 48
    case = file["cases"][index]
    book, y = case["book"], floats(file["series"][case["series"]]["y"])
    model = core.Model(case["model"], case["m"])
    params = reference_params(case["params"], case["initial_state"], case["forecast_sigma2"])
    shocks = floats(file["path_shocks"]) * np.sqrt(params.sigma2)
    smoothing = Smoothing(**{"beta": 0.0, "gamma": 0.0, "phi": 1.0} | case["params"])

    @jax.jit
    def everything(params, y):
        filtered = core.filter(model, params, y)
        state = filtered.final if model.form.trended else filtered.final.replace(slope=0.0)
        density = core.log_likelihood(model, params.replace(sigma2=book["sse"] / book["n"]), y)
        forecast = core.forecast(model, params, y, case["h"])
        return filtered, density, forecast, paths(model.form, smoothing, state, shocks)

    filtered, density, forecast, path = jax.device_get(everything(params, y))
    close(filtered.fitted, book["fitted"])
    close(np.where(filtered.observed, filtered.innovations, np.nan), book["innovations"])
    final = reference_params(case["params"], book["final_state"], None).initial
    jax.tree.map(close, filtered.final, final)
    assert filtered.observed.sum() == book["n"]
    close(density, book["loglik_gaussian"])
    close(forecast.point, book["point_forecast"])
    close(path, book["path"])
    if case["class"] <= 3:
        close(forecast.mean, book["forecast_mean"])
        close(forecast.variance, book["forecast_variance"])
    else:
        simulated = {name: floats(values) for name, values in case["monte_carlo"].items()}
        deviation = (simulated["q975"] - simulated["q025"]) / 3.92
        np.testing.assert_allclose(np.sqrt(forecast.variance), deviation, rtol=0.06)
        assert (np.abs(forecast.mean - simulated["q50"]) < 0.15 * deviation).all()


def test_admissibility_matches_the_eigenvalues(reference):
    points = reference("recursions")["admissibility"]["points"]
    admissible = jax.jit(core.admissible, static_argnums=0)
    for point in points:
        given = {k: point[k] for k in ("alpha", "beta", "gamma", "phi") if point.get(k) is not None}
        params = core.Params(**given, initial=core.State(0.0))
        assert admissible(core.Model(point["model"], point["m"]), params) == point["admissible"]
    assert {point["admissible"] for point in points} == {True, False}
