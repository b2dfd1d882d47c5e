"""Batches on a GPU. `make gpu` runs these on a real one; everywhere they also run on a stand-in."""

import os
import threading
from itertools import islice

import numpy as np
import pytest
import torch
import torch.distributed as dist

from avfeed import AvfeedWarning, Loader
from avfeed._loader import pinning
from avfeed._loader.host_arrays import walk
from avfeed.compat import salmonn
from avfeed.recipes import Clips, LipSync, Waveform
from tests.support.cuda import StandIn
from tests.support.loading import Noise

RECIPES = [LipSync(size=64), Clips(seconds=1.0, size=32), Waveform(normalize=True, masking={})]
PROCESSES = [0, pytest.param(1, marks=pytest.mark.slow)]


@pytest.fixture
def stand_in(monkeypatch):
    cuda = StandIn(monkeypatch)
    yield cuda
    assert cuda.faults == []


class Gpu:
    """A real GPU, or the stand-in. It records what the loader copies to it from memory that is not pinned."""

    def __init__(self, stand_in, monkeypatch):
        self.is_real, self.unpinned = stand_in is None, []
        self.is_pinned = stand_in.is_pinned if stand_in else None
        self._weights = torch.randn(8192, 8192, device="cuda") if self.is_real else None
        to = torch.Tensor.to

        def checked_to(tensor, *where, **how):
            if how.get("non_blocking") and tensor.is_cpu and tensor.numel() and not self.has_pinned(tensor):
                self.unpinned.append(tensor.shape)
            return to(tensor, *where, **how)

        monkeypatch.setattr(torch.Tensor, "to", checked_to)

    def has_pinned(self, tensor):
        return tensor.is_pinned() if self.is_real else self.is_pinned(tensor.data_ptr(), 1)

    def lag(self):
        """Queue work that later kernels must wait for, while the host goes on."""
        if self.is_real:
            torch.mm(self._weights, self._weights)


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.gpu), "stand-in"])
def gpu(request, monkeypatch):
    return Gpu(None if request.param == "real" else request.getfixturevalue("stand_in"), monkeypatch)


def assert_gives_the_hosts_batches(gpu, source, recipe, processes=0, **options):
    def tensors(batch):
        found = []
        walk(batch, lambda value: torch.is_tensor(value) and found.append(value))
        return found

    def by_name(batch):
        return {name: [tensor.clone() for tensor in tensors(value)] for name, value in batch.items()}

    copies = []
    with Loader(source, recipe, batch_size=2, device="cuda", processes=processes, **options) as loader:
        for batch in islice(loader.forever(), 40 if gpu.is_real else 6):
            gpu.lag()  # the clones wait behind it, while the host drops this batch and goes on
            assert all(tensor.is_cuda == gpu.is_real for tensor in tensors(batch))
            copies.append(by_name(batch))
    with Loader(source, recipe, batch_size=2, output="torch", processes=0, **options) as loader:
        for copy, host in zip(copies, loader.forever(), strict=False):
            torch.testing.assert_close(copy, by_name(host), atol=1e-5, rtol=0, check_device=False)
    assert gpu.unpinned == []


@pytest.mark.parametrize("processes", [0, pytest.param(2, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: type(recipe).__name__)
def test_batches_stay_whole_while_the_gpu_lags_behind_the_host(gpu, speech_folder, face_folder, recipe, processes):
    assert_gives_the_hosts_batches(gpu, face_folder if recipe.kind == "video" else speech_folder, recipe, processes)


@pytest.mark.parametrize("processes", PROCESSES)
def test_what_a_transform_makes_arrives_from_pinned_memory(gpu, catalog, processes):
    def transform(batch, rng):
        noise = batch["noise"] + rng.random((2, 40_000), np.float32)
        odd = {"strided": batch["noise"][:, ::3], "turned": noise.reshape(2, 200, 200).transpose(2, 0, 1)}
        odd |= {"flipped": noise[:, ::-1], "repeated": np.broadcast_to(noise[0], (3, 40_000))}
        return batch | odd | {"noise": noise, "rows": list(noise), "empty": np.zeros((2, 0)), "one": np.array(1.5)}

    assert_gives_the_hosts_batches(gpu, catalog, Noise(), processes, transform=transform)


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"prefetch_bytes": 0}], ids=str)
def test_what_a_collate_function_makes_arrives_from_pinned_memory(gpu, options):
    def collate(samples):
        stacked = torch.stack(samples)
        return {"x": stacked, "half": stacked.bfloat16(), "pair": (stacked[:, :5], stacked.T)}

    assert_gives_the_hosts_batches(gpu, list(torch.rand(7, 50_000)), collate, **options)


