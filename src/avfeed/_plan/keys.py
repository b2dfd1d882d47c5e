"""Keyed randomness: integer hashing only, so that nothing here changes with NumPy's version.

The hash is SplitMix64's finaliser. Every order and sample key derives from it, so it is part of the state format.
"""

from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

# Each use of the seed hashes in its own tag, so that no two of them are correlated.
ITEMS, BATCHES, CLASSES, SAMPLES, MIXING, SOURCES, TIES, OFFSETS, BATCH_KEYS, BLOCKS = range(10)

_MASK = (1 << 64) - 1
_GOLDEN = 0x9E3779B97F4A7C15
_FIRST, _SECOND = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def derive(key: int, *parts: int) -> int:
    """Hash integers into one 64-bit key. `derive(key, 0)`, `derive(key, 1)`, ... are independent draws."""
    for part in parts:
        x = (key + (part + 1) * _GOLDEN) & _MASK
        x = ((x ^ x >> 30) * _FIRST) & _MASK
        x = ((x ^ x >> 27) * _SECOND) & _MASK
        key = x ^ x >> 31
    return key


def derive_each(keys: NDArray[np.uint64] | int, parts: NDArray[np.integer] | int) -> NDArray[np.uint64]:
    """`derive(key, part)` element by element."""
    steps = np.atleast_1d(np.asarray(parts)).astype(np.uint64)
    steps += np.uint64(1)
    steps *= np.uint64(_GOLDEN)
    x: NDArray[np.uint64] = steps + np.asarray(keys, dtype=np.uint64)
    x ^= x >> np.uint64(30)
    x *= np.uint64(_FIRST)
    x ^= x >> np.uint64(27)
    x *= np.uint64(_SECOND)
    x ^= x >> np.uint64(31)
    return x


def uniforms(keys: Sequence[int], count: int) -> NDArray[np.float64]:
    """`[len(keys), count]` independent draws from [0, 1)."""
    return (derive_each(np.array(keys, np.uint64)[:, None], np.arange(count)) >> np.uint64(11)) * 2.0**-53


def seed_keys(seeds: Sequence[int], tag: int) -> NDArray[np.uint64]:
    """Each source's key for one use of its seed."""
    return np.array([derive(0, seed, tag) for seed in seeds], np.uint64)


def generator(key: int) -> np.random.Generator:
    """The generator that a recipe is given for a sample's key."""
    return np.random.Generator(np.random.PCG64(key))


def key_of(rng: np.random.Generator) -> int:
    """The key that `generator` made `rng` from, if nothing has been drawn from it; otherwise a fresh draw."""
    seed, state = getattr(rng.bit_generator.seed_seq, "entropy", None), rng.bit_generator.state
    drawn = int(rng.integers(1 << 64, dtype=np.uint64))  # in any case, so that a second call gives another key
    if isinstance(seed, int) and seed <= _MASK and isinstance(rng.bit_generator, np.random.PCG64):
        return seed if state == generator(seed).bit_generator.state else drawn
    return drawn


# While a loader reads from a map-style dataset, this holds the sample's key, so that drop-ins draw repeatably.
sample_key: ContextVar[int | None] = ContextVar("sample_key", default=None)
