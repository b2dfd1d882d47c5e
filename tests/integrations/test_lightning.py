import pytest

from tests.integrations.ranks import launch

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("manifest")]


@pytest.mark.parametrize(
    ("first", "then"),
    [({}, {}), ({"max_steps": 99}, {"max_steps": 99}), ({"max_steps": 4}, {})],
    ids=["by epochs", "by steps", "stopped inside the last epoch"],
)
def test_a_checkpoint_from_any_moment_resumes_on_any_number_of_ranks(first, then):
    (found,), _ = launch(1, "lightning_runs:resumed_from_everywhere", first, then)
    assert {path.partition("-")[0] for path, _ in found} == {"batch", "validation", "epoch"}
    for case, (batches, expected, validated) in found.items():
        assert batches == expected, case
        assert validated == sorted({epoch for epoch, _ in expected}), case


def test_limit_train_batches_ends_a_resumed_epoch_where_it_ends_an_unbroken_one():
    (found,), _ = launch(1, "lightning_runs:resumed_under_a_limit")
    assert len(found) == 12
    for batches, expected in found:
        assert batches == expected


@pytest.fixture(scope="module")
def changed(manifest):
    return launch(1, "lightning_runs:resumed_with_changes")[0][0]


def test_a_checkpoint_that_was_saved_without_the_callback_resumes(changed):
    assert changed["saved without"] == changed["expected"]


def test_another_accumulation_count_loses_nothing(changed):
    assert changed["multiple"] == changed["expected multiple"]


def test_a_changed_plan_is_refused_unless_not_strict(changed):
    assert "seed (0 there, 1 here)" in changed["seed"]
    assert [epoch for epoch, _ in changed["seed, not strict"]] == [1] * 5


def test_what_lightning_cannot_resume_is_refused(changed):
    assert "resume with the batch_size of the checkpoint" in changed["mix"]
    assert "one avfeed.Loader, got list" in changed["two loaders"]
