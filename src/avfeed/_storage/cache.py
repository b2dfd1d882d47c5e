"""The cache folder: values that can be computed again, shared by every process of the machine.

An entry is a payload followed by a trailer that holds its length, its checksum and a digest of its name. An atomic
rename publishes it, so readers never see a partial entry. If the folder cannot be used, the value is computed instead.
"""

import contextlib
import hashlib
import os
import struct
import time
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.arrow_files import parse_table, write_table
from avfeed._base.errors import warn
from avfeed._base.lru import LRU
from avfeed._ops.npy_header import parse_header
from avfeed._storage.cache_lock import exclusively as exclusively
from avfeed._storage.memory_map import map_file

T = TypeVar("T")
Payload = NDArray[np.uint8]

_MAGIC = b"avfeed\x00\x01"
_TRAILER = struct.Struct("<8s16sQI")
_MAP_FROM = 64 << 10  # A smaller entry is cheaper to read than to map, and a process has only so many maps.
_warned: set[str] = set()
_verified = LRU(4096)  # Large entries are checksummed once in a process, however often they are mapped.


def cache_folder() -> Path:
    """`AVFEED_CACHE`, or `avfeed` in the user's cache folder. It need not exist."""
    return Path(_folder())


def cached_bytes(kind: str, key: str, compute: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, computed and stored if need be."""
    return _cached(entry_path(kind, key), compute, lambda value, file: file.write(value), lambda data: data.tobytes())


def cached_array(
    kind: str, key: str, compute: Callable[[], NDArray[Any]], *, folder: str | None = None
) -> NDArray[Any]:
    """The array stored under `key`, computed and stored if need be. Treat it as read-only.

    `folder` takes the place of the cache folder.
    """
    return _cached(entry_path(kind, key, folder), compute, _write_array, _parse_array)


def stored_array(kind: str, key: str) -> NDArray[Any] | None:
    """The array that `cached_array` has stored under `key`, if any."""
    data = load_entry(entry_path(kind, key))
    return None if data is None else _parse_array(data)


def cached_table(kind: str, key: str, compute: Callable[[], pa.Table]) -> pa.Table:
    """The table stored under `key`. If there is none, one process computes it while the others wait."""
    path = entry_path(kind, key)
    if (data := load_entry(path)) is not None:
        return parse_table(data)
    with exclusively(path + ".lock"):
        return _cached(path, compute, write_table, parse_table)


def entry_path(kind: str, key: str, folder: str | None = None) -> str:
    """The path of a key's cache entry."""
    name = hashlib.blake2b(key.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()
    return f"{folder or _folder()}/{kind}/{name[:2]}/{name}"


def load_entry(path: str, *, just_stored: bool = False) -> Payload | None:
    """The payload of an entry, or None if it is absent or damaged."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(fd)
            length = status.st_size - _TRAILER.size
            if length < 0:
                return None
            if length < _MAP_FROM:
                data = os.pread(fd, status.st_size, 0)
                intact = data[length:] == _trailer(path, length, zlib.crc32(memoryview(data)[:length]))
                return np.frombuffer(data, np.uint8, length) if intact else None
            version = path, status.st_ino, status.st_size, status.st_ctime_ns
            if not just_stored and not _verified.peek(version):
                if os.pread(fd, _TRAILER.size, length) != _trailer(path, length, _checksum(fd, length)):
                    return None
                if time.time() - status.st_ctime > 0.1:  # Within one tick of the clock, a change would not show.
                    _verified.put(version, True)
            return map_file(fd, length)
        finally:
            os.close(fd)
    except OSError:
        return None


def store_entry(path: str, write: Callable[[BinaryIO], object]) -> bool:
    """Store what `write` writes, and say whether that worked."""
    partial = f"{path}.{uuid.uuid4().hex}.partial"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(partial, "x+b") as file:
            write(file)
            file.flush()
            length = file.tell()
            file.write(_trailer(path, length, _checksum(file.fileno(), length)))
        os.replace(partial, path)
    except OSError as error:
        own = path.startswith(_folder() + "/")
        folder = _folder() if own else path.rsplit("/", 3)[0]
        if folder not in _warned:
            _warned.add(folder)
            warn(
                f"cannot write to the cache folder {folder} ({error.strerror or error}), so its work is done "
                f"again in every run{': set AVFEED_CACHE to a writable folder' if own else ''}"
            )
        return False
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)
    return True


def _folder() -> str:
    if folder := os.environ.get("AVFEED_CACHE"):
        return os.path.abspath(os.path.expanduser(folder))
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "avfeed")


def _cached(
    path: str, compute: Callable[[], T], write: Callable[[T, BinaryIO], object], parse: Callable[[Payload], T]
) -> T:
    if (data := load_entry(path)) is None:
        value = compute()
        stored = store_entry(path, lambda file: write(value, file))
        if not stored or (data := load_entry(path, just_stored=True)) is None:
            return value
    return parse(data)


def _trailer(path: str, length: int, checksum: int) -> bytes:
    return _TRAILER.pack(
        _MAGIC, hashlib.blake2b(os.fsencode(os.path.basename(path)), digest_size=16).digest(), length, checksum
    )


def _checksum(fd: int, length: int) -> int:
    # Read, not mapped: pages touched through a map would count towards the memory of the process.
    checksum = 0
    for offset in range(0, length, 1 << 18):
        checksum = zlib.crc32(os.pread(fd, min(1 << 18, length - offset), offset), checksum)
    return checksum


def _write_array(value: NDArray[Any], file: BinaryIO) -> None:
    np.lib.format.write_array(file, np.asarray(value, order="C"), version=(1, 0), allow_pickle=False)


def _parse_array(data: Payload) -> NDArray[Any]:
    start = 10 + int.from_bytes(data[8:10].tobytes(), "little")
    shape, _, dtype = parse_header(data[:start].tobytes())
    return data[start:].view(dtype).reshape(shape)
