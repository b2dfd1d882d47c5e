from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest
import torch

from avfeed import Loader
from avfeed.recipes import Waveform
from tests.support.loading import digests


def sound(item, rng):
    samples = item.read_audio().samples[0]
    return {"audio": samples, "length": len(samples), "text": item["text"]}


def test_a_function_has_its_arrays_padded_and_stacked(speech_folder):
    manifest = speech_folder / "train.jsonl"
    options = {"max_tokens": 150_000, "pad_to": 8000}
    pairs = zip(
        Loader(manifest, sound, **options), Loader(manifest, Waveform(), columns=["text"], **options), strict=True
    )
    for own, built_in in pairs:
        assert own["audio"].shape[1] % 8000 == 0
        assert own["audio"].size <= 150_000
        assert np.array_equal(own["audio"], built_in["audio"])
        assert (own["length"].tolist(), own["text"]) == (built_in["lengths"].tolist(), built_in["text"])


def test_ragged_arrays_are_padded_on_every_axis():
    (batch,) = Loader([{"x": np.ones((1, 3))}, {"x": torch.ones(2, 1)}], batch_size=2, shuffle=False)
    assert batch["x"].tolist() == [[[1, 1, 1], [0, 0, 0]], [[1, 0, 0], [1, 0, 0]]]


def test_a_transform_is_repeatable_and_may_flip_and_drop(catalog):
    def transform(batch, rng):
        return {"audio": batch["audio"][:, ::-1], "gain": rng.random(2)}

    runs = [
        list(Loader(catalog, Waveform(), batch_size=4, transform=transform, output="torch", workers=n)) for n in (0, 3)
    ]
    assert digests(runs[0]) == digests(runs[1])
    assert list(runs[0][0]) == ["audio", "gain"]
    assert len({batch["gain"][0].item() for batch in runs[0]}) == 6


def test_a_torch_dataset_gains_the_plan_and_resume():
    dataset = torch.utils.data.TensorDataset(torch.arange(20.0), torch.arange(20) * 2)
    first, second = (Loader(dataset, torch.utils.data.default_collate, batch_size=3) for _ in range(2))
    seen = list(islice(first, 2))
    second.load_state_dict(first.state_dict())
    batches = [*seen, *second]
    assert sorted(torch.cat([batch["data"][0] for batch in batches]).tolist()) == list(range(20))
    assert all((batch["data"][1].numpy() == 2 * batch["index"]).all() for batch in batches)


def test_a_subclass_of_a_built_in_recipe_has_its_fill_called(catalog):
    @dataclass(frozen=True)
    class Flipped(Waveform):
        def fill(self, item, rng, row):
            super().fill(item, rng, row)
            row["audio"] = -row["audio"]

    for own, built_in in zip(*(Loader(catalog, recipe(), batch_size=4) for recipe in (Flipped, Waveform)), strict=True):
        assert np.array_equal(own["audio"], -built_in["audio"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": lambda item, rng: 3}, "must return a dict"),
        ({"recipe": lambda item, rng: {item.index: 0}}, "same keys"),
        ({"recipe": Waveform(), "transform": lambda batch, rng: None}, "must return the batch"),
    ],
)
def test_a_wrong_return_is_explained(catalog, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        next(iter(Loader(catalog, batch_size=2, **options)))
