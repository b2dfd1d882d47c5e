"""Loaders in a bare process group, for `test_ranks.py`."""

import os
import warnings

import torch.distributed as dist

import avfeed
from avfeed._base import cores
from avfeed._loader import agreement
from avfeed._loader.inspection import parts_of


def first_steps():
    """Try each way of disagreeing. Every rank must get to the end, or the barrier hangs."""
    early = avfeed.Loader(range(30), world_size=1)
    dist.init_process_group("gloo")
    odd = dist.get_rank() == 2
    loaders = {
        "items": avfeed.Loader(range(30 + odd)),
        "seed": avfeed.Loader(range(30), seed=int(odd)),
        "batch_size": avfeed.Loader(range(30), batch_size=2 + odd),
        "agreed": avfeed.Loader(range(30), batch_size=2),
        "alone": early,
    }
    found = {}
    for name, loader in loaders.items():
        try:
            found[name] = next(iter(loader))["index"].tolist()
        except avfeed.StateError as error:
            found[name] = str(error)
    dist.barrier()
    return found


def subgroups():
    """Two halves with their own data, a loader on one half alone, and then one that all ranks share."""
    dist.init_process_group("gloo")
    half, rank = divmod(dist.get_rank(), 2)
    own = avfeed.Loader(range(10 + half), rank=rank, world_size=2)
    if half:
        list(avfeed.Loader(range(4), rank=rank, world_size=2))
    shared = avfeed.Loader(range(8), shuffle=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = len(own), len(list(own)), [batch["index"].item() for batch in shared]
    dist.barrier()
    return found


def restarts():
    """Three rounds on one store, as torchrun keeps it. The plan changes each time, and is not agreed in the last."""
    dist.init_process_group("gloo")
    found = []
    for number in range(3):
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(number * dist.get_rank())  # each node has its own count
        agreement._NONCE, agreement._loaders = f"process {number}", iter(range(9))
        loader = avfeed.Loader(range(30), seed=number + (number == 2) * dist.get_rank())
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                found.append(len(list(loader)))
        except avfeed.StateError as error:
            found.append(str(error))
        dist.barrier()
    return found


def without_the_store():
    """Loaders in a forked child, and after the store has gone. Returns the child's status and the batches."""
    dist.init_process_group("gloo")
    shared, inherited, alone = (avfeed.Loader(range(8), world_size=size) for size in (None, None, 1))
    list(shared)
    dist.barrier()
    uses = []

    def gone():
        uses.append(1)
        raise RuntimeError("Broken pipe")

    dist.distributed_c10d._get_default_store = gone
    if not (child := os.fork()):
        try:
            os._exit(len(list(inherited)) + len(list(avfeed.Loader(range(8)))) + 10 * len(uses))
        finally:
            os._exit(99)
    shared.close()
    assert shared.stats.batches == 4 and not uses
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), len(list(alone))


def one_rank_never_builds():
    dist.init_process_group("gloo")
    agreement._WAIT_SECONDS = 0
    with warnings.catch_warnings(record=True) as caught:
        if dist.get_rank() == 0:
            list(avfeed.Loader(range(4)))
    dist.barrier()
    return [str(warning.message) for warning in caught]


def workers_with_no_local_size(bound):
    """On 96 cores, of which the launcher has 48. It binds each rank to a part, or leaves them to share."""
    dist.init_process_group("gloo")
    del os.environ["LOCAL_WORLD_SIZE"], os.environ["MASTER_ADDR"]
    mask = set(range(dist.get_rank(), 48, dist.get_world_size()) if bound else range(48))
    os.sched_getaffinity, os.cpu_count, cores.cpu_quota = lambda pid: mask, lambda: 96, lambda: 96
    loader = avfeed.Loader(range(4))
    list(loader)
    dist.barrier()
    return parts_of(loader).workers
