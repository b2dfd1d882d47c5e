"""How many cores this process may really use."""

import math
import os
from pathlib import Path


def usable_cores() -> int:
    """The cores allowed by the affinity mask and by the CPU quota of every enclosing control group."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(cores, cpu_quota(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")))))


def cpu_quota(mount: Path, membership: Path) -> float:
    """The tightest quota, in cores, on the groups that `membership` lists and their ancestors."""
    quota = math.inf
    for line in _text(membership).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = mount / controllers / level
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = " ".join(_text(folder / name) for name in names).split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