@pytest.mark.parametrize("processes", PROCESSES)
def test_close_unpins_all_memory(gpu, catalog, monkeypatch, processes):
    blocks, pin = [], pinning.Pinner._pin
    monkeypatch.setattr(pinning.Pinner, "_pin", lambda pinner, block: (pin(pinner, block), blocks.append(block)))
    with Loader(catalog, Noise(), batch_size=2, device="cuda", processes=processes) as loader:
        batch = next(iter(loader))
        assert gpu.has_pinned(torch.from_numpy(np.frombuffer(blocks[0], np.uint8)))
    assert not any(gpu.has_pinned(torch.from_numpy(np.frombuffer(block, np.uint8))) for block in blocks)
    assert torch.equal(
        batch["noise"].cpu(), next(iter(Loader(catalog, Noise(), batch_size=2, output="torch")))["noise"]
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_does_not_part_the_gpu_from_the_pinned_memory(gpu, catalog):
    with Loader(catalog, Noise(), batch_size=2, device="cuda") as loader:
        for batch, host in zip(loader, Loader(catalog, Noise(), batch_size=2), strict=True):
            if loader.step == 3:
                os.waitpid(os.fork() or os._exit(0), 0)
            np.testing.assert_array_equal(batch["noise"].cpu().numpy(), host["noise"])


@pytest.mark.skipif(
    not dist.is_available(), reason="this torch has no torch.distributed; install PyPI's build for Linux"
)
@pytest.mark.parametrize("backend", [pytest.param("nccl", marks=pytest.mark.gpu), "gloo"])
def test_one_rank_trains_and_resumes_in_a_process_group(catalog, tmp_path, monkeypatch, backend):
    device = "cuda" if backend == "nccl" else "cpu"
    for name in "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME":
        monkeypatch.setenv(name, "lo")
    dist.init_process_group(backend, init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with Loader(catalog, Noise(), batch_size=2, device=device) as loader:
            seen = list(islice(loader, 3))
            states = [loader.state_dict()]
        dist.broadcast_object_list(states)
        with Loader(catalog, Noise(), batch_size=2, device=device) as loader:
            loader.load_state_dict(states[0])
            for batch in loader:
                dist.all_reduce(batch["noise"])
                seen.append(batch)
        for batch, host in zip(seen, Loader(catalog, Noise(), batch_size=2), strict=True):
            np.testing.assert_array_equal(batch["noise"].cpu().numpy(), host["noise"])
    finally:
        dist.destroy_process_group()


@pytest.mark.gpu
def test_salmonn_moves_nested_samples_to_the_gpu():
    moved = salmonn.prepare_sample({"wave": torch.arange(3), "more": [torch.ones(2), "text"]})
    assert moved["wave"].is_cuda and moved["more"][0].is_cuda
    assert (moved["wave"].tolist(), moved["more"][1]) == ([0, 1, 2], "text")


@pytest.mark.parametrize("processes", PROCESSES)
def test_pinning_keeps_off_the_trainers_thread_and_within_prefetch_bytes(stand_in, catalog, processes):
    batch_bytes, limit = 2 * 4 * 140_000 + (1 << 17), 4 << 20  # just over 1 MiB, which torch would round to 2
    options = {"batch_size": 2, "workers": 4, "prefetch": 20, "prefetch_bytes": limit, "processes": processes}
    with Loader(catalog, Noise(140_000), device="cuda", **options) as loader:
        assert len(list(islice(loader.forever(), 30))) == 30
    assert all(stand_in.copies) and threading.current_thread() not in stand_in.pinning_threads
    assert batch_bytes < stand_in.peak_pinned <= limit + 4 * batch_bytes
    assert stand_in.pinned == {}


@pytest.mark.parametrize("processes", PROCESSES)
def test_running_out_of_pinned_memory_names_the_batch(stand_in, catalog, processes):
    stand_in.register_status = 2
    with pytest.raises(MemoryError, match=r"2 items \(.*000\.wav.*cannot get 3\d\d kB of pinned memory"):
        next(iter(Loader(catalog, Noise(), batch_size=2, shuffle=False, device="cuda", processes=processes)))


def test_batches_still_arrive_where_cuda_cannot_pin(stand_in, catalog):
    stand_in.register_status = 801
    with pytest.warns(AvfeedWarning, match="error 801") as caught:
        batches = list(Loader(catalog, Noise(), batch_size=2, device="cuda"))
    assert len(caught) == 1
    for batch, host in zip(batches, Loader(catalog, Noise(), batch_size=2), strict=True):
        np.testing.assert_array_equal(batch["noise"], host["noise"])


@pytest.mark.parametrize(("device", "expected"), [("cuda", 2), ("cuda:3", 3), (None, 2)])
def test_workers_select_the_ranks_gpu(stand_in, device, expected):
    torch.cuda.set_device(2)
    loader = Loader([0, 1, 2], lambda samples: {"gpu": torch.cuda.current_device()}, workers=2, device=device)
    assert [batch["gpu"] for batch in loader] == [expected] * 3
    assert torch.cuda.current_device() == 2
