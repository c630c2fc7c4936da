"""Train a hierarchy's smoothing on its reconciled error, beside reconciling afterwards.

Twelve made-up monthly series share a wandering level, in three groups under a total. Each of the
sixteen has its own ETS(A,N,N). Both ways are scored on one-step forecasts of four held-out years.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from etsjax import core

MODEL, FITTED = core.Model("ANN"), 96
GROUPS = np.array([[0] * 12, np.repeat([1, 2, 3], 4)])


def made_up() -> np.ndarray:
    rng = np.random.default_rng(0)
    levels = rng.normal(0, 1, 144).cumsum() + rng.normal(0, 0.5, (12, 144)).cumsum(axis=1)
    bottom = 100 + levels + rng.normal(0, 4, (12, 144))
    return np.vstack([bottom.sum(axis=0), bottom.reshape(3, 4, -1).sum(axis=1), bottom])


def squared_errors(params: core.Params, y: jax.Array) -> jax.Array:
    """Of the reconciled one-step forecasts, each series at its own scale."""
    base = jax.vmap(lambda params, y: core.filter(MODEL, params, y).fitted)(params, y)
    errors = y - core.reconcile(base, GROUPS, (y - base)[:, :FITTED])
    return (errors / jnp.diff(y[:, :FITTED]).std(axis=1, keepdims=True)) ** 2


def main(steps: int = 150) -> dict[str, float]:
    y, adam = made_up(), optax.adam(0.03)
    separate = jax.jit(jax.vmap(lambda y: core.fit(MODEL, y).params))(y[:, :FITTED])

    def with_logits(logits: jax.Array) -> core.Params:
        return separate.replace(alpha=jax.nn.sigmoid(logits))

    @jax.jit
    def improve(logits: jax.Array, state: optax.OptState) -> tuple:
        gradient = jax.grad(lambda x: squared_errors(with_logits(x), y[:, :FITTED]).mean())(logits)
        updates, state = adam.update(gradient, state)
        return logits + updates, state

    logits = jax.scipy.special.logit(separate.alpha.clip(0.02, 0.98))
    state, found = adam.init(logits), {}
    for _ in range(steps):
        logits, state = improve(logits, state)
    for name, params in {
        "reconciled afterwards": separate,
        "end to end": with_logits(logits),
    }.items():
        errors = jax.jit(squared_errors)(params, y)
        found[name] = float(errors[:, :FITTED].mean())
        print(f"{name}: {found[name]:.4f} in training, {errors[:, FITTED:].mean():.4f} held out")
    return found


if __name__ == "__main__":
    main()
