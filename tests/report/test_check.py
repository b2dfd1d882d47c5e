"""What a check finds without decoding."""

import gc
import json
import shutil
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed._prepare.synthetic import write_frame_folders
from avfeed._report.check.report import json_pieces
from avfeed.recipes import CodecTTS, Frames, LipSync, Waveform
from tests.report.check_corpora import (
    AWKWARD,
    cut_off,
    details,
    found,
    overwrite,
    row_ids,
    write_jsonl,
    write_wavs,
)
from tests.support.token_corpus import write_tokens

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")


def test_sound_corpora_have_no_problems(speech_folder, face_folder):
    for source in speech_folder, speech_folder / "train.tsv", speech_folder / "train.jsonl", face_folder:
        report = avfeed.check(source)
        assert report.ok and report.problems == () and report.good == report.items == len(avfeed.scan(source))
        assert report.summary.hours == pytest.approx(avfeed.scan(source).summary().hours, rel=1e-3)
    assert "64x64" in str(report) and "h264" in str(report) and "frame rates   25" in str(report)
    assert repr(report) == "<CheckReport: ok: of 5 items, 5 good, 0 bad>"


@pytest.mark.slow
def test_files_of_other_kinds_are_said_to_be_passed_over():
    with pytest.warns(avfeed.AvfeedWarning, match=r"its items are video, so the scan skips 34 files.*--kind"):
        assert avfeed.check(AWKWARD).summary.kind == "video"


def test_what_a_tsv_states_is_probed_and_bad_means_that_loading_fails(tmp_path):
    names = [f"{number:02}.wav" for number in range(40)]
    write_wavs(tmp_path, *names, seconds=0.1)
    (tmp_path / "train.tsv").write_text(".\n" + "".join(f"{name}\t1600\n" for name in names))
    (tmp_path / "01.wav").unlink()
    cut_off(tmp_path / "03.wav")
    write_wavs(tmp_path, "04.wav", seconds=0.7)
    write_wavs(tmp_path, "06.wav", seconds=0.2, rate=8000)
    assert not avfeed.scan(tmp_path / "train.tsv").errors().any()
    report = avfeed.check(tmp_path / "train.tsv")
    assert row_ids(report) == {"missing": [1], "cut-off": [3], "wrong-rate": [6], "wrong-length": [4]}
    assert not report.ok and (report.good, report.bad) == (36, 4)
    batches = avfeed.Loader(tmp_path / "train.tsv", Waveform(), batch_size=40, shuffle=False, workers=0)
    assert np.flatnonzero(next(iter(batches))["failed"]).tolist() == [1, 3, 4, 6]
    report.catalog.save(tmp_path / "good.arrow")
    (batch,) = avfeed.Loader(tmp_path / "good.arrow", Waveform(), batch_size=40, shuffle=False, columns=["row_id"])
    assert not batch["failed"].any() and list(batch["row_id"]) == sorted({*range(40)} - {1, 3, 4, 6})


def test_spans_of_sound_are_held_against_their_file(tmp_path):
    write_wavs(tmp_path, "long.wav", seconds=3.0)
    spans = [(0, 1), (1, 2.05), (2, 1.6), (3.5, 1), (0, 1), (1, 0), (2, 1.5)]
    rows = [{"audio_filepath": "long.wav", "offset": offset, "duration": length} for offset, length in spans]
    report = avfeed.check(write_jsonl(tmp_path / "spans.jsonl", *rows))
    assert row_ids(report) == {"empty": [5], "span": [2, 3], "duplicate": [4], "listing": [6]}
    assert details(report, "span")[0] == "it lasts 3.000 s, but its span reaches 3.6 s"


