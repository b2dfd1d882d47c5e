"""Records the items that fail to load, and enforces `max_failure_share`."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from avfeed._base.errors import MediaError, warn
from avfeed._base.failure_limit import ALWAYS_TOLERATED
from avfeed._loader.sources import Source

_WINDOW = 100_000  # the latest items tried, so that a long healthy run cannot hide a new failure


@dataclass(frozen=True)
class Failure:
    """An item that could not be loaded, as listed in `Loader.failures`.

    Attributes:
        path: The path or URL of the file that failed.
        cause: What was wrong with it.
        index: The item's row in its catalog or dataset.
        source: The name of the item's source in a mix, or None without a mix.
    """

    path: str
    cause: str
    index: int
    source: str | None


class Failures:
    """Lists each failed item once, and raises when the failure rate exceeds `max_failure_share`.

    With buckets, a batch's items and their replacements tend to fail together, so they are not a random sample of the
    corpus. The rate then counts only the planned items, and applies only once several batches have had a failure.
    """

    def __init__(self, sources: Sequence[Source], max_share: float, *, bucketed: bool) -> None:
        self.listed: dict[tuple[int, int], Failure] = {}
        self.count = self._counted = self._batches = 0
        self._bucketed = bucketed
        self._sources, self._max_share = sources, max_share
        self._warned: set[str] = set()
        self._recent: deque[int] = deque()  # for each failure in the window, the items tried up to it

    def add(self, failures: Sequence[tuple[int, int, MediaError]], replacements: int, items: int) -> None:
        """Record a batch's failures. `replacements` of them were replacements; `items` is the total yielded so far."""
        self.count += len(failures)
        for number, row, error in failures:
            source = self._sources[number]
            path, cause = (error.path, error.cause) if error.cause else (source.path(row), error.path)
            self.listed.setdefault((number, row), Failure(path, cause, row, source.name or None))
            if path not in self._warned:
                self._warned.add(path)
                warn(f"{path}: {cause}; it is replaced with another item, and its row is marked `failed`")
        counted = len(failures) - (replacements if self._bucketed else 0)
        self._counted += counted
        self._batches += 1
        tried = items + self._counted
        self._recent.extend(range(tried - counted, tried))
        while self._recent and self._recent[0] < tried - _WINDOW:
            self._recent.popleft()
        failed, tried = len(self._recent), min(tried, _WINDOW)
        is_early = len(self.listed) <= ALWAYS_TOLERATED or (self._bucketed and self._batches <= ALWAYS_TOLERATED)
        if not is_early and failed > self._max_share * tried:
            raise MediaError(
                path,
                f"{cause}. That makes {failed:,} failures in the last {tried:,} items tried, over max_failure_share="
                f"{self._max_share:g}; `loader.failures` lists them, and `avfeed check` finds the rest",
            )
