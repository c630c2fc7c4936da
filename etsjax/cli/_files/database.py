"""DuckDB, shut in a scratch folder.

DuckDB takes a path for a pattern, a URL or a list of partitions, so it never sees a user's path:
bytes are copied in and out of the folder, which serves for pipes as well.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection


@contextmanager
def scratch_database(workers: int | None = None) -> Iterator[tuple[Connection, Path]]:
    with tempfile.TemporaryDirectory(prefix="etsjax-") as name:
        folder = Path(name).resolve()
        config: dict = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(folder / "spill"),
        }
        if workers is not None:
            config["threads"] = min(workers, os.cpu_count() or 1)
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            connection.execute("SET TimeZone = 'UTC'")
            connection.execute("SET allowed_directories = ?", [[str(folder)]])
            connection.execute("SET enable_external_access = false")
            yield connection, folder
