import io
import struct

import numpy as np
import pytest
import soundfile

from avfeed._base.errors import MediaError
from avfeed._media.audio.chunked_formats import open_chunked
from avfeed._media.audio.files import open_audio, read_audio
from avfeed._media.audio.pcm import convert
from avfeed._media.audio.reader import native_file
from avfeed._media.audio.wav import WavReader
from avfeed._ops import native
from avfeed._storage import open_blob
from tests.support import AWKWARD
from tests.support.float_sinks import ALL, MEAN, assert_every_sink_equals, decode_floats, memory_file
from tests.support.needs import needs_c

SAMPLES = np.arange(-500, 500, dtype="<i2")

in_c = pytest.mark.parametrize("kernels", ["avx2", "baseline"], indirect=True)


def wav(data_size=2000, riff_size=2036, rate=8000, channels=1):
    description = struct.pack("<IHHIIHH", 16, 1, channels, rate, 0, 2 * channels, 16)
    head = b"RIFF" + struct.pack("<I", riff_size) + b"WAVEfmt " + description
    return head + b"data" + struct.pack("<I", data_size) + SAMPLES.tobytes()


def encode(samples, subtype):
    file = io.BytesIO()
    soundfile.write(file, samples.T, 8000, subtype, format="WAV")
    return file.getvalue()


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_samples_equal_libsndfiles(kernels, container, subtype, tmp_path):
    soundfile.write(
        tmp_path / "a", np.random.default_rng(0).uniform(-1.2, 1.2, (999, 3)), 8000, subtype, format=container
    )
    with open_audio(tmp_path / "a") as reader:
        for dtype in ("float32", "float64"):
            expected = soundfile.read(tmp_path / "a", dtype=dtype)[0].T
            np.testing.assert_array_equal(reader.read(7, 999, dtype=dtype), expected[:, 7:], strict=True)


@pytest.mark.parametrize(("channels", "count"), [(1, 140001), (2, 70001), (3, 9001), (8, 999), (1024, 37)])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
@in_c
def test_floats_from_c_have_the_bits_of_the_readers(kernels, subtype, channels, count, tmp_path):
    rng = np.random.default_rng(0)
    samples = rng.uniform(-1.2, 1.2, (channels, count))
    samples[:, 3:8] = [-0.0, 1e-41, -1, 1, 1e30]
    data = encode(samples, subtype)
    (tmp_path / "a.wav").write_bytes(data)
    expected = read_audio(tmp_path / "a.wav").samples
    for head_size in (100, len(data)):
        assert_every_sink_equals(memory_file(data, head_size=head_size), expected, rng, spans=1)


@pytest.mark.parametrize(("subtype", "value"), [("FLOAT", np.nan), ("FLOAT", -np.inf), ("DOUBLE", 1e300)])
@pytest.mark.parametrize("channels", [1, 2, 3])
@in_c
def test_c_declines_a_sample_that_is_not_finite(kernels, subtype, value, channels):
    for at in (0, 2500, 5002):
        samples = np.zeros((channels, 5004))
        samples[-1, at] = value
        file = memory_file(encode(samples, subtype))
        for shape, channel in (((channels, 5003), ALL), (5003, MEAN), (5003, channels - 1)):
            assert decode_floats(file, 0, shape, channel) is None
        assert decode_floats(file, at + 1, 5003 - at, MEAN) is not None


@in_c
def test_c_declines_a_mean_that_overflows(kernels):
    file = memory_file(encode(np.full((2, 50), 3e38), "FLOAT"))
    assert decode_floats(file, 0, (2, 50)) is not None
    assert decode_floats(file, 0, 50, MEAN) is None


@in_c
def test_c_declines_a_channel_or_a_range_that_the_file_lacks(kernels):
    file = memory_file(wav())
    assert decode_floats(file, 990, 10, 0) is not None
    for start, channel in ((991, 0), (0, 1), (0, ALL - 1)):
        assert decode_floats(file, start, 10, channel) is None


@pytest.mark.parametrize(
    ("size", "riff_size"), [(0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF000, 0x7FFFF024), (0, 0), (0, 36), (0, 2036)]
)
def test_a_size_that_was_never_filled_in_means_to_the_end(kernels, size, riff_size, tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(size, riff_size))
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav").samples[0] * 32768, SAMPLES)


def test_a_file_with_no_samples_is_empty_though_a_chunk_follows(kernels, tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(0)[:44] + b"LIST" + struct.pack("<I", 1992) + bytes(1992))
    assert read_audio(tmp_path / "a.wav", sample_rate=16000).samples.shape == (1, 0)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(wav()[:-2], "cut off"), (wav()[:30], "cut"), (wav(rate=0), "at 0 Hz"), (wav(channels=0), "0 channels")],
    ids=["samples", "header", "rate", "channels"],
)
def test_a_broken_file_is_refused_on_opening(kernels, data, cause, tmp_path):
    (tmp_path / "a.wav").write_bytes(data)
    with pytest.raises(MediaError, match=rf"a\.wav: .*{cause}"):
        open_audio(tmp_path / "a.wav")


@needs_c
@pytest.mark.parametrize("name", ["u8", "rf64", "extensible", "streamed", "odd_chunks"])
def test_the_c_parser_and_its_twin_agree_on_damaged_headers(name, tmp_path):
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(100):
        data = bytearray((AWKWARD / f"{name}.wav").read_bytes())
        data[rng.choice([rng.integers(4, 8), rng.integers(12, 120)])] = rng.choice([0, 1, 255, rng.integers(256)])
        (tmp_path / "a.wav").write_bytes(data)
        with open_blob(str(tmp_path / "a.wav")) as blob:
            head = blob.read(0, 64)
            if fields := native.lib.wav_parse(native_file(blob, head)):
                twin = open_chunked(blob, head)
                assert isinstance(twin, WavReader)
                rate, channels, _, bits, offset, count, flawed = fields
                assert (rate, channels, offset, count) == (
                    twin.sample_rate,
                    twin.channels,
                    twin._offset,
                    twin.num_samples,
                )
                assert (channels * bits // 8, bool(flawed)) == (twin._stride, bool(twin.flaw))
                accepted += 1
    assert 20 < accepted < 100


def test_narrowing_to_integers_rounds_and_clips():
    floats = np.array([-np.inf, -1.5, -1, 0.6 / 32768, 1, np.nan], np.float32)
    assert convert(floats, np.int16).tolist() == [-32768, -32768, -32768, 1, 32767, 0]
    assert convert(np.array([0, 128, 255], np.uint8), np.int16).tolist() == [-32768, 0, 32512]
