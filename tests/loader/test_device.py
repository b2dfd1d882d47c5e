import pickle
from collections import namedtuple
from itertools import islice
from unittest import mock

import numpy as np
import pytest
import torch

from avfeed import Loader, MediaError
from avfeed._loader.device import Mover, select_gpu, select_gpu_later
from avfeed.recipes import AudioText, Clips, LipSync, Waveform
from tests.support.loading import Noise

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
RECIPES = [LipSync(size=64), Clips(seconds=1.0, size=32), Waveform(normalize=True, masking={}), AudioText(), Noise()]


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: type(recipe).__name__)
def test_a_device_gives_what_the_host_does(speech_folder, face_folder, recipe, device):
    source = face_folder if recipe.kind == "video" else speech_folder / "train.jsonl"
    loader = pickle.loads(pickle.dumps(Loader(source, recipe, batch_size=3, device=device)))  # as spawning trainers do
    for moved, host in zip(loader, Loader(source, recipe, batch_size=3), strict=True):
        assert moved.keys() == host.keys()
        for name, value in host.items():
            if isinstance(value, np.ndarray):
                assert moved[name].device.type == device
                torch.testing.assert_close(moved[name].cpu(), torch.from_numpy(value), atol=1e-5, rtol=0)
            else:
                assert moved[name] == value


@pytest.mark.skipif(not hasattr(torch.cpu, "Event"), reason="torch.cpu has no Event; run `pip install -U torch`")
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


def test_named_tuples_reach_the_device_unless_they_have_rules_of_their_own():
    Pair = namedtuple("Pair", "array tensor")
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(2)])

    def collate(samples):
        return {"pair": Pair(np.array(samples), torch.ones(1)), "packed": packed}

    (batch,) = Loader([7], collate, device="meta")
    assert batch["pair"].array.is_meta and batch["pair"].tensor.is_meta
    assert batch["packed"] is packed


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_unsigned_arrays_keep_their_values_on_any_torch(dtype):
    top = np.iinfo(dtype).max
    (batch,) = Loader([7], lambda samples: {"ids": np.array([0, top], dtype)}, output="torch")
    assert batch["ids"].tolist() == [0, top]
    assert batch["ids"].dtype == getattr(torch, dtype.__name__, torch.int64)


def test_an_unknown_device_is_refused(catalog):
    with pytest.raises(ValueError, match="'gpu'"):
        Loader(catalog, Noise(), device="gpu")


@pytest.mark.parametrize(("base", "options"), [(LipSync, {"size": 64}), (Clips, {"seconds": 0.2, "size": 32})])
def test_a_subclass_sees_the_finished_batch_whatever_the_device(face_folder, base, options):
    class Measured(base):
        def finish(self, batch):
            return {**batch, "top": batch["video"].max(keepdims=True), "keys": sorted(batch)}

    moved, host = (next(iter(Loader(face_folder, Measured(**options), device=device))) for device in ("cpu", None))
    assert (moved["top"].item(), moved["keys"]) == (host["top"].item(), host["keys"])


def test_a_gpu_that_is_not_there_is_refused(catalog, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(ValueError, match=r"'cuda:2'.* 2 CUDA"):
        Loader(catalog, Noise(), device="cuda:2")


def test_a_copy_to_a_gpu_is_made_on_that_gpu_and_awaited_before_use(monkeypatch):
    cuda = mock.MagicMock()
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: True)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *to, **how: (cuda.copy(*to, **how), tensor)[1])
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: cuda.keep_for(stream))
    mover = Mover("cuda:3", cuda.finish)
    mover.complete(*mover.start({"video": np.zeros(4)}))
    steps = (
        "Stream device device().__enter__ stream stream().__enter__ copy Event Event().record stream().__exit__ "
        "device().__exit__ current_stream Event().wait keep_for finish"
    )
    assert [name for name, *_ in cuda.mock_calls if "__bool__" not in name] == steps.split()
    for call in cuda.Stream, cuda.device, cuda.current_stream:
        call.assert_called_once_with(torch.device("cuda:3"))
    cuda.Event().record.assert_called_once_with(cuda.Stream())
    for call in cuda.Event().wait, cuda.keep_for:
        call.assert_called_once_with(cuda.current_stream())


@pytest.mark.parametrize("device", ["mps", "xpu", "hpu"])
def test_a_kind_of_device_that_is_not_there_is_refused_at_once(catalog, device):
    if getattr(getattr(torch, device, None), "is_available", torch.backends.mps.is_available)():
        pytest.skip(f"this machine has a {device} device; run this on one without")
    with pytest.raises(ValueError, match=f"device(='{device}', but torch cannot use it| must be one)"):
        Loader(catalog, Noise(), device=device)


def test_mps_gets_no_double_precision(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *to, **how: tensor)
    mover = Mover("mps", lambda batch: batch)
    host = {"start": np.array([0.5]), "more": [np.array([2j]), torch.ones(1).double()], "index": np.array([2**40])}
    batch = mover.complete(*mover.start(host))
    single = [torch.tensor([2j], dtype=torch.complex64), torch.ones(1)]
    torch.testing.assert_close(batch, {"start": torch.tensor([0.5]), "more": single, "index": torch.tensor([2**40])})


@pytest.mark.skipif(not hasattr(torch.cpu, "Event"), reason="torch.cpu has no Event; run `pip install -U torch`")
def test_copies_that_lag_count_against_prefetch_bytes(catalog, monkeypatch):
    monkeypatch.setattr(torch.cpu.Event, "query", lambda event: False)
    with Loader(catalog, Noise(), batch_size=2, remainder="drop", device="cpu", prefetch_bytes=1 << 20) as loader:
        assert len({batch["noise"].data_ptr() for batch in islice(loader.forever(), 30)}) <= 7


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA may be initialized already; set CUDA_VISIBLE_DEVICES=-1")
def test_a_worker_process_selects_its_gpu_only_if_its_code_starts_cuda(monkeypatch):
    selected = []
    monkeypatch.setattr(torch.cuda, "set_device", selected.append)
    monkeypatch.setattr(torch.cuda, "_queued_calls", at_start := [])
    select_gpu_later(3)
    select_gpu(3)
    assert selected == []
    for call, _ in at_start:
        call()
    assert selected == [3]
