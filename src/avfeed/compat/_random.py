"""Randomness for the drop-ins, whose callers pass no generator and never call `set_epoch`."""

import numpy as np

from avfeed._base.errors import require
from avfeed._plan.keys import derive, generator, sample_key

_torch = require("torch", "torch")


def fresh_key() -> int:
    """Return a new key, whose 64 bits come from one draw from torch's global generator.

    That is the generator that `torch.manual_seed` fixes, and that a `DataLoader` seeds anew for each worker that it
    starts. So calls differ, within a worker, between workers and between epochs, and a run repeats under its seed.
    On an `avfeed.Loader` the sample's own key takes its place, which makes a resumed run exact.
    """
    key = sample_key.get()
    if key is not None:
        sample_key.set(derive(key, 0))
        return derive(key, 1)
    return derive(_torch.empty((), dtype=_torch.int64, device="cpu").random_().item(), 0)


def fresh_rng() -> np.random.Generator:
    """Return a new generator, on a `fresh_key`."""
    return generator(fresh_key())
