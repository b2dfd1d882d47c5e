import gzip
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from avfeed import AvfeedWarning, ManifestError, scan
from tests.scan.corpus import LENGTHS, column, json_lines, names, ramp, samples, write, write_ramp

ENTRIES = [{"path": "b.wav", "text": "bee"}, {"path": "sub/c.flac", "text": "007"}]


def keyed(path, text, **more):
    return [{path: entry["path"], text: entry["text"], **more} for entry in ENTRIES]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.json", json.dumps(ENTRIES, indent=1)),
        ("salmonn.json", json.dumps({"annotation": ENTRIES})),
        ("amphion.json", json.dumps(keyed("Path", "Text", Uid="1"))),
        ("by_id.json", json.dumps(dict(zip("xy", keyed("wav", "wrd"), strict=True)))),
        ("nemo.json", json_lines(keyed("audio_filepath", "text"))),
        (
            "lines.jsonl",
            json_lines([{"audio": {"path": "b.wav"}, "text": "bee"}, {"audio": {"path": "sub/c.flac"}, "text": "007"}]),
        ),
        ("a.csv", "File Name,Transcript\nb.wav,bee\nsub/c.flac,007\n"),
        ("voice.tsv", "client_id\tpath\tsentence\n1\tb.wav\tbee\n2\tsub/c.flac\t007\n"),
        ("bars.txt", "wav|text\n./b.wav|bee\nsub\\c.flac|007\n"),
    ],
)
def test_usual_layouts_and_column_names_are_recognised(recordings, name, text):
    catalog = scan(write(recordings / name, text))
    assert catalog.kind == "audio" and names(catalog, recordings) == ["b.wav", "sub/c.flac"]
    assert column(catalog, "text") == ["bee", "007"] and column(catalog, "num_samples") == [20000, 32000]


def test_rename_maps_other_names_and_wins_over_usual_ones(recordings):
    manifest = write(recordings / "m.csv", "Clip,words,text\na.wav,hello,raw\n")
    with pytest.raises(ManifestError, match=r"line 1.*rename="):
        scan(manifest)
    item = scan(manifest, rename={"clip": "path", "words": "text"})[0]
    assert (item["num_samples"], item["text"], item["stated_text"]) == (8000, "hello", "raw")
    with pytest.raises(ManifestError, match="no column 'wrods'"):
        scan(manifest, rename={"clip": "path", "wrods": "text"})


def test_the_kind_chooses_among_columns_of_paths(recordings):
    manifest = write(recordings / "m.csv", "video,audio\nx.mp4,a.wav\n")
    assert names(scan(manifest, kind="audio"), recordings) == ["a.wav"]
    assert names(scan(manifest, kind="video"), recordings) == ["x.mp4"]


def test_relative_paths_start_beside_the_manifest_then_in_the_working_directory(recordings, tmp_path, monkeypatch):
    monkeypatch.chdir(recordings)
    manifest = write(tmp_path / "lists/m.txt", "a.wav\nb.wav\n")
    assert column(scan(manifest), "num_samples") == [8000, 20000]
    write_ramp(tmp_path / "lists/b.wav", 7)
    assert column(scan(manifest), "num_samples") == [8000, 7]
    write(manifest, f"{recordings}/a.wav\nb.wav\n../corpus/sub/c.flac\n")
    assert names(scan(manifest), tmp_path) == ["corpus/a.wav", "lists/b.wav", "corpus/sub/c.flac"]


def test_file_list_skips_comments_and_keeps_odd_names(recordings):
    shutil.copy(recordings / "a.wav", recordings / "#1, take 2.wav")
    catalog = scan(write(recordings / "m.txt", '# all\n#1, take 2.wav\n\n"b.wav" \nb.wav\n'))
    assert column(catalog, "num_samples") == [8000, 20000, 20000]


def test_a_manifest_inside_an_archive_names_its_members(recordings, tmp_path):
    write(recordings / "lists/m.csv", "path\n../b.wav\n")
    zipped = shutil.make_archive(tmp_path / "z", "zip", recordings)
    assert column(scan(f"{zipped}/lists/m.csv"), "num_samples") == [20000]


def test_json_columns_may_be_ragged_and_of_mixed_types(recordings):
    entries = [
        {"path": "a.wav", "id": 1, "x": [1], "task": "asr"},
        {"path": "b.wav", "id": "007", "x": "no", "Q": "why"},
    ]
    catalog = scan(write(recordings / "m.jsonl", json_lines(entries)))
    assert [column(catalog, name) for name in ("id", "x", "Q")] == [[1, "007"], [[1], "no"], [None, "why"]]


def test_parquet_keeps_types_and_says_when_it_is_damaged(recordings):
    table = pa.table({"audio": [{"bytes": None, "path": "a.wav"}], "score": pa.array([0.5], pa.float32())})
    pyarrow.parquet.write_table(table, recordings / "m.parquet")
    item = scan(recordings / "m.parquet")[0]
    assert (item["num_samples"], item["score"]) == (8000, 0.5)
    (recordings / "m.parquet").write_bytes((recordings / "m.parquet").read_bytes()[:-9])
    with pytest.raises(ManifestError, match="damaged"):
        scan(recordings / "m.parquet")


