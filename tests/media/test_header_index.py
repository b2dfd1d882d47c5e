"""An index that is read from headers is the one that FFmpeg's demuxers and decoders give, or the file is declined."""

import dataclasses
import re
import shutil
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

import avfeed
from avfeed import MediaError, open_video
from avfeed._media.audio.index_cache import _from_headers
from avfeed._media.audio.indexing import index_container
from avfeed._media.containers import read_ahead
from avfeed._media.pyav_faults import padded_packet
from avfeed._media.video import decoding, index_cache
from avfeed._media.video.files import VideoFile, probe_video
from avfeed._media.video.index_cache import read_headers, with_soundtrack
from avfeed._media.video.indexing import build_index
from avfeed._storage import open_blob, traffic
from avfeed.outputs import Video
from tests.media.video_kinds import KINDS, PYRAMID, copied, kind, shifted, x264, x265
from tests.support import AWKWARD
from tests.support.cache import count_records
from tests.support.marked_videos import decode_in_order, write_marked
from tests.support.picture_marks import read_marks
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.sound_files import Kind, write_sound

VOP, PACKED = b"\0\0\1\xb6", b"DivX503b1393p"
SUFFIXES = (".mp4", ".mov", ".3gp", ".avi", ".mkv", ".webm")
AWKWARD_FILES = sorted(path.name for path in AWKWARD.iterdir() if path.suffix.lower() in SUFFIXES)
DECLINED = {
    *(name for name in AWKWARD_FILES if name.startswith("bad_") and name != "bad_zeroed.mp4"),
    *("fragmented.mp4", "pcm.mov", "dash.mp4", "reconfigured.mp4", "decode_times_only.mp4", "interlaced.mp4"),
    *("cut_hevc.mp4", "cut_open_gop.mp4", "mpeg2_interlaced.mov", "animation.mov", "png.mov", "prores.mov"),
    *("turned_by_sei.mp4", "hevc_fields.mp4", "really_matroska.mp4", "mpeg4_fields.avi", "alpha.webm"),
    *("h264.avi", "open_gop.avi", "mjpeg.avi", "raw.avi", "raw_bgr.avi", "raw_swapped_chroma.avi"),
    *(name for name in (*AWKWARD_FILES, *KINDS) if name.endswith(".mkv") and name != "av1.mkv"),
}


def tagged(color_range, transfer, matrix):
    def setup(stream):
        context = stream.codec_context
        context.color_range, context.color_trc, context.colorspace = color_range, transfer, matrix
        context.color_primaries = matrix

    return setup


def with_pixels(aspect):
    return lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", aspect)


def patched(maker, change):
    def make(path):
        data = maker(path).read_bytes()
        path.write_bytes(changed := change(data))
        assert changed != data
        return path

    return make


def turn_by_sei(packets):
    orientation = bytes([0, 0, 0, 7, 6, 47, 3, 0x08, 0x00, 0x09, 0x80])  # a quarter turn
    first = av.Packet(orientation + bytes(packets[0]))
    first.pts, first.dts, first.duration = packets[0].pts, packets[0].dts, packets[0].duration
    first.time_base, first.is_keyframe = packets[0].time_base, True
    return [first, *packets[1:]]


def with_edit(start, duration):
    def change(data):
        at = data.index(b"elst") + 12
        return data[:at] + struct.pack(">Ii", duration, start) + data[at + 8 :]

    return change


def rewritten(change, **settings):
    """MPEG-4 in AVI, whose packets' bytes are `change(those of the encoder)`."""

    def repacket(packets):
        for number, data in enumerate(change([bytes(packet) for packet in packets])):
            packet = av.Packet(data)
            packet.pts = packet.dts = number
            packet.time_base, packet.is_keyframe = packets[0].time_base, data.startswith(b"\0\0\1\xb0")
            yield packet

    return copied(kind("mpeg4", options={"qmax": "3", "sc_threshold": "1000000000", **settings}), ".avi", repacket)


def vop_type(packet):
    return "IPBS"[packet[packet.index(VOP) + 4] >> 6]


def not_coded(packet):
    """An N-VOP with the time of this frame, at 25 ticks a second."""
    bits = "".join(f"{byte:08b}" for byte in packet[packet.index(VOP) + 4 :][:4])
    header = "01" + re.match("..(1*01.{5}1)", bits)[1] + "00"
    return VOP + int(header.ljust(16, "1"), 2).to_bytes(2, "big")


def from_divx(packets, name=PACKED):
    return [re.sub(rb"(?=\x00\x00\x01\xb3)", b"\0\0\1\xb2" + name, packet, count=1) for packet in packets]


