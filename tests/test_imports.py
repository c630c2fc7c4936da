"""What only a new process can show. Starting one is slow, so one script shows it all."""

import json
import subprocess
import sys

from storage.samples.make import FOLDER

SCRIPT = """
import sys

sys.modules["pyarrow"] = None  # as after a plain install
import etsjax

def check_unused(*more):
    unwanted = {"dask", "distributed", "duckdb", "matplotlib", "scipy.stats", "tqdm", "typer"}
    assert not (used := {*unwanted, *more} & sys.modules.keys()), used

check_unused("scipy.special")
print(etsjax.load(sys.argv[1]).report("north").partition("\\n\\n\\n")[2])  # all but the default's
etsjax._chunks.CHUNK_SERIES = 1
etsjax.forecast([[1, 2, 4], [3, 5, 4]], 2, etsjax.Mean(), level=80)
check_unused("polars")

import polars as pl

table = pl.DataFrame({"unique_id": list("abab"), "ds": ["2020-01"] * 2 + ["2020-02"] * 2, "y": 1})
for ids in (pl.String, pl.Categorical, pl.Enum(["a", "b"])):
    typed = table.with_columns(pl.col("unique_id").cast(ids))
    fit = etsjax.fit(typed, {"mean": etsjax.Mean()})
    assert fit.summary().height == fit.forecast(1).to_frame().height == 2
    assert etsjax.forecast(typed, 2, etsjax.Mean(), level=80).height == 4
check_unused()
"""


def test_a_new_process_opens_a_saved_fit_and_imports_only_what_it_needs():
    command = [sys.executable, "-X", "utf8", "-c", SCRIPT, FOLDER / "format-1.etsjax"]
    run = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines() == json.loads((FOLDER / "format-1.json").read_text())["report"]
