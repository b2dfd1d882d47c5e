"""MkDocs hooks that add the README, the examples and the benchmark results, which lie outside docs/, to the site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent
OUTSIDE_DOCS = "README.md", "benchmarks/**/*.md", "benchmarks/**/*.svg", "examples/**/*.md", "examples/**/*.py"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for pattern in OUTSIDE_DOCS:
        for path in sorted(ROOT.glob(pattern)):
            files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Adjust links that enter or leave docs/, since the site has its contents at the top level."""
    if page.file.generated_by:
        return re.sub(r"\]\(((?:\.\./)*)docs/", r"](\1", markdown)
    return re.sub(r"\]\(\.\./((?:\.\./)*(?:benchmarks|examples)/)", r"](\1", markdown)
