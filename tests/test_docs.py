import inspect
import re
from pathlib import Path

import matplotlib
import pytest

import etsjax
from etsjax import core

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_each_page_runs(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in BLOCK.findall(page.read_text(encoding="utf-8")):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.slow
def test_our_calls_in_the_migration_table_run(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    page, namespace = (ROOT / "docs" / "migrating.md").read_text(encoding="utf-8"), {}
    exec(BLOCK.search(page)[1], namespace)
    calls = re.findall(r"^\| `(.+?)` \|", page, re.MULTILINE)
    assert len(calls) > 15
    for call in calls:
        eval(call, namespace)


def test_the_api_pages_have_every_public_name_and_parameter():
    verbs = [
        (name, each)
        for kind in (etsjax.Fit, etsjax.Forecast)
        for name, each in vars(kind).items()
        if name[0] != "_"
    ]
    for page, module, more in (("api.md", etsjax, verbs), ("core.md", core, [])):
        words = set(
            re.findall(
                r"\w+",
                " ".join(
                    re.findall(r"`[^`\n]+`", (ROOT / "docs" / page).read_text(encoding="utf-8"))
                ),
            )
        )
        for name, value in [*((name, getattr(module, name)) for name in module.__all__), *more]:
            assert name in words or inspect.ismodule(value), name
            if inspect.isfunction(value):
                assert value.__doc__, name
                assert {*inspect.signature(value).parameters} - {"self", "unknown"} <= words, name
