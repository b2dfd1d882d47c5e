"""A record of waiting for storage, so that a timeout can tell an outage from an item that hangs its decoder."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

_waiting: set[object] = set()
_last_ended = -float("inf")
os.register_at_fork(after_in_child=_waiting.clear)


@contextmanager
def waiting_for_storage() -> Iterator[None]:
    """Mark a wait that ends by itself: a request with a timeout, or the pause before a retry."""
    global _last_ended
    token = object()
    _waiting.add(token)
    try:
        yield
    finally:
        _last_ended = time.monotonic()
        _waiting.discard(token)


def waited_within(seconds: float) -> bool:
    """Whether a thread of this process is waiting for storage, or was in the last `seconds`."""
    return bool(_waiting) or time.monotonic() - _last_ended < seconds
