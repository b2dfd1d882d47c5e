"""Reading many small files of one folder at once, which is faster than calling `read_bytes` on each.

Only the common case is handled here. Remote, large, compressed, unusual or damaged files fall back to `read_bytes`,
which also raises the errors.
"""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from avfeed._base import timing
from avfeed._base.errors import MediaError
from avfeed._ops import native
from avfeed._storage.address import is_remote, join, split_archives
from avfeed._storage.archive import members_of
from avfeed._storage.blob import Blob
from avfeed._storage.local import LocalBlob
from avfeed._storage.members import STORED, Member
from avfeed._storage.opening import read_bytes
from avfeed._storage.zip_table import LOCAL_HEADER, is_zip

_MAX_FILE_BYTES = 1 << 18
_FILES_PER_CALL = 16  # in one native call, which releases the GIL
_MAX_SLACK = 1 << 17  # bytes between two members' data that two headers can account for


def read_siblings(folder: str, names: Sequence[str]) -> list[bytes]:
    """The bytes of the named files, in a folder, an archive or a prefix."""
    found: list[bytes] = []
    if not is_remote(folder):
        path, inside = next(iter(split_archives(folder)), (folder, ""))
        with suppress(OSError, ValueError, MediaError):
            if is_zip(path) and not os.path.isdir(path):
                _read_from_zip(path, join(inside, ""), names, found)
            else:
                _read_from_folder(folder, names, found)
    return found + [read_bytes(join(folder, name)) for name in names[len(found) :]]


def _read_from_folder(folder: str, names: Sequence[str], found: list[bytes]) -> None:
    if native.lib is None:
        return
    with timing.stage("read"):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for first in range(0, len(names), _FILES_PER_CALL):
                group = names[first : first + _FILES_PER_CALL]
                sizes, start = np.empty(len(group), np.int64), 0
                block = native.lib.visit_files(descriptor, os.fsencode("\0".join(group) + "\0"), _MAX_FILE_BYTES, sizes)
                for size in sizes.tolist():
                    if size <= 0:
                        return
                    found.append(block[start : start + size])
                    start += size
        finally:
            os.close(descriptor)


def _read_from_zip(path: str, prefix: str, names: Sequence[str], found: list[bytes]) -> None:
    with LocalBlob(path, path) as archive:
        find, run = members_of(archive, path).find, list[Member]()
        for name in names:
            member = find(prefix + name)
            if (
                member is None
                or member.method != STORED
                or not LOCAL_HEADER.size <= member.end - member.start <= member.size + _MAX_SLACK
            ):
                break
            if run and member.start != run[-1].end:
                _read_run(archive, run, found)
                run = []
            run.append(member)
        if run:
            _read_run(archive, run, found)


def _read_run(archive: Blob, run: list[Member], found: list[bytes]) -> None:
    """Read adjacent members with one read. A matching CRC shows that the local header was valid too."""
    base = run[0].start
    block = archive.read(base, run[-1].end - base)
    for member in run:
        start = member.start - base
        _, name_length, extra_length = LOCAL_HEADER.unpack_from(block, start)
        start += LOCAL_HEADER.size + name_length + extra_length
        data = block[start : start + member.size]
        if zlib.crc32(data) != member.crc:
            raise MediaError(archive.address, "damaged zip")
        found.append(data)
