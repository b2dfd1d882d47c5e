"""Converts a source, or an entry of a list of paths, to an absolute address."""

import os

from avfeed._base.errors import ManifestError
from avfeed._catalog.kinds import MEDIA_SUFFIXES
from avfeed._media.arrays import ARRAY_SUFFIXES
from avfeed._scan import patterns
from avfeed._storage import Address, absolute, exists, join, split_range

STRUCTURED_SUFFIXES = (".tsv", ".csv", ".json", ".jsonl", ".gz", ".parquet", ".scp", ".idx", ".arrow")
MANIFEST_SUFFIXES = (*STRUCTURED_SUFFIXES, ".txt", ".lst", ".list")
ITEM_SUFFIXES = (*MEDIA_SUFFIXES, *ARRAY_SUFFIXES)


def source_address(path: Address) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a list of paths holds strings or Path objects, got {type(path).__name__}")
    if not os.fspath(path):
        raise ManifestError("the source is an empty string, not a path")
    return absolute(os.path.expanduser(path))


def entry_address(path: Address, root: str | None) -> str:
    """The address of an entry of a list. `root` is for the media, and not for the manifests that name them.

    An entry that may be either, such as a folder or a pattern, starts in `root` unless it is found only outside.
    """
    address = source_address(path)
    if root is None or address.lower().endswith(MANIFEST_SUFFIXES):
        return address
    in_root = source_address(join(root, os.path.expanduser(path)))
    if in_root == address or address.lower().endswith(ITEM_SUFFIXES) or split_range(address):
        return in_root
    return address if _is_found(address) and not _is_found(in_root) else in_root


def _is_found(address: str) -> bool:
    return exists(address) or (patterns.is_pattern(address) and bool(patterns.matches(address)))
