"""The loader's promises, held against each built-in recipe."""

import shutil
from itertools import islice

import pytest

import avfeed
from avfeed import Loader, mix
from avfeed.recipes import AudioText, Clips, CodecTTS, Frames, Images, LipSync, Waveform
from tests.prepare.test_every_pack import write_sources
from tests.support.loading import digests

RECIPES = {
    "lipsync": (LipSync(size=16, num_frames=2, dtype="uint8", samples_per_item=2), "video"),
    "clips": (Clips(seconds=0.12, size=16, dtype="uint8", samples_per_item=2), "video"),
    "frames": (Frames(num_frames=2, xflip=True, samples_per_item=2), "frames"),
    "images": (Images(xflip=True), "frames"),
    "waveform": (Waveform(max_samples=1000), "audio"),
    "audio-text": (AudioText(), "audio/train.jsonl"),
    "codec-tts": (CodecTTS(), "tokens"),
}
pytestmark = [pytest.mark.parametrize("name", RECIPES), pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = write_sources(tmp_path_factory.mktemp("sources"))
    (folder / "audio/train.jsonl").write_text("".join(f'{{"path": "{n}.flac", "text": "{n}"}}\n' for n in range(2)))
    return folder


def test_workers_and_the_device_change_no_byte_of_a_mix(name, sources):
    pytest.importorskip("torch")
    recipe, source = RECIPES[name]
    both = mix({"a": sources / source, "b": sources / source}, batches_per_epoch=2)
    options = {"batch_size": 4, "rank": 2, "world_size": 3, "columns": ["row_id"]}
    (filler,) = Loader(both, recipe, **options)
    assert {len(values) for values in filler.values()} == {4} and not filler["valid"].any()
    for more in {"workers": 0}, {"workers": 1}, {"workers": 5, "device": "cpu"}:
        assert digests(Loader(both, recipe, **options, **more)) == digests([filler])


def test_a_state_resumes_on_a_moved_corpus_a_saved_catalog_and_a_pack(name, sources, tmp_path):
    recipe, source = RECIPES[name]
    loader = Loader(sources / source, recipe, batch_size=2, workers=0)
    next(batches := loader.forever())
    state, expected = loader.state_dict(), next(batches)
    moved = shutil.copytree(sources, tmp_path / "moved") / source
    loader.catalog.save(tmp_path / "saved.arrow")
    pack = avfeed.pack(moved, tmp_path / "pack", recipe).path
    for other in moved, tmp_path / "saved.arrow", pack:
        resumed = Loader(other, recipe, batch_size=2, workers=0)
        resumed.load_state_dict(state)
        (batch,) = islice(resumed, 1)
        # A pack's pixels may be lossy, but its draws are the source's.
        keys = [key for key in expected if other != pack or key.startswith(("index", "start", "frame", "lengths"))]
        assert digests([{key: batch[key] for key in keys}]) == digests([{key: expected[key] for key in keys}])
