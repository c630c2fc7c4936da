"""Compiled programs, kept between runs. They are code, so nobody else may be able to write them."""

import os
import re
import stat
import sys
from pathlib import Path

import jax

_DAMAGED = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def enable() -> str | None:
    """Turn JAX's cache on, unless the user has set it up or off. Returns why not, if it failed."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return None
    try:
        folder = private_folder()
    except (OSError, RuntimeError) as error:  # the latter if there is no home folder
        return f"compiled programs are not kept, so each run starts slowly: {error}"
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return None


def private_folder() -> Path:
    base = _user_cache()
    base.mkdir(mode=0o700, parents=True, exist_ok=True)
    (base / "etsjax").mkdir(mode=0o700, exist_ok=True)
    folder = (base / "etsjax").resolve()
    if sys.platform != "win32":  # where the user's profile is private already
        for place in (folder, *folder.parents):
            if _is_exposed(place.stat(), above=place != folder):
                raise PermissionError(f"someone else owns {place} or can write to it")
    return folder


def mend(warning: str) -> bool:
    """Remove the entries that a warning of JAX calls damaged, which it would never replace."""
    match, folder = _DAMAGED.match(warning), jax.config.values["jax_compilation_cache_dir"]
    if match is None or not folder or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return False
    for entry in Path(folder).glob(f"{match[1]}-*-cache"):
        entry.unlink(missing_ok=True)
    return True


def _user_cache() -> Path:
    named = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME", "")
    if os.path.isabs(named):
        return Path(named)
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")


def _is_exposed(status: os.stat_result, above: bool) -> bool:
    """Whoever can write to a folder above the cache can swap it, unless that folder is sticky."""
    if not above:
        return status.st_uid != os.geteuid() or bool(status.st_mode & 0o022)
    own_group = status.st_gid == os.getegid() == os.geteuid()  # a group of this user alone
    writable = status.st_mode & (0o002 if own_group else 0o022)
    sticky = status.st_mode & stat.S_ISVTX
    return status.st_uid not in (0, os.geteuid()) or bool(writable and not sticky)
