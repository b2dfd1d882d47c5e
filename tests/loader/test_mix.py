from collections import Counter
from itertools import islice

import numpy as np
import pytest

import avfeed
from avfeed import Loader, StateError, mix
from avfeed.recipes import AudioText, Waveform
from tests.support.loading import digests, draw


@pytest.fixture(scope="module")
def sources(speech_folder):
    big, small = avfeed.scan(speech_folder / "train.jsonl").split(0.8, 0.2)
    return {"big": big, "small": small}


def turns(batches):
    return [
        (source, row)
        for batch in batches
        for source, row, valid in zip(batch["source"], batch["index"].tolist(), batch["valid"], strict=True)
        if valid
    ]


@pytest.mark.parametrize("recipe", [Waveform(), AudioText()], ids=["waveform", "audio-text"])
def test_rows_of_several_sources_share_a_batch(sources, recipe):
    loader = Loader(mix(sources), recipe, batch_size=6, columns=["text"])
    batches = list(loader)
    assert len(batches) == len(loader) == 4
    assert any(len(set(batch["source"])) == 2 for batch in batches)
    for batch in batches:
        for at, (source, row) in enumerate(turns([batch])):
            samples = sources[source][row].read_audio().samples[0]
            assert np.array_equal(batch["audio"][at], np.pad(samples, (0, batch["audio"].shape[1] - len(samples))))
            assert batch["text"][at] == sources[source][row]["text"]
    assert loader.stats.sources == Counter(source for source, _ in turns(batches))


def test_weights_are_shares_of_items_and_a_source_repeats_evenly():
    loader = Loader(mix({"a": range(1000), "b": range(8)}, {"a": 3, "b": 1}, 64), batch_size=8, workers=0)
    seen = Counter(turns(loader))
    assert {count for (source, _), count in seen.items() if source == "b"} == {16}
    assert [count for (source, _), count in seen.items() if source == "a"] == [1] * 384


def test_under_a_budget_a_batch_has_one_source_and_every_rank_sees_both(sources):
    for rank in range(2):
        both = mix(sources, {"big": 0.5, "small": 0.5}, batches_per_epoch=40)
        batches = list(Loader(both, Waveform(), max_tokens=100_000, rank=rank, world_size=2))
        assert len(batches) == 20
        assert all(batch["audio"].size <= 100_000 for batch in batches)
        assert {frozenset(batch["source"]) for batch in batches} == {frozenset(["big"]), frozenset(["small"])}


def test_a_mix_resumes_exactly_and_on_other_ranks_and_batch_sizes(sources):
    def build(**options):
        return Loader(mix(sources, {"small": 1, "big": 2}, 10), Waveform(max_samples=9000), **options)

    loader = build(batch_size=4)
    list(loader), list(islice(loader, 3))
    state = loader.state_dict()
    rest = list(islice(loader.forever(), 7))
    same, others = build(batch_size=4), [build(batch_size=3, rank=rank, world_size=2) for rank in range(2)]
    for resumed in same, *others:
        resumed.load_state_dict(state)
    assert digests(same) == digests(rest)
    assert Counter(turns([*others[0], *others[1]])) == Counter(turns(rest))
    with pytest.raises(StateError, match="weights"):
        Loader(mix(sources, None, 10), Waveform(max_samples=9000), batch_size=4).load_state_dict(state)


@pytest.mark.parametrize("weights", [{"a": 1}, {"a": 1, "b": -1}, {"a": 0, "b": 0}, {"a": 1, "b": float("nan")}])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights must"):
        mix({"a": "a/", "b": "b/"}, weights)


def test_a_loader_in_use_takes_on_the_epoch_length_of_a_state(sources):
    saved, used, fresh = (Loader(mix(sources, None, 4), draw, batch_size=size) for size in (2, 4, 4))
    list(saved), list(used)
    for loader in used, fresh:
        loader.load_state_dict(saved.state_dict())
    assert digests(used) == digests(fresh)


def test_a_saved_epoch_too_short_for_one_step_is_refused(sources):
    saved, resumed = (Loader(mix(sources, None, 4), draw, batch_size=size, remainder="drop") for size in (1, 8))
    next(iter(saved))
    with pytest.raises(StateError, match="leaves nothing"):
        resumed.load_state_dict(saved.state_dict())
    resumed.load_state_dict(saved.state_dict(), strict=False)
    assert (resumed.epoch, len(list(resumed))) == (1, 4)


@pytest.mark.parametrize("temperature", [1e-3, 0.5, 1, 2, 1e9])
def test_a_temperature_sets_shares_by_a_power_of_the_sizes(temperature):
    sizes = {"a": 1600, "b": 400, "c": 48}
    loader = Loader(mix({name: range(size) for name, size in sizes.items()}, temperature=temperature), batch_size=64)
    seen, weights = (
        Counter(source for source, _ in turns(loader)),
        (np.array([*sizes.values()]) / 1600) ** (1 / temperature),
    )
    np.testing.assert_allclose([seen[name] for name in sizes], 2048 * weights / weights.sum(), atol=1)


def test_under_a_budget_a_temperature_of_1_holds_each_item_once():
    both = mix({"long": [9] * 192, "short": [1] * 576}, temperature=1)
    loader = Loader(both, sizes=lambda data: data, max_tokens=9)
    assert (len(loader), len(set(turns(loader)))) == (256, 768)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0}, "positive"),
        ({"temperature": float("nan")}, "positive"),
        ({"temperature": 2, "weights": {"a": 1}}, "only one"),
        ({"batches_per_epoch": 5}, "5 does not divide by shape_group 2"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Loader(mix({"a": range(9)}, **options), buckets=lambda data: [0] * 9, shape_group=2)


def test_a_mix_of_many_sources_draws_what_the_first_release_drew(kernels):
    many = mix({f"{n:03}": range(1 + n % 7) for n in range(700)}, {f"{n:03}": 1 + n % 5 for n in range(700)})
    loader = Loader(many, batch_size=4, seed=3, rank=5, world_size=8, workers=0)
    released = [("083", 5), ("104", 3), ("119", 0), ("499", 1), ("157", 0), ("232", 0), ("457", 0), ("632", 0)]
    assert turns([loader.batch_at(0, 0), loader.batch_at(10**9, 60)]) == released
