"""A pack for a `Sample` gives its source's batches. `data/frozen/pack-2` was written once, and must load for ever."""

import json
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed import Sample, Window
from avfeed import transforms as T
from avfeed._pack.verify import verify_pack
from avfeed._scan.medium_catalogs import scan_medium
from avfeed.outputs import Array, Audio, Column, Image, Text, Video
from avfeed.recipes import AudioText, Clips, Frames, Images, LipSync, Waveform
from tests.prepare.sample_corpus import SAMPLES, SHORT, UNITS, assert_same, epochs, write_corpus, write_rows
from tests.prepare.test_pack import contents, interrupt
from tests.support import DATA
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

FROZEN = DATA / "frozen" / "pack-2"
FROZEN_SAMPLES = {
    "video": Sample(
        Window(frames=2),
        video=Video(T.Resize(8)),
        both=Audio(8000, channels="all"),
        clean=Audio(8000, source="maybe_clean", optional=True),
        units=UNITS,
        cover=Image(source="cover"),
    ),
    "audio": Sample(
        Window(seconds=0.05),
        left=Audio(22050, channels=0),
        right=Audio(22050, channels=1),
        caption=Text(source=".txt", optional=True),
    ),
}
MANY_MEDIA = SAMPLES["video-and-others"][0]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("samples") / "corpus")


@pytest.fixture
def copy(corpus, tmp_path):
    return shutil.copytree(corpus, tmp_path / "copy")


def warnings_of(source, recipe):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        avfeed.Loader(source, recipe, workers=0).close()
    return [str(warning.message) for warning in caught if "this pack" in str(warning.message)]


@pytest.mark.parametrize("spans", ["", "_spans"], ids=["whole", "spans"])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_pack_gives_its_sources_batches_and_so_does_a_pack_of_it(name, spans, copy, tmp_path):
    recipe, main, version = SAMPLES[name]
    source = copy / f"{main}{spans}.jsonl"
    expected = epochs(source, recipe)
    with avfeed.Loader(source, recipe, batch_size=2, seed=7, workers=0) as loader:
        state = loader.state_dict()
    avfeed.pack(source, dest := tmp_path / "pack", recipe, lossless=True)
    shutil.rmtree(copy)
    assert_same(epochs(dest, recipe), expected)
    assert json.loads((dest / "pack.json").read_text())["version"] == version
    assert warnings_of(dest, recipe) == []
    assert not any(str(tmp_path).encode() in data for data in contents(dest).values())
    with avfeed.Loader(dest, recipe, batch_size=2, seed=7, workers=0) as loader:
        loader.load_state_dict(state)
    avfeed.pack(dest, tmp_path / "again", recipe, lossless=True)
    assert_same(epochs(tmp_path / "again", recipe), expected)


def test_a_fine_pack_gives_close_frames_and_everything_else_exactly(corpus, tmp_path):
    avfeed.pack(source := corpus / "movie_spans.jsonl", tmp_path / "pack", MANY_MEDIA, video="fine")
    packed, expected = epochs(tmp_path / "pack", MANY_MEDIA), epochs(source, MANY_MEDIA)
    for batch, wanted in zip(packed, expected, strict=True):
        for key in "video", "lips":
            errors = np.square(batch.pop(key) - wanted.pop(key).astype(float)).mean(axis=(-3, -2, -1))
            assert errors.max() < 255**2 / 10**4
    assert_same(packed, expected)


@pytest.mark.parametrize(
    ("recipe", "main"),
    [
        (Sample(SHORT, audio=Audio(16000)), "stereo"),
        (Sample(SHORT, video=Video(), audio=Audio(4000), high=Audio(16000)), "movie"),
    ],
)
def test_a_window_of_resampled_audio_is_its_sources_to_within_rounding(corpus, tmp_path, recipe, main):
    """A pack holds the resampled whole, and soxr rounds the sums of a window a little differently."""
    avfeed.pack(source := corpus / f"{main}_spans.jsonl", tmp_path / "pack", recipe, lossless=True)
    assert warnings_of(tmp_path / "pack", recipe) == []
    for batch, wanted in zip(epochs(tmp_path / "pack", recipe), epochs(source, recipe), strict=True):
        for key, values in wanted.items():
            np.testing.assert_allclose(batch[key], values, rtol=0, atol=1e-6, err_msg=key)


