"""An index that is read from headers is the one that FFmpeg's demuxers and decoders give, or the file is declined."""

import dataclasses
import shutil
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

import avfeed
from avfeed import MediaError, open_video
from avfeed._media.audio.indexing import index_container
from avfeed._media.audio.mp4_track import index_mp4_track
from avfeed._media.audio.native_codecs import drops_mp4_padding
from avfeed._media.containers.unusual import unless_unusual
from avfeed._media.video import index_cache
from avfeed._media.video.files import VideoFile, probe_video
from avfeed._media.video.index_cache import read_headers
from avfeed._media.video.indexing import build_index
from avfeed._storage import open_blob, traffic
from tests.media.video_kinds import KINDS, PYRAMID, copied, kind, shifted, x264, x265
from tests.support import AWKWARD
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks
from tests.support.s3 import s3, s3_server  # noqa: F401

SUFFIXES = (".mp4", ".mov", ".3gp", ".avi", ".mkv", ".webm")
AWKWARD_FILES = sorted(path.name for path in AWKWARD.iterdir() if path.suffix.lower() in SUFFIXES)
DECLINED = {
    *(name for name in AWKWARD_FILES if name.startswith("bad_") and name != "bad_zeroed.mp4"),
    *("fragmented.mp4", "pcm.mov", "dash.mp4", "reconfigured.mp4", "decode_times_only.mp4", "interlaced.mp4"),
    *("cut_hevc.mp4", "cut_open_gop.mp4", "mpeg2_interlaced.mov", "animation.mov", "png.mov", "prores.mov"),
    *("turned_by_sei.mp4", "hevc_fields.mp4"),
    "mpeg4.mp4",
    "really_matroska.mp4",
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
}


def assert_same_index(path):
    """Gives whether the headers sufficed."""
    with open_blob(str(path)) as blob:
        found = read_headers(blob)
        if found is None:
            return False
        expected = build_index(blob)
    assert dataclasses.replace(found.info, from_headers=False, seek=expected.info.seek) == expected.info
    for name in "times", "sources", "keys":
        assert np.array_equal(getattr(found, name), getattr(expected, name)), name
    for name in "start", "size", "frame", "leading":  # `stamp` and `seek` serve only to read through a container.
        assert np.array_equal(found.packets[name], expected.packets[name]), name
    return True


def assert_same_sound_index(path):
    with open_blob(str(path)) as blob:
        found = unless_unusual(index_mp4_track, blob, drops_padding=drops_mp4_padding())
        if found is None:
            return False
        expected = index_container(blob)
    assert np.array_equal(found.table, expected.table) and expected.notes.flaw is None
    for name in "format", "start", "num_samples", "preroll":
        assert getattr(found, name) == getattr(expected, name), name
    return True


@pytest.mark.parametrize("name", AWKWARD_FILES)
def test_headers_give_the_index_of_each_awkward_file(name):
    if name.lower().endswith(SUFFIXES[:3]):
        assert assert_same_index(AWKWARD / name) == (name not in DECLINED)
    is_indexed = assert_same_sound_index(AWKWARD / name)
    assert is_indexed or name not in ("plain.mp4", "aac_priming.mp4", "audio_early.mp4", "surround.mp4")


@pytest.mark.parametrize(
    "name", [*VARIANTS, *(pytest.param(name, marks=pytest.mark.slow) for name in KINDS if name.endswith(SUFFIXES[:3]))]
)
def test_headers_give_the_index_of_each_kind(name, tmp_path):
    assert assert_same_index((VARIANTS | KINDS)[name](tmp_path / name)) == (name not in DECLINED)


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
            if (found := read_headers(blob)) is None:
                continue
            try:
                expected = build_index(blob)
            except MediaError:  # Such damage is found on reading.
                continue
        accepted += 1
        assert (found.info.shown, found.info.turn) == (expected.info.shown, expected.info.turn)
        assert np.array_equal(found.times, expected.times) and np.array_equal(found.sources, expected.sources)
    assert 10 < accepted < 60


def index_entries(cache):
    return list(cache.glob("*-index*/*/*"))


@pytest.mark.parametrize("name", ["plain.mp4", "hevc.mp4", "av1.mp4"])
def test_a_short_clip_is_scanned_and_read_with_no_demuxer_and_no_cache_file(name, tmp_path, empty_cache, monkeypatch):
    avfeed.read_audio(AWKWARD / "aac.m4a")  # The decoders' self-test opens a container.
    shutil.copyfile(AWKWARD / name, tmp_path / name)
    monkeypatch.delattr("av.open")
    with avfeed.scan(tmp_path)[0].open_video() as video:
        assert read_marks(video.frames([0, 20])) == [0, 20]
        assert not video.has_audio or video.audio(0.5, 1.0).any()
    assert not index_entries(empty_cache)


def test_a_long_video_keeps_its_index_once_it_is_read(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr(index_cache, "_SHORT", 50)
    path = shutil.copyfile(AWKWARD / "bframes.mp4", tmp_path / "clip.mp4")
    open_video(path).close()
    assert len(index_entries(empty_cache)) == 1
    index_cache._indexes.clear()
    monkeypatch.delattr(index_cache, "read_headers")
    with open_video(path) as video:
        assert read_marks(video.frames([77])) == [77]


def test_a_first_frame_that_contradicts_the_header_is_refused(tmp_path):
    path = write_marked(tmp_path / "clip.mp4", frames=3)
    with open_blob(str(path)) as blob:
        index = read_headers(blob)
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


@pytest.mark.slow
def test_a_remote_clip_is_scanned_in_two_requests(s3, tmp_path):  # noqa: F811
    assert (AWKWARD / "plain.mp4").stat().st_size > 1 << 15
    address, before = s3.put("scanned.mp4", AWKWARD / "plain.mp4"), traffic().requests
    assert probe_video(address) == probe_video(str(AWKWARD / "plain.mp4"), thorough=True)
    assert traffic().requests - before <= 2
