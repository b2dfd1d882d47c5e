"""What an NFS client sees when another machine replaces a file that it has open."""

import errno
import os

_MARK = 1 << 30  # A position belongs to one opening of a file, whatever number its descriptor has.


def go_stale(monkeypatch, descriptor):
    """Fail all reads through this opening of a file. A new opening works."""
    os.lseek(descriptor, _MARK, os.SEEK_SET)

    def unless_stale(real):
        def read(fd, *arguments):
            if os.lseek(fd, 0, os.SEEK_CUR) == _MARK:
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return real(fd, *arguments)

        return read

    for name in "pread", "preadv":
        monkeypatch.setattr(os, name, unless_stale(getattr(os, name)))
