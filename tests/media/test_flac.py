import io

import numpy as np
import pytest
import soundfile

from avfeed._base.errors import MediaError
from avfeed._media.audio.files import open_audio, probe_audio, read_audio
from avfeed._ops import native
from avfeed._prepare.synthetic import speech
from tests.support import AWKWARD
from tests.support.flac_writer import varied_samples, write_flac
from tests.support.sound_files import Kind, write_sound

in_c = pytest.mark.parametrize("kernels", ["avx2", "baseline"], indirect=True)


def decode(data, start, count, reads=None):
    """The vector decoder alone: samples, or None where it declines."""

    def read(offset, length):
        (reads if reads is not None else []).append(length)
        return data[offset : offset + length]

    out = np.empty(count, np.int16)
    return out if native.lib.flac_decode((len(data), data[:100], -1, 0, read), start, out) else None


def assert_exact(data, rng, expected=None):
    if expected is None:
        expected = soundfile.read(io.BytesIO(data), dtype="int16")[0]
    n = len(expected)
    for start, stop in [(0, n), (0, 1), (n - 1, n), *np.sort(rng.integers(n + 1, size=(6, 2))).tolist()]:
        np.testing.assert_array_equal(decode(data, start, stop - start), expected[start:stop], strict=True)


def encode(samples, subtype="PCM_16", level=None):
    file = io.BytesIO()
    soundfile.write(file, samples, 16000, subtype, format="FLAC", compression_level=level)
    return file.getvalue()


@pytest.fixture(scope="module")
def sound():
    varied = varied_samples(np.random.default_rng(0), 50001)
    return np.concatenate([speech(3.0, 16000, 0) * 32767, varied]).astype(np.int16)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_S8"])
@in_c
def test_every_level_of_libflac_decodes_exactly(kernels, sound, subtype):
    for level in range(9):
        assert_exact(encode(sound, subtype, level / 8), np.random.default_rng(level))


@pytest.mark.parametrize("options", [{"compression_level": n} for n in ("0", "5", "8", "11")] + [{"frame_size": "999"}])
@in_c
def test_ffmpegs_encoder_decodes_exactly(kernels, sound, options, tmp_path):
    samples = sound[None, 30000:70000].astype(np.float32) / 32768
    write_sound(tmp_path / "a.flac", samples, Kind(".flac", "flac", 22050), encoder=options)
    assert_exact((tmp_path / "a.flac").read_bytes(), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("block", "bits", "max_order"), [(16, 16, 8), (33, 8, 32), (72, 12, 12), (250, 16, 32), (256, 16, 8), (576, 5, 12)]
)
@in_c
def test_every_legal_way_of_coding_a_frame_decodes_exactly(kernels, block, bits, max_order):
    rng = np.random.default_rng(block)
    for count in (1, block + 3, 9000 + block // 2):
        samples = varied_samples(rng, count, bits)
        data = write_flac(samples, rng, bits=bits, block=block, max_order=max_order)
        assert_exact(data, rng, (samples << 16 - bits).astype(np.int16))
        if bits in (8, 16):  # the depths that libsndfile reads
            assert_exact(data, rng)


@in_c
def test_no_flipped_bit_in_a_frame_goes_unnoticed(kernels, sound):
    data = bytearray(encode(sound[20000:29000]))
    first_frame = data.index(b"\xff\xf8")
    for bit in np.random.default_rng(0).integers(8 * first_frame, 8 * len(data), 400):
        data[bit // 8] ^= 1 << bit % 8
        assert decode(bytes(data), 0, 9000) is None
        data[bit // 8] ^= 1 << bit % 8
    assert decode(bytes(data), 0, 9000) is not None


@pytest.mark.parametrize("at", [5, 40, 100, 191])
@in_c
def test_a_sample_out_of_range_is_declined_though_the_crc_holds(kernels, at):
    samples = np.arange(192) * 31 % 1001
    assert decode(write_flac(samples, np.random.default_rng(1), max_order=2), 0, 192) is not None
    samples[at] = 40001
    assert decode(write_flac(samples, np.random.default_rng(1), max_order=2), 0, 192) is None


@in_c
def test_a_window_reads_little_more_than_its_own_frames(kernels, sound):
    samples = np.concatenate([sound, np.zeros(10**6, np.int16), *[sound] * 20])
    data = encode(samples, level=0)
    for start in range(0, len(samples) - 8000, 250000):
        reads = []
        np.testing.assert_array_equal(decode(data, start, 8000, reads), samples[start : start + 8000])
        assert sum(reads) < len(data) / 25


@pytest.mark.parametrize("name", ["stereo.flac", "no_count.flac", "bad_cut_short.flac", "s24.wav"])
@in_c
def test_other_streams_are_declined(kernels, name):
    assert decode((AWKWARD / name).read_bytes(), 0, 48000) is None


def test_tags_around_the_stream_change_nothing(kernels, sound, tmp_path):
    (tmp_path / "a.flac").write_bytes(b"ID3\4\0\0\0\0\x40\0" + bytes(8192) + encode(sound) + b"TAG" + bytes(125))
    with open_audio(tmp_path / "a.flac") as reader:
        np.testing.assert_array_equal(reader.read(0, len(sound), dtype=np.int16)[0], sound)
    assert probe_audio(tmp_path / "a.flac")["num_samples"] == len(sound)


@pytest.mark.parametrize("channels", [1, 2])
def test_a_damaged_frame_is_an_error_and_the_others_still_read(kernels, sound, channels, tmp_path):
    data = bytearray(encode(np.tile(sound[:48000, None], channels)))
    data[len(data) // 2] ^= 4
    (tmp_path / "a.flac").write_bytes(data)
    with open_audio(tmp_path / "a.flac") as reader:
        with pytest.raises(MediaError, match=r"a\.flac: cut off or damaged"):
            reader.read(0, 48000)
        np.testing.assert_array_equal(reader.read(100, 4000, dtype=np.int16)[0], sound[100:4000])


def test_a_missing_frame_is_an_error_and_never_silence(kernels, sound, tmp_path):
    data = encode(sound)
    third, fourth = (data.index(b"\xff\xf8\xc5\x08" + bytes([number])) for number in (2, 3))
    (tmp_path / "a.flac").write_bytes(data[:third] + data[fourth:])
    with pytest.raises(MediaError, match="damaged"):
        read_audio(tmp_path / "a.flac")
