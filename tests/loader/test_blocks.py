"""`shuffle="blocks"` in the loader: resuming, mixes, and its saved states."""

import json
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avfeed import Loader, Plan, StateError, mix
from avfeed._loader.parallelism import Parallelism
from avfeed.recipes import Waveform
from tests.loader.test_orders import Corpus, FrozenCorpus, builder, case_name, check_batch, draws, global_steps
from tests.support import DATA

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

BLOCKS = {"shuffle": "blocks", "block_size": 2, "lanes": 4}
CASES = [((), False), (("batch sizes",), False), (("temperature",), False)]
CASES += [(names, True) for names in [(), ("max_seconds", "buckets"), ("ragged",), ("temperature",)]]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case_name(case) or "batch_size")
FROZEN = DATA / "frozen" / "state-1" / "blocks.json"


@each_case
@settings(max_examples=5)
@given(data=st.data())
def test_a_resume_on_another_world_size_goes_on_with_the_same_sequence(case, data):
    count, seed = data.draw(st.integers(1, 150)), data.draw(st.integers(0, 99))
    corpora = {
        "": Corpus(count, seed, data.draw(st.sets(st.integers(0, count - 1), max_size=4))),
        "other": Corpus(9, 1),
    }
    build = builder(case, corpora, seed=seed, **BLOCKS)
    loader = build(rank=0, world_size=1)
    whole = list(loader)
    assert len(whole) == len(loader) == len(list(loader))
    before, after = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 4))
    head, state = global_steps(build, before, None, data.draw(st.integers(0, len(loader) // before)))
    tail, state = global_steps(build, after, state)
    assert (state["epoch"], state["cursor"]) == (1, 0)
    for batch in *head, *tail:
        check_batch(batch, case, corpora)
    assert draws(head + tail) == draws(whole)
    if "temperature" not in case[0]:
        assert sorted(row for _, row, _ in draws(whole)) == sorted(set(range(count)) - corpora[""].bad)


def test_a_plan_gives_the_loaders_order():
    corpus = Corpus(300, 2)
    loader = Loader(corpus, max_tokens=500, sizes="sizes", rank=1, world_size=2, workers=0, **BLOCKS)
    planned = Plan(corpus.sizes, max_tokens=500, **BLOCKS).batches(0, 1, 2)
    assert [batch["index"].tolist() for batch in loader] == [batch.tolist() for batch in planned]


def test_each_rank_of_a_mix_has_its_own_blocks_and_every_source_in_its_share():
    both = mix({"a": list(range(6144)), "b": list(range(2048))}, weights={"a": 3, "b": 1})
    touched, steps = [], []
    for rank in range(4):
        loader = Loader(both, batch_size=8, shuffle="blocks", lanes=4, rank=rank, world_size=4)
        plans = list(islice(loader._schedule.stream(loader._position), len(loader)))
        steps.append([plan.groups[0][0] for plan in plans])
        touched += {(plan.groups[0][0], row // 32) for plan in plans for row in plan.rows.tolist()}
    assert len(touched) == len(set(touched)) == 256
    assert np.mean(steps, axis=1).tolist() == [0.25] * 4 and steps[0] != steps[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shuffle": True, "block_size": None, "lanes": None}, r"shuffle \(blocks there, True here\)"),
        ({"lanes": None}, r"lanes \(4 there, 8 here\)"),
        ({"block_size": 3}, r"block_size \(2 there, 3 here\)"),
        ({"batch_size": 4}, r"batch_size \(3 there, 4 here\)"),
        ({"remainder": "drop"}, "remainder"),
    ],
)
def test_a_changed_option_is_named_on_resume(change, message):
    build = builder(((), False), {"": Corpus(40, 1)}, **BLOCKS)
    with pytest.raises(StateError, match=message):
        build(**change).load_state_dict(build().state_dict())


def test_the_default_number_of_processes_divides_a_ranks_lanes(monkeypatch):
    monkeypatch.setattr("avfeed._loader.parallelism.default_workers", lambda: 12)
    monkeypatch.setattr("avfeed._loader.parallelism._can_start_processes", lambda: True)
    monkeypatch.setattr("avfeed._loader.parallelism._picture_openers", list)
    assert [Parallelism(None, None, Waveform()).resolve(99, lanes)[2] for lanes in (0, 1, 8, 24)] == [3, 1, 2, 3]


def frozen_run(case, options, state=None):
    corpora = {"": FrozenCorpus(1501), "other": FrozenCorpus(140)}
    loader = builder(case, corpora, **options)(seed=5, rank=1, world_size=2)
    if state:
        loader.load_state_dict(state)
    else:
        loader.set_epoch(2)
        list(islice(loader, 5))
    state = loader.state_dict()
    batches = [f"{batch['loaded'].tolist()} {int(batch['key'].sum()) % 9973}" for batch in islice(loader.forever(), 4)]
    return {"state": state, "batches": batches}


@each_case
@pytest.mark.parametrize(("name", "options"), [("small", BLOCKS), ("default", {"shuffle": "blocks"})])
def test_a_frozen_state_gives_its_batches(case, name, options):
    frozen = json.loads(FROZEN.read_text())[f"{name} blocks, {case_name(case)}"]
    assert frozen_run(case, options, frozen["state"]) == frozen
