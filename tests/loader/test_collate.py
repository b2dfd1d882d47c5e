import warnings
from functools import partial

import numpy as np
import pytest
import soundfile
import torch

import avfeed
from avfeed import AvfeedWarning, Loader
from avfeed._prepare import synthetic
from avfeed.recipes import Waveform


def speech(item, rng, sample_rate=None):
    audio = item.read_audio(sample_rate=sample_rate).samples
    return {"audio": audio, "tokens": np.arange(1, 4 + item.index), "length": audio.shape[1]}


def mel(item, rng):
    frames = item.read_audio().samples.shape[1] // 160
    return {"mel": np.ones((80, frames), np.float32), "tokens": np.arange(1 + item.index)}


def mono(item, rng):
    return {"audio": item.read_audio().samples[0], "tokens": np.arange(3)}


def warnings_of(loader, epochs=2):
    with warnings.catch_warnings(record=True) as caught, loader:
        warnings.simplefilter("always")
        for _ in range(epochs):
            for _ in loader:
                pass
    return [str(warning.message) for warning in caught if warning.category is AvfeedWarning]


@pytest.fixture(scope="module")
def telephone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("telephone")
    for number in range(12):
        soundfile.write(folder / f"{number}.wav", synthetic.speech(1 + number / 20, 8000, number), 8000)
    return avfeed.scan(folder)


def test_a_dict_pads_the_last_axis_of_its_keys_alone(catalog):
    for batch in Loader(catalog, speech, batch_size=4, pad_to={"audio": 512}):
        assert batch["audio"].shape[1:] == (1, -(-batch["length"].max() // 512) * 512)
        assert batch["tokens"].shape[1] == 3 + batch["index"].max()
        for row, index, length in zip(batch["audio"], batch["index"], batch["length"], strict=True):
            assert np.array_equal(row[:, :length], catalog[int(index)].read_audio().samples)
            assert not row[:, length:].any()


def test_a_dict_takes_lists_of_widths_and_leaves_nested_keys_alone():
    dataset = [{"x": torch.ones(2, n), "y": np.ones(n), "inner": {"x": np.ones(n)}} for n in (3, 5)]
    (batch,) = Loader(dataset, batch_size=2, pad_to={"x": [16, 4, 6], "y": 4})
    assert (batch["x"].shape, batch["y"].shape, batch["inner"]["x"].shape) == ((2, 2, 6), (2, 8), (2, 5))


def test_the_budget_allows_for_the_rounding_of_the_first_key(catalog):
    loader = Loader(catalog, speech, max_tokens=100_000, pad_to={"audio": 16_000, "tokens": 7})
    built_in = Loader(catalog, Waveform(), max_tokens=100_000, pad_to=16_000)
    for batch, expected in zip(loader, built_in, strict=True):
        assert batch["audio"].size <= 100_000
        assert np.array_equal(batch["audio"][:, 0], expected["audio"])


@pytest.mark.parametrize(
    ("recipe", "pad_to", "message"),
    [
        (speech, {"wave": 8}, r"names 'wave', but a sample has the keys \['audio', 'tokens', 'length'\]"),
        (speech, {"length": 8}, "'length', which must be an array"),
        (speech, {"audio": 0}, r"pad_to\['audio'\] must be a positive integer"),
        (speech, {"audio": None}, r"pad_to\['audio'\] must be a positive integer"),
        (speech, {}, "maps keys of the batch to widths"),
        (speech, {0: 8}, "maps keys of the batch to widths"),
        (Waveform(), {"audio": 8}, "Waveform takes pad_to as a number or a list"),
    ],
)
def test_a_wrong_dict_is_explained(catalog, recipe, pad_to, message):
    with pytest.raises(ValueError, match=message):
        next(iter(Loader(catalog, recipe, batch_size=2, pad_to=pad_to)))


def test_a_dict_needs_samples_that_are_dicts_and_no_collate_function():
    with pytest.raises(ValueError, match="a sample is a tuple"):
        next(iter(Loader([(np.ones(2), 1)], pad_to={"x": 4})))
    with pytest.raises(ValueError, match="does its own padding"):
        Loader([{"x": np.ones(2)}], torch.utils.data.default_collate, pad_to={"x": 4})


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 0},
        {"output": "torch"},
        pytest.param({"processes": 2}, marks=pytest.mark.slow),
        {"sizes": "num_samples"},
    ],
)
def test_resampling_past_the_budget_warns_once(telephone, options):
    loader = Loader(telephone, partial(speech, sample_rate=16000), max_tokens=40_000, **options)
    (message,) = warnings_of(loader)
    assert all(part in message for part in ("'audio' of shape [", "max_tokens=40,000", "sizes="))


def test_the_sizes_that_the_warning_asks_for_end_it(telephone):
    sizes = 2 * telephone.table["num_samples"].to_numpy()
    assert not warnings_of(Loader(telephone, partial(speech, sample_rate=16000), max_tokens=80_000, sizes=sizes))


def test_features_longer_than_their_stated_sizes_warn(catalog):
    sizes = catalog.table["num_samples"].to_numpy() // 320
    (message,) = warnings_of(Loader(catalog, mel, max_tokens=500, sizes=sizes))
    assert "'mel'" in message


@pytest.mark.parametrize("workers", [0, 3])
def test_padding_the_channels_warns_once(catalog, workers):
    (message,) = warnings_of(Loader(catalog.filter(np.arange(23) < 4), speech, pad_to=80, workers=workers))
    assert all(part in message for part in ("'audio' of shape [1, 80, ", "98.8% padding", "pad_to={'audio': width}"))


@pytest.mark.parametrize(("long_items", "warns"), [(1, False), (12, True)])
def test_mixed_lengths_warn_only_if_most_batches_suffer(long_items, warns):
    dataset = [{"x": np.ones(100_000 if n % 8 == 0 and n < 8 * long_items else 100)} for n in range(96)]
    messages = warnings_of(Loader(dataset, batch_size=8, shuffle=False), epochs=1)
    assert ["max_tokens=" in message for message in messages] == [True] * warns


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (mono, {"batch_size": 4, "pad_to": 8000}),
        (mono, {"max_tokens": 100_000, "pad_to": 8000}),
        (mel, {"max_tokens": 100_000, "pad_to": {"mel": 64}}),
        (mel, {"max_tokens": 60, "sizes": np.arange(1, 24)}),  # a budget in tokens, which the 80 bins pass
        (speech, {"max_tokens": 60, "sizes": np.arange(3, 26)}),
        (mono, {"max_tokens": 12, "sizes": np.full(23, 3)}),
        (lambda item, rng: {"audio": item.read_audio().samples[0]}, {"max_tokens": 12, "sizes": np.full(23, 3)}),
        (lambda item, rng: {"tokens": np.arange(5)}, {"batch_size": 2, "pad_to": 512}),
        (lambda item, rng: {"text": "no array"}, {"max_tokens": 100_000}),
    ],
)
def test_ordinary_use_gets_no_warning(catalog, function, options):
    assert warnings_of(Loader(catalog, function, **options)) == []


@pytest.mark.slow
def test_a_worker_process_gives_the_padding_warning_once(catalog, capfd):
    (warning,) = warnings_of(Loader(catalog.filter(np.arange(23) < 4), speech, pad_to=80, processes=1))
    assert "98.8% padding" in warning and "padding" not in capfd.readouterr().err
