"""Runs the Python examples of each page and public docstring in a folder with a small corpus."""

import doctest
import re
import runpy
import shutil
from pathlib import Path

import pytest

import avfeed
from tests.test_public_api import exported

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(page for top in ("docs", "benchmarks") for page in (ROOT / top).rglob("*.md"))]


def name(page):
    return str(page.relative_to(ROOT))


def examples(page):
    """Each block, after enough blank lines that a traceback gives its line in the page."""
    text = page.read_text()
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """What `python examples/make_data.py example-data` writes."""
    folder = tmp_path_factory.mktemp("manual")
    runpy.run_path(str(ROOT / "examples/make_data.py"))["write_all"](folder)
    return folder


@pytest.fixture
def in_corpus(corpus, tmp_path, monkeypatch):
    """Work in a copy of the corpus, which the test may change."""
    shutil.copytree(corpus, tmp_path, dirs_exist_ok=True)
    manifest = tmp_path / "speech/train.tsv"  # Its first line is an absolute path.
    manifest.write_text(manifest.read_text().replace(str(corpus), str(tmp_path), 1))
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("in_corpus")
def test_docstring_examples_run():
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for public_name, value in exported().items():
        for test in doctest.DocTestFinder().find(value, public_name, module=False, globs={"avfeed": avfeed}):
            runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


@pytest.mark.slow
@pytest.mark.usefixtures("in_corpus")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_examples_run(page):
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor.startswith("avfeed."):  # a name in the API reference; `make docs` checks its members too
            names = re.findall(r"^::: (\S+)", path.read_text(), re.MULTILINE)
            assert any(f"{anchor}.".startswith(f"{name}.") for name in names), anchor
        elif anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
