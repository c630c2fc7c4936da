"""Tables as CSV or Parquet."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import duckdb
import numpy as np
import pandas as pd

from etsjax.cli._files.database import scratch_database

# A spreadsheet that splits at semicolons or tabs finds the start of a cell after one.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[-+=@＝＋－＠])")
_SIGNED_NUMBER = re.compile(r"[-+][0-9]+(\.[0-9]+)?")


def as_plain_text(text: str) -> str:
    """With an apostrophe before whatever a spreadsheet would take for a formula."""
    return text if _SIGNED_NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


@contextmanager
def encoded(table: pd.DataFrame, form: str, workers: int | None = None) -> Iterator[BinaryIO]:
    """The table as a file to read, in the form "csv", "tsv" or "parquet"."""
    parquet = form == "parquet"
    headers = [header if parquet else as_plain_text(header) for header in table.columns]
    columns = [_column(column, parquet) for _, column in table.items()]
    frame = pd.DataFrame({f"c{n}": values for n, (values, _) in enumerate(columns)}, copy=False)
    selected = [
        duckdb.SQLExpression(f"c{n}{cast}").alias(header)
        for n, ((_, cast), header) in enumerate(zip(columns, headers, strict=True))
    ]
    with scratch_database(workers) as (connection, folder):
        relation, path = connection.from_df(frame).select(*selected), folder / "output"
        if parquet:
            relation.create_view("result")
            # Quoted by DuckDB, since its older versions take no parameters in a COPY.
            target, note = map(duckdb.ConstantExpression, (str(path), _zones_for_pandas(table)))
            options = f"FORMAT parquet, KV_METADATA {{pandas: {note}}}"
            connection.execute(f"COPY result TO {target} ({options})")
        else:
            relation.write_csv(str(path), sep="\t" if form == "tsv" else ",", header=True)
        with path.open("rb") as file:
            yield file


def _zones_for_pandas(table: pd.DataFrame) -> str:
    """Parquet holds instants in UTC, where Tokyo's days begin on the day before."""
    kind = {"pandas_type": "datetimetz", "numpy_type": "datetime64[us]"}
    columns = []
    for name, dtype in table.dtypes.items():
        if not isinstance(dtype, pd.DatetimeTZDtype):
            continue
        zone = str(dtype.tz).removeprefix("UTC") or "UTC"
        columns.append({"name": name, "field_name": name, **kind, "metadata": {"timezone": zone}})
    return json.dumps({"index_columns": [], "columns": columns})


def _column(column: pd.Series, parquet: bool) -> tuple[pd.Series | pd.Categorical, str]:
    """The values to give DuckDB, and the cast that it should make."""
    zoned = isinstance(column.dtype, pd.DatetimeTZDtype)
    if column.dtype.kind == "M" and not zoned:
        return column, "::DATE" if (column == column.dt.normalize()).all() else ""
    if column.dtype.kind in "biuf" or (zoned and parquet):
        return column, ""
    codes, distinct = column.factorize()
    if len(distinct) == 0:
        return pd.Series(np.full(len(column), np.nan)), "::VARCHAR"
    texts = [str(value) if parquet else as_plain_text(str(value)) for value in distinct]
    if len(set(texts)) < len(texts):
        raise ValueError("two ids differ only by a leading apostrophe: write Parquet instead")
    return pd.Categorical.from_codes(codes, pd.Index(texts, dtype=object)), "::VARCHAR"
