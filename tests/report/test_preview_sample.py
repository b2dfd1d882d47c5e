"""What a preview shows of a `Sample`, of subclasses and of transforms. Output names here tell it nothing."""

import shutil
import threading
import warnings
from dataclasses import dataclass

import av
import numpy as np
import pytest
import soundfile

import avfeed
from avfeed import Sample, Window
from avfeed import transforms as T
from avfeed._base.errors import muted, warn
from avfeed._prepare import synthetic
from avfeed.outputs import Array, Audio, Column, Image, Text, Video
from avfeed.recipes import Clips, Frames, LipSync, Waveform
from tests.report.check_corpora import write_jsonl, write_wavs
from tests.support.pages import likeness, parse

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

NORMALIZE = T.Normalize((0.48, 0.45, 0.4), (0.2, 0.3, 0.25))


def shown(source, recipe, **options):
    """The cards of the page's first batch, and the same batch from a loader."""
    options = {"batch_size": 2, **options}
    page = avfeed.preview(source, recipe, batches=1, **options)
    cards = parse(page.html).all("article")
    assert [card.one(".position").text for card in cards] == [row["position"] for row in page.rows]
    return cards, next(iter(avfeed.Loader(source, recipe, workers=0, **options)))


def strip(card, key):
    return np.array([picture.pixels for picture in card.track(key).all("img")])


def frame_times(video):
    with av.open(video.file) as container:
        return [round(frame.time, 3) for frame in container.decode(video=0)]


def start_of(card):
    return float(card.one(".position").text.split()[0])


def unchanged(array, rng):
    return array


def band_energies(samples, rng):
    frames = samples[: len(samples) // 160 * 160].reshape(-1, 160)
    return np.log(np.abs(np.fft.rfft(frames))[:, :24] + 1e-3).astype(np.float32)


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        ((), {}),
        ((NORMALIZE,), {"layout": "CTHW"}),
        ((NORMALIZE,), {"layout": "THWC", "dtype": "float16"}),
        ((unchanged, NORMALIZE), {"layout": "WHTC"}),
        ((NORMALIZE,), {"dtype": "bfloat16"}),
    ],
)
def test_video_shows_its_true_colours_in_any_layout_and_type(face_folder, steps, options):
    if options.get("dtype") == "bfloat16":
        pytest.importorskip("torch")
    window, resize = Window(frames=3), T.Resize((3, 4))  # No axis can be told by its length.
    plain = next(iter(avfeed.Loader(face_folder, Sample(window, x=Video(resize)), batch_size=4, workers=0)))
    page = avfeed.preview(face_folder, Sample(window, x=Video(resize, *steps, **options)), batches=1)
    for card, frames in zip(parse(page.html).all("article"), plain["x"], strict=True):
        assert np.abs(strip(card, "x") - frames).max() <= 1


@pytest.mark.parametrize(
    ("window", "step", "seconds"),
    [(Window(frames=4, stride=5), 0.2, 0.64), (Window(0.5, fps=8), 0.125, 0.5), (Window(0.4), 0.04, 0.4)],
)
def test_video_plays_at_its_true_rate_with_its_audio(face_folder, window, step, seconds):
    cards, batch = shown(face_folder, Sample(window, a=Audio(22050), b=Video(T.Resize(32))))
    for card, start, audio in zip(cards, batch["start_seconds"], batch["a"], strict=True):
        assert frame_times(card.one("video")) == [round(n * step, 3) for n in range(batch["b"].shape[1])]
        assert likeness(card.one("video").sound(), audio) > 0.95
        assert card.one(".position").text == f"{start:.2f} to {start + seconds:.2f} s"


def test_frames_that_a_user_lists_play_at_their_own_times(face_folder):
    class Listed(Sample):
        def draw(self, item, rng):
            return {"frames": [10, 11, 30]}

    cards, batch = shown(face_folder, Listed(v=Video(T.Resize(32)), a=Audio(16000)), batch_size=1)
    assert cards[0].one(".position").text == "0.40 to 1.24 s"
    assert [number.text for number in cards[0].all("figcaption")] == ["10", "11", "30"]
    assert frame_times(cards[0].one("video")) == [0, 0.4, 0.44, 1.2]
    assert likeness(cards[0].one("video").sound(), batch["a"][0]) > 0.95


