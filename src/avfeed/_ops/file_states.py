"""Detects changes to local files, without releasing the GIL for each `stat`."""

import os

from avfeed._ops import native

FileState = tuple[bytes, int, int, int]
"""A path, with its file's size, mtime and ctime. Times are in nanoseconds."""


def file_state(path: bytes, status: os.stat_result) -> FileState:
    return path, status.st_size, _wrapped(status.st_mtime_ns), _wrapped(status.st_ctime_ns)


def is_modified(fd: int, status: os.stat_result) -> bool:
    """Whether an open file's size or mtime is no longer that in `status`."""
    if native.lib is not None and native.lib.open_file_state(fd) == (status.st_size, status.st_mtime_ns):
        return False
    now = os.fstat(fd)
    return (now.st_size, now.st_mtime_ns) != (status.st_size, status.st_mtime_ns)


def changed_files(states: list[FileState], may_block: bool) -> list[int]:
    """The positions of the files that differ, or cannot be found. With `may_block` the GIL is released, once."""
    if native.lib is not None:
        changed: list[int] = native.lib.changed_files(states, may_block)
        return changed
    return [position for position, state in enumerate(states) if _current(state[0]) != state]


def _current(path: bytes) -> FileState | None:
    try:
        return file_state(path, os.stat(path))
    except OSError:
        return None


def _wrapped(time: int) -> int:
    """Wrap a time to a signed 64-bit integer, as C does. A file may be dated after the year 2262."""
    return (time + (1 << 63)) % (1 << 64) - (1 << 63)
