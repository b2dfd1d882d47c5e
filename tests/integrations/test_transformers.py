import math

import pytest

from tests.integrations.ranks import launch

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("manifest")]


def test_every_checkpoint_resumes_on_any_number_of_ranks_and_ends_on_the_planned_step():
    (found,), _ = launch(1, "trainer_runs:resumed_from_everywhere")
    assert len(found) == 24
    for case, (batches, expected, last_step, planned) in found.items():
        assert batches == expected, case
        assert last_step == planned, case


@pytest.fixture(scope="module")
def changed(manifest):
    return launch(1, "trainer_runs:resumed_with_changes")[0][0]


def test_a_save_inside_a_step_leaves_that_step_to_do(changed):
    assert changed["inside a step"] == changed["unbroken"][2:]


def test_max_steps_is_reached_on_more_ranks(changed):
    assert changed["by steps"] == 9


def test_a_checkpoint_that_does_not_fit_is_refused_with_the_way_on(changed):
    assert (
        "seed (0 there, 1 here). To go on anyway, from the start of an epoch, set ignore_data_skip" in changed["seed"]
    )
    assert "avfeed_loader.json" in changed["stock"]
    assert changed["seed, ignored"]


@pytest.fixture(scope="module")
def language_model(manifest):
    return launch(3, "trainer_runs:language_model_on_ranks")[0]


def test_a_model_that_counts_tokens_descends_the_mean_over_real_tokens(language_model):
    assert any(rank["filler"] for rank in language_model)
    assert max(rank["weight error"] for rank in language_model) < 1e-5


def test_evaluation_and_prediction_count_each_good_item_once(language_model):
    for rank in language_model:
        assert (sorted(rank["items"]), rank["predictions"]) == (list(range(1, 102)), 101)
        for name in "all", "replicated":
            assert rank["metrics"][f"eval_{name}_loss"] == pytest.approx(rank["expected loss"], abs=1e-5)


def test_metrics_by_batch_are_refused(language_model):
    assert "preprocess_logits_for_metrics" in language_model[0]["batch_eval_metrics"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_rates_count_the_samples_and_steps_that_were_run(ranks):
    evaluation = 25, math.ceil(25 / ranks)
    expected = {
        "one row": (5 * ranks, 5),
        "accumulated": (12 * ranks, 2),
        "resumed": (6 * ranks, 1),
        "past an epoch": (2 * 25, 2),
        "epochs": (2 * 24, 2),
        "budget": (2 * 19, 2),  # one sentence cannot be loaded
        "replicated": (10, 5),
        **dict.fromkeys(["evaluated", "logged", "predicted"], evaluation),
    }
    assert launch(ranks, "trainer_runs:rates")[0] == [expected] * ranks
