"""`open_video` on the awkward corpus, and its interface."""

import dataclasses
import json
import os
import shutil
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from avfeed import MediaError, open_video
from avfeed._media.video import index_cache
from avfeed._media.video.files import VideoFile, probe_video
from avfeed._storage import traffic
from tests.support import AWKWARD
from tests.support.marked_videos import decode_in_order, write_marked
from tests.support.picture_marks import read_marks, read_picture
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.sound_marks import assert_marked, assert_soundtrack

EXPECTED = json.loads((AWKWARD / "expected.json").read_text(encoding="utf-8"))
GOOD = [name for name, entry in EXPECTED.items() if entry["kind"] == "video" and not entry.get("error")]
BFRAMES = AWKWARD / "bframes.mp4"


@pytest.mark.parametrize("name", GOOD)
def test_awkward_video_has_the_right_frames_times_and_sound(name, tmp_path, monkeypatch):
    expected, path = EXPECTED[name], AWKWARD / name
    if "open_as" in expected:
        monkeypatch.chdir(tmp_path)
        path = shutil.copyfile(path, expected["open_as"])
    with open_video(path) as video:
        assert (len(video), [video.width, video.height]) == (expected["frames"], expected["size"])
        wanted = pytest.approx([*expected["times"], expected["end"]], abs=expected["time_tolerance"])
        assert [*video.times, video.duration] == wanted
        frames = video.frames(range(len(video)))
        assert frames.shape[1:] == (3, video.height, video.width)
        assert read_marks(frames) == expected["marks"]
        worst = max(read_picture(frame, expected["grey"]).colour_error for frame in frames[::20])
        assert worst <= expected["colour_tolerance"]
        for number in np.random.default_rng(0).permutation(len(video))[:12]:
            assert np.array_equal(video.frames([number])[0], frames[number])
        middles = (np.array(expected["times"]) + np.array([*expected["times"][1:], expected["end"]])) / 2
        assert video.indices_at(middles).tolist() == list(range(len(video)))
        assert_soundtrack(video.audio(1.3, 2.1), 16000, 1.3, expected["audio"])


@pytest.mark.slow
@pytest.mark.parametrize("name", GOOD)
def test_every_awkward_frame_alone_is_the_same_by_byte_range_and_through_the_container(name):
    with open_video(AWKWARD / name) as video:
        frames, index = video.frames(range(len(video))), video.index
        for number in np.random.default_rng(1).permutation(len(video)):
            assert np.array_equal(video.frames([number])[0], frames[number])
    plain = dataclasses.replace(index, info=dataclasses.replace(index.info, direct=False))
    with VideoFile(AWKWARD / name, index=plain) as video:
        assert np.array_equal(video.frames(range(3, len(video), 21)), frames[3::21])


@pytest.mark.parametrize("name", ["bframes.mp4", "bt709.mp4", "full_range.mp4", "full_range.webm", "cropped.mp4"])
def test_colours_are_within_two_levels_of_ffmpeg(name, kernels):
    with open_video(AWKWARD / name) as video:
        assert np.abs(video.frames(range(8)).astype(int) - decode_in_order(AWKWARD / name)[:8]).max() <= 2


def test_frames_come_in_the_order_asked_with_repeats_and_from_the_end():
    with open_video(BFRAMES) as video:
        assert read_marks(video.frames([70, 3, 70, -1, 0, -100])) == [70, 3, 70, 99, 0, 0]
        assert video.frames([]).shape == (0, 3, 96, 128)


@pytest.mark.parametrize(("size", "shape"), [(64, (64, 64)), ((48, 200), (48, 200))])
def test_size_is_height_then_width_of_the_upright_picture(size, shape):
    with open_video(AWKWARD / "rotate_90.mp4") as video:
        frames = video.frames([5, 6], size)
    assert frames.shape[2:] == shape
    assert read_marks(frames) == [5, 6]


