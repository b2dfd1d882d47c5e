"""Members of zip and tar files, and cells of Parquet files, read in place."""

import zlib

import pyarrow as pa

from avfeed._base.errors import MediaError
from avfeed._base.lru import LRU
from avfeed._storage.address import absolute, is_parquet, split_archives
from avfeed._storage.blob import Blob
from avfeed._storage.cache import cached_table
from avfeed._storage.failures import Missing
from avfeed._storage.members import (
    CONTINUED,
    DEFLATED,
    ENCRYPTED,
    LINK,
    SPARSE,
    SPILLED,
    STORED,
    Member,
    Members,
    plain_name,
)
from avfeed._storage.parquet_table import read_parquet_table
from avfeed._storage.spill import SpilledCell
from avfeed._storage.tar_table import read_tar_table
from avfeed._storage.zip_table import LOCAL_HEADER, is_zip, read_zip_table

MAX_INFLATED = 2 << 30
"""The largest deflated member, in bytes. It is held in memory whole."""
MAX_RATIO, RATIO_FROM = 200, 64 << 20
"""The highest compression ratio allowed for a member larger than `RATIO_FROM` bytes."""

_HEAD = 64 << 10
_REFUSALS = {
    ENCRYPTED: "this zip member is encrypted: unpack the zip with its password",
    LINK: "this member is a hard or symbolic link that leads to no file in the archive",
    CONTINUED: "this tar member began in another volume: unpack all volumes together with `tar -M`",
    SPARSE: "this tar member is stored as a sparse file: unpack the tar, or make it again without --sparse",
}
_tables = LRU(1024)
_inflated = LRU(128 << 20, weigh=len)


def members_of(archive: Blob, path: str) -> Members:
    """The member table of the version of the archive that is open."""
    key = _key(archive, path)
    members = _tables.peek(key)
    if members is None:
        members = _tables.get(key, lambda: _load(archive, path, key))
    if isinstance(members, str):
        raise MediaError(path, members)
    assert isinstance(members, Members)
    return members


def _key(archive: Blob, path: str) -> str:
    return f"{path if path[0] == '/' else absolute(path)}\n{archive.stamp}"


def _load(archive: Blob, path: str, key: str) -> Members | str:
    def parse() -> pa.Table:
        if is_parquet(path):
            return read_parquet_table(archive, key)
        return read_zip_table(archive) if is_zip(path) else read_tar_table(archive)

    try:
        return Members(cached_table("members-2", key, parse))
    except MediaError as error:
        return error.cause  # Cache the error, or each member would parse the archive again.


def open_inner(archive: Blob, path: str, name: str) -> tuple[Blob, str, str] | None:
    """If `name` is or lies in an archive inside this one: its blob, which owns `archive`, its path, and the rest."""
    for inner, rest in split_archives(name):
        member = members_of(archive, path).find(inner)
        if member is None:
            continue
        if member.method == DEFLATED:
            raise MediaError(archive.address, f"{inner} is compressed, so what it holds cannot be read: unpack the zip")
        return open_member(archive, path, inner, (0, 0)), f"{path}/{inner}", rest
    return None


