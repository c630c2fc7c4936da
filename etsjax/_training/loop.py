"""The training loop, which both `etsjax.train` and the shipped numbers come from.

Each round draws new windows of every kind, and steps the bank by the gradient through the whole
forecast. Their evidence is kept for a while, and the gate takes many cheap steps on it.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from etsjax._batch.hardware import Hardware
from etsjax._batch.programs import CPU_OPTIONS
from etsjax._batch.runtime import Runtime
from etsjax._training.loss import Examples, examples_of, loss_of
from etsjax._training.windows import Corpus, Kind, windows_of
from etsjax.core._default.bank import Bank
from etsjax.core._default.learned import Learned
from etsjax.core._default.model import Job
from etsjax.core._model.arrays import Index, Scalar
from etsjax.core._solve.queue import packed, unpacked

_BATCH = 128  # windows in a step of the gate

_Rows = Float[Array, "windows numbers"]  # each window's `Examples`, in a row


@dataclass(frozen=True)
class Schedule:
    rounds: int
    rate: float  # Adam's for the gate, at its highest
    bank_rate: float  # the same for the bank's logits; at 0 a round is far faster
    reuse: int  # steps of the gate in a round
    memory: int  # rounds whose windows are kept

    @property
    def for_bank(self) -> optax.GradientTransformation:
        return _adam(self.bank_rate, self.rounds, decay=0.0)

    @property
    def for_gate(self) -> optax.GradientTransformation:
        return _adam(self.rate, self.rounds * self.reuse, decay=0.02)


class _State(NamedTuple):
    learned: Learned
    bank_moments: Any
    gate_moments: Any
    kept: _Rows


@jax.enable_x64(False)
def train(
    learned: Learned,
    corpora: Mapping[Kind, Corpus],
    schedule: Schedule,
    seed: int,
    report: Callable[[Learned, float], object],
) -> Learned:
    """`report` is given the numbers and the loss after each round."""
    key = jax.random.key(seed)
    learned = jax.tree.map(partial(jnp.array, dtype=jnp.float32), learned)
    data = {kind: jax.device_put(corpus) for kind, corpus in corpora.items()}
    per_round = sum(kind.windows for kind in data)
    per_share = per_round / sum(kind.share for kind in data)
    hardware = Hardware.of(Runtime(dtype="float32"))
    jit = partial(jax.jit, compiler_options=CPU_OPTIONS if hardware.on_cpu else None)
    draw = jit(partial(_draw, per_share, schedule.bank_rate > 0), static_argnums=0)
    learn = jit(partial(_learn, schedule), donate_argnums=0)
    moments = schedule.for_bank.init(learned["bank"]), schedule.for_gate.init(learned["gate"])

    state = None
    for number in range(schedule.rounds):
        *keys, last = jax.random.split(jax.random.fold_in(key, number), len(data) + 1)
        pairs = zip(data, keys, strict=True)
        draws = [partial(draw, kind, learned, data[kind], own) for kind, own in pairs]
        drawn = list(hardware.map(operator.call, draws))  # so that they compile side by side
        if state is None:
            kept = jnp.zeros((schedule.memory * per_round, _in_rows(drawn[0][0]).shape[1]))
            state = _State(learned, *moments, kept)
        state, loss = learn(state, drawn, number, last)
        learned = state.learned
        report(learned, float(loss))
    return jax.device_get(learned)


def _draw(
    per_share: float, with_bank: bool, kind: Kind, learned: Learned, corpus: Corpus, key: Array
) -> tuple[Examples, Bank]:
    """New examples, and the gradient of their total loss in the bank."""
    given, actual = windows_of(kind, corpus, key)

    def total_loss(bank: Bank) -> tuple[Scalar, Examples]:
        job = Job(kind.timescale, actual.dtype, Learned(learned, bank=bank), given)
        examples = examples_of(job, actual)
        examples = examples._replace(weight=per_share * kind.share / kind.windows * examples.weight)
        return kind.windows * loss_of(learned["gate"], examples, key), examples

    if not with_bank:
        return total_loss(learned["bank"])[1], jax.tree.map(jnp.zeros_like, learned["bank"])
    gradient, examples = jax.grad(total_loss, has_aux=True)(learned["bank"])
    return examples, _finite(gradient)


def _learn(
    schedule: Schedule,
    state: _State,
    drawn: list[tuple[Examples, Bank]],
    number: Index,
    key: PRNGKeyArray,
) -> tuple[_State, Scalar]:
    """One step of the bank, and several of the gate."""
    examples, gradients = zip(*drawn, strict=True)
    rows = jnp.concatenate([_in_rows(each) for each in examples])
    gradient = jax.tree.map(lambda *parts: sum(parts) / len(rows), *gradients)
    bank = state.learned["bank"]
    updates, bank_moments = schedule.for_bank.update(gradient, state.bank_moments, bank)
    bank = optax.apply_updates(bank, updates)

    oldest = number % schedule.memory * len(rows)
    kept = lax.dynamic_update_slice_in_dim(state.kept, rows, oldest, 0)
    filled = jnp.minimum((number + 1) * len(rows), len(kept))

    def gate_step(carry: Any, key: PRNGKeyArray) -> tuple[Any, Scalar]:
        gate, moments = carry
        batch = unpacked(kept[jax.random.randint(key, (_BATCH,), 0, filled)].T, examples[0])
        loss, gradient = jax.value_and_grad(loss_of)(gate, batch, jax.random.fold_in(key, 1))
        updates, moments = schedule.for_gate.update(_finite(gradient), moments, gate)
        return (optax.apply_updates(gate, updates), moments), loss

    start = state.learned["gate"], state.gate_moments
    (gate, gate_moments), losses = lax.scan(gate_step, start, jax.random.split(key, schedule.reuse))
    return _State(Learned(bank=bank, gate=gate), bank_moments, gate_moments, kept), losses.mean()


def _adam(rate: float, steps: int, decay: float) -> optax.GradientTransformation:
    """The rate rises, stays, and falls to nothing, which does the work of averaging."""

    def rate_at(step: Any) -> Scalar:
        rising = (step + 1) / (steps / 50 + 1)
        return rate * jnp.minimum(rising, 1.5 * (1 - step / steps)).clip(0, 1)

    adam = optax.adamw(rate_at, b2=0.99, weight_decay=decay)
    return optax.chain(optax.clip_by_global_norm(1.0), adam)


def _finite(gradient: Any) -> Any:
    """One absurd window, such as one that overflows, costs a step and not the run."""
    sound = jnp.isfinite(optax.tree.norm(gradient))
    return jax.tree.map(lambda part: jnp.where(sound, part, 0), gradient)


def _in_rows(examples: Examples) -> _Rows:
    """A window of no weight is all ones, so that nothing in it can spoil a gradient."""
    parts = packed(examples, examples.actual.dtype)
    return jnp.where(examples.weight > 0, parts, 1).at[-1].set(examples.weight.clip(0)).T
