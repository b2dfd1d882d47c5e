"""Which I/O errors condemn a file, and which are retried."""

import errno
import random
import time
from collections.abc import Callable
from typing import TypeVar

from avfeed._errors import MediaError, StorageError

T = TypeVar("T")

LOCAL_PAUSES = (0.05, 0.25, 1.0, 4.0)
"""Seconds before each further attempt at a local file."""

_PERMANENT = {
    errno.ENOENT: "no such file",
    errno.ENOTDIR: "no such file",
    errno.ENAMETOOLONG: "no such file (the name is too long)",
    errno.EISDIR: "this is a folder, not a file",
    errno.EACCES: "permission denied",
    errno.EPERM: "permission denied",
    errno.ELOOP: "a loop of symbolic links",
    errno.ENXIO: "not a regular file",
}
_jitter = random.SystemRandom()  # The global generator belongs to the user's seed.


class Missing(Exception):
    """Nothing lies at this very path, which may yet name a byte range or an archive member."""


def pause(seconds: float) -> None:
    """Sleep about this long: ranks that failed together should not come back together."""
    time.sleep(seconds * _jitter.uniform(0.75, 1.25))


def retried(address: str, action: Callable[[], T]) -> T:
    """Run a local I/O action. A fault of the file is a MediaError; any other is retried, then a StorageError."""
    attempts = 0
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno in _PERMANENT:
                raise MediaError(address, _PERMANENT[error.errno]) from None
            if attempts == len(LOCAL_PAUSES):
                raise StorageError(f"{address}: {error.strerror or error} (tried {attempts + 1} times)") from error
        pause(LOCAL_PAUSES[attempts])
        attempts += 1