def test_spans_and_listed_facts_of_videos_are_held_against_their_file(tmp_path):
    plain, short = str(AWKWARD / "plain.mp4"), str(AWKWARD / "audio_short.mp4")
    spans = [(plain, 1, 2), (plain, 3, 2), (plain, 9, 1), (short, 0, 2), (short, 2, 2)]
    rows = [{"video": path, "offset": offset, "duration": length} for path, offset, length in spans]
    assert row_ids(avfeed.check(write_jsonl(tmp_path / "a.jsonl", *rows))) == {"span": [1, 2], "sound-length": [4]}
    listed = {"plain": {"duration": 4.02, "fps": 25}, "bt601": {"duration": 9}, "bt709": {"fps": 30}}
    rows = [{"video": str(AWKWARD / f"{name}.mp4"), **facts} for name, facts in listed.items()]
    report = avfeed.check(write_jsonl(tmp_path / "b.jsonl", *rows))
    assert report.ok and row_ids(report) == {"listing": [1, 2]}
    assert details(report, "listing") == ["it lasts 4 s, but is listed with 9 s", "its fps is 25, but is listed as 30"]


def test_a_row_is_as_bad_as_the_further_files_that_it_names(tmp_path):
    write_wavs(tmp_path, "a.wav", "b.wav")
    more = [["b.wav"], [], ["b.wav", "gone.wav"]]
    entries = [{"path": "a.wav", "text": "t", "expand_wav": names} for names in more]
    (tmp_path / "list.json").write_text(json.dumps({"annotation": entries}))
    report = avfeed.check(tmp_path / "list.json")
    assert row_ids(report) == {"missing": [2]} and "gone.wav" in details(report, "missing")[0]


def test_duplicates_are_whole_files_and_can_be_dropped(tmp_path):
    write_wavs(tmp_path, "a.wav", "other.wav")
    for name in "copy.wav", "nearly.wav":
        shutil.copy(tmp_path / "a.wav", tmp_path / name)
    overwrite(tmp_path / "nearly.wav", 100, 2)
    report = avfeed.check(tmp_path)
    assert found(report) == {"duplicate": ["copy.wav"]} and details(report, "duplicate") == [
        "the same as a.wav (row 0)"
    ]
    assert report.ok and report.good == 4
    assert avfeed.check(tmp_path, drop=["duplicate"]).catalog.table["row_id"].to_pylist() == [0, 2, 3]


def test_a_sample_rate_is_unusual_for_the_corpus_or_for_the_recipe(tmp_path):
    write_wavs(write_wavs(tmp_path, "a.wav", "b.wav", rate=8000), "c.wav")
    soundfile.write(tmp_path / "none.wav", np.zeros(0), 8000)
    assert found(avfeed.check(tmp_path)) == {"empty": ["none.wav"], "sample-rate": ["c.wav"]}
    assert found(avfeed.check(tmp_path, Waveform()))["sample-rate"] == ["a.wav", "b.wav"]


def test_the_recipe_leaves_out_what_its_loader_does():
    recipe = LipSync(size=64, num_frames=25)
    report, loader = avfeed.check(AWKWARD, recipe), avfeed.Loader(AWKWARD, recipe)
    assert report.catalog.table["row_id"].to_pylist() == loader._sources[0].selection.rows.tolist()
    assert found(report)["left-out"] == ["copy_cut.mp4", "mpeg4_bframes.avi", "no_audio.mp4"]
    assert "left out by the recipe: shorter than 75 frames at 25 fps (1)" in str(report)
    assert not {"no-sound", "sound-start", "sound-length"} & set(found(avfeed.check(AWKWARD, Frames())))


def test_a_check_fails_if_the_recipe_can_use_nothing(face_folder):
    report = avfeed.check(face_folder, LipSync(num_frames=500))
    assert not report.ok and (report.good, report.bad) == (0, 0)


