"""Scanning for arrays, and for whatever a video output can read."""

import shutil

import numpy as np
import pytest

import avfeed
from avfeed import ManifestError, scan
from avfeed._catalog.kinds import VIDEO_OR_FRAMES
from avfeed._scan.scan import scan_table
from avfeed.recipes import Images
from tests.scan.corpus import column, names, write, write_frames, write_ramp
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks


@pytest.fixture
def arrays(tmp_path):
    write(tmp_path / "set/a.txt", "first")
    np.save(tmp_path / "set/a.npy", np.zeros((3, 80), np.float32))
    np.save(tmp_path / "set/b.npy", np.zeros(5, np.int64))
    return tmp_path / "set"


@pytest.fixture
def videos(tmp_path):
    """A video with a thumbnail, and a frame folder."""
    write_frames(tmp_path / "set/frames", 4, first_mark=10)
    write_marked(tmp_path / "set/a.mp4", frames=3)
    shutil.copy(tmp_path / "set/frames/002.png", tmp_path / "set/a.png")
    return tmp_path / "set"


def as_video(source):
    return scan_table(source, kind=VIDEO_OR_FRAMES)


@pytest.mark.parametrize("kind", [None, "array"])
def test_arrays_come_from_folders_archives_globs_lists_and_manifests(arrays, tmp_path, kind):
    listings = [arrays, f"{arrays}/*", *(shutil.make_archive(arrays, form, arrays) for form in ("zip", "tar"))]
    manifests = [write(tmp_path / "m.csv", "file,label\nset/a.npy,1\nset/b.npy,2\n")]
    manifests += [write(tmp_path / "m.txt", "set/a.npy\nset/b.npy\n"), [arrays / "a.npy", arrays / "b.npy"]]
    for source in listings + manifests:
        catalog = scan(source, kind=kind)
        assert (catalog.kind, column(catalog, "num_frames")) == ("array", [3, 5]), source
        assert column(catalog, "array_type") == ["float32[80]", "int64[]"] and np.isnan(catalog.seconds()).all()
        assert catalog[0].get("text") == ("first" if source in listings else None)
    assert "float32[80]" in str(scan(arrays / "a.npy", kind=kind).summary())


def test_an_array_lasts_as_long_as_its_manifest_says(arrays):
    assert scan(write(arrays / "m.csv", "path,duration\na.npy,1.5\n")).seconds().tolist() == [1.5]


def test_arrays_are_not_guessed_over_media_that_is_loose_or_in_archives(arrays, tmp_path):
    write_ramp(tmp_path / "sound/x.wav", 100)
    shutil.make_archive(arrays / "shard", "tar", tmp_path / "sound")
    assert scan(arrays).kind == scan(f"{arrays}/*").kind == scan(tmp_path).kind == "audio"
    assert len(scan(tmp_path, kind="array")) == 2
    with pytest.raises(ManifestError, match="no array files"):
        scan(tmp_path / "sound", kind="array")


def test_a_listing_with_any_video_gives_only_its_videos(videos):
    for source in videos, [videos], f"{videos}/**", shutil.make_archive(videos, "zip", videos):
        catalog = as_video(source)
        assert (catalog.kind, column(catalog, "num_frames")) == ("video", [3]), source
    (videos / "a.mp4").unlink()
    assert (as_video(videos).kind, names(as_video(videos), videos)) == ("frames", ["frames"])


@pytest.mark.parametrize("listed", [["a.mp4", "frames", "a.png"], ["frames", "a.png", "a.mp4"], ["a.png"]], ids=str)
def test_rows_may_be_videos_frame_folders_and_pictures(videos, listed):
    marks = {"a.mp4": [0, 1, 2], "frames": [10, 11, 12, 13], "a.png": [12]}
    for source in [videos / name for name in listed], write(videos / "m.csv", "\n".join(["path", *listed])):
        catalog = as_video(source)
        assert catalog.kind == "frames" and column(catalog, "num_frames") == [len(marks[name]) for name in listed]
        for item, name in zip(catalog, listed, strict=True):
            with item.open_video() as video:
                assert read_marks(video.frames(range(len(video)))) == marks[name]


def test_a_manifest_of_videos_gives_videos_whatever_they_are_called(videos):
    shutil.copy(videos / "a.mp4", videos / "bare")
    catalog = as_video(write(videos / "m.csv", "audio,video\nx.wav,a.mp4\nx.wav,bare\n"))
    assert (catalog.kind, names(catalog, videos)) == ("video", ["a.mp4", "bare"])


def test_ready_catalogs_of_pictures_pass_and_those_of_audio_are_probed_again(videos, arrays, tmp_path):
    for kind in "video", "frames", "image":
        assert as_video(catalog := scan(videos, kind=kind)) is catalog
    avfeed.pack(videos, tmp_path / "p", Images())
    assert as_video(tmp_path / "p").kind == "image"
    assert column(as_video(scan(videos, kind="audio")), "num_frames") == [3]
    with pytest.raises(ManifestError, match="its items are array"):
        as_video(scan(arrays, kind="array"))


def test_users_cannot_ask_for_the_internal_kind(videos):
    with pytest.raises(ValueError, match="kind must be one of"):
        scan(videos, kind=VIDEO_OR_FRAMES)
