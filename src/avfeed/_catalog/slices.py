"""Run one function over the slices of a corpus, on threads or on Ray."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

from avfeed._storage import usable_cores

S = TypeVar("S")
R = TypeVar("R")


def map_slices(
    function: Callable[[S], R],
    slices: Sequence[S],
    *,
    ray: bool | str = False,
    workers: int | None = None,
    description: str = "",
    total: int | None = None,
    weigh: Callable[[Any], int] = len,
) -> Iterator[R]:
    """Yield `function(slice)` for each slice, in order."""
    workers = workers or usable_cores()
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers) as pool, tqdm(desc=description, total=total, disable=not sys.stderr.isatty()):
        for piece in slices:
            pending.append(pool.submit(function, piece))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
