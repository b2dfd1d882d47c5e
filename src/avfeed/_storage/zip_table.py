"""The central directory of a zip, read with array operations.

A zip ends in an *end record* (and, past 65,535 members or 4 GiB, a zip64 one before it) that locates the *central
directory*: one record of 46 bytes per member, followed by its name, extra fields and comment. A record points to the
member's *local header*, 30 bytes and a name and extra fields of its own, which the data follows.
"""

import struct
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._storage.blob import Blob
from avfeed._storage.links import Link, link_sources
from avfeed._storage.members import DEFLATED, ENCRYPTED, LINK, STORED, member_table

_RECORD = np.dtype(
    {
        "names": ["system", "flags", "method", "crc", "packed", "size", "name", "extra", "comment", "mode", "start"],
        "formats": ["u1", "<u2", "<u2", "<u4", "<u4", "<u4", "<u2", "<u2", "<u2", "<u2", "<u4"],
        "offsets": [5, 8, 10, 16, 20, 24, 28, 30, 32, 40, 42],
        "itemsize": 46,
    }
)
_CHUNK = 4 << 20  # Larger than any one record can be.
_IN_ZIP64 = 0xFFFFFFFF
_LONGEST_LINK = 4096

LOCAL_HEADER = struct.Struct("<4s22xHH")
"""Its signature, and the lengths of the name and of the extra fields that follow it."""

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.int64]


def is_zip(path: str) -> bool:
    """Whether the path ends in .zip."""
    return path[-4:].lower() == ".zip"


def read_zip_table(blob: Blob) -> pa.Table:
    """The members of a zip. `start` is a member's local header, and `end` is the next header or the directory."""
    first, last, shift, count = _find_directory(blob)
    names, parts, position = [], [], first
    while position < last:
        data = np.frombuffer(blob.read(position, min(_CHUNK, last - position)), np.uint8)
        at, records, used = _find_records(data)
        if not used:
            raise _damaged(blob, f"no directory record at byte {position}")
        names.append(_slices(data, at + 46, records["name"]))
        parts.append(_columns(blob, data, at, records))
        position += used
    found = sum(map(len, names))
    if (found - count) % 65536:  # Some writers let the count wrap instead of using zip64.
        raise _damaged(blob, f"its directory has {found} of {count} members")
    if not parts:
        return member_table(pa.array([], pa.large_binary()), {}, "cp437")
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    parts.clear()
    columns["start"] = start = columns["start"] + shift
    # Members must not overlap: that is how a small zip expands without bound.
    order = np.argsort(start, kind="stable")
    columns["end"] = np.full(found, first)
    columns["end"][order[:-1]] = np.minimum(start[order[1:]], first)
    raw_names = pa.concat_arrays(names)
    _follow_links(blob, raw_names, columns, np.flatnonzero(columns.pop("is_link")).tolist())
    return member_table(raw_names, columns, "cp437")


def _follow_links(blob: Blob, names: pa.Array, columns: dict[str, NDArray[Any]], rows: list[int]) -> None:
    """Give each symbolic link among `rows` the data of the member that it leads to."""
    if not rows:
        return
    links = {row: Link(_link_target(blob, {key: int(column[row]) for key, column in columns.items()})) for row in rows}
    columns["method"][rows] = LINK
    sources = link_sources(names.to_pylist(), links)
    for column in columns.values():
        column[list(sources)] = column[list(sources.values())]


def _link_target(blob: Blob, link: dict[str, int]) -> bytes:
    """The name that a symbolic link holds as its data; empty if that cannot be read."""
    header_end = link["start"] + LOCAL_HEADER.size
    if link["method"] not in (STORED, DEFLATED) or link["packed"] > _LONGEST_LINK or header_end > link["end"]:
        return b""
    _, name_length, extra_length = LOCAL_HEADER.unpack(blob.read(link["start"], LOCAL_HEADER.size))
    start = header_end + name_length + extra_length
    if start + link["packed"] > link["end"]:
        return b""
    target = blob.read(start, link["packed"])
    if link["method"] == DEFLATED:
        try:
            target = zlib.decompressobj(-zlib.MAX_WBITS).decompress(target, _LONGEST_LINK)
        except zlib.error:
            return b""
    return target if zlib.crc32(target) == link["crc"] else b""


