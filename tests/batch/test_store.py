"""Compiled programs that are kept between runs."""

import os
import stat
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import etsjax
from etsjax import core
from etsjax._batch import programs, store

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")


@pytest.fixture
def settings(tmp_path, monkeypatch):
    values = {"jax_compilation_cache_dir": None, "jax_enable_compilation_cache": True}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    ours = SimpleNamespace(**vars(jax) | {"config": SimpleNamespace(values=values)})
    monkeypatch.setattr(store, "jax", ours)
    return values


@pytest.fixture
def run(settings, monkeypatch):
    """A forecast with no program in memory. Gives how many it compiled."""
    compiled, compile_one = [], programs.Program._compile
    monkeypatch.setattr(
        programs.Program, "_compile", lambda *a: compiled.append(1) or compile_one(*a)
    )

    def run():
        compiled.clear()
        monkeypatch.setattr(programs, "_programs", {})
        mean = etsjax.fit([0, 4, 0, 2.0], etsjax.Croston(alpha=0.5)).forecast(1).mean
        np.testing.assert_allclose(mean, 1.5)
        return len(compiled)

    return run


@pytest.mark.skipif("JAX_COMPILATION_CACHE_DIR" in os.environ, reason="JAX's own cache is on")
def test_a_program_is_compiled_once_and_again_if_its_entry_is_damaged(run):
    assert (run(), run()) == (1, 0)
    (entry,) = store.private_folder().iterdir()
    whole = entry.read_bytes()
    for content in (b"", whole[:-100], whole[:900] + bytes([whole[900] ^ 1]) + whole[901:]):
        entry.write_bytes(content)
        assert (run(), run()) == (1, 0)


def test_the_folder_is_bounded(run, monkeypatch):
    old = store.private_folder() / "old.program"
    old.write_bytes(bytes(1 << 20))
    foreign = old.with_name("notes.txt")
    foreign.touch()
    for path in (old, foreign):
        os.utime(path, (0, 0))
    monkeypatch.setattr(store, "MOST_BYTES", 1 << 20)
    run()
    assert (old.exists(), foreign.exists(), len([*old.parent.iterdir()])) == (False, True, 2)


@pytest.mark.parametrize(
    "change", [{"jax_compilation_cache_dir": "own"}, {"jax_enable_compilation_cache": False}]
)
def test_jaxs_own_settings_turn_it_off(run, settings, tmp_path, change):
    settings.update(change)
    assert (run(), run()) == (1, 1)
    assert not (tmp_path / "cache").exists()


def test_the_folder_is_private_or_unused(run, monkeypatch):
    store.private_folder().chmod(0o755)
    folder = store.private_folder()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for place, mode in ((folder, 0o770), (folder, 0o1707), (folder.parent, 0o707)):
        place.chmod(mode)
        with pytest.raises(PermissionError, match=f"{place} or can write"):
            store.private_folder()
        assert run() == 1
        place.chmod(0o700)
    assert not list(folder.iterdir())
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.raises(PermissionError, match="someone else owns"):
        store.private_folder()


def test_the_key_has_every_field_and_our_code_but_never_a_users(settings, monkeypatch):
    model = core.Model("combined")
    others = core.Model("combined", ceiling=9), core.Model("combined", nonnegative=False)
    entries = {store.entry_for(each) for each in (model, *others)}
    monkeypatch.setattr(store, "_environment", lambda: ("other code",))
    assert len({*entries, store.entry_for(model)}) == 4
    assert store.entry_for(lambda y: y) is None


def test_the_key_follows_code_and_data_in_a_zip(tmp_path):
    package = Path(etsjax.__file__).parent

    def zipped(name, more):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for path in package.rglob("*"):
                if path.is_file() and path.parent.name != "__pycache__":
                    archive.write(path, path.relative_to(package.parent))
            for path, content in more.items():
                archive.writestr(f"etsjax/core/{path}", content)
        return tmp_path / name

    changes = [{"a.py": "1"}, {"a.py": "2"}, {"a.npz": "1"}, {"a.npz": "2"}]
    archives = [zipped(f"{i}.zip", more) for i, more in enumerate(changes)]
    hashes = [store._hash_of(zipfile.Path(each, "etsjax/")) for each in archives]
    assert len({*hashes, store._CODE}) == 5
    code = "from etsjax._batch import store; print(store._CODE)"
    environment = os.environ | {"PYTHONPATH": str(archives[0])}
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert found.decode().strip() == hashes[0]


def test_few_programs_stay_in_memory(run, monkeypatch):
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 1)
    run()
    etsjax.fit(np.ones(500), etsjax.Croston())
    assert len(programs._programs) == 1
