"""A hash table in a file, from a key's digest to where its record may lie. Anyone writes to it, with no lock.

A slot is only a hint, since a record names its own key. The file is a series of levels, each with four times the
buckets of the one before, so it grows without moving anything. A key has one bucket of 64 slots in each level. A slot
is four little-endian u32: a tag from the digest, a segment's number, an offset and a length. Zeros are a free slot.
"""

import os
import struct
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from avfeed._storage.cache_files import create

_SLOT = struct.Struct("<4I")
_SLOTS = 64
_BUCKET_SIZE = _SLOTS * _SLOT.size
_TAGS = struct.Struct("<" + "I12x" * _SLOTS)
_FIRST_BUCKETS, _GROWTH = 8, 4

_lock = threading.Lock()  # Threads switch at each system call, so they would often choose the same free slot.


class Place(NamedTuple):
    """Where a record lies."""

    segment: int
    offset: int
    length: int


def look_up(path: str, digest: bytes) -> Place | None:
    """The place that was last noted for a digest."""
    tag = _tag(digest)
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            *existing, _ = _bucket_offsets(digest, os.fstat(fd).st_size)
            for offset in reversed(existing):  # Most keys are in the last levels.
                bucket = _read_bucket(fd, offset)
                tags = _TAGS.unpack(bucket)
                if tag in tags:
                    return Place(*_SLOT.unpack_from(bucket, tags.index(tag) * _SLOT.size)[1:])
        finally:
            os.close(fd)
    except OSError:
        pass
    return None


def insert(path: str, digest: bytes, place: Place, live_segments: Callable[[], set[int]]) -> int:
    """Note a digest's place, and return by how many bytes the file grew."""
    tag = _tag(digest)
    fd = create(path, 0)
    try:
        with _lock:
            size = os.fstat(fd).st_size
            *existing, beyond = _bucket_offsets(digest, size)
            buckets = {offset: _read_bucket(fd, offset) for offset in existing}
            offset = _slot_with(tag, reversed(buckets.items()), 0)
            if offset is None:
                offset = _slot_with(0, iter(buckets.items()), tag)
            if offset is None:
                offset = _slot_with(0, _without_evicted(fd, buckets, live_segments()), tag)
            if offset is None:
                offset = beyond + _first_choice(tag) * _SLOT.size
            os.pwrite(fd, _SLOT.pack(tag, *place), offset)
    finally:
        os.close(fd)
    return max(offset + _SLOT.size - size, 0)


def _tag(digest: bytes) -> int:
    return int.from_bytes(digest[:4], "little") or 1


def _first_choice(tag: int) -> int:
    return tag % _SLOTS


def _bucket_offsets(digest: bytes, file_size: int) -> list[int]:
    """The offset of the digest's bucket in each level of the file, and in the next one."""
    number = int.from_bytes(digest[4:12], "little")
    offsets, start, buckets = [], 0, _FIRST_BUCKETS
    while True:
        offsets.append(start + number % buckets * _BUCKET_SIZE)
        if start >= file_size:
            return offsets
        start, buckets = start + buckets * _BUCKET_SIZE, buckets * _GROWTH


def _read_bucket(fd: int, offset: int) -> bytes:
    return os.pread(fd, _BUCKET_SIZE, offset).ljust(_BUCKET_SIZE, b"\0")


def _slot_with(wanted: int, buckets: Iterator[tuple[int, bytes]], tag: int) -> int | None:
    """The offset of a slot with the wanted tag. Each `tag` starts elsewhere, so that processes seldom collide."""
    first = _first_choice(tag)
    for offset, bucket in buckets:
        tags = _TAGS.unpack(bucket)
        if wanted in tags:
            return offset + tags.index(wanted, first if wanted in tags[first:] else 0) * _SLOT.size
    return None


def _without_evicted(fd: int, buckets: dict[int, bytes], live: set[int]) -> Iterator[tuple[int, bytes]]:
    """Free the slots that point to no segment, bucket by bucket."""
    for offset, bucket in buckets.items():
        slots = (_SLOT.pack(*slot) if slot[1] in live else bytes(_SLOT.size) for slot in _SLOT.iter_unpack(bucket))
        if (cleaned := b"".join(slots)) != bucket:
            os.pwrite(fd, cleaned, offset)
            yield offset, cleaned


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
