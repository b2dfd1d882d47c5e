import os
import threading
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

from avfeed import AvfeedWarning, Loader, Sample, Window
from avfeed import transforms as T
from avfeed._base import cores
from avfeed._loader import parallelism
from avfeed._loader.inspection import parts_of
from avfeed.outputs import Audio, Text, Video
from avfeed.recipes import AudioText, Clips, CodecTTS, Frames, Images, LipSync, Waveform
from tests.support.loading import counted, digests, draw

SRUN = "SLURM_STEP_TASKS_PER_NODE=8(x2) SLURM_TASKS_PER_NODE=8(x2) SLURM_NODEID=1"


@pytest.mark.parametrize(
    ("launch", "variables", "mask", "job", "share"),
    [
        ("alone", "", 96, 96, 96),
        ("alone under taskset", "", 4, 96, 4),
        ("torchrun", "LOCAL_WORLD_SIZE=8 WORLD_SIZE=64", 96, 96, 12),
        ("torchrun, bound", "LOCAL_WORLD_SIZE=8", 12, 96, 12),
        ("torchrun in a small container", "LOCAL_WORLD_SIZE=8", 16, 16, 2),
        ("more ranks than cores", "LOCAL_WORLD_SIZE=8", 2, 2, 1),
        ("Lightning", "MASTER_ADDR=127.0.0.1 WORLD_SIZE=8 LOCAL_RANK=3 NODE_RANK=0", 96, 96, 12),
        ("DeepSpeed", "LOCAL_SIZE=8 WORLD_SIZE=16", 96, 96, 12),
        ("Open MPI, bound to cores", "OMPI_COMM_WORLD_LOCAL_SIZE=8", 12, 96, 12),
        ("Open MPI, bound to sockets", "OMPI_COMM_WORLD_LOCAL_SIZE=8", 48, 96, 12),
        ("MPICH", "MPI_LOCALNRANKS=8", 96, 96, 12),
        ("srun", SRUN, 96, 96, 12),
        ("srun, uneven", "SLURM_STEP_TASKS_PER_NODE=8(x2),4 SLURM_NODEID=2", 96, 96, 24),
        ("srun -c, unbound", f"{SRUN} SLURM_CPUS_PER_TASK=6", 96, 96, 6),
        ("submitit", f"{SRUN} SLURM_CPUS_PER_TASK=12 LOCAL_WORLD_SIZE=8", 12, 12, 12),
        ("torchrun in srun", "SLURM_TASKS_PER_NODE=1 SLURM_CPUS_PER_TASK=48 LOCAL_WORLD_SIZE=4", 96, 96, 12),
        ("alone in sbatch -n32", "SLURM_TASKS_PER_NODE=32", 32, 32, 32),
    ],
)
def test_the_default_workers_are_the_ranks_fair_share(monkeypatch, launch, variables, mask, job, share):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    monkeypatch.setattr(cores, "affinity", lambda: set(range(mask)))
    monkeypatch.setattr(cores, "job_cores", lambda: job)
    monkeypatch.setattr(cores, "cpu_quota", lambda: float("inf"))
    assert parts_of(Loader(range(9))).workers == share
    monkeypatch.setattr(cores, "cpu_quota", lambda: 1.0)
    assert parts_of(Loader(range(9))).workers == 1


