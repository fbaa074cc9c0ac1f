"""Every example in the documentation runs."""

import doctest
import re
import shlex
import sys
from importlib import import_module

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from pyod_context.cli import main
from pyod_context.datasets.download import fetch
from tests.support import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_examples(text, names):
    for language, code in BLOCK.findall(text):
        if language == "python":
            exec(code, names)
        else:
            assert not any(main(shlex.split(line)[1:]) for line in code.splitlines())
    plt.close("all")


def parts():
    """A page's examples up to its "real data" mark, and all of them."""
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        offline, needs_data, _ = text.partition("<!-- real data -->")
        if BLOCK.search(offline):
            yield pytest.param(offline, False, id=page.name)
        if needs_data:
            yield pytest.param(text, True, id=f"{page.name}-real-data", marks=pytest.mark.slow)


@pytest.mark.parametrize(("text", "needs_data"), list(parts()))
def test_examples(text, needs_data, request, tmp_path, monkeypatch):
    if needs_data:
        request.getfixturevalue("real_data")
    monkeypatch.chdir(tmp_path)
    run_examples(text, {"__name__": "example"})


def modules_with_examples():
    for path in sorted(ROOT.glob("pyod_context/**/*.py")):
        if ">>> " in path.read_text(encoding="utf-8"):
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(import_module(name))
    plt.close("all")
    assert failed == 0 < attempted


def test_the_manual_stays_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in PAGES) <= 16_000


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "export" / "README.md"], ids=lambda page: page.name
)
def test_links(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_demo(tmp_path):
    printed = run(sys.executable, ROOT / "examples" / "demo.py", tmp_path)
    assert float(re.search(r"AUROC (\S+)", printed)[1]) > 0.95
    assert re.search(r"first cases:\s+.*4\d events in .*; usually under", printed)
    assert "usual for user" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.usefixtures("real_data")
def test_the_readme_goes_from_an_access_log_to_cases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, numbers in {"access.log.1": (4, 3), "access.log": (2, 1)}.items():
        texts = (fetch(f"logs/web/access{number}.log").read_text() for number in numbers)
        (tmp_path / name).write_text("".join(texts))
    lines = re.findall(r"^pyod-context (.* access\.log.*)", PAGES[0].read_text("utf-8"), re.M)
    assert [main(line.split()) for line in lines] == [0, 0]
    scan, shell = pd.read_csv("cases.csv")["reason"][:2]
    assert "events in" in scan
    assert "ip 172.19.131.174" in scan
    assert "/wp-content/uploads/2022/01/ekmkimzkps" in shell
