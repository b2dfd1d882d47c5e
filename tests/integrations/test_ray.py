"""Each launch of Ray Train starts half a dozen processes that import torch, so only one is made by default."""

import os
import shutil

import pytest

from tests.integrations.corpus import GOOD, Run
from tests.integrations.ranks import launch

pytestmark = pytest.mark.slow


@pytest.fixture
def on_ray(ray_address):
    def go(run, workers, kill_after=None):
        record, line = run.prepare("--address", ray_address, "--workers", workers)
        assert launch(1, "ray_runs:run", line, record, kill_after)[0] == [kill_after is not None]
        return run.collect(record)

    return go


def test_a_run_killed_on_ray_leaves_a_checkpoint_that_resumes_on_more_ranks(manifest, by_hand, on_ray, tmp_path):
    run = Run("ray", manifest, tmp_path)
    on_ray(run, 2, kill_after=13)
    assert run.steps == by_hand[0][:13]
    shutil.copy(max(tmp_path.glob("output/checkpoint_*/last.pt")), tmp_path / "output")
    run.example = "ddp"
    assert run.go(3) == 12
    assert run.epochs() == [GOOD, GOOD]


@pytest.mark.skipif(
    not os.environ.get("AVFEED_TEST_RAY_RESUME"), reason="resuming on Ray takes minutes; set AVFEED_TEST_RAY_RESUME=1"
)
@pytest.mark.timeout(900)
def test_ray_train_resumes_on_as_many_workers_on_fewer_and_on_more(manifest, by_hand, on_ray, tmp_path):
    run = Run("ray", manifest, tmp_path)
    on_ray(run, 2, kill_after=5)
    # Ray takes note of a checkpoint a moment after `report`, so the one before may be its latest.
    assert on_ray(run, 2, kill_after=13) in (2, 4)
    assert run.steps == by_hand[0][:13]
    assert on_ray(run, 1, kill_after=17) in (10, 12)
    assert on_ray(run, 2) in (14, 16)
    assert run.epochs() == [GOOD, GOOD]
