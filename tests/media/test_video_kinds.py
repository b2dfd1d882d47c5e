"""Other containers, codecs, clocks and orientations than the awkward corpus has."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avfeed import open_video
from avfeed._media.video import decoding as video_decoding
from avfeed._media.video import packet_list
from avfeed._media.video.indexing import build_index
from avfeed._storage import Blob, open_blob
from tests.media.video_kinds import FRAMES, KINDS, PYRAMID, x264
from tests.support import AWKWARD
from tests.support.marked_videos import decode_in_order, remux, write_marked
from tests.support.picture_marks import draw_picture, read_marks, read_picture

RATES = {"film.mkv": 24000 / 1001, "slow.mp4": 1, "fast.mkv": 240}
QUICK = ["open_gop.ts", "h264.avi", "intra_refresh.mp4", "clock_goes_back.ts", "temporal_layers.mp4", "raw.y4m"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, known = tmp_path_factory.mktemp("kinds"), {}

    def make(name):
        if name not in known:
            known[name] = KINDS[name](folder / name), decode_in_order(folder / name)
        return known[name]

    return make


def assert_same_pixels(got, wanted):
    assert got.shape == wanted.shape
    assert np.abs(got.astype(int) - wanted).max() <= 2


@pytest.mark.parametrize("name", [pytest.param(k, marks=() if k in QUICK else pytest.mark.slow) for k in KINDS])
def test_each_frame_alone_is_the_one_that_sequential_decoding_gives(name, made):
    path, sequential = made(name)
    with open_video(path) as video:
        rate = RATES.get(name, 25)
        assert (video.fps, video.info.variable_rate) == (pytest.approx(rate), False)
        assert [*video.times, video.duration] == pytest.approx(np.arange(FRAMES + 1) / rate, abs=0.001)
        frames = video.frames(range(FRAMES))
        assert read_marks(frames) == list(range(FRAMES))
        assert_same_pixels(frames, sequential)
        assert np.array_equal(video.frames([2, 25, 38]), frames[[2, 25, 38]])
        for number in np.random.default_rng(0).permutation(FRAMES):
            assert np.array_equal(video.frames([number])[0], frames[number])


@given(
    name=st.sampled_from([*QUICK, "many_b.mp4", "open_gop.mkv", "all_marked_key.mp4", "xvid.avi", "mpeg2.vob"]),
    indices=st.lists(st.integers(0, FRAMES - 1), min_size=1, max_size=12),
)
def test_any_choice_of_frames_equals_sequential_decoding(made, name, indices):
    path, sequential = made(name)
    with open_video(path) as video:
        assert_same_pixels(video.frames(indices), sequential[indices])


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p"])
def test_all_eight_orientations_come_upright_whole_and_in_part(turns, mirror, pix_fmt, tmp_path):
    def stored(mark, width, height):
        # The matrix says: turn counter-clockwise, then mirror.
        upright = draw_picture(mark, 96, 64)
        return np.rot90(upright[:, ::-1] if mirror else upright, -turns)

    def setup(stream):
        stream.set_display_rotation(90 * turns, hflip=mirror)

    size = (64, 96) if turns % 2 else (96, 64)
    path = write_marked(tmp_path / "turned.mp4", frames=3, size=size, pix_fmt=pix_fmt, draw=stored, setup=setup)
    with open_video(path) as video:
        assert (video.width, video.height) == (96, 64)
        frames = video.frames([0, 2])
        assert read_marks(frames) == [0, 2]
        ((_, picture),) = video.decode([2])
    wanted = frames[1, :, 8:40, 48:96][..., ::-1]
    picture.write_part(exact := np.empty((3, 32, 48), np.uint8), (1 / 8, 1 / 2, 1 / 2, 1 / 2), flip=True)
    assert np.array_equal(exact, wanted)
    picture.write_part(halved := np.empty((3, 16, 24), np.uint8), (1 / 8, 1 / 2, 1 / 2, 1 / 2), flip=True)
    assert np.abs(halved - wanted.reshape(3, 16, 2, 24, 2).mean((2, 4))).mean() < 6


def test_non_square_pixels_stretch_the_stored_width_before_the_turn(tmp_path):
    def setup(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(1, 2)
        stream.set_display_rotation(90)

    with open_video(write_marked(tmp_path / "narrow.mp4", frames=1, size=(96, 64), setup=setup)) as video:
        assert video.frames([0]).shape == (1, 3, 48, 64)
        assert video.duration == 0.04


@pytest.mark.parametrize("tag", [1, 9, 7], ids=["BT.709", "BT.2020", "SMPTE 240M"])
@pytest.mark.parametrize("codec", ["libx264", "rawvideo"])
def test_colour_tags_are_honoured_in_the_stream_or_in_the_container(codec, tag, tmp_path):
    with av.open(str(path := tmp_path / "tagged.mkv"), "w") as container:
        stream = container.add_stream(codec, rate=25, width=96, height=64, pix_fmt="yuv420p", options={"qp": "0"})
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, 2
        frame = av.VideoFrame.from_ndarray(draw_picture(0, 96, 64), "rgb24")
        frame.colorspace = tag  # which the conversion takes over; PyAV 17 has no `dst_colorspace` for BT.2020
        frame = frame.reformat(format="yuv420p", dst_color_range="JPEG")
        container.mux(stream.encode(frame) + stream.encode())
    with open_video(path) as video:
        assert read_picture(video.frames([0])[0]).colour_error < 5


def test_a_palette_reaches_the_decoder_when_reading_starts_mid_file(tmp_path):
    palette = np.zeros((256, 4), np.uint8)
    palette[:, 0], palette[:, 1] = 255, np.arange(256)[::-1]
    with av.open(str(path := tmp_path / "palette.avi"), "w") as container:
        stream = container.add_stream("rawvideo", rate=25, width=16, height=16, pix_fmt="pal8")
        for number in range(30):
            container.mux(stream.encode(av.VideoFrame.from_ndarray((np.full((16, 16), number, "B"), palette), "pal8")))
    with open_video(path) as video:
        assert video.frames([20])[0, :, 0, 0].tolist() == [235, 0, 0]


def test_a_frame_missing_at_the_end_keeps_the_rate_and_the_last_frames_time(tmp_path):
    with open_video(write_marked(tmp_path / "cut.mp4", stamps=[*range(20), 21], options={"bf": "0"})) as video:
        assert (video.fps, video.info.variable_rate) == (25, True)
        assert read_marks(video.frames_at([0.81, 0.84])) == [19, 20]


def test_frames_that_share_a_timestamp_are_all_kept_in_order(tmp_path):
    def repeat(packets):
        packets[5].pts = packets[5].dts = packets[4].pts
        return packets

    source = write_marked(tmp_path / "source.mkv", frames=12, options={"bf": "0"})
    with open_video(remux(source, tmp_path / "repeat.mkv", repeat)) as video:
        assert read_marks(video.frames(range(len(video)))) == list(range(12))
        assert (np.diff(video.times) > 0).all()


@pytest.mark.parametrize("stretches", [[(5, 10)], [(3, 6), (26, 9)], [(26, 4), (2, 5)]])
def test_an_edit_list_chooses_the_frames(stretches, tmp_path):
    data = x264(PYRAMID)(tmp_path / "whole.mp4").read_bytes()
    at = data.rindex(b"elst") - 4
    edits = b"".join(struct.pack(">IiI", 40 * count, 512 * (first + 2), 1 << 16) for first, count in stretches)
    edited = bytearray(data[: at + 12] + struct.pack(">I", len(stretches)) + edits + data[at + 28 :])
    for box in b"moov", b"trak", b"edts", b"elst":
        where = data.rindex(box) - 4
        struct.pack_into(">I", edited, where, int.from_bytes(data[where : where + 4], "big") + len(edits) - 12)
    (path := tmp_path / "edited.mp4").write_bytes(edited)
    marks = [first + step for first, count in stretches for step in range(count)]
    with open_video(path) as video:
        assert read_marks(video.frames(range(len(video)))) == marks
        assert [read_marks(video.frames([number]))[0] for number in range(len(video))] == marks


@pytest.mark.parametrize("name", ["bframes.mp4", "copy_cut.mp4", "audio_early.mp4", "variable_rate.mp4", "hevc.mp4"])
def test_an_mp4s_header_gives_the_same_index_as_reading_it_through(name, monkeypatch):
    with open_blob(str(AWKWARD / name)) as blob:
        with monkeypatch.context() as patch:
            patch.delattr(packet_list.PacketLister, "_check_length")  # only reading through calls it
            from_header = build_index(blob)
        monkeypatch.setattr(packet_list, "sample_timing", lambda *_: None)
        assert np.array_equal(build_index(blob).to_bytes(), from_header.to_bytes())


@pytest.fixture
def decoded(monkeypatch):
    """The numbers of the packets that go to a decoder."""
    numbers, decode = [], video_decoding._decode

    def counting(address, decoder, packets, index, run):
        return decode(address, decoder, (numbers.append(pair[0]) or pair for pair in packets), index, run)

    monkeypatch.setattr(video_decoding, "_decode", counting)
    return numbers


def test_two_windows_take_one_pass_without_the_frames_that_nothing_refers_to(decoded, tmp_path):
    with open_video(x264(PYRAMID, gop=250)(tmp_path / "one_key.mp4")) as video:
        assert read_marks(video.frames([33, 9, 10])) == [33, 9, 10]
    # Of each four frames two are references. With the first frame and the wanted leaves, 9 and 33:
    assert len(decoded) == 1 + 2 * 9 + 2
    assert decoded == sorted(set(decoded))


@pytest.mark.parametrize("name", ["hevc.mkv", "hevc.ts", "open_gop.ts"])
def test_hevc_and_broadcast_streams_leave_out_unwanted_frames_too(name, decoded, made):
    with open_video(made(name)[0]) as video:
        video.frames([23])
    assert len(decoded) < decoded[-1] - decoded[0]


def test_raw_video_is_served_without_a_decoder(decoded, made):
    with open_video(made("raw.mkv")[0]) as video:
        assert read_marks(video.frames([30, 2])) == [30, 2]
    assert not decoded


@pytest.mark.slow
def test_the_end_of_an_hour_takes_the_same_packets_and_bytes_as_its_start(decoded, tmp_path, monkeypatch):
    def an_hour(packets):
        for turn in range(3600):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts = packet.pts + turn * 12800, packet.dts + turn * 12800
                copy.time_base, copy.duration, copy.is_keyframe = packet.time_base, 512, packet.is_keyframe
                yield copy

    path = remux(write_marked(tmp_path / "second.mp4", frames=25, gop=25), tmp_path / "hour.mp4", an_hour)
    lengths, read, costs = [], Blob.read, []
    with open_video(path) as video:
        assert video.duration == 3600
        monkeypatch.setattr(
            Blob, "read", lambda blob, start, length: lengths.append(length) or read(blob, start, length)
        )
        for start in 0, 3599:
            assert read_marks(video.frames_at(start + np.arange(25) / 25)) == list(range(25))
            costs.append((len(decoded), sum(lengths)))
    assert costs[0][0] == 25
    assert costs[1] == (2 * costs[0][0], 2 * costs[0][1])
