"""StyleGAN's `dataset.json`, beside images or folders of frames: `{"labels": [["v0/000.png", 3], ...]}`.

`labels` may be null. Paths are relative to the file's folder, or all have one extra leading folder, of any name. For
frames, the folder in a path names the video, and one pair for each video is enough.
"""

from collections.abc import Sequence
from typing import Any

from avfeed._base.errors import ManifestError
from avfeed._scan.manifests.json_entries import read_document

NAME = "dataset.json"


def read_labels(address: str, names: Sequence[str], *, folders: bool) -> list[Any] | None:
    """The label of each image, or with `folders` of each video, and None for one that has none.

    `names` are relative to the file's folder. The whole result is None if the file holds no labels.
    """
    document = read_document(address)
    if not isinstance(document, dict) or not isinstance(document.get("labels"), list | None):
        raise ManifestError(f'{address}: expected an object whose "labels" is null or a list of [path, label] pairs')
    if document.get("labels") is None:
        return None
    labels: dict[str, Any] = {}
    for number, pair in enumerate(document["labels"], 1):
        if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise ManifestError(f"{address}, label {number}: expected [path, label], got {str(pair)[:200]}")
        name = pair[0].replace("\\", "/").removeprefix("./").lstrip("/")
        name = name.rpartition("/")[0] if folders else name
        if labels.setdefault(name, pair[1]) != pair[1]:
            raise ManifestError(f"{address}, label {number}: {name!r} has two labels, {labels[name]} and {pair[1]}")
    found = [labels.get(name) for name in names]
    if None in found and len({name.partition("/")[0] for name in labels}) == 1:
        rootless = {name.partition("/")[2]: label for name, label in labels.items()}
        return min(found, [rootless.get(name) for name in names], key=lambda option: option.count(None))
    return found