def test_a_sample_of_mono_audio_makes_the_pack_that_waveform_makes(corpus, tmp_path):
    for name, recipe in ("sample", Sample(audio=Audio(22050))), ("waveform", Waveform(sample_rate=22050)):
        avfeed.pack(corpus / "stereo_spans.jsonl", tmp_path / name, recipe)
    assert contents(tmp_path / "sample") == contents(tmp_path / "waveform")


@pytest.mark.parametrize("recipe", [Sample(Window(frames=3, short="loop"), video=Video()), Frames(1)], ids=repr)
def test_video_files_frame_folders_and_pictures_share_a_pack(corpus, tmp_path, recipe):
    report = avfeed.pack(corpus / "mixed.jsonl", tmp_path / "pack", recipe, lossless=True)
    assert (report.items, report.left_out) == (4, ())
    assert_same(epochs(tmp_path / "pack", recipe), epochs(corpus / "mixed.jsonl", recipe))


def test_a_spans_columns_and_sizes_are_as_in_the_source(corpus, tmp_path):
    recipe = Sample(video=Video(), offset=Column("offset"), duration=Column("duration"))
    avfeed.pack(source := corpus / "movie_spans.jsonl", tmp_path / "pack", recipe, lossless=True)
    options = {"batch_size": None, "max_tokens": 32 * 32 * 48}
    assert_same(epochs(tmp_path / "pack", recipe, **options), epochs(source, recipe, **options))


def test_an_output_may_call_path_by_the_manifests_name(copy, tmp_path):
    source, recipe = write_rows(copy / "a.jsonl", [{"audio": "noisy/0.wav"}]), Sample(x=Audio(8000, source="audio"))
    avfeed.pack(source, tmp_path / "pack", recipe)
    assert_same(epochs(tmp_path / "pack", recipe), epochs(source, recipe))


def test_a_row_with_a_missing_or_damaged_second_file_is_left_out_with_that_file_and_cause(copy, tmp_path):
    recipe = Sample(audio=Audio(8000), clean=Audio(8000, source="clean"), cover=Image(source="cover"))
    rows = [{"path": "noisy/0.wav", "clean": f"clean/{n}.flac", "cover": "cover/0.png"} for n in (0, 1, 9, 0)]
    rows[3]["cover"] = "cover/1.png"
    (copy / "clean/1.flac").write_bytes(b"junk")
    (copy / "cover/1.png").write_bytes((copy / "cover/1.png").read_bytes()[:-200])  # Only decoding finds this.
    report = avfeed.pack(write_rows(copy / "a.jsonl", rows), tmp_path / "pack", recipe)
    files, causes = zip(*(reason.split(": ", 1) for _, reason in report.left_out), strict=True)
    assert files == ("clean/1.flac", "clean/9.flac", "cover/1.png")
    assert "no such file" in causes[1].lower() and "cut off" in causes[2]
    assert {row for batch in epochs(tmp_path / "pack", recipe) for row in batch["index"]} == {0}
    report = avfeed.pack(copy / "noisy.jsonl", tmp_path / "texts", Sample(audio=Audio(8000), text=Text(source=".txt")))
    assert report.left_out == (("noisy/1.wav", "noisy/1.txt: there is no .txt file of this stem"),)


def test_items_of_a_pack_read_their_second_media(corpus, tmp_path):
    avfeed.pack(corpus / "movie_spans.jsonl", tmp_path / "pack", MANY_MEDIA, lossless=True)
    packed, source = avfeed.scan(tmp_path / "pack")[0], avfeed.scan(corpus / "movie_spans.jsonl")[0]
    assert packed.path_of("clean").startswith(f"{tmp_path}/pack/shard-00000.tar:")
    assert packed.read_bytes(source="cover") == source.read_bytes(source="cover")
    clean = [item.read_audio(0.1, 0.4, source="clean").samples for item in (packed, source)]
    np.testing.assert_array_equal(*clean)
    np.testing.assert_array_equal(*(item.open_video(source="stills").frames([0, -1]) for item in (packed, source)))
    assert len(packed.open_video(source="lips")) == len(source.open_video(source="lips"))
    with pytest.raises(avfeed.ManifestError, match="does not hold the medium 'noisy'"):
        packed.path_of("noisy")
    with pytest.raises(avfeed.ManifestError, match="does not hold the medium 'clean' as array, but as audio"):
        avfeed.Loader(tmp_path / "pack", Sample(video=Video(), clean=Array(source="clean")))


