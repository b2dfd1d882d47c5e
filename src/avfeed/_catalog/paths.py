"""Splits addresses into a root and relative names, and finds the folder that a manifest's paths start from."""

import os
import posixpath
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avfeed._storage import absolute, exists, expect, is_remote, join, split_range

_URL = r"^[A-Za-z][A-Za-z0-9+]+://"
# SpeechBrain's placeholder for the root folder, such as "{data_root}/" or "$data_folder/".
PLACEHOLDER = r"(?:\$?\{\w*(?:root|folder)\}|\$\w*(?:root|folder))/+"
SAMPLE_FILES = 256  # the size of the sample of files that decides the base of all
_REMOTE_SAMPLE_FILES = 4
_EXPECTED = 8


def spread(names: pa.Array, count: int) -> list[str]:
    """Up to `count` names, evenly spaced, so that every rank picks the same. A row with no file has no name."""
    names = names.drop_null() if names.null_count else names
    rows = np.unique(np.linspace(0, len(names) - 1, min(count, len(names))).astype(np.int64))
    return [names[row].as_py() for row in rows.tolist()]


def expect_sample(root: str, names: pa.Array) -> None:
    """Register a few of these files with storage, which uses them to tell a missing object from bad credentials."""
    if not root or is_remote(root):
        expect(f"{root}{name}" for name in spread(names, _EXPECTED))


def folder_address(address: str) -> str:
    """The absolute form of a folder's address, ending in a slash."""
    if is_remote(address):
        scheme, _, rest = address.partition("://")
        return f"{scheme}://{posixpath.normpath(rest)}/"
    return absolute(address).rstrip("/") + "/"


def factor(addresses: pa.Array) -> tuple[str, pa.Array]:
    """Split addresses into the deepest folder that holds them all, and their names in it."""
    if addresses.null_count == len(addresses):
        return "", addresses
    ends = pc.min_max(addresses).as_py()
    pairs = zip(*(ends[end].split("/")[:-1] for end in ("min", "max")), strict=False)
    root = "".join(f"{low}/" for low, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    if not root or root.endswith(("://", ":/")):
        return "", addresses
    binary = pa.large_binary() if pa.types.is_large_string(addresses.type) else pa.binary()
    return root, pc.binary_replace_slice(addresses.view(binary), 0, len(root.encode()), b"").view(addresses.type)


def is_absolute(names: pa.Array) -> pa.Array:
    return pc.or_(pc.starts_with(names, "/"), pc.match_substring_regex(names, _URL))


def stems(names: pa.Array) -> pa.Array:
    """Each name without its last suffix."""
    return pc.replace_substring_regex(names, r"\.[^./]*$", "")


def any_remote(root: str, names: pa.Array) -> bool:
    """Whether any of these files is remote. Files under one root share its store, so only a mix is searched."""
    if root or not len(names):
        return is_remote(root)
    if is_remote(names[0].as_py() or ""):
        return True
    others = names.filter(pc.invert(pc.starts_with(names, "/")))
    return bool(pc.match_substring_regex(others, _URL).true_count)


def candidates(folder: str, root: str = "") -> list[str]:
    """The folders that relative names may start from: the manifest's `folder`, then the working directory."""
    root = os.path.expanduser(root)
    return list(dict.fromkeys(folder_address(join(base, root)) for base in (folder, os.getcwd())))


def choose_base(names: pa.Array, bases: Sequence[str]) -> str | None:
    """The first of `bases` in which a sample of the names is found, or None if different names need different ones."""
    if len(bases) == 1:
        return bases[0]
    sample = spread(names, _REMOTE_SAMPLE_FILES if any(map(is_remote, bases)) else SAMPLE_FILES)
    expect(join(base, name) for base in bases for name in sample)
    found = {base for name in sample if (base := find_base(name, bases))}
    return None if len(found) > 1 else next(iter(found), bases[0])


def resolve(names: pa.Array, bases: Sequence[str]) -> pa.Array:
    """Absolute addresses for names of which some may be absolute already, and others lie in different bases."""
    names = names.cast(pa.large_string())
    whole = is_absolute(names)
    base = choose_base(names.filter(pc.invert(whole)), bases)
    if base is not None and not pc.match_substring_regex(names, r"(^|/)\.\.?/").true_count:
        joined = pc.binary_join_element_wise(pa.scalar(base, names.type), names, pa.scalar("", names.type))
        return pc.if_else(whole, names, joined)
    addresses = (name and join(base or find_base(name, bases) or bases[0], name) for name in names.to_pylist())
    return pa.array([address and folder_address(address)[:-1] for address in addresses], names.type)


def find_base(name: str, bases: Sequence[str]) -> str | None:
    """The first of `bases` that holds this name."""
    # A byte range is looked for by its file, so that a wrong offset is reported as that and not as a missing file.
    span = split_range(name)
    return next((base for base in bases if exists(join(base, name)) or (span and exists(join(base, span[0])))), None)
