import jax
import numpy as np

from etsjax._engine.models import Models
from etsjax._methods.protocol import Horizon
from etsjax._methods.recursions import Recursions
from etsjax.core._model.types import Smoothing, State, form_of


def test_simulated_quantiles_match_a_million_paths(reference):
    file, checked = reference("recursions"), 0
    for case in file["cases"]:
        if case["class"] < 4:
            continue
        final, zero, one = case["book"]["final_state"], np.zeros(1, int), np.ones(1)
        season = np.array(final["season"][::-1]) if "season" in final else None
        state = State(final["level"], final.get("slope", 0.0), season)
        smoothing = Smoothing(**{"beta": 0.0, "gamma": 0.0, "phi": 1.0} | case["params"])
        lane = Models(
            form_of(case["model"]), smoothing, state, state, case["forecast_sigma2"], None
        )
        lanes = jax.tree.map(lambda a: np.array(a)[..., None], lane)
        assert file["series"][case["series"]]["y"][-1] is not None
        recursions = Recursions.of(lanes, zero, one, unit=one, first=zero, gap=zero)
        distribution = recursions.distribution(Horizon(case["h"], {}))
        theirs = {name: np.array(values) for name, values in case["monte_carlo"].items()}
        for name, probability in (("q025", 0.025), ("q50", 0.5), ("q90", 0.9), ("q975", 0.975)):
            miss = np.abs(distribution.quantile(probability)[0] - theirs[name])
            assert (miss < 0.05 * (theirs["q975"] - theirs["q025"])).all(), case["id"]
        checked += 1
    assert checked >= 15
