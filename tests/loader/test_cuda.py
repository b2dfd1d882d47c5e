"""What only a real GPU can show. Everything here is skipped without one."""

from itertools import islice

import numpy as np
import pytest
import torch

from avfeed import Loader
from avfeed.compat import salmonn
from avfeed.recipes import Clips, LipSync, Waveform

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
RECIPES = [LipSync(size=64), Clips(seconds=1.0, size=32), Waveform(normalize=True, masking={})]


@pytest.mark.parametrize("processes", [0, 2])
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: type(recipe).__name__)
def test_batches_stay_whole_while_the_gpu_lags_behind_the_host(speech_folder, face_folder, recipe, processes):
    source = face_folder if recipe.kind == "video" else speech_folder
    weights, copies = torch.randn(8192, 8192, device="cuda"), []
    with Loader(source, recipe, batch_size=2, device="cuda", processes=processes) as loader:
        for batch in islice(loader.forever(), 40):
            torch.mm(weights, weights)  # the copies below wait behind it, while the host drops this batch and goes on
            copies.append({name: value.clone() for name, value in batch.items() if torch.is_tensor(value)})
    with Loader(source, recipe, batch_size=2) as loader:
        for copy, host in zip(copies, loader.forever(), strict=False):
            for name, value in copy.items():
                np.testing.assert_allclose(value.cpu().numpy(), host[name], atol=1e-5, rtol=0, err_msg=name)


def test_salmonn_moves_nested_samples_to_the_gpu():
    moved = salmonn.prepare_sample({"wave": torch.arange(3), "more": [torch.ones(2), "text"]})
    assert moved["wave"].is_cuda and moved["more"][0].is_cuda
    assert (moved["wave"].tolist(), moved["more"][1]) == ([0, 1, 2], "text")
