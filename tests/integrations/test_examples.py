"""Each example, on its real framework, with token budgets, corrupt files and gradient accumulation."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integrations.corpus import GOOD, Run

pytestmark = pytest.mark.slow
EXAMPLES = ["ddp", "dcp", "accelerate", "lightning", "transformers"]


def evaluated(printed):
    ((items, loss),) = re.findall(r"evaluated (\d+) items: loss ([\d.]+)", printed)
    return int(items), float(loss)


@pytest.fixture(scope="module", params=EXAMPLES)
def unbroken(request, manifest, tmp_path_factory):
    run = Run(request.param, manifest, tmp_path_factory.mktemp(request.param))
    run.go(2)
    return run


def test_training_descends_the_mean_loss_of_the_valid_rows(unbroken, by_hand):
    steps, weights, _ = by_hand
    assert any(not batch for step in steps for rank in step for batch in rank), "no batch is all filler"
    assert unbroken.steps == steps
    assert unbroken.epochs() == [GOOD, GOOD]
    assert unbroken.weights == pytest.approx(weights, abs=1e-5)


def test_a_killed_run_ends_with_the_batches_and_weights_of_an_unbroken_one(unbroken, tmp_path):
    epoch, run = len(unbroken.steps) // 2, Run(unbroken.example, unbroken.source, tmp_path)
    run.go(2, kill_after=3)
    assert run.go(2, kill_after=epoch + 1) == 2
    assert run.go(2) == epoch
    assert (run.steps, run.weights) == (unbroken.steps, unbroken.weights)


@pytest.mark.parametrize("example", EXAMPLES[1:])  # ddp's turn is under torchrun, below, and in test_ray.py
def test_resume_on_fewer_and_more_ranks_trains_each_good_item_once(example, manifest, tmp_path):
    run = Run(example, manifest, tmp_path)
    run.go(3, kill_after=3)
    assert run.go(2, kill_after=13) == 2
    assert len(run.epochs()) == 2, "this kill should fall in the second epoch"
    assert run.go(3, epochs=3, accumulate=3) == 12
    assert run.epochs() == [GOOD] * 3


def test_evaluation_counts_each_item_once_on_any_number_of_ranks(unbroken, by_hand):
    expected = 101, pytest.approx(by_hand[2], abs=1e-5)
    assert evaluated(unbroken.printed) == expected
    for world_size in (1, 8) if unbroken.example in ("ddp", "transformers") else ():
        assert unbroken.go(world_size) is None, "a finished run trained on"
        assert evaluated(unbroken.printed) == expected


def test_torchrun_resumes_a_run_that_was_killed_on_three_ranks(manifest, tmp_path):
    run = Run("ddp", manifest, tmp_path)
    run.go(3, kill_after=3)
    record, line = run.prepare(epochs=1)
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path / 'meeting'}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    printed = subprocess.check_output(
        [*torchrun, "-m", "tests.integrations.watched", "ddp", record, *line],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "CUDA_VISIBLE_DEVICES": ""},
        text=True,
    )
    assert run.collect(record) == 2
    assert run.epochs() == [GOOD]
    assert evaluated(printed)[0] == 101
