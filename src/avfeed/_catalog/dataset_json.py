"""StyleGAN's `dataset.json`: `{"labels": null}` or `{"labels": [[path, label], ...]}`, beside the pictures.

Paths are relative to the file's folder, and may start with that folder's name, present or past. For folders of frames
the folder part of a path names the video, and one pair for each video is enough.
"""

from collections.abc import Sequence
from typing import Any

from avfeed._catalog.manifests.json_entries import read_document
from avfeed._errors import ManifestError

FILE_NAME = "dataset.json"


def read_labels(address: str, names: Sequence[str], *, videos: bool) -> list[Any] | None:
    """Give the label of each picture or video, named relative to the file's folder, or None where it has none.

    The whole result is None if the file holds no labels.
    """
    document = read_document(address)
    pairs = document.get("labels") if isinstance(document, dict) else None
    if pairs is None:
        return None
    if not isinstance(pairs, list):
        raise ManifestError(f'{address}: "labels" should be null or a list of [path, label] pairs')
    table: dict[str, Any] = {}
    for number, pair in enumerate(pairs, 1):
        if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise ManifestError(f"{address}, label {number}: expected [path, label], got {str(pair)[:80]}")
        name = pair[0].replace("\\", "/").removeprefix("./").lstrip("/")
        if videos:
            name = name.rpartition("/")[0] or name
        if table.setdefault(name, pair[1]) != pair[1]:
            raise ManifestError(f"{address}, label {number}: {name} is labelled both {table[name]!r} and {pair[1]!r}")
    labels = [table.get(name) for name in names]
    if None in labels and len({name.partition("/")[0] for name in table}) == 1:
        rootless = {name.partition("/")[2]: label for name, label in table.items()}
        return min(labels, [rootless.get(name) for name in names], key=lambda found: found.count(None))
    return labels
