import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image

import avfeed
from avfeed._prepare import synthetic
from avfeed.recipes import AudioText, Clips, CodecTTS, Frames, Images, LipSync, Waveform
from tests.support.pages import HOSTILE, HOSTILE_TEXT, likeness, parse
from tests.support.token_corpus import write_tokens

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


def shown(source, recipe, **options):
    """The page's first batch as cards, and the same batch from a loader."""
    options = {"batch_size": 2, **options}
    cards = parse(avfeed.preview(source, recipe, batches=1, **options).html).all("article")
    return cards, next(iter(avfeed.Loader(source, recipe, workers=0, **options)))


def levels(pixels):
    return pixels.astype(int) if pixels.dtype == np.uint8 else (pixels + 1) * 127.5


def write_manifest(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_lipsync_shows_the_batchs_own_frames(face_folder, dtype):
    cards, batch = shown(face_folder, LipSync(48, num_frames=5, dtype=dtype, samples_per_item=2), batch_size=4)
    assert len(cards) == 4
    for row, card in enumerate(cards):
        assert card.one("b").text == f"{batch['index'][row]:03}.mp4"
        assert np.abs(card.one("video").frames(48) - levels(batch["video"][row])).mean() < 4
        for key in "video", "masked_video", "reference":
            strip = np.array([picture.pixels for picture in card.track(key).all("img")])
            assert np.abs(strip - levels(batch[key][row])).max() <= 0.51
        brightness = card.track("mel").one("img").pixels.sum(axis=0)[::-1]
        assert np.corrcoef(brightness.ravel(), batch["mel"][row].ravel())[0, 1] > 0.98


@pytest.mark.parametrize("form", ["files", "spans", "packed spans"])
def test_a_syncnet_pair_plays_the_sound_of_its_mel(face_folder, tmp_path, form):
    recipe, source, offset = LipSync(32, mismatched=0.5, reference=False, mask=None), face_folder, 0
    if form != "files":
        spans = [{"path": str(path), "offset": (offset := 0.8), "duration": 2} for path in sorted(source.iterdir())]
        source = write_manifest(tmp_path / "spans.jsonl", spans)
    if form == "packed spans":
        source = avfeed.pack(source, tmp_path / "pack", recipe).path
    cards, batch = shown(source, recipe, batch_size=5)
    assert set(batch["matched"]) == {True, False}
    for row, card in enumerate(cards):
        seen, heard = (offset + batch[key][row] / 25 for key in ("start_frame", "mel_start_frame"))
        assert card.one(".position").text == f"{seen:.2f} to {seen + 0.64:.2f} s"
        assert card.one(".badge").text == ("matched pair" if batch["matched"][row] else "mismatched pair")
        with avfeed.open_video(face_folder / card.one("b").text) as video:
            assert likeness(card.one("video").sound(), video.audio(heard, heard + 0.64)) > 0.95


def test_a_clip_plays_with_the_batchs_sound_or_with_none(face_folder):
    cards, batch = shown(face_folder, Clips(1.0, fps=10, size=(31, 45)))
    for card, audio in zip(cards, batch["audio"], strict=True):
        assert likeness(card.one("video").sound(), audio) > 0.95
        assert len(card.one("video").frames(8)) == 10
    for recipe in Clips(0.04, size=32, audio=False), LipSync(32, num_frames=1, audio=False):
        assert shown(face_folder, recipe)[0][0].one("video").sound() is None


def test_a_waveform_has_its_crop_padding_and_masks_where_they_are(speech_folder):
    recipe = Waveform(max_samples=24000, normalize=True, masking={"clones": 2}, pad_to=32000)
    cards, batch = shown(speech_folder, recipe, batch_size=8)
    starts = []
    for card, length, audio, masks in zip(cards, batch["lengths"], batch["audio"], batch["time_mask"], strict=True):
        assert likeness(card.one("audio").sound(), audio[:length]) > 0.95
        assert card.one(".padding")["style"] == f"width:{1 - length / 32000:.2%}"
        for drawing, mask in zip([card.one(".masked"), *card.all(".lane")], masks[[0, 0, 1]], strict=True):
            runs = re.findall(r"M(\d+) 0H(\d+)", drawing.one("path")["d"])
            assert [at for start, stop in runs for at in range(int(start), int(stop))] == np.flatnonzero(mask).tolist()
            assert drawing["viewbox"] == "0 0 100 1"
        whole, _ = soundfile.read(speech_folder / card.one("b").text)
        starts.append(start := round(float(card.one(".position").text.split()[0]) * 16000))
        near = range(max(start - 80, 0), min(start + 80, len(whole) - length) + 1)
        assert max(likeness(whole[at:], audio[:length]) for at in near) > 0.9999
    assert any(starts)


@pytest.mark.parametrize("num_mels", [1, 128])
def test_audio_text_shows_the_mel_and_the_text(speech_folder, num_mels):
    cards, batch = shown(speech_folder / "train.jsonl", AudioText(num_mels=num_mels))
    assert [card.one(".words").text for card in cards] == batch["text"]
    assert cards[0].track("mel").one("img").pixels.shape == (3, num_mels, batch["audio"].shape[1] // 160)


@pytest.mark.parametrize("packed", [False, True])
def test_tokens_come_with_their_phones_as_symbols(tmp_path, packed):
    written, source = write_tokens(tmp_path / "corpus"), tmp_path / "corpus"
    source = avfeed.pack(source, tmp_path / "pack", CodecTTS()).path if packed else source
    cards, batch = shown(source, CodecTTS(pad_to=128), batch_size=None, max_tokens=400)
    for card, index in zip(cards, batch["index"], strict=True):
        codes, phones = written[index]
        assert [phone.text for phone in card.track("phones").all("span")] == ["<bos>", *phones, "<eos>"]
        assert card.one(".ids").text == "codebook 0: " + " ".join(map(str, codes[:, 0]))
        assert card.one(".padding")["style"] == f"width:{1 - len(codes) / 128:.2%}"
        assert card.one(".words").text == f"line {index}"


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_pictures_and_frames_show_in_any_channels_with_their_labels(tmp_path, channels):
    folder = synthetic.write_frame_folders(tmp_path / "frames", 2, frames=6, size=32)
    rows = [{"path": str(folder / f"00{n}/0000.jpg"), "label": 3 + n} for n in range(2)]
    cards, batch = shown(write_manifest(tmp_path / "a.jsonl", rows), Images(channels=channels, one_hot=True))
    assert (cards[0].one("img").pixels == batch["image"][0, : 3 if channels > 2 else 1]).all()
    assert cards[0].one(".fact").text == f"label one-hot {3 + batch['index'][0]} of 5"
    cards, batch = shown(folder, Frames(3, stride=2, channels=channels))
    assert (cards[0].all("img")[2].pixels == batch["video"][0, 2, : 3 if channels > 2 else 1]).all()
    assert [int(number.text) for number in cards[0].all("figcaption")] == batch["frame_indices"][0].tolist()


def test_a_failed_row_names_its_cause_and_plays_its_stand_ins_sound(face_folder, tmp_path):
    folder = shutil.copytree(face_folder, tmp_path / "clips")
    catalog = avfeed.scan(folder)
    (folder / "003.mp4").write_text("junk")
    page = avfeed.preview(catalog, LipSync(32), batch_size=6, remainder="fill", shuffle=False, max_rows=3)
    assert [(row["row"], row["valid"], bool(row["error"])) for row in page.rows] == [
        (0, True, False),
        (3, False, True),
        (5, False, False),
    ]
    _, failed, filler = parse(page.html).all("article")
    assert (failed.one(".badge").text, filler.one(".badge").text) == ("failed", "filler, not counted")
    name, start = re.search(r"replacement sample: (\S+), (\S+)", failed.one(".cause").text).groups()
    with avfeed.open_video(folder / name) as video:
        assert likeness(failed.one("video").sound(), video.audio(float(start), float(start) + 0.64)) > 0.95


def test_the_summary_counts_and_names_what_is_left_out(speech_folder, tmp_path):
    folder = shutil.copytree(speech_folder, tmp_path / "speech")
    sizes = {path.name: soundfile.info(path).frames // 2 for path in sorted(folder.glob("*.wav"))}
    short, long = [n for n in sizes if sizes[n] < 8000], [n for n in sizes if sizes[n] > 20000]
    (folder / "junk.wav").write_text("junk")
    page = avfeed.preview(folder, Waveform(sample_rate=8000, min_samples=8000), max_tokens=20000)
    assert list(page.left_out.values()) == [1, len(short), len(long)]
    summary = parse(page.html).one(".corpus")
    named = [[name.text for name in reason.all("code")] for reason in summary.all("ul")]
    assert named == [["junk.wav"], short[:3], long[:3]]
    bars = [bar["title"] for bar in summary.one(".histogram").all("div")]
    assert sum(map(int, re.findall(r"(\d+) used", " ".join(bars)))) == page.items == 23 - len(short) - len(long)
    assert sum(map(int, re.findall(r"(\d+) left out", " ".join(bars)))) == len(short) + len(long)
    assert "resampled to 8000 Hz" in summary.one(".note").text


def test_a_ready_loader_shows_its_next_batches_and_does_not_move(speech_folder):
    both = avfeed.mix(dict(zip("ab", avfeed.scan(speech_folder).split(0.5), strict=True)))
    with avfeed.Loader(both, Waveform(), batch_size=3, rank=1, world_size=2, workers=1) as loader:
        batches = loader.forever()
        next(batches)
        state, page = loader.state_dict(), avfeed.preview(loader, batches=99)
        assert loader.state_dict() == state
        rest = [next(batches) for _ in range(loader.steps_left)]
        with pytest.raises(TypeError, match="leave out seed"):
            avfeed.preview(loader, seed=1)
    planned = [pair for batch in rest for pair in zip(batch["source"], batch["index"], strict=True)]
    assert [(row["source"], row["index"]) for row in page.rows] == planned
    assert (page.rows[0]["step"], len(parse(page.html).all(".corpus"))) == (1, 2)


def test_a_loader_for_a_device_shows_the_finished_batch(face_folder, speech_folder):
    pytest.importorskip("torch")
    for source, recipe in (face_folder, LipSync(32, num_frames=2)), (speech_folder, Waveform(max_samples=4000)):
        plain, moved = (parse(avfeed.preview(source, recipe, batches=1, device=d).html) for d in (None, "cpu"))
        assert {key.text for key in plain.all("li")} == {key.text for key in moved.all("li")}


def test_rows_keep_their_files_through_a_transform_that_reorders_them(speech_folder):
    def last_first(batch, rng):
        return {name: value[:0:-1] for name, value in batch.items()}

    cards, batch = shown(speech_folder, Waveform(), batch_size=4, transform=last_first)
    assert [card.one("b").text for card in cards] == [f"{index:03}.wav" for index in batch["index"]]


@pytest.mark.parametrize(
    ("name", "value", "element"),
    [
        ("rgb", np.ones((6, 20, 30, 3)), "video"),
        ("rgb", np.ones((3, 6, 20, 30), np.float16), "video"),
        ("grey", np.ones((6, 21, 1001), np.uint8), "video"),
        ("photo", np.full((20, 30, 4), np.inf), "img"),
        ("region", np.ones((20, 30), bool), "img"),
        ("fbank", np.ones((200, 80)), ".heat"),
        ("x", np.ones((6000, 2), np.int16), "audio"),
        ("wav", np.full(100, np.nan), "audio"),
        ("pitch", np.ones(100), ".wave"),
        ("keep", np.ones(100, bool), ".lane"),
        ("nested", {"ids": np.arange(300)}, ".fact"),
        ("odd", np.ones((5, 5, 5, 5, 5)), ".fact"),
        ("odd", np.ones(50, complex), ".fact"),
        ("odd", np.ones((0, 3)), ".fact"),
        ("odd", b"\xff", ".fact"),
        ("odd", None, ".fact"),
    ],
)
def test_a_users_own_values_are_shown_by_their_shape(speech_folder, name, value, element):
    cards, _ = shown(speech_folder, lambda item, rng: {name: value}, batch_size=1)
    assert cards[0].all(element)


def test_a_users_sound_plays_at_its_files_rate_and_says_so_when_that_is_a_guess(tmp_path):
    soundfile.write(tmp_path / "a.wav", synthetic.speech(1, 22050), 22050)
    (whole,), _ = shown(tmp_path, lambda item, rng: {"audio": item.read_audio().samples})
    (part,), _ = shown(tmp_path, lambda item, rng: {"audio": item.read_audio(0, 0.5).samples})
    assert whole.one(".timeline")["data-seconds"] == "1"
    assert ("a guess" in whole.text, "a guess" in part.text) == (False, True)


def test_a_dataset_of_tuples_is_shown_with_its_numbers_that_are_not_finite():
    page = parse(avfeed.preview([(np.full((3, 8, 8), np.nan if n else 0), n) for n in range(2)], shuffle=False).html)
    assert [card.one(".fact").text for card in page.all("article")] == ["data.1 0", "data.1 1"]
    assert page.one(".bad").text == "192 not finite"


def test_a_long_recording_makes_a_small_page(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.tile(synthetic.speech(2), 150), 16000)
    page = avfeed.preview(tmp_path, Waveform(masking={}))
    assert len(page.html) < 400_000
    assert "Only the first 30 s play" in page.html


def test_users_text_stays_text(tmp_path):
    (folder := tmp_path / HOSTILE).mkdir()
    Image.new("RGB", (8, 8)).save(folder / f"{HOSTILE}\u202e.png")
    (folder / f"bad{HOSTILE}.png").write_text("junk")
    text = HOSTILE_TEXT + "\udcff"
    page = avfeed.preview(avfeed.mix({HOSTILE: folder}), lambda item, rng: {"text": text, HOSTILE: [text]})
    page.save(tmp_path / "page.html")
    root = parse((tmp_path / "page.html").read_text("utf-8"))
    assert (len(root.all("script")), len(root.all("link")), root.all("img")) == (1, 1, [])
    assert root.all("article")[0].one("b").text == f"{HOSTILE}\\u202e.png"
    assert root.all(".words")[0].text == HOSTILE_TEXT + "\\udcff"
    frame = parse(page._repr_html_()).one("iframe")
    assert (frame["srcdoc"], frame["sandbox"]) == (page.html, "allow-scripts")