def pack_b_frames(packets):
    """As DivX does: each first B-frame joins the frame before it, and an N-VOP follows the last."""
    groups = []
    for packet in from_divx(packets):
        groups.append([packet]) if vop_type(packet) != "B" else groups[-1].append(packet)
    packed = ([anchor + b[0], *b[1:], not_coded(anchor)] if b else [anchor] for anchor, *b in groups)
    return [packet for group in packed for packet in group]


def with_n_vops(packets):
    return [*packets[:4], not_coded(packets[1]), *packets[4:], not_coded(packets[-1])]


def with_delays(packets):
    first, *rest = from_divx(packets, b"XviD0064")
    return [first, b"\x7f", b"\x7f", *rest]


MPEG4 = {
    "packed.avi": rewritten(pack_b_frames, bf="1"),
    "packed_twice.avi": rewritten(pack_b_frames, bf="2"),
    "n_vops.avi": rewritten(with_n_vops),
    "n_vops_and_b_frames.avi": rewritten(with_n_vops, bf="2"),
    "delays.avi": rewritten(with_delays, bf="2"),
    "b_frames.mp4": KINDS["mpeg4.mp4"],
}
HLG, FULL_709 = tagged(1, 18, 9), tagged(2, 1, 1)
AV1 = {"preset": "12", "svtav1-params": "lp=1"}
VP9 = {"cpu-used": "8", "deadline": "realtime"}
HLG_TAGS, PQ_TAGS = (b"nclx" + struct.pack(">HHHB", *tags) for tags in ((9, 18, 9, 0), (1, 16, 1, 128)))
VARIANTS = {
    "hlg.mp4": x264(PYRAMID, setup=HLG),
    "full_range.mov": x264(PYRAMID, setup=FULL_709),
    "hevc_hlg.mp4": x265("scenecut=0", setup=HLG),
    "av1_hlg.mp4": kind("libsvtav1", options=AV1, setup=HLG),
    "vp9_full_range.mp4": kind("libvpx-vp9", options=VP9, setup=FULL_709),
    "tags_disagree.mp4": patched(x264(PYRAMID, setup=HLG), lambda data: data.replace(HLG_TAGS, PQ_TAGS)),
    "aspect_in_codec.mp4": patched(
        x264(PYRAMID, setup=with_pixels(Fraction(4, 3))),
        lambda data: data.replace(b"pasp", b"free").replace(b"\0\x80\0\0\0\x40\0\0", bytes(8)),
    ),
    "aspect_in_track.mp4": patched(
        x264(PYRAMID, setup=with_pixels(Fraction(7, 5))), lambda data: data.replace(b"pasp", b"free")
    ),
    "hevc_aspect.mp4": x265("scenecut=0", setup=with_pixels(Fraction(3, 2))),
    "timing_messages.mp4": x264("nal-hrd=vbr:pic-struct=1:vbv-maxrate=500:vbv-bufsize=500:cqm=jvt"),
    "rounded_times.mp4": x264(PYRAMID, rate=Fraction(30000, 1001), muxer={"video_track_timescale": "600"}),
    "delayed.mp4": copied(x264(PYRAMID), ".mp4", shifted(5000)),
    "trimmed.mp4": patched(x264(PYRAMID, gop=250), with_edit(2200, 700)),
    "turned_by_sei.mp4": copied(x264(PYRAMID), ".mp4", turn_by_sei),
    "other_transfer.mp4": x264("alternative-transfer=arib-std-b67"),
    "hevc_other_transfer.mp4": x265("atc-sei=18"),
    "hevc_fields.mp4": x265("interlace=tff"),
    "mpeg4_aspect.avi": kind("mpeg4", setup=with_pixels(Fraction(7, 5))),
    "mpeg4_fields.avi": kind("mpeg4", options={"flags": "+ildct"}),
    "skipped_ticks.avi": kind("mpeg4", stamps=[*range(9), *range(11, 30)]),
    "vp9_aspect.webm": kind("libvpx-vp9", options=VP9, rate=Fraction(24000, 1001), setup=with_pixels(Fraction(3, 2))),
    "vp9_hlg.webm": kind("libvpx-vp9", options=VP9, rate=12, setup=HLG),
    "alpha.webm": kind("libvpx-vp9", options=VP9, pix_fmt="yuva420p"),
}


