"""The plan's promises, held against each option of the order and each pair that is allowed."""

import json
from collections import Counter
from itertools import combinations, islice

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from avfeed import Loader, MediaError, Plan, StateError, mix
from avfeed._plan.keys import sample_key
from tests.support import DATA

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

BUDGET, RATE, GROUP = 600, 100, 3
BATCH_SIZES = {"a": 1, "b": 4, "c": 7}
OPTIONS = {
    "max_seconds": {},  # It takes the place of `max_tokens`.
    "weights": {"weights": "weights"},
    "buckets": {"buckets": "buckets"},
    "batch sizes": {"buckets": "buckets", "batch_size": BATCH_SIZES},
    "ragged": {"ragged": True},
    "shape_group": {"shape_group": GROUP},
    "temperature": {},  # It makes a mix.
}


def is_allowed(names, budget):
    has_classes = budget or {"buckets", "batch sizes"} & set(names)
    return ("max_seconds" not in names or budget) and (
        "shape_group" not in names or (has_classes and "ragged" not in names)
    )


CHOICES = [*combinations(OPTIONS, 1), *combinations(OPTIONS, 2)]
CHOICES += [tuple(name for name in OPTIONS if name != other) for other in ("ragged", "shape_group")]
CASES = [(names, budget) for names in CHOICES for budget in (False, True) if is_allowed(names, budget)]


def case_name(case):
    return "+".join(case[0]) + (" within a budget" if case[1] else "")


each_case = pytest.mark.parametrize("case", CASES, ids=case_name)


class Corpus:
    """A sample is its row's number, as often as the row's size says. Row 0 is good, and its weight is not 0."""

    def __init__(self, count, seed, bad=()):
        rng = np.random.default_rng(seed)
        self.sizes = rng.integers(1, [5, 150, BUDGET + 1][seed % 3], count)
        self.seconds = self.sizes / RATE
        self.weights = np.r_[1, rng.choice([0, 0.3, 1, 1, 6], count - 1)]
        self.buckets = rng.choice(list(BATCH_SIZES), count, p=[0.08, 0.42, 0.5])
        self.bad = set(bad) - {0}

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, row):
        if row in self.bad:
            raise MediaError(f"{row}.wav", "it is bad")
        return {"values": np.full(self.sizes[row], row), "loaded": row, "key": np.uint64(sample_key.get())}


def builder(case, corpora, **more):
    names, budget = case
    options = {"batch_size": 3}
    if budget:
        in_seconds = {"max_seconds": BUDGET / RATE, "sizes": "seconds"}
        options = in_seconds if "max_seconds" in names else {"max_tokens": BUDGET, "sizes": "sizes"}
    for name in names:
        options |= OPTIONS[name]
    source = mix(corpora, temperature=2) if "temperature" in names else corpora[""]
    options |= {"workers": 0, "max_failure_share": 1} | more
    return lambda **changes: Loader(source, **options | changes)


def global_steps(build, world_size, state=None, steps=None):
    """The batches of all ranks in their global order, up to the end of epoch 0; and the state after them."""
    ranks = [build(rank=rank, world_size=world_size) for rank in range(world_size)]
    for loader in ranks if state else ():
        loader.load_state_dict(state)
    expected = min(ranks[0].steps_left, np.inf if steps is None else steps) if ranks[0].epoch == 0 else 0
    batches = [list(islice(loader, steps)) if loader.epoch == 0 else [] for loader in ranks]
    assert {len(own) for own in batches} == {expected}
    states = [loader.state_dict() for loader in ranks]
    assert states == states[:1] * world_size
    return [batch for step in zip(*batches, strict=True) for batch in step], states[0]


def draws(batches):
    """The source, row and key of each sample that training would count."""
    return [
        (name, int(row), int(key))
        for batch in batches
        for name, row, key, valid in zip(sources_of(batch), batch["index"], batch["key"], batch["valid"], strict=True)
        if valid
    ]


def sources_of(batch):
    return batch.get("source", [""] * len(batch["index"]))


