"""A file's cells, held by DuckDB. Columns are c0, c1, …, so that no name enters a query."""

import codecs
import gzip
import json
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from etsjax.cli._files.database import Connection, scratch_database

PIPE = "-"
BLANKS = " \t\r\n\0\u00a0\u202f\u2009\u200b\ufeff\u3000"

# The header is found among the cells, since it may lie under a title. Lenient mode takes mixed
# line ends, and keeps the text after an open quotation mark, which strict mode drops unsaid.
_CSV_OPTIONS = {
    "all_varchar": True,
    "header": False,
    "quote": '"',
    "escape": '"',
    "comment": "",
    "null_padding": True,
    "strict_mode": False,
    "parallel": False,  # padding cannot be done in parallel over line breaks in quotes
    "max_line_size": 1 << 24,
}
_SWALLOWED_ROW = re.compile(r"[\r\n].*[,;|\t] *-?\d")
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")


Coded = tuple[np.ndarray, pd.Index]  # a code for each row, and the texts that they stand for


class NoRows(ValueError):
    """A fault in a history, but not in a night's file."""


@dataclass(frozen=True)
class Sheet:
    """The table `cells`, whose rows are numbered from 0 in the order of the file."""

    connection: Connection
    types: list[str]
    names: list[str] | None  # a Parquet file's; those of a text file are among its cells
    options: dict[str, object]  # of the reader
    zones: dict[int, str]  # of the columns that pandas wrote with one

    def __len__(self) -> int:
        return self.connection.execute("SELECT count(*) FROM cells").fetchall()[0][0]

    def is_numeric(self, column: int) -> bool:
        return bool(_NUMERIC.fullmatch(self.types[column]))

    def rows(self, rows: Sequence[int] | np.ndarray) -> list[list[str]]:
        """Some rows as trimmed text, in the order of the file."""
        query = "SELECT COLUMNS(*)::VARCHAR FROM cells WHERE rowid IN (SELECT unnest(?::BIGINT[]))"
        found = self.connection.execute(query, [np.asarray(rows).tolist()]).fetchall()
        return [[(cell or "").strip(BLANKS) for cell in row] for row in found]

    def quote(self, row: int) -> str:
        """A row for a message. Its number would mislead, as the reader skips empty lines."""
        text = " | ".join(self.rows([row])[0]).rstrip(" |")
        return f"the row {text if len(text) <= 80 else text[:77] + '...'!r}"

    def distinct(self, column: int) -> Coded:
        """A code for each row, and the trimmed texts that the codes stand for."""
        run, cell = self.connection.execute, f"coalesce(c{column}::VARCHAR, '')"
        run(f"CREATE OR REPLACE TABLE texts AS SELECT DISTINCT {cell} AS text FROM cells")
        query = f"SELECT cells.rowid, texts.rowid FROM cells JOIN texts ON {cell} = text"
        rows, found = run(query).fetchnumpy().values()
        codes = np.empty(len(rows), dtype=np.int64)
        codes[rows] = found
        padded = pd.Index(run("FROM texts").fetchnumpy()["text"], dtype=object)
        merged, texts = pd.factorize(padded.str.strip(BLANKS))
        return merged[codes], texts

    def texts(self, column: int, rows: np.ndarray) -> Coded:
        """The same for some rows. The texts are sorted, and their accents coded in one way."""
        codes, texts = self.distinct(column)
        codes, used = pd.factorize(codes[rows])
        merged, texts = pd.factorize(texts[used].str.normalize("NFC"), sort=True)
        return merged[codes], texts

    def filled(self, columns: Sequence[int] = ()) -> np.ndarray:
        """Whether each row has anything in these columns, or by default in any."""
        cells = ", ".join(f"c{column}" for column in columns or range(len(self.types)))
        query = f"SELECT regexp_matches(concat({cells}), '[^\\pZ\\pC]') AS filled FROM cells"
        return np.asarray(self.connection.execute(query).fetchnumpy()["filled"])

    def separator(self) -> str | None:
        if self.names is not None:
            return None
        query = f"SELECT Delimiter FROM sniff_csv({_arguments(self.options)})"
        return self.connection.execute(query, self.options).fetchall()[0][0]


@contextmanager
def open_sheet(
    path: str, separator: str | None, encoding: str, workers: int | None
) -> Iterator[Sheet]:
    """Any fault that is found while the file is open is given the file's name."""
    try:
        with scratch_database(workers) as (connection, folder):
            copy = folder / "input"
            yield _sheet(connection, path, copy, _copy(path, copy, encoding), separator)
    except ValueError as error:
        kind = NoRows if isinstance(error, NoRows) else ValueError
        raise kind(f"{'standard input' if path == PIPE else path}: {error}") from error


