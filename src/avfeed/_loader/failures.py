"""The record of bad items, and the limit on them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from avfeed._base.errors import MediaError, warn
from avfeed._loader.sources import Source

_ALWAYS_TOLERATED = 10
_WINDOW = 100_000  # the latest items tried, so that a good week cannot hide a disk that fails today


@dataclass(frozen=True)
class Failure:
    """An item that could not be loaded."""

    path: str
    cause: str
    index: int  # its row in the catalog
    source: str | None  # its source's name, in a mix


class Failures:
    """Lists each bad item once, and raises when the failure rate passes `max_failure_share`."""

    def __init__(self, sources: Sequence[Source], most: float) -> None:
        self.listed: dict[tuple[int, int], Failure] = {}
        self.count = 0
        self._sources, self._max_share = sources, most
        self._warned: set[str] = set()
        self._recent: deque[int] = deque()  # for each failure in the window, the items tried up to it

    def add(self, failures: Sequence[tuple[int, int, MediaError]], items: int) -> None:
        """Record a batch's failures. `items` counts the items yielded so far, including this batch."""
        self.count += len(failures)
        for number, row, error in failures:
            source = self._sources[number]
            path, cause = (error.path, error.cause) if error.cause else (source.path(row), error.path)
            self.listed.setdefault((number, row), Failure(path, cause, row, source.name or None))
            if path not in self._warned:
                self._warned.add(path)
                warn(f"{path}: {cause}; another item stands in for it, marked `failed`")
        tried = items + self.count
        self._recent.extend(range(tried - len(failures), tried))
        while self._recent and self._recent[0] < tried - _WINDOW:
            self._recent.popleft()
        failed, tried = len(self._recent), min(tried, _WINDOW)
        if len(self.listed) > _ALWAYS_TOLERATED and failed > self._max_share * tried:
            raise MediaError(
                path,
                f"{cause}. That makes {failed:,} failures in the last {tried:,} items tried, over max_failure_share="
                f"{self._max_share:g}; `loader.failures` lists them, and `avfeed check` finds the rest",
            )
