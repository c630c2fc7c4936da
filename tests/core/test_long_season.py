"""The initial season that is solved for, and not searched for."""

import jax
import numpy as np

from etsjax import core
from etsjax.core._estimate.initial import guess

TIME = np.arange(130)
WAVE = np.sin(2 * np.pi * TIME / 52 + 1)


def test_a_trend_does_not_leak_in_at_the_ends_or_at_a_gap(jit):
    line = 1 + TIME / 100
    lacking = [TIME < 0, TIME >= 104, (TIME > 55) & (TIME < 70)]
    shapes = [line + 0.1 * WAVE, line * (1 + 0.1 * WAVE)]
    y = np.stack([np.where(gap, np.nan, shape) for shape in shapes for gap in lacking], axis=1)
    relative = np.arange(6) >= 3
    season = jit(lambda y: guess(y, y == y, 52, relative, y == y).season)(y)
    np.testing.assert_allclose(season - relative, np.tile(0.1 * WAVE[:52, None], 6), atol=3e-4)


def test_a_value_of_weight_zero_has_no_say(jit):
    rng = np.random.default_rng(0)
    price, weights = rng.normal(size=130), 1.0 * (TIME != 50)
    y = 100 + 10 * WAVE + 3 * price + rng.normal(size=130)

    def season(y):
        fit = core.fit(core.Model("ANA", 52), y, weights=weights, regressors=price, max_steps=1)
        return fit.params.initial.season

    clean, spoiled = jit(jax.vmap(season))(np.stack([y, y + 1000 * (TIME == 50)]))
    np.testing.assert_allclose(spoiled, clean, atol=1e-9)
    np.testing.assert_allclose(clean, 10 * WAVE[:52], atol=1.5)
