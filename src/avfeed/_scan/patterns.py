"""Globs, wherever the files are: `*`, `**`, `?`, `[a-z]`, and the braces of shard lists, `{a,b}` and `{000..127}`."""

import fnmatch
import glob
import os
import re

from avfeed._base.errors import ManifestError
from avfeed._storage import is_folder, list_files

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_WILD = re.compile(r"[*?[]")
_MAX_NAMES = 1_000_000


def is_pattern(address: str) -> bool:
    return bool(_WILD.search(address) or _BRACES.search(address))


def matches(pattern: str) -> list[str]:
    """The addresses that a pattern names: each wildcard's in sorted order, braces in theirs."""
    patterns = [pattern]
    while _BRACES.search(patterns[0] if patterns else ""):
        patterns = [name for each in patterns for name in _expanded(each, pattern, _MAX_NAMES // len(patterns))]
    found = (name for each in patterns for name in (_globbed(each) if _WILD.search(each) else [each]))
    return list(dict.fromkeys(found))


def _expanded(pattern: str, source: str, limit: int) -> list[str]:
    match = _BRACES.search(pattern)
    if match is None:
        return [pattern]
    words = match[3].split(",") if match[3] else range(int(match[1]), int(match[2]) + 1)
    if words[limit:]:
        raise ManifestError(f"{source}: its braces give over {_MAX_NAMES:,} names, which is the limit")
    return [
        f"{pattern[: match.start()]}{str(word).zfill(len(match[1] or ''))}{pattern[match.end() :]}" for word in words
    ]


def _globbed(pattern: str) -> list[str]:
    parts = pattern.split("/")
    # A folder may have brackets in its name, and what exists is no wildcard.
    fixed = next(n for n, part in enumerate(parts) if n == len(parts) - 1 or _is_wild(parts[: n + 1]))
    base, parts = "/".join(parts[:fixed]) + "/", parts[fixed:]
    if os.path.isdir(base):
        names = glob.glob("/".join(parts), root_dir=base, recursive=True)
        names = [name for name in names if parts[-1] != "**" or not os.path.isdir(base + name)]
    else:
        names = list_files(base[:-1])["name"].to_pylist() if is_folder(base[:-1]) else []
        names = list({found for name in names if (found := _matching(name.split("/"), parts))})
    return [base + name for name in sorted(names, key=lambda name: name + "/")]


def _is_wild(parts: list[str]) -> bool:
    return bool(_WILD.search(parts[-1])) and not os.path.isdir("/".join(parts))


def _matching(name: list[str], parts: list[str], start: int = 0) -> str | None:
    """The file, or the folder above it, that the rest of a pattern matches from the name's part `start` on."""
    if not parts or parts == ["**"]:
        return "/".join(name if parts else name[:start])
    if start == len(name):
        return None
    if parts[0] == "**":
        return _matching(name, parts[1:], start) or _matching(name, parts, start + 1)
    return _matching(name, parts[1:], start + 1) if fnmatch.fnmatchcase(name[start], parts[0]) else None
