import numpy as np
import pytest

from avfeed import Plan
from tests.plan.test_plan import sequence

RATE = 16_000
RNG = np.random.default_rng(0)
CLIPS = {
    "uniform": RNG.integers(RATE, 30 * RATE, 100_000),
    "mostly short": (RNG.lognormal(1.7, 0.7, 100_000).clip(1, 30) * RATE).astype(int),
}


def sums(plan, sizes, epoch=0):
    batches = list(plan.batches(epoch))
    items = np.concatenate(batches)
    return np.add.reduceat(sizes[items], np.cumsum([0, *map(len, batches[:-1])])), items


@pytest.mark.parametrize("seconds", [30, 45, 200, 5000])
@pytest.mark.parametrize("name", CLIPS)
def test_at_least_95_percent_of_the_budget_is_used(name, seconds):
    totals, items = sums(Plan(CLIPS[name], max_tokens=seconds * RATE, ragged=True), CLIPS[name], epoch=1)
    assert totals.max() <= seconds * RATE and totals.mean() > 0.95 * seconds * RATE
    assert np.array_equal(np.sort(items), np.arange(100_000))


def test_weights_and_buckets_cost_little_of_the_budget():
    sizes, options = CLIPS["uniform"], {"weights": CLIPS["mostly short"], "buckets": np.arange(100_000) % 10}
    totals, _ = sums(Plan(sizes, max_tokens=200 * RATE, ragged=True, **options), sizes)
    assert totals.max() <= 200 * RATE and totals.mean() > 0.95 * 200 * RATE


@pytest.mark.parametrize("count", [300, 20_000])
def test_any_lengths_share_a_batch_and_batches_change_each_epoch(count):
    sizes = CLIPS["uniform"][:count]
    plan = Plan(sizes, max_tokens=200 * RATE, ragged=True)
    first, second = sequence(plan, 0), sequence(plan, 1)
    assert np.median([sizes[batch].std() for batch in first]) > 0.8 * sizes.std()
    assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}


def test_equal_sizes_fill_the_budget_exactly_and_batch_size_caps_the_rows():
    assert {len(batch) for batch in Plan([7] * 50_000, max_tokens=70, ragged=True).batches()} == {10}
    assert {len(batch) for batch in Plan([7] * 50_000, 4, max_tokens=70, ragged=True).batches()} == {4}
