"""A dataset whose items are their own numbers, and a way to build its loader as any rank would."""

import contextlib
from unittest import mock

import torch


class Numbers:
    def __init__(self, count):
        self.count, self.read = count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.read.append(index)
        return index

    def collater(self, samples):
        return {"id": samples}


def as_rank(rank, world_size):
    """Have torch.distributed report these. A world of one has no process group."""
    if world_size == 1:
        return contextlib.nullcontext()
    answers = {"is_initialized": lambda: True, "get_rank": lambda: rank, "get_world_size": lambda: world_size}
    return mock.patch.multiple(torch.distributed, **answers)
