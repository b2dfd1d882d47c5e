"""Remembers a few objects in each bucket that should be readable.

Without list permission, a store answers 403 for a missing object, as it does for bad credentials. Reading a known
object tells the two apart. Each update is one assignment, so threads need no lock.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from avfeed._storage.address import is_remote, split_archives, split_range

T = TypeVar("T")

_MAX_READ, _MAX_EXPECTED = 3, 16
_read: dict[str, tuple[str, ...]] = {}
_expected: dict[str, tuple[str, ...]] = {}


def note_read(url: str) -> None:
    """Record that the store has served this object."""
    known = _read.get(bucket := _bucket(url), ())
    if url not in known:
        _read[bucket] = (url, *known[: _MAX_READ - 1])


def expect(addresses: Iterable[str]) -> None:
    """Register files that should exist, for use before any object has been read. This sends no request."""
    for address in filter(is_remote, addresses):
        span = split_range(address)
        url = span[0] if span else address
        url = next((archive for archive, _ in split_archives(url)), url)
        known = _expected.get(bucket := _bucket(url), ())
        if url not in known:
            _expected[bucket] = (url, *known[: _MAX_EXPECTED - 1])


def has_read(url: str) -> bool:
    """Whether the store has served anything from this address's bucket."""
    return _bucket(url) in _read


def beside(url: str) -> list[str]:
    """Other objects in the same bucket, the likeliest to be readable first."""
    bucket = _bucket(url)
    return [other for other in dict.fromkeys(_read.get(bucket, ()) + _expected.get(bucket, ())) if other != url]


def known_addresses() -> list[str]:
    """The objects of all buckets, for another process to `expect`."""
    return [url for known in (_expected, _read) for urls in list(known.values()) for url in reversed(urls)]


def with_known_objects(function: Callable[..., T]) -> Callable[..., T]:
    """A function that brings this process's known objects to whichever process runs it."""
    known = known_addresses()
    return partial(_call, known, function) if known else function


def _call(known: list[str], function: Callable[..., T], *arguments: Any) -> T:
    expect(known)
    return function(*arguments)


def forget() -> None:
    _read.clear()
    _expected.clear()


def _bucket(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])
