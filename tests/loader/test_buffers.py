from itertools import islice

import numpy as np
import pytest
import torch

from avfeed import Loader
from tests.support.loading import Noise

KEEP = {
    "whole": lambda noise: noise,
    "slice of a slice": lambda noise: noise[1][10:20],
    "torch view": lambda noise: torch.as_tensor(noise)[1, ::7],
    "dlpack": lambda noise: torch.from_dlpack(noise[0]),
    "numpy dlpack": lambda noise: np.from_dlpack(noise[0]),
    "memoryview": lambda noise: memoryview(np.asarray(noise)[0]),
}


@pytest.mark.parametrize(
    "options",
    [{"workers": 0}, {"workers": 3, "output": "torch"}, {"device": "cpu"}, {"processes": 1}],
    ids=lambda options: " ".join(options),
)
def test_nothing_that_the_user_keeps_is_overwritten(catalog, options):
    kept = []
    with Loader(catalog, Noise(), batch_size=2, remainder="drop", **options) as loader:
        batches = loader.forever()
        for name, keep in 3 * list(KEEP.items()):
            view = keep(next(batches)["noise"])
            kept.append((name, view, np.asarray(view).copy()))
            assert len(list(islice(batches, 2))) == 2
    assert [name for name, view, copy in kept if not np.array_equal(view, copy)] == []


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"processes": 1}], ids=str)
def test_dropped_batches_are_reused(catalog, options):
    with Loader(catalog, Noise(), batch_size=2, remainder="drop", **options) as loader:
        addresses = {batch["noise"].ctypes.data for batch in islice(loader.forever(), 60)}
    assert len(addresses) <= 6
