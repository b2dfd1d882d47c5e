"""Keeps results between runs, and publishes them in a Markdown page."""

import json
from pathlib import Path
from typing import Any

_BEGIN, _END = "<!-- benchmarks: begin -->", "<!-- benchmarks: end -->"


def save(file: Path, result: dict[str, Any]) -> None:
    """Save a result. The one that it replaces is kept under "previous" if it had the same setting."""
    previous = json.loads(file.read_text()) if file.exists() else {}
    previous.pop("previous", None)
    comparable = previous.get("setting") == result["setting"]
    file.write_text(json.dumps({**result, "previous": previous if comparable else None}, indent=1))


def runs_of(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The latest run, and the previous one if it was kept."""
    return [result, *filter(None, [result.get("previous")])]


def publish(page: Path, text: str) -> None:
    """Replace what lies between the page's two marks, or add both at its end."""
    before, _, rest = (page.read_text() if page.exists() else "").partition(_BEGIN)
    after = rest.partition(_END)[2] or "\n"
    page.write_text(f"{before}{_BEGIN}\n\n{text}\n{_END}{after}")