def test_a_frames_own_nominal_time_gives_that_frame_despite_rounded_timestamps():
    with open_video(AWKWARD / "h264.mkv") as video:
        assert read_marks(video.frames_at(np.arange(120) * 1001 / 30000)) == list(range(120))
    with open_video(BFRAMES) as video:
        assert read_marks(video.frames_at([0.0399, 0.04, 0.28, 4.0])) == [0, 1, 7, 99]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda video: video.frames([100]), IndexError, "no frame 100; it has 100"),
        (lambda video: video.frames([-101]), IndexError, "no frame -101"),
        (lambda video: video.frames([0.5]), TypeError, "sequence of integers"),
        (lambda video: video.frames(3), TypeError, "sequence of integers"),
        (lambda video: video.frames([0], size=0), ValueError, "size must be"),
        (lambda video: video.frames([0], size=(1, 2, 3)), ValueError, "size must be"),
        (lambda video: video.frames([0] * 100, size=10_000), MediaError, "read it in parts"),
        (lambda video: video.frames_at([4.1]), IndexError, "no frame at 4.1 s"),
        (lambda video: video.frames_at([-1]), IndexError, "no frame at -1 s"),
        (lambda video: video.frames_at([np.nan]), IndexError, "no frame at nan"),
        (lambda video: video.audio(2, 1), ValueError, "from 2 s to 1 s"),
        (lambda video: (video.close(), video.frames([0])), ValueError, "closed"),
    ],
)
def test_a_bad_request_says_what_is_wrong(call, error, words):
    with open_video(BFRAMES) as video, pytest.raises(error, match=words):
        call(video)


def test_the_probe_gives_the_catalogs_columns():
    probed = probe_video(str(BFRAMES))
    wanted = {"file_duration": 4.0, "num_frames": 100, "fps": 25.0, "width": 128, "height": 96, "video_codec": "h264"}
    assert probed.items() >= {**wanted, "variable_rate": False, "sample_rate": 44100, "channels": 2}.items()
    assert probe_video(str(AWKWARD / "long_gop.mp4"))["keyframes"] == 1
    assert probe_video(str(AWKWARD / "av1.mp4"))["video_codec"] == "av1"
    assert probe_video(str(AWKWARD / "variable_rate.webm"))["variable_rate"]
    assert probe_video(str(AWKWARD / "h264.mkv"))["fps"] == 30000 / 1001
    assert "sample_rate" not in probe_video(str(AWKWARD / "no_audio.mp4"))


@pytest.mark.parametrize("name", ["cover.mp3", "s24.wav"])
def test_sound_alone_is_no_video_even_with_cover_art(name):
    with pytest.raises(MediaError, match="no video stream"):
        open_video(AWKWARD / name)


def test_a_span_counts_frames_and_sound_from_its_first_frame():
    with VideoFile(BFRAMES, 1.01, 1.0) as span:
        assert read_marks(span.frames(range(len(span)))) == list(range(26, 51))
        assert span.times[:2] == pytest.approx([0, 0.04])
        assert span.duration == pytest.approx(1.0)
        assert read_marks(span.frames_at([0.0, 0.99])) == [26, 50]
        sound = span.audio(-0.5, 1.5)
    assert not sound[:8000].any()
    assert not sound[24000:].any()
    assert_marked(sound[8000:12000], 16000, EXPECTED["bframes.mp4"]["audio"]["mark_at_zero"] + 1.04)


def test_a_span_that_opens_in_a_freeze_starts_with_the_frozen_frame(tmp_path):
    path = write_marked(tmp_path / "freeze.mp4", stamps=[*range(10), *range(60, 70)])
    with VideoFile(path, 1.0, 1.6) as span:
        assert read_marks(span.frames_at([0, 1.39, 1.4])) == [9, 9, 10]
        assert span.duration == pytest.approx(1.6)
    with VideoFile(path, 1.0, 0.5) as span:
        assert read_marks(span.frames(range(len(span)))) == [9]


@pytest.mark.parametrize(("offset", "duration"), [(4.0, None), (3.0, 2.0), (-1.0, 2.0), (1.0, 0.0)])
def test_a_span_outside_the_file_is_refused(offset, duration):
    with pytest.raises(MediaError, match="is not within its 4 s"):
        VideoFile(BFRAMES, offset, duration)


