"""The lock that keeps a second run out of a destination folder, on this machine or on another.

`flock` on the folder excludes other threads and processes on this machine, but not other machines on NFS or GPFS. A
POSIX lock on a file excludes those too, and the file names the lock's holder. The OS releases both if the holder dies.
"""

import contextlib
import errno
import fcntl
import os
import socket
from collections.abc import Iterator

from avfeed._base.errors import warn

_LOCK_FILE = ".avfeed.lock"  # Listings pass over a name with a dot.


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Hold the folder's lock, or raise a `ValueError` if another run does."""
    path = os.path.join(folder, _LOCK_FILE)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
        except BlockingIOError:
            raise _taken(folder, "") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder.
        try:
            _lock_file(folder, path, stack)
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES):  # Nobody writes there, and a finished run need not.
                warn(f"{folder} cannot be locked ({error.strerror}), so make sure that no other machine writes to it")
        yield


def _lock_file(folder: str, path: str, stack: contextlib.ExitStack) -> None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    stack.callback(os.close, descriptor)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise _taken(folder, os.pread(descriptor, 200, 0).decode(errors="replace")) from None
    except OSError:
        _remove(path)
        raise
    if not os.path.exists(path) or not os.path.samestat(os.fstat(descriptor), os.stat(path)):
        _lock_file(folder, path, stack)  # Its last holder removed this file between our opening and our locking.
        return
    stack.callback(_remove, path)
    os.ftruncate(descriptor, 0)
    os.write(descriptor, f"{os.getpid()} on {socket.gethostname()}".encode())
    os.fsync(descriptor)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _taken(folder: str, holder: str) -> ValueError:
    who = f" ({holder})" if holder else ""
    return ValueError(f"{folder} is being written by another process{who}; run one at a time, with `ray` for a cluster")
