import ast
import re
import runpy
from pathlib import Path

import matplotlib
import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.mark.slow
def test_regressors_gain_on_real_series(capsys):
    runpy.run_path(str(EXAMPLES / "regressors.py"), run_name="__main__")
    results = [ast.literal_eval(found) for found in re.findall(r"{.*}", capsys.readouterr().out)]
    assert len(results) == 2
    assert all(errors["with"] < 0.9 * errors["without"] for errors in results)


@pytest.mark.slow
def test_the_textbook_chapter(tmp_path, capsys):
    matplotlib.use("Agg")
    runpy.run_path(str(EXAMPLES / "textbook.py"))["main"](tmp_path)
    printed = capsys.readouterr().out
    assert re.search(r"alpha +0\.8[34]", printed)
    assert "ETS(M,Ad,M)" in printed
    assert len(list(tmp_path.glob("*.png"))) == 5


@pytest.mark.slow
def test_the_nightly_job_keeps_its_service_level():
    assert 0.92 < runpy.run_path(str(EXAMPLES / "nightly.py"))["main"](12) < 0.995