def test_a_medium_in_a_pack_is_like_a_pack_of_that_medium_alone(corpus, tmp_path):
    avfeed.pack(corpus / "noisy_spans.jsonl", tmp_path / "both", Sample(a=Audio(8000), b=Audio(16000, source="stereo")))
    avfeed.pack(corpus / "stereo_spans.jsonl", tmp_path / "alone", Sample(b=Audio(16000)))
    medium, alone = scan_medium(avfeed.scan(tmp_path / "both"), "stereo", "audio"), avfeed.scan(tmp_path / "alone")
    assert medium.store.settings == alone.store.settings
    assert [medium[row].read_bytes() for row in range(3)] == [alone[row].read_bytes() for row in range(3)]
    for name in "num_samples", "_audio_size", "_mean", "_source_channels":
        assert medium.column(name) == alone.column(name)
    assert pickle.loads(pickle.dumps(medium)).stored == medium.stored


def test_a_pack_that_lacks_the_files_in_path_says_so(corpus, tmp_path):
    report = avfeed.pack(corpus / "movie.jsonl", tmp_path / "pack", Sample(units=UNITS))
    assert report.size < sum(path.stat().st_size for path in (corpus / "movie").iterdir())
    catalog = avfeed.scan(report.path)
    for use in catalog[0].open_video, catalog[0].read_bytes, lambda: avfeed.Loader(catalog, Sample(video=Video())):
        with pytest.raises(avfeed.ManifestError, match="does not hold the medium 'path'"):
            use()


def test_a_filtered_catalog_is_packed_and_a_packs_catalog_is_filtered_and_saved(corpus, tmp_path):
    recipe, source = SAMPLES["optional"][0], avfeed.scan(corpus / "noisy_spans.jsonl")
    avfeed.pack(source.filter([False, True, True]), tmp_path / "pack", recipe, lossless=True)
    assert_same(epochs(tmp_path / "pack", recipe), epochs(source.filter([False, True, True]), recipe))
    avfeed.scan(tmp_path / "pack").filter([False, True]).save(tmp_path / "last.arrow")
    assert_same(epochs(tmp_path / "last.arrow", recipe), epochs(source.filter([False, False, True]), recipe))


@pytest.mark.parametrize("name", ["optional", "video-and-others"])
def test_a_resumed_pack_has_the_bytes_of_an_unbroken_one(name, corpus, tmp_path):
    recipe, main, _ = SAMPLES[name]
    source = corpus / f"{main}_spans.jsonl"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, 2)
        avfeed.pack(source, tmp_path / "resumed", recipe)
    reports = [avfeed.pack(source, tmp_path / to, recipe) for to in ("resumed", "whole", "whole")]
    assert [report.resumed for report in reports] == [2, 0, 3]
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


def test_a_destination_is_refused_for_other_second_media_or_among_them(copy, tmp_path):
    source, recipe = copy / "noisy.jsonl", SAMPLES["pairs"][0]
    avfeed.pack(source, tmp_path / "pack", recipe)
    with pytest.raises(ValueError, match=r"made with media=.*8000.*not .*16000"):
        avfeed.pack(source, tmp_path / "pack", Sample(SHORT, a=Audio(8000), b=Audio(16000, source="clean"), c=UNITS))
    np.save(copy / "units/0.npy", np.zeros((61, 2), np.int16))
    with pytest.raises(ValueError, match="has changed since"):
        avfeed.pack(source, tmp_path / "pack", recipe)
    with pytest.raises(ValueError, match="holds the source"):
        avfeed.pack(source, copy / "clean/pack", recipe)


@pytest.mark.parametrize("name", ["pairs", "two-forms", "all-channels", "array", "soundtracks", "video-and-others"])
def test_the_expected_size_counts_all_media(name, corpus, tmp_path):
    recipe, main, _ = SAMPLES[name]
    report = avfeed.pack(corpus / f"{main}.jsonl", tmp_path / "pack", recipe, lossless=True)
    assert report.expected_size == pytest.approx((tmp_path / "pack/shard-00000.tar").stat().st_size - 1024, rel=0.25)


def test_damage_to_a_second_medium_is_found_and_loses_only_its_row(corpus, tmp_path):
    dest = avfeed.pack(corpus / "noisy.jsonl", tmp_path / "pack", SAMPLES["pairs"][0]).path
    assert verify_pack(dest) == []
    shard, start, _ = avfeed.scan(dest)[1].path_of("units").split(":")
    data = bytearray(Path(shard).read_bytes())
    data[int(start) + 200] ^= 1
    Path(shard).write_bytes(data)
    assert [fault.rows for fault in verify_pack(dest)] == [(1,)]


