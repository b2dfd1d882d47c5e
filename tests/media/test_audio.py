import functools
import gc
import os
import shutil
import sys
import tarfile
import zipfile

import numpy as np
import psutil
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from avfeed._base.errors import MediaError, StorageError
from avfeed._media.audio import files as audio
from avfeed._media.audio import packet_reader
from avfeed._media.audio.files import open_audio, probe_audio, read_audio
from avfeed._media.audio.index import OFFSET
from avfeed._media.pyav_faults import PYAV_MAJOR
from avfeed._storage import Blob
from tests.support import AWKWARD
from tests.support.arrays import assert_close
from tests.support.sound_files import MARK, Kind, marked_channels, write_kind, write_sound
from tests.support.sound_marks import assert_marked

LOSSLESS = [
    Kind(".wav", "PCM_24", 22050, "stereo"),
    Kind(".flac", "PCM_16", 16000),
    Kind(".flac", "PCM_24", 16000, "stereo"),
    *(Kind(suffix, "PCM_16", 8000, "stereo") for suffix in (".aiff", ".caf", ".w64", ".au", ".nist")),
    Kind(".caf", "ALAC_16", 8000),
    Kind(".m4a", "alac", 16000, "stereo", "s16p"),
    Kind(".mp4", "flac", 16000),
    Kind(".mp4", "pcm_s16le", 16000),
    Kind(".mov", "pcm_s24be", 8000, "stereo"),
    Kind(".mka", "flac", 22050, "stereo", "s32"),
    Kind(".mka", "pcm_f32le", 22050),
    Kind(".avi", "pcm_s16le", 8000),
    Kind(".oga", "flac", 16000),
    Kind(".wv", "wavpack", 16000, "mono", "s16p"),
]
# The most by which a window may differ from the full decode, as docs/media-audio.md states it.
BOUNDS = {"aac": 0.05, "ac3": 1e-3, "eac3": 1e-3, "opus": 5e-3}
# Each with the encoder's delay, in samples, that its container does not record.
LOSSY = {
    Kind(".wav", "ULAW", 8000): 0,
    Kind(".wav", "IMA_ADPCM", 8000): 0,
    Kind(".ogg", "VORBIS", 16000, "stereo"): 0,
    Kind(".webm", "vorbis", 22050, "stereo"): 0,
    Kind(".mp3", "MPEG_LAYER_III", 16000): 0,
    Kind(".mp3", "libmp3lame", 8000): 0 if PYAV_MAJOR < 19 else 529,  # PyAV 19 records too little
    Kind(".mp4", "libmp3lame", 22050): 0,
    Kind(".wav", "libmp3lame", 16000): 1105,
    Kind(".mp2", "mp2", 22050): 481,
    Kind(".aac", "aac", 16000): 1024,
    Kind(".ts", "aac", 16000): 1024,
    Kind(".flv", "aac", 22050): 1024,
    Kind(".mka", "aac", 22050): 0,
    Kind(".m4a", "aac", 8000, "7.1"): 0,
    Kind(".opus", "libopus", 16000): 0,
    Kind(".webm", "libopus", 16000, "stereo"): 0,
    Kind(".mp4", "ac3", 32000): 0,
    Kind(".eac3", "eac3", 32000): 256,
    Kind(".wma", "wmav2", 22050): -1024,  # FFmpeg drops two frames, and its encoder adds one
}
# No checksum covers their samples, and their length survives: zeros in them are sound like any other.
UNCHECKED = (".wav", ".aiff", ".caf", ".w64", ".au", ".nist", ".mov", ".avi", "pcm_s16le")
STATE_NO_LENGTH = (".oga", ".ogg", ".opus", ".mp2", ".aac", ".eac3", ".ts")
ONE_OF_EACH_READER = ["s24.wav", "id3.flac", "stereo.flac", "vbr.mp3", "aac_low.m4a", "voice.opus"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return functools.cache(functools.partial(write_kind, tmp_path_factory.mktemp("sound")))


@pytest.mark.parametrize("kind", LOSSLESS, ids=str)
def test_lossless_sound_comes_back_exactly(made, kind):
    path, samples = made(kind)
    np.testing.assert_array_equal(read_audio(path).samples, samples, strict=True)
    probed = probe_audio(path)
    assert (probed["sample_rate"], probed["channels"], probed["num_samples"]) == (kind.rate, *samples.shape)
    bits = 24 if "24" in kind.codec else 32 if kind.sample_format == "s32" else 16
    assert probed["bits"] == (None if "f32" in kind.codec else bits)


@pytest.mark.parametrize("kind", LOSSY, ids=str)
def test_lossy_sound_is_in_its_place_in_every_channel(made, kind):
    path, samples = made(kind)
    start = 1.0 + LOSSY[kind] / kind.rate
    excerpts = read_audio(path, start, start + 0.2, 16000).samples
    assert len(excerpts) == len(samples)
    for channel, excerpt in enumerate(excerpts):
        if (kind.layout, channel) != ("7.1", 3):  # the subwoofer
            assert_marked(excerpt, 16000, MARK + channel + 1.0, tolerance=0.0005)
    kept = samples.shape[1] + min(LOSSY[kind], 0)
    assert 0 <= probe_audio(path)["file_duration"] - kept / kind.rate < 0.15


def check_windows(path):
    with open_audio(path) as reader:

        @functools.cache
        def whole(rate):
            return read_audio(path, sample_rate=rate).samples

        @settings(max_examples=12)
        @given(st.sampled_from([None, None, 12000]), st.integers(0, 1000), st.integers(0, 6000))
        def check(rate, permille, count):
            length = whole(rate).shape[1]
            start = length * permille // 1000
            window = reader.read(start, min(start + count, length), sample_rate=rate)
            bound = BOUNDS.get(reader.codec, 0) + (1e-5 if rate else 0)
            assert_close(window, whole(rate)[:, start : start + count], bound)

        check()


@pytest.mark.parametrize("kind", [*LOSSLESS, *LOSSY], ids=str)
def test_a_window_equals_the_slice_of_a_full_decode(made, kind):
    check_windows(made(kind)[0])


@pytest.mark.parametrize("name", ["cbr_low.mp3", "vbr_no_xing.mp3", "vorbis.ogg", "voice.opus", "aac_low.m4a"])
def test_a_window_of_an_awkward_file_equals_the_slice_of_a_full_decode(name):
    check_windows(AWKWARD / name)


def test_where_aac_substitutes_noise_a_window_has_other_noise_of_the_same_spectrum(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (1, 88200)).astype(np.float32)
    write_sound(tmp_path / "a.m4a", noise, Kind(".m4a", "aac", 44100), encoder={"b": "32k"})
    window, whole = (
        read_audio(tmp_path / "a.m4a", 1, 2).samples[0],
        read_audio(tmp_path / "a.m4a").samples[0, 44100:88200],
    )
    assert np.abs(window - whole).max() > BOUNDS["aac"]
    bands = [(np.abs(np.fft.rfft(x)[:8000]) ** 2).reshape(8, -1).sum(axis=1) for x in (window, whole)]
    np.testing.assert_allclose(*bands, rtol=0.1)


@pytest.mark.parametrize("name", ["cbr.mp3", "vbr.mp3", "vorbis.ogg", "no_count.flac"])
def test_a_full_decode_agrees_with_an_independent_decoder(name):
    samples = read_audio(AWKWARD / name).samples
    with soundfile.SoundFile(AWKWARD / name) as file:
        expected = file.read(min(file.frames, 40000), "float32", always_2d=True).T
    np.testing.assert_allclose(samples[:, :40000], expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize("kind", [k for k in (*LOSSLESS, *LOSSY) if k.suffix not in STATE_NO_LENGTH], ids=str)
def test_a_file_that_is_cut_off_fails_the_probe(made, kind, tmp_path):
    data = made(kind)[0].read_bytes()
    (path := tmp_path / f"cut{kind.suffix}").write_bytes(data[: len(data) * 7 // 10 + 101])
    with pytest.raises(MediaError, match=path.name):
        probe_audio(path)


@pytest.mark.parametrize("kind", [k for k in (*LOSSLESS, *LOSSY) if not {*k[:2]} & {*UNCHECKED}], ids=str)
def test_a_hole_of_zeros_is_an_error(made, kind, tmp_path):
    data = bytearray(made(kind)[0].read_bytes())
    data[len(data) * 6 // 10 : len(data) * 8 // 10] = bytes(len(data) * 8 // 10 - len(data) * 6 // 10)
    (path := tmp_path / f"holed{kind.suffix}").write_bytes(data)
    with pytest.raises(MediaError, match=path.name):
        read_audio(path)


def test_mp3_files_joined_with_their_tags_read_on_but_not_at_another_rate(tmp_path):
    first = (AWKWARD / "vbr.mp3").read_bytes() + b"TAG" + bytes(125)
    (tmp_path / "joined.mp3").write_bytes(first + (AWKWARD / "cover.mp3").read_bytes() + b"some trailing text")
    assert probe_audio(tmp_path / "joined.mp3")["file_duration"] == pytest.approx(11.0, abs=0.15)
    assert_marked(read_audio(tmp_path / "joined.mp3", 8.0, 8.2).samples[0], 44100, 4.692 + 2.45, tolerance=0.06)
    (tmp_path / "mixed.mp3").write_bytes(first + (AWKWARD / "cbr_low.mp3").read_bytes())
    with pytest.raises(MediaError, match="sample rate changes"):
        read_audio(tmp_path / "mixed.mp3")


def test_junk_between_mp3_frames_is_harmless_if_the_header_shows_that_none_is_lost(tmp_path):
    data = (AWKWARD / "cbr_low.mp3").read_bytes()
    with open_audio(AWKWARD / "cbr_low.mp3") as reader:
        at = reader._index.table[OFFSET, 50]
    (tmp_path / "a.mp3").write_bytes(data[:at] + b"junk" * 100 + data[at:])
    np.testing.assert_array_equal(read_audio(tmp_path / "a.mp3").samples, read_audio(AWKWARD / "cbr_low.mp3").samples)


@pytest.mark.parametrize("stray", [0, 7])
def test_an_mp3_that_begins_mid_stream_reads(stray, tmp_path):
    with open_audio(AWKWARD / "cbr_low.mp3") as reader:
        at = reader._index.table[OFFSET, 50]
    (tmp_path / "a.mp3").write_bytes((AWKWARD / "cbr_low.mp3").read_bytes()[at - stray :])
    assert_marked(read_audio(tmp_path / "a.mp3").samples[0, 22050:25000], 22050, 3.499 + (50 * 576 - 1105) / 22050)


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
@pytest.mark.parametrize("count", [100, 700, 4180, 9000, 60000])
def test_an_ogg_file_of_one_page_or_more_has_its_stated_length(tmp_path, subtype, count):
    soundfile.write(path := tmp_path / "a.ogg", np.random.default_rng(0).uniform(-0.3, 0.3, count), 48000, subtype)
    np.testing.assert_allclose(read_audio(path).samples[0], soundfile.read(path)[0], rtol=0, atol=2e-3)


def test_joined_ogg_files_are_refused_and_not_cut_short(tmp_path):
    (tmp_path / "a.opus").write_bytes((AWKWARD / "voice.opus").read_bytes() * 2)
    with pytest.raises(MediaError, match="several Ogg files"):
        read_audio(tmp_path / "a.opus")


def test_a_change_of_channels_midway_keeps_the_first_layout(made, tmp_path):
    parts = [made(Kind(".aac", "aac", 16000, layout))[0].read_bytes() for layout in ("mono", "stereo")]
    (tmp_path / "a.aac").write_bytes(b"".join(parts))
    samples = read_audio(tmp_path / "a.aac").samples
    assert samples.shape == (1, 2 * 33792)
    assert samples[0, 40000:60000].std() == pytest.approx(0.15, rel=0.1)


def test_a_read_of_more_packets_than_one_batch_is_seamless(tmp_path):
    samples = marked_channels(16000, 1, 2.0)
    write_sound(tmp_path / "a.mka", samples, Kind(".mka", "flac", 16000), encoder={"frame_size": "32"})
    np.testing.assert_array_equal(read_audio(tmp_path / "a.mka", 0.001).samples, samples[:, 16:])


def test_seconds_behave_as_a_slice():
    whole = read_audio(AWKWARD / "u8.wav")
    assert repr(whole) == "DecodedAudio(samples=float32[1, 24039], sample_rate=8000)"
    np.testing.assert_array_equal(read_audio(AWKWARD / "u8.wav", 2.5, np.inf).samples, whole.samples[:, 20000:])
    assert {read_audio(AWKWARD / "s24.wav", t, t + 1).samples.shape[1] for t in np.linspace(0, 1, 23)} == {22050}
    with pytest.raises(MediaError, match=r"u8\.wav: it is 3\.005 s long"):
        read_audio(AWKWARD / "u8.wav", 4.0)
    with open_audio(AWKWARD / "u8.wav") as reader, pytest.raises(MediaError, match="it has only 24039"):
        reader.read(24000, 24040)


@pytest.mark.parametrize("arguments", [(-1,), (2, 1), (np.nan,), (0, np.nan), (0, 1, 0), (0, 1, 8000.5)])
def test_impossible_arguments_are_a_usage_error(arguments):
    with pytest.raises(ValueError, match="got"):
        read_audio(AWKWARD / "u8.wav", *arguments)


def test_mono_is_the_mean_of_the_channels():
    with open_audio(AWKWARD / "stereo.flac") as reader:
        np.testing.assert_array_equal(reader.read(5, 900, mono=True)[0], reader.read(5, 900).mean(axis=0))


def test_a_video_without_sound_says_so():
    with pytest.raises(MediaError, match=r"no_audio\.mp4: it has no audio stream"):
        read_audio(AWKWARD / "no_audio.mp4")


def test_a_huge_decoded_length_is_refused_before_memory_is_taken(tmp_path):
    data = bytearray((AWKWARD / "stereo.flac").read_bytes())
    data[21] |= 7  # the top bits of the sample count
    (tmp_path / "long.flac").write_bytes(data)
    soundfile.write(tmp_path / "slow.wav", np.zeros(10**6, np.int16), 1)
    for name, rate in (("long.flac", None), ("slow.wav", 48000)):
        with pytest.raises(MediaError, match="over the limit"):
            read_audio(tmp_path / name, sample_rate=rate)


def test_a_changed_file_is_indexed_anew(tmp_path):
    for name, channels in (("aac.m4a", 2), ("aac_low.m4a", 1)):
        shutil.copy(AWKWARD / name, tmp_path / "a.m4a")
        samples = read_audio(tmp_path / "a.m4a", 1, 2).samples
        assert len(samples) == channels
        np.testing.assert_array_equal(samples, read_audio(AWKWARD / name, 1, 2).samples)


def test_a_damaged_cache_costs_only_time(empty_cache, tmp_path):
    path = shutil.copy(AWKWARD / "offset.ts", tmp_path)
    expected = read_audio(path, 1, 2).samples
    (entry,) = empty_cache.rglob("*.segment")
    entry.write_bytes(entry.read_bytes()[:300] + bytes(entry.stat().st_size - 300))
    packet_reader._indexes.clear()
    np.testing.assert_array_equal(read_audio(path, 1, 2).samples, expected)


@pytest.mark.parametrize("name", ONE_OF_EACH_READER)
def test_archive_members_and_byte_ranges_read_as_files_do(name, tmp_path):
    data = (AWKWARD / name).read_bytes()
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(AWKWARD / name, name)
    (tmp_path / "a.bin").write_bytes(b"before" + data + b"after")
    for address in (f"a.zip/{name}", f"a.tar/{name}", f"a.bin:6:{len(data)}"):
        np.testing.assert_array_equal(read_audio(tmp_path / address, 1).samples, read_audio(AWKWARD / name, 1).samples)


class Distant(Blob):
    """A file behind a link that counts bytes and can go down."""

    remote = True
    stamp = "unchanging"

    def __init__(self, path):
        self.address, self._data, self.size = str(path), path.read_bytes(), path.stat().st_size
        self.fetched, self.budget = 0, sys.maxsize

    def _read(self, offset, length):
        self.fetched += length
        if self.fetched > self.budget:
            raise StorageError("the link is down")
        return self._data[offset : offset + length]


@pytest.mark.parametrize(
    "kind", [*LOSSLESS[:3], Kind(".mp4", "flac", 16000), Kind(".mp3", "libmp3lame", 8000)], ids=str
)
def test_a_window_fetches_a_small_part_of_a_distant_file(kind, tmp_path):
    samples = np.tile(marked_channels(kind.rate, 1 + (kind.layout == "stereo"), 2.0), 40)
    path = tmp_path / str(kind)
    soundfile.write(path, samples.T, kind.rate, kind.codec) if kind.codec.isupper() else write_sound(
        path, samples, kind
    )
    blob = Distant(path)
    audio._choose_reader(blob)
    assert kind.suffix == ".mp3" or blob.fetched < blob.size / 5
    blob.fetched = 0
    with audio._choose_reader(blob) as reader:
        window = reader.read(70 * kind.rate, 71 * kind.rate)
    assert blob.fetched < blob.size / 5
    np.testing.assert_array_equal(window, read_audio(path, 70, 71).samples)


@pytest.mark.parametrize("name", ONE_OF_EACH_READER)
@pytest.mark.parametrize("budget", [4100, 20000])
def test_an_outage_is_not_taken_for_a_bad_file(name, budget):
    blob = Distant(AWKWARD / name)
    blob.budget = budget
    with pytest.raises(StorageError), audio._choose_reader(blob) as reader:
        reader.read(0, reader.num_samples)


@pytest.mark.slow
def test_memory_and_open_files_stay_flat_over_ten_thousand_opens():
    def work(rounds):
        for _ in range(rounds):
            for name in ONE_OF_EACH_READER:
                read_audio(AWKWARD / name, 0.01, 0.02)
            for name in ("bad_cut_short.flac", "bad_empty.wav"):
                with pytest.raises(MediaError):
                    probe_audio(AWKWARD / name)
        gc.collect()
        return psutil.Process(os.getpid()).memory_info().rss, psutil.Process(os.getpid()).num_fds()

    memory, files = work(50)
    later_memory, later_files = work(1250)
    assert later_files <= files
    assert later_memory - memory < 4 << 20
