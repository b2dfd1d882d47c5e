"""A video whose writer merely stopped, padded, repeated a header or miscounted is read, and has a flaw."""

import functools
import struct

import av
import numpy as np
import pytest

from avfeed import MediaError, open_video
from avfeed._media.video.files import probe_video
from tests.media.video_kinds import FRAMES, KINDS, PYRAMID, mpeg, x264
from tests.support.marked_videos import remux

FRAGMENTS = {"movflags": "frag_keyframe+empty_moov+default_base_moof+skip_trailer"}


def edited(maker, change):
    def make(path):
        path.write_bytes(change(maker(path).read_bytes()))
        return path

    return make


def put(data, at, value):
    return data[:at] + value + data[at + len(value) :]


def resized(anchor, shift, format, change):
    """Change the number that lies `shift` bytes from the start of `anchor`."""

    def resize(data):
        at = data.index(anchor) + shift
        return put(data, at, struct.pack(format, change(struct.unpack_from(format, data, at)[0])))

    return resize


def unfinished_avi(data):
    return put(put(data[: data.rindex(b"idx1")], 4, bytes(4)), data.index(b"movi") - 4, bytes(4))


MAKERS = {
    **KINDS,
    "plain.mp4": x264(PYRAMID),
    "plain.mkv": x264(PYRAMID),
    "live.mkv": x264(PYRAMID, muxer={"live": "1"}),
    "live.flv": x264(PYRAMID, muxer={"flvflags": "no_duration_filesize"}),
    "live.mp4": x264(PYRAMID, muxer=FRAGMENTS),
    "live.ivf": edited(KINDS["vp9.ivf"], lambda data: put(data, 24, bytes(4))),
    "live.avi": edited(KINDS["xvid.avi"], unfinished_avi),
    "live.wmv": edited(KINDS["wmv2.wmv"], resized(bytes.fromhex("a1dcab8c47a9cf11"), 88, "<I", lambda flags: 1)),
    "vp8.ogv": lambda path: remux(KINDS["vp8.webm"](path.with_suffix(".webm")), path),
    "bare.m4v": mpeg("mpeg4", format="m4v"),
}
OPEN_ENDED = [
    *("open_gop.ts", "hevc.ts", "mpeg2.ts", "h264.m2ts", "mpeg1.mpg", "mpeg2.vob", "h264.nut", "raw.y4m"),
    *("live.mkv", "live.flv", "live.mp4", "live.ivf", "live.avi", "animated.gif"),
]
BARE = ["bare.h264", "bare.hevc", "bare.m2v", "bare.m4v"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Gives a kind's bytes, its frames and its packets."""
    folder = tmp_path_factory.mktemp("flaws")

    @functools.cache
    def make(name):
        path = MAKERS[name](folder / name)
        with open_video(path) as video, av.open(str(path)) as container:
            packets = [bytes(packet) for packet in container.demux() if packet.size]
            return path.read_bytes(), video.frames(range(FRAMES)), packets

    return make


def saved(folder, data):
    path = folder / str(len(list(folder.iterdir())))
    path.write_bytes(data)
    return path


def read_all(path):
    with open_video(path) as video:
        assert video.times == pytest.approx(np.arange(len(video)) / 25, abs=0.001)
        return video.frames(range(len(video)))


def place_in(data, packets, number, share):
    """Where some share of a packet ends in the file, in which the packet may lie in pieces."""
    if (position := data.find(packets[number])) >= 0:
        return position + int(len(packets[number]) * share)
    position = 0
    for packet in packets[:number]:
        position = max(data.find(packet[:16], position, position + 20_000) + 1, position)
    start = int(len(packets[number]) * share)
    found = (data.find(packets[number][at : at + 8], position) for at in range(start, start - 16, -1))
    return next(at for at in found if at >= 0)


@pytest.mark.parametrize("name", [*OPEN_ENDED, *BARE])
def test_a_stream_that_stops_within_a_packet_gives_the_frames_before_it_with_no_hole(name, made, tmp_path):
    data, whole, packets = made(name)
    for number in range(24, 30):
        path = saved(tmp_path, data[: place_in(data, packets, number, 0.7)])
        frames = read_all(path)
        assert np.array_equal(frames, whole[: len(frames)])
        assert number - 4 <= len(frames) <= number
        assert "within a packet" in probe_video(str(path))["_flaw"]


@pytest.mark.parametrize("name", ["open_gop.ts", "hevc.ts", "mpeg2.ts"])
def test_a_capture_that_stops_between_two_of_a_frames_packets_drops_that_frame(name, made, tmp_path):
    data, whole, packets = made(name)
    largest = max(range(15, FRAMES), key=lambda number: len(packets[number]))
    frames = read_all(saved(tmp_path, data[: place_in(data, packets, largest, 0.7) // 188 * 188]))
    assert np.array_equal(frames, whole[: len(frames)])
    assert largest - 4 <= len(frames) <= largest


def test_a_fragmented_mp4_may_stop_anywhere_in_a_fragments_header(made, tmp_path):
    data, whole, _ = made("live.mp4")
    for end in range(data.rindex(b"moof") - 3, data.rindex(b"mdat") + 6, 7):
        assert np.array_equal(read_all(saved(tmp_path, data[:end])), whole[:36])


@pytest.mark.parametrize("name", [*BARE, "open_gop.ts", "mpeg1.mpg", "live.mkv", "live.mp4", "xvid.avi", "plain.mp4"])
def test_a_whole_file_has_no_flaw(name, made, tmp_path):
    assert "_flaw" not in probe_video(str(saved(tmp_path, made(name)[0])))


@pytest.mark.parametrize("name", [*OPEN_ENDED, "plain.mp4", "plain.mkv", "xvid.avi", "h264.flv", "wmv2.wmv"])
@pytest.mark.parametrize("spare", [bytes(1), bytes(3000), b"<html>502</html>\n"], ids=["a zero", "zeros", "junk"])
def test_spare_bytes_after_the_end_cost_nothing(name, spare, made, tmp_path):
    data, whole, _ = made(name)
    path = saved(tmp_path, data + spare)
    assert np.array_equal(read_all(path), whole)
    assert probe_video(str(path))["_flaw"]


@pytest.mark.parametrize("name", ["bare.hevc", "bare.h264"])
def test_zeros_in_place_of_a_bare_streams_end_make_no_frame(name, made, tmp_path):
    data, whole, packets = made(name)
    for number in range(24, 30):
        frames = read_all(saved(tmp_path, data[: place_in(data, packets, number, 0.7)].ljust(len(data), b"\0")))
        assert np.array_equal(frames, whole[: len(frames)])
        assert number - 4 <= len(frames) <= number


@pytest.mark.parametrize("name", ["bare.hevc", "bare.h264", "animated.gif"])
def test_zeros_that_swallow_frames_refuse_a_file_that_has_no_timestamps(name, made, tmp_path):
    data, _, packets = made(name)
    for number in range(13, 19):
        start, stop = place_in(data, packets, number, 0.8), place_in(data, packets, number + 2, 0.8)
        with pytest.raises(MediaError, match="damaged"):
            open_video(saved(tmp_path, put(data, start, bytes(stop - start))))


@pytest.mark.parametrize("name", ["live.wmv", "h264.nut", "vp8.ogv"])
def test_zeros_in_place_of_packets_refuse_a_stream_whose_demuxer_would_skip_them(name, made, tmp_path):
    data = made(name)[0]
    count = len(data) // 10 if name == "vp8.ogv" else len(data) - len(data) // 2
    with pytest.raises(MediaError, match="damaged"):
        open_video(saved(tmp_path, put(data, len(data) // 2, bytes(count))))


SEGMENT, CLUSTER = bytes.fromhex("18538067"), bytes.fromhex("1f43b675")
MISWRITTEN = {
    "mdat of size 0": ("plain.mp4", resized(b"mdat", -4, ">I", lambda size: 0)),
    "mdat counts its header twice": ("plain.mp4", resized(b"mdat", -4, ">I", lambda size: size + 8)),
    "moov counts its header twice": ("plain.mp4", resized(b"moov", -4, ">I", lambda size: size + 8)),
    "moov twice": ("plain.mp4", lambda data: data + data[data.rindex(b"moov") - 4 :]),
    "ftyp and moov twice": ("live.mp4", lambda data: data[: data.index(b"moof") - 4] + data),
    "EBML header twice": ("live.mkv", lambda data: data[: data.index(CLUSTER)] + data),
    "segment counts its header": ("plain.mkv", resized(SEGMENT, 4, ">Q", lambda size: size + 12)),
    "RIFF counts its header": ("xvid.avi", resized(b"RIFF", 4, "<I", lambda size: size + 8)),
    "AVI miscounts its frames": ("xvid.avi", resized(b"vids", 32, "<I", lambda count: count + 5)),
    "AVI never finished": ("h264.avi", unfinished_avi),
    "GIF lacks its trailer": ("animated.gif", lambda data: data[:-1]),
}


@pytest.mark.parametrize("flaw", MISWRITTEN)
def test_a_header_that_is_repeated_or_miscounts_costs_nothing(flaw, made, tmp_path):
    name, change = MISWRITTEN[flaw]
    data, whole, _ = made(name)
    path = saved(tmp_path, change(data))
    assert np.array_equal(read_all(path), whole)
    assert probe_video(str(path))["_flaw"]


@pytest.mark.parametrize("name", ["live.mkv", "live.flv", "live.mp4", "open_gop.ts", "live.avi", "raw.y4m"])
def test_bytes_lost_midway_are_not_taken_for_the_end(name, made, tmp_path):
    data, _, packets = made(name)
    at = place_in(data, packets, 13, 0.5)
    with pytest.raises(MediaError):
        read_all(saved(tmp_path, data[:at] + data[at + 21 :]))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv"])
@pytest.mark.parametrize("place", [0, 12])
def test_a_packet_of_headers_alone_is_no_frame(suffix, place, made, tmp_path):
    data, whole, _ = made("baseline.mp4")
    config = data[data.index(b"avcC") + 10 :]
    sps = config[: 2 + int.from_bytes(config[:2], "big")]
    pps = config[len(sps) + 1 :][: 2 + int.from_bytes(config[len(sps) + 1 :][:2], "big")]

    def add_headers(packets):
        for packet in packets:
            packet.pts = packet.dts = packet.dts + 512
        extra = av.Packet(bytes(2) + sps + bytes(2) + pps)
        extra.pts = extra.dts = packets[place].dts - 13
        extra.time_base, extra.is_keyframe = packets[0].time_base, True
        return [*packets[:place], extra, *packets[place:]]

    path = remux(saved(tmp_path, data), tmp_path / f"headers{suffix}", add_headers)
    assert np.array_equal(read_all(path), whole)
    with open_video(path) as video:
        assert np.array_equal(video.frames([13]), whole[[13]])
    assert probe_video(str(path))["_flaw"] == "it has 1 video packet with no picture"


def test_an_empty_sample_is_no_frame(made, tmp_path):
    data, whole, _ = made("baseline.mp4")
    path = saved(tmp_path, put(data, data.index(b"stsz") + 16 + 4 * (FRAMES - 1), bytes(4)))
    assert np.array_equal(read_all(path), whole[:-1])
    assert probe_video(str(path))["_flaw"] == "it has 1 video packet with no picture"


def refused_frames(path, whole):
    """The frames that cannot be read. All others must be right, alone and together."""
    refused = set()
    with open_video(path) as video:
        assert video.times == pytest.approx(np.arange(FRAMES) / 25, abs=0.001)
        for number in range(FRAMES):
            try:
                assert np.array_equal(video.frames([number])[0], whole[number])
            except MediaError:
                refused.add(number)
        rest = sorted(set(range(FRAMES)) - refused)
        assert np.array_equal(video.frames(rest), whole[rest])
    return refused


# In decode order these streams have I0 P3 B1 B2 ... I12 B10 B11 P15 B13 B14: the packet, and the frames that need it.
NEEDED_BY = {0: range(12), 4: range(4, 12), 5: [4], 10: range(10, 24), 38: [37]}


@pytest.mark.parametrize("name", ["mpeg1.mpg", "xvid.avi", "mpeg4.mp4", "mpeg2.mxf", "bare.m2v", "mpeg2.ts"])
@pytest.mark.parametrize("number", NEEDED_BY)
def test_one_damaged_frame_costs_only_those_that_depend_on_it(name, number, made, tmp_path):
    data, whole, packets = made(name)
    at = place_in(data, packets, number, 0.8)
    path = saved(tmp_path, put(data, at, b"\x00\x00\x40\x00\x00\x40"))
    assert refused_frames(path, whole) == set(NEEDED_BY[number])


@pytest.mark.parametrize("name", ["xvid.avi", "mpeg4.mp4", "mpeg2.mxf"])
def test_a_b_frame_whose_header_says_p_moves_no_other_frame(name, made, tmp_path):
    data, whole, packets = made(name)
    at = data.index(packets[5])
    change = (at + 4, 0xC0) if name != "mpeg2.mxf" else (at + 5, 0x08)
    path = saved(tmp_path, put(data, change[0], bytes([data[change[0]] ^ change[1]])))
    assert {4} <= refused_frames(path, whole) <= set(range(3, 12))


@pytest.mark.parametrize("name", ["plain.mp4", "plain.mkv", "h264.avi", "vp8.webm"])
def test_a_first_frame_that_cannot_be_decoded_costs_only_its_gop(name, made, tmp_path):
    data, whole, packets = made(name)
    at = data.index(packets[0]) + (packets[0].rindex(b"\x65\x88") if name != "vp8.webm" else 3)
    path = saved(tmp_path, put(data, at + 1, b"\x00\x01\x00\x01"))
    assert refused_frames(path, whole) == set(range(12))
    assert "damaged near frame 0" in probe_video(str(path), thorough=True)["_flaw"]


@pytest.mark.parametrize("name", ["mpeg1.mpg", "bare.m2v"])
def test_damage_that_swallows_whole_frames_refuses_a_file_that_does_not_count_them(name, made, tmp_path):
    data, _, packets = made(name)
    start, stop = (place_in(data, packets, number, 0.5) for number in (13, 16))
    with pytest.raises(MediaError, match="frames may be missing"):
        open_video(saved(tmp_path, put(data, start, bytes(stop - start))))