def test_members_of_archives_are_checked_and_a_broken_archive_is_bad(tmp_path):
    files = write_wavs(tmp_path / "files", "a.wav", "b.wav", "c.wav")
    cut_off(files / "b.wav")
    (shards := tmp_path / "shards").mkdir()
    for name in "one.zip", "two.zip":
        with zipfile.ZipFile(shards / name, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(files.iterdir()):
                archive.write(path, path.name)
    cut_off(shards / "two.zip")
    report = avfeed.check(shards)
    assert found(report) == {"archive": ["two.zip"], "cut-off": ["b.wav"]} and row_ids(report)["archive"] == [None]


def test_a_saved_catalog_is_held_against_the_files_as_they_are_now(tmp_path):
    folder = write_wavs(tmp_path / "files", "a.wav", "b.wav", "c.wav", "d.wav")
    avfeed.scan(folder).filter(np.arange(4) > 0).save(tmp_path / "saved.arrow")
    (folder / "b.wav").unlink()
    write_wavs(folder, "c.wav", seconds=0.5)
    assert row_ids(avfeed.check(tmp_path / "saved.arrow")) == {"missing": [1], "wrong-length": [2]}


def test_folders_of_frames_are_counted_and_compared(tmp_path):
    folder = write_frame_folders(tmp_path / "frames", 2, frames=4, size=32)
    first, second = sorted(folder.iterdir())
    shutil.copytree(first, folder / "z")
    avfeed.scan(folder).save(tmp_path / "saved.arrow")
    max(second.iterdir()).unlink()
    assert found(avfeed.check(tmp_path / "saved.arrow")) == {"wrong-length": [second.name], "duplicate": ["z"]}


def test_every_file_of_tokens_is_opened(tmp_path):
    written = write_tokens(folder := tmp_path / "corpus", 8)
    assert avfeed.check(folder).problems == ()
    cut_off(folder / "acoutic_tokens/u#1.npy")
    (folder / "phones/u#2.phone").unlink()
    np.save(folder / "acoutic_tokens/u#4.npy", np.tile(written[4][0], (4, 1)))
    report = avfeed.check(folder, CodecTTS())
    assert row_ids(report) == {"missing": [2], "cut-off": [1], "listing": [4]}


def test_a_pack_is_held_against_its_checksums(tmp_path):
    folder = write_wavs(tmp_path / "files", *(f"{number}.wav" for number in range(7)))
    cut_off(folder / "0.wav")
    avfeed.pack(folder, pack := tmp_path / "pack", Waveform(), shard_size=70_000)
    whole = avfeed.check(pack)
    assert whole.ok and found(whole) == {"not-packed": ["0.wav"]}
    shards = avfeed.scan(pack).numbers("_shard", -1)
    overwrite(pack / "shard-00000.tar", 5000, 1)
    (pack / f"shard-{shards[6]:05}.tar").unlink()
    lost = [1, *np.flatnonzero(shards == shards[6]).tolist()]
    report = avfeed.check(pack)
    assert not report.ok and row_ids(report)["pack"] == [None, None, *lost] and report.good == 6 - len(lost) > 0
    report.catalog.save(tmp_path / "rest.arrow")
    assert avfeed.check(tmp_path / "rest.arrow").ok
    (batch,) = avfeed.Loader(tmp_path / "rest.arrow", Waveform(), batch_size=8, on_error="raise")
    assert len(batch["audio"]) == report.good


def test_many_rows_cost_no_python_objects_and_the_text_stays_short(tmp_path):
    write_wavs(tmp_path, "a.wav", seconds=0.1)
    rows = 100_000
    (tmp_path / "train.tsv").write_text(".\n" + "a.wav\t1600\n" * rows)
    avfeed.check(tmp_path)
    tracemalloc.start()
    report = avfeed.check(tmp_path / "train.tsv")
    if sys.version_info < (3, 11):  # It leaves a closed generator, and its block of text, in a cycle.
        gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 28 * rows  # the size of one small int
    assert "and 99,994 more" in str(report) and len(str(report)) < 1000
    assert len(json.loads("".join(json_pieces(report)))["problems"][0]["items"]) == rows - 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": ["silent"]}, "no oddity 'silent'"),
        ({"drop": "silence"}, "only a deep check"),
        ({"recipe": Waveform}, "recipe with its options"),
        ({"recipe": Waveform(), "kind": "image"}, "takes items of kind 'audio'"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_bad_arguments_are_refused(speech_folder, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        avfeed.check(speech_folder, **options)
