"""Small cache entries, as records in shared segment files. Even a large corpus needs only a few such files.

A record is a header and a payload. The header holds a magic, the key's digest, and the payload's length and CRC-32.
A record is used only if those match, so a race, a torn write or a stale view of NFS is only a miss. Segments are only
appended to, never mapped, and evicted whole.

A segment's number is a serial number and one of 64 lanes. A machine appends to the newest segment of the lane that its
name gives, so a new process adds no file. `O_APPEND` and `flock` keep writers apart where the file system has either.
"""

import errno
import os
import socket
import struct
import zlib

from avfeed._storage import cache_limit, segment_index
from avfeed._storage.cache_files import INDEX, SEGMENT, Kind, cache_root, create, digest_of, names_in, warn_unwritable
from avfeed._storage.cache_lock import release, try_lock
from avfeed._storage.segment_index import Place

_MAGIC = b"avfeed\x00\x02"
_HEADER = struct.Struct("<8s16sII")
_LANES = 64
_LANES_TRIED = 4
_MAX_SEGMENT = 1 << 29
_MAX_PAYLOAD = (1 << 31) - (1 << 16)  # Linux writes no more at once.
_SEGMENTS_IN_LIMIT = 16

_newest: dict[tuple[str, int], int] = {}  # a segment's number, by folder and lane


class Record:
    """The record of a key, which may or may not be stored.

    `root` takes the place of the cache folder. It is the caller's own, so it has no limit and nothing is evicted there.
    """

    def __init__(self, kind: Kind, key: str, root: str | None = None) -> None:
        self._kind, self._root = kind, root or cache_root()
        self._is_limited = root is None or root == cache_root()
        self.folder, self.digest = f"{self._root}/{kind}", digest_of(key)
        self._index = f"{self.folder}/{INDEX}"

    def load(self) -> memoryview | None:
        """The payload, or None if it is absent or damaged."""
        place = segment_index.look_up(self._index, self.digest)
        data = None if place is None else self._read(place, 0, place.length)
        if data is None:
            return None
        payload = memoryview(data)[_HEADER.size :]
        return payload if data[: _HEADER.size] == self._header(payload) else None

    def find(self) -> tuple[Place, int] | None:
        """The record's place and the length of its payload, which is not validated."""
        place = segment_index.look_up(self._index, self.digest)
        header = None if place is None else self._read(place, 0, _HEADER.size)
        if place is None or header is None:
            return None
        length = place.length - _HEADER.size
        return (place, length) if _HEADER.unpack(header)[:3] == (_MAGIC, self.digest, length) else None

    def read(self, place: Place, offset: int, length: int) -> bytes | None:
        """Part of a payload that has checksums of its own, which the caller must validate."""
        return self._read(place, _HEADER.size + offset, length)

    def is_wanted(self) -> bool:
        """Whether to store this record. A cache that is far too small for its job admits only a few."""
        return not self._is_limited or cache_limit.admits(self._kind)

    def store(self, payload: bytes | memoryview) -> Place | None:
        """Store a payload in place of any earlier one, if the limit and the folder allow."""
        if len(payload) > _MAX_PAYLOAD or (self._is_limited and not cache_limit.fits(self._kind, len(payload))):
            return None
        try:
            os.close(create(self._index, 0))  # If that is another user's, the record could never be found.
            place = self._append(self._header(payload) + payload)
            growth = segment_index.insert(self._index, self.digest, place, self._segments)
        except OSError as error:
            if error.errno != errno.ESTALE:  # Another machine has evicted the file.
                warn_unwritable(self._root, error)
            return None
        if self._is_limited:
            cache_limit.charge(self._kind, place.length + growth, self._path(place.segment))
        return place

    def _header(self, payload: bytes | memoryview) -> bytes:
        return _HEADER.pack(_MAGIC, self.digest, len(payload), zlib.crc32(payload))

    def _path(self, segment: int) -> str:
        return f"{self.folder}/{segment:08x}.segment"

    def _segments(self) -> set[int]:
        return {int(match[1], 16) for match in map(SEGMENT.fullmatch, names_in(self.folder)) if match}

    def _read(self, place: Place, offset: int, length: int) -> bytes | None:
        try:
            fd = os.open(self._path(place.segment), os.O_RDONLY | os.O_NONBLOCK)
            try:
                # A damaged hint must not cost gigabytes of memory.
                if length > 1 << 21 and place.offset + offset + length > os.fstat(fd).st_size:
                    return None
                data = os.pread(fd, length, place.offset + offset)
            finally:
                os.close(fd)
        except OSError as error:
            if self._is_limited and error.errno in (errno.ENOENT, errno.ESTALE):
                cache_limit.note_loss(self._kind)
            return None
        return data if len(data) == length else None

    def _append(self, record: bytes) -> Place:
        """Append without waiting: skip a lane that is locked, and write to the last one tried regardless."""
        home = zlib.crc32(socket.gethostname().encode())
        for attempt in range(_LANES_TRIED):
            segment, fd = self._open_lane((home + attempt) % _LANES)
            if try_lock(fd) or attempt == _LANES_TRIED - 1:
                break
            os.close(fd)
        try:
            if os.write(fd, record) < len(record):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return Place(segment, os.lseek(fd, 0, os.SEEK_CUR) - len(record), len(record))
        finally:
            release(fd)

    def _open_lane(self, lane: int) -> tuple[int, int]:
        """The number of a segment with room in this lane, and a descriptor that appends to it."""
        full = _MAX_SEGMENT
        if self._is_limited:
            full = min(full, cache_limit.limit_for(self._kind) // _SEGMENTS_IN_LIMIT)
        segment = _newest.get((self.folder, lane))
        if segment is None or not self._has_room(segment, full):
            segments = self._segments()
            segment = max((number for number in segments if number % _LANES == lane), default=None)
            if segment is None or not self._has_room(segment, full):
                serial = max(segments, default=0) // _LANES + 1
                segment = (serial * _LANES + lane) % (1 << 32)
            _newest[self.folder, lane] = segment
        return segment, create(self._path(segment), os.O_APPEND)

    def _has_room(self, segment: int, full: int) -> bool:
        """Whether a segment exists and can be added to. It may be another user's."""
        path = self._path(segment)
        try:
            return os.stat(path).st_size < full and os.access(path, os.W_OK)
        except OSError:
            return False