@pytest.mark.parametrize("name", ["bframes.mp4", "offset.ts"])
def test_videos_are_read_in_place_from_archives_and_byte_ranges(name, tmp_path):
    data = (AWKWARD / name).read_bytes()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("stored", data)
        archive.writestr("deflated", data, zipfile.ZIP_DEFLATED)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(AWKWARD / name, "member")
    (tmp_path / "shard").write_bytes(bytes(1001) + data + bytes(77))
    for address in "a.zip/stored", "a.zip/deflated", "a.tar/member", f"shard:1001:{len(data)}":
        with open_video(f"{tmp_path}/{address}") as video:
            assert read_marks(video.frames([99, 66, 0])) == [99, 66, 0]


@pytest.mark.slow
def test_a_remote_mp4_is_indexed_and_read_without_fetching_the_rest(s3, tmp_path):  # noqa: F811
    rng = np.random.default_rng(0)

    def noise(mark, width, height):
        return rng.integers(256, size=(height, width, 3), dtype=np.uint8)

    options = {"qp": "0", "preset": "ultrafast"}
    path = write_marked(tmp_path / "large.mp4", frames=140, size=(128, 128), gop=4, options=options, draw=noise)
    before = traffic().bytes
    with open_video(s3.put("large.mp4", path)) as remote, open_video(path) as local:
        remote.prefetch([110, 111])
        requests = traffic().requests
        assert np.array_equal(remote.frames([110, 111]), local.frames([110, 111]))
        assert traffic().requests == requests
    assert traffic().bytes - before < path.stat().st_size / 5


def test_a_changed_file_is_never_read_through_its_old_index(tmp_path):
    path = tmp_path / "clip.mp4"
    for name, count in ("bframes.mp4", 100), ("fps_30.mp4", 120):
        shutil.copyfile(AWKWARD / name, path)
        with open_video(path) as video:
            assert read_marks(video.frames([-1])) == [count - 1]


def test_a_cached_index_needs_no_container_and_a_damaged_one_is_rebuilt(tmp_path, empty_cache, monkeypatch):
    path = shutil.copyfile(AWKWARD / "fragmented.mp4", tmp_path / "clip.mp4")
    probe_video(str(path))
    index_cache._indexes.clear()
    with monkeypatch.context() as patch:
        patch.delattr("av.open")
        with open_video(path) as video:
            assert read_marks(video.frames([77])) == [77]
    (entry,) = (empty_cache / "video-index").glob("*.segment")
    entry.write_bytes(entry.read_bytes().replace(b"25.0", b"52.0"))
    index_cache._indexes.clear()
    with open_video(path) as video:
        assert video.fps == 25


def test_threads_share_a_video_and_one_thread_interleaves_two():
    with open_video(BFRAMES) as video, open_video(AWKWARD / "long_gop.mp4") as other, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: read_marks(video.frames([n]))[0], range(40))) == list(range(40))
        held = list(zip(video.decode(range(30, 50)), other.decode(range(20)), strict=True))
    for pair in held:
        for number, picture in pair:
            picture.write(out := np.empty((3, 96, 128), np.float32))
            assert read_picture(out).mark == number


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_reads_on_with_its_parents_video_and_decoder():
    with open_video(BFRAMES) as video:
        frames = video.frames([40, 90])
        if (child := os.fork()) == 0:
            try:
                os._exit(int(not np.array_equal(video.frames([40, 90]), frames)))
            finally:
                os._exit(1)
        assert np.array_equal(video.frames([40, 90]), frames)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.slow
def test_memory_and_open_files_stay_flat_over_ten_thousand_opens():
    def churn(count):
        for turn in range(count):
            name = ("offset.ts", "bad_cut_short.mp4", "hevc.mp4")[turn % 3] if turn % 25 == 0 else "long_gop.mp4"
            try:
                with open_video(AWKWARD / name) as video:
                    video.frames([0])
            except MediaError:
                assert name.startswith("bad")
        return psutil.Process().memory_info().rss, psutil.Process().num_fds()

    (memory, files), (later_memory, later_files) = churn(500), churn(10_000)
    assert later_files <= files
    assert later_memory - memory < 4 << 20
