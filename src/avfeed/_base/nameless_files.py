"""Anonymous files, which other programs cannot open by name and which disappear with their last user.

On Linux they are memfds, and elsewhere temporary files. conda's builds of Python lack `os.memfd_create` and the
constants for seals, so the C library is called instead.
"""

import fcntl
import os
import sys
import tempfile

from avfeed._base.libc import checked, libc

HAS_MEMFD = sys.platform == "linux" and hasattr(libc, "memfd_create")
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS = 1033, 1034
_NO_CHANGE = 2 | 4 | 8  # F_SEAL_SHRINK, F_SEAL_GROW and F_SEAL_WRITE


def create(name: str) -> int:
    """The descriptor of a new, empty file. A memfd shows `name` in /proc."""
    if not HAS_MEMFD:
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())
    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def seal(fd: int) -> None:
    """Forbid any further change, where the system can."""
    if HAS_MEMFD:
        fcntl.fcntl(fd, _F_ADD_SEALS, _NO_CHANGE)


def is_sealed(fd: int) -> bool:
    """Whether a memfd can no longer change."""
    return fcntl.fcntl(fd, _F_GET_SEALS) & _NO_CHANGE == _NO_CHANGE