def assert_same_index(path):
    """Gives whether the headers sufficed."""
    with open_blob(str(path)) as blob:
        listing = read_headers(blob)
        if listing is None:
            return False
        found, expected = with_soundtrack(blob, listing), build_index(blob)
    assert dataclasses.replace(found.info, from_headers=False, seek=expected.info.seek) == expected.info
    for name in "times", "sources", "keys":
        assert np.array_equal(getattr(found, name), getattr(expected, name)), name
    # `stamp` and `seek` serve only to read through a container. Packed B-frames get packets of their own.
    for name in ("frame", "leading", *(() if PACKED in path.read_bytes() else ("start", "size"))):
        assert np.array_equal(found.packets[name], expected.packets[name]), name
    return True


def assert_same_sound_index(path):
    with open_blob(str(path)) as blob:
        found = _from_headers(blob, None)[0]
        if found is None:
            return False
        expected = index_container(blob)
    assert np.array_equal(found.table, expected.table) and expected.notes.flaw is None
    for name in "format", "start", "num_samples", "preroll":
        assert getattr(found, name) == getattr(expected, name), name
    return True


@pytest.mark.parametrize("name", AWKWARD_FILES)
def test_headers_give_the_index_of_each_awkward_file(name):
    assert assert_same_index(AWKWARD / name) == (name not in DECLINED)
    is_indexed = assert_same_sound_index(AWKWARD / name)
    assert is_indexed or name not in ("plain.mp4", "aac_priming.mp4", "audio_early.mp4", "surround.mp4")


@pytest.mark.parametrize(
    "name", [*VARIANTS, *(pytest.param(name, marks=pytest.mark.slow) for name in KINDS if name.endswith(SUFFIXES))]
)
def test_headers_give_the_index_of_each_kind(name, tmp_path):
    assert assert_same_index((VARIANTS | KINDS)[name](tmp_path / name)) == (name not in DECLINED)


@pytest.mark.parametrize("name", MPEG4)
def test_mpeg4_frames_are_those_of_sequential_decoding_in_any_choice(name, tmp_path):
    path = MPEG4[name](tmp_path / name)
    assert assert_same_index(path)
    with open_video(path) as video:
        frames = video.frames(range(len(video)))
        assert read_marks(frames) == [*range(40), *[39] * (name == "n_vops.avi")]
        assert np.abs(frames.astype(int) - decode_in_order(path)).max() <= 2
        for chosen in (*([number] for number in range(len(video))), range(1, 40, 4), range(2, 40, 3)):
            assert np.array_equal(video.frames(chosen), frames[chosen])


def test_unwanted_b_frames_of_a_packed_stream_are_not_decoded(tmp_path, monkeypatch):
    sent = []
    monkeypatch.setattr(decoding, "padded_packet", lambda data: sent.append(data) or padded_packet(data))
    with open_video(MPEG4["packed_twice.avi"](tmp_path / "packed.avi")) as video:
        assert read_marks(video.frames([4, 9])) == [4, 9]
    assert "".join(map(vop_type, sent)) == "IPPBP"


@pytest.mark.parametrize(("codec", "rate"), [("mp3", 44100), ("mp3", 22050), ("pcm_s16le", 8000), ("ac3", 48000)])
def test_headers_give_the_columns_of_an_avis_sound(codec, rate, tmp_path):
    samples = np.zeros((2, rate // 2), np.float32)
    write_sound(path := tmp_path / "clip.avi", samples, Kind(".avi", codec, rate, "stereo"), picture_seconds=0.4)
    assert assert_same_index(path)
    with open_blob(str(path)) as blob:
        assert read_headers(blob).lacks_soundtrack == (codec == "ac3")
    assert assert_same_sound_index(path) == (codec == "mp3")


def test_headers_give_the_columns_of_mp3_that_starts_late_as_mencoders_does(tmp_path):
    samples = np.zeros((2, 22050), np.float32)
    write_sound(path := tmp_path / "clip.avi", samples, Kind(".avi", "mp3", 44100, "stereo"), picture_seconds=0.4)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"auds") + 28, 2)
    path.write_bytes(data)
    assert assert_same_index(path) and assert_same_sound_index(path)
    with open_blob(str(path)) as blob:
        assert not read_headers(blob).lacks_soundtrack


def write_with_opus(path, rate=48000, layout="stereo", start=0, **options):
    with av.open(str(path), "w") as container:
        video = container.add_stream("libvpx-vp9", rate=25, width=32, height=32, options=VP9)
        audio = container.add_stream("libopus", rate=rate, layout=layout, options=options)
        for number in range(10):
            picture = av.VideoFrame.from_ndarray(np.full((48, 32), number, np.uint8), "yuv420p")
            picture.pts = number
            container.mux(video.encode(picture))
        tone = np.sin(np.arange(audio.layout.nb_channels * 20011, dtype=np.float32) / 9)[None] / 2
        sound = av.AudioFrame.from_ndarray(tone, "flt", layout)
        sound.sample_rate, sound.pts = rate, start
        container.mux(audio.encode(sound) + audio.encode() + video.encode())
    return path