def test_hugging_face_folders_are_read_through_their_metadata(recordings, tmp_path):
    write(recordings / "metadata.csv", "LJ001|no header|so no manifest\n")
    with pytest.warns(AvfeedWarning, match="metadata.csv is ignored"):
        assert len(scan(recordings)) == 3
    write(recordings / "metadata.csv", "file_name,transcription\nb.wav,bee\n")
    assert column(scan(recordings), "text") == ["bee"]
    write_ramp(tmp_path / "test/t.wav", 5)
    write(tmp_path / "test/metadata.jsonl", json_lines([{"file_name": "t.wav", "text": "tea"}]))
    write_ramp(tmp_path / "other/o.wav", 5)
    with pytest.warns(AvfeedWarning, match="other/o.wav"):
        assert [(item["split"], item["text"]) for item in scan(tmp_path)] == [("corpus", "bee"), ("test", "tea")]


def test_kaldi_segments_are_spans_with_their_text(recordings):
    write(recordings / "wav.scp", "r1 b.wav\nr2\tsub/c.flac\n")
    write(recordings / "text", "r2 whole\n002 second  one\n001 first\n")
    assert column(scan(recordings), "text") == [None, "whole"]
    write(recordings / "segments", "001 r2 0.5 1.0\n002 r1 1 -1\n")
    write(recordings / "utt2spk", "001 07\n002 08\n")
    first, second = scan(recordings)
    assert [second[name] for name in ("id", "text", "speaker")] == ["002", "second  one", "08"]
    np.testing.assert_array_equal(samples(first), ramp(16000)[8000:])
    np.testing.assert_array_equal(samples(second), ramp(20000)[16000:])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("wav.scp", "r1 a.wav\nr2 touch ran |\n", "wav.scp, line 2: commands are never run"),
        ("wav.scp", "r1 a.wav\nr1 b.wav\n", "wav.scp, line 2: this id is also on an earlier line"),
        ("segments", "u r9 0 1\n", "segments, line 1: its recording is not in"),
        ("segments", "\nu r1 0\n", "segments, line 2: expected"),
        ("segments", "u r1 2 1\n", "segments, line 1: the span ends at 1.0, before it starts"),
    ],
)
def test_kaldi_faults_name_their_line(recordings, monkeypatch, name, text, message):
    monkeypatch.chdir(recordings)
    write(recordings / "wav.scp", "r1 a.wav\n")
    write(recordings / name, text)
    with pytest.raises(ManifestError, match=message):
        scan(recordings / "wav.scp")
    assert not (recordings / "ran").exists()


def recording(name, kind="file", **more):
    source = {"type": kind, "channels": [0], "source": name}
    return {"id": name, "sources": [source], "sampling_rate": 16000, "num_samples": LENGTHS[name], **more}


def supervision(start, text):
    facts = {"id": text, "recording_id": "b.wav", "start": start, "duration": 0.25, "channel": 0}
    return {**facts, "text": text, "speaker": "01", "custom": {"mood": "glad"}}


def test_lhotse_supervisions_are_spans_of_their_recordings(recordings):
    files = [recordings / f"x_{name}_dev.jsonl.gz" for name in ("recordings", "supervisions")]
    files[0].write_bytes(gzip.compress(json_lines([recording("a.wav"), recording("b.wav")]).encode()))
    assert column(scan(files[0]), "num_samples") == [8000, 20000]
    files[1].write_bytes(gzip.compress(json_lines([supervision(0.5, "hi")]).encode()))
    for file in files:
        (item,) = scan(file)
        assert (item["text"], item["speaker"], item["mood"]) == ("hi", "01", "glad")
        np.testing.assert_array_equal(samples(item), ramp(12000)[8000:])
    files[0].unlink()
    with pytest.raises(ManifestError, match="need their recordings"):
        scan(files[1])


@pytest.mark.parametrize(
    ("source", "start", "message"),
    [
        ({}, 0, "recordings.jsonl, line 1: .*'source'"),
        ({"source": "a.wav"}, np.nan, "supervisions.jsonl, line 1: .*NaN"),
    ],
)
def test_a_lhotse_fault_names_the_file_that_holds_it(recordings, source, start, message):
    sources = [{"type": "file", "channels": [0], **source}]
    recording = {"id": "r", "sources": sources, "sampling_rate": 16000, "num_samples": 8000}
    supervision = {"id": "s", "recording_id": "r", "start": start, "duration": 0.1}
    write(recordings / "supervisions.jsonl", json_lines([supervision]))
    with pytest.raises(ManifestError, match=message):
        scan(write(recordings / "recordings.jsonl", json_lines([recording])))


def test_lhotse_cuts_join_their_texts_and_refuse_what_needs_lhotse(recordings):
    cut = {"id": "c", "start": 0.25, "duration": 1.0, "channel": 0, "recording": recording("b.wav"), "type": "MonoCut"}
    cut["supervisions"] = [supervision(0.5, "there"), supervision(0, "hi")]
    (item,) = scan(write(recordings / "cuts.jsonl", json_lines([cut])))
    assert (item["id"], item["text"], item["speaker"]) == ("c", "hi there", "01")
    np.testing.assert_array_equal(samples(item), ramp(20000)[4000:])
    for change, message in [
        ({"type": "MixedCut"}, "MixedCut"),
        ({"channel": 1}, "channels"),
        ({"recording": recording("b.wav", "command")}, "never run"),
        ({"recording": recording("b.wav", transforms=[{"name": "Volume"}])}, "transforms"),
        ({"recording": {"id": "x"}}, "sources"),
    ]:
        with pytest.raises(ManifestError, match=f"cuts.jsonl, line 2: .*{message}"):
            scan(write(recordings / "cuts.jsonl", json_lines([cut, cut | change])))
