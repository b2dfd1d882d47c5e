import numpy as np
import pytest

import avfeed
from avfeed import AvfeedWarning, Loader, Sample, Window
from avfeed import transforms as T
from avfeed.outputs import Array, Audio, Column, Image, Video
from avfeed.recipes import AudioText, Clips, CodecTTS, Frames, LipSync, Waveform
from tests.recipes.sample.corpus import write_frame_folder, write_manifest, write_pairs, write_ramp
from tests.support import AWKWARD
from tests.support.loading import Noise, counted, digests, draw
from tests.support.token_corpus import write_tokens

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
SMALL = T.Resize((8, 8))


@pytest.mark.parametrize(
    ("recipe", "rate"),
    [
        (Waveform(), 16000),
        (Waveform(sample_rate=22050, max_samples=40_000, pad_to=10_000), 22050),
        (AudioText(), 16000),
        (Sample(audio=Audio(8000)), 8000),
        (Sample(Window(1.0, short="pad"), audio=Audio(24000)), 24000),
    ],
    ids=str,
)
def test_for_audio_it_is_max_tokens_at_the_recipes_rate(speech_folder, recipe, rate):
    source = speech_folder / "train.jsonl"
    assert digests(Loader(source, recipe, max_seconds=7.3)) == digests(
        Loader(source, recipe, max_tokens=73 * rate // 10)
    )


def test_an_array_counts_at_its_rate(tmp_path):
    recipe = Sample(units=Array(source="km", rate=50), who=Column("speaker"))
    shapes = [batch["units"].shape for batch in Loader(write_pairs(tmp_path), recipe, max_seconds=4, shuffle=False)]
    assert shapes == [(2, 100), (2, 60)]


def test_codec_frames_count_with_their_padding(tmp_path):
    write_tokens(tmp_path / "tokens")
    batches = list(Loader(tmp_path / "tokens", CodecTTS(pad_to=50), max_seconds=6))
    assert sorted(counted(batches)) == list(range(24))
    assert 400 <= max(batch["tokens"].size // 8 for batch in batches) <= 6 * 75 * 1.02


@pytest.mark.parametrize("recipe", [draw, Noise(4)], ids=["function", "recipe"])
def test_own_code_counts_each_items_duration_whatever_its_rate(tmp_path, recipe):
    for number, rate in enumerate([8000, 44100, 48000] * 2):
        write_ramp(tmp_path / f"{number}.wav", rate // 10, rate=rate)
    assert [len(batch["index"]) for batch in Loader(tmp_path, recipe, max_seconds=0.3)] == [3, 3]


def test_a_functions_pad_to_counts(catalog):
    def wave(item, rng):
        return {"wave": item.read_audio().samples[0]}

    assert max(batch["wave"].size for batch in Loader(catalog, wave, max_seconds=8, pad_to=32_000)) == 8 * 16000


def test_sizes_are_then_in_seconds(catalog):
    assert {len(batch["index"]) for batch in Loader(range(12), sizes=np.full(12, 0.1), max_seconds=0.3)} == {3}
    by_column, by_default = (Loader(catalog, draw, max_seconds=9, sizes=sizes) for sizes in ("duration", None))
    assert digests(by_column) == digests(by_default)


@pytest.mark.parametrize(
    ("recipe", "options", "rows"),
    [
        (Sample(Window(frames=4, fps=8), video=Video(SMALL)), {}, 4),
        (Sample(Window(frames=5, stride=5), video=Video(SMALL)), {}, 2),
        (Sample(Window(0.7, fps=2), video=Video(SMALL), audio=Audio(8000)), {}, 2),
        (Sample(Window(0.5), video=Video(SMALL)), {}, 4),
        (Sample(Window(frames=4, fps=8), video=Video(SMALL)), {"pad_to": 8}, 2),
        (Clips(0.5, size=8), {}, 4),
        (Clips(0.25, size=8, samples_per_item=2), {}, 8),
        (Clips(0.25, size=8, samples_per_item=2), {"batch_multiple": 3}, 6),
        (LipSync(8, num_frames=10, audio=False, reference=False), {}, 5),
    ],
    ids=str,
)
def test_a_video_counts_its_windows_seconds(face_folder, recipe, options, rows):
    assert len(Loader(face_folder, recipe, max_seconds=2, shuffle=False, **options).batch_at(0, 0)["video"]) == rows


def test_whole_videos_count_their_durations_and_a_picture_has_none(tmp_path):
    rows = [{"path": str(AWKWARD / "plain.mp4"), "offset": 0, "duration": seconds} for seconds in (0.4, 0.4, 0.4, 1.2)]
    source = write_manifest(tmp_path / "videos.jsonl", [*rows, {"path": str(AWKWARD / "grey.jpg")}])
    with pytest.warns(AvfeedWarning, match="1 of unknown duration"):
        loader = Loader(source, Sample(video=Video(SMALL)), max_seconds=1.2, ragged=True, shuffle=False)
    assert [batch["video_lengths"].tolist() for batch in loader] == [[30], [10, 10, 10]]


def test_longer_items_are_left_out_and_counted(catalog):
    with pytest.warns(AvfeedWarning, match="longer than max_seconds=2"):
        loader = Loader(catalog, Waveform(), max_seconds=2)
    assert sorted(counted(loader)) == [item.index for item in catalog if item["duration"] <= 2]


def test_sizes_in_samples_are_explained(catalog):
    with pytest.raises(avfeed.ManifestError, match="23 longer than max_seconds=9, with sizes= in seconds"):
        Loader(catalog, draw, max_seconds=9, sizes="num_samples")


def test_what_has_no_duration_is_refused(tmp_path):
    folder = write_frame_folder(tmp_path / "frames/a", 4)
    for source, recipe in (folder, Sample(image=Image())), (folder.parent, Frames(2)), (folder, draw):
        with pytest.raises(ValueError, match=r"max_seconds needs .* a duration"):
            Loader(avfeed.scan(source, kind="image") if recipe is draw else source, recipe, max_seconds=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass sizes=, in seconds"),
        ({"sizes": [1, -1, 1]}, "none negative"),
        ({"sizes": [1, 1]}, "2 sizes for 3 items"),
        ({"sizes": [1, 1, 1], "pad_to": 8}, "how many seconds pad_to adds"),
        ({"max_tokens": 9}, "only one"),
        ({"remainder": "fill"}, "cannot go with max_seconds"),
        ({"max_seconds": 0}, "must be a positive number"),
        ({"max_seconds": float("nan")}, "must be a positive number"),
        ({"max_seconds": "60"}, "must be a positive number"),
    ],
)
def test_bad_options_are_refused_with_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        Loader(range(3), **{"max_seconds": 5} | options)
