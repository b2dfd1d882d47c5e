import json
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from avfeed import AvfeedWarning, ManifestError, scan
from tests.scan.corpus import LENGTHS, column, names, ramp, samples, write, write_ramp
from tests.support import AWKWARD, REFERENCE

CLIP = REFERENCE / "lipsync/inputs/mono16k.mp4"
FRAMES = REFERENCE / "frames/inputs"


def archive(folder, path):
    files = sorted((file for file in folder.rglob("*") if file.is_file()), reverse=True)
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") if path.suffix == ".tar" else zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as out:
        for file in files:
            (out.add if path.suffix == ".tar" else out.write)(file, str(file.relative_to(folder)))
    return path


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (6, 4), "red").save(path)


def test_folder_is_sorted_follows_links_and_skips_strays(recordings):
    shutil.copy(recordings / "a.wav", recordings / "Z.WAV")
    shutil.copy(recordings / "a.wav", recordings / "._a.wav")
    write_ramp(recordings / ".trash/x.wav", 10)
    write(recordings / "notes.md", "hello")
    picture(recordings / "cover.jpg")
    (recordings / "link.wav").symlink_to("b.wav")
    (recordings / "sub/loop").symlink_to(recordings)
    catalog = scan(recordings)
    assert catalog.kind == "audio"
    assert names(catalog, recordings) == ["Z.WAV", "a.wav", "b.wav", "link.wav", "sub/c.flac"]
    assert column(catalog, "num_samples") == [8000, 8000, 20000, 20000, 32000]
    assert column(catalog, "row_id") == [0, 1, 2, 3, 4]


def test_junk_keeps_its_row_with_the_cause(recordings):
    shutil.copy(AWKWARD / "bad_web_page.mp3", recordings / "aa.mp3")
    catalog = scan(recordings)
    assert [error is not None for error in column(catalog, "error")] == [False, True, False, False]
    assert "web page" in catalog[1]["error"]
    assert "1 unreadable" in repr(catalog)


def test_only_junk_gives_only_errors(tmp_path):
    write(tmp_path / "a.wav", "")
    write(tmp_path / "b.wav", "not sound")
    catalog = scan(tmp_path)
    assert all(column(catalog, "error")) and len(catalog) == 2
    assert catalog.spans(16000)[1].tolist() == [0, 0]
    assert "a.wav: the file is empty" in str(catalog.summary())


def test_nothing_to_scan_is_a_clear_error(tmp_path, recordings):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "lists/train.tsv", "")
    write(tmp_path / "prose.txt", "Call me\nmaybe\n")
    for source, kind, message in [
        (tmp_path / "missing", None, "missing: no such file or folder"),
        (tmp_path / "empty", None, "empty: it holds no files"),
        (tmp_path / "*.ogg", None, "nothing matches"),
        (recordings, "video", r"no video files among its 3 files \(.wav, .flac\)"),
        (tmp_path / "lists", None, "give its own path, such as .*train.tsv"),
        (tmp_path / "lists/train.tsv", None, "lists no items"),
        (tmp_path / "prose.txt", None, "read as a list of media files.*Call me"),
        ([], None, "empty"),
        ("", None, "empty"),
    ]:
        with pytest.raises(ManifestError, match=message):
            scan(source, kind=kind)


def test_bad_arguments_are_refused(recordings):
    with pytest.raises(ValueError, match="'sound'"):
        scan(recordings, kind="sound")
    with pytest.raises(TypeError, match="int"):
        scan(3)
    with pytest.raises(TypeError, match="dict"):
        scan({"path": "a.wav"})
    with pytest.raises(ManifestError, match="no column 'clip'"):
        scan(recordings, rename={"clip": "path"})


def test_list_keeps_its_order_repeats_and_missing_files(recordings, monkeypatch):
    monkeypatch.chdir(recordings)
    catalog = scan(["sub/c.flac", recordings / "a.wav", "gone.wav", "a.wav"])
    assert names(catalog, recordings) == ["sub/c.flac", "a.wav", "gone.wav", "a.wav"]
    assert column(catalog, "num_samples") == [32000, 8000, None, 8000]
    assert "no such file" in catalog[2]["error"]


def test_list_may_hold_folders_and_manifests(recordings):
    assert names(scan([recordings / "sub", recordings / "a.wav"]), recordings) == ["sub/c.flac", "a.wav"]
    first = write(recordings / "1.csv", "path,text\nb.wav,bee\n")
    second = write(recordings / "2.tsv", "\na.wav\t8000\n")
    catalog = scan([first, second])
    assert [(item["row_id"], item["text"], item["sample_rate"]) for item in catalog] == [
        (0, "bee", 16000),
        (1, None, 16000),
    ]


def test_files_without_a_suffix_are_told_by_content(recordings):
    shutil.copy(recordings / "a.wav", recordings / "0001")
    assert scan([recordings / "0001"]).kind == "audio"
    assert column(scan(recordings / "0001"), "num_samples") == [8000]


@pytest.mark.parametrize("inside", ["folder", "zip"])
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.wav", ["a.wav", "b.wav"]),
        ("**/*.flac", ["sub/c.flac"]),
        ("**", list(LENGTHS)),
        ("{b,a}.wav", ["b.wav", "a.wav"]),
        ("[b-z].*", ["b.wav"]),
        ("s*", ["sub/c.flac"]),
    ],
)
def test_globs_match_alike_in_folders_and_archives(recordings, tmp_path, inside, pattern, expected):
    write(recordings / "notes.md", "stray")
    base = recordings.rename(tmp_path / "take [2]") if inside == "folder" else archive(recordings, tmp_path / "x.zip")
    assert names(scan(f"{base}/{pattern}"), base) == expected


