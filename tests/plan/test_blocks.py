"""`shuffle="blocks"`: the promises of every order, and that neighbours stay together and on one rank."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avfeed import Plan

BUDGET = 4000
FORMS = {
    "batch_size": {"batch_size": 8},
    "budget": {"max_tokens": BUDGET},
    "ragged": {"max_tokens": BUDGET, "ragged": True},
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def utterances(count):
    return (45 + 1000 * np.random.default_rng(0).beta(1.8, 3.2, count)).astype(int)


def as_lists(batches):
    return [batch.tolist() for batch in batches]


@settings(max_examples=100)
@given(data=st.data())
def test_each_item_comes_once_in_batches_that_keep_their_limits(data):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    count = data.draw(st.sampled_from([0, 1, 2, 7, 33, 150, 601]))
    sizes = rng.integers(0, data.draw(st.sampled_from([2, 40, 130])), count)
    budget, multiple = data.draw(st.sampled_from([None, 100])), data.draw(st.integers(1, 2))
    ragged = bool(budget) and multiple == 1 and data.draw(st.booleans())
    labels = rng.choice(3, count, p=[0.05, 0.35, 0.6]) if data.draw(st.booleans()) else None
    rows = data.draw(st.sampled_from([2, 6, 50, *([None] if budget else [])]))
    caps = {0: 2, 1: 4, 2: 10} if labels is not None and data.draw(st.booleans()) else dict.fromkeys(range(3), rows)
    remainder = data.draw(st.sampled_from(["pad", "drop"] if budget else ["pad", "drop", "fill"]))
    blocks = {"block_size": data.draw(st.sampled_from([None, 1, 3, 1000])), "lanes": data.draw(st.integers(1, 6))}
    batch_size = rows if caps[0] == caps[1] else caps
    plan = Plan(sizes, batch_size, budget, multiple, "blocks", 3, remainder, buckets=labels, ragged=ragged, **blocks)
    buckets, usable = np.zeros(count, int) if labels is None else labels, sizes <= (budget or np.inf)

    for epoch in 0, 5:
        batches = list(plan.batches(epoch))
        assert len(batches) == plan.num_batches
        short = Counter()
        for batch in batches:
            [bucket] = set(buckets[batch].tolist())
            assert 0 < len(batch) <= (caps[bucket] or count)
            assert not budget or (sizes[batch].sum() if ragged else len(batch) * sizes[batch].max()) <= budget
            short[bucket] += not budget and len(batch) < caps[bucket]
        assert max(short.values(), default=0) <= (remainder == "pad")
        seen = Counter(item for batch in batches for item in batch.tolist())
        assert remainder == "fill" or set(seen.values()) <= {1}
        rests = 0 if budget or remainder != "drop" else sum((buckets == n).sum() % caps[n] for n in caps)
        assert usable[list(seen)].all() and len(seen) == usable.sum() - rests

    world = data.draw(st.integers(2, 5))
    dealt = [batch for step in zip(*(plan.batches(5, r, world) for r in range(world)), strict=True) for batch in step]
    assert as_lists(dealt)[: len(batches)] == as_lists(batches)[: len(dealt)]


def test_only_the_last_batch_is_short_and_drop_leaves_out_other_items_each_epoch():
    for count in range(1001, 1100, 7):
        *whole, _ = Plan(np.ones(count, int), 8, shuffle="blocks", block_size=4).batches()
        assert {len(batch) for batch in whole} == {8}
    plan = Plan(np.ones(1005, int), 8, shuffle="blocks", block_size=4, remainder="drop")
    dropped = Counter(
        item for epoch in range(20) for item in set(range(1005)) - set(np.concatenate([*plan.batches(epoch)]))
    )
    assert dropped.total() == 100 and max(dropped.values()) <= 3


def test_row_counts_divide_by_batch_multiple_in_every_window():
    plan = Plan(utterances(5003), max_tokens=4 * BUDGET, batch_multiple=4, shuffle="blocks")
    assert [len(batch) % 4 for batch in plan.batches() if len(batch) % 4] == [3]


@each_form
@pytest.mark.parametrize(("world", "lanes"), [(2, None), (8, None), (3, 24), (64, 64)])
def test_a_world_size_that_divides_the_lanes_gives_each_rank_its_own_blocks(form, world, lanes):
    plan = Plan(utterances(64_000), shuffle="blocks", lanes=lanes, **form)
    touched = sum(len(np.unique(np.concatenate([*plan.batches(1, rank, world)]) // 32)) for rank in range(world))
    assert 2000 <= touched < 2000 * (1.1 if world <= 8 else 1.4)


@each_form
def test_a_blocks_items_come_close_together_but_in_many_batches(form):
    batches = list(Plan(utterances(32_000), shuffle="blocks", lanes=1, **form).batches())
    steps = np.empty(32_000, int)
    for step, batch in enumerate(batches):
        steps[batch] = step
    steps = steps.reshape(-1, 32)
    assert np.quantile(np.ptp(steps, axis=1), 0.9) < 130 < len(batches) / 20
    assert np.mean([len(set(block)) for block in steps.tolist()]) > 20
    assert abs(np.corrcoef(steps[:, 0], np.arange(1000))[0, 1]) < 0.1


@each_form
def test_epochs_and_seeds_give_other_batches(form):
    def batches(seed, epoch):
        return {frozenset(batch.tolist()) for batch in Plan(sizes, shuffle="blocks", seed=seed, **form).batches(epoch)}

    sizes = utterances(5000)
    first = batches(0, 0)
    assert first == batches(0, 0)
    assert len(first & batches(0, 1)) < 0.06 * len(first) and not first & batches(1, 0)


def test_padding_and_the_number_of_batches_stay_near_those_of_a_full_shuffle():
    sizes = utterances(300_000)  # more than is sorted at a time
    plan = Plan(sizes, max_tokens=BUDGET, shuffle="blocks")
    assert sum(len(batch) * sizes[batch].max() for batch in plan.batches()) < 1.03 * sizes.sum()
    assert plan.num_batches < 1.05 * Plan(sizes, max_tokens=BUDGET).num_batches
    assert Plan(sizes, max_tokens=BUDGET, shuffle="blocks", ragged=True).num_batches * BUDGET < 1.1 * sizes.sum()


def test_huge_sizes_give_the_order_of_their_small_twins():
    sizes = utterances(900)
    small, huge = (Plan(sizes * unit, 4, 4 * BUDGET * unit, shuffle="blocks") for unit in (1, 1 << 36))
    assert as_lists(small.batches()) == as_lists(huge.batches())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "cannot go with weights"),
        ({"max_tokens": 9, "shape_group": 2}, "cannot go with shape_group"),
        ({"shuffle": True, "lanes": 4}, 'lanes is an option of shuffle="blocks"'),
        ({"shuffle": False, "block_size": 4}, 'block_size is an option of shuffle="blocks"'),
        ({"block_size": 0}, "block_size"),
        ({"lanes": 0}, "lanes"),
    ],
)
def test_what_cannot_go_with_blocks_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Plan([1, 2], **{"shuffle": "blocks"} | options)
