"""Drop-in replacements for Amphion's VALL-E datasets, collators and batching."""

from avfeed.compat._amphion_batching import VALLECollator, VALLETestCollator, VariableSampler, batch_by_size
from avfeed.compat._amphion_prompts import VALLETestDataset
from avfeed.compat._amphion_training import VALLEDataset

__all__ = [
    "VALLECollator",
    "VALLEDataset",
    "VALLETestCollator",
    "VALLETestDataset",
    "VariableSampler",
    "batch_by_size",
]
