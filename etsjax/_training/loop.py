"""The training loop, which both `etsjax.train` and the shipped numbers come from.

Each round draws new windows of every kind, and steps the bank by the gradient through the whole
forecast. Their evidence is kept for a while, and the gate takes many cheap steps on it.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from etsjax._training.loss import Examples, examples_of, loss_of
from etsjax._training.windows import Corpus, Kind, windows_of
from etsjax.core._default.bank import Bank
from etsjax.core._default.learned import Learned
from etsjax.core._model.arrays import Index, Scalar

_BATCH = 128  # windows in a step of the gate


@dataclass(frozen=True)
class Schedule:
    rounds: int
    rate: float  # Adam's for the gate, at its highest
    bank_rate: float  # the same for the bank's logits; at 0 a round is about three times as fast
    reuse: int = 12  # steps of the gate in a round
    memory: int = 32  # rounds whose windows are kept

    def optimizer(self, rate: float, steps: int, decay: float) -> optax.GradientTransformation:
        """The rate rises, stays, and falls to nothing, which does the work of averaging."""
        warm_up = max(1, steps // 50)

        def schedule(step: Index) -> Scalar:
            return rate * jnp.minimum((step + 1) / warm_up, 1.5 * (1 - step / steps)).clip(0, 1)

        adam = optax.adamw(schedule, b2=0.99, weight_decay=decay)
        return optax.chain(optax.clip_by_global_norm(1.0), adam)


class _State(NamedTuple):
    learned: Learned
    bank_moments: Any
    gate_moments: Any
    kept: Float[Array, "windows numbers"]  # each one's `Examples`, in a row


def train(
    learned: Learned,
    corpora: Mapping[Kind, Corpus],
    schedule: Schedule,
    seed: int,
    report: Callable[[Learned, float], object],
) -> Learned:
    """`report` is given the numbers and the loss after each round."""
    key = jax.random.key(seed)
    corpora = jax.device_put(dict(enumerate(corpora.values()))), tuple(corpora)
    data, kinds = corpora
    per_round = sum(kind.windows for kind in kinds)
    shares = sum(kind.share for kind in kinds)
    bank_optimizer = schedule.optimizer(schedule.bank_rate, schedule.rounds, 0.0)
    gate_optimizer = schedule.optimizer(schedule.rate, schedule.rounds * schedule.reuse, 0.02)

    def compiled(number: int) -> Any:
        kind = kinds[number]
        weight = kind.share / shares * per_round / kind.windows
        draw = partial(_draw, kind, weight, schedule.bank_rate > 0)
        return jax.jit(draw).lower(learned, data[number], key).compile()

    with ThreadPoolExecutor(2) as pool:
        draws = list(pool.map(compiled, range(len(kinds))))
    like = draws[0](learned, data[0], key)[0]

    @partial(jax.jit, donate_argnums=0)
    def learn(state: _State, drawn: Any, number: Index, key: PRNGKeyArray) -> tuple[_State, Scalar]:
        examples, gradients = zip(*drawn, strict=True)
        gradient = jax.tree.map(lambda *parts: sum(parts) / per_round, *gradients)
        updates, bank_moments = bank_optimizer.update(
            gradient, state.bank_moments, state.learned["bank"]
        )
        bank = optax.apply_updates(state.learned["bank"], updates)
        rows = jnp.concatenate([_in_rows(each) for each in examples])
        kept = lax.dynamic_update_slice_in_dim(
            state.kept, rows, number % schedule.memory * per_round, 0
        )

        def gate_step(carry: Any, key: PRNGKeyArray) -> tuple[Any, Scalar]:
            gate, moments = carry
            chosen = jax.random.randint(
                key, (_BATCH,), 0, (number + 1).clip(max=schedule.memory) * per_round
            )
            batch = _from_rows(kept[chosen], like)
            loss, gradient = jax.value_and_grad(loss_of)(gate, batch, jax.random.fold_in(key, 1))
            updates, moments = gate_optimizer.update(_finite(gradient), moments, gate)
            return (optax.apply_updates(gate, updates), moments), loss

        carry = state.learned["gate"], state.gate_moments
        (gate, gate_moments), losses = lax.scan(
            gate_step, carry, jax.random.split(key, schedule.reuse)
        )
        return _State(
            Learned(bank=bank, gate=gate), bank_moments, gate_moments, kept
        ), losses.mean()

    learned = jax.tree.map(jnp.array, learned)
    width = jax.eval_shape(_in_rows, like).shape[1]
    kept = jnp.zeros((schedule.memory * per_round, width), jnp.float32)
    state = _State(
        learned, bank_optimizer.init(learned["bank"]), gate_optimizer.init(learned["gate"]), kept
    )
    for number in range(schedule.rounds):
        *keys, last = jax.random.split(jax.random.fold_in(key, number), len(kinds) + 1)
        drawn = [draw(state.learned, data[i], keys[i]) for i, draw in enumerate(draws)]
        state, loss = learn(state, drawn, number, last)
        report(state.learned, float(loss))
    return jax.device_get(state.learned)


def _draw(
    kind: Kind, weight: float, moves_bank: bool, learned: Learned, corpus: Corpus, key: PRNGKeyArray
) -> tuple[Examples, Bank]:
    """New examples, and the gradient of their total loss in the bank."""
    given, actual = windows_of(kind, corpus, key)

    def total_loss(bank: Bank) -> tuple[Scalar, Examples]:
        examples = examples_of(kind.timescale, bank, given, actual)
        examples = examples._replace(weight=weight * examples.weight)
        return kind.windows * loss_of(learned["gate"], examples, key), examples

    if not moves_bank:
        return total_loss(learned["bank"])[1], jax.tree.map(jnp.zeros_like, learned["bank"])
    gradient, examples = jax.grad(total_loss, has_aux=True)(learned["bank"])
    return examples, _finite(gradient)


def _finite(gradient: Any) -> Any:
    """One absurd window, such as one that overflows, costs a step and not the run."""
    sound = jnp.isfinite(optax.tree.norm(gradient))
    return jax.tree.map(lambda part: jnp.where(sound, part, 0), gradient)


def _in_rows(examples: Examples) -> Float[Array, "windows numbers"]:
    parts = [part.reshape(-1, part.shape[-1]) for part in jax.tree.leaves(examples)]
    return jnp.concatenate(parts).T


def _from_rows(rows: Float[Array, "windows numbers"], like: Examples) -> Examples:
    leaves, structure = jax.tree.flatten(like)
    parts = lax.split(rows.T, [leaf.size // leaf.shape[-1] for leaf in leaves])
    pairs = zip(parts, leaves, strict=True)
    return structure.unflatten(part.reshape(*leaf.shape[:-1], -1) for part, leaf in pairs)
