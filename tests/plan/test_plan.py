from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avfeed import Plan
from avfeed._plan.batching import Batching
from avfeed._plan.keys import derive, derive_each
from avfeed._plan.mixing import MixedOrder, block_turns, whole_shares
from avfeed._plan.orders import ItemOrders, SingleOrder
from avfeed._plan.shuffle import permute
from avfeed._plan.widths import check_pad_to, round_up

sizes = st.lists(st.integers(0, 400), max_size=120)
options = st.one_of(
    st.fixed_dictionaries({"batch_size": st.integers(1, 9), "remainder": st.sampled_from(["pad", "drop", "fill"])}),
    st.fixed_dictionaries(
        {
            "max_tokens": st.integers(1, 2000),
            "batch_size": st.none() | st.integers(1, 9),
            "batch_multiple": st.integers(1, 4),
            "remainder": st.sampled_from(["pad", "drop"]),
        }
    ),
)


def sequence(plan, epoch=0, world_size=1):
    ranks = [list(plan.batches(epoch, rank, world_size)) for rank in range(world_size)]
    return [batch.tolist() for step in zip(*ranks, strict=True) for batch in step]


@settings(max_examples=120)
@given(sizes, options, st.integers(1, 12), st.integers(1, 3), st.booleans(), st.integers(0, 9))
def test_ranks_take_equal_steps_within_the_budget(sizes, options, world_size, step_multiple, shuffle, epoch):
    plan = Plan(sizes, shuffle=shuffle, step_multiple=step_multiple, **options)
    batches = sequence(plan, epoch, world_size)
    assert len(batches) == plan.num_steps(world_size) * world_size
    assert plan.num_steps(world_size) % step_multiple == 0
    budget = options.get("max_tokens") or np.inf
    fitting = [index for index, size in enumerate(sizes) if size <= budget]
    assert plan.num_too_large == len(sizes) - len(fitting)
    for batch in batches:
        assert 0 < len(batch) <= (options["batch_size"] or np.inf)
        assert len(batch) * max(sizes[index] for index in batch) <= budget
        assert options["remainder"] == "pad" or "max_tokens" in options or len(batch) == options["batch_size"]
    seen = [index for batch in batches[: plan.num_batches] for index in batch][: len(fitting)]
    assert len(set(seen)) == len(seen)
    assert options["remainder"] == "drop" or sorted(seen) == fitting


@given(sizes, options, st.integers(2, 12))
def test_world_size_does_not_change_the_sequence(sizes, options, world_size):
    plan = Plan(sizes, **options)
    shared, alone = sequence(plan, 3, world_size), sequence(plan, 3)
    count = min(len(shared), len(alone))
    assert shared[:count] == alone[:count]


@given(st.integers(1, 90), st.integers(1, 6), st.integers(1, 6), st.integers(1, 9), st.integers(1, 9), st.data())
def test_any_stopping_point_leaves_each_unseen_item_once(count, size, new_size, world, new_world, data):
    first, second = (Batching(n, None, 1, True, 5, "pad", 1) for n in (size, new_size))
    order = SingleOrder(ItemOrders([count], None, [5], shuffle=True))
    stop = data.draw(st.integers(0, first.steps_left(count, world)))
    cursor = stop * size * world
    left = second.steps_left(count, new_world, cursor, stop)
    dealt = [chunk for rank in range(world) for chunk in first.deal(order, 1, 0, stop, rank, world)]
    dealt += [chunk for rank in range(new_world) for chunk in second.deal(order, 1, cursor, left, rank, new_world)]
    assert sorted(np.concatenate([chunk.items[chunk.repeats == 0] for chunk in dealt])) == list(range(count))


def test_padding_is_under_two_percent_and_batches_change_each_epoch():
    lengths = np.random.default_rng(0).integers(2 * 16000, 30 * 16000, 100_000)
    plan = Plan(lengths, max_tokens=200 * 16000)
    first, second = sequence(plan, 0), sequence(plan, 1)
    assert 1 - lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in first) < 0.02
    assert len(first) == len(second)
    assert len({frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}) < 0.01 * len(first)


def test_batches_divide_by_the_multiple_but_for_one():
    plan = Plan(np.random.default_rng(0).integers(10, 100, 1003), max_tokens=2000, batch_multiple=8)
    assert sum(len(batch) % 8 != 0 for batch in plan.batches()) == 1


def test_drop_loses_a_different_tail_each_epoch():
    plan = Plan([1] * 103, 10, remainder="drop")
    assert len({frozenset(np.concatenate(sequence(plan, epoch))) for epoch in range(5)}) == 5


def test_without_shuffle_items_keep_their_order():
    assert sequence(Plan([5, 1, 3], 2, shuffle=False)) == [[0, 1], [2]]
    assert sequence(Plan([3, 5, 3, 3], max_tokens=10, shuffle=False)) == [[1, 0], [2, 3]]


def test_the_hash_is_splitmix64():
    assert [derive(0, n) for n in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert derive_each(2**64 - 7, np.array([-2, 0, 9])).tolist() == [derive(2**64 - 7, n) for n in (-2, 0, 9)]


@pytest.mark.parametrize("length", [2, 3, 5, 7, 16])
def test_every_item_is_as_likely_at_each_place(length):
    keys = derive_each(1, np.arange(60_000)).repeat(length)
    places = permute(np.tile(np.arange(length), 60_000), length, keys).reshape(-1, length)
    counts = np.stack([np.bincount(column, minlength=length) for column in places.T])
    chi_squared, freedom = counts.var() / counts.mean() * length * (length - 1), (length - 1) ** 2
    assert chi_squared < freedom + 4 * np.sqrt(2 * freedom)


def test_a_mix_keeps_its_weights_and_each_source_cycles_in_its_own_order():
    lengths, seeds = [7, 500, 40], [1, 2, 3]
    orders = [SingleOrder(ItemOrders([n], None, [seed], shuffle=True)) for n, seed in zip(lengths, seeds, strict=True)]
    together = ItemOrders(lengths, None, seeds, shuffle=True)
    mixed = MixedOrder(together, whole_shares([0.6, 0.3, 0.1]), 1000, 0, 1, 1, block_turns)
    items, _, cycles, sources, *_ = mixed.at(*np.divmod(np.arange(5120), 1000))
    assert Counter(sources.tolist()) == {0: 3072, 1: 1536, 2: 512}
    for number, order in enumerate(orders):
        own = order.at(*np.divmod(np.arange((sources == number).sum()), order.length))
        assert items[sources == number].tolist() == own.items.tolist()
        assert cycles[sources == number].tolist() == own.epochs.tolist()
    assert mixed.at(np.array([4]), np.array([321])).items[0] == items[4321]


def test_widths_round_up():
    assert round_up(np.array([0, 1, 8, 9]), 8).tolist() == [0, 8, 8, 16]
    assert round_up(np.array([0, 4, 5, 11]), check_pad_to([10, 4])).tolist() == [4, 4, 10, 20]
    assert round_up(5, (4, 10)) == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": [1.5]}, "one integer per item"),
        ({"sizes": [1, -1]}, "negative"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 3, "batch_multiple": 2}, "does not divide"),
        ({"remainder": "keep"}, "'keep'"),
        ({"max_tokens": 5, "remainder": "fill"}, "cannot go with"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Plan(**{"sizes": [1], **arguments})


def test_the_text_false_is_not_taken_for_shuffling():
    with pytest.raises(TypeError, match="shuffle must be True or False"):
        Plan([1, 2], shuffle="false")
