"""The arguments of `scan` that say how a source is read, validated once."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from avfeed._catalog.kinds import KINDS, VIDEO_OR_FRAMES
from avfeed._catalog.paths import folder_address
from avfeed._storage import Address, absolute

Labels = str | Sequence[str] | None
# The arguments that `Loader`, the reports and the commands pass on to `scan`, with their defaults.
READING = {"root": None, "format": None, "names": None, "labels": None, "spans": True, "rename": None}


@dataclass(frozen=True)
class ScanOptions:
    kind: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    root: str | None = None  # absolute, and ending in a slash
    format: str | None = None
    names: tuple[str, ...] | None = None
    spans: bool = True
    ray: bool | str = False

    def cache_key(self) -> list[Any]:
        """What the rows of a parsed manifest depend on, as JSON values."""
        return [self.kind, sorted(self.rename.items()), self.root, self.format, self.names, self.spans]


def checked_kind(kind: str | None, *, internal: bool = False) -> str | None:
    """`internal` also allows what a `Video` output asks for."""
    if kind not in (None, *KINDS, "tokens") and not (internal and kind == VIDEO_OR_FRAMES):
        raise ValueError(f"kind must be one of {', '.join(map(repr, KINDS))}, got {kind!r}")
    return kind


def checked_rename(rename: Mapping[str, str] | None) -> dict[str, str]:
    rename = rename or {}
    if not isinstance(rename, Mapping) or len(set(rename.values())) < len(rename):
        raise ValueError(f"rename must map each column's name to a different new name, got {rename!r}")
    return dict(rename)


def checked_root(root: Address | None) -> str | None:
    if root is None:
        return None
    if not isinstance(root, str | os.PathLike) or not os.fspath(root):
        raise ValueError(f"root must be the path or URL of a folder, got {root!r}")
    return folder_address(absolute(os.path.expanduser(root)))


def checked_names(names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = tuple(names) if isinstance(names, Sequence) and not isinstance(names, str) else ()
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ValueError(f"names must list a manifest's columns in order, such as ['path', 'text']; got {names!r}")
    return tuple(name.strip() for name in listed)
