import io

import numpy as np
import pytest
import soundfile

from avfeed._base.errors import MediaError
from avfeed._media.audio.files import open_audio, probe_audio, read_audio
from avfeed._ops import native
from avfeed._prepare.synthetic import speech
from tests.support import AWKWARD
from tests.support.flac_writer import ASSIGNMENTS, LEFT_SIDE, MID_SIDE, varied_channels, varied_samples, write_flac
from tests.support.float_sinks import ALL, MEAN, assert_every_sink_equals, decode_floats, memory_file
from tests.support.sound_files import Kind, write_sound

in_c = pytest.mark.parametrize("kernels", ["avx2", "baseline"], indirect=True)


def decode(data, start, count, reads=None):
    """The vector decoder alone: 16-bit samples, or None where it declines."""
    out = np.empty(count, np.int16)
    return out if native.lib.flac_decode(memory_file(data, reads), start, out) else None


def assert_exact(data, rng, expected=None):
    if expected is None:
        expected = soundfile.read(io.BytesIO(data), dtype="int16")[0]
    n = len(expected)
    for start, stop in [(0, n), (0, 1), (n - 1, n), *np.sort(rng.integers(n + 1, size=(6, 2))).tolist()]:
        np.testing.assert_array_equal(decode(data, start, stop - start), expected[start:stop], strict=True)
    assert_exact_floats(data, rng, expected[None], 16)


def assert_exact_floats(data, rng, integers=None, bits=None):
    """Compare with `integers[C, N]` of `bits`, or else with libsndfile."""
    if integers is None:
        expected = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0].T
    else:
        expected = (integers / 2 ** (bits - 1)).astype(np.float32)
    assert_every_sink_equals(memory_file(data), expected, rng)


def encode(samples, subtype="PCM_16", level=None):
    file = io.BytesIO()
    soundfile.write(file, samples, 16000, subtype, format="FLAC", compression_level=level)
    return file.getvalue()


@pytest.fixture(scope="module")
def sound():
    varied = varied_samples(np.random.default_rng(0), 50001)
    return np.concatenate([speech(3.0, 16000, 0) * 32767, varied]).astype(np.int16)


@pytest.fixture(scope="module")
def stereo():
    """Float32 `[2, N]` of 24 bits: speech that is louder on the left, and then harder things."""
    voices = [[0.9, 0.1], [0.6, 0.3]] @ np.stack([speech(3.0, 16000, 0), speech(3.0, 16000, 1)])
    varied = varied_channels(np.random.default_rng(0), 2, 40001, 24)
    return (np.concatenate([np.round(voices * 2**23), varied], axis=1) / 2**23).astype(np.float32)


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


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
@in_c
def test_libflacs_stereo_and_surround_decode_exactly(kernels, stereo, subtype):
    rng = np.random.default_rng(0)
    for level in (0, 1, 5, 8):
        assert_exact_floats(encode(stereo.T, subtype, level / 8), rng)
    for channels in (1, 3, 8):
        assert_exact_floats(encode(stereo.reshape(-1)[: 20000 * channels].reshape(channels, -1).T, subtype), rng)


