"""Corpora that keep their text in files among the audio."""

import shutil

import pytest
import soundfile

from avfeed import AvfeedWarning, Loader, ManifestError, Sample, scan
from avfeed.outputs import Audio, Text
from avfeed.recipes import AudioText
from tests.scan.corpus import column, names, ramp, write, write_ramp
from tests.scan.manifests.test_as_people_save import SAVED

pytestmark = pytest.mark.filterwarnings("error::avfeed.AvfeedWarning")

TEXTS = ['"Open, only', "café two"]
VOICE_HEADER = "client_id\tpath\tsentence\tup_votes\tage\n"
# For each layout: its audio, its files of text, the one that lists the rows, and the speakers.
LAYOUTS = {
    "librispeech": (
        ["dev/19/198/19-198-0000.flac", "dev/19/198/19-198-0001.flac"],
        {"dev/19/198/19-198.trans.txt": f"19-198-0000 {TEXTS[0]}\n19-198-0001 {TEXTS[1]}\n", "README.TXT": "Read\n"},
        ["19", "19"],
    ),
    "libritts": (
        ["19/198/19_198_000000_000000.wav", "26/495/26_495_000004_000001.wav"],
        {
            "19/198/19_198_000000_000000.normalized.txt": TEXTS[0],
            "19/198/19_198_000000_000000.original.txt": "1",
            "26/495/26_495_000004_000001.normalized.txt": TEXTS[1],
        },
        ["19", "26"],
    ),
    "mls": (
        ["train/audio/10/7/10_7_000000.flac", "train/audio/11/8/11_8_000003.flac"],
        {"train/transcripts.txt": f"10_7_000000\t{TEXTS[0]}\n11_8_000003\t{TEXTS[1]}\n"},
        ["10", "11"],
    ),
    "ljspeech": (
        ["wavs/LJ001-0001.wav", "wavs/LJ001-0002.wav"],
        {"metadata.csv": f"LJ001-0001|{TEXTS[0]}|one\nLJ001-0002|{TEXTS[1]}|two\n"},
        None,
    ),
    "vctk": (
        ["wav48_silence_trimmed/p225/p225_001_mic1.flac", "wav48_silence_trimmed/s5/s5_002_mic2.flac"],
        {"txt/p225/p225_001.txt": TEXTS[0] + "\n", "txt/s5/s5_002.txt": TEXTS[1] + "\n"},
        ["p225", "s5"],
    ),
    "common_voice": (
        ["clips/a.mp3", "clips/b.mp3"],
        {"train.tsv": f"{VOICE_HEADER}ab12\ta.mp3\t{TEXTS[0]}\t2\t\ncd34\tb.mp3\t{TEXTS[1]}\t3\tforties\n"},
        ["ab12", "cd34"],
    ),
}
LISTED = ("librispeech", "mls", "ljspeech", "common_voice")


def make(folder, layout):
    audio, texts, _ = LAYOUTS[layout]
    for number, name in enumerate(audio, 1):
        write_ramp(folder / name, 8000 * number)
    return [write(folder / name, text) for name, text in texts.items()]


def assert_whole(catalog, folder, layout):
    audio, _, speakers = LAYOUTS[layout]
    assert names(catalog, folder) == audio and column(catalog, "text") == TEXTS
    assert column(catalog, "duration") == [0.5, 1.0] and column(catalog, "error") == [None, None]
    assert speakers is None or column(catalog, "speaker") == speakers


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_gives_text_and_speaker_loose_or_archived(tmp_path, layout):
    make(folder := tmp_path / "corpus", layout)
    assert_whole(scan(folder), folder, layout)
    assert_whole(scan(folder, format=layout), folder, layout)
    archive = shutil.make_archive(tmp_path / "download", "tar", tmp_path, "corpus")
    assert_whole(scan(archive), f"{archive}/corpus", layout)
    assert next(iter(Loader(folder, AudioText(), batch_size=2, shuffle=False, workers=0)))["text"] == TEXTS
    assert "text" not in scan(folder, format="folder").table.column_names


