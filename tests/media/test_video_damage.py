"""A damaged video is an error that names it: never a frozen, patched or missing frame."""

import json
import re

import av
import numpy as np
import pytest

from avfeed import MediaError, open_video
from tests.media.video_kinds import KINDS
from tests.support import AWKWARD
from tests.support.marked_videos import remux, write_marked
from tests.support.picture_marks import read_marks

EXPECTED = json.loads((AWKWARD / "expected.json").read_text(encoding="utf-8"))
CAUSES = {
    "bad_empty.mp4": "empty",
    "bad_no_index.mp4": "index is missing",
    "bad_cut_short.mp4": "cut off",
    "bad_web_page.mp4": "web page",
    "bad_lfs_pointer.mp4": "git lfs pull",
    "bad_zeroed.mp4": "damaged near frame",
}
SIZED = ["bframes.mp4", "hevc.mp4", "h264.mkv", "mpeg4_bframes.avi"]
FRAMED = [*SIZED, "fragmented.mp4", "live.mkv", "offset.ts"]


def read_all(path):
    with open_video(path) as video:
        return video.frames(range(len(video)))


def source(name, folder):
    return KINDS[name](folder / name) if name in KINDS else AWKWARD / name


@pytest.mark.parametrize("name", [k for k, entry in EXPECTED.items() if entry["kind"] == "video" and "error" in entry])
def test_a_damaged_file_is_named_with_its_cause(name):
    with pytest.raises(MediaError, match=f"{re.escape(name)}: .*{CAUSES[name]}"):
        read_all(AWKWARD / name)


def test_around_a_hole_each_frame_is_right_or_refused():
    marks = []
    with open_video(AWKWARD / "bad_zeroed.mp4") as video:
        for number in range(len(video)):
            try:
                marks += read_marks(video.frames([number]))
            except MediaError:
                marks.append("refused")
    assert all(mark in (number, "refused") for number, mark in enumerate(marks))
    assert (marks[0], marks[-1]) == (0, 99)
    assert "refused" in marks


def test_a_frame_that_is_predicted_from_a_patched_one_is_refused(tmp_path):
    path = KINDS["slices.mp4"](tmp_path / "slices.mp4")
    with open_video(path) as video:
        start, size = video.index.packets[video.index.sources[4, 0]][["start", "size"]].tolist()
    data = bytearray(path.read_bytes())
    last = start
    while (following := last + 4 + int.from_bytes(data[last : last + 4], "big")) < start + size:
        last = following
    data[last + 4] = 12  # the last slice of frame 4 becomes filler
    (damaged := tmp_path / "damaged.mp4").write_bytes(data)
    with open_video(damaged) as video:
        assert read_marks(video.frames([0, 12])) == [0, 12]
        for number in 1, 4, 11:
            with pytest.raises(MediaError, match="part of a frame is missing"):
                video.frames([number])


@pytest.mark.parametrize("name", [*SIZED, "h264.flv", "wmv2.wmv", "mpeg2.mxf", "vp9.ivf", "dash.mp4"])
def test_a_file_that_is_shorter_than_it_promises_is_refused_on_opening(name, tmp_path):
    data = source(name, tmp_path).read_bytes()
    for share in 0.31, 0.55, 0.79:
        (path := tmp_path / f"cut at {share}").write_bytes(data[: int(len(data) * share)])
        with pytest.raises(MediaError, match=f"cut at {share}"):
            open_video(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FRAMED, "vp9.webm", "av1.mp4", "h264.flv", "h264.avi", "hevc.ts", "mpeg2.ts"])
def test_a_zeroed_block_anywhere_is_refused_or_harmless(name, tmp_path):
    path = source(name, tmp_path)
    data, whole, refused = path.read_bytes(), read_all(path), 0
    for start in np.linspace(0, len(data) - 2048, 12, dtype=int):
        (path := tmp_path / f"hole at {start}").write_bytes(data[:start] + bytes(2048) + data[start + 2048 :])
        try:
            assert np.array_equal(read_all(path), whole)
        except MediaError:
            refused += 1
    assert refused


@pytest.mark.parametrize("name", ["bframes.mp4", "hevc.mp4"])
@pytest.mark.parametrize("beyond", [-2, 16], ids=["inside", "over its end"])
def test_zeros_in_a_frame_are_refused_even_if_the_decoder_would_take_them(name, beyond, tmp_path):
    data = (AWKWARD / name).read_bytes()
    with open_video(AWKWARD / name) as video:
        ends = [start + size for start, size in video.index.packets[["start", "size"]].tolist()]
        frames = video.index.packets["frame"]
    for end, frame in zip(ends[:8], frames, strict=False):
        (path := tmp_path / str(frame)).write_bytes(data[: end - 12] + bytes(12 + beyond) + data[end + beyond :])
        with pytest.raises(MediaError), open_video(path) as video:
            video.frames([frame])


def test_zeros_that_pad_a_frame_are_no_damage(tmp_path):
    def pad(packets):
        for packet in packets[1:]:  # each is one unit
            padded = av.Packet((packet.size + 28).to_bytes(4, "big") + bytes(packet)[4:] + bytes(32))
            padded.pts, padded.dts, padded.time_base = packet.pts, packet.dts, packet.time_base
            padded.duration = packet.duration
            packets[packets.index(packet)] = padded
        return packets

    path = remux(write_marked(tmp_path / "source.mp4", frames=10), tmp_path / "padded.mp4", pad)
    assert read_marks(read_all(path)) == list(range(10))


def test_packets_lost_from_a_broadcast_are_not_taken_for_a_freeze(tmp_path):
    data = KINDS["open_gop.ts"](tmp_path / "whole.ts").read_bytes()
    middle = len(data) // 376 * 188
    (path := tmp_path / "lossy.ts").write_bytes(data[:middle] + data[middle + 5 * 188 :])
    with pytest.raises(MediaError, match="damaged"):
        read_all(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FRAMED, "copy_cut.mp4", "rotate_90.mp4", "wide_pixels.mp4", "h264.flv", "wmv2.wmv"])
def test_a_scrambled_header_gives_a_media_error_or_a_usable_video(name, tmp_path):
    data, rng, outcomes = source(name, tmp_path).read_bytes(), np.random.default_rng(0), set()
    header = max(data.find(b"moov"), 0)
    for turn in range(25):
        scrambled = np.frombuffer(data, np.uint8).copy()
        scrambled[rng.integers(header, min(header + 1500, len(data)), 6)] = rng.choice([0, 1, 128, 255], 6)
        (path := tmp_path / str(turn)).write_bytes(scrambled.tobytes())
        try:
            with open_video(path) as video:
                assert (np.diff(video.times) > 0).all()
                outcomes.add(video.frames([len(video) // 2], size=8).shape)
        except MediaError as error:
            assert error.path == str(path)
    assert outcomes <= {(1, 3, 8, 8)}


def test_a_picture_over_the_limit_is_refused_before_it_is_decoded(tmp_path):
    (path := tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n" + bytes(1000))
    with pytest.raises(MediaError, match="over the limit"):
        open_video(path)


def test_pixels_so_wide_that_the_picture_passes_the_limit_are_refused(tmp_path):
    data = write_marked(tmp_path / "plain.y4m", "rawvideo", frames=1).read_bytes()
    (path := tmp_path / "wide.y4m").write_bytes(re.sub(rb" A\d+:\d+", b" A30000:1", data, count=1))
    with pytest.raises(MediaError, match="over the limit"):
        open_video(path)
