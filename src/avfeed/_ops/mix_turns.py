"""Assigns each position of a mix to a source, in C. NumPy is slow at this when there are thousands of sources."""

import numpy as np

from avfeed._ops import native
from avfeed._plan import mixing
from avfeed._plan.keys import Ints


def block_turns(blocks: Ints, shares: Ints) -> tuple[Ints, Ints]:
    """As `mixing.block_turns`, which is the NumPy twin."""
    if native.lib is None:
        return mixing.block_turns(blocks, shares)
    sources, turns = np.empty((2, len(blocks), mixing.BLOCK), np.int64)
    native.lib.block_turns(blocks, shares, sources, turns)
    return sources, turns
