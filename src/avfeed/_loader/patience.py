"""The timeout on waiting for a batch, and the diagnosis of a worker process that does not answer."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from avfeed._base.errors import AvfeedError

_LONGEST_WAIT = 1.0


class Patience:
    """Splits a timeout into short waits.

    Another thread can interrupt between two waits. If the job is suspended for hours, that uses up only one wait.
    """

    interrupted = False

    def waits(self, timeout: float | None) -> Iterator[float]:
        """Lengths of time that add up to `timeout`."""
        left = math.inf if timeout is None else timeout
        longest = min(left / 8, _LONGEST_WAIT)
        while left > 0:
            if self.interrupted:
                raise AvfeedError("the loader was closed while this loop was waiting for a batch")
            yield min(left, longest)
            left -= longest


def stuck_on(pid: int) -> Literal["disk", "work", "unknown"]:
    """What the threads of an unresponsive process are doing, where Linux tells.

    "disk" is uninterruptible sleep, as when an NFS server does not answer. "work" is a thread that still runs.
    """
    states = set()
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):
            states.add((task / "stat").read_bytes().rpartition(b") ")[2][:1])
            if (task / "wchan").read_bytes() == b"request_wait_answer":  # FUSE sleeps interruptibly
                states.add(b"D")
    return "disk" if b"D" in states else "work" if b"R" in states else "unknown"
