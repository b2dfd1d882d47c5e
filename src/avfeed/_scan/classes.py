"""`labels="folders"`: class numbers from the names of the folders that hold the items."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._base.arrow import from_strings, is_valid
from avfeed._base.errors import ManifestError
from avfeed._catalog.arrays import with_column
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.listing import with_errors
from avfeed._catalog.paths import factor
from avfeed._scan.options import Labels

_SPLIT = r"(?i)^(?P<split>train|training|val|valid|validation|dev|test|testing|eval)(?:\.zip|\.tar)?/"
_ARCHIVE_END = r"(?i)\.(zip|tar)$"


def check_labels(labels: Labels) -> None:
    if labels is None or (isinstance(labels, str) and labels == "folders"):
        return
    is_list = isinstance(labels, Sequence) and not isinstance(labels, str)
    if not is_list or not all(isinstance(name, str) for name in labels) or not 0 < len(set(labels)) == len(labels):
        raise ValueError(f'labels must be "folders", or a list of distinct folder names; got {labels!r:.200}')


def labelled_by_folder(catalog: ItemTable, labels: str | Sequence[str]) -> ItemTable:
    """Give each item the number of its top folder, below what all items share and below `train/`, `test/` and the like.

    An item in no class's folder gets an error, since it has nothing to be trained on.
    """
    if catalog.store.packed:
        raise ValueError(f"{catalog.root}: a pack has no folders; give labels= when packing")
    shared, names = factor(catalog.array("path"))
    stored = catalog.stored
    splits = pc.struct_field(pc.extract_regex(names, _SPLIT), "split")
    nested = pc.match_substring(names, "/")
    # A split with no classes in it, as a test set often is, does not make the splits classes.
    has_classes = pc.match_substring_regex(names, "/.*/").true_count
    if has_classes and len(splits) - splits.null_count == nested.true_count:
        names = pc.replace_substring_regex(names, "^[^/]+/(.*)$", r"\1")
        stored = stored if catalog.has("split") else stored.append_column("split", splits)
    folders = pc.struct_field(pc.extract_regex(names, "^(?P<folder>[^/]+)/"), "folder")
    if not nested.true_count:
        folders = _only_folder(catalog, shared, labels)
    folders = pc.replace_substring_regex(folders, _ARCHIVE_END, "").cast(pa.large_string())
    classes = sorted(pc.unique(folders.drop_null()).to_pylist()) if isinstance(labels, str) else list(labels)
    numbers = pc.index_in(folders, from_strings(classes)).cast(pa.int64())
    if catalog.has("label"):
        stored = with_column(stored, "stated_label", catalog.array("label"))
    causes = dict.fromkeys(np.flatnonzero(~is_valid(numbers)).tolist(), "it is not in the folder of any class")
    labelled = catalog.with_stored(with_errors(with_column(stored, "label", numbers), causes))
    labelled.meta = {**catalog.meta, "classes": classes}
    return labelled


def _only_folder(catalog: ItemTable, shared: str, labels: str | Sequence[str]) -> pa.Array:
    """Where all items lie side by side, their folder is a class if the source itself names it, or the list does."""
    folder = (catalog.root + shared).rstrip("/").rpartition("/")[2]
    if not shared and (isinstance(labels, str) or folder not in labels):
        raise ManifestError(
            f"{catalog.root}: labels= needs a folder for each class, but all items lie directly in this one"
        )
    return pa.repeat(folder, len(catalog))
