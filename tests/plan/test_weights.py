import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed import Plan

BATCHINGS = [{"batch_size": 7}, {"max_tokens": 900}, {"max_tokens": 900, "ragged": True}]
each_batching = pytest.mark.parametrize("options", BATCHINGS, ids=str)
weight_lists = st.lists(st.just(0.0) | st.integers(1, 4) | st.floats(1e-12, 1e3), min_size=1, max_size=90).filter(any)


def counts(plan, length, epoch=0):
    return np.bincount(np.concatenate(list(plan.batches(epoch))), minlength=length)


def some_sizes(count):
    return np.random.default_rng(count).integers(1, 400, count)


@each_batching
@given(weights=weight_lists, shuffle=st.booleans(), epoch=st.integers(0, 1 << 40))
def test_each_count_is_the_expected_one_rounded_up_or_down(options, weights, shuffle, epoch):
    plan = Plan(some_sizes(len(weights)), weights=weights, shuffle=shuffle, **options)
    found, expected = counts(plan, len(weights), epoch), np.array(weights) / sum(weights) * len(weights)
    assert found.sum() == len(weights)
    assert (np.floor(expected - 1e-9) <= found).all() and (found <= np.ceil(expected + 1e-9)).all()
    assert not found[expected == 0].any()


@each_batching
def test_fractions_add_up_over_a_few_epochs(options):
    weights = np.random.default_rng(0).random(500) ** 3
    plan = Plan(some_sizes(500), weights=weights, **options)
    total = sum(counts(plan, 500, epoch) for epoch in range(16))
    assert np.abs(total - 16 * 500 * weights / weights.sum()).max() < 1


@each_batching
@pytest.mark.parametrize("weight", [True, 3, 0.1, 1e-300, 1e308])
def test_equal_weights_give_each_item_once(options, weight):
    assert set(counts(Plan(some_sizes(1000), weights=[weight] * 1000, **options), 1000)) == {1}


@pytest.mark.parametrize("period", [2, 4, 16])
def test_a_pattern_in_the_catalog_does_not_decide_which_items_are_drawn(period):
    weights = np.r_[np.ones(32_000), 32_000 * (period - 1) + period]  # All but the last come once in `period` epochs.
    drawn = [counts(Plan([1] * 32_001, 64, seed=seed, weights=weights), 32_001)[:-1] for seed in range(2)]
    by_phase = drawn[0].reshape(-1, period).sum(axis=0)
    assert by_phase.min() > 0.7 * by_phase.mean()
    assert (drawn[0] & drawn[1]).sum() < 0.6 * drawn[0].sum()


def test_without_shuffle_items_keep_their_order():
    assert [batch.tolist() for batch in Plan([1] * 4, 4, shuffle=False, weights=[1, 0, 2, 1]).batches()] == [
        [0, 2, 2, 3]
    ]


@given(weight_lists, st.integers(1, 9))
def test_each_bucket_has_its_expected_number_of_draws_rounded_the_same_way_each_epoch(weights, num_buckets):
    buckets = np.arange(len(weights)) % num_buckets
    plan = Plan([1] * len(weights), 3, weights=weights, buckets=buckets)
    first, second = (np.bincount(buckets, counts(plan, len(weights), epoch)) for epoch in range(2))
    expected = np.bincount(buckets, weights) / sum(weights) * len(weights)
    assert first.tolist() == second.tolist() and first.sum() == len(weights)
    assert np.abs(first - expected).max() <= 1 + 1e-5 and not first[expected == 0].any()


def test_a_bucket_of_little_weight_is_the_first_to_be_rounded_up():
    plan = Plan([1] * 10, 3, weights=[0.1, *[1.1] * 9], buckets=[0, *[1] * 5, *[2] * 4])
    assert counts(plan, 10)[0] == 1


def test_weights_that_differ_by_scale_or_rounding_noise_give_the_same_plan():
    weights = np.random.default_rng(0).random(300)
    plans = [Plan([1] * 300, 300, weights=own) for own in (weights, weights / weights.sum())]
    assert np.array_equal(*(next(plan.batches()) for plan in plans))


def test_the_weights_of_items_that_are_too_large_do_not_count():
    plan = Plan([5, 99, 5, 5], max_tokens=10, weights=[1, np.nan, 2, 0])
    assert counts(plan, 4).tolist() == [1, 0, 2, 0]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2, 1], "item 1: its weight is -2; .* not negative"),
        ([1, 1, np.nan], "item 2: its weight is NaN"),
        ([1, None, 1], "item 1: its weight is NaN or missing"),
        ([np.inf, 1, 1], "item 0: its weight is inf"),
        ([0, 0, 0], "all weights are 0"),
        ([1, 1], "2 weights for 3 items"),
        ([[1], [1], [1]], "one number for each item"),
        (["1", "2", "3"], "one number for each item"),
        (2.0, "one number for each item"),
    ],
)
def test_bad_weights_are_refused_with_the_cause(weights, message):
    with pytest.raises(ValueError, match=message):
        Plan([1, 2, 3], weights=weights)