@pytest.mark.parametrize(
    "settings",
    [{}, {"layout": "mono", "frame_duration": "60"}, {"start": 9000}, {"layout": "5.1"}],
)
def test_headers_give_the_columns_of_a_webms_opus(settings, tmp_path):
    path = write_with_opus(tmp_path / "clip.webm", **settings)
    assert assert_same_index(path)
    with open_blob(str(path)) as blob:
        assert read_headers(blob).lacks_soundtrack == (settings.get("layout") == "5.1")
    assert assert_same_sound_index(path) == (settings.get("layout") != "5.1")


@pytest.mark.parametrize(("name", "header"), [("mpeg4.avi", 4), ("vp8.webm", 0)])
def test_a_frame_whose_header_is_zeroed_is_not_taken_for_one_that_is_never_shown(name, header, tmp_path):
    path = KINDS[name](tmp_path / name) if name in KINDS else shutil.copyfile(AWKWARD / name, tmp_path / name)
    with av.open(str(path)) as container:
        packets = [bytes(packet) for packet in container.demux(video=0) if packet.size]
    path.write_bytes(path.read_bytes().replace(packets[3], packets[3][:header].ljust(len(packets[3]), b"\0")))
    with open_video(path) as video:
        assert len(video) == len(packets)
        assert read_marks(video.frames([2, -1])) == [2, len(packets) - 1]
        with pytest.raises(MediaError, match="damaged near frame"):
            video.frames([4])


@pytest.mark.parametrize("kept", [0, 4])
@pytest.mark.parametrize("number", [4, 5])
def test_later_frames_of_a_packed_stream_keep_their_numbers_if_a_header_is_zeroed(number, kept, tmp_path):
    path = MPEG4["packed_twice.avi"](tmp_path / "packed.avi")
    with av.open(str(path)) as container:
        packet = [bytes(packet) for packet in container.demux(video=0)][number]
    path.write_bytes(path.read_bytes().replace(packet, packet[:kept].ljust(len(packet), b"\0")))
    with open_video(path) as video:
        assert len(video) == 40 and read_marks(video.frames([0, 39])) == [0, 39]
        with pytest.raises(MediaError, match="damaged near frame"):
            video.frames([5])


def write_with_sound(path, rate):
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", rate=25, width=32, height=32)
        audio = container.add_stream("aac", rate=rate, layout="stereo")
        for number in range(10):
            picture = av.VideoFrame.from_ndarray(np.full((48, 32), number, np.uint8), "yuv420p")
            picture.pts = number
            container.mux(video.encode(picture))
        tone = np.sin(np.arange(2 * 9000, dtype=np.float32) / 9).reshape(2, -1)
        sound = av.AudioFrame.from_ndarray(tone, "fltp", "stereo")
        sound.sample_rate, sound.pts = rate, 0
        container.mux(audio.encode(sound) + audio.encode() + video.encode())
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
@pytest.mark.parametrize(("extension", "rate"), [(b"\x56\xe5\x00", 22050), (bytes(3), 22050), (b"\x56\xe5\xa0", 44100)])
def test_the_rate_of_aac_is_the_decoded_one(extension, rate, suffix, tmp_path):
    """The set-up's extension says that it is not HE-AAC, says nothing, or says that it is."""
    path = write_with_sound(tmp_path / f"clip{suffix}", 22050)
    path.write_bytes(path.read_bytes().replace(b"\x13\x90\x56\xe5\x00", b"\x13\x90" + extension))
    assert assert_same_index(path)
    assert assert_same_sound_index(path) == (rate == 22050)
    assert probe_video(str(path))["sample_rate"] == avfeed.read_audio(path).sample_rate == rate


@pytest.mark.parametrize("name", ["copy_cut.mp4", "hevc.mp4", "av1.mp4"])
def test_a_scrambled_header_is_declined_or_gives_the_frames_that_ffmpeg_would(name, tmp_path):
    data, rng, accepted = (AWKWARD / name).read_bytes(), np.random.default_rng(0), 0
    header = data.index(b"moov")
    for _ in range(60):
        scrambled = bytearray(data)
        scrambled[rng.integers(header, header + 900)] ^= 1 << rng.integers(8)
        (path := tmp_path / name).write_bytes(scrambled)
        with open_blob(str(path)) as blob:
            if (listing := read_headers(blob)) is None:
                continue
            found = listing.index
            try:
                expected = build_index(blob)
            except MediaError:  # Such damage is found on reading.
                continue
        accepted += 1
        assert (found.info.shown, found.info.turn) == (expected.info.shown, expected.info.turn)
        assert np.array_equal(found.times, expected.times) and np.array_equal(found.sources, expected.sources)
    assert 10 < accepted < 60


