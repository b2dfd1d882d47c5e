"""Which I/O errors mark an item as failed, and how transient ones are retried."""

import errno
import os
import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from avfeed._base.errors import MediaError, StorageError, warn
from avfeed._base.shortage import raise_if_short
from avfeed._storage.expired_login import is_login_expired
from avfeed._storage.waits import waiting_for_storage

T = TypeVar("T")

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)
_PERMANENT = {
    errno.EISDIR: "this is a folder, not a file",
    errno.ELOOP: "a loop of symbolic links",
    errno.ENXIO: "not a regular file",
}
_WARN_AFTER, _WARN_EVERY = 30.0, 600.0  # seconds
_next_warning = 0.0
_LOGIN_EXPIRED = "permission is denied for good files too; a login, such as a Kerberos ticket, may have expired"
# Matches the cause of an `Unavailable` error. It is for a stored `error` column, which keeps only the text.
UNAVAILABLE_CAUSES = "(?i)no such (file|object)|permission denied|is archived|changed while"
_BEFORE_DECODING = "^(the file is empty|not a regular file|a WAV file that)"  # never caused by a lack of memory
_jitter = random.SystemRandom()  # The global generator belongs to the user's seed.


class Unavailable(MediaError):
    """A file is missing, forbidden, archived or being rewritten. A later read may succeed, so this is never cached."""


class Missing(Unavailable):
    """No file has this exact path, though it may still name a byte range or an archive member."""

    def __init__(self, path: str, cause: str = "no such file") -> None:
        super().__init__(path, cause)


def refuse_shortage(error: MediaError) -> None:
    """Raise if a lack of memory or a similar resource may have caused `error`. Call it before blaming an item."""
    if not isinstance(error, Unavailable) and not re.search(_BEFORE_DECODING, error.cause):
        raise_if_short(error, error.path)


def retry_seconds() -> float:
    """For how many seconds a failing read is retried."""
    text = os.environ.get("AVFEED_RETRY_SECONDS") or "60"
    if not text.replace(".", "", 1).isdecimal():
        raise ValueError(f"AVFEED_RETRY_SECONDS must be a number of seconds, got {text!r}")
    return float(text)


class Backoff:
    """Exponential backoff between retries of one action. Create it after the first failure."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._began = time.monotonic()
        self._attempts = 0

    def wait(self, cause: str) -> None:
        """Pause before another attempt, or give up with a StorageError."""
        self._attempts += 1
        spent = time.monotonic() - self._began
        left = retry_seconds() - spent
        if left <= 0:
            raise StorageError(
                f"{self._address}: {cause}; gave up after {self._attempts} attempts in {spent:.0f} s "
                "(AVFEED_RETRY_SECONDS sets how long to try)"
            )
        _warn_of_outage(spent, f"{self._address}: {cause}; trying again for up to {left:.0f} s more")
        # With jitter, ranks that failed together do not retry at the same moment.
        with waiting_for_storage():
            time.sleep(min(0.025 * 2 ** min(self._attempts, 8) * _jitter.uniform(0.5, 1.5), left))


def _warn_of_outage(spent: float, message: str) -> None:
    """Warn about a long outage, at most once every `_WARN_EVERY` seconds."""
    global _next_warning
    if spent >= _WARN_AFTER and time.monotonic() >= _next_warning:
        _next_warning = time.monotonic() + _WARN_EVERY
        warn(message)


def retried(address: str, action: Callable[[], T]) -> T:
    """Run a local I/O action. A fault of the file is a MediaError; any other is retried, then a StorageError."""
    backoff = None
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno in _ABSENT:
                raise Missing(address) from None
            is_denied = error.errno in (errno.EACCES, errno.EPERM)
            if is_denied and not is_login_expired(address):
                raise Unavailable(address, "permission denied") from None
            if error.errno in _PERMANENT:
                raise MediaError(address, _PERMANENT[error.errno]) from None
            if error.errno == errno.EBADF:
                raise ValueError(f"{address} is closed") from None
            cause = _LOGIN_EXPIRED if is_denied else error.strerror or str(error)
        backoff = backoff or Backoff(address)
        backoff.wait(cause)