@pytest.mark.parametrize("packed", [False, True])
def test_a_span_of_a_video_is_placed_from_its_first_frame(face_folder, tmp_path, packed):
    source = write_jsonl(tmp_path / "a.jsonl", {"path": str(face_folder / "000.mp4"), "offset": 0.81, "duration": 2})
    if packed:
        source = avfeed.pack(source, tmp_path / "pack", Clips(size=64), lossless=True).path
    (card,), batch = shown(source, Sample(Window(frames=2), v=Video()), batch_size=1)
    assert start_of(card) == pytest.approx(0.84 + batch["start_seconds"][0])
    with avfeed.open_video(face_folder / "000.mp4") as video:
        errors = np.abs(video.frames(range(len(video))).astype(int) - batch["v"][0, 0]).mean(axis=(1, 2, 3))
    assert errors[round(start_of(card) * 25)] == errors.min()


def test_a_span_of_a_frame_folder_has_the_same_position_in_a_pack(tmp_path):
    corpus = synthetic.write_frame_folders(tmp_path / "frames", 1, frames=20, size=16)
    source = write_jsonl(corpus / "a.jsonl", {"path": "000", "fps": 10, "offset": 0.81, "duration": 1})
    for data in source, avfeed.pack(source, tmp_path / "pack", Frames(2)).path:
        (card,), _ = shown(data, Sample(Window(frames=3, start="first"), v=Video()), batch_size=1)
        assert card.one(".position").text == "0.90 to 1.20 s"


def test_each_of_several_audios_plays_at_its_own_rate_from_a_users_start(tmp_path):
    class FromHalf(Sample):
        def draw(self, item, rng):
            return {"start": 0.5}

    write_wavs(tmp_path, "a.wav", "b.wav", seconds=2)
    source = write_jsonl(tmp_path / "a.jsonl", {"path": "a.wav", "other": "b.wav", "offset": 0.25, "duration": 1.5})
    (card,), batch = shown(source, FromHalf(Window(0.5), x=Audio(16000), y=Audio(48000, source="other")), batch_size=1)
    assert card.one(".position").text == "0.75 to 1.25 s"
    for player, key in zip(card.all("audio"), "xy", strict=True):
        assert likeness(player.sound(), batch[key][0]) > 0.95
        assert card.track(key).one(".timeline")["data-seconds"] == "0.5"


def test_two_videos_play_side_by_side(face_folder, tmp_path):
    rows = [{"path": str(face_folder / "000.mp4"), "other": str(face_folder / "001.mp4")}]
    recipe = Sample(Window(frames=3, stride=2), x=Video(T.Resize(32)), y=Video(T.Resize(32), source="other"))
    (card,), batch = shown(write_jsonl(tmp_path / "a.jsonl", *rows), recipe, batch_size=1)
    for video, key in zip(card.all("video"), "xy", strict=True):
        assert np.abs(video.frames(32) - batch[key][0]).mean() < 5
        assert frame_times(video) == [0, 0.08, 0.16]


def test_features_arrays_text_and_columns_show_with_their_padding(tmp_path):
    write_wavs(tmp_path, "a.wav", seconds=1)
    write_wavs(tmp_path, "b.wav", seconds=2)
    rows = [
        {"path": "a.wav", "said": "hi", "km": list(range(50)), "who": 7},
        {"path": "b.wav", "said": "there", "km": list(range(100)), "who": 8},
    ]
    recipe = Sample(
        p=Audio(16000, band_energies), q=Array(source="km", rate=50), r=Text(str.encode, source="said"), s=Column("who")
    )
    (card, _), batch = shown(write_jsonl(tmp_path / "a.jsonl", *rows), recipe, shuffle=False)
    assert card.one(".position").text == "0.00 to 1.00 s"
    for key in "pq":
        assert card.track(key).one(".timeline")["data-seconds"] == "2"
        assert card.track(key).one(".padding")["style"] == "width:50.00%"
    brightness = card.track("p").one("img").pixels.sum(axis=0)[::-1]
    assert np.corrcoef(brightness.ravel(), batch["p"][0].T.ravel())[0, 1] > 0.98
    assert (card.track("r").one(".words").text, card.track("r").one(".ids").text) == ("hi", "104 105")
    assert "s 7" in [fact.text for fact in card.all(".fact")]


