"""The cache folder: values that can be computed again, shared by every process that sees the folder.

A small value is a record in a segment (see `segments`). A large one is an entry: a file with a payload and a trailer
that holds its length, its checksum and a digest of its name. It is published whole, so readers never see a partial
entry. If the folder cannot be used, the value is computed instead.
"""

import contextlib
import errno
import hashlib
import io
import os
import struct
import time
import uuid
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.arrow_files import parse_table, write_table
from avfeed._base.lru import LRU
from avfeed._base.shortage import WORKING_BYTES, has_room
from avfeed._ops.file_states import is_modified
from avfeed._ops.npy_header import parse_header
from avfeed._storage import cache_limit
from avfeed._storage.cache_files import Kind, cache_root, create, digest_of, space, warn_unwritable
from avfeed._storage.cache_lock import exclusively as exclusively
from avfeed._storage.memory_map import map_file
from avfeed._storage.segments import Record

Payload = NDArray[np.uint8]
T = TypeVar("T")

_MAGIC = b"avfeed\x00\x01"
_TRAILER = struct.Struct("<8s16sQI")
_MAP_FROM = 64 << 10  # A smaller entry is cheaper to read than to map, and a process has only so many maps.
# From these sizes on a value gets a file, so that processes share its memory. Tables stay open, so theirs is lower.
_LARGE_ARRAY, _LARGE_TABLE = 1 << 20, 64 << 10
_TWO_THREADS_FROM = 16 << 20  # From this size on, the checksum is computed while the snapshot is made.
_verified = LRU(4096)  # Large entries are checksummed once in a process, however often they are mapped.
_vetoes = ContextVar("vetoes", default=0)  # calls of `do_not_cache`; a count, so that nested computations all see one


def cache_folder() -> Path:
    """`AVFEED_CACHE`, or `avfeed` in the user's cache folder. It need not exist."""
    return Path(cache_root())


def do_not_cache() -> None:
    """Keep the tables and catalogs that this thread is computing out of the cache: they hold a transient failure."""
    _vetoes.set(_vetoes.get() + 1)


def compute_for_cache(compute: Callable[[], T]) -> tuple[T, bool]:
    """Return `compute()`, and whether it may be cached. It may not if `compute` called `do_not_cache`."""
    before = _vetoes.get()
    value = compute()
    return value, _vetoes.get() == before


def cached_bytes(kind: Kind, key: str, compute: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, computed and stored if need be."""
    if (data := _load(kind, key)) is not None:
        return data.tobytes()
    value = compute()
    _store(kind, key, lambda file: file.write(value), is_large=len(value) >= _LARGE_ARRAY)
    return value


def cached_array(kind: Kind, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """The array stored under `key`, computed and stored if need be. Treat it as read-only."""
    if (data := _load(kind, key)) is None:
        value = compute()
        if not has_room(WORKING_BYTES):  # A decoder may have passed over what it had no memory for.
            return value
        data = _store(kind, key, partial(_write_array, value), is_large=value.nbytes >= _LARGE_ARRAY)
    return value if data is None else _parse_array(data)


def stored_array(kind: Kind, key: str) -> NDArray[Any] | None:
    """The array that `cached_array` has stored under `key`, if any."""
    data = _load(kind, key)
    return None if data is None else _parse_array(data)


def cached_table(kind: Kind, key: str, compute: Callable[[], pa.Table]) -> pa.Table:
    """The table stored under `key`. If there is none, one process computes it while the others wait."""
    if (data := _load(kind, key)) is not None:
        return parse_table(data)
    with exclusively(f"{cache_root()}/{kind}/{digest_of(key).hex()}.lock"):
        if (data := _load(kind, key)) is None:
            table, is_cacheable = compute_for_cache(compute)
            if is_cacheable:
                data = _store(kind, key, partial(write_table, table), is_large=table.nbytes >= _LARGE_TABLE)
    return table if data is None else parse_table(data)


def entry_path(kind: Kind, key: str) -> str:
    """The path of a key's cache entry."""
    name = digest_of(key).hex()
    return f"{cache_root()}/{kind}/{name[:2]}/{name}"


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
            if just_stored or _verified.peek(version):
                snapshot = map_file(fd, length)
            else:
                snapshot, checksum = _snapshot_and_checksum(fd, length)
                if os.pread(fd, _TRAILER.size, length) != _trailer(path, length, checksum):
                    return None
                if time.time() - status.st_ctime > 0.1:  # Within one tick of the clock, a change would not show.
                    _verified.put(version, True)
            return None if is_modified(fd, status) else snapshot
        finally:
            os.close(fd)
    except OSError:
        return None


def store_entry(path: str, write: Callable[[BinaryIO], object], *, replace: bool = True) -> bool:
    """Store what `write` writes, and say whether there is an entry now.

    Without `replace` the first writer wins, since on NFS a file that is replaced vanishes under its other readers.
    """
    root, kind, _, _ = path.rsplit("/", 3)
    unfinished = f"{path}.{uuid.uuid4().hex}.partial"
    is_open = False
    try:
        with open(create(unfinished, os.O_EXCL), "r+b") as file:
            is_open = True
            write(file)
            file.flush()
            length = file.tell()
            if not cache_limit.fits(kind, length):
                return False
            file.write(_trailer(path, length, _checksum(file.fileno(), length)))
        if replace or not _link_unless_intact(unfinished, path):
            os.replace(unfinished, path)
    except OSError as error:
        if not (is_open and error.errno in (errno.ENOENT, errno.ESTALE)):  # The folder was cleared meanwhile.
            warn_unwritable(root, error)
        return False
    finally:
        with contextlib.suppress(OSError):
            os.unlink(unfinished)
    cache_limit.charge(kind, space(length + _TRAILER.size), path)
    return True


def _link_unless_intact(new: str, path: str) -> bool:
    """Whether `path` is an intact entry now. Some file systems have no hard links."""
    try:
        os.link(new, path)
    except OSError:
        return load_entry(path) is not None
    return True


def _load(kind: Kind, key: str) -> Payload | None:
    data = Record(kind, key).load()
    return load_entry(entry_path(kind, key)) if data is None else np.frombuffer(data, np.uint8)


def _store(kind: Kind, key: str, write: Callable[[BinaryIO], object], *, is_large: bool) -> Payload | None:
    """Store a value, and give the payload that other processes will get, if there is one."""
    if is_large:
        path = entry_path(kind, key)
        return load_entry(path, just_stored=True) if store_entry(path, write, replace=False) else None
    buffer = io.BytesIO()
    write(buffer)
    Record(kind, key).store(payload := buffer.getvalue())
    return np.frombuffer(payload, np.uint8)


def _trailer(path: str, length: int, checksum: int) -> bytes:
    return _TRAILER.pack(
        _MAGIC, hashlib.blake2b(os.fsencode(os.path.basename(path)), digest_size=16).digest(), length, checksum
    )


def _snapshot_and_checksum(fd: int, length: int) -> tuple[Payload, int]:
    if length >= _TWO_THREADS_FROM:
        with contextlib.suppress(RuntimeError), ThreadPoolExecutor(1) as pool:  # No thread may be left to start.
            checksum = pool.submit(_checksum, fd, length)
            return map_file(fd, length), checksum.result()
    return map_file(fd, length), _checksum(fd, length)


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
