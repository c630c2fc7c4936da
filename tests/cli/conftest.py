import io
import shlex
from dataclasses import fields

import pytest

from etsjax.cli import run
from etsjax.cli._shared import Shared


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


@pytest.fixture
def shared():
    """Makes the options of a command that is given only these."""
    defaults = {field.name: field.default.default for field in fields(Shared)}
    return lambda **given: Shared(**defaults | given)
