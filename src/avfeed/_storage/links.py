"""Links between the members of an archive."""

import bisect
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_MAX_STEPS = 40  # as many as Linux follows


class Link(NamedTuple):
    target: bytes  # as the archive has it
    hard: bool = False


def link_sources(names: Sequence[bytes], links: Mapping[int, Link]) -> dict[int, int]:
    """For the row of each link that leads to a file in the archive, that file's row."""
    if not links:
        return {}
    rows_of: dict[bytes, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        rows_of[posixpath.normpath(name)].append(row)

    def follow(row: int) -> int | None:
        link = links[row]
        target = link.target if link.hard else posixpath.join(posixpath.dirname(names[row]), link.target)
        rows = rows_of.get(posixpath.normpath(target), [])
        # A hard link shares the data that was written before it, perhaps under its own name.
        count = (bisect.bisect_left(rows, row) if link.hard else 0) or len(rows)
        return rows[count - 1] if count else None

    sources = {}
    for row in links:
        source = follow(row)
        for _ in range(_MAX_STEPS):
            if source is None or source not in links:
                break
            source = follow(source)
        if source is not None and source not in links:
            sources[row] = source
    return sources
