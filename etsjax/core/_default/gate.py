"""The gate: a small network that weights the recursions at each lead, and shapes the distribution.

    weights = softmax(correction − 6 log RMSE),    centre = Σ weight · forecast

The centre is always a convex mixture of ETS forecasts, and the median lies within two error scales
of it, so the network cannot invent a forecast. Weighting models by a series' features follows
FFORMA (Montero-Manso, Athanasopoulos, Hyndman and Talagala, 2020).
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import silu
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from etsjax.core._default.bank import RECURSIONS
from etsjax.core._default.distribution import PIECES, Knots
from etsjax.core._default.evidence import LEADS, Evidence, signed_log
from etsjax.core._default.paths import Dependence
from etsjax.core._default.timescale import BANKS
from etsjax.core._model.arrays import SeriesAhead, Values, added, time_axis
from etsjax.core._solve.xla import kept

Gate: TypeAlias = dict[str, Any]

_WIDTH = 32
_LAYERS = {  # inputs and outputs
    "recursion_1": (24, _WIDTH),
    "recursion_2": (_WIDTH, _WIDTH),
    "weights": (_WIDTH, LEADS),
    "series_1": (62 + 2 * _WIDTH, 2 * _WIDTH),
    "series_2": (2 * _WIDTH, 2 * _WIDTH),
    "context": (2 * _WIDTH, 2 * _WIDTH),
    "step_1": (20, _WIDTH),
    "step_2": (_WIDTH, _WIDTH),
    "shape": (_WIDTH, 4 + PIECES),
}


class Gated(NamedTuple):
    """In the units of u."""

    knots: Knots
    dependence: Dependence
    weights: Float[Array, "steps recursions series"]
    first_weights: Float[Array, "recursions series"]  # one step after the last value
    centre: SeriesAhead
    scale: SeriesAhead


def initial_gate(key: PRNGKeyArray) -> Gate:
    """Untrained, with outputs near zero: weights by the errors alone, and a normal shape."""
    embedding, *keys = jax.random.split(key, 1 + len(_LAYERS))
    shape = len(BANKS), RECURSIONS, _WIDTH
    gate: Gate = {"embedding": 0.3 * jax.random.normal(embedding, shape, jnp.float32)}
    for key, (name, (inputs, outputs)) in zip(keys, _LAYERS.items(), strict=True):
        gain = 0.1 if name in ("weights", "shape") else 1.0
        matrix = jax.random.normal(key, (outputs, inputs), jnp.float32) * gain / inputs**0.5
        gate[name] = {"matrix": matrix, "bias": jnp.zeros(outputs, jnp.float32)}
    return gate


@jax.default_matmul_precision("highest")
def gated(gate: Gate, evidence: Evidence, alone: Bool[Array, ""] | bool = False) -> Gated:
    """If `alone`, each series has only its heaviest recursion, whose forecast is the median."""

    def layer(name: str, features: Values) -> Values:
        bias = gate[name]["bias"].reshape(-1, *[1] * (features.ndim - 1))
        return kept(jnp.tensordot(gate[name]["matrix"], kept(features), 1)) + bias

    identity = jnp.einsum("brw,bs->wrs", gate["embedding"], evidence.bank)
    hidden = kept(silu(layer("recursion_1", evidence.recursions.clip(-6, 6)) + identity))
    pooled = [evidence.series.clip(-6, 6), hidden.mean(axis=1), hidden.max(axis=1)]
    context = silu(layer("series_1", jnp.concatenate(kept(pooled))))
    context = layer("context", silu(layer("series_2", context)))
    for_recursions, for_steps = jnp.split(context[:, None], 2)

    hidden = silu(layer("recursion_2", hidden) + for_recursions)
    log_errors = evidence.recursions[np.arange(LEADS).clip(max=LEADS - 2)]
    by_lead = jax.nn.softmax(3 * layer("weights", hidden) - 2 * log_errors, axis=1)
    heaviest = time_axis(RECURSIONS, 2) == jnp.argmax(by_lead[0], axis=0)
    by_lead = jnp.where(alone, heaviest, by_lead)
    weights = added(
        share[:, None] * each for share, each in zip(evidence.lead_shares, by_lead, strict=True)
    )
    # About one of the forecasts, so that rounding in the weights does not move a high level.
    first = evidence.forecasts[:, 0]
    centre = first + jnp.sum(weights * (evidence.forecasts - first[:, None]), axis=1)
    disagreement = jnp.sum(weights * jnp.abs(evidence.forecasts - centre[:, None]), axis=1)

    scale = evidence.scale
    of_centre = [
        jnp.log(disagreement / scale + 0.1).clip(max=5),
        jnp.log(centre.clip(0) / evidence.landmarks[0] + 0.02).clip(max=4) / 2,
        *(jnp.exp(-(centre / scale / reach).clip(0, 30)) for reach in (0.5, 2, 8)),
    ]
    distances = signed_log((kept(evidence.landmarks) - centre) / scale).clip(-6, 6)
    features = jnp.concatenate(
        kept([evidence.steps, distances, *(each[None] for each in of_centre)])
    )
    hidden = silu(layer("step_1", features) + for_steps)
    shift, width, lasting, turnover, *pieces = layer(
        "shape", hidden + silu(layer("step_2", hidden))
    )

    scale = jnp.sqrt(scale**2 + disagreement**2)
    median = centre + jnp.where(alone, 0, 2 * jnp.tanh(shift / 2)) * scale
    # A normal's deviation is 1.25 times its mean absolute error. No slope is e⁴ times off that.
    slopes = 1.25 * scale * jnp.exp(4 * jnp.tanh((jnp.stack(pieces) + width) / 4))
    dependence = Dependence(jax.nn.sigmoid(lasting), jnp.exp(turnover.clip(-8, 8) - 1))
    return Gated(Knots(median, slopes), dependence, weights, by_lead[0], centre, scale)
