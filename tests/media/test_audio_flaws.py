"""Compressed streams whose writer stopped, padded, repeated a header or miscounted, and those with a damaged frame."""

import functools
import re
import struct

import numpy as np
import pytest

from avfeed._base.errors import MediaError
from avfeed._media.audio.files import open_audio, probe_audio, read_audio
from avfeed._media.audio.flac_stream import frames_offset
from avfeed._media.audio.index import OFFSET, SIZE
from avfeed._media.audio.ogg import _crc
from avfeed._storage import open_blob
from tests.support.sound_files import Kind, marked_channels, write_sound

ID3V1 = b"TAG" + bytes(125)
ID3V2 = b"ID3\3\0\0\0\0\1\0" + bytes(128)
APE = b"\5\0\0\0\0\0\0\0Title\0hello" + b"APETAGEX" + struct.pack("<4I8x", 2000, 51, 1, 0)
LYRICS = b"LYRICSBEGININD0000210000021LYRICS200"
JUNK = np.random.default_rng(0).bytes(2000)
SHORT_PAGES = {"page_duration": "200000"}
STREAMS = {  # kind, options of the muxer
    "mp3": (Kind(".mp3", "libmp3lame", 22050), {"write_xing": "0", "id3v2_version": "0"}),
    "xing": (Kind(".mp3", "libmp3lame", 22050), {"id3v2_version": "0"}),
    "mp2": (Kind(".mp2", "mp2", 22050), {}),
    "aac": (Kind(".aac", "aac", 16000), {}),
    "latm": (Kind(".latm", "aac", 16000), {"smc-interval": "4"}),
    "ac3": (Kind(".ac3", "ac3", 44100), {}),
    "eac3": (Kind(".eac3", "eac3", 32000), {}),
    "opus": (Kind(".opus", "libopus", 16000), SHORT_PAGES),
    "vorbis": (Kind(".ogg", "vorbis", 22050, "stereo"), SHORT_PAGES),
    "oga": (Kind(".oga", "flac", 16000), SHORT_PAGES),
    "flac": (Kind(".flac", "flac", 16000), {}),
    "stereo-flac": (Kind(".flac", "flac", 16000, "stereo"), {}),
    "wavpack": (Kind(".wv", "wavpack", 16000, "mono", "s16p"), {}),
    "ts": (Kind(".ts", "mp2", 22050), {}),
    "opus-ts": (Kind(".ts", "libopus", 48000), {}),
    "webm": (Kind(".webm", "libopus", 16000), {"live": "1"}),
    "flv": (Kind(".flv", "aac", 22050), {"flvflags": "no_duration_filesize"}),
    "m4a": (Kind(".m4a", "aac", 16000), {}),
}
BARE = ["mp3", "mp2", "aac", "latm", "ac3", "eac3"]
OGG = ["opus", "vorbis", "oga"]


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    """From a name: the file's bytes, its samples, and its path."""
    folder = tmp_path_factory.mktemp("streams")

    @functools.cache
    def make(name):
        path = folder / name
        if name == "amr":
            frames = np.random.default_rng(0).integers(256, size=(100, 32), dtype=np.uint8)
            frames[:, 0] = 0x3C
            path.write_bytes(b"#!AMR\n" + frames.tobytes())
        elif name == "uncounted-flac":
            path.write_bytes(with_flac_count(make("flac")[0], 0))
        else:
            kind, muxer = STREAMS[name]
            path = path.with_suffix(kind.suffix)
            samples = marked_channels(kind.rate, 1 + (kind.layout == "stereo"), 2.0)
            write_sound(path, samples, kind, muxer=muxer, encoder={"aac_pns": "0"} if kind.codec == "aac" else {})
        assert "_flaw" not in probe_audio(path)
        return path.read_bytes(), read_audio(path).samples, path

    return make


@pytest.fixture
def saved(tmp_path):
    def save(data):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.bin"
        path.write_bytes(data)
        return path

    return save


def packets_of(path):
    """Each packet's offset and size."""
    with open_audio(path) as reader:
        return reader._index.table[[OFFSET, SIZE]].T.tolist()


def with_flac_count(data, count):
    return data[:22] + count.to_bytes(4, "big") + data[26:]


def with_xing_count(data, change):
    at = data.index(b"Info") + 8
    return data[:at] + (int.from_bytes(data[at : at + 4], "big") + change).to_bytes(4, "big") + data[at + 4 :]


def ogg_pages(data):
    return re.split(b"(?=OggS\0)", data)[1:]


def renumbered(pages):
    numbered = [page[:18] + struct.pack("<I4x", number) + page[26:] for number, page in enumerate(pages)]
    return [page[:22] + _crc(page) + page[26:] for page in numbered]


