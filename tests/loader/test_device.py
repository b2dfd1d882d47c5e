from itertools import islice

import numpy as np
import pytest
import torch

from avfeed import Loader, MediaError
from avfeed.recipes import AudioText, Clips, LipSync, Waveform
from tests.support.loading import Noise

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"))
RECIPES = [LipSync(size=64), Clips(seconds=1.0, size=32), Waveform(normalize=True, masking={}), AudioText(), Noise()]


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: type(recipe).__name__)
def test_a_device_gives_what_the_host_does(speech_folder, face_folder, recipe, device):
    source = face_folder if recipe.kind == "video" else speech_folder / "train.jsonl"
    pairs = zip(Loader(source, recipe, batch_size=3, device=device), Loader(source, recipe, batch_size=3), strict=True)
    for moved, host in pairs:
        assert moved.keys() == host.keys()
        for name, value in host.items():
            if isinstance(value, np.ndarray):
                assert moved[name].device.type == device
                torch.testing.assert_close(moved[name].cpu(), torch.from_numpy(value), atol=1e-5, rtol=0)
            else:
                assert moved[name] == value


def test_no_buffer_is_reused_while_its_copy_is_in_flight(catalog, monkeypatch):
    def addresses():
        with Loader(catalog, Noise(), batch_size=2, remainder="drop", device="cpu") as loader:
            return {batch["noise"].data_ptr() for batch in islice(loader.forever(), 30)}

    assert len(addresses()) < 10
    monkeypatch.setattr(torch.cpu.Event, "query", lambda event: False)
    assert len(addresses()) == 30


def test_copying_ahead_does_not_bring_an_error_forward(damage):
    loader = Loader(damage(9), Noise(), batch_size=2, shuffle=False, device="cpu", on_error="raise")
    with pytest.raises(MediaError, match=r"009\.wav"):
        list(loader)
    assert loader.step == 4


def test_an_unknown_device_is_refused(catalog):
    with pytest.raises(ValueError, match="'gpu'"):
        Loader(catalog, Noise(), device="gpu")
