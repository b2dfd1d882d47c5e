import subprocess
import sys

import pytest

from tests.integrations.ranks import launch

pytestmark = pytest.mark.slow


def test_ranks_that_disagree_all_fail_at_their_first_batch(manifest):
    ranks, _ = launch(3, "plain_runs:first_steps")
    for rank in ranks:
        for name in "items", "seed", "batch_size":
            assert "have different plans" in rank[name]
            assert f"{name} (" in rank[name]
        assert rank["alone"] == ranks[0]["alone"]
    assert len({item for rank in ranks for item in rank["agreed"]}) == 6


def test_subgroups_may_have_data_of_their_own():
    ranks, _ = launch(4, "plain_runs:subgroups")
    assert ranks == [(5, 5, [0, 4]), (5, 5, [1, 5]), (6, 6, [2, 6]), (6, 6, [3, 7])]


def test_after_a_restart_plans_are_compared_with_those_of_the_same_round():
    for first, second, third in launch(2, "plain_runs:restarts")[0]:
        assert first == second == 15
        assert "different plans: seed (" in third


def test_a_forked_child_and_a_rank_that_outlives_the_store_do_without_it():
    assert launch(2, "plain_runs:without_the_store")[0] == [(8, 8)] * 2


def test_a_rank_that_waits_in_vain_says_so():
    (waited,), silent = launch(2, "plain_runs:one_rank_never_builds")[0]
    assert "only 1 of 2 ranks have built this loader" in waited and not silent


@pytest.mark.parametrize("bound", [False, True])
def test_ranks_count_each_other_where_no_variable_does(bound):
    assert launch(3, "plain_runs:workers_with_no_local_size", bound)[0] == [16] * 3


def without(packages, code, *arguments):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({packages!r}))\n"
    return subprocess.check_output([sys.executable, "-c", blocked + code, *arguments], text=True)


def test_numpy_batches_need_no_torch(speech_folder):
    code = """
import avfeed
from avfeed.recipes import Waveform
options = dict(batch_size=4, remainder="fill", pad_to=16000, world_size=2)
for rank in 0, 1:
    loader = avfeed.Loader(sys.argv[1], Waveform(max_samples=16000), rank=rank, **options)
    loader.load_state_dict(loader.state_dict())
    print({(type(batch["audio"]).__name__, batch["audio"].shape) for batch in loader})
"""
    assert without(["torch"], code, speech_folder).splitlines() == ["{('ndarray', (4, 16000))}"] * 2


def test_a_missing_framework_is_named_with_the_command_that_adds_it():
    code = """
for name in "lightning", "transformers":
    try:
        __import__("avfeed.integrations." + name)
    except ImportError as error:
        print(error)
"""
    assert without(["torch", "lightning", "transformers"], code).splitlines() == [
        "this integration needs lightning: run `pip install lightning`",
        "this integration needs torch: run `pip install transformers accelerate torch`",
    ]
