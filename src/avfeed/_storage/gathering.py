"""Fetching many small items of a remote shard or archive in one request, and handing them to their readers."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

from avfeed._base.errors import MediaError, StorageError
from avfeed._base.lru import LRU
from avfeed._storage.address import is_remote, split_archives, split_range
from avfeed._storage.archive import members_of, open_member
from avfeed._storage.blob import Blob
from avfeed._storage.members import DEFLATED, STORED, Members
from avfeed._storage.remote import REQUESTS_IN_FLIGHT, RemoteBlob
from avfeed._storage.zip_table import is_zip

_MAX_ITEM = 4 << 20  # A larger item is worth its own request, and its reader may want only a part.
_MAX_GAP = 128 << 10  # bytes between two items that are fetched, unused, to save a request
_MAX_REQUEST = 32 << 20

Gathered = Mapping[str, tuple[bytes, str]]
"""By address: an item's bytes, and the stamp of the object that they came from."""


class Extent(NamedTuple):
    """Where an item lies in a remote object."""

    url: str
    start: int
    stop: int
    size: int  # of the item once it is read
    address: str
    stamp: str = ""  # of the archive whose member table gave the place
    zipped: str = ""  # the name of a zip's member, whose extent includes its header


def lies_in_object(address: str) -> bool:
    """Whether an address has the form of a remote object's range or member."""
    return is_remote(address) and bool(split_range(address) or _member_name(address))


class Locator:
    """Finds extents. It remembers the member tables of the archives that it met last."""

    def __init__(self) -> None:
        self._archives = LRU(1024)

    def extents(self, addresses: Sequence[str]) -> list[Extent | None]:
        """None for an item that is left to its reader: a whole object, a large item, or one that cannot be found."""
        spans = list(map(split_range, addresses))
        names = [None if span else _member_name(address) for address, span in zip(addresses, spans, strict=True)]
        archives = {name[0]: self._archives.peek(name[0]) for name in names if name}
        if unknown := [url for url, known in archives.items() if known is None]:
            with ThreadPoolExecutor(min(len(unknown), REQUESTS_IN_FLIGHT)) as pool:
                archives.update(zip(unknown, pool.map(self._open, unknown), strict=True))
        found: list[Extent | None] = []
        for address, span, name in zip(addresses, spans, names, strict=True):
            extent = None
            if span:
                extent = Extent(span[0], span[1], span[1] + span[2], span[2], address)
            elif name and (archive := archives[name[0]]):
                extent = _member_extent(address, *name, *archive)
            found.append(extent if extent and 0 < extent.size <= _MAX_ITEM else None)
        return found

    def _open(self, url: str) -> tuple[Members, str] | None:
        with suppress(MediaError, StorageError):  # The items' readers will meet it, and report it.
            blob = RemoteBlob(url, url, (0, 0), shared=True)
            self._archives.put(url, archive := (members_of(blob, url), blob.stamp))
            return archive
        return None

    def read(self, extents: Sequence[Extent]) -> Gathered:
        """Fetch one of the `request_runs`. Items that fail are missing from the result, but an outage is raised."""
        url, start = extents[0].url, extents[0].start
        found = {}
        with suppress(MediaError):
            blob = RemoteBlob(url, url, (0, 0), shared=True)
            if extents[0].stamp not in ("", blob.stamp):
                self._archives.forget(url)
                return {}
            whole = [extent for extent in extents if extent.stop <= blob.size]
            data = blob.read_once(start, max((extent.stop for extent in whole), default=start) - start)
            for extent in whole:
                if not extent.zipped:
                    found[extent.address] = bytes(data[extent.start - start : extent.stop - start]), blob.stamp
                    continue
                with suppress(MediaError):
                    archive = HeldBlob(extent.address, data, blob.stamp, start)
                    found[extent.address] = open_member(archive, url, extent.zipped, (0, 0)).read(), blob.stamp
        return found


def request_runs(extents: Sequence[Extent]) -> Iterator[slice]:
    """Cut sorted extents into the runs that one request each should fetch."""
    first = reached = 0
    for at, extent in enumerate(extents):
        head = extents[first]
        is_near = extent.start - reached <= _MAX_GAP and extent.stop - head.start <= _MAX_REQUEST
        if at and not (is_near and (extent.url, extent.stamp) == (head.url, head.stamp)):
            yield slice(first, at)
            first, reached = at, 0
        reached = max(reached, extent.stop)
    if extents:
        yield slice(first, len(extents))


def is_current(url: str, stamp: str) -> bool:
    """Whether an object had this stamp in the latest reply."""
    with suppress(MediaError):
        return RemoteBlob(url, url, (0, 0), shared=True).stamp == stamp
    return False


def _member_name(address: str) -> tuple[str, str] | None:
    return next(((url, name) for url, name in split_archives(address) if name), None)


def _member_extent(address: str, url: str, name: str, members: Members, stamp: str) -> Extent | None:
    member = members.find(name)
    if member is None or member.method not in (STORED, DEFLATED):
        return None
    if is_zip(url):
        return Extent(url, member.start, member.end, max(member.size, member.end - member.start), address, stamp, name)
    return Extent(url, member.start, member.start + member.size, member.size, address, stamp)


class HeldBlob(Blob):
    """Remote bytes that are in memory: those from `first` on."""

    remote = True

    def __init__(self, address: str, data: bytes | memoryview, stamp: str, first: int = 0) -> None:
        self.address, self.size, self._start = address, first + len(data), -first
        self._data, self._stamp = data, stamp

    @property
    def stamp(self) -> str:
        return self._stamp

    def _read(self, offset: int, length: int) -> bytes:
        return bytes(self._data[self._start + offset : self._start + offset + length])


class _Supply(threading.local):
    wait: Callable[[], Gathered] = dict


_supply = _Supply()


def gathered() -> Gathered:
    """The items that were fetched for the batch that this thread is making, once they are here."""
    return _supply.wait()


def only_from(stamp: object) -> AbstractContextManager[None]:
    """Within this, the thread's readers find only the items that came from an object with this stamp."""
    return supplying({address: held for address, held in gathered().items() if held[1] == stamp}.copy)


@contextmanager
def supplying(wait: Callable[[], Gathered]) -> Iterator[None]:
    """Within this, the thread's readers find the items that `wait` gives."""
    before, _supply.wait = _supply.wait, wait
    try:
        yield
    finally:
        _supply.wait = before
