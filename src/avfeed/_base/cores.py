"""How many cores this process, and the job that it belongs to, may use."""

import math
import os
from pathlib import Path

from avfeed._base import cgroups


def usable_cores() -> int:
    """The cores allowed by the affinity mask and by the CPU quota of every enclosing control group."""
    return max(1, math.ceil(min(len(affinity()), cpu_quota())))


def affinity() -> set[int]:
    """The numbers of the cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def cpu_quota(mount: Path = cgroups.MOUNT, membership: Path = cgroups.MEMBERSHIP) -> float:
    """The tightest quota, in cores, on the groups that `membership` lists and their ancestors."""
    quota = math.inf
    for folder in cgroups.folders("cpu", mount, membership):
        for names in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
            words = " ".join(cgroups.read(folder / name) for name in names).split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def job_cores(mount: Path = cgroups.MOUNT, membership: Path = cgroups.MEMBERSHIP) -> int:
    """The cores of the container or the scheduler's job, of which a launcher may have bound this process to a few."""
    for folder in cgroups.folders("cpuset", mount, membership):
        listed = cgroups.read(folder / "cpuset.cpus.effective") or cgroups.read(folder / "cpuset.effective_cpus")
        spans = [part.split("-") for part in listed.split(",") if part]  # such as 0-11,48-59
        cores = {core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)}
        if cores >= affinity():
            return len(cores)
    return max(os.cpu_count() or 1, len(affinity()))
