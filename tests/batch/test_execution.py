"""Compilations, threads, devices and precision."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import pytest
from support import seasonal_series

import etsjax
from etsjax._batch.programs import Program
from etsjax._engine import fitting
from etsjax._engine.program import Shape, fit_block

PANEL = np.stack([seasonal_series(seed, n=60) for seed in range(600)])


def means(data=PANEL, **options):
    return etsjax.fit(data, period=12, **options).forecast(12).mean


def in_new_process(code, **environment):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_few_programs_serve_all_lengths_horizons_and_models():
    first, later = in_new_process("""
        import jax, numpy as np
        settings = dict(jax.config.values)
        import etsjax
        events = []
        record = lambda name, *_, **__: events.append(name)
        jax.monitoring.register_event_duration_secs_listener(record)
        compiled = lambda: sum(name.endswith("backend_compile_duration") for name in events)
        y = 100 + np.random.default_rng(0).random((300, 128))
        etsjax.forecast(y[0, :60], 12, period=12, level=[95])
        print(first := compiled())
        fixed = etsjax.ETS("MAM", alpha=0.2)
        for n, h, model in [(61, 12, "combined"), (128, 24, "auto"), (30, 1, fixed)]:
            etsjax.forecast(y[:, :n], h, model, period=12, level=[80])
        print(compiled() - first)
        assert all(jax.config.values[name] == value for name, value in settings.items())
    """)
    assert (int(first), int(later)) == (4, 0)


def test_results_do_not_depend_on_workers_or_on_other_callers():
    expected = means(workers=1)
    np.testing.assert_array_equal(means(workers=5), expected)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(means, np.split(PANEL, 4)))
    np.testing.assert_array_equal(np.concatenate(parts), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_drops_the_chunks_that_have_not_begun(monkeypatch, request):
    gc.disable()  # Python discards an interrupt that lands in JAX's collection callback
    request.addfinalizer(gc.enable)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    begun, caught, fit_chunk = [], threading.Event(), fitting._fit_chunk

    def interrupt(*args):
        begun.append(threading.current_thread())
        if len(begun) == 2:
            threading.Timer(
                0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]
            ).start()
        caught.wait(60)
        return fit_chunk(*args)

    monkeypatch.setattr(fitting, "_fit_chunk", interrupt)
    with pytest.raises(KeyboardInterrupt):
        means(np.tile(PANEL, (5, 1)), workers=2)
    caught.set()
    for thread in list(begun):
        thread.join(60)
    assert len(begun) == 2


def test_one_long_series_does_not_lengthen_the_others(monkeypatch):
    cells, call = [], Program.__call__

    def count(program, *args):
        cells.append(sum(np.size(leaf) for leaf in jax.tree.leaves(args)))
        return call(program, *args)

    monkeypatch.setattr(Program, "__call__", count)
    long = 100 + np.cumsum(np.random.default_rng(0).normal(size=20_000))
    etsjax.fit([long, *PANEL], "AAN")
    assert sum(cells) < 0.05 * 20_000 * len(PANEL)


def test_float32_is_close():
    relative = np.abs(means(dtype="float32") / means() - 1).max(axis=1)
    assert np.median(relative) < 1e-4
    assert 0 < relative.max() < 0.02


def test_several_devices_give_the_results_of_one(tmp_path):
    np.save(tmp_path / "panel.npy", PANEL[:101])
    in_new_process(
        f"""
        import jax, numpy as np, etsjax
        from etsjax._batch.programs import Program
        call, spread = Program.__call__, []
        def spy(program, *args):
            result = jax.tree.leaves(program.compile(*args)(*args))[0]
            spread.append(len(result.sharding.device_set))
            return call(program, *args)
        Program.__call__ = spy
        y = np.load(r"{tmp_path / "panel.npy"}")
        np.save(r"{tmp_path / "many.npy"}", etsjax.fit(y, "ZZM", 12).forecast(12).mean)
        np.save(r"{tmp_path / "few.npy"}", etsjax.fit(y[:2], "ZZM", 12).forecast(12).mean)
        assert max(spread) == 3
        """,
        JAX_NUM_CPU_DEVICES="3",
        JAX_PLATFORMS="cpu",
    )
    expected = etsjax.fit(PANEL[:101], "ZZM", 12).forecast(12).mean
    np.testing.assert_allclose(np.load(tmp_path / "many.npy"), expected, rtol=1e-6)
    np.testing.assert_allclose(np.load(tmp_path / "few.npy"), expected[:2], rtol=1e-6)


def test_the_accelerator_path_gives_the_same_fit_and_lowers_for_cuda_and_tpu(monkeypatch):
    """Run here as an accelerator would run it: wide blocks, and no CPU kernels."""
    expected, lowered = etsjax.fit(PANEL[:40], "MAM", 12).summary()["loglik"], []

    def program(kind, devices):
        function = partial(fit_block, kind, False)

        def build(fused):
            def run(*args):
                for platform in ("cuda", "tpu"):
                    exported = jax.export.export(jax.jit(function), platforms=[platform])(*args)
                    lowered.append(exported.mlir_module())
                return function(*args)

            return run

        return programs.setdefault(kind, Program(build, on_cpu=False))

    programs, wide = {}, Shape.of
    monkeypatch.setattr(fitting, "fit_program", program)
    monkeypatch.setattr(Shape, "of", lambda capacity, waiting, _: wide(capacity, waiting, False))
    ours = etsjax.fit(PANEL[:40], "MAM", 12, dtype="float32").summary()["loglik"]
    np.testing.assert_allclose(ours, expected, atol=0.05)
    assert len(lowered) == 2
    assert not any("xla_cpu" in text or "f64" in text for text in lowered)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the kernels are for CPUs")
def test_the_cpu_kernels_compile(monkeypatch):
    """Where they do not, the results are the same, but several times slower."""
    texts, call = [], Program.__call__

    def spy(program, *args):
        texts.append(program.compile(*args).as_text())
        return call(program, *args)

    monkeypatch.setattr(Program, "__call__", spy)
    means(PANEL[:1])
    assert len(texts) >= 4
    assert all('inlineable="false"' in text for text in texts)
