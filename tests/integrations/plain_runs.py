"""Loaders in a bare process group, for `test_ranks.py`."""

import torch.distributed as dist

import avfeed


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