@pytest.mark.parametrize(
    ("made_for", "read_by", "main", "difference"),
    [
        (Frames(2, size=32), LipSync(32, num_frames=2, audio=False), "movie", "recipe='frames' (not 'lipsync')"),
        (LipSync(32, num_frames=2), Frames(2, size=32), "movie", "recipe='lipsync' (not 'frames')"),
        (Sample(v=Video(T.Resize(16))), Sample(v=Video(T.Resize(24))), "movie", "size=16 (not 24)"),
        (Clips(0.2, sample_rate=8000, size=16), SAMPLES["soundtracks"][0], "movie", "channel='mean' (not 'all')"),
        (Sample(a=Array(rate=50)), Sample(a=Array(rate=25)), "units_spans", "rate=50, not 25"),
    ],
)
def test_a_pack_that_was_made_for_other_options_warns(corpus, tmp_path, made_for, read_by, main, difference):
    avfeed.pack(corpus / f"{main}.jsonl", tmp_path / "pack", made_for)
    assert warnings_of(tmp_path / "pack", made_for) == []
    assert any(difference in warning for warning in warnings_of(tmp_path / "pack", read_by))


def test_a_pack_of_whole_arrays_serves_any_rate(corpus, tmp_path):
    avfeed.pack(source := corpus / "units_spans.jsonl", tmp_path / "pack", Sample(array=Array()))
    assert_same(epochs(tmp_path / "pack", Sample(a=Array(rate=50))), epochs(source, Sample(a=Array(rate=50))))


def test_a_pack_of_first_channels_still_joins_further_files(copy, tmp_path):
    soundfile.write(copy / "first.wav", soundfile.read(copy / "noisy/0.wav")[0], 16000)
    source = write_rows(copy / "a.jsonl", [{"path": "first.wav", "text": "a", "expand_wav": ["noisy/1.wav"]}])
    avfeed.pack(source, tmp_path / "pack", Sample(audio=Audio(16000, channels=0)))
    assert_same(epochs(tmp_path / "pack", AudioText()), epochs(source, AudioText()))


@pytest.mark.parametrize("name", FROZEN_SAMPLES)
def test_a_frozen_pack_of_version_2_gives_its_frozen_batch(name, tmp_path):
    folder = str(shutil.copytree(FROZEN / name, tmp_path / name))
    assert verify_pack(folder) == []
    batch, expected = epochs(folder, FROZEN_SAMPLES[name])[0], np.load(FROZEN / f"{name}.npz")
    for key, values in expected.items():
        np.testing.assert_array_equal(batch[key], values, err_msg=key)


class Plain:
    def __init__(self, kind):
        self.kind = kind

    def select(self, catalog):
        return {}


def test_a_recipe_without_outputs_packs_pictures_and_is_otherwise_pointed_to_sample(corpus, tmp_path):
    avfeed.pack(corpus / "cover.jsonl", tmp_path / "plain", Plain("image"))
    avfeed.pack(corpus / "cover.jsonl", tmp_path / "images", Images())
    assert contents(tmp_path / "plain") == contents(tmp_path / "images")
    for kind, main in ("audio", "noisy"), ("video", "movie"), ("frames", "mixed"), ("array", "units"):
        with pytest.raises(TypeError, match="is packed for a Sample"):
            avfeed.pack(corpus / f"{main}.jsonl", tmp_path / "refused", Plain(kind))
    assert not (tmp_path / "refused").exists()


@pytest.mark.slow
def test_worker_processes_read_second_media_from_a_pack(corpus, tmp_path):
    avfeed.pack(source := corpus / "movie_spans.jsonl", tmp_path / "pack", MANY_MEDIA, lossless=True)
    assert_same(epochs(tmp_path / "pack", MANY_MEDIA, workers=1, processes=1), epochs(source, MANY_MEDIA))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["optional", "two-forms", "all-channels", "soundtracks", "video-and-others"])
def test_a_pack_at_a_url_gives_its_sources_batches(name, corpus, s3):  # noqa: F811
    recipe, main, _ = SAMPLES[name]
    avfeed.pack(source := corpus / f"{main}_spans.jsonl", dest := f"{s3.url}/pack", recipe, lossless=True)
    assert_same(epochs(dest, recipe, workers=2), epochs(source, recipe))
    assert verify_pack(dest) == []
