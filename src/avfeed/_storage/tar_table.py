"""The members of a tar file.

A tar is a run of 512-byte headers, each followed by its data padded to 512 bytes. A name or size that does not fit a
header comes in a member of its own just before: type L or K (GNU), or type x with `length key=value` lines (PAX).

`tarfile` is not used because it lists members several times more slowly.
"""

import zlib
from array import array
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from avfeed._base.errors import MediaError
from avfeed._storage.blob import Blob
from avfeed._storage.links import Link, link_sources
from avfeed._storage.members import CONTINUED, LINK, SPARSE, STORED, UNFINISHED, member_table

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
_MAX_EXTENSION = 1 << 20
_ZEROS = bytes(512)
# Devices, folders and pipes; GNU's listings, labels and renamings; Solaris's attributes. Any other type is a file.
_NOT_FILES = b"3456DVNAEI"
_METHODS = {b"1": LINK, b"2": LINK, b"S": SPARSE, b"M": CONTINUED}


def read_tar_table(blob: Blob) -> pa.Table:
    """The members of a tar. `start` is a member's data. Links to other members share their data."""
    names: list[bytes] = []
    starts, sizes, methods = array("q"), array("q"), array("q")
    links: dict[int, Link] = {}
    end = 0
    for name, kind, target, start, size in _members(blob):
        end = start + (size + 511) // 512 * 512
        if kind in _NOT_FILES:
            continue
        if kind in b"12":
            links[len(names)] = Link(target, hard=kind == b"1")
        names.append(name)
        starts.append(start)
        sizes.append(size)
        methods.append(_METHODS.get(kind, STORED))
    for row, source in link_sources(names, links).items():
        starts[row], sizes[row], methods[row] = starts[source], sizes[source], methods[source]
    columns = {"start": np.array(starts), "size": np.array(sizes), "method": np.array(methods, np.int32)}
    table = member_table(pa.array(names, pa.large_binary()), columns, "latin-1")
    return table if end < blob.size else table.replace_schema_metadata({UNFINISHED: b""})


def _members(blob: Blob) -> Iterator[tuple[bytes, bytes, bytes, int, int]]:
    """`(name, type, link target, start, size)` of each member."""
    if blob.size < 512:
        raise _not_a_header(blob, 0)
    reader = _Reader(blob)
    position = 0
    extended: dict[bytes, bytes] = {}
    while position < blob.size:
        header = reader.read(position, min(512, blob.size - position))
        if _ZEROS.startswith(header):  # The end marker; but tar files that were joined with `cat` go on after it.
            position += 512
            continue
        size = _number(header[124:136])
        if size < 0 or not _has_checksum(header):
            raise _not_a_header(blob, position)
        kind = header[156:157]
        if kind not in b"LKxXg" and b"size" in extended:
            size = _decimal(extended[b"size"])
        if size < 0 or (kind in b"LKxX" and size > _MAX_EXTENSION):
            raise _not_a_header(blob, position)
        if kind in b"123456":
            size = 0
        start = position + 512
        more = kind == b"S" and header[482] != 0
        while more and start + 512 <= blob.size:  # The map of a GNU sparse file goes on in further blocks.
            more = reader.read(start, 512)[504] != 0
            start += 512
        if start + size > blob.size:
            last = (extended.get(b"path") or _text(header[:100])).decode(errors="replace")
            raise MediaError(blob.address, f"cut short: the member {last!r} at byte {position} ends after the tar does")
        if kind in b"LK":
            extended[b"path" if kind == b"L" else b"linkpath"] = _text(reader.read(start, size))
        elif kind in b"xX":
            if (fields := _pax_fields(reader.read(start, size))) is None:
                raise _not_a_header(blob, position)
            extended |= fields
        elif kind != b"g":
            name = _text(header[:100])
            if header[345] and header[257:263] == b"ustar\0":
                name = _text(header[345:500]) + b"/" + name
            if b"GNU.sparse.major" in extended or b"GNU.sparse.size" in extended:
                kind = b"S"
            name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or name
            yield name, kind, extended.get(b"linkpath") or _text(header[157:257]), start, size
            extended = {}
        position = start + (size + 511) // 512 * 512
    if extended:
        raise MediaError(blob.address, "cut short: the tar file ends inside a member's header")


class _Reader:
    """Reads ahead while headers are close together; between large members, reads only the header."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        # A skip of this many bytes takes about as long as one more request.
        self._near = 1 << 20 if blob.remote else 16 << 10
        self._start = self._last = self._stride = 0
        self._data = b""

    def read(self, position: int, length: int) -> bytes:
        self._stride += (position - self._last - self._stride) // 4
        self._last = position
        if position + length > self._start + len(self._data):
            ahead = min(8 * self._near, position) if self._stride < self._near else 0
            self._start = position
            self._data = self._blob.read(position, min(length + ahead + 2048, self._blob.size - position))
        return self._data[position - self._start : position - self._start + length]


def _has_checksum(header: bytes) -> bool:
    if len(header) < 512:
        return False
    # The low half of Adler-32 is one more than the sum of the bytes, as long as that is small enough.
    total = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF) - 2
    total += 256 - sum(header[148:156])
    stated = _number(header[148:156])
    return stated == total or stated == total - 256 * sum(byte > 127 for byte in header)  # Old writers sum signed.


def _number(field: bytes) -> int:
    """An octal or base-256 field, or -1."""
    if field[:1] == b"\x80":
        return int.from_bytes(field[1:], "big")
    try:
        return int(_text(field).strip() or b"0", 8)
    except ValueError:
        return -1


def _decimal(text: bytes) -> int:
    return int(text) if text.isdigit() and len(text) < 20 else -1


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _pax_fields(data: bytes) -> dict[bytes, bytes] | None:
    fields = {}
    at = 0
    while at < len(data) and data[at]:
        digits = data[at : at + 20].partition(b" ")[0]
        end = at + _decimal(digits)
        if not at + len(digits) + 1 < end <= len(data):
            return None
        key, _, value = data[at + len(digits) + 1 : end - 1].partition(b"=")
        fields[key] = value
        at = end
    return fields


def _not_a_header(blob: Blob, position: int) -> MediaError:
    if position:
        return MediaError(blob.address, f"damaged or cut-short tar file: no valid header at byte {position}")
    if blob.read(0, min(6, blob.size)).startswith(_COMPRESSED):
        return MediaError(
            blob.address,
            "a compressed tar cannot be read in place: decompress it to a plain .tar "
            "(gunzip, bunzip2, unxz, unzstd) or unpack it",
        )
    return MediaError(blob.address, "not a tar file")
