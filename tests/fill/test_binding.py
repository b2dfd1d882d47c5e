"""Users' subclasses and own recipes beside the engine, and recipes bound to several sources."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from PIL import Image

import avfeed
from avfeed.recipes import AudioText, Clips, Images, Waveform
from tests.recipes.sample.corpus import epochs, load, write_manifest
from tests.support.loading import digests

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def write_pictures(folder, mode="RGB", labels=None):
    folder.mkdir()
    Image.new(mode, (8, 8), "red").save(folder / "a.png")
    rows = [{"path": "a.png"} | ({"label": label} if labels else {}) for label in labels or (0, 0)]
    return write_manifest(folder / "list.jsonl", rows)


@pytest.mark.parametrize(
    "base", [Waveform(max_samples=800), AudioText(), Clips(0.4, size=16, samples_per_item=2)], ids=repr
)
def test_methods_that_only_call_super_change_nothing(base, speech_folder, face_folder):
    class Same(type(base)):
        def layout(self, items):
            return super().layout(items)

    class SameFill(Same):
        def fill(self, item, rng, row):
            super().fill(item, rng, row)

    source = face_folder if base.kind == "video" else speech_folder / "train.jsonl"
    expected = digests(epochs(source, base, 1, batch_size=4))
    for subclass in Same, SameFill:
        assert digests(epochs(source, subclass(**vars(base)), 1, batch_size=4)) == expected


def test_a_subclass_adds_keys_and_reasons_and_finishes_on_the_host(speech_folder):
    pytest.importorskip("torch")

    class Peaks(Waveform):
        def select(self, catalog):
            return {**super().select(catalog), "odd": np.arange(len(catalog)) % 2 == 1}

        def layout(self, items):
            return {**super().layout(items), "peak": ((), np.float32)}

        def finish(self, batch):
            batch["peak"][:] = batch["audio"].max(1)
            return batch

    batch = load(speech_folder, Peaks(), batch_size=3, device="cpu")
    assert batch["index"].tolist() == [0, 2, 4]
    np.testing.assert_array_equal(batch["peak"], batch["audio"].numpy().max(1))


@pytest.mark.parametrize("count", [1, 4])
def test_a_users_own_names_are_not_taken_for_hooks(speech_folder, count):
    @dataclass
    class Own:
        samples_per_item: int = count
        kind = "audio"

        def select(self, catalog):
            return {}

        def sizes(self, catalog):
            return np.full(len(catalog), 12)

        def layout(self, items):
            return {"x": ((3, 4), np.float32)}

        def fill(self, item, rng, row):
            assert row["x"].shape == (3, 4)
            row["x"] = self._fetch(item)

        def _fetch(self, item):
            return item.index

    batch = load(speech_folder.as_uri(), Own(), max_tokens=24, workers=2)
    assert batch["x"].shape == (2, 3, 4) and batch["x"][:, 0, 0].tolist() == batch["index"].tolist()


def test_a_subclass_need_not_be_hashable(tmp_path):
    @dataclass(frozen=True)
    class Named(Images):
        names: list = field(default_factory=list)

    assert load(write_pictures(tmp_path / "a"), Named())["image"].shape == (2, 3, 8, 8)


def test_a_mix_of_grey_and_colour_is_all_colour_and_one_hot_has_one_width(tmp_path):
    sources = {
        "grey": write_pictures(tmp_path / "a", "L", (1, 2)),
        "colour": write_pictures(tmp_path / "b", "RGB", (8, 8)),
    }
    batches = epochs(avfeed.mix(sources), Images(one_hot=True), 1)
    assert {(batch["image"].shape, batch["label"].shape) for batch in batches} == {((1, 3, 8, 8), (1, 9))}
    assert [batch["image"][0, :, 0, 0].tolist() for batch in batches if batch["source"] == ["colour"]] == [
        [255, 0, 0]
    ] * 2
    assert sorted(batch["label"].argmax() for batch in batches) == [1, 2, 8, 8]


@pytest.mark.parametrize(("labels", "message"), [(None, "others have none"), ((0.5, 1.5), "different forms")])
def test_a_mix_whose_labels_cannot_share_a_batch_is_refused(tmp_path, labels, message):
    mixed = avfeed.mix(
        {"a": write_pictures(tmp_path / "a", labels=(1, 2)), "b": write_pictures(tmp_path / "b", labels=labels)}
    )
    with pytest.raises(ValueError, match=message):
        avfeed.Loader(mixed, Images())
    assert load(mixed, Images(labels=False), batch_size=2)["label"].shape == (2, 0)


def test_the_label_column_can_be_asked_for_beside_labels_false(tmp_path):
    batch = load(write_pictures(tmp_path / "a", labels=(4, 5)), Images(labels=False), columns=["label"])
    assert batch["label"].tolist() == [4, 5]


def test_a_flag_is_no_number_of_mels():
    with pytest.raises(ValueError, match="num_mels must be an integer"):
        AudioText(num_mels=True)


def test_filling_audio_takes_one_draw_from_the_callers_generator(speech_folder):
    item = avfeed.scan(speech_folder / "train.jsonl")[0]
    for recipe in Waveform(), AudioText():
        rng = np.random.default_rng(1)
        recipe.fill(item, rng, {name: np.empty(shape, dtype) for name, (shape, dtype) in recipe.layout([item]).items()})
        assert rng.random() == np.random.default_rng(1).random(2)[1]