@pytest.mark.parametrize(
    ("short", "position", "frames"), [("pad", "0.00 to 3.00 s", 15), ("loop", "0.00 to 3.00 s, looped", 20)]
)
def test_a_short_item_shows_its_padding_or_its_loop(face_folder, short, position, frames):
    recipe = Sample(Window(4, fps=5, short=short), v=Video(T.Resize(16)), a=Audio(16000))
    (card, _), _ = shown(face_folder, recipe, shuffle=False)
    assert card.one(".position").text == position
    assert frame_times(card.one("video")) == [round(n / 5, 3) for n in range(frames)]
    assert ("5 padding" in card.track("v").text) == bool(card.all(".padding")) == (short == "pad")


def test_absent_media_are_said_to_be_and_present_pictures_shown(face_folder, tmp_path):
    write_wavs(tmp_path, "a.wav", "b.wav")
    synthetic.face(16, 0, 0).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", np.ones((50, 4), np.float32))
    rows = [{"path": "a.wav", "clip": str(face_folder / "000.mp4"), "more": "b.wav", "text": "x"}, {"path": "b.wav"}]
    recipe = Sample(
        main=Audio(16000),
        v=Video(T.Resize(8), source="clip", optional=True),
        i=Image(NORMALIZE, source=".png", optional=True),
        a=Audio(16000, source="more", optional=True),
        n=Array(source=".npy", rate=50, optional=True),
        t=Text(optional=True),
    )
    (full, lacking), _ = shown(write_jsonl(tmp_path / "a.jsonl", *rows), recipe, shuffle=False)
    sources = "clip", ".png", "more", ".npy", "text"
    assert [line.text for line in lacking.all(".remark")] == [f"absent: this row has no {name!r}" for name in sources]
    assert full.all(".remark") == []
    assert (full.one(".stills").one("img").pixels == avfeed.read_image(tmp_path / "a.png")).all()


def test_a_bad_second_file_is_named_and_its_stand_in_placed(tmp_path):
    write_wavs(tmp_path, "a.wav", "b.wav", "a2.wav", "b2.wav", seconds=2)
    rows = [{"path": f"{name}.wav", "other": f"{name}2.wav"} for name in "ab"]
    recipe = Sample(Window(0.5), x=Audio(16000), y=Audio(16000, source="other"))
    loader = avfeed.Loader(write_jsonl(tmp_path / "a.jsonl", *rows), recipe, batch_size=2, shuffle=False, workers=0)
    (tmp_path / "a2.wav").write_text("junk")
    page, start = avfeed.preview(loader), next(iter(loader))["start_seconds"][0]
    assert page.rows[0]["error"].startswith(f"{tmp_path / 'a2.wav'}: ")
    assert (
        parse(page.html).one(".cause").text.endswith(f"replacement sample: b.wav, {start:.2f} to {start + 0.5:.2f} s.")
    )


def test_the_header_has_the_sample_as_it_was_written(face_folder):
    recipe = Sample(Window(frames=2), v=Video(T.RandomResizedCrop(8), unchanged, layout="CTHW"), n=Column("fps"))
    assert parse(avfeed.preview(face_folder, recipe).html).one(".top").one("code").text == (
        "Sample(Window(frames=2), v=Video(RandomResizedCrop((8, 8)), unchanged, layout='CTHW'), n=Column('fps'))"
    )


def test_a_loader_for_a_device_shows_a_samples_finished_batch(face_folder):
    pytest.importorskip("torch")
    recipe = Sample(Window(frames=2), v=Video(T.Resize(16), NORMALIZE), a=Audio(16000))
    plain, moved = (avfeed.preview(face_folder, recipe, batches=1, device=device) for device in (None, "cpu"))
    assert plain.html == moved.html


@dataclass(frozen=True)
class PassThrough(Waveform):
    def fill(self, item, rng, row):
        super().fill(item, rng, row)
        row["name"] = item.path