@pytest.mark.parametrize(
    ("membership", "name"),
    [("0::/job/task", "job/cpuset.cpus.effective"), ("3:cpuset:/job/task", "cpuset/job/cpuset.effective_cpus")],
)
def test_the_jobs_cores_are_those_of_its_cpuset(tmp_path, monkeypatch, membership, name):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text("0-11,40,48-59\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(cores, "affinity", lambda: {3, 4})
    assert cores.job_cores(tmp_path, tmp_path / "membership") == 25


def test_a_lone_process_that_takes_itself_for_one_of_eight_ranks_warns_once(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    loader = Loader(range(80))
    with pytest.warns(AvfeedWarning, match="reads 1/8 of the data.*SLURM_PROCID.*world_size=1"):
        assert len(counted(loader)) == 10
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(counted(loader)) == len(counted(Loader(range(80), rank=0, world_size=8))) == 10
        assert len(counted(Loader(range(80), world_size=1))) == 80


def torch_threads(item, rng):
    return {"threads": torch.get_num_threads()}


@pytest.mark.parametrize("processes", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_torch_in_a_worker_has_one_thread_and_the_trainer_keeps_its_own(catalog, monkeypatch, processes):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with Loader(catalog, torch_threads, workers=2, processes=processes) as loader:
            assert {batch["threads"].item() for batch in loader} == {1}
        later = []
        thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        assert later == [torch.get_num_threads()] == [2]
    finally:
        torch.set_num_threads(before)


def processes_of(share, monkeypatch, *arguments, **options):
    monkeypatch.setattr(parallelism, "default_workers", lambda: share)
    return Loader(*arguments, **options)._resolved().processes


@pytest.mark.parametrize(("share", "processes"), [(7, 0), (8, 2), (12, 3), (192, 16)])
def test_a_large_share_of_cores_gets_worker_processes(catalog, monkeypatch, share, processes):
    assert processes_of(share, monkeypatch, catalog, Waveform()) == processes


def test_a_short_epoch_gets_no_more_processes_than_steps(catalog, monkeypatch):
    assert processes_of(192, monkeypatch, catalog, Waveform(), batch_size=8) == 3


@pytest.mark.parametrize("options", [{"processes": 0}, {"workers": 0}, {"workers": 4}, {"transform": lambda b, r: b}])
def test_options_keep_a_large_node_on_threads(catalog, monkeypatch, options):
    assert processes_of(96, monkeypatch, catalog, Waveform(), **options) == 0


def test_users_code_stays_in_the_trainers_process(catalog, monkeypatch):
    class Mine(Waveform):
        pass

    for recipe in draw, Mine(), Sample(audio=Audio(16000, lambda audio, rng: audio)):
        assert processes_of(96, monkeypatch, catalog, recipe) == 0
    assert processes_of(96, monkeypatch, [np.zeros(3)] * 4) == 0
    assert parallelism.has_user_code(Sample(audio=Audio(16000), ids=Text(threading.Event().wait)))
    monkeypatch.setitem(Image.OPEN, "MINE", (Mine, None))
    assert processes_of(96, monkeypatch, catalog, Waveform()) == 0


def test_built_in_recipes_and_steps_are_not_users_code(speech_folder):
    speech = T.Speed(), T.Reverb(speech_folder), T.Noise(speech_folder), T.Gain(), T.Mel.whisper(), T.SpecAugment()
    pixels = T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.ColorJitter(0.1), T.Normalize([0] * 3, [1] * 3)
    samples = Sample(audio=Audio(16000, *speech)), Sample(Window(frames=2, fps=12.5), video=Video(*pixels))
    Loader(speech_folder, samples[0]).batch_at(0, 0)  # which may leave more on the steps
    Image.init()
    for recipe in *samples, AudioText(), Clips(), CodecTTS(), Frames(), Images(), LipSync(), Waveform(masking={}):
        assert not parallelism.has_user_code((recipe, parallelism._picture_openers())), recipe


@pytest.mark.slow
def test_a_large_node_gives_the_same_batches(face_folder, monkeypatch):
    recipe = Sample(Window(frames=4), video=Video(T.RandomCrop(32)), audio=Audio(16000))
    expected = digests(Loader(face_folder, recipe, batch_size=2, workers=0))
    monkeypatch.setattr(parallelism, "default_workers", lambda: 8)
    with Loader(face_folder, recipe, batch_size=2) as loader:
        assert digests(loader) == expected
        assert len(loader._pipeline._workers._processes) == 2
