import pytest

from tests.integrations.corpus import GOOD, Run
from tests.integrations.ranks import launch
from tests.support.ray_cluster import local_ray

pytestmark = pytest.mark.slow


def test_ray_train_resumes_on_as_many_workers_on_fewer_and_on_more(manifest, by_hand, tmp_path):
    pytest.importorskip("ray")
    run = Run("ray", manifest, tmp_path)

    def go(workers, kill_after=None):
        record, line = run.prepare("--address", address, "--workers", workers)
        assert launch(1, "ray_runs:run", line, record, kill_after)[0] == [kill_after is not None]
        return run.collect(record)

    with local_ray() as address:
        go(2, kill_after=3)
        assert 0 < go(2, kill_after=13) <= 2
        assert run.steps == by_hand[0][:13]
        assert 10 <= go(1, kill_after=15) <= 12
        assert 12 <= go(2) <= 14
    assert run.epochs() == [GOOD, GOOD]
