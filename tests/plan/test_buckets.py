import numpy as np
import pytest

from avfeed import Plan
from tests.plan.test_plan import sequence

NUMBERS = np.arange(50) ** 2 % 7


@pytest.mark.parametrize(
    "labels",
    [
        NUMBERS.tolist(),
        list(NUMBERS),
        NUMBERS * 1000 - 3000,
        NUMBERS / 2,
        NUMBERS.astype(str),
        NUMBERS.astype(str).astype(object),
        np.stack(np.divmod(NUMBERS, 2), axis=1),
        [("side", number) for number in NUMBERS.tolist()],
        [[9, number] for number in NUMBERS.tolist()],
    ],
    ids=lambda labels: repr(labels[2]),
)
def test_labels_of_any_form_give_the_same_plan(labels):
    assert sequence(Plan([1] * 50, 4, buckets=labels)) == sequence(Plan([1] * 50, 4, buckets=NUMBERS))


def test_each_bucket_has_its_own_batch_size_and_one_short_batch():
    shapes = np.array([(480, 832)] * 7 + [(64, 64)] * 10)
    plan = Plan([1] * 17, {(480, 832): 2, (64, 64): 4, (1, 1): 9}, buckets=shapes, shuffle=False)
    assert sequence(plan) == [[7, 8, 9, 10], [11, 12, 13, 14], [15, 16], [0, 1], [2, 3], [4, 5], [6]]


def test_fill_tops_up_from_the_same_bucket_and_drop_loses_another_tail_each_epoch():
    options = {"sizes": [1] * 7, "batch_size": 3, "buckets": list("aaaaabb")}
    assert sequence(Plan(**options, shuffle=False, remainder="fill")) == [[0, 1, 2], [3, 4, 0], [5, 6, 5]]
    plan = Plan(**options, remainder="drop")
    assert {item for epoch in range(9) for item in sequence(plan, epoch)[0]} == set(range(5))
    assert plan.num_batches == 1


def test_buckets_are_interleaved_and_change_each_epoch():
    buckets = np.arange(4000) // 1000
    plan = Plan([1] * 4000, 8, buckets=buckets)
    first, second = sequence(plan, 0), sequence(plan, 1)
    assert np.count_nonzero(np.diff([buckets[batch[0]] for batch in first])) > 0.6 * len(first)
    assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}


@pytest.mark.parametrize("world_size", [2, 8])
def test_a_shape_group_gives_the_ranks_of_a_step_like_widths(world_size):
    sizes = np.random.default_rng(0).integers(16_000, 480_000, 100_000)

    def spread(**options):
        plan = Plan(sizes, max_tokens=3_200_000, **options)
        widths = np.array([sizes[batch].max() for batch in sequence(plan, 0, world_size)]).reshape(-1, world_size)
        return plan.num_batches, widths.max(axis=1) / widths.min(axis=1)

    (plain_batches, plain), (batches, grouped) = spread(), spread(shape_group=8)
    assert np.median(plain) > 1.3 and np.median(grouped) < 1.01 and grouped.max() < 1.1
    assert batches < 1.01 * plain_batches


def test_dropping_part_of_a_shape_group_does_not_always_drop_the_smallest_items():
    plan = Plan(np.arange(100, 203), max_tokens=1000, shape_group=4, remainder="drop")
    assert {item for epoch in range(30) for batch in sequence(plan, epoch) for item in batch} == set(range(103))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"buckets": [0, 1]}, "2 buckets for 3 items"),
        ({"buckets": 3}, "one label for each item"),
        ({"buckets": ["a", None, "b"]}, "item 1: its bucket is None"),
        ({"buckets": np.array([1, 2, np.nan])}, "item 2: its bucket is nan"),
        ({"buckets": ["a", 1, "b"]}, "labels of one type"),
        ({"buckets": [{}, {}, {}]}, "numbers, strings or tuples"),
        ({"buckets": list("aab"), "batch_size": {"a": 2}}, r"no entry for the bucket 'b'; it has \['a'\]"),
        ({"buckets": list("aab"), "batch_size": {"a": 2, "b": 0}}, r"batch_size\['b'\] must be at least 1"),
        ({"buckets": list("aab"), "batch_size": {"a": 2, "b": 3}, "batch_multiple": 2}, "3 does not divide"),
        ({"batch_size": {"a": 2}}, "needs buckets="),
        ({"batch_size": 2, "shape_group": 2}, "needs max_tokens, max_seconds or buckets"),
        ({"max_tokens": 9, "shape_group": 0}, "shape_group must be at least 1"),
        ({"max_tokens": 9, "shape_group": 2, "ragged": True}, "cannot go with ragged"),
        ({"max_tokens": 9, "batch_multiple": 2, "ragged": True}, "cannot go with batch_multiple"),
        ({"max_tokens": 9, "ragged": "false"}, "True or False"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        Plan([1, 2, 3], **arguments)
