"""Blobs in object stores, fetched by range in as few requests as possible."""

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from avfeed._base import timing
from avfeed._base.errors import warn
from avfeed._base.lru import LRU
from avfeed._base.wording import counted
from avfeed._storage import disk_range_cache
from avfeed._storage.address import split_url
from avfeed._storage.blob import Blob
from avfeed._storage.clients import Client, is_s3
from avfeed._storage.failures import Missing, Unavailable
from avfeed._storage.range_cache import memory
from avfeed._storage.stores import BadRange, OddKey, Unsupported, count, forget_stores, request

T = TypeVar("T")

_PART = 8 << 20  # Longer reads are split into concurrent parts, and each part is retried on its own.
REQUESTS_IN_FLIGHT = 32  # threads for work on remote files, which is mostly waiting
_PARTS_AT_ONCE = 8
_PAGE = 1000
_ODD_KEY = re.compile(r"^/|//|(^|/)\.\.?(/|$)|[\x00-\x1f\x7f]")
_READ_AHEAD = 64 << 10, 4 << 20
_TRUST = 2.0
"""For how many seconds an object's cached version is used without asking the store again."""
_TRUST_PREFETCHED = 300.0


class Version(NamedTuple):
    """An object's size, and a stamp made from its ETag or modification time."""

    size: int
    stamp: str


class Changed(Unavailable):
    """The object is no longer the version that was opened."""


_versions = LRU(1 << 16)  # URL -> (Version or the reason that there is none, expiry time)


def forget_remote() -> None:
    """Clear this process's clients and in-memory caches of remote objects, so that a measurement starts cold."""
    _versions.clear()
    forget_stores()
    memory.clear()


def forget_version(url: str) -> None:
    """Invalidate an object's cached version, so that the next open asks the store."""
    _versions.forget(url)


def trust_for_now(url: str) -> None:
    """Extend the expiry of a prefetched object's cached version, so that opening it needs no request."""
    if known := _versions.peek(url):
        _versions.put(url, (known[0], time.monotonic() + _TRUST_PREFETCHED))