@pytest.mark.parametrize("sample_format", ["s16", "s32"])
@pytest.mark.parametrize(
    "options",
    [{"ch_mode": mode} for mode in ("indep", "left_side", "right_side", "mid_side")]
    + [{"compression_level": "8"}, {"compression_level": "11"}, {"frame_size": "999"}],
    ids=str,
)
@in_c
def test_ffmpegs_stereo_decodes_exactly(kernels, stereo, sample_format, options, tmp_path):
    kind = Kind(".flac", "flac", 44100, "stereo", sample_format)
    write_sound(tmp_path / "a.flac", stereo[:, 30000:70000], kind, encoder={"strict": "normal", **options})
    assert_exact_floats((tmp_path / "a.flac").read_bytes(), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("channels", "block", "bits", "max_order"),
    [
        (2, 16, 16, 8),
        (2, 400, 16, 8),
        (2, 250, 16, 12),
        (2, 576, 16, 32),
        (2, 72, 4, 8),
        (2, 333, 17, 12),
        (2, 256, 24, 8),
        (2, 250, 24, 12),
        (2, 192, 24, 32),
        (1, 300, 20, 8),
        (3, 33, 8, 32),
        (8, 144, 24, 12),
    ],
)
@in_c
def test_every_legal_way_of_coding_several_channels_decodes_exactly(kernels, channels, block, bits, max_order):
    rng = np.random.default_rng(block)
    for count in (2, block + 3, 16000 // channels + block // 2):
        samples = varied_channels(rng, channels, count, bits)
        data = write_flac(samples, rng, bits=bits, block=block, max_order=max_order)
        assert_exact_floats(data, rng, samples, bits)
        if bits in (8, 16, 24):
            assert_exact_floats(data, rng)


@pytest.mark.parametrize("order", [2, 12, 32])
@in_c
def test_a_side_that_outgrows_16_bits_anywhere_in_a_frame_decodes_exactly(kernels, order):
    rng = np.random.default_rng(order)
    for at in (0, 7, 8, 15, 31, 32, 135, 136, 143, 159, 160, 287, 295, 296, 299):
        samples = rng.integers(-900, 900, (2, 3 * 300 - 40))
        samples[:, 300 + at] = rng.permutation([32767, -32768])
        predictor = (rng.integers(-400, 400, order), 11)
        data = write_flac(samples, rng, block=300, assignments=ASSIGNMENTS[1:], predictor=predictor)
        assert_exact_floats(data, rng, samples, 16)


@pytest.mark.parametrize(("weight", "order", "shift"), [(-16384, 32, 15), (16383, 32, 15), (16383, 8, 12), (-9, 4, 0)])
@in_c
def test_the_largest_weights_on_the_largest_samples_decode_exactly(kernels, weight, order, shift):
    rng = np.random.default_rng(0)
    left = np.repeat(rng.choice([-(2**23), 2**23 - 1], 24), 50)
    samples = np.stack([left, ~left]) ^ (rng.random((2, 1200)) < 0.1)
    data = write_flac(samples, rng, bits=24, block=200, predictor=([weight] * order, shift))
    assert_exact_floats(data, rng, samples, 24)
    assert_exact_floats(data, rng)


@pytest.mark.parametrize("bits", [16, 24])
@pytest.mark.parametrize("assignment", ASSIGNMENTS)
@in_c
def test_a_channel_out_of_range_is_declined_though_the_crc_holds(kernels, assignment, bits):
    def decode_with(at, pair):
        samples = np.arange(600).reshape(2, 300) * 31 % 1001
        samples[:, at] = pair
        options = {"bits": bits, "block": 300, "assignments": [assignment], "predictor": ([3, -1], 1)}
        return decode_floats(memory_file(write_flac(samples, np.random.default_rng(1), **options)), 0, (2, 300))

    top = 1 << bits - 1
    for at in (5, 100, 200, 299):
        assert decode_with(at, (top - 1, -top)) is not None
        for pair in ((top, 9), (-9, -top - 1), (top + 5, -top - 5)):
            assert decode_with(at, pair) is None


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@in_c
def test_no_flipped_bit_in_either_channel_goes_unnoticed(kernels, stereo, subtype):
    data = bytearray(encode(stereo[:, 20000:29000].T, subtype))
    for bit in np.random.default_rng(0).integers(8 * data.index(b"\xff\xf8"), 8 * len(data), 300):
        data[bit // 8] ^= 1 << bit % 8
        assert decode_floats(memory_file(bytes(data)), 0, 9000, 0) is None
        data[bit // 8] ^= 1 << bit % 8
    assert decode_floats(memory_file(bytes(data)), 0, 9000, 0) is not None


@in_c
def test_a_frame_with_other_channels_than_the_stream_is_declined(kernels):
    rng = np.random.default_rng(0)
    three = write_flac(varied_channels(rng, 3, 192), rng)
    for assignment in (LEFT_SIDE, MID_SIDE):
        two = write_flac(varied_channels(rng, 2, 192), rng, assignments=[assignment])
        assert decode_floats(memory_file(three[:42] + two[42:]), 0, 192, MEAN) is None
        assert decode_floats(memory_file(two[:42] + three[42:]), 0, 192, MEAN) is None


@in_c
def test_a_channel_or_a_range_that_the_stream_lacks_is_declined(kernels, stereo):
    file = memory_file(encode(stereo[:, :5000].T))
    assert decode_floats(file, 4990, 10, 1) is not None
    for start, channel in ((4991, 1), (0, 2), (0, ALL - 1)):
        assert decode_floats(file, start, 10, channel) is None


@in_c
def test_a_stereo_window_reads_little_more_than_its_own_frames(kernels, stereo):
    samples = np.tile(stereo, 12)
    data = encode(samples.T, "PCM_24", level=0)
    for start in range(0, samples.shape[1] - 8000, 170000):
        reads = []
        window = decode_floats(memory_file(data, reads), start, (2, 8000))
        np.testing.assert_array_equal(window, samples[:, start : start + 8000])
        assert sum(reads) < len(data) / 15


@pytest.mark.parametrize(("channels", "bits"), [(2, 8), (2, 12), (2, 16), (1, 20), (1, 24), (6, 24)])
@in_c
def test_the_reader_gives_what_it_gives_without_the_c_decoder(kernels, channels, bits, tmp_path, monkeypatch):
    rng = np.random.default_rng(bits)
    samples = varied_channels(rng, channels, 3000, bits)
    (tmp_path / "a.flac").write_bytes(write_flac(samples, rng, bits=bits, steady=True))

    def read_in_every_way():
        with open_audio(tmp_path / "a.flac") as reader:
            return [
                reader.read_channels(70, 1400, rate, which, dtype)
                for rate in (16000, 8000)
                for which in ("all", "mean", channels - 1)
                for dtype in (np.float32, np.float64, np.int16, np.int32)
            ]

    fast, facts = read_in_every_way(), probe_audio(tmp_path / "a.flac")
    monkeypatch.setattr(native, "lib", None)
    for ours, plain in zip(fast, read_in_every_way(), strict=True):
        np.testing.assert_array_equal(ours, plain, strict=True)
    assert facts == probe_audio(tmp_path / "a.flac")


def test_a_depth_that_libsndfile_lacks_is_read_though_the_vector_decoder_declines(kernels, tmp_path):
    rng = np.random.default_rng(0)
    samples = rng.integers(15000, 16000, (2, 600))
    # The predictor's sums pass 32 bits, which they do not with real encoders at this depth.
    data = write_flac(samples, rng, bits=15, block=200, predictor=([16383] * 32, 15), steady=True)
    (tmp_path / "a.flac").write_bytes(data)
    assert native.lib is None or decode_floats(memory_file(data), 0, (2, 600)) is None
    np.testing.assert_array_equal(read_audio(tmp_path / "a.flac").samples * 16384, samples)


@pytest.mark.parametrize(("channels", "bits"), [(1, 12), (2, 20)])
@pytest.mark.parametrize("lost", [False, True])
def test_damage_at_a_depth_that_libsndfile_lacks_is_an_error(kernels, channels, bits, lost, tmp_path):
    rng = np.random.default_rng(0)
    data = bytearray(write_flac(rng.integers(-99, 99, (channels, 4000)), rng, bits=bits, steady=True))
    middle = len(data) // 2
    data[middle : middle + (1000 if lost else 1)] = [data[middle] ^ 4]
    (tmp_path / "a.flac").write_bytes(data)
    with pytest.raises(MediaError, match=r"a\.flac"):
        read_audio(tmp_path / "a.flac")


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
def test_other_streams_are_declined_as_16_bit_mono(kernels, name):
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
