"""Randomness for the drop-ins, whose callers pass no generator and never announce an epoch."""

import numpy as np

from avfeed._errors import require

_torch = require("torch", "torch")


def fresh_rng() -> np.random.Generator:
    """Return a new generator, seeded by one draw from torch's global one.

    That is the generator that `torch.manual_seed` fixes, and that a `DataLoader` seeds anew for each worker that it
    starts. So calls differ, within a worker, between workers and between epochs, and a run repeats under its seed.
    """
    seed = _torch.empty((), dtype=_torch.int64, device="cpu").random_().item()
    return np.random.Generator(np.random.PCG64(seed))
