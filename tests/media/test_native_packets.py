"""MP3, Opus and AAC in C, against the loops in Python."""

import os
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from avfeed._base.errors import MediaError, StorageError
from avfeed._catalog.listing import played_length
from avfeed._catalog.row_audio import RowAudio
from avfeed._media.audio import index_cache, native_codecs, packet_reader
from avfeed._media.audio.files import open_audio, probe_audio, read_audio
from avfeed._media.audio.index import SIZE
from avfeed._media.audio.native_codecs import load_codecs
from avfeed._media.audio.native_packets import OPUS_RATES
from avfeed._ops.resample import resampled_length
from avfeed._storage import Blob
from tests.media.test_audio_decoders import write_faac
from tests.support import AWKWARD
from tests.support import lossy_files as lossy
from tests.support.cache import count_records
from tests.support.lossy_files import ID3V1, decode_file, native_index, outcome, windows_of, without_c
from tests.support.needs import needs_c
from tests.support.sound_files import Kind, write_kind

pytestmark = needs_c

MEAN, ALL = -1, -2
OPUS = Kind(".opus", "libopus", 48000, "stereo")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return lossy.write_ordinary_files(tmp_path_factory.mktemp("lossy"))


@pytest.fixture
def all_are_long(monkeypatch, empty_cache):
    monkeypatch.setattr(index_cache, "_SMALL", 0)
    monkeypatch.setattr(index_cache, "_SHORT_SECONDS", 0)
    packet_reader._indexes.clear()
    return empty_cache


@pytest.fixture
def unloaded(monkeypatch):
    native_codecs._verdicts.clear()
    packet_reader._indexes.clear()
    yield
    monkeypatch.undo()
    native_codecs._verdicts.clear()
    load_codecs()


def assert_same_outcome(path):
    found = outcome(path)
    with without_c():
        assert outcome(path) == found, path.name


def test_every_codec_loads_with_the_installed_pyav():
    assert load_codecs() is None


def test_c_indexes_ordinary_files_as_python_does(files):
    for name, path in files.items():
        index = native_index(path)
        with without_c(), open_audio(path) as reader:
            expected = reader._index
            packets = reader._fetch(0, expected.table.shape[1])
            assert reader.flaw is None
        assert index is not None, name
        assert (index.format, index.num_samples) == (expected.format, expected.num_samples), name
        assert (index.preroll, index.start) == (expected.preroll, pytest.approx(expected.start)), name
        np.testing.assert_array_equal(index.table[SIZE:], expected.table[SIZE:], name)
        with open_audio(path) as reader:
            assert reader._fetch(0, len(packets)) == packets, name


@pytest.mark.parametrize("kernels", ["avx2", "baseline"], indirect=True)
def test_readers_and_batch_kernels_get_pythons_bits(files, kernels, monkeypatch):
    for name, path in files.items():
        with without_c(), open_audio(path) as reader:
            rate, channels = reader.sample_rate, {MEAN: "mean", ALL: "all", reader.channels - 1: reader.channels - 1}
            cases = [(window, channel) for window in windows_of(reader.num_samples) for channel in channels]
            expected = [reader.read_channels(*window, rate, channels[channel]) for window, channel in cases]
        with monkeypatch.context() as patch, open_audio(path) as reader:
            patch.setattr(packet_reader, "open_decoder", None)
            for (window, channel), samples in zip(cases, expected, strict=True):
                assert reader.read_channels(*window, rate, channels[channel]).tobytes() == samples.tobytes(), name
                assert decode_file(path, rate, window[0], samples.shape, channel).tobytes() == samples.tobytes(), name


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
@pytest.mark.parametrize("rate", [None, 16000])
def test_a_mean_keeps_its_bits_in_each_type_and_at_each_rate(files, dtype, rate):
    def read():
        with open_audio(files["celt.opus"]) as reader:
            return reader.read(100, 9000, sample_rate=rate, dtype=dtype, mono=True).tobytes()

    found = read()
    with without_c():
        assert read() == found


