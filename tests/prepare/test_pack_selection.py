"""Packs for a recipe that takes the same frames every epoch, which hold only those."""

import json
import pickle

import numpy as np
import pytest

import avfeed
from avfeed import At, Sample, Spread, Window
from avfeed import transforms as T
from avfeed._media.video import decoding
from avfeed._prepare.contents import Forms, contents_of
from avfeed.outputs import Audio, Video
from avfeed.recipes import Clips, Frames
from tests.prepare.sample_corpus import UNITS, Centred, assert_same, epochs, write_corpus
from tests.prepare.test_pack import contents
from tests.support import AWKWARD
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

CENTRE = Window(frames=3, stride=2, start="center")
WITH_AUDIO = Sample(CENTRE, video=Video(T.RandomCrop(16)), audio=Audio(8000), both=Audio(8000, channels="all"))
# Each recipe, and its manifest in the corpus.
RECIPES = {
    "audio": (WITH_AUDIO, "movie"),
    "spans": (WITH_AUDIO, "movie_spans"),
    "padded": (Sample(Window(frames=4, stride=9, start="first", short="pad"), v=Video(), a=Audio(8000)), "movie_spans"),
    "looped": (Sample(Window(frames=4, fps=5, start="first", short="loop"), v=Video(), a=Audio(8000)), "movie_spans"),
    "by-rate": (Sample(Window(fps=4), video=Video(), audio=Audio(8000)), "movie"),
    "spread": (Sample(Spread(4), video=Video(), audio=Audio(8000), lips=Video(source="lips")), "movie_spans"),
    "spread-by-rate": (Sample(Spread(fps=5, max_frames=4, multiple=2), video=Video()), "movie_spans"),
    "keyframes": (Sample(Spread(2, keyframes=True), video=Video()), "movie"),
    "views": (Sample(Window(frames=3, views=3), video=Video(T.ThreeCrop(32)), audio=Audio(8000)), "movie"),
    "lengths": (Sample(Window(frames=[2, 5], start="center"), video=Video()), "movie_spans"),
    "second-media": (
        Sample(
            Window(seconds=0.2, start="center"),
            video=Video(),
            units=UNITS,
            lips=Video(source="maybe_lips", optional=True),
            stills=Video(source="stills"),
        ),
        "movie_spans",
    ),
    "audio-clock": (Sample(Window(0.2, start="center"), audio=Audio(8000), lips=Video(source="lips")), "noisy"),
    "frame-folders": (Sample(CENTRE, video=Video()), "stills_spans"),
    "mixed": (Sample(Window(frames=3, stride=2, start="center", short="loop"), video=Video()), "mixed"),
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("selection") / "corpus")


@pytest.mark.parametrize("name", RECIPES)
def test_a_pack_of_some_frames_gives_its_sources_batches_and_so_does_a_pack_of_it(corpus, tmp_path, name):
    recipe, main = RECIPES[name]
    expected = epochs(source := corpus / f"{main}.jsonl", recipe)
    some = avfeed.pack(source, tmp_path / "some", recipe, lossless=True)
    assert some.size < avfeed.pack(source, tmp_path / "all", recipe, lossless=True, frames="all").size
    assert_same(epochs(some.path, recipe), expected)
    again = avfeed.pack(some.path, tmp_path / "again", recipe, video="decoded")
    assert_same(epochs(again.path, recipe), expected)


@pytest.mark.parametrize("window", [Spread(max_frames=40), Window(frames=[3, 5], start="center"), None], ids=repr)
def test_spans_with_more_or_fewer_frames_than_their_rate_says_are_planned_as_in_the_source(tmp_path, window):
    video, recipe = str(AWKWARD / "variable_rate.mp4"), Sample(window, video=Video())
    source = [{"path": video, "offset": 0.102, "duration": 0.217}, {"path": video, "offset": 1.592, "duration": 0.47}]
    expected, state = epochs(source, recipe), avfeed.Loader(source, recipe, max_tokens=2_000_000).state_dict()
    for name in "pack", "again":
        source = avfeed.pack(source, tmp_path / name, recipe, lossless=True).path
        assert_same(epochs(source, recipe), expected)
        avfeed.Loader(source, recipe, max_tokens=2_000_000).load_state_dict(state)


@pytest.mark.parametrize("form", ["compact", "fine"])
def test_packing_decodes_what_one_epoch_does_and_keeps_the_right_frames(tmp_path, monkeypatch, form):
    (tmp_path / "source").mkdir()
    path = write_marked(tmp_path / "source/a.mp4", frames=150, gop=10)
    recipe, packets, decode = Sample(Window(stride=23), video=Video()), [], decoding.padded_packet
    avfeed.scan([path])
    monkeypatch.setattr(decoding, "padded_packet", lambda data: packets.append(data) or decode(data))
    expected = epochs([path], recipe)
    two_epochs = len(packets)
    report = avfeed.pack([path], tmp_path / "pack", recipe, video=form)
    assert form == "fine" or len(packets) - two_epochs == two_epochs / 2 < 50
    batches = epochs(report.path, recipe)
    for batch, wanted in zip(batches, expected, strict=True):
        assert read_marks(batch.pop("video")[0]) == read_marks(wanted.pop("video")[0]) == list(range(0, 150, 23))
    assert_same(batches, expected)
    with avfeed.scan(report.path)[0].open_video() as packed, avfeed.open_video(path) as source:
        np.testing.assert_array_equal(packed.times, source.times)


