"""A rank's fair share of its machine's cores, under any launcher."""

import math
import os
import re

from avfeed._base import cores
from avfeed._loader.agreement import local_affinities
from avfeed._loader.ranks import launcher_number, process_group

# The ranks on this node, from torchrun, DeepSpeed, Open MPI, MPICH and Intel MPI, MVAPICH and Horovod.
_LOCAL_SIZES = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "HOROVOD_LOCAL_SIZE",
)


def default_workers() -> int:
    """The job's cores on this machine divided by its ranks there, but no more than this process is bound to."""
    masks = local_affinities()
    step_tasks = _slurm_tasks("SLURM_STEP_TASKS_PER_NODE") or launcher_number("SLURM_NTASKS_PER_NODE")
    stated = next(filter(None, map(launcher_number, _LOCAL_SIZES)), None)
    local_ranks = max(stated or max(_ranks_if_one_node(), step_tasks or 1), len(masks))
    if per_task := launcher_number("SLURM_CPUS_PER_TASK"):  # Slurm need not enforce what it grants
        total = per_task * (_slurm_tasks("SLURM_TASKS_PER_NODE") or step_tasks or local_ranks)
    elif len(masks) == local_ranks:  # A mask may be the rank's own, or shared. Only the masks of all ranks can tell.
        total = len(set().union(*masks))
    else:
        total = cores.job_cores()
    share = math.ceil(min(total, cores.cpu_quota())) // local_ranks
    return max(min(share, len(cores.affinity())), 1)


def _ranks_if_one_node() -> int:
    """Lightning and `mp.spawn` state no local size, but ranks that meet on loopback are all on this machine."""
    if os.environ.get("MASTER_ADDR") not in ("127.0.0.1", "localhost", "::1"):
        return 1
    group = process_group()
    return (group.get_world_size() if group else launcher_number("WORLD_SIZE")) or 1


def _slurm_tasks(variable: str) -> int | None:
    """This node's entry in one of Slurm's lists of tasks by node, where "8(x2),4" is 8, 8 and 4."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
    by_node = [int(tasks) for tasks, repeats in runs for _ in range(int(repeats or 1))]
    node = launcher_number("SLURM_NODEID") or 0
    return by_node[node] if node < len(by_node) else None