def _sheet(connection: Connection, path: str, copy: Path, parquet: bool, sep: str | None) -> Sheet:
    options: dict[str, object] = {"file": str(copy)}
    if not parquet:
        options |= _CSV_OPTIONS
        options |= {} if sep is None else {"delim": sep}
    try:
        names = _load(connection, options, parquet)
    except duckdb.Error as error:
        raise ValueError(_unreadable(str(error).replace(str(copy), path), parquet)) from error
    zones = _restore_times(connection, copy, names) if parquet else {}
    types = [row[1] for row in connection.execute("DESCRIBE cells").fetchall()]
    sheet = Sheet(connection, types, names if parquet else None, options, zones)
    last = [] if parquet else sheet.rows([len(sheet) - 1])
    if any(_SWALLOWED_ROW.search(cell) for row in last for cell in row):
        raise ValueError(f"{sheet.quote(len(sheet) - 1)} has a quotation mark left open")
    return sheet


def _restore_times(connection: Connection, file: Path, names: list[str]) -> dict[int, str]:
    """Parquet has no periods and no zones, so pandas describes them in a note of its own.

    Periods become their starts. Returns the zone of each column that has one.
    """
    query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
    note = connection.execute(query, [str(file)]).fetchone()
    columns = json.loads(note[0])["columns"] if note else []
    described = {each["field_name"]: each for each in columns}
    zones = {}
    for n, column in enumerate(described.get(name, {}) for name in names):
        if column.get("pandas_type") == "datetimetz":
            zones[n] = column["metadata"]["timezone"]
        if period := re.fullmatch(r"period\[(.+)\]", column.get("numpy_type", "")):
            counts = connection.execute(f"SELECT c{n} FROM cells").fetchnumpy()[f"c{n}"]
            ordinals = np.ma.filled(counts, pd.NaT.value)
            periods = pd.PeriodIndex.from_ordinals(ordinals, freq=period[1])
            connection.register("starts", pd.DataFrame({"start": periods.to_timestamp()}))
            connection.execute(
                f"CREATE OR REPLACE TABLE cells AS SELECT cells.* REPLACE (start AS c{n}) "
                "FROM cells POSITIONAL JOIN starts"
            )
    return zones


def _load(connection: Connection, options: dict[str, object], parquet: bool) -> list[str]:
    """Make the table `cells`, and return the reader's own names for its columns."""

    def reader(options: dict[str, object]) -> str:
        kind = "parquet" if parquet else "csv"
        return f"read_{kind}({_arguments(options)}, hive_partitioning = false)"

    described = connection.execute(f"DESCRIBE FROM {reader(options)}", options).fetchall()
    names = [row[0] for row in described]
    # A spare column catches a row's surplus field, which the reader would drop. A file of one
    # column does without, so that its empty lines stay in as missing values, and is not split.
    spare = not parquet and len(names) > 1
    columns = [f"c{n}" for n in range(len(names) + spare)]
    options = options if parquet else options | {"names": columns}
    options = options if parquet or spare else options | {"delim": "\x1f"}
    query = f"CREATE TABLE cells AS FROM {reader(options)} AS file({', '.join(columns)})"
    connection.execute(query, options)
    return names


def _arguments(options: dict[str, object]) -> str:
    return ", ".join("$file" if name == "file" else f"{name} = ${name}" for name in options)


def _copy(path: str, copy: Path, encoding: str) -> bool:
    """Unpacked, and in UTF-8 if it is text. Returns whether it is Parquet."""
    if path == PIPE and (sys.stdin is None or sys.stdin.isatty()):
        raise ValueError("nothing is piped in: name a file")
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    try:
        with (
            nullcontext(sys.stdin.buffer) if path == PIPE else opener(path, "rb") as source,
            copy.open("wb") as target,
        ):
            head = source.read(4)
            blocks: Iterator[bytes] = chain([head], iter(partial(source.read, 1 << 20), b""))
            if head != b"PAR1":
                blocks = codecs.iterencode(codecs.iterdecode(blocks, encoding), "utf-8")
            target.writelines(blocks)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"it is not a whole gzip file ({error})") from error
    except UnicodeError as error:
        raise ValueError(
            f"it is not text in the encoding {encoding}. Save it as CSV in UTF-8. Any file but "
            "that of holidays may name its own, as in --encoding cp1252 or --encoding utf-16"
        ) from error
    return head == b"PAR1"


def _unreadable(message: str, parquet: bool) -> str:
    cause = message.splitlines()[0].split("Error: ", 1)[-1]
    if parquet:
        return f"it is not a whole Parquet file ({cause})"
    if "sniffing" in cause:
        cause = "look for a quotation mark that is never closed"
    return f"it cannot be split into rows and columns: {cause}"