def test_the_listed_times_of_each_row_are_stored(corpus, tmp_path):
    rows = [{"path": str(corpus / f"movie/{n}.mov"), "when": [0.9, 0.1 * n, 0.9]} for n in range(2)]
    recipe = Sample(At("when"), video=Video())
    avfeed.pack(rows, tmp_path / "pack", recipe, video="decoded")
    assert_same(epochs(tmp_path / "pack", recipe), epochs(rows, recipe))
    assert [len(avfeed.open_video(item.path)) for item in avfeed.scan(tmp_path / "pack")] == [2, 2]


def test_only_the_audio_of_the_window_is_stored_and_the_estimate_knows(corpus, tmp_path):
    report = avfeed.pack(corpus / "movie.jsonl", tmp_path / "pack", WITH_AUDIO, video="decoded")
    item = avfeed.scan(report.path)[0]
    assert sorted(item.get(f"_audio{number}_size") - 44 for number in (1, 2)) == [6 * 320 * 4] * 2
    assert report.expected_size == pytest.approx((tmp_path / "pack/shard-00000.tar").stat().st_size, rel=0.25)
    for read in item.read_audio, lambda: item.open_video().audio(0, 0.1, 8000), lambda: item.open_video().audio():
        with pytest.raises(avfeed.ManifestError, match=r"audio.* of movie/0.mov is not in it"):
            read()


@pytest.mark.parametrize(
    ("main", "form"), [("movie", None), ("movie", "decoded"), ("stills", None), ("stills", "decoded")]
)
def test_other_frames_are_one_error_that_says_how_to_pack_again(corpus, tmp_path, main, form):
    source, recipe = corpus / f"{main}.jsonl", Sample(CENTRE, video=Video())
    dest = avfeed.pack(source, tmp_path / "pack", recipe, video=form).path
    complaint = r"holds only what Window\(.*center.*\) takes, and frame \d+ of .* frames=\"all\""
    others = (
        Sample(Window(frames=3), video=Video()),
        Centred(Window(0.2), video=Video()),
        Frames(2),
        Clips(0.2, audio=False),
    )
    for other in others[: 3 if main == "stills" else 4]:
        with pytest.raises(avfeed.ManifestError, match=complaint):
            avfeed.Loader(dest, other)
    with pytest.raises(avfeed.ManifestError, match=complaint):
        list(avfeed.Loader(dest, lambda item, rng: {"x": item.open_video().frames([0])}, workers=0))
    epochs(dest, Sample(CENTRE, video=Video(T.RandomResizedCrop(8))))
    epochs(avfeed.pack(source, tmp_path / "all", recipe, video=form, frames="all").path, others[0])


@pytest.mark.parametrize("recipe", [Sample(video=Video()), Centred(Window(0.2, start="first"), video=Video())])
def test_whole_videos_and_draws_of_ones_own_keep_all_frames(corpus, tmp_path, recipe):
    for frames in "auto", "all":
        avfeed.pack(corpus / "stills.jsonl", tmp_path / frames, recipe, frames=frames)
    assert contents(tmp_path / "auto") == contents(tmp_path / "all")
    assert json.loads((tmp_path / "auto/pack.json").read_text())["version"] == 1


@pytest.mark.slow
def test_check_preview_and_bench_work_on_some_frames(corpus, tmp_path):
    """One pack has all that can be held in part, since each of the three starts processes."""
    recipe = Sample(RECIPES["mixed"][0].window, video=Video(), audio=Audio(8000, optional=True))
    dest = avfeed.pack(corpus / "mixed.jsonl", tmp_path / "pack", recipe).path
    stored = avfeed.scan(dest)
    assert any(item.get("_some_audio") for item in stored) and any(item.get("_held_size") for item in stored)
    assert avfeed.check(dest, recipe, deep=True).ok
    avfeed.preview(dest, recipe).save(tmp_path / "preview.html")
    assert "data:image" in (tmp_path / "preview.html").read_text()
    assert avfeed.bench(dest, recipe, seconds=0.05, workers=0).items_per_second > 0


def test_the_packers_can_be_sent_to_a_worker(corpus):
    recipe, catalog = RECIPES["second-media"][0], avfeed.scan(corpus / "movie_spans.jsonl")
    packers, media = contents_of(recipe, catalog, Forms())
    assert list(pickle.loads(pickle.dumps(packers)).pack(catalog, media)) == list(packers.pack(catalog, media))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "form"), [("audio", None), ("second-media", None), ("second-media", "decoded")])
def test_some_frames_are_read_from_a_url_and_by_worker_processes(corpus, tmp_path, s3, name, form):  # noqa: F811
    recipe, main = RECIPES[name]
    expected = epochs(avfeed.pack(corpus / f"{main}.jsonl", tmp_path / "pack", recipe, video=form).path, recipe)
    assert_same(epochs(s3.put_folder(tmp_path / "pack"), recipe, workers=2), expected)
    assert_same(epochs(tmp_path / "pack", recipe, workers=1, processes=1), expected)