def test_a_kernel_is_refused_what_the_file_lacks(files):
    path = files["mpeg1.mp3"]
    length = native_index(path).num_samples
    assert decode_file(path, 48000, length - 1, 1, 0) is not None
    assert decode_file(path, 48000, length - 1, 2, 0) is None
    assert decode_file(path, 48000, 2**64 - 1, 2, 0) is None
    assert decode_file(path, 48000, 0, 1, 1) is None
    assert decode_file(path, 16000, 0, 1, 0) is None
    assert decode_file(files["silk.opus"], 32000, 0, 1, 0) is None


def test_awkward_files_read_the_same_without_c():
    names = ["*.mp3", "*.m4a", "*.opus", "really_mp3.wav", "aac_priming.mp4", "audio_*", "surround.mp4", "offset.ts"]
    for name in names:
        paths = sorted(AWKWARD.glob(name))
        assert paths, name
        for path in paths:
            assert_same_outcome(path)


@pytest.mark.parametrize(
    ("kind", "jump"),
    [
        (Kind(".webm", "libopus", 48000, "stereo"), 0.25),
        (Kind(".mkv", "libmp3lame", 16000), -0.06),
        (Kind(".mp4", "aac", 16000, "5.1"), 0.0),
        (Kind(".ts", "aac", 16000, "stereo"), 0.0),
    ],
    ids=str,
)
def test_soundtracks_with_gaps_and_overlaps_need_no_python_for_their_packets(kind, jump, tmp_path, monkeypatch):
    path, _ = write_kind(tmp_path, kind, picture_seconds=2, shift=lambda seconds: jump * (seconds > 1))
    with without_c():
        expected = outcome(path)
    monkeypatch.setattr(packet_reader, "open_decoder", None)
    assert outcome(path) == expected
    assert isinstance(expected[0], dict)


def _flip(data, at):
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


def _without_page(data, number):
    page = list(lossy.ogg_pages(data))[number]
    return data[: page.start] + data[page.stop :]


def _with_bad_first_packet(data):
    head, tags, first, *rest = lossy.ogg_packets(data)
    return lossy.write_ogg([head, tags, bytes([first[0] | 1, 0]), *rest])  # Two equal frames cannot share one byte.


