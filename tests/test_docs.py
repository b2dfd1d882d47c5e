"""Runs the Python examples of each page and public docstring in a folder with a small corpus.

In the cookbook and the quick start, a table headed "Key | Shape | Type" must describe the variable `batch`,
as the example above it left it.
"""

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
COOKBOOK = ROOT / "docs/cookbook"
PAGES_WITH_BATCH_TABLES = {ROOT / "docs/quickstart.md", *COOKBOOK.glob("*.md")} - {COOKBOOK / "README.md"}
COMMON_KEYS = {"index", "valid", "failed", "start_seconds"}  # which a table need not list


def name(page):
    return str(page.relative_to(ROOT))


def examples(page):
    """Each block, after enough blank lines that a traceback gives its line in the page."""
    text = page.read_text()
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


def batch_tables(page):
    """For each block, the (key, shape, type) rows of the batch table between it and the next block, if any."""
    tables = []
    for section in re.split(r"^```python\n", page.read_text(), flags=re.MULTILINE)[1:]:
        table = re.search(r"^\| Key \| Shape \| Type \|.*\n.*\n((?:\|.*\n)+)", section, re.MULTILINE)
        rows = [line.replace("`", "").strip("| ").split(" | ") for line in table[1].splitlines()] if table else []
        tables.append([(key, shape, dtype) for keys, shape, dtype, _ in rows for key in keys.split(", ")])
    return tables


def assert_array_matches(array, shape, dtype, sizes):
    """`shape` is text such as "[B, 80]". `sizes` records what each letter stands for, so that its uses must agree."""
    axes = shape.strip("[]").split(", ")
    assert len(axes) == array.ndim
    for axis, size in zip(axes, array.shape, strict=True):
        assert size == (int(axis) if axis.isdigit() else sizes.setdefault(axis, size))
    assert str(array.dtype).removeprefix("torch.") == dtype


def assert_table_describes(table, batch):
    assert {key for key, _, _ in table} - COMMON_KEYS == batch.keys() - COMMON_KEYS
    sizes = {"B": len(batch["valid"])}
    for key, shape, dtype in table:
        if not shape.startswith("list"):
            assert_array_matches(batch[key], shape, dtype, sizes)
            continue
        assert isinstance(batch[key], list) and len(batch[key]) == sizes["B"]
        for value in batch[key]:
            if shape == "list":
                assert type(value).__name__ == dtype
            else:
                assert_array_matches(value, shape.removeprefix("list of "), dtype, {})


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
    for number, example in enumerate(examples(page)):
        exec(compile(example, str(page), "exec"), names)
        if page in PAGES_WITH_BATCH_TABLES and (table := batch_tables(page)[number]):
            assert_table_describes(table, names["batch"])


def test_each_cookbook_page_has_a_batch_table_and_is_in_the_index():
    index = (COOKBOOK / "README.md").read_text()
    for page in PAGES_WITH_BATCH_TABLES:
        assert any(batch_tables(page)) and f"{page.name})" in index, name(page)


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
