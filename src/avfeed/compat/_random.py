"""Randomness for the drop-ins, whose callers pass no generator and never call `set_epoch`."""

import numpy as np

from avfeed._base.errors import require
from avfeed._plan.keys import derive, generator, sample_key

_torch = require("torch", "torch")


def fresh_key() -> int:
    """Return a new 64-bit key, from one draw from torch's global generator.

    `torch.manual_seed` seeds that generator, and a `DataLoader` reseeds it for each worker that it starts. So keys
    differ between calls, workers and epochs, and a run is reproducible from its seed. Inside an `avfeed.Loader`, the
    key is derived from the sample's key instead, which makes resuming exact.
    """
    key = sample_key.get()
    if key is not None:
        sample_key.set(derive(key, 0))
        return derive(key, 1)
    return derive(_torch.empty((), dtype=_torch.int64, device="cpu").random_().item(), 0)


def fresh_rng() -> np.random.Generator:
    """Return a new generator, on a `fresh_key`."""
    return generator(fresh_key())