@dataclass(frozen=True)
class DrawsFirst(Waveform):
    def fill(self, item, rng, row):
        rng.random()
        super().fill(item, rng, row)


def test_a_subclass_with_its_own_fill_has_its_true_position_or_a_vague_one(tmp_path):
    whole, _ = soundfile.read(write_wavs(tmp_path, "a.wav", seconds=3) / "a.wav", dtype="float32")
    (card,), batch = shown(tmp_path, PassThrough(max_samples=8000), batch_size=1)
    start = round(start_of(card) * 16000)
    assert any(np.array_equal(whole[at : at + 8000], batch["audio"][0]) for at in range(start - 80, start + 81))
    (card,), _ = shown(tmp_path, DrawsFirst(max_samples=8000), batch_size=1)
    assert card.one(".position").text == "within 0.00 to 3.00 s"


def test_a_key_that_a_transform_reshapes_is_guessed_and_placed_within_its_window(speech_folder):
    def reshape(batch, rng):
        return batch | {"audio": batch["audio"][:, None], "noisy_wav": batch["audio"] / 2}

    cards, batch = shown(speech_folder, Sample(Window(0.5), audio=Audio(8000)), transform=reshape)
    start = batch["start_seconds"][0]
    assert cards[0].one(".position").text == f"within {start:.2f} to {start + 0.5:.2f} s"
    assert [line["data-seconds"] for line in cards[0].all(".timeline")] == ["0.5", "0.5"]


def test_a_lipsync_clip_that_a_transform_transposes_still_plays_with_its_audio(face_folder):
    def channels_first(batch, rng):
        return batch | {"video": batch["video"].swapaxes(1, 2)}

    (card, _), batch = shown(face_folder, LipSync(16), transform=channels_first)
    start = batch["start_frame"][0] / 25
    with avfeed.open_video(face_folder / card.one("b").text) as video:
        assert likeness(card.one("video").sound(), video.audio(start, start + 0.64)) > 0.95


def test_rows_of_one_item_keep_their_positions_through_a_transform_that_reorders_them(face_folder):
    def reverse(batch, rng):
        return {name: value[::-1] for name, value in batch.items()}

    cards, batch = shown(face_folder, LipSync(16, num_frames=2, samples_per_item=2), batch_size=4, transform=reverse)
    assert [start_of(card) for card in cards] == pytest.approx(batch["start_frame"] / 25)


def test_frames_of_a_stretch_are_numbered_as_in_their_file(face_folder):
    cards, batch = shown(face_folder, Frames(2, size=32, max_frames=4))
    for card, frames in zip(cards, batch["video"], strict=True):
        numbers = [int(number.text) for number in card.all("figcaption")]
        with avfeed.open_video(face_folder / card.one("b").text) as video:
            assert card.one(".position").text == f"frames {numbers[0]} to {numbers[1]} of {len(video)}"
            errors = np.abs(video.frames(range(len(video)), 32).astype(int) - frames[0]).mean(axis=(1, 2, 3))
        assert errors[numbers[0]] == errors.min()


def test_a_plain_recipe_plays_at_the_rate_that_it_states(speech_folder, tmp_path):
    class Plain:
        kind, sample_rate = "audio", 8000

        def select(self, catalog):
            return {}

        def sizes(self, catalog):
            return None

        def layout(self, items):
            return {"audio": ((2000,), np.float32)}

        def fill(self, item, rng, row):
            row["audio"] = item.read_audio(0, 0.25, 8000).samples[0]

    shutil.copy(speech_folder / "000.wav", tmp_path)
    (card,), _ = shown(tmp_path, Plain(), batch_size=1)
    assert (card.one(".timeline")["data-seconds"], "a guess" in card.text) == ("0.25", False)


def test_collecting_warnings_leaves_those_of_other_threads_alone():
    with warnings.catch_warnings(record=True) as given, muted() as held:
        warnings.simplefilter("always")
        warn("here")
        thread = threading.Thread(target=warn, args=["there"])
        thread.start()
        thread.join()
    assert (held, [str(warning.message) for warning in given]) == (["here"], ["there"])
