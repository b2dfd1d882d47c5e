"""Distinguishes a corrupt file from a lack of memory, threads or file descriptors.

A decoder's error cannot be trusted either way. When memory is short, FFmpeg, libsndfile and libjpeg often report
invalid data. A corrupt header can make them ask for gigabytes and report a lack of memory. So after a failure, we test
whether the process can allocate memory now.
"""

import errno
import mmap
import re
import threading
from collections.abc import Iterator

from avfeed._base.errors import StorageError

WORKING_BYTES = 256 << 20
"""With less room than this, any decoder may fail."""
AMPLE_BYTES = 2 << 30
"""The most that FFmpeg asks for at once."""

_SHORTAGE = re.compile("(?i)(allocate|out of|insufficient) memory|malloc|temporarily unavailable|start new thread")
_SYSTEM_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.EIO)


def has_room(size: int) -> bool:
    """Whether the process may have this much more memory. No page is touched, so it takes microseconds."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return False
    return True


def names_shortage(error: BaseException) -> bool:
    """Whether the error, or any error in its chain, mentions a lack of memory or threads."""
    return any(isinstance(cause, MemoryError) or _SHORTAGE.search(_text(cause)) for cause in _causes(error))


def raise_if_short(error: BaseException, address: str = "") -> None:
    """Raise if a lack of system resources may have caused `error`. Call this before blaming a file for it."""
    place = f"{address}: " if address else ""
    for cause in _causes(error):
        # FFmpeg's errors are `OSError`s too, and its EIO means a file that is cut off.
        if isinstance(cause, OSError) and type(cause).__module__ == "builtins" and cause.errno in _SYSTEM_ERRNOS:
            raise StorageError(f"{place}{cause.strerror}, which is no fault of the file") from error
    is_named = names_shortage(error)
    if not has_room(AMPLE_BYTES if is_named else WORKING_BYTES) or (is_named and not _can_start_thread()):
        raise MemoryError(
            f"{place}decoding failed while the process was short of memory or threads, so the file may be good; "
            "use fewer workers, or raise the limit (`ulimit -v`, `ulimit -u`)"
        ) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _text(error: BaseException) -> str:
    """What an error says, without the name of a file."""
    return str(getattr(error, "cause", None) or getattr(error, "strerror", None) or error)


def _can_start_thread() -> bool:
    try:
        threading.Thread().start()
    except RuntimeError:
        return False
    return True
