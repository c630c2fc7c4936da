"""The examples of docs/differentiable.md, at a small size."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run(name, **size):
    return runpy.run_path(EXAMPLES / f"{name}.py")["main"](**size)


@pytest.mark.slow
def test_the_hybrid_learns_and_forecasts_about_as_well_as_ets():
    losses, scores = run("hybrid", count=20, steps=60, rivals=("MNM",))
    assert losses[-1] < 0.8 * losses[0]
    assert scores["hybrid"] < 1.5 * scores["MNM"]


@pytest.mark.slow
def test_the_posterior_forecasts_the_held_out_year():
    posterior, error, inside = run("bayesian", draws=60)
    assert 0.01 < np.std(posterior.alpha) < 0.25
    assert error < 30  # last year's values miss by 48
    assert inside >= 9


@pytest.mark.slow
def test_training_the_default_on_a_cost_lowers_it_on_new_data():
    costs = run("decision", steps=60)
    assert costs["trained"] < 0.99 * costs["shipped"]


@pytest.mark.slow
def test_a_mixture_with_the_default_scores_better_than_a_recursion_alone():
    scores = run("own_recursion", steps=100)
    assert scores["mixed"] < scores["own"]
    assert scores["mixed"] < scores["default"] + 0.05


def test_the_largest_influence_matches_real_refits():
    influence, refitted = run("influence", code="ANN")
    assert influence == pytest.approx(refitted, rel=1e-3)
