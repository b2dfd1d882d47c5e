"""Where files are probed: on threads, on Ray, or on a large node in child processes.

Parsing headers is mostly Python, so threads stop gaining after a few cores.
"""

import signal
import threading
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import pyarrow as pa

from avfeed._base.cores import usable_cores
from avfeed._base.errors import warn
from avfeed._base.shortage import AMPLE_BYTES, has_room
from avfeed._catalog.paths import any_remote
from avfeed._scan import children
from avfeed._scan.probing import TRANSIENT, map_files, map_slices, probe

MANY_CORES = 16
FILES_PER_PROCESS = {"video": 500, "frames": 500}
OTHER_FILES_PER_PROCESS = 2000
_MIN_PROCESSES, _MAX_PROCESSES = 8, 64  # With work for fewer, threads are done before processes have started.
_SLICE_FILES = {"video": 32, "frames": 32}  # A killed scan loses the slices that are under way.

Facts = dict[str, Any]


def probe_all(kind: str, root: str, names: pa.Array, ray: bool | str, *, thorough: bool) -> Generator[list[Facts]]:
    """Yield the facts of these files in order, in lists."""
    work, description = partial(probe, kind, thorough=thorough), f"Probing {kind}"
    max_files = 256 if ray else _SLICE_FILES.get(kind, 128)
    processes = 0 if ray else _process_count(kind, root, names)
    if not processes:
        yield from map_files(work, root, names, description, ray, max_files=max_files)
        return
    try:
        in_children = partial(_in_children, work, root, threading.Event())
        yield from map_slices(in_children, names, description, workers=processes, max_files=max_files)
    finally:
        children.dismiss()


def _process_count(kind: str, root: str, names: pa.Array) -> int:
    """The number of child processes, or 0 for threads. Threads suit remote files, which mostly wait."""
    cores = usable_cores()
    count = min(cores, _MAX_PROCESSES, len(names) // FILES_PER_PROCESS.get(kind, OTHER_FILES_PER_PROCESS))
    return count if cores >= MANY_CORES and count >= _MIN_PROCESSES and not any_remote(root, names) else 0


def _in_children(work: Callable[[str], Facts], root: str, gave_up: threading.Event, names: list[str]) -> list[Facts]:
    addresses = [root + name for name in names]
    if not gave_up.is_set():
        try:
            return _probe_in_child(work, addresses)
        except children.CannotStart:
            gave_up.set()  # There may be no interpreter to start, or a limit on processes.
    return list(map(work, addresses))


def _probe_in_child(work: Callable[[str], Facts], addresses: list[str]) -> list[Facts]:
    """Probe files in one message, since a message per file is slow. After a crash, retry them one by one."""
    (result,) = children.each(partial(_each, work), [addresses], None)
    if not isinstance(result, children.Fatal):
        return list(result)
    if len(addresses) == 1:
        return [_crash_facts(addresses[0], result)]
    return [_probe_in_child(work, [address])[0] for address in addresses]


def _each(work: Callable[[str], Facts], addresses: list[str], pulse: children.Pulse) -> list[Facts]:
    return list(map(work, addresses))


def _crash_facts(address: str, result: children.Fatal) -> Facts:
    if result.status == -signal.SIGKILL:
        raise MemoryError(f"{address}: two processes were killed while they probed it; memory may have run out")
    warn(f"{address}: {result.cause}")
    is_crash = result.status < 0 and -result.status not in (signal.SIGTERM, signal.SIGHUP)
    return {"error": result.cause} if is_crash and has_room(AMPLE_BYTES) else {"error": result.cause, TRANSIENT: True}
