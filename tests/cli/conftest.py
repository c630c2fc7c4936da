import io
import shlex

import pytest

from etsjax.cli import run


@pytest.fixture
def cli(tmp_path, monkeypatch, capsysbinary):
    """Runs a command line in a folder of its own, and gives its output and its messages."""
    monkeypatch.chdir(tmp_path)

    def cli(line, status=0, piped=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped)))
        found = run(shlex.split(line))
        out, err = capsysbinary.readouterr()
        assert found == status, err
        assert b"unexpected" not in err
        return out, err.decode()

    return cli