class RemoteBlob(Blob):
    """One version of an object, or a range of it.

    `first` is the range that will be read first: if the version is not cached, the same request gets it. The cached
    version of a `shared` object, which holds many items, never expires; every reply is validated against it.
    """

    remote = True

    def __init__(self, url: str, address: str, first: tuple[int, int | None], *, shared: bool) -> None:
        self.address, self._url = address, url
        known = _versions.peek(url)
        if known is None or (time.monotonic() > known[1] and not (shared and isinstance(known[0], Version))):
            with timing.stage("read"), memory.fetching(url, -1, 0):
                latest = _versions.peek(url)
                known = latest if latest and latest is not known else (_fetch_version(url, *first),)
        if isinstance(known[0], str):
            raise Missing(address, known[0])
        self._version: Version = known[0]
        self._key = _cache_key(url, self._version)
        self.size = self._version.size
        self._sequential = -1, 0  # Where the last read ended, and how many bytes were read in sequence up to there.

    @property
    def stamp(self) -> str:
        return self._version.stamp

    def prefetch(self, offset: int = 0, length: int | None = None) -> None:
        stop = self.size if length is None else min(self.size, offset + length)
        stop = min(stop, offset + memory.limit // 4)  # More would only push out what other items need.
        self._pieces(self._start + max(offset, 0), self._start + stop, 0)

    def read_once(self, offset: int, length: int) -> memoryview:
        """`read` for a caller that keeps the bytes itself: one request, with no copy and no use of the memory cache."""
        if disk_range_cache.disk_limit() or not length:
            return memoryview(self.read(offset, length))
        self._check(offset, length)
        return self._checked(_request_range, self._start + offset, self._start + offset + length)

    def _read(self, offset: int, length: int) -> bytes:
        end, sequential = self._sequential
        sequential = sequential if offset == end else 0
        self._sequential = offset + length, sequential + length
        # Read ahead, or each of many small sequential reads would cost a round trip.
        ahead = 0
        if sequential:
            ahead = min(max(2 * sequential, _READ_AHEAD[0]), _READ_AHEAD[1], self.size - offset - length)
        return b"".join(self._pieces(self._start + offset, self._start + offset + length, ahead))

    def _pieces(self, start: int, stop: int, ahead: int) -> list[memoryview]:
        pieces = []
        while start < stop:
            with timing.stage("read"):
                piece = memory.at(self._key, start) or self._from_disk(start)
                if piece is None:
                    end = self._gap_end(start, stop + ahead)
                    with memory.fetching(self._url, start, end):
                        piece = memory.at(self._key, start) or memoryview(self._fetch(start, end))
            pieces.append(piece[: stop - start])
            start += len(piece)
        return pieces

    def _gap_end(self, start: int, stop: int) -> int:
        """The offset from which everything up to `stop` is cached. Cached ranges before it are fetched again."""
        end = position = memory.next_start(self._key, start, stop)
        while position < stop:
            if piece := memory.at(self._key, position):
                position += len(piece)
            else:
                end = position = memory.next_start(self._key, position, stop)
        return min(end, stop)

    def _from_disk(self, position: int) -> memoryview | None:
        found = disk_range_cache.load(self._key, position) if disk_range_cache.disk_limit() else None
        if found is None:
            return None
        start, data = found
        memory.add(self._key, start, data)
        return memoryview(data)[position - start :]

    def _fetch(self, start: int, stop: int) -> bytes:
        if stop - start > _PART:
            with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
                edges = range(start, stop, _PART)
                return b"".join(pool.map(lambda edge: self._fetch(edge, min(edge + _PART, stop)), edges))
        return self._checked(_get, start, stop)

    def _checked(self, get: Callable[[str, int, int], tuple[Version, T]], start: int, stop: int) -> T:
        try:
            version, data = get(self._url, start, stop)
            if version == self._version:
                return data
        except BadRange:
            forget_version(self._url)
        except Missing as error:
            forget_version(self._url)
            raise Missing(self.address, error.cause) from None
        raise Changed(self.address, "the object changed while it was being read")


def _fetch_version(url: str, offset: int, length: int | None) -> Version | str:
    if url.endswith("/") or not split_url(url)[1]:
        return "no such object"
    try:
        # With a disk cache the bytes may be here already, and only the version is needed to find them.
        if length != 0 and not disk_range_cache.disk_limit():
            try:
                return _get(url, offset, offset + min(length or _PART, _PART))[0]
            except BadRange:
                pass
        return _head(url)
    except Missing as error:
        _versions.put(url, (error.cause, time.monotonic() + _TRUST))
        return error.cause


def _head(url: str) -> Version:
    return _remember(url, request(url, lambda client, key: client.store.head(key), "read"))


def _get(url: str, start: int, stop: int) -> tuple[Version, bytes]:
    """Fetch a range, and cache it."""
    version, view = _request_range(url, start, stop)
    data = bytes(view)
    memory.add(_cache_key(url, version), start, data)
    if disk_range_cache.disk_limit():
        disk_range_cache.store(_cache_key(url, version), start, data)
    return version, data


def _request_range(url: str, start: int, stop: int) -> tuple[Version, memoryview]:
    def get(client: Client, key: str) -> tuple[Any, memoryview]:
        reply = client.store.get(key, options={"range": (start, stop)})
        meta, data = reply.meta, memoryview(reply.bytes())
        count(size=len(data))
        if len(data) != min(stop, meta["size"]) - start:
            raise OSError("IncompleteBody")
        return meta, data

    try:
        meta, data = request(url, get, "read")
    except Unsupported:
        if _head(url).size:
            raise
        raise BadRange(url, "cut short") from None  # Some servers answer a range of an empty file with 200.
    return _remember(url, meta), data


def _version(meta: Any) -> Version:
    tag = (meta["e_tag"] or "").strip('"') or int(meta["last_modified"].timestamp())
    return Version(meta["size"], f"{meta['size']}-{tag}")


def _remember(url: str, meta: Any) -> Version:
    version, until = _version(meta), time.monotonic() + _TRUST
    known = _versions.peek(url)
    _versions.put(url, (version, max(until, known[1]) if known and known[0] == version else until))
    return version


def _cache_key(url: str, version: Version) -> str:
    return f"{url}\n{version.stamp}"


def list_objects(url: str) -> Iterator[tuple[str, int, str]]:
    """`(relative name, size, stamp)` of each object below a prefix. A page that fails is asked for again."""
    url = url.rstrip("/")
    pages: Any = None
    last = None
    skip = 0

    def next_page(client: Client, key: str) -> Any:
        nonlocal pages, skip
        skip = len(key) + bool(key)
        stream = pages or client.store.list(key or None, offset=last, chunk_size=_PAGE)
        pages = None  # If this page fails, the retry starts a new listing after `last`.
        page: list[Any] = next(stream, [])
        pages = stream
        return page

    def objects() -> Iterator[Any]:
        nonlocal last
        try:
            while len(page := request(url, next_page, "list")) == _PAGE:
                yield from page
                last = page[-1]["path"]
        except OddKey:
            if not is_s3(url):
                raise
            yield from _list_past_odd_keys(url, {"start-after": last} if last else {})
        else:
            yield from page

    for meta in objects():
        name, version = meta["path"][skip:], _version(meta)
        if (known := _versions.peek(f"{url}/{name}")) and known[0] != version:
            forget_version(f"{url}/{name}")
        yield name, *version


def list_level(url: str) -> list[str]:
    """The names of the objects directly below a prefix."""
    url = url.rstrip("/")

    def level(client: Client, key: str) -> list[Any]:
        return [meta for meta in client.store.list_with_delimiter(key or None)["objects"] if meta["path"] != key]

    try:
        objects = request(url, level, "list")
    except OddKey:
        if not is_s3(url):
            raise
        objects = [meta for meta in _list_past_odd_keys(url, {"delimiter": "/"}) if meta["path"] != split_url(url)[1]]
    return [os.path.basename(meta["path"]) for meta in objects]


def _list_past_odd_keys(url: str, query: dict[str, str]) -> Iterator[Any]:
    """List an S3 prefix without obstore, which fails a whole page for one key that it could not read."""
    prefix = split_url(url)[1]
    query = {"prefix": f"{prefix}/" if prefix else "", **query}
    odd = []
    while True:
        page, token = request(url, lambda client, key: client.list_page(query), "list")
        for meta in page:
            if not _ODD_KEY.search(meta["path"]):
                yield meta | {"path": meta["path"].removesuffix("/")}
            elif not meta["path"].endswith("/"):
                odd.append(meta["path"])
        if not token:
            break
        query["continuation-token"] = token
    if odd:
        warn(
            f'{url}: skipped {counted(len(odd), "object")} with a control character, "//", "." or ".." in the name, '
            f"such as {odd[0]}"
        )


def has_objects(url: str) -> bool:
    """Whether any object lies below a prefix. A web server cannot say. Without the right to list, `Unlistable`."""
    if url.lower().startswith("http"):
        return False

    def first(client: Client, key: str) -> Any:
        return next(client.store.list(key or None, chunk_size=1), None)

    try:
        return bool(request(url.rstrip("/"), first, "list"))
    except OddKey:
        return True
