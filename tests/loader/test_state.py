import copy
import json
import shutil
from itertools import islice

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import avfeed
from avfeed import Loader, StateError
from avfeed.recipes import Waveform
from tests.support import DATA
from tests.support.loading import counted, digest, digests, draw

BATCHINGS = [
    {"batch_size": 4},
    {"batch_size": 3, "remainder": "drop", "rank": 1, "world_size": 2},
    {"max_tokens": 120_000, "step_multiple": 4},
    {"batch_size": 4, "shuffle": False},
]


@pytest.mark.parametrize("options", BATCHINGS, ids=str)
def test_resume_from_every_step_gives_the_unbroken_run(catalog, options):
    loader = Loader(catalog, draw, workers=2, **options)
    steps, states, run = len(loader), [loader.state_dict()], []
    for batch in islice(loader.forever(), 3 * steps):
        run.append(digest(batch))
        states.append(json.loads(json.dumps(loader.state_dict())))
    for stop in range(2 * steps):
        resumed = Loader(catalog, draw, workers=0, **options)
        resumed.load_state_dict(states[stop])
        if options.get("shuffle", True):
            resumed.set_epoch(stop // steps)
        assert len(resumed) == steps
        assert digests(resumed) + digests(resumed) == run[stop : (stop // steps + 2) * steps]


@given(
    st.booleans(), st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(0, 4)), max_size=3), st.data()
)
def test_resume_on_other_ranks_sees_each_item_once(budget, legs, data):
    sizes = np.arange(61) % 17 + 1
    multiple, state, seen = data.draw(st.integers(1, 3)), None, []
    for world_size, size, steps in [*legs, (3, 2, None)]:
        batching = {"max_tokens": 40, "sizes": sizes} if budget else {"batch_size": size}
        states = []
        for rank in range(world_size):
            loader = Loader(range(61), rank=rank, world_size=world_size, workers=0, step_multiple=multiple, **batching)
            if state:
                loader.load_state_dict(state)
            if loader.epoch == 0:
                seen += counted(islice(loader, steps))
            states.append(loader.state_dict())
        state = states[0]
        assert states == [state] * world_size
    assert sorted(seen) == list(range(61))
    assert (state["epoch"], state["cursor"]) == (1, 0)


def test_batch_at_follows_a_resume_on_other_ranks():
    first = Loader(range(50), batch_size=3)
    list(islice(first, 5))
    second = Loader(range(50), batch_size=4, rank=1, world_size=2)
    second.load_state_dict(first.state_dict())
    rest = digests(second)
    assert [digest(second.batch_at(0, 5 + step)) for step in range(len(rest))] == rest


def test_resuming_loads_nothing_that_it_skips(catalog):
    loaded = []
    first = Loader(catalog, draw, batch_size=4)
    skipped = counted(islice(first, 4))
    second = Loader(catalog, lambda item, rng: loaded.append(item.index) or {}, batch_size=4, workers=0)
    second.load_state_dict(first.state_dict())
    list(second)
    assert sorted(skipped + loaded) == list(range(23))


def test_the_state_is_small_and_loading_leaves_it_intact(catalog):
    loader = Loader(catalog, draw, batch_size=4)
    state = loader.state_dict()
    assert list(state) == ["version", "epoch", "cursor", "fingerprint", "extra"]
    assert len(json.dumps(state)) < 400
    before = copy.deepcopy(state)
    loader.load_state_dict(state)
    assert state == before


def test_moving_the_corpus_is_no_change_but_renaming_a_file_is(speech_folder, tmp_path):
    loader = Loader(speech_folder, Waveform(), batch_size=4)
    next(batches := iter(loader))
    state, moved = loader.state_dict(), shutil.copytree(speech_folder, tmp_path / "moved")
    resumed = Loader(moved, Waveform(), batch_size=4)
    resumed.load_state_dict(state)
    assert digests(resumed) == digests(batches)
    (moved / "022.wav").rename(moved / "023.wav")
    with pytest.raises(StateError, match="names"):
        Loader(moved, Waveform(), batch_size=4).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, r"seed \(0 there, 1 here\)"),
        ({"max_tokens": 90_000}, r"max_tokens \(100000 there, 90000 here\)"),
        ({"batch_size": 2}, "batch_size"),
        ({"shuffle": False}, "shuffle"),
        ({"recipe": Waveform(max_samples=20_000)}, "sizes"),
    ],
)
def test_a_change_is_named_with_the_way_on(catalog, change, message):
    options = {"recipe": Waveform(), "max_tokens": 100_000}
    loader = Loader(catalog, **options)
    next(iter(loader))
    changed = Loader(catalog, **options | change)
    with pytest.raises(StateError, match=message + ".*epoch 1.*strict=False"):
        changed.load_state_dict(loader.state_dict())
    changed.load_state_dict(loader.state_dict(), strict=False)
    assert (changed.epoch, changed.step) == (1, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "upgrade"),
        ({"extra": "{}"}, "no 'step'"),
        ({"cursor": -1}, "damaged"),
        ({"epoch": None}, "not a"),
    ],
)
def test_a_foreign_state_is_refused(change, message):
    loader = Loader(range(5))
    with pytest.raises(StateError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


def frozen_loader(name, tmp_path):
    """Each sample holds its own position, so a batch shows where it was cropped."""
    for source, count in ("a", 40), ("b", 9):
        lengths = [800 + 37 * (7 * number % 23) for number in range(count)]
        for number, length in enumerate(lengths):
            soundfile.write(tmp_path / f"{source}{number}.wav", np.arange(length, dtype=np.int16), 16000)
        lines = [f"{source}{number}.wav\t{length}" for number, length in enumerate(lengths)]
        (tmp_path / f"{source}.tsv").write_text("\n".join([str(tmp_path), *lines]))
    both = avfeed.mix({"a": tmp_path / "a.tsv", "b": tmp_path / "b.tsv"}, {"a": 0.7, "b": 0.3})
    source = both if "mix" in name else tmp_path / "a.tsv"
    batching = {"max_tokens": 4000} if "budget" in name else {"batch_size": 3}
    return Loader(source, Waveform(max_samples=1200), seed=11, rank=1, world_size=2, workers=0, **batching)


def rows_and_crops(loader):
    return [
        {"index": batch["index"].tolist(), "start": (batch["audio"][:, 0] * 32768).astype(int).tolist()}
        for batch in islice(loader.forever(), 8)
    ]


@pytest.mark.parametrize("name", ["fixed", "budget", "mix-fixed", "mix-budget"])
def test_a_frozen_state_of_version_1_gives_its_batches(name, tmp_path):
    frozen = json.loads((DATA / "frozen" / "state-1" / f"{name}.json").read_text())
    loader = frozen_loader(name, tmp_path)
    loader.load_state_dict(frozen["state"])
    assert rows_and_crops(loader) == frozen["batches"]