def check_batch(batch, case, corpora):
    names, budget = case
    rows = [(corpora[name], row) for name, row in zip(sources_of(batch), batch["loaded"].tolist(), strict=True)]
    assert isinstance(batch["values"], list) == ("ragged" in names)
    assert not budget or sum(len(values) for values in batch["values"]) <= BUDGET
    assert all(row not in corpus.bad for corpus, row in rows)
    assert (batch["loaded"] == batch["index"])[~batch["failed"]].all() and not (batch["valid"] & batch["failed"]).any()
    assert "weights" not in names or all(corpus.weights[row] > 0 for corpus, row in rows)
    if {"buckets", "batch sizes"} & set(names):
        [bucket] = {corpus.buckets[row] for corpus, row in rows}
        assert "batch sizes" not in names or len(rows) <= BATCH_SIZES[bucket]


@each_case
@settings(max_examples=12)
@given(data=st.data())
def test_ranks_take_equal_steps_and_resume_on_another_world_size(case, data):
    names, budget = case
    count, seed = data.draw(st.integers(1, 70)), data.draw(st.integers(0, 99))
    bad = data.draw(st.sets(st.integers(0, count - 1), max_size=6))
    corpora = {"": Corpus(count, seed, bad), "other": Corpus(9, seed + 1, bad)}
    remainder = data.draw(st.sampled_from(["pad", "drop"] if budget else ["pad", "drop", "fill"]))
    shuffle, step_multiple = data.draw(st.booleans()), data.draw(st.integers(1, 2))
    build = builder(case, corpora, seed=seed, shuffle=shuffle, remainder=remainder, step_multiple=step_multiple)
    before, after = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 4))
    try:
        build(rank=0, world_size=max(before, after))
    except ValueError as error:
        assume("leaves nothing" not in str(error))
        raise

    loader = build(rank=0, world_size=1)
    epochs = [list(loader) for _ in range(2)]
    assert len(epochs[0]) == len(epochs[1]) == len(loader)
    head, state = global_steps(build, before, None, data.draw(st.integers(0, len(loader) // before + 1)))
    tail, state = global_steps(build, after, state)
    assert (state["epoch"], state["cursor"]) == (1, 0)
    for batch in *epochs[0], *epochs[1], *head, *tail:
        check_batch(batch, case, corpora)

    unbroken, resumed = draws(epochs[0]), draws(head + tail)
    assert len(set(unbroken)) == len(unbroken)  # A repeat has a key of its own.
    shared = min(len(unbroken), len(resumed)) if remainder == "drop" else None
    if "temperature" in names:  # The rows of a batch are sorted by source.
        assert remainder == "drop" or Counter(resumed) == Counter(unbroken)
        return
    assert resumed[:shared] == unbroken[:shared]
    if remainder != "drop" and "weights" not in names:
        assert sorted(row for _, row, _ in resumed) == sorted(set(range(count)) - corpora[""].bad)


@pytest.mark.parametrize("case", [case for case in CASES if "shape_group" in case[0]], ids=case_name)
@given(count=st.integers(1, 200), seed=st.integers(0, 99), world_size=st.integers(1, 5))
@settings(max_examples=10)
def test_the_batches_of_a_shape_group_share_a_source_a_bucket_and_a_size_class(case, count, seed, world_size):
    corpora = {"": Corpus(count, seed), "other": Corpus(9, seed + 1)}
    batches, _ = global_steps(builder(case, corpora), world_size)
    has_buckets, ranges = {"buckets", "batch sizes"} & set(case[0]), {}
    for start in range(0, len(batches), GROUP):
        group = batches[start : start + GROUP]
        [name] = {name for batch in group for name in sources_of(batch)}
        rows = np.concatenate([batch["index"] for batch in group])
        [bucket] = set(corpora[name].buckets[rows]) if has_buckets else [None]
        if len(counted := rows[np.concatenate([batch["valid"] for batch in group])]):
            sizes = corpora[name].sizes[counted]
            ranges.setdefault((name, bucket), []).append((sizes.min(), sizes.max()))
    # Classes do not overlap, and one that has several groups is narrow. But a mix's source may go round twice,
    # and a class's last weighted draw may be any of several smaller items.
    for spans in ranges.values() if case[1] and not {"temperature", "weights"} & set(case[0]) else ():
        for (low, high), (other_low, other_high) in combinations(sorted(spans), 2):
            assert high <= other_low or max(high, other_high) <= 1.02 * low


@pytest.mark.parametrize(
    "case", [case for case in CASES if not {"temperature", "max_seconds"} & set(case[0])], ids=case_name
)
def test_a_plan_gives_the_loaders_order(case):
    corpus = Corpus(90, 2)
    corpus.sizes[5] = BUDGET + 1
    options = {"max_tokens": BUDGET} if case[1] else {"batch_size": 3}
    for name in case[0]:
        options |= {key: getattr(corpus, key) if value == key else value for key, value in OPTIONS[name].items()}
    loader = builder(case, {"": corpus})(rank=1, world_size=2)
    loader.set_epoch(3)
    planned = Plan(corpus.sizes, **options).batches(3, 1, 2)
    assert [batch["index"].tolist() for batch in loader] == [batch.tolist() for batch in planned]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": np.arange(40)}, "the items' weights"),
        ({"weights": None}, "the items' weights"),
        ({"buckets": np.arange(40) % 2, "batch_size": 2}, "the items' buckets"),
        ({"batch_size": BATCH_SIZES | {"a": 2}}, "batch_size"),
        ({"max_seconds": 7}, r"max_seconds \(6.0 there, 7.0 here\)"),
        ({"shape_group": 2}, r"shape_group \(3 there, 2 here\)"),
        ({"shape_group": None, "ragged": True}, "ragged"),
        ({"remainder": "drop"}, "remainder"),
    ],
)
def test_a_changed_option_is_named_on_resume(change, message):
    build = builder((("max_seconds", "weights", "batch sizes", "shape_group"), True), {"": Corpus(40, 1)})
    with pytest.raises(StateError, match=message):
        build(**change).load_state_dict(build().state_dict())


def test_what_leaves_the_order_alone_is_no_change():
    corpus = Corpus(40, 1)
    plain = Loader(corpus, batch_size=4).state_dict()
    assert Loader(corpus, batch_size=4, ragged=True, shape_group=1).state_dict() == plain
    weighted = Loader(corpus, batch_size=4, weights="weights").state_dict()
    assert Loader(corpus, batch_size=5, weights=(corpus.weights / 7).tolist()).state_dict() == weighted
    bucketed = Loader(corpus, batch_size=4, buckets="buckets")
    assert Loader(corpus, batch_size=4, buckets="buckets", remainder="fill").state_dict() == bucketed.state_dict()
    with pytest.raises(StateError, match=r"batch_size \(4 there, 5 here\)"):
        Loader(corpus, batch_size=5, buckets="buckets").load_state_dict(bucketed.state_dict())


FROZEN = DATA / "frozen" / "state-1" / "orders.json"


class FrozenCorpus(Corpus):
    """Made of arithmetic alone, since NumPy's generators may change."""

    def __init__(self, count):
        rows = np.arange(count)
        self.sizes, self.weights, self.bad = rows * 37 % 199 + 1, rows * 7 % 5 / 4, {3}
        self.seconds, self.buckets = self.sizes / RATE, np.array(list("abcbc"))[rows // 2 % 5]


def frozen_run(case, state=None):
    loader = builder(case, {"": FrozenCorpus(61), "other": FrozenCorpus(14)})(seed=5, rank=1, world_size=2)
    if state:
        loader.load_state_dict(state)
    else:
        loader.set_epoch(2)
        next(iter(loader))
    state = loader.state_dict()
    batches = [f"{batch['loaded'].tolist()} {int(batch['key'].sum()) % 9973}" for batch in islice(loader.forever(), 4)]
    return {"state": state, "batches": batches}


@pytest.mark.parametrize("case", [case for case in CASES if len(case[0]) != 2], ids=case_name)
def test_a_frozen_state_of_each_order_gives_its_batches(case):
    frozen = json.loads(FROZEN.read_text())[case_name(case)]
    assert frozen_run(case, frozen["state"]) == frozen
