"""How much memory is left, and the error for running out of it."""

import mmap
import os
import re
import resource
from pathlib import Path

from avfeed._base import cgroups
from avfeed._base.errors import AvfeedError
from avfeed._base.wording import byte_size


class OutOfMemoryError(AvfeedError, MemoryError):
    """An array could not be allocated."""

    batch_size = 0  # the bytes of the whole batch, where those are known

    @classmethod
    def of(cls, size: int, kind: str, cause: object) -> "OutOfMemoryError":
        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        ulimit = "" if limit == resource.RLIM_INFINITY else f"; `ulimit -v` is {byte_size(limit)}"
        return cls(f"cannot get {byte_size(size)} of {kind} ({cause}{ulimit})")


def available_bytes() -> int:
    """The bytes that this process can still take: on the machine, in its control groups and under `ulimit -v`."""
    machine = _figures("/proc/meminfo")
    available = machine.get("MemAvailable") or os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    left = int(min(available, cgroups.memory_left())) + machine.get("SwapFree", 0)
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit != resource.RLIM_INFINITY:
        left = min(left, max(limit - _figures("/proc/self/status").get("VmSize", 0), 0))
    return left


def _figures(path: str) -> dict[str, int]:
    return {name: int(size) << 10 for name, size in re.findall(r"(\w+):\s+(\d+) kB", cgroups.read(Path(path)))}
