"""The windows, the loop and `etsjax.train`."""

import logging

import jax
import numpy as np
import pytest

import etsjax
from etsjax import core
from etsjax._training import __main__ as command
from etsjax._training.events import with_events
from etsjax._training.loop import Schedule, train
from etsjax._training.windows import Corpus, Kind, windows_of
from etsjax.core._default.learned import Learned
from etsjax.core._default.timescale import Timescale

KIND = Kind(Timescale(), horizons=(6, 40), rows=24, windows=64)


def corpus(series):
    ones = np.ones(len(series))
    return Corpus(np.concatenate(series), np.array([*map(len, series)]), 0 * ones, ones, 0 * ones)


def same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_a_window_is_a_stretch_of_one_series_and_its_own_future(jit):
    counting = corpus([1000.0 * each + np.arange(10 * each) for each in range(1, 10)])
    given, actual = jit(windows_of, static_argnums=0)(KIND, counting, jax.random.key(0))
    last = np.asarray(given.y[-1])
    assert np.nanmax(np.abs(given.y - last - np.arange(-23, 1)[:, None])) == 0
    assert np.nanmax(np.abs(actual - last - given.ahead)) == 0
    assert np.isfinite(actual).any(axis=0).all()
    assert len(set(last // 1000)) == 9


def test_events_happen_at_their_chance_and_keep_counts_whole(jit):
    y, time = np.full((60, 2000), 50.0), np.arange(-48, 12)[:, None]
    chances = np.repeat([0.0, 0.5], 1000)
    found = jit(with_events, static_argnums=4)(jax.random.key(0), y, time, chances, Timescale())
    changed = (found != y).any(axis=0)
    assert not changed[:1000].any()
    assert 0.35 < changed[1000:].mean() < 0.55  # a few events leave no mark
    assert np.nanmax(found % 1) == 0


def test_the_command_has_series_of_every_kind_without_a_folder(monkeypatch):
    monkeypatch.setattr(command, "_SIMULATED_VALUES", 10_000)
    rng, real = np.random.default_rng(0), command.real_series(None)
    assert len(real["monthly/lengths"]) == 1428
    for source in command.sources(rng):
        made = command.corpus_of(source, real, rng)
        assert np.isfinite(made.values).all()
        assert made.lengths.sum() == len(made.values)
        assert len(made.chances) == len(made.first_days) == len(made.lengths)


@pytest.mark.slow
def test_the_loop_learns_from_nothing_and_a_seed_decides_it():
    walks = corpus(list(100 + np.random.default_rng(0).normal(size=(300, 60)).cumsum(axis=1)))
    start, losses = Learned.untrained(jax.random.key(0)), []
    schedule = Schedule(rounds=40, rate=3e-3, bank_rate=3e-2, reuse=4, memory=8)
    first, again = (
        train(start, {KIND: walks}, schedule, 0, lambda _, loss: losses.append(loss))
        for _ in range(2)
    )
    assert same(first, again)
    assert np.mean(losses[30:40]) < 0.95 * np.mean(losses[:3])
    assert not np.array_equal(first["bank"]["alpha"], start["bank"]["alpha"])


@pytest.mark.slow
def test_train_learns_what_a_table_has_in_common_and_a_saved_fit_keeps_it(tmp_path, caplog):
    """Every series creeps up by a third of its noise each step, which is too little to see."""
    rng = np.random.default_rng(1)
    y = 100 + np.cumsum(rng.normal(1 / 3, 1, (250, 30)), axis=1)
    with caplog.at_level(logging.INFO, "etsjax"):
        method = etsjax.train(-y[:, :24], h=6, steps=100, progress=False)
    assert "new numbers are kept" in caplog.text
    shipped, trained = (etsjax.fit(-y[:, :24], each) for each in ("combined", method))
    errors = [np.abs(fit.forecast(6).mean + y[:, 24:]).mean() for fit in (shipped, trained)]
    assert errors[1] < 0.97 * errors[0]

    trained.save(tmp_path / "fit")
    method.learned.save(tmp_path / "numbers.npz")
    assert same(core.pretrained(tmp_path / "numbers.npz"), method.learned)
    loaded = etsjax.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.forecast(6).mean, trained.forecast(6).mean)


def test_train_keeps_the_earlier_numbers_unless_it_beats_them(monkeypatch):
    monkeypatch.setattr(
        "etsjax._training.loop.train", lambda *_: Learned.untrained(jax.random.key(0))
    )
    y = 100 + np.random.default_rng(2).normal(size=(100, 40)).cumsum(axis=1)
    assert same(etsjax.train(y, h=6, progress=False).learned, core.pretrained())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"h": 30}, "too little to train on"),
        ({"h": 3, "model": "ANN"}, "only the default"),
        ({"h": 3, "steps": 0}, "steps"),
        ({"h": 3, "step": 9}, "step"),
    ],
)
def test_train_names_what_is_wrong(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        etsjax.train(np.random.default_rng(3).normal(size=(3, 40)), **options)
