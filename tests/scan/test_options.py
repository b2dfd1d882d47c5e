"""`root=`, `format=`, `names=`, `labels=` and `spans=`; tables as sources; and what a scan says of what it misses."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from click.testing import CliRunner

from avfeed import AvfeedError, AvfeedWarning, Loader, ManifestError, Sample, StateError, check, pack, scan
from avfeed._cli.main import cli
from avfeed.outputs import Audio, Column
from avfeed.recipes import Waveform
from tests.scan.corpus import column, json_lines, names, samples, write, write_ramp
from tests.scan.manifests.test_as_people_save import SAVED


def test_root_is_where_every_relative_path_starts(recordings, tmp_path):
    manifest = write(tmp_path / "lists/m.csv", f"path,clean\na.wav,b.wav\n{recordings}/b.wav,sub/c.flac\n")
    write_ramp(tmp_path / "lists/a.wav", 5)
    catalog = scan(manifest, root=recordings)
    assert column(catalog, "num_samples") == [8000, 20000] and catalog[1].path_of("clean") == f"{recordings}/sub/c.flac"
    assert names(scan(["b.wav", "sub/c.flac"], root=recordings), recordings) == ["b.wav", "sub/c.flac"]
    assert len(scan([manifest, manifest], root=recordings)) == 4
    fairseq = write(tmp_path / "lists/train.tsv", "/another/machine\nsub/c.flac\t32000\n")
    assert names(scan(fairseq, root=recordings), recordings) == ["sub/c.flac"]


def test_an_argument_that_cannot_apply_is_refused(recordings):
    for source, options, message in [
        (recordings, {"root": "/"}, "folder of media, to which root="),
        (scan(recordings), {"names": ["path"]}, "catalog or pack, to which names="),
        (recordings, {"format": "excel"}, "format must be one of list, csv"),
        (recordings, {"names": "path,text"}, "names must list"),
        (recordings, {"labels": "files"}, "labels must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            scan(source, **options)


@pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
@pytest.mark.parametrize(
    ("name", "text"),
    [("m.txt", "x.wav\ny.wav\n"), ("m.tsv", ".\nx.wav\t8000\n"), ("m.csv", "path,duration,sr\nx.wav,1,16000\n")],
)
def test_when_no_file_exists_the_error_names_manifest_path_and_root(tmp_path, name, text):
    manifest = write(tmp_path / name, text)
    with pytest.raises(AvfeedError, match=f"{name}: .*{tmp_path}/x.wav.*root="):
        list(Loader(manifest, Waveform(), workers=0))
    result = CliRunner().invoke(cli, ["scan", str(manifest)])
    assert result.exit_code == 1 and "--root" in result.output


@pytest.mark.parametrize("separator", [",", "\t", "|", ";", " "])
def test_names_gives_the_columns_of_a_manifest_with_no_header(recordings, separator):
    second = '"Well, two"' if separator == "," else "Well, two"
    text = f"a.wav{separator}07{separator}one word\nb.wav{separator}08{separator}{second}\n"
    for save in SAVED.values():
        (recordings / "m.txt").write_bytes(save(text))
        catalog = scan(recordings / "m.txt", names=["path", "speaker", "text"])
        assert column(catalog, "text") == ["one word", "Well, two"] and column(catalog, "speaker") == ["07", "08"]


def test_between_spaces_the_path_takes_the_spare_ones_and_a_short_line_is_refused(recordings):
    shutil.copy(recordings / "a.wav", recordings / "my take.wav")
    (item,) = scan(write(recordings / "m.txt", "my take.wav 12 3\n"), names=["path", "count", "label"])
    assert (item["num_samples"], item["count"], item["label"]) == (8000, 12, 3)
    with pytest.raises(ManifestError, match="line 2: expected 3 fields, as in names="):
        scan(write(recordings / "m.txt", "a.wav 1 2\nb.wav 1\n"), names=["path", "count", "label"])


def test_without_spans_times_are_labels(recordings):
    manifest = write(recordings / "m.csv", "path,start,end,duration\nb.wav,0.5,0.75,30\n")
    with pytest.raises(ManifestError, match="spans=False"):
        scan(manifest)
    recipe = Sample(audio=Audio(16000), start=Column("start"), end=Column("end"), said=Column("duration"))
    batch = next(iter(Loader(manifest, recipe, spans=False, workers=0)))
    assert [batch[name].item() for name in ("audio_lengths", "start", "end")] == [20000, 0.5, 0.75]


@pytest.mark.parametrize(
    ("files", "labels", "splits"),
    [
        (["cat/a.wav", "dog/deep/b.wav", "dog/c.wav"], [0, 1, 1], None),
        (["top/cat/a.wav", "top/dog/b.wav"], [0, 1], None),
        (["test/dog/a.wav", "train/cat/b.wav", "train/dog/c.wav"], [1, 0, 1], ["test", "train", "train"]),
    ],
)
def test_folders_number_the_classes(tmp_path, files, labels, splits):
    for name in files:
        write_ramp(tmp_path / "set" / name, 800)
    listing = write(tmp_path / "set/list.txt", "\n".join(sorted(files)))
    for source in tmp_path / "set", listing, shutil.make_archive(tmp_path / "z", "zip", tmp_path / "set"):
        catalog = scan(source, labels="folders")
        assert catalog.classes == ["cat", "dog"] and column(catalog, "label") == labels
        assert splits is None or column(catalog, "split") == splits
    recipe = Sample(audio=Audio(16000), label=Column("label"))
    pack(tmp_path / "set", tmp_path / "pack", recipe, labels="folders")
    catalog.filter([True] + [False] * (len(files) - 1)).save(tmp_path / "one.arrow")
    assert scan(tmp_path / "pack").classes == scan(tmp_path / "one.arrow").classes == ["cat", "dog"]


def test_a_list_of_classes_fixes_their_numbers_and_strays_are_left_out(tmp_path):
    for name in "dog/a.wav", "eel/b.wav", "loose.wav":
        write_ramp(tmp_path / name, 800)
    catalog = scan(tmp_path, labels=["cat", "dog"])
    assert column(catalog, "label") == [1, None, None]
    assert check(tmp_path, labels=["cat", "dog"]).good == 1
    with pytest.warns(AvfeedWarning, match="leaving out 1 of 3.*not in the folder of any class"):
        batch = next(iter(Loader(tmp_path, Sample(a=Audio(16000), label=Column("label")), labels="folders")))
    assert batch["label"].dtype == "int64" and scan(tmp_path).classes is None
    with pytest.raises(ManifestError, match="a folder for each class"):
        scan(tmp_path / "dog", labels="folders")


def test_tables_and_lists_of_dicts_are_read_as_manifests(recordings):
    entries = [{"audio": "a.wav", "sentence": "one", "meta": {"a": 1}}, {"audio": "b.wav", "meta": {"b": 2}}]
    wanted = scan(write(recordings / "m.jsonl", json_lines(entries))).table.to_pylist()
    assert scan(entries, root=recordings).table.to_pylist() == wanted
    assert scan({**entry, "audio": recordings / entry["audio"]} for entry in entries).table.to_pylist() == wanted
    table = pa.table({"audio": ["a.wav", "b.wav"], "start": [0.25, 1.0]})
    batch = next(iter(Loader(table, Waveform(), root=recordings, batch_size=2, shuffle=False)))
    assert batch["lengths"].tolist() == [4000, 4000]
    assert column(scan(scan(recordings).table), "num_samples") == [8000, 20000, 32000]
    with pytest.raises(ManifestError, match="the list, entry 2: this item has no path"):
        scan([{"path": "a.wav"}, {"text": "x"}])


def test_a_pandas_frame_keeps_its_named_index_and_its_gaps(recordings):
    pandas = pytest.importorskip("pandas")
    entries = [{"id": "x", "file": recordings / "a.wav", "meta": {"a": 1}}, {"id": "y", "file": recordings / "b.wav"}]
    frame = pandas.DataFrame(entries).assign(text=["one", None]).set_index("id")
    assert [(item["id"], item["text"], item["meta"]) for item in scan(frame)] == [
        ("x", "one", {"a": 1}),
        ("y", None, None),
    ]
    assert len(Loader(frame, Waveform(), batch_size=1)) == 2


def test_a_list_of_dicts_stays_a_dataset_for_a_collate_function(recordings):
    entries = [{"path": str(recordings / "a.wav")}]
    assert next(iter(Loader(entries, lambda rows: {"count": len(rows)}, workers=0)))["count"] == 1
    assert next(iter(Loader(entries, Waveform(), workers=0)))["lengths"].tolist() == [8000]
    batch = next(iter(Loader(entries, lambda item, rng: {"n": item["num_samples"]}, root=".", workers=0)))
    assert batch["n"].tolist() == [8000]


def test_a_folder_scan_says_what_it_passed_over(recordings):
    for name in "README.md", "a.npy", "b.speaker.txt":
        write(recordings / name, "x")
    assert "skipped       1 .md" in str(scan(recordings).summary())
    write(recordings / "sub/d.XYZ", "x")
    for _ in range(2):
        with pytest.warns(AvfeedWarning, match=r"skips 1 file \(1 .xyz\), such as sub/d.XYZ"):
            assert len(scan(recordings, kind="audio")) == 3


@pytest.mark.slow
def test_the_commands_take_the_same_options(recordings, tmp_path):
    manifest = write(tmp_path / "lists/m.txt", "b.wav|9|one\n")
    given = [str(manifest), "--root", str(recordings), "--names", "path,start,text", "--format", "csv", "--no-spans"]
    recipe = ["--recipe", "waveform"]
    for command in (
        ["scan", *given],
        ["check", *given],
        ["pack", *given, str(tmp_path / "pack"), *recipe],
        ["preview", *given, *recipe, "-o", str(tmp_path / "p.html")],
        ["bench", *given, *recipe, "--seconds", "0.01"],
    ):
        result = CliRunner().invoke(cli, command)
        assert result.exit_code == 0, result.output
    assert column(scan(tmp_path / "pack"), "num_samples") == [20000]


def test_a_state_of_other_rows_says_how_to_keep_its_position(recordings):
    before = scan(recordings)
    before.save(recordings / "rows.arrow")
    state = Loader(recordings, Waveform()).state_dict()
    write_ramp(recordings / "new.wav", 8000)
    with pytest.raises(StateError, match=r"strict=False.*before 0.3.*finds more formats.*-o rows.arrow"):
        Loader(recordings, Waveform()).load_state_dict(state)
    Loader(recordings / "rows.arrow", Waveform()).load_state_dict(state)


def test_a_split_with_no_classes_does_not_make_the_splits_classes(tmp_path):
    for name in "test/x.wav", "train/cat/a.wav", "train/dog/b.wav", "val/dog/c.wav":
        write_ramp(tmp_path / "set" / name, 10)
    catalog = scan(tmp_path / "set", labels="folders")
    assert catalog.classes == ["cat", "dog"] and column(catalog, "label") == [None, 0, 1, 1]
    catalog.save(tmp_path / "a.arrow")
    assert scan([tmp_path / "a.arrow"] * 2).classes == ["cat", "dog"]


def test_a_lists_folders_start_in_root_if_they_are_there(recordings, tmp_path, monkeypatch):
    write(tmp_path / "data/wav.scp", "a a.wav\n")
    monkeypatch.chdir(tmp_path)
    assert names(scan(["sub", "data", "dat*"], root=recordings), recordings) == ["sub/c.flac", "a.wav", "a.wav"]


@pytest.mark.parametrize(
    ("line", "columns", "path", "value"),
    [
        ("a.wav|Well, yes", ["path", "text"], "a.wav", "Well, yes"),
        ('a.wav|"Well, yes|x', ["path", "text", "speaker"], "a.wav", '"Well, yes'),
        ("a.wav,this|that", ["path", "text"], "a.wav", "this|that"),
        ("a.wav Well; yes", ["path", "text"], "a.wav", "Well; yes"),
        ("my take.wav open b.wav now", ["path", "text"], "my take.wav", "open b.wav now"),
        ("my take.wav air drumming", ["path", "label"], "my take.wav", "air drumming"),
    ],
)
def test_with_names_a_path_ends_at_its_suffix(tmp_path, line, columns, path, value):
    write_ramp(tmp_path / path, 10)
    (item,) = scan(write(tmp_path / "list.txt", line), names=columns)
    assert (item.path, item[columns[1]]) == (f"{tmp_path}/{path}", value)


@pytest.mark.parametrize("text", ["x.wav\n", "path,duration\nx.wav,1\n"])
@pytest.mark.parametrize("function", [scan, check])
def test_scan_and_check_name_root_if_no_listed_file_exists(tmp_path, function, text):
    with pytest.warns(AvfeedWarning, match=r"list.txt.*x.wav.*root="):
        function(write(tmp_path / "list.txt", text))
    with pytest.raises(ManifestError, match=r"bare.txt.*clip.*root="):
        function(write(tmp_path / "bare.txt", "clip\n"))


def test_a_compressed_tar_is_named_as_such_and_never_passed_over_in_silence(recordings, tmp_path):
    archive = shutil.make_archive(tmp_path / "downloads/a", "gztar", recordings)
    for function, source in (scan, archive), (check, archive), (scan, tmp_path / "downloads"):
        with pytest.raises(ManifestError, match=r"a.tar.gz: a compressed tar cannot be read in place"):
            function(source)
    shutil.make_archive(tmp_path / "downloads/b", "tar", recordings)
    with pytest.warns(AvfeedWarning, match=r"a.tar.gz; a compressed tar"):
        assert len(scan(tmp_path / "downloads")) == 3


def test_a_table_may_hold_string_views_but_not_media(recordings):
    views = pa.array(["a.wav"], pa.string_view())
    table = pa.table({"path": views, "text": views, "tags": pa.array([["x"]], pa.list_(pa.string_view()))})
    assert scan(table, root=recordings).filter([True])[0]["tags"] == ["x"]
    with pytest.raises(ManifestError, match="holds media as bytes; write it to a Parquet file"):
        scan([{"audio": {"bytes": b"RIFF", "path": "a.wav"}}], root=recordings)


def test_an_assumed_rate_binds_no_row_of_joined_manifests(recordings):
    write_ramp(recordings / "slow.wav", 4000, rate=8000)
    usual, odd = ({"path": name, "duration": 0.5} for name in ("a.wav", "slow.wav"))
    manifest = write(recordings / "a.jsonl", json_lines([usual, odd, *[usual] * 60]))
    assert scan([manifest, manifest])[1].read_audio(sample_rate=16000).samples.shape == (1, 8000)


def test_a_channel_is_picked_although_pandas_made_it_a_float(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.array([[1, 2]] * 10, np.int16), 16000)
    floats = write(tmp_path / "floats.csv", "path,channel\na.wav,1.0\na.wav,\n")
    for catalog in scan(floats), scan([tmp_path / "a.wav"] * 2).with_columns(channel=np.array([1, np.nan])):
        assert [samples(item)[0] for item in catalog] == [2, 1]
    with pytest.raises(ManifestError, match="in others it is a label"):
        scan([floats, write(tmp_path / "words.csv", "path,channel\na.wav,radio\n")])
