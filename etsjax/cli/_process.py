"""How the command starts and ends: its messages, its signals and its exit status."""

import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import typer

from etsjax._batch.store import private_folder
from etsjax.cli._commands import app

_INTERRUPTED = ("Query interrupted",)
_OPTIONS = "|".join(
    {name for each in app.registered_commands for name in each.callback.__annotations__}
)
# The library names a keyword as in `freq='day'`, or starts a message with it.
_KEYWORD = re.compile(
    rf"(?<!\S)({_OPTIONS})=(True|False|(?=['\w[]))?|^({_OPTIONS})(?= (must|need|has|names) )"
)


def main() -> NoReturn:
    stopped: list[int] = []

    def stop(number: int, frame: object) -> None:
        stopped.append(number)
        signal.signal(number, signal.SIG_DFL)  # so that a second one does not wait
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    logging.getLogger("jax").setLevel(logging.ERROR)  # such as that a GPU goes unused
    try:
        private_folder()
    except (OSError, RuntimeError) as error:
        _say("warning", f"compiled programs are not kept, so each run starts slowly: {error}")
    status = run(sys.argv[1:])
    if stopped:  # the files are tidied: die of the signal, so that a shell loop stops too
        signal.raise_signal(stopped[0])
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. Changes no setting of the process."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", _as_options(str(message)))
        try:
            command = typer.main.get_command(app)
            return command.main(list(arguments) or ["--help"], "etsjax", standalone_mode=False) or 0
        except KeyboardInterrupt:
            return 130
        except Exception as error:
            if isinstance(error.__context__, KeyboardInterrupt) or error.args == _INTERRUPTED:
                return 130  # DuckDB turns an interruption into an error of its own
            if os.environ.get("ETSJAX_TRACEBACK"):
                raise
            _say("error", _explain(error))
            return getattr(error, "exit_code", 1)


def _explain(error: Exception) -> str:
    if hasattr(error, "format_message"):  # a usage error, whose class depends on typer's version
        return error.format_message()
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, ValueError):
        return _as_options(str(error))
    return f"unexpected {type(error).__name__}: {error} (set ETSJAX_TRACEBACK=1 for details)"


def _as_options(message: str) -> str:
    def option(match: re.Match[str]) -> str:
        form = {"": "--{} ", "False": "--no-{}"}.get(match[2], "--{}")
        return form.format((match[1] or match[3]).replace("_", "-"))

    return _KEYWORD.sub(option, message)


def _say(kind: str, message: str) -> None:
    line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(message.split()))
    if sys.stderr is not None:
        print(f"etsjax: {kind}: {line}", file=sys.stderr)
