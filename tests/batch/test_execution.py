"""Compilations, threads, devices and precision."""

import functools
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from classical_support import forecast, panel_of
from support import seasonal_series

import etsjax
from etsjax._batch import blocks, programs, store
from etsjax._batch.hardware import Hardware
from etsjax._batch.programs import Program
from etsjax._batch.runtime import Runtime
from etsjax._methods.searching import search_width
from etsjax.core._estimate import search
from etsjax.core._solve import sweep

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


@pytest.mark.slow
def test_few_programs_serve_all_lengths_horizons_and_models():
    first, later = in_new_process(
        """
        import jax, numpy as np
        settings = dict(jax.config.values)
        import etsjax
        events = []
        record = lambda name, *_, **__: events.append(name)
        jax.monitoring.register_event_duration_secs_listener(record)
        compiled = lambda: sum(name.endswith("backend_compile_duration") for name in events)
        y = 100 + np.random.default_rng(0).random((300, 128))
        etsjax.forecast(y[0, :60], 12, "auto", period=12, level=[95])
        print(first := compiled())
        fixed = etsjax.ETS("MAM", alpha=0.2)
        etsjax.forecast(y[0], 3, "AAA", period=12, level=[95])
        before = compiled()
        for n, h, model in [(61, 12, "auto"), (128, 24, "MAdA"), (30, 1, fixed)]:
            etsjax.forecast(y[:5, :n], h, model, period=12, level=[80])
        print(compiled() - before)
        assert all(jax.config.values[name] == value for name, value in settings.items())
    """,
        JAX_ENABLE_COMPILATION_CACHE="false",
    )
    assert (int(first), int(later)) == (5, 0)  # four stages of a fit, and the moments


@pytest.mark.slow
def test_results_do_not_depend_on_workers_or_on_other_callers():
    expected = means(workers=1)
    np.testing.assert_array_equal(means(workers=5), expected)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(means, np.split(PANEL, 4)))
    np.testing.assert_array_equal(parts, [means(part) for part in np.split(PANEL, 4)])


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_drops_the_chunks_that_have_not_begun(monkeypatch, request):
    gc.disable()  # Python discards an interrupt that lands in JAX's collection callback
    request.addfinalizer(gc.enable)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    means(model="ANN")
    begun, caught, call = [], threading.Event(), Program.__call__

    def interrupt(*args):
        begun.append(threading.current_thread())
        if len(begun) == 2:
            threading.Timer(
                0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]
            ).start()
        caught.wait(60)
        return call(*args)

    monkeypatch.setattr(Program, "__call__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        means(np.tile(PANEL, (5, 1)), model="ANN", workers=2)
    caught.set()
    for thread in list(begun):
        thread.join(60)
    assert len(begun) == 2 * 3  # the stages of two blocks


@pytest.mark.slow
def test_one_long_series_does_not_lengthen_the_others(monkeypatch):
    cells, call = [], Program.__call__

    def count(program, *args):
        sent = [leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, np.ndarray)]
        cells.append(sum(leaf.size for leaf in sent))
        return call(program, *args)

    monkeypatch.setattr(Program, "__call__", count)
    long = 100 + np.cumsum(np.random.default_rng(0).normal(size=20_000))
    etsjax.fit([long, *PANEL], "AAN")
    assert sum(cells) < 0.05 * 20_000 * len(PANEL)


