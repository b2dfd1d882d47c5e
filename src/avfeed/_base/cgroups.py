"""Reads this process's control groups (cgroup v1 or v2), and how much memory they still allow."""

import math
from collections.abc import Iterator
from pathlib import Path

MOUNT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For each version: the limit, the use, and the prefix in `memory.stat` of the figures that include nested groups.
_MEMORY_FILES = ("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_RECLAIMABLE = "active_file", "inactive_file", "slab_reclaimable"


def folders(controller: str, mount: Path = MOUNT, membership: Path = MEMBERSHIP) -> Iterator[Path]:
    """The folders of this process's groups for a controller, and of their ancestors, innermost first.

    Not all of them need exist: a container may see its own group as the root.
    """
    for line in read(membership).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for level in (relative, *relative.parents):
                yield mount / controllers / level


def read(path: Path) -> str:
    """A control file's text, or "" if there is no such file."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def memory_left(mount: Path = MOUNT, membership: Path = MEMBERSHIP) -> float:
    """The bytes that the tightest group still allows. Cached files count as free, since the kernel can drop them."""
    left = math.inf
    for folder in folders("memory", mount, membership):
        for limit_name, used_name, prefix in _MEMORY_FILES:
            limit = read(folder / limit_name)
            if not limit.isdigit():
                continue
            figures = dict(line.partition(" ")[::2] for line in read(folder / "memory.stat").splitlines())
            cached = sum(int(figures.get(prefix + name, 0)) for name in _RECLAIMABLE)
            cached += int(read(folder / "memory.kmem.usage_in_bytes") or 0)  # version 1's slab: mostly folder entries
            used = max(int(read(folder / used_name) or 0) - cached, 0)
            left = min(left, max(int(limit) - used, 0))
    return left