def flipped(data, at, count=4):
    return data[:at] + bytes(byte ^ 0x55 for byte in data[at : at + count]) + data[at + count :]


def assert_read(path, expected, flaw):
    np.testing.assert_array_equal(read_audio(path).samples, expected)
    assert flaw in probe_audio(path)["_flaw"]


@pytest.mark.parametrize("name", [*BARE, *OGG, "amr", "uncounted-flac", "ts", "opus-ts", "webm", "flv"])
def test_a_stream_with_no_stated_length_is_read_up_to_its_last_whole_frame(stream, saved, name):
    data, whole, _ = stream(name)
    path = saved(data[: len(data) * 8 // 10 + 1])
    samples = read_audio(path).samples
    assert 0.6 < samples.shape[1] / whole.shape[1] < 0.85
    np.testing.assert_array_equal(samples, whole[:, : samples.shape[1]])
    assert "ends within a packet" in probe_audio(path)["_flaw"]


@pytest.mark.parametrize("name", ["mp3", "aac", "ac3", "opus", "uncounted-flac"])
def test_a_tag_after_an_unfinished_frame_is_not_taken_for_its_rest(stream, saved, name):
    data = stream(name)[0][:-20]
    np.testing.assert_array_equal(read_audio(saved(data + ID3V1)).samples, read_audio(saved(data)).samples)


@pytest.mark.parametrize("name", BARE)
def test_a_stream_that_begins_within_a_frame_is_read_from_the_next(stream, saved, name):
    data, whole, _ = stream(name)
    path = saved(data[len(data) // 4 + 1 :])
    samples = read_audio(path).samples
    assert 0.6 < samples.shape[1] / whole.shape[1] < 0.76
    np.testing.assert_allclose(samples[:, -16000:], whole[:, -16000:], atol=0.01)
    assert "begins within a frame" in probe_audio(path)["_flaw"]


@pytest.mark.parametrize("name", [*BARE, *OGG, "xing", "amr", "uncounted-flac", "wavpack"])
def test_padding_is_a_flaw_and_tags_are_not(stream, saved, name):
    data, whole, _ = stream(name)
    for tail in (bytes(2000), JUNK):
        assert_read(saved(data + tail), whole, "spare bytes")
    path = saved(ID3V2 * 2 + data + APE + LYRICS + ID3V1)
    np.testing.assert_array_equal(read_audio(path).samples, whole)
    assert "_flaw" not in probe_audio(path)


@pytest.mark.parametrize(
    ("name", "header"), [("mp3", ID3V2), ("aac", ID3V2), ("ac3", ID3V2), ("amr", b"#!AMR\n")], ids=len
)
def test_a_header_between_frames_is_skipped(stream, saved, name, header):
    data, whole, path = stream(name)
    at = packets_of(path)[20][0]
    assert_read(saved(data[:at] + header + data[at:]), whole, "repeated")


@pytest.mark.parametrize("frame", [0, 30])
def test_a_repeated_xing_frame_adds_no_silence(stream, saved, frame):
    data, whole, path = stream("xing")
    offsets = [offset for offset, _ in packets_of(path)]
    assert_read(saved(data[: offsets[frame]] + data[: offsets[0]] + data[offsets[frame] :]), whole, "repeated")


@pytest.mark.parametrize("change", [1, -1, -40])
def test_a_xing_frame_may_miscount(stream, saved, change):
    data, whole, _ = stream("xing")
    assert_read(saved(with_xing_count(data, change)), whole, "its header counts")


def test_an_mp3_with_fewer_frames_than_it_promises_stays_bad(stream, saved):
    data = stream("xing")[0]
    for cut in (with_xing_count(data, 2), data[:-20], data + data[:-2000]):
        with pytest.raises(MediaError, match="cut off: its header promises"):
            probe_audio(saved(cut))


@pytest.mark.parametrize("name", OGG)
@pytest.mark.parametrize("page", [2, 5])
@pytest.mark.parametrize("numbering", [list, renumbered])
def test_repeated_ogg_headers_are_skipped(stream, saved, name, page, numbering):
    data, whole, _ = stream(name)
    pages = ogg_pages(data)
    assert_read(saved(b"".join(numbering(pages[:page] + pages[:2] + pages[page:]))), whole, "repeated")


@pytest.mark.parametrize("name", OGG)
def test_an_ogg_capture_may_begin_midway_but_not_lose_a_page_later(stream, saved, name):
    data, whole, _ = stream(name)
    pages = ogg_pages(data)
    path = saved(b"".join(pages[:2] + pages[4:]))
    np.testing.assert_allclose(read_audio(path).samples[:, -8000:], whole[:, -8000:], atol=0.005)
    assert "begins in the middle" in probe_audio(path)["_flaw"]
    with pytest.raises(MediaError, match="damaged"):
        probe_audio(saved(b"".join(pages[:4] + pages[5:])))


@pytest.mark.parametrize("name", ["flac", "stereo-flac", "uncounted-flac"])
@pytest.mark.parametrize("frame", [0, 5])
def test_a_repeated_flac_header_is_skipped(stream, saved, name, frame):
    data, whole, path = stream(name)
    with open_blob(str(path)) as blob:
        header = data[: frames_offset(blob, 0)]
    at = packets_of(saved(with_flac_count(data, 0)))[frame][0]
    with open_audio(saved(data[:at] + header + data[at:])) as reader:
        reader.check_end()
        np.testing.assert_array_equal(reader.read(0, reader.num_samples), whole)
        assert "repeated" in reader.flaw


@pytest.mark.parametrize("name", ["flac", "stereo-flac"])
def test_a_flac_file_may_state_too_few_samples_but_not_too_many(kernels, stream, saved, name):
    data, whole, _ = stream(name)
    for count in (11520, whole.shape[1] - 1):
        assert_read(saved(with_flac_count(data, count)), whole, f"states {count} samples")
    with pytest.raises(MediaError, match="cut off"):
        probe_audio(saved(with_flac_count(data, whole.shape[1] + 5000)))


def assert_only_the_middle_is_lost(path, whole, bound=0.0):
    count = whole.shape[1] // 8
    with open_audio(path) as reader:
        reader.check_end()
        assert reader.num_samples == whole.shape[1]
        for start in (0, whole.shape[1] - count):
            np.testing.assert_allclose(reader.read(start, start + count), whole[:, start:][:, :count], atol=bound)
        with pytest.raises(MediaError, match="damaged"):
            reader.read(0, reader.num_samples)


@pytest.mark.parametrize("name", ["ac3", "eac3", "uncounted-flac", *OGG])
def test_a_frame_that_fails_its_checksum_costs_only_the_reads_that_need_it(stream, saved, name):
    data, whole, path = stream(name)
    offset, size = packets_of(path)[len(packets_of(path)) * 4 // 10]
    damaged = saved(flipped(data, offset + (0 if name in ("opus", "vorbis") else size // 2)))
    assert_only_the_middle_is_lost(damaged, whole, bound=0.005 if name in ("ac3", "eac3", "opus") else 0)


@pytest.mark.parametrize("name", ["mp3", "xing", "mp2", "ac3"])
def test_a_frame_with_a_damaged_header_keeps_its_place(stream, saved, name):
    data, whole, path = stream(name)
    damaged = saved(flipped(data, packets_of(path)[len(packets_of(path)) // 2][0]))
    assert_only_the_middle_is_lost(damaged, whole, bound=0.01 if name == "ac3" else 0)
    assert "damaged" in probe_audio(damaged)["_flaw"]


@pytest.mark.parametrize("name", OGG)
def test_a_damaged_last_page_is_not_taken_for_the_end(stream, saved, name):
    data, whole, _ = stream(name)
    damaged = saved(flipped(data, len(data) - 20))
    np.testing.assert_array_equal(read_audio(damaged, 0, 1).samples[:, :16000], whole[:, :16000])
    with pytest.raises(MediaError, match="damaged"):
        read_audio(damaged)


def test_a_damaged_last_packet_of_a_whole_file_is_a_flaw(stream, saved):
    data, whole, path = stream("m4a")
    offset, size = packets_of(path)[-1]
    damaged = saved(data[:offset] + b"\x7f" * size + data[offset + size :])
    assert "very end" in probe_audio(damaged)["_flaw"]
    np.testing.assert_array_equal(read_audio(damaged, 0, 1).samples, whole[:, :16000])
    with pytest.raises(MediaError, match="damaged"):
        read_audio(damaged)


@pytest.mark.parametrize("name", ["mp3", "mp2"])
def test_zeros_in_place_of_a_last_frames_end_are_not_decoded(stream, saved, name):
    data, whole, path = stream(name)
    offset, size = packets_of(path)[20]
    samples = read_audio(saved(data[: offset + size // 3].ljust(len(data), b"\0"))).samples
    np.testing.assert_array_equal(samples, whole[:, : 20 * whole.shape[1] // len(packets_of(path))])


def test_zeros_may_follow_a_transport_stream_whose_frames_end_in_zeros(tmp_path, saved):
    path = tmp_path / "a.ts"
    write_sound(path, marked_channels(16000, 1, 1.0), Kind(".ts", "mp2", 16000), encoder={"b": "160k"})
    assert path.read_bytes().endswith(bytes(8))
    padded = saved(path.read_bytes() + bytes(3000))
    np.testing.assert_array_equal(read_audio(padded).samples, read_audio(path).samples)
    assert "3,000 spare bytes" in probe_audio(padded)["_flaw"]