@pytest.mark.parametrize("layout", LISTED)
def test_the_file_of_text_is_a_manifest_and_root_finds_its_audio(tmp_path, layout):
    listing = make(folder := tmp_path / "corpus", layout)[0]
    assert_whole(scan(listing), folder, layout)
    (tmp_path / "lists").mkdir()
    moved = listing.rename(tmp_path / "lists" / listing.name)
    assert_whole(scan(moved, root=listing.parent), folder, layout)
    assert_whole(scan(moved.rename(moved.with_name("x.dat")), root=listing.parent, format=layout), folder, layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_way_of_saving_the_text_gives_the_clean_result(tmp_path, layout):
    files = make(tmp_path, layout)
    for save in SAVED.values():
        for file, text in zip(files, LAYOUTS[layout][1].values(), strict=True):
            file.write_bytes(save(text))
        assert_whole(scan(tmp_path), tmp_path, layout)
        if layout in LISTED:
            assert_whole(scan(files[0]), tmp_path, layout)


def test_several_corpora_in_one_folder_each_keep_their_text(tmp_path):
    for layout in LAYOUTS:
        make(tmp_path / layout, layout)
    write_ramp(tmp_path / "zz.wav", 5)
    assert column(scan(tmp_path), "text") == [*TEXTS * len(LAYOUTS), None]


def test_text_with_no_audio_is_reported_on_every_scan_and_audio_with_no_text_stays(tmp_path):
    make(tmp_path, "vctk")
    write_ramp(tmp_path / "wav48_silence_trimmed/p315/p315_001_mic1.flac", 5)
    write(tmp_path / "txt/p225/p225_009.txt", "lost")
    for _ in range(2):
        with pytest.warns(AvfeedWarning, match="no audio file for 1 transcript, such as that of txt/p225/p225_009"):
            rows = [(item["speaker"], item["mic"], item["text"]) for item in scan(tmp_path)]
        assert rows == [("p225", "mic1", TEXTS[0]), ("p315", "mic1", None), ("s5", "mic2", TEXTS[1])]


def test_a_broken_transcript_names_its_line(tmp_path):
    listing = make(tmp_path, "librispeech")[0]
    write(listing, "19-198-0000 one\n19-198-0000 two\n")
    with pytest.warns(AvfeedWarning, match="trans.txt, line 2: 19-198-0000 has another text"):
        assert len(scan(tmp_path)) == 2
    write(listing, "19-198-0000 one\nand its second line\n")
    with pytest.raises(ManifestError, match=r"trans.txt, line 2: expected an utterance's id"):
        scan(tmp_path, format="librispeech")
    with pytest.raises(ManifestError, match="not laid out as format='vctk'"):
        scan(tmp_path, format="VCTK")


def test_lj_speech_keeps_both_texts_and_rename_chooses(tmp_path):
    listing = make(tmp_path, "ljspeech")[0]
    for source in tmp_path, listing:
        assert column(scan(source), "normalized_text") == ["one", "two"]
        assert column(scan(source, rename={"normalized_text": "text"}), "text") == ["one", "two"]
    write(listing, "LJ001-0001|a|b\nLJ001-0002|speaker|c|d\n")
    with pytest.raises(ManifestError, match=r"metadata.csv, line 2: .*names="):
        scan(listing)


def test_mls_may_be_opus(tmp_path):
    listing = write(tmp_path / "transcripts.txt", "1_2_000000\tein\n")
    (tmp_path / "audio/1/2").mkdir(parents=True)
    soundfile.write(tmp_path / "audio/1/2/1_2_000000.opus", ramp(16000), 16000, format="OGG", subtype="OPUS")
    assert [(item["text"], item["duration"]) for item in scan(listing)] == [("ein", 1.0)]


def test_common_voice_takes_listed_durations_without_probing_every_clip(tmp_path, probes):
    clips = [f"{number:02}.mp3" for number in range(40)]
    for number, name in enumerate(clips):
        write_ramp(tmp_path / "clips" / name, 16000, rate=32000 if number % 2 else 48000)
    write(tmp_path / "dev.tsv", VOICE_HEADER + "".join(f'x\t{name}\t"All of it."\t2\t\n' for name in clips))
    durations = "".join(f"{name}\t{500 if number % 2 else 333}\n" for number, name in enumerate(clips))
    write(tmp_path / "clip_durations.tsv", "clip\tduration[ms]\n" + durations)
    catalog = scan(tmp_path / "dev.tsv")
    assert column(catalog, "duration")[:2] == [0.333, 0.5] and len(probes) <= 16
    recipe = Sample(audio=Audio(16000), text=Text())
    batch = next(iter(Loader(catalog, recipe, batch_size=2, shuffle=False, workers=0, on_error="raise")))
    assert batch["audio_lengths"].tolist() == [5328, 8000] and batch["text"] == ['"All of it."'] * 2


def test_a_common_voice_folder_says_which_split_each_clip_is_in(tmp_path):
    make(tmp_path, "common_voice")
    write_ramp(tmp_path / "clips/c.mp3", 8000)
    write(tmp_path / "validated.tsv", VOICE_HEADER + "x\ta.mp3\tsame\t2\t\n")
    write(tmp_path / "invalidated.tsv", VOICE_HEADER + "x\tc.mp3\tmumbled\t0\t\n")
    write(tmp_path / "other.tsv", VOICE_HEADER)
    catalog = scan(tmp_path)
    assert column(catalog, "split") == ["train", "train", "invalidated"] and column(catalog, "up_votes") == [2, 3, 0]