def _find_directory(blob: Blob) -> tuple[int, int, int, int]:
    """The directory's first and last byte, the length of whatever precedes the zip, and the number of members."""
    base = max(0, blob.size - (65535 + 22 + 76))
    tail = blob.read(base)
    at = tail.rfind(b"PK\x05\x06", 0, max(0, len(tail) - 18))
    while at >= 0:  # A comment may hold the signature too.
        disk, count, size, offset = struct.unpack_from("<4xH4xHII", tail, at)
        end = base + at
        if at >= 76 and tail[at - 20 : at - 16] == b"PK\x06\x07" and tail[at - 76 : at - 72] == b"PK\x06\x06":
            disk, count, size, offset = struct.unpack_from("<16xI12xQQQ", tail, at - 76)
            end -= 76
        first = end - size
        if first >= 0 and (blob.read(first, 4) == b"PK\x01\x02" if size else count == end == 0):
            if disk:
                raise MediaError(blob.address, "this is one part of a split zip: join the parts with `zip -s 0`")
            if offset > first:
                raise _damaged(blob, f"{offset - first} bytes are missing before its directory")
            return first, end, first - offset, count
        at = tail.rfind(b"PK\x05\x06", 0, at)
    if blob.size >= 4 and blob.read(0, 4) == b"PK\x03\x04":
        raise _damaged(blob, "it has no directory at its end, so it may be cut short")
    raise MediaError(blob.address, "not a zip file")


def _find_records(data: Bytes) -> tuple[Numbers, NDArray[Any], int]:
    """The offsets and fields of the complete, consecutive records from byte 0, and their total size."""
    at = np.flatnonzero(data[: max(0, len(data) - 45)] == ord("P"))
    at = at[_gather(data, at, "<u4") == 0x02014B50] if len(at) else at
    if not len(at) or at[0]:
        return at, np.empty(0, _RECORD), 0
    records = _gather(data, at, "V46").view(_RECORD)
    after = at + 46 + records["name"] + records["extra"] + records["comment"]
    # A name or a checksum may look like a signature. Loop only over the places where a record skips one.
    real = np.zeros(len(at), bool)
    breaks = np.flatnonzero(after != np.append(at[1:], -1))
    index = 0
    while True:
        stop = int(breaks[np.searchsorted(breaks, index)])
        real[index : stop + 1] = True
        index = int(np.searchsorted(at, after[stop]))
        if index == len(at) or at[index] != after[stop]:
            break
    real &= after <= len(data)
    return at[real], records.view("V46")[real].view(_RECORD), int(after[real].max(initial=0))


def _columns(blob: Blob, data: Bytes, at: Numbers, records: NDArray[Any]) -> dict[str, NDArray[Any]]:
    columns: dict[str, NDArray[Any]] = {key: records[key].astype(np.int64) for key in ("size", "packed", "start")}
    rows = np.flatnonzero(np.logical_or.reduce([column == _IN_ZIP64 for column in columns.values()]))
    field = at[rows] + 46 + records["name"][rows]
    stop = field + records["extra"][rows]
    while len(rows):  # Step through the extra fields of all these rows at once, until each has met its zip64 field.
        if np.any(field + 4 > stop):
            raise _damaged(blob, "a zip64 field is missing")
        hit = _gather(data, field, "<u2") == 1
        after = field + 4 + _gather(data, field + 2, "<u2")
        cursor = field + 4
        for column in columns.values():
            wide = hit & (column[rows] == _IN_ZIP64)
            if np.any(cursor[wide] + 8 > np.minimum(after, stop)[wide]):
                raise _damaged(blob, "a zip64 field is too short")
            column[rows[wide]] = np.minimum(_gather(data, cursor[wide], "<u8"), 1 << 61)
            cursor += 8 * wide
        rows, field, stop = rows[~hit], after[~hit], stop[~hit]
    method = records["method"].astype(np.int32)
    method[records["flags"] & 1 == 1] = ENCRYPTED
    is_link = (records["system"] == 3) & (records["mode"] & 0o170000 == 0o120000) & (method != ENCRYPTED)
    return columns | {"method": method, "crc": records["crc"].copy(), "is_link": is_link}


def _gather(data: Bytes, at: Numbers, dtype: str) -> NDArray[Any]:
    """Read one unaligned value of `dtype` at each of these byte offsets."""
    values: NDArray[Any] = np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))[at]
    return values


def _slices(data: Bytes, starts: Numbers, lengths: NDArray[Any]) -> pa.Array:
    edges = np.stack([starts, starts + lengths], axis=1).ravel()
    both = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(data)])
    return both.take(np.arange(0, len(edges), 2))


def _damaged(blob: Blob, cause: str) -> MediaError:
    return MediaError(blob.address, f"damaged zip: {cause}")