@pytest.mark.slow
def test_float32_is_close():
    relative = np.abs(means(dtype="float32") / means() - 1).max(axis=1)
    assert np.median(relative) < 1e-4
    assert 0 < relative.max() < 0.02


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("model", ["combined", "ANA"])
def test_an_accelerators_forecast_is_the_same_and_lowers_for_cuda_and_tpu(monkeypatch, model):
    """Run here as an accelerator would run it: wide blocks, and no CPU kernels."""
    panel = np.stack([seasonal_series(seed, n=23, period=4) for seed in range(600)])
    expected = etsjax.forecast(panel, 4, model, period=4)
    lowered, widths, call = [], [], Program.__call__

    def spy(program, *block):
        widths.append(max(leaf.shape[-1] for leaf in jax.tree.leaves(block) if leaf.ndim))
        for platform in ("cuda", "tpu"):
            exported = jax.export.export(program.jitted(False), platforms=[platform])(*block)
            lowered.append(exported.mlir_module())
        return call(program, *block)

    monkeypatch.setattr(Hardware, "on_cpu", False)
    monkeypatch.setattr(Program, "__call__", spy)
    monkeypatch.setattr(programs, "_programs", {})
    monkeypatch.setattr(sweep, "UNROLLED", 2)  # a CPU's compiler takes minutes over more
    monkeypatch.setattr(search, "_NARROWEST", 64)
    monkeypatch.setattr(store, "entry_for", lambda *_: None)
    ours = etsjax.forecast(panel, 4, model, period=4, dtype="float32")
    assert all(
        600 <= width <= 1024 for width in widths
    )  # all 600 series in one block, from a few sizes
    assert not any("xla_cpu" in text or "f64" in text for text in lowered)
    assert np.median(np.abs(ours["ETS"] / expected["ETS"] - 1)) < 1e-4


@pytest.mark.parametrize(
    ("series", "size", "widths"),
    [
        (1, 128, [256]),
        (3000, 128, [4096]),
        (300_000, 128, [131072] * 3),
        (5000, 65536, [2048] * 3),
    ],
)
def test_an_accelerators_blocks_are_sized_to_the_work(monkeypatch, series, size, widths):
    monkeypatch.setattr(Hardware, "on_cpu", False)
    width = functools.partial(search_width, 9, 1000)
    found = list(blocks._blocks(np.full(series, size), width, None, Runtime()))
    assert [block.width for block in found] == widths
    assert sum(block.series for block in found) == series


@pytest.mark.parametrize("model", ["ANN", etsjax.HoltWinters(trend=False, season=False)], ids=str)
def test_a_compiler_that_refuses_our_options_gives_the_same_results(monkeypatch, model):
    expected, texts, call = means(PANEL[:5], model=model), [], Program.__call__

    def spy(program, *block):
        texts.append(program.compile(*block).as_text())
        return call(program, *block)

    monkeypatch.setattr(programs, "CPU_OPTIONS", {"xla_cpu_an_option_that_was_dropped": True})
    monkeypatch.setattr(programs, "_programs", {})
    monkeypatch.setattr(Program, "__call__", spy)
    with pytest.warns(RuntimeWarning, match="slower program.*an_option_that_was_dropped"):
        np.testing.assert_allclose(means(PANEL[:5], model=model), expected, rtol=1e-6)
    assert len(texts) >= 2
    assert not any('inlineable="false"' in text for text in texts)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the kernels are for CPUs")
def test_the_cpu_kernels_compile(monkeypatch):
    """Where they do not, the results are the same, but several times slower."""
    means(PANEL[:1], model="ANN")
    texts, call = [], Program.__call__

    def spy(program, *args):
        texts.append(program.compile(*args).as_text())
        return call(program, *args)

    monkeypatch.setattr(Program, "__call__", spy)
    means(PANEL[:1], model="ANN")
    assert sum('inlineable="false"' in text for text in texts) == 2  # the search, the moments


def test_a_brief_fit_keeps_only_the_chosen_models_and_forecasts_the_same():
    series = [seasonal_series(0, n=40, period=4), np.arange(1.0, 30) ** 0.5, [np.nan]]
    panel = panel_of(*series, period=4)
    whole, brief = (etsjax.ETS("auto").fit(panel, Runtime(brief=flag)) for flag in (False, True))
    assert len(brief.space.weights) == 1 < len(whole.space.weights)
    assert brief.status.tolist() == whole.status.tolist()
    np.testing.assert_allclose(*(forecast(fit, 4).quantile(0.9) for fit in (brief, whole)))
