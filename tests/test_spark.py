"""The Spark recipe of the docs, on a real Spark that is bound to loopback. `.ci/spark` runs it."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_support import long, months

import etsjax

PAGE = Path(__file__).resolve().parents[1] / "docs" / "distributed.md"


@pytest.mark.spark
@pytest.mark.parametrize(
    "numbered", [False, True], ids=["text and timestamps", "numbers and dates"]
)
def test_the_recipe_takes_the_tables_own_types(numbered, monkeypatch):
    from pyspark.sql import SparkSession

    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    spark = (
        builder.config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .getOrCreate()
    )
    table = long(a=months(36), b=months(36), c=months(36))
    if numbered:
        table = table.assign(unique_id=table["unique_id"].factorize()[0], ds=table["ds"].dt.date)
    names = {
        "spark_df": spark.createDataFrame(table),
        "pd": pd,
        "etsjax": etsjax,
        "__name__": "__main__",
    }
    for block in re.findall(
        r"^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.S | re.M
    ):
        if "def forecast_bucket" in block or "pyspark" in block:
            exec(block, names)
    found, expected = (
        names["forecasts"].toPandas().sort_values(["unique_id", "ds"]),
        etsjax.forecast(table, 12, level=95),
    )
    assert found["ds"].tolist() == expected["ds"].tolist()
    np.testing.assert_allclose(found.iloc[:, 2:], expected.iloc[:, 2:])
