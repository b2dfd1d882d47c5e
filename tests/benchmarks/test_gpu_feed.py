"""As much of `make gpu` as runs without a GPU."""

import sys
from argparse import Namespace

import pytest
import torch

from avfeed.recipes import Waveform
from benchmarks.scale import gpu_feed
from tests import gpu


def test_without_a_gpu_or_a_package_it_fails_and_names_them(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setitem(sys.modules, "soxr", None)
    with pytest.raises(SystemExit, match=r"cannot import soxr; torch \S+ finds no CUDA device. Nothing was run"):
        gpu.main()


def test_a_failed_step_fails_the_run_but_not_the_later_steps(monkeypatch, tmp_path):
    steps = [("one", ["-c", "exit(1)"], 60), ("two", ["-c", f"open({str(tmp_path / 'ran')!r}, 'w')"], 60)]
    monkeypatch.setattr(gpu, "problems", list)
    monkeypatch.setattr(gpu, "steps", lambda: steps)
    with pytest.raises(SystemExit, match=r"failed: one$"):
        gpu.main()
    assert (tmp_path / "ran").exists()


@pytest.mark.slow
def test_the_benchmark_checks_and_times_all_sides(speech_folder, capsys):
    arguments = Namespace(device="cpu", workers=1, rounds=1, seconds=0)
    options = {"batch_size": 2, "transform": gpu_feed.with_gain}
    gpu_feed.compare("Speech", speech_folder, Waveform(), options, arguments)
    assert [line.count("x (") for line in capsys.readouterr().out.splitlines()] == [2, 2]