def open_member(archive: Blob, path: str, name: str, first: tuple[int, int | None]) -> Blob:
    """The blob of a member, which takes ownership of `archive`. `first` is the range that will be read first."""
    members = members_of(archive, path)
    member = members.find(name) or members.find(plain_name(name))
    if member is None:
        if inner := open_inner(archive, path, name):
            return open_member(*inner, first)
        cause = "the Parquet file holds no media for it" if is_parquet(path) else "the archive has no such file"
        raise Missing(archive.address, cause)
    if member.method == SPILLED:
        return SpilledCell(archive, _key(archive, path), member)
    if member.method not in (STORED, DEFLATED):
        other = f"zip compression method {member.method} cannot be read: unpack the zip, or remake it with `zip -0`"
        raise MediaError(archive.address, _REFUSALS.get(member.method, other))
    if not is_zip(path):
        archive.narrow(member.start, member.size)
        return archive
    if member.method == DEFLATED and member.size > min(MAX_INFLATED, max(RATIO_FROM, MAX_RATIO * member.packed)):
        raise MediaError(
            archive.address,
            f"this member would expand from {member.packed:,} to {member.size:,} bytes, past the limit of "
            f"{MAX_INFLATED >> 30} GiB or {MAX_RATIO} times: unpack the zip, or remake it with `zip -0`",
        )
    room = member.end - member.start
    if room < LOCAL_HEADER.size + member.packed or (member.method == STORED and member.packed != member.size):
        raise MediaError(archive.address, "damaged zip: this member does not fit its place")
    archive.narrow(member.start, room)
    if archive.remote:  # The header and the first read in one request.
        offset, length = first
        near = offset + length if length is not None and member.method == STORED else room
        archive.prefetch(0, room - member.packed + (near if offset <= _HEAD else 0))
    signature, name_length, extra_length = LOCAL_HEADER.unpack(archive.read(0, LOCAL_HEADER.size))
    data_start = LOCAL_HEADER.size + name_length + extra_length
    if signature != b"PK\x03\x04" or data_start + member.packed > room:
        raise MediaError(archive.address, "damaged zip: this member's header is wrong")
    archive.narrow(data_start, member.packed)
    return (StoredMember if member.method == STORED else DeflatedMember)(archive, member)


class _ZipMember(Blob):
    def __init__(self, packed: Blob, member: Member) -> None:
        self.address, self.remote, self.size = packed.address, packed.remote, member.size
        self.path = packed.path
        self._packed = packed
        self._member = member

    @property
    def stamp(self) -> str:
        return self._packed.stamp

    def close(self) -> None:
        self._packed.close()

    def _verify(self, data: bytes | bytearray | memoryview) -> None:
        if zlib.crc32(data) != self._member.crc:
            raise MediaError(self.address, "damaged zip: this member's checksum is wrong")


class StoredMember(_ZipMember):
    """An uncompressed member. A read of the whole member is validated against its CRC."""

    @property
    def local(self) -> tuple[int, int] | None:
        local = self._packed.local
        return local and (local[0], local[1] + self._start)

    def prefetch(self, offset: int = 0, length: int | None = None) -> None:
        self._packed.prefetch(self._start + offset, self.size - offset if length is None else length)

    def _read(self, offset: int, length: int) -> bytes:
        data = self._packed._read(self._start + offset, length)
        if length == self._member.size:
            self._verify(data)
        return data

    def _read_into(self, offset: int, view: memoryview) -> None:
        self._packed._read_into(self._start + offset, view)
        if len(view) == self._member.size:
            self._verify(view)


class DeflatedMember(_ZipMember):
    """A compressed member. Reading its header inflates only that; any other read inflates all of it."""

    _data: bytes | None = None

    def prefetch(self, offset: int = 0, length: int | None = None) -> None:
        self._packed.prefetch()

    def close(self) -> None:
        self._data = None
        super().close()

    def _read(self, offset: int, length: int) -> bytes:
        offset += self._start
        data = self._data
        if data is None:
            if self._member.size <= 4 * _HEAD:
                data = self._inflate()
            elif offset + length <= _HEAD and len(head := self._inflate_head(offset + length)) == offset + length:
                return head[offset:]
            else:
                data = _inflated.get((self.address, self.stamp, self._member), self._inflate)
            self._data = data
        return data[offset : offset + length]

    def _inflate_head(self, length: int) -> bytes:
        return self._decompress(self._packed.read(0, min(length + 1024, self._packed.size)), length)

    def _inflate(self) -> bytes:
        data = self._decompress(self._packed.read(), self._member.size + 1)
        if len(data) != self._member.size:
            raise MediaError(self.address, f"damaged zip: this member does not have its {self._member.size:,} bytes")
        self._verify(data)
        return data

    def _decompress(self, packed: bytes, limit: int) -> bytes:
        try:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, limit)
        except zlib.error as error:
            raise MediaError(self.address, f"damaged zip: {error}") from None
