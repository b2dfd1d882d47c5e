"""Where the cache folder is, and which files in it are avfeed's. No other file there is ever counted or removed.

    KIND/ab/ab…            a large entry, named by its key's digest; also `….lock` and `….partial` while it is made
    KIND/ab….lock          the lock of a table that may turn out small
    KIND/0000004f.segment  many small entries
    KIND/segments.index    where those lie
    avfeed-usage.json      how full the folder is

Earlier versions gave every entry a file, and had `remote-1/ab/ab…/START-STOP-ab…` for fetched ranges.
"""

import contextlib
import hashlib
import os
import random
import re
import stat
from collections.abc import Iterator
from typing import Literal, NamedTuple

from avfeed._base.errors import warn

Kind = Literal[
    "catalog", "probes", "tokens", "outliers", "packs", "members-2", "parquet-1", "video-index", "sound-index-6",
    "moments", "lipsync-mel", "remote-2",
]  # fmt: skip

RANGES, CELLS = "remote ranges", "Parquet cells"
# What a user calls the contents of a kind's folder, by its name less the format's version.
_LABELS = {
    "catalog": "catalogs",
    "catalogs": "catalogs",
    "outliers": "catalogs",
    "packs": "catalogs",
    "probes": "probes",
    "tokens": "probes",
    "members": "archive tables",
    "parquet": CELLS,
    "video-index": "video indexes",
    "sound-index": "audio indexes",
    "moments": "audio statistics",
    "lipsync-mel": "mels",
    "remote": RANGES,
}
INDEX = "segments.index"
USAGE = "avfeed-usage.json"
SEGMENT = re.compile(r"([0-9a-f]{8})\.segment")
_GROUP = re.compile(r"[0-9a-f]{2}")
_ENTRY = re.compile(r"[0-9a-f]{32}(\.lock|\.[0-9a-f]{32}\.partial)?")
_LOCK = re.compile(r"[0-9a-f]{32}\.lock")
_OLD_RANGE = re.compile(r"[0-9]+-[0-9]+-" + _ENTRY.pattern)

_random = random.SystemRandom()  # The global generator belongs to the user's seed.
_warned: set[str] = set()


class CacheFile(NamedTuple):
    path: str
    label: str
    size: int  # bytes on disk
    last_used: float  # by the file system's clock; reads count where it records them
    weight: float = 1  # how many files it stands for, in a sample


def cache_root() -> str:
    """`AVFEED_CACHE`, or `avfeed` in the user's cache folder. It need not exist."""
    if folder := os.environ.get("AVFEED_CACHE"):
        return os.path.abspath(os.path.expanduser(folder))
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "avfeed")


def digest_of(key: str) -> bytes:
    return hashlib.blake2b(key.encode("utf-8", "surrogatepass"), digest_size=16).digest()


def label_of(name: str) -> str | None:
    """What the folder of this name holds, if it is a kind's."""
    return _LABELS.get(re.sub(r"-[0-9]\Z", "", name))


def create(path: str, flags: int) -> int:
    """Open a file for writing. It is made if need be, with its folders, which others may be removing."""
    flags |= os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    for _ in range(3):
        with contextlib.suppress(FileNotFoundError):
            return os.open(path, flags, 0o666)
        with contextlib.suppress(FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(path))
    return os.open(path, flags, 0o666)


def warn_unwritable(root: str, error: OSError) -> None:
    """Say so, once for a folder."""
    if root not in _warned:
        _warned.add(root)
        advice = ": set AVFEED_CACHE to a writable folder with room" if root == cache_root() else ""
        warn(
            f"cannot write to the cache folder {root} ({error.strerror or error}), so its work is done "
            f"again in every run{advice}"
        )


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def cache_files(root: str, sample: int | None = None) -> Iterator[CacheFile]:
    """The files of every kind. A kind with more than `sample` files gives a random part of them, with weights."""
    for kind in names_in(root):
        if (label := label_of(kind)) is None:
            continue
        folder = f"{root}/{kind}"
        names = names_in(folder)
        loose = ("lock", "used") if kind == "remote-1" else (INDEX,)
        for name in names:
            if name in loose or SEGMENT.fullmatch(name) or _LOCK.fullmatch(name):
                yield from _regular(f"{folder}/{name}", label)
        groups = [f"{folder}/{name}" for name in names if _GROUP.fullmatch(name)]
        if sample is None:
            for group in groups:
                yield from _files_of_group(group, label)
        else:
            yield from _sampled(groups, label, sample)


def remove(root: str, path: str) -> None:
    """Remove a file of `cache_files`, and the folders below `root` that this empties."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    with contextlib.suppress(OSError):
        for _ in range(path[len(root) :].strip("/").count("/")):
            path = os.path.dirname(path)
            os.rmdir(path)


def _sampled(groups: list[str], label: str, sample: int) -> Iterator[CacheFile]:
    files: list[CacheFile] = []
    listed = 0
    for group in _random.sample(groups, len(groups)):  # Names are digests, so the groups are alike.
        files += _files_of_group(group, label)
        listed += 1
        if len(files) >= sample:
            break
    return (file._replace(weight=len(groups) / listed) for file in files)


def _files_of_group(group: str, label: str) -> Iterator[CacheFile]:
    if os.path.islink(group):
        return
    for name in names_in(group):
        if not (name.startswith(group[-2:]) and _ENTRY.fullmatch(name)):
            continue
        path = f"{group}/{name}"
        if label == RANGES and not os.path.islink(path):
            for inner in filter(_OLD_RANGE.fullmatch, names_in(path)):
                yield from _regular(f"{path}/{inner}", label)
        else:
            yield from _regular(path, label)


def _regular(path: str, label: str) -> list[CacheFile]:
    try:
        status = os.lstat(path)
    except OSError:
        return []
    if not stat.S_ISREG(status.st_mode):
        return []
    return [CacheFile(path, label, space(status.st_size), max(status.st_atime, status.st_mtime))]


def space(size: int) -> int:
    """What a file of this size counts for: whole blocks."""
    return size + -size % 4096
