"""Opening, reading and prefetching the bytes at an address."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._storage.address import Address, is_remote, split_archives, split_range
from avfeed._storage.archive import open_member
from avfeed._storage.blob import Blob
from avfeed._storage.failures import Backoff, Missing
from avfeed._storage.gathering import HeldBlob, gathered
from avfeed._storage.local import LocalBlob, Replaced
from avfeed._storage.memory_map import map_file
from avfeed._storage.remote import Changed, RemoteBlob, forget_version, trust_for_now

T = TypeVar("T")
Span = tuple[int, int | None]
Snapshot = NDArray[np.uint8] | bytes

_HEADER: Span = 0, 16 << 10
_WHOLE: Span = 0, None
_OPENING: Span = 0, 1 << 20  # Most small files come whole with the request that tells their size.
_SMALL = 16 << 20


def open_blob(address: Address) -> Blob:
    """Open the bytes at an address: a file, `archive/member` or `file:offset:length`, local or remote."""
    return _open(os.fspath(address), _HEADER)


def read_bytes(address: Address) -> bytes:
    """All the bytes at an address."""
    with _open(os.fspath(address), _WHOLE) as blob:
        return blob.read()


def read_one_version(address: str, read: Callable[[Blob], T]) -> T:
    """Open an address and `read` it, and start again if the file is replaced meanwhile."""
    backoff = None
    while True:
        try:
            with open_blob(address) as blob:
                return read(blob)
        except (Changed, Replaced) as error:
            backoff = backoff or Backoff(address)
            backoff.wait(error.cause)


def snapshot_of(blob: Blob) -> Snapshot:
    """All of a blob's bytes. Those of a large local file are shared by the machine's processes."""
    if isinstance(blob, LocalBlob) and not blob.local[1]:
        return blob.with_descriptor(lambda fd: map_file(fd, blob.size))
    return blob.read()


def local_range(address: Address) -> tuple[str, int, int] | None:
    """`(path, start, length or -1)` if the bytes are uncompressed in a local file; None if `open_blob` is needed.

    A plain path is not validated: it may be missing, or a pipe.
    """
    text = os.fspath(address)
    if is_remote(text) or "\\x" in text or "\0" in text:
        return None
    if span := split_range(text):
        if os.access(text, os.F_OK):
            return text, 0, -1
        return span if all(not name for _, name in split_archives(span[0])) else None
    for path, name in split_archives(text):
        if name and not os.path.isdir(path):
            try:
                with open_blob(text) as blob:
                    local = blob.local
                    return None if local is None else (blob.path, local[1], blob.size)
            except MediaError:
                return None
    return text, 0, -1


def prefetch(address: Address, offset: int = 0, length: int | None = None) -> None:
    """Fetch remote bytes into memory, where later reads find them. Blocks until they are there."""
    if is_remote(text := os.fspath(address)):
        with _open(text, (offset, length)) as blob:
            blob.prefetch(offset, length)
        trust_for_now(text)


def prefetch_if_small(address: str) -> None:
    """`prefetch` a whole file, unless it is so large that its reader is likely to want only a part."""
    if is_remote(address):
        with _open(address, _OPENING) as blob:
            if blob.size <= _SMALL:
                blob.prefetch()
        trust_for_now(address)


def prefetch_all(addresses: Iterable[str]) -> None:
    """`prefetch` several whole files concurrently, in the time of one round trip."""
    if remote := [address for address in dict.fromkeys(addresses) if is_remote(address)]:
        with ThreadPoolExecutor(min(len(remote), 16)) as pool:
            list(pool.map(prefetch, remote))


def open_file(path: str, address: str, first: Span = (0, 0), *, shared: bool = False) -> Blob:
    """Open the file or object with exactly this path. `address` is the name to use in errors."""
    return RemoteBlob(path, address, first, shared=shared) if is_remote(path) else LocalBlob(path, address)


def _open(address: str, first: Span) -> Blob:
    if "://" in address and (held := gathered().get(address)):
        return HeldBlob(address, *held)
    span = split_range(address)
    if span is None:
        return _open_named(address, address, first, shared=False)
    # Locally a file with this exact name wins. Remotely that would cost a request per item, so the range goes first.
    if not is_remote(address) and os.access(address.replace("\0", ""), os.F_OK):
        return LocalBlob(address, address)
    path, start, size = span
    offset, length = first
    length = max(0, size - offset) if length is None else max(0, min(length, size - offset))
    try:
        blob = _open_named(path, address, (start + offset, length), shared=True)
    except Missing:
        return _open_named(address, address, first, shared=False)
    try:
        blob.narrow(start, size)
    except MediaError:
        blob.close()
        forget_version(path)
        raise
    return blob


def _open_named(path: str, address: str, first: Span, *, shared: bool) -> Blob:
    for archive_path, name in split_archives(path):
        if name:
            try:
                archive = open_file(archive_path, address, shared=True)
            except Missing:
                continue  # Perhaps a folder that is named like an archive.
            try:
                return _open_member(archive, archive_path, name, first)
            except Changed:
                return _open_member(open_file(archive_path, address), archive_path, name, first)
    return open_file(path, address, first, shared=shared)


def _open_member(archive: Blob, path: str, name: str, first: Span) -> Blob:
    try:
        return open_member(archive, path, name, first)
    except BaseException:
        archive.close()
        raise
