"""Finding this process's rank and world size, and validating that all ranks have the same plan."""

import json
import os
import sys
import time
from collections.abc import Mapping
from itertools import count
from typing import Any

from avfeed._base.cores import usable_cores
from avfeed._base.errors import StateError
from avfeed._loader.state import differences
from avfeed._plan.batching import check_rank

# Rank, world size and ranks on this node, as torchrun, Open MPI and Slurm's srun give them.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS_PER_NODE"),
)
_WAIT_SECONDS = 60.0
_loaders = count()


def _group() -> Any:
    """torch.distributed, if a process group exists. It never imports torch."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is not None and world_size is not None:
        return check_rank(rank, world_size)
    found = 0, 1
    if group := _group():
        found = group.get_rank(), group.get_world_size()
    else:
        for rank_variable, size_variable, _ in _LAUNCHERS:
            values = os.environ.get(rank_variable, ""), os.environ.get(size_variable, "")
            if all(value.isdigit() for value in values):
                found = int(values[0]), int(values[1])
                break
    if world_size == 1:
        return 0, 1
    if world_size not in (None, found[1]):
        raise ValueError(f"world_size={world_size} needs rank= too, since the launcher's world size is {found[1]}")
    return check_rank(found[0] if rank is None else rank, found[1])


def default_workers() -> int:
    """This rank's share of the cores that the process may use."""
    cores = usable_cores()
    local_sizes = (os.environ.get(name, "") for *_, name in _LAUNCHERS)
    local_ranks = next((int(value) for value in local_sizes if value.isdigit()), 1)
    slurm_cpus = os.environ.get("SLURM_CPUS_PER_TASK", "")
    if slurm_cpus.isdigit() and "LOCAL_WORLD_SIZE" not in os.environ:
        return max(min(cores, int(slurm_cpus)), 1)
    return max(cores // max(local_ranks, 1), 1)


class Agreement:
    """Compares the ranks' plans through the process group's store.

    A collective would hang if only some ranks reached it. Here each rank publishes its plan when the loader is built,
    and compares before its first batch. The wait has a timeout; a rank that arrives later still sees a mismatch.
    """

    def __init__(self, facts: Mapping[str, Any], rank: int, world_size: int, *, defaulted: bool) -> None:
        self._mine = json.dumps({"rank": rank, "plan": facts})
        self._world_size, self._defaulted = world_size, defaulted
        self._key: str | None = None
        self._publish()

    def _publish(self) -> None:
        if self._key is None and self._world_size > 1 and (group := _group()):
            self._key = f"avfeed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_loaders)}/"
            store = group.distributed_c10d._get_default_store()
            first = store.compare_set(self._key + "first", "", self._mine)
            if json.loads(first)["plan"] != json.loads(self._mine)["plan"]:
                store.set(self._key + "other", self._mine)
            store.add(self._key + "count", 1)

    def check(self) -> None:
        group = _group()
        if group is None:
            return
        if self._defaulted and group.get_world_size() != self._world_size:
            raise StateError(
                f"this loader was built for {self._world_size} rank(s), before the process group of "
                f"{group.get_world_size()} existed; build it afterwards, or pass rank= and world_size="
            )
        self._publish()
        if self._key is None:
            return
        store = group.distributed_c10d._get_default_store()
        deadline = time.monotonic() + _WAIT_SECONDS
        expected = min(self._world_size, group.get_world_size())
        while store.add(self._key + "count", 0) < expected and time.monotonic() < deadline:
            time.sleep(0.05)
        if store.check([self._key + "other"]):
            first, other = (json.loads(store.get(self._key + name)) for name in ("first", "other"))
            raise StateError(
                f"rank {first['rank']} (there) and rank {other['rank']} (here) have different plans: "
                f"{differences(first['plan'], other['plan'])}. Give every rank the same data, seed and batching, "
                "and build loaders in the same order; a loader for one rank alone takes world_size=1"
            )