ODD = {
    "mp3 cut within a frame": ("bare.mp3", lambda data: data[:-9]),
    "mp3 with fewer frames than stated": ("mpeg1.mp3", lambda data: data[: -5 * 192]),
    "mp3 twice": ("mpeg1.mp3", lambda data: data + data),
    "mp3 and junk": ("bare.mp3", lambda data: data + bytes(50)),
    "mp3 with two tags at its end": ("bare.mp3", lambda data: data + ID3V1 + ID3V1),
    "opus cut within a page": ("celt.opus", lambda data: data[:-9]),
    "opus without its last page": ("split_packets.opus", lambda data: _without_page(data, -1)),
    "opus with a page missing": ("split_packets.opus", lambda data: _without_page(data, 20)),
    "opus with a wrong CRC": ("split_packets.opus", lambda data: _flip(data, len(data) // 2)),
    "opus with a bad first packet": ("silk.opus", _with_bad_first_packet),
    "opus with long padding": ("silk.opus", lambda data: lossy.opus_with_head(data, padding=3000)),
    "opus with a wrong mapping": ("celt.opus", lambda data: lossy.with_right_crcs(_flip(data, 28 + 18))),
    "opus twice": ("silk.opus", lambda data: data + data),
    "m4a cut": ("header_first.mp4", lambda data: data[:-9]),
    "m4a and junk": ("plain.m4a", lambda data: data + bytes(5)),
    "m4a with a delay": ("plain.m4a", lambda data: lossy.with_edit(data, -1, 1)),
    "m4a with two primings": ("plain.m4a", lambda data: lossy.with_tags(data, lossy.gapless_tag(2112, 0, 0))),
    "adts cut within a frame": ("bare.aac", lambda data: data[:-3]),
}


@pytest.mark.parametrize("case", ODD)
def test_a_flawed_or_odd_file_is_left_to_python(case, files, tmp_path):
    name, change = ODD[case]
    (path := tmp_path / name).write_bytes(change(files[name].read_bytes()))
    assert native_index(path) is None
    assert decode_file(path, 48000, 0, 1, 0) is None
    assert_same_outcome(path)


def test_other_formats_are_left_to_python(tmp_path):
    names = "vorbis.ogg", "plain.mp4", "fragmented.mp4", "id3.flac", "u8.wav", "bad_empty.wav", "bad_web_page.mp3"
    surround, _ = write_kind(tmp_path, Kind(".opus", "libopus", 48000, "5.1"), 0.3)
    layer_2, _ = write_kind(tmp_path, Kind(".mp2", "mp2", 32000), 0.3)
    for path in (write_faac(tmp_path), surround, layer_2, *(AWKWARD / name for name in names)):
        assert native_index(path) is None, path.name
    assert_same_outcome(surround)


def test_a_packet_that_fails_is_reported_as_before(files, tmp_path):
    index = native_index(files["plain.m4a"])
    at, size = index.table[:2, 31].tolist()
    data = files["plain.m4a"].read_bytes()
    (path := tmp_path / "a.m4a").write_bytes(data[:at] + b"\x21" + b"\xff" * (size - 1) + data[at + size :])
    assert decode_file(path, 44100, 0, 1000, MEAN) is not None
    assert decode_file(path, 44100, 0, index.num_samples, MEAN) is None
    with pytest.raises(MediaError, match="cannot be decoded between"):
        read_audio(path)
    assert_same_outcome(path)


@pytest.mark.parametrize("rate", OPUS_RATES)
@pytest.mark.parametrize("name", ["silk.opus", "hybrid.opus", "mixed_frames.opus", "odd_pre_skip.opus"])
def test_opus_at_a_lower_rate_is_what_a_batch_kernel_gets(name, rate, files):
    with open_audio(files[name]) as reader:
        view = reader.at_rate(rate)
        assert (view.sample_rate, view.num_samples) == (rate, resampled_length(reader.num_samples, 48000, rate))
        for start, stop in windows_of(view.num_samples):
            for channel, channels in (MEAN, "mean"), (ALL, "all"), (0, 0):
                samples = view.read_channels(start, stop, rate, channels)
                assert decode_file(files[name], rate, start, samples.shape, channel).tobytes() == samples.tobytes()


@pytest.mark.parametrize("pre_skip", [312, 313, 314, 317])
@pytest.mark.parametrize("rate", [8000, 16000])
def test_opus_at_a_lower_rate_is_in_step_with_resampling(rate, pre_skip, tmp_path):
    path, _ = write_kind(tmp_path, OPUS, 1.0)
    path.write_bytes(lossy.opus_with_head(path.read_bytes(), pre_skip=pre_skip, padding=0))
    with open_audio(path) as reader:
        view = reader.at_rate(rate)
        found = view.read_channels(0, view.num_samples, rate, "mean")
        resampled = reader.read_channels(0, view.num_samples, rate, "mean")
        window = view.read_channels(rate * 3 // 4, rate, rate, "mean")
    errors = [np.std(np.roll(found, shift) - resampled) for shift in (-1, 0, 1)]
    assert errors[1] < 1.1 * min(errors) and errors[1] < 0.6 * max(errors)
    np.testing.assert_allclose(window, found[rate * 3 // 4 : rate], atol=0.005)


def test_a_reader_that_cannot_decode_at_a_rate_is_its_own_view(files, tmp_path):
    surround, _ = write_kind(tmp_path, Kind(".opus", "libopus", 48000, "5.1"), 0.3)
    cases = (files["mpeg1.mp3"], 16000), (AWKWARD / "u8.wav", 8000), (files["silk.opus"], 22050), (surround, 16000)
    for path, rate in cases:
        with open_audio(path) as reader:
            row = RowAudio(reader, 100, 0, 1.0)
            assert reader.at_rate(rate) is reader and row.at_rate(rate) is row
    with without_c(), open_audio(files["silk.opus"]) as reader:
        assert reader.at_rate(16000) is reader


def test_damage_is_caught_at_a_lower_rate_too(files, tmp_path):
    data = files["split_packets.opus"].read_bytes()
    (path := tmp_path / "a.opus").write_bytes(_flip(data, len(data) * 3 // 4))
    with open_audio(path) as reader, open_audio(files["split_packets.opus"]) as intact:
        view = reader.at_rate(16000)
        np.testing.assert_array_equal(view.read(0, 4000), intact.at_rate(16000).read(0, 4000))
        with pytest.raises(MediaError, match="cannot be decoded between"):
            view.read(0, view.num_samples)


def test_a_row_at_a_lower_rate_keeps_its_channel_and_length(files):
    with open_audio(files["celt.opus"]) as reader:
        view = reader.at_rate(16000)
        right, shortened = (RowAudio(reader, 30001, channel, 1.0).at_rate(16000) for channel in (1, None))
        assert (right.sample_rate, right.channels, right.num_samples) == (16000, 1, 10000)
        np.testing.assert_array_equal(right.read(0, 10000), view.read(0, 10000)[1:])
        np.testing.assert_array_equal(shortened.read(0, 10000, mono=True), view.read(0, 10000, mono=True))


@pytest.mark.parametrize("speed", [0.5, 0.9, 1.1])
@pytest.mark.parametrize("padding", [100, 101, 102])
def test_a_row_at_a_lower_rate_keeps_its_speed(speed, padding, files, tmp_path):
    (path := tmp_path / "a.opus").write_bytes(lossy.opus_with_head(files["celt.opus"].read_bytes(), padding=padding))
    with open_audio(path) as reader:
        row = RowAudio(reader, played_length(reader.num_samples, 48000, speed), None, speed)
        view = row.at_rate(16000)
        expected = row.read(0, resampled_length(row.num_samples, 48000, 16000), sample_rate=16000)
        found = view.read(0, view.num_samples)
    assert view.sample_rate == 16000 and found.shape == expected.shape
    assert np.std(found - expected) < 0.05 * np.std(expected)


def test_short_clips_leave_no_cache_file(files, empty_cache, tmp_path):
    webm, _ = write_kind(tmp_path, Kind(".webm", "libopus", 48000), 0.5)
    (cut := tmp_path / "cut.opus").write_bytes(files["celt.opus"].read_bytes()[:-9])
    for path in (*files.values(), webm, cut, AWKWARD / "vorbis.ogg", AWKWARD / "plain.mp4"):
        packet_reader._indexes.clear()
        probe_audio(path)
        with without_c():
            probe_audio(path)
    assert not any(empty_cache.iterdir())
    probe_audio(AWKWARD / "fragmented.mp4")
    assert count_records(empty_cache) == 1


def test_a_long_recording_keeps_its_index(files, empty_cache, tmp_path):
    head, tags, *packets = lossy.ogg_packets(files["celt.opus"].read_bytes())
    (path := tmp_path / "a.opus").write_bytes(lossy.write_ogg([head, tags, *packets * 32]))
    assert probe_audio(path)["file_duration"] > 40
    assert count_records(empty_cache) == 1


def test_a_cached_index_gives_the_same_bits(files, all_are_long):
    for name in "split_packets.opus", "tagged.mp3", "gapless.m4a":
        with open_audio(files[name]) as reader:
            view = reader.at_rate(16000)
            mean = view.read_channels(0, view.num_samples, view.sample_rate, "mean")
        assert decode_file(files[name], view.sample_rate, 0, mean.shape, MEAN).tobytes() == mean.tobytes()
        assert_same_outcome(files[name])
    assert count_records(all_are_long) == 3


class Remote(Blob):
    """Notes each read, and fails them all once it is down."""

    remote, stamp, is_down = True, "", False

    def __init__(self, path):
        self.address, self.data, self.reads = str(path), path.read_bytes(), []
        self.size = len(self.data)

    def _read(self, offset, length):
        if self.is_down:
            raise StorageError(self.address, "it is down")
        self.reads.append((offset, length))
        return self.data[offset : offset + length]


def test_c_asks_remote_storage_for_what_python_would(tmp_path):
    kind = Kind(".webm", "libopus", 48000)
    path, _ = write_kind(tmp_path, kind, 3.0, picture_seconds=3, encoder={"frame_duration": "2.5"})

    def read():
        reader = packet_reader.open_packets(blob := Remote(path))
        blob.reads.clear()
        return reader.read(30000, 130000).tobytes(), blob.reads

    found = read()
    with without_c():
        assert read() == found
    assert len(found[1]) == 3  # the pre-roll, and two batches of packets


def test_an_outage_is_not_taken_for_damage(files):
    reader = packet_reader.open_packets(blob := Remote(files["plain.m4a"]))
    blob.is_down = True
    with pytest.raises(StorageError):
        reader.read(0, 100)
    with pytest.raises(StorageError):
        index_cache.load_index(blob, "", blob.data[:100], None)


def test_threads_load_once_and_decode_side_by_side(files, unloaded, monkeypatch):
    judge, calls = native_codecs._judge, []
    monkeypatch.setattr(native_codecs, "_judge", lambda: calls.append(1) or judge())
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda path: read_audio(path).samples.tobytes(), files.values()))
    assert found == [read_audio(path).samples.tobytes() for path in files.values()]
    assert len(calls) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_decodes_in_c(files):
    expected = decode_file(files["plain.m4a"], 44100, 0, 9000, MEAN)
    if not (child := os.fork()):
        try:
            os._exit(int(not np.array_equal(decode_file(files["plain.m4a"], 44100, 0, 9000, MEAN), expected)))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_an_untested_version_of_ffmpeg_stays_with_python(files, unloaded, monkeypatch):
    monkeypatch.setattr(av, "library_versions", {**av.library_versions, "libavcodec": (99, 0, 0)})
    monkeypatch.setattr(packet_reader, "decode_natively", None)
    assert "libavcodec 99" in load_codecs()
    for name, rate in ("mpeg1.mp3", 48000), ("silk.opus", 48000), ("plain.m4a", 44100):
        assert decode_file(files[name], rate, 0, 1, MEAN) is None
        assert_same_outcome(files[name])


def test_a_codec_that_fails_its_self_test_stays_with_python_alone(files, unloaded, monkeypatch):
    decode = native_codecs.decode_natively

    def spoil_opus(blob, index, *window, mono):
        samples = decode(blob, index, *window, mono=mono)
        return np.nextafter(samples, 2, dtype=np.float32) if index.format.codec == "opus" else samples

    monkeypatch.setattr(native_codecs, "decode_natively", spoil_opus)
    assert load_codecs() == "the decoder of opus failed its self-test"
    assert decode_file(files["silk.opus"], 48000, 0, 1, MEAN) is None
    assert decode_file(files["mpeg1.mp3"], 48000, 0, 1, MEAN) is not None
    with open_audio(files["silk.opus"]) as reader:
        assert reader.at_rate(16000) is reader
    assert_same_outcome(files["silk.opus"])


def test_the_self_test_notices_another_rule_for_the_padding_of_an_mp4(unloaded, monkeypatch):
    monkeypatch.setattr(native_codecs, "_TESTED", {key: not drops for key, drops in native_codecs._TESTED.items()})
    assert load_codecs() == "the decoder of aac failed its self-test"