@pytest.mark.parametrize("name", ["x.zip", "x.tar"])
def test_archives_are_read_in_place_with_sidecars_as_columns(recordings, tmp_path, name):
    write(recordings / "a.txt", "hello there\n")
    write(recordings / "a.cls", "3")
    write(recordings / "b.cls", "12\n")
    write(recordings / "b.speaker.txt", "007")
    write(recordings / "sub/c.json", json.dumps({"text": "see", "duration": 99, "tags": ["x"], "channels": 7}))
    source = archive(recordings, tmp_path / name)
    catalog = scan(source)
    assert names(catalog, source) == list(LENGTHS)
    assert column(catalog, "text") == ["hello there", None, "see"]
    assert column(catalog, "label") == [3, 12, None]
    assert column(catalog, "speaker") == [None, "007", None]
    assert [catalog[2][key] for key in ("tags", "stated_duration", "channels", "stated_channels")] == [["x"], 99, 1, 7]
    np.testing.assert_array_equal(samples(catalog[2]), ramp(32000))


def test_a_bad_sidecar_costs_only_its_columns(recordings):
    write(recordings / "a.json", "{oops")
    write(recordings / "b.txt", "bee")
    with pytest.warns(AvfeedWarning, match=r"a\.json, line 1"):
        catalog = scan(recordings)
    assert column(catalog, "text") == [None, "bee", None] and not any(column(catalog, "error"))


@pytest.mark.parametrize("source", ["shards", "shards/*.tar", "shards/s-{08..10}.tar"])
def test_shards_make_one_catalog(recordings, tmp_path, source):
    for number in (8, 9, 10):
        write(recordings / "sub/c.txt", f"shard {number}")
        archive(recordings / "sub", tmp_path / f"shards/s-{number:02d}.tar")
    assert column(scan(tmp_path / source), "text") == ["shard 8", "shard 9", "shard 10"]


def test_a_shard_that_cannot_be_listed_is_named(recordings, tmp_path):
    archive(recordings, tmp_path / "shards/0.zip")
    write(tmp_path / "shards/1.zip", "junk")
    with pytest.warns(AvfeedWarning, match=r"1 of 2 archives.*1\.zip"):
        assert len(scan(tmp_path / "shards")) == 3
    with pytest.raises(ManifestError, match=r"1\.zip"):
        scan(tmp_path / "shards/1.zip")


def test_frame_folders_sort_by_name_and_slash_and_take_labels(tmp_path):
    order = ["Walk", "clip-2", "clip.x", "clip", "clip_3", "v1", "v10", "v2"]
    for name in order:
        for frame in ("0.png", "1.png"):
            picture(tmp_path / "set" / name / frame)
    picture(tmp_path / "set/cover.png")
    write(tmp_path / "set/dataset.json", json.dumps({"labels": [[f"{n}/0.png", i] for i, n in enumerate(order)]}))
    zipped = shutil.make_archive(tmp_path / "z", "zip", tmp_path, "set")
    for source, folder in ((tmp_path / "set", tmp_path / "set"), (zipped, f"{zipped}/set")):
        catalog = scan(source, kind="frames")
        assert names(catalog, folder) == order
        assert column(catalog, "label") == list(range(8)) and column(catalog, "num_frames") == [2] * 8
    assert scan(tmp_path / "set").kind == "frames"
    assert len(scan(tmp_path / "set", kind="image")) == 17


def test_frames_may_be_one_folder_a_list_of_folders_or_videos(tmp_path):
    folders = [FRAMES / "clips/v1", FRAMES / "clips/v0"]
    assert column(scan(folders[0], kind="frames"), "path") == [str(folders[0])]
    assert column(scan(folders, kind="frames"), "num_frames") == [9, 6]
    assert column(scan(FRAMES / "clips/v[01]", kind="frames"), "num_frames") == [6, 9]
    shutil.copy(CLIP, tmp_path / "a.mp4")
    picture(tmp_path / "a.jpg")
    assert scan(tmp_path, kind="frames").kind == scan([CLIP], kind="frames").kind == "video"
    shutil.copytree(folders[1], tmp_path / "b")
    assert column(scan(tmp_path, kind="frames"), "video_codec") == ["h264", None]


def test_folders_of_classes_are_guessed_to_be_images(tmp_path):
    for name in ("cat/tom.png", "cat/felix.png", "dog/rex.png"):
        picture(tmp_path / name)
    catalog = scan(tmp_path)
    assert catalog.kind == "image" and catalog[0].read_image().shape == (3, 4, 6)


def test_videos_serve_as_audio(tmp_path):
    shutil.copy(CLIP, tmp_path / "a.mp4")
    videos = scan(tmp_path)
    assert videos.kind == "video" and scan(videos) is videos and scan(videos, kind="frames") is videos
    assert scan(videos, kind="audio").table == scan(tmp_path, kind="audio").table
    with pytest.raises(ManifestError, match="its items are video, but image is needed"):
        scan(videos, kind="image")