@pytest.mark.parametrize("name", ["plain.mp4", "hevc.mp4", "av1.mp4", "mpeg4_bframes.avi", "vp8.webm"])
def test_a_short_clip_is_scanned_and_read_with_no_demuxer_and_no_cache_file(name, tmp_path, empty_cache, monkeypatch):
    avfeed.read_audio(AWKWARD / "aac.m4a")  # The decoders' self-test opens a container.
    KINDS[name](tmp_path / name) if name in KINDS else shutil.copyfile(AWKWARD / name, tmp_path / name)
    monkeypatch.delattr("av.open")
    with avfeed.scan(tmp_path)[0].open_video() as video:
        assert read_marks(video.frames([0, 20])) == [0, 20]
        assert not video.has_audio or video.audio(0.5, 1.0).any()
    assert not list(empty_cache.glob("*-index*"))


@pytest.mark.parametrize("name", ["mp3.avi", "opus.webm"])
def test_the_sound_of_a_short_avi_or_webm_needs_no_demuxer_and_no_cache_file(name, tmp_path, empty_cache, monkeypatch):
    avfeed.read_audio(AWKWARD / "aac.m4a")  # The decoders' self-test opens a container.
    if name == "mp3.avi":
        tone = np.sin(np.arange(2 * 22050, dtype=np.float32) / 9).reshape(2, -1) / 2
        write_sound(tmp_path / name, tone, Kind(".avi", "mp3", 44100, "stereo"), picture_seconds=0.4)
    else:
        write_with_opus(tmp_path / name)
    monkeypatch.delattr("av.open")
    with avfeed.scan(tmp_path)[0].open_video() as video:
        assert video.audio(0.1, 0.3).std() > 0.2
    assert not list(empty_cache.glob("*-index*"))


@pytest.mark.parametrize("name", ["mpeg4.avi", "vp9.webm"])
def test_packets_may_straddle_the_blocks_in_which_a_file_is_read(name, monkeypatch):
    for size in 1, 100, 4097:
        monkeypatch.setattr(read_ahead, "_BLOCK", size)
        assert assert_same_index(AWKWARD / name)


def test_a_long_video_keeps_its_index_once_it_is_read(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr(index_cache, "_SHORT", 50)
    path = shutil.copyfile(AWKWARD / "bframes.mp4", tmp_path / "clip.mp4")
    open_video(path).close()
    assert count_records(empty_cache, "*-index*") == 1
    index_cache._indexes.clear()
    monkeypatch.delattr(index_cache, "read_headers")
    with open_video(path) as video:
        assert read_marks(video.frames([77])) == [77]


def test_a_first_frame_that_contradicts_the_header_is_refused(tmp_path):
    path = write_marked(tmp_path / "clip.mp4", frames=3)
    with open_blob(str(path)) as blob:
        index = read_headers(blob).index
    misled = dataclasses.replace(index, info=dataclasses.replace(index.info, stored=(96, 128)))
    with pytest.raises(MediaError, match=r"clip.mp4: its first frame is 96x64, but its header states 128x96"):
        VideoFile(path, index=misled).frames([0])


def test_check_finds_a_damaged_first_frame_that_a_scan_does_not(tmp_path):
    path = write_marked(tmp_path / "clip.mp4")
    data = path.read_bytes()
    at = data.index(b"\x65\x88") + 1
    path.write_bytes(data[:at] + b"\x00\x01\x00\x01" + data[at + 4 :])
    assert len(avfeed.scan(tmp_path)) == 1
    assert "damaged near frame 0" in str(avfeed.check(tmp_path))
    rows = [{"path": str(AWKWARD / "plain.mp4"), "other": str(path)}]
    recipe = avfeed.Sample(avfeed.Window(seconds=1), video=Video(), other=Video(source="other"))
    assert "damaged near frame 0" in str(avfeed.check(rows, recipe))


@pytest.mark.slow
def test_a_remote_clip_is_scanned_in_two_requests(s3, tmp_path):  # noqa: F811
    assert (AWKWARD / "plain.mp4").stat().st_size > 1 << 15
    address, before = s3.put("scanned.mp4", AWKWARD / "plain.mp4"), traffic().requests
    assert probe_video(address) == probe_video(str(AWKWARD / "plain.mp4"), thorough=True)
    assert traffic().requests - before <= 2
