"""Runs the Python examples of each page, in order, in a folder with a small corpus."""

import re
import shutil
from pathlib import Path

import pytest

from avfeed._prepare import synthetic

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name(page):
    return str(page.relative_to(ROOT))


def examples(page):
    """Each block, after enough blank lines that a traceback gives its line in the page."""
    text = page.read_text()
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    synthetic.write_faces(folder / "clips", 8)
    synthetic.write_frame_folders(folder / "frames", 6)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_examples_run(page, corpus, tmp_path, monkeypatch):
    shutil.copytree(corpus, tmp_path, dirs_exist_ok=True)
    synthetic.write_speech(tmp_path / "speech", 24)
    monkeypatch.chdir(tmp_path)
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
