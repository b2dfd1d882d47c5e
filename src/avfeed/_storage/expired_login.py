"""Distinguishes an expired login from a forbidden file.

When a Kerberos ticket expires, NFS answers "permission denied" for every file, as it does for one that is forbidden.
"""

import os
import stat

_last_opened: str | None = None


def note_opened(path: str) -> None:
    """Remember a file or folder that could be opened."""
    global _last_opened
    _last_opened = path


def is_login_expired(path: str) -> bool:
    """After `path` was denied: whether the last file opened, or the whole mount, is now denied too."""
    return (_last_opened is not None and _is_denied_despite_mode(_last_opened)) or _is_mount_denied(path)


def _is_denied_despite_mode(path: str) -> bool:
    try:
        status = os.stat(path)
        if status.st_mode & (stat.S_IRUSR if status.st_uid == os.geteuid() else stat.S_IRGRP | stat.S_IROTH):
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _is_mount_denied(path: str) -> bool:
    real = os.path.realpath(path)
    holders = [folder for folder in _mount_points() if real.startswith(os.path.join(folder, ""))]
    try:
        os.stat(os.path.join(max(holders, key=len, default="/"), "."))  # Looking up "." needs the right to enter.
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _mount_points() -> list[str]:
    try:
        with open("/proc/self/mounts", errors="surrogateescape") as table:
            return [line.split(" ")[1].replace("\\040", " ") for line in table]
    except OSError:
        return []
