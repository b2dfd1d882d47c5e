"""Locks in the cache folder. They only save work from being done twice, so a waiter may always go on without one.

A lock is a `flock` on a file, which a crash releases. Its holder keeps rewriting the file with its host, its pid and a
rising number. A waiter times those changes by its own clock, and takes the lock over once they stop.
"""

import contextlib
import fcntl
import itertools
import os
import socket
import threading
import time
from collections.abc import Iterator

from avfeed._base.errors import warn
from avfeed._storage.cache_files import create

_HEARTBEAT_SECONDS = 1.0
_QUIET_SECONDS = 2.0  # A shorter wait is not worth a warning.
_STALE_SECONDS = 15.0
_LINE_SIZE = 128


@contextlib.contextmanager
def exclusively(path: str) -> Iterator[None]:
    """Hold the lock file `path` against other threads, processes and machines, as far as the folder allows."""
    try:
        fd = _acquire(path)
    except OSError:
        fd = None
    if fd is None:
        yield
        return
    released = threading.Event()
    heartbeat = threading.Thread(target=_beat, args=(fd, released), name="avfeed-lock", daemon=True)
    try:
        _sign(fd, 0)
        with contextlib.suppress(RuntimeError):  # No thread can be started.
            heartbeat.start()
        yield
    finally:
        released.set()
        if heartbeat.is_alive():
            heartbeat.join()
        with contextlib.suppress(OSError):
            _remove(path, fd)
        release(fd)


def try_lock(fd: int) -> bool:
    """Lock an open file unless another holds it. On a file system without locks, nobody does."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def release(fd: int) -> None:
    """Unlock and close a file. Closing is not enough if a forked child shares the descriptor."""
    with contextlib.suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)
    with contextlib.suppress(OSError):
        os.close(fd)


def _acquire(path: str) -> int:
    began = changed = time.monotonic()
    last_line, pause, has_warned = b"", 0.001, False
    while True:
        # Opened anew each time, since only that makes an NFS client look at the server's copy.
        fd = create(path, 0)
        try:
            if try_lock(fd) and _is_at(path, fd):
                locked, fd = fd, -1
                return locked
            line, now = _read_line(fd), time.monotonic()
            if line != last_line:
                last_line, changed = line, now
            holder = line.decode(errors="replace").partition("\n")[0] or "another process"
            if now - changed > _STALE_SECONDS:
                warn(f"{holder} holds {path}, but seems to be suspended or cut off; going on without it")
                _remove(path, fd)
                changed = now
            elif now - began > _QUIET_SECONDS and not has_warned and holder != _this_process():
                has_warned = True
                warn(f"waiting for {holder}, which is filling the same part of the cache ({path})")
        finally:
            if fd >= 0:
                release(fd)
        time.sleep(pause)
        pause = min(2 * pause, 0.1)


def _read_line(fd: int) -> bytes:
    try:
        return os.pread(fd, _LINE_SIZE, 0)
    except OSError:  # ESTALE: its holder, on another machine, has just removed it.
        return b""


def _is_at(path: str, fd: int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(fd))
    except OSError:
        return False


def _remove(path: str, fd: int) -> None:
    if _is_at(path, fd):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _sign(fd: int, beat: int) -> None:
    with contextlib.suppress(OSError):
        os.pwrite(fd, f"{_this_process()}\n{beat}".encode().ljust(_LINE_SIZE), 0)
        if beat:
            os.fsync(fd)  # NFS would hold the write back for longer than a waiter's patience.


def _beat(fd: int, released: threading.Event) -> None:
    for beat in itertools.count(1):
        if released.wait(_HEARTBEAT_SECONDS):
            return
        _sign(fd, beat)
