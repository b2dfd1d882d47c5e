"""Many small files of one folder at once, for less than `read_bytes` takes over each.

Only the usual case is read here. Whatever is remote, compressed, odd or damaged goes to `read_bytes`, which also
gives the errors.
"""

import os
import stat
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress

from avfeed._errors import MediaError
from avfeed._storage import timing
from avfeed._storage.address import is_remote, join, split_archives
from avfeed._storage.archive import members_of
from avfeed._storage.blob import Blob
from avfeed._storage.local import LocalBlob
from avfeed._storage.members import STORED, Member
from avfeed._storage.opening import read_bytes

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the sizes of the member's name and extra field
_MAX_SLACK = 1 << 17  # bytes between two members' data that two headers can account for


def read_siblings(folder: str, names: Sequence[str]) -> list[bytes]:
    """The bytes of the named files, in a folder, an archive or a prefix."""
    found: list[bytes] = []
    if not is_remote(folder):
        path, inside = next(iter(split_archives(folder)), (folder, ""))
        with suppress(OSError, ValueError, MediaError):
            if path[-4:].lower() == ".zip" and not os.path.isdir(path):
                _read_from_zip(path, join(inside, ""), names, found)
            else:
                _read_from_folder(folder, names, found)
    return found + [read_bytes(join(folder, name)) for name in names[len(found) :]]


def _read_from_folder(folder: str, names: Sequence[str], found: list[bytes]) -> None:
    prefix = join(folder, "")
    with timing.stage("read"):
        for name in names:
            descriptor = os.open(prefix + name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                status = os.fstat(descriptor)
                if (
                    not stat.S_ISREG(status.st_mode)
                    or len(data := os.read(descriptor, status.st_size)) < status.st_size
                ):
                    return
            finally:
                os.close(descriptor)
            found.append(data)


def _read_from_zip(path: str, prefix: str, names: Sequence[str], found: list[bytes]) -> None:
    with LocalBlob(path, path) as archive:
        find, run = members_of(archive, path).find, list[Member]()
        for name in names:
            member = find(prefix + name)
            if (
                member is None
                or member.method != STORED
                or not 30 <= member.end - member.start <= member.size + _MAX_SLACK
            ):
                break
            if run and member.start != run[-1].end:
                _read_run(archive, run, found)
                run = []
            run.append(member)
        if run:
            _read_run(archive, run, found)


def _read_run(archive: Blob, run: list[Member], found: list[bytes]) -> None:
    """Read members that lie side by side. A right checksum vouches for the header too."""
    base = run[0].start
    block = archive.read(base, run[-1].end - base)
    for member in run:
        start = member.start - base
        start += _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(block, start))
        data = block[start : start + member.size]
        if zlib.crc32(data) != member.crc:
            raise MediaError(archive.address, "damaged zip")
        found.append(data)
