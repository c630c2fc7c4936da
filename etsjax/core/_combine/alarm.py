"""Whether the rows since a fit contradict it: a running sum of their surprise (Page's CUSUM)."""

import jax.numpy as jnp
from jax import lax

from etsjax.core._combine.filter import Pass
from etsjax.core._model.arrays import AnyArray, Block, PerSeries, SeriesMask, present
from etsjax.core._settings import ALARM, ALARM_DOF, LEAST_CHANCE, OUTGROWN


def alarm_after(alarm: PerSeries, past: Pass, y: Block) -> PerSeries:
    """Each series' sum after these rows. Once past the limit, it stays there."""
    ensemble, demand = past.ensemble, past.ensemble.demand
    assert demand is not None
    y, rate, counts = (
        jnp.where(past.seen, y, 0),
        present(past.rate).clip(0),
        demand.rates.counts > 0,
    )
    each = [
        steps.innovation**2 / group.sigma2
        for steps, group in zip(past.steps, ensemble.groups, strict=True)
    ]
    # A count's root has a variance of about a quarter of its dispersion.
    of_counts = (
        4 * (jnp.sqrt(y.clip(0) + 3 / 8) - jnp.sqrt(rate + 3 / 8)) ** 2 / demand.rates.dispersion
    )
    squares = jnp.where(counts, of_counts, ensemble.average(jnp.concatenate(each, axis=1)))
    surprise = (ALARM_DOF + 1) * jnp.log1p(squares / (ALARM_DOF - 2))
    chance = jnp.maximum(jnp.where(y == 0, 1 - rate, rate), LEAST_CHANCE[0])
    surprise -= 2 * jnp.where(counts | (demand.zeros_apart == 0), 0, jnp.log(chance))
    surprise = jnp.where(counts & (y < 0), jnp.inf, surprise)

    def advance(total: PerSeries, row: tuple[PerSeries, SeriesMask]) -> tuple[PerSeries, None]:
        return jnp.where(
            row[1] & (total <= ALARM[1]), (total + row[0] - ALARM[0]).clip(0), total
        ), None

    return lax.scan(advance, alarm, (surprise, past.seen))[0]


def calls_for_refit(alarm: AnyArray, rows: AnyArray, fitted_rows: AnyArray) -> AnyArray:
    """A history that has doubled may show a season or a trend that its first half could not."""
    return (alarm > ALARM[1]) | (rows >= OUTGROWN * fitted_rows.clip(1))
