import os
import signal
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest

from etsjax.cli._files.writing import encoded

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and signals")

# As after a plain install, where these libraries are absent.
PLAIN = (
    "import sys, runpy; sys.modules.update(pyarrow=None, polars=None, dask=None, fsspec=None); "
    "runpy.run_module('etsjax', run_name='__main__')"
)


@pytest.fixture
def start(tmp_path):
    (tmp_path / "scratch").mkdir()
    environment = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TMPDIR": str(tmp_path / "scratch")}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    def start(line):
        command = [sys.executable, "-c", PLAIN, *line.split()]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes)

    return start


def test_a_plain_install_keeps_its_programs_and_ends_quietly_at_a_broken_pipe(start, tmp_path):
    with start("forecast -h 3 -m mean --format parquet") as process:
        process.stdout.close()
        _, err = process.communicate(b"unique_id,ds,y\na,2024-01,1\na,2024-02,3\n", timeout=120)
    assert (process.returncode, err) == (141, b"")
    assert list((tmp_path / "cache" / "etsjax").glob("*.program"))


def test_an_interruption_is_quiet_and_leaves_nothing(start, tmp_path):
    with start("forecast -h 3 -o out.csv") as process:
        process.stdin.write(b"1\n" * 2**20)  # more than a pipe holds, so it is being read
        process.stdin.flush()
        process.send_signal(signal.SIGTERM)
        _, err = process.communicate(timeout=120)
    assert (process.returncode, err) == (-signal.SIGTERM, b"")
    assert not (tmp_path / "out.csv").exists()
    assert not list((tmp_path / "scratch").iterdir())


def test_a_quote_in_a_header_stays_text_in_a_parquet_file():
    times = pd.date_range("2024", periods=2, tz="Asia/Tokyo")
    with encoded(pd.DataFrame({"it's'}) --": times}), "parquet") as file:
        written = pl.read_parquet(file)
    assert written.columns == ["it's'}) --"]
