"""What differs between FFmpeg's decoders: the delay that they report, and where they can be entered."""

import av
import numpy as np
import pytest

from avfeed import MediaError, open_video, read_audio
from avfeed._media.audio import packet_reader
from avfeed._media.audio.decoders import can_seek
from avfeed._media.audio.files import open_audio, probe_audio
from avfeed._media.audio.index import AudioFormat
from tests.support.sound_files import MARK, Kind, marked_channels, write_kind
from tests.support.sound_marks import assert_marked


def bits_of(data):
    return "".join(f"{byte:08b}" for byte in data)


def to_bytes(bits, multiple=8):
    bits += "0" * (-len(bits) % multiple)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def decode_plainly(path):
    with av.open(str(path)) as container:
        return np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], 1)


def write_faac(folder):
    """ADTS whose first frame begins with a fill element that names FAAC as its encoder."""
    options = {"aac_pns": "0", "flags": "+bitexact"}
    data = write_kind(folder, Kind(".aac", "aac", 16000), encoder=options)[0].read_bytes()
    size, name = int.from_bytes(data[3:6], "big") >> 5 & 0x1FFF, b"libfaac 1.28\0"
    body = to_bytes(f"1101111{len(name) - 11:08b}{0:017b}{bits_of(name)}{0:07b}{bits_of(data[7:size])}")
    fields = int.from_bytes(data[3:6], "big") + (len(body) + 7 - size << 5)
    (path := folder / "faac.aac").write_bytes(data[:3] + fields.to_bytes(3, "big") + data[6:7] + body + data[size:])
    return path


def write_shorten(path, samples, *, sphere):
    """Mono Shorten of first differences, in blocks of 256."""

    def rice(value, low_bits):
        return "0" * (value >> low_bits) + "1" + (f"{value % (1 << low_bits):0{low_bits}b}" if low_bits else "")

    def number(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    codes = [number(value) for value in (5, 1, 256, 0, 0, 0)]
    if not sphere:  # A bare file begins with the WAV header, verbatim.
        header = b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x80\x3e\0\0\0\x7d\0\0\2\0\x10\0data\0\0\0\0"
        codes += [rice(9, 2), rice(len(header), 5), *(rice(byte, 8) for byte in header)]
    for block in np.diff(samples.astype(int), prepend=0).reshape(-1, 256).tolist():
        codes += [rice(1, 2), rice(10, 3), *(rice(2 * step if step >= 0 else -2 * step - 1, 11) for step in block)]
    fields = (
        f"NIST_1A\n   1024\nsample_count -i {len(samples)}\nsample_rate -i 16000\nchannel_count -i 1\n"
        "sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    path.write_bytes(fields.encode().ljust(1024) * sphere + b"ajkg\2" + to_bytes("".join(codes) + rice(4, 2), 32))


def test_the_delay_that_faac_is_known_for_is_dropped(tmp_path):
    path = write_faac(tmp_path)
    expected = decode_plainly(path)
    np.testing.assert_array_equal(read_audio(path).samples, expected)
    np.testing.assert_array_equal(read_audio(path, 1, 1.5).samples, expected[:, 16000:24000])
    assert_marked(read_audio(path, 1, 1.2).samples[0], 16000, MARK + 1, tolerance=0.0005)


@pytest.mark.parametrize("codec", ["wmav1", "wmav2"])
def test_wma_begins_where_ffmpeg_begins_it(codec, tmp_path):
    path, _ = write_kind(tmp_path, Kind(".wma", codec, 16000))
    expected = decode_plainly(path)
    np.testing.assert_array_equal(read_audio(path).samples, expected)
    np.testing.assert_array_equal(read_audio(path, 1.5, 1.75).samples, expected[:, 24000:28000])


def test_dropping_a_decoders_delay_moves_nothing_against_the_video(tmp_path):
    path, _ = write_kind(tmp_path, Kind(".asf", "wmav2", 22050), picture_seconds=2)
    with av.open(str(path)) as container:
        first_time = next(container.decode(audio=0)).time
    with open_video(path) as video:
        start = first_time - video.origin
        window = video.audio(start, start + 1, 22050)
    samples = read_audio(path).samples[0]
    assert min(np.abs(window[50:20050] - samples[lag : lag + 20000]).max() for lag in range(28, 73)) == 0


@pytest.mark.parametrize("sphere", [True, False])
def test_windows_of_shorten_are_exact_in_any_order(sphere, tmp_path, monkeypatch):
    monkeypatch.setattr(packet_reader, "_BLOCK", 2000)
    samples = marked_channels(16000, 1, 2.0)[0, : 256 * 100]
    write_shorten(tmp_path / "a", np.int16(samples * 32768), sphere=sphere)
    with open_audio(tmp_path / "a") as reader:
        assert reader.num_samples == len(samples)
        for start in (5000, 25000, 0, 12345, 5000):
            window = reader.read(start, start + 600)
            np.testing.assert_array_equal(window[0], samples[start : start + 600])
            window[:] = 0  # It is the caller's own.


def test_a_shortened_sphere_file_that_is_cut_off_is_bad(tmp_path):
    write_shorten(tmp_path / "a", np.int16(marked_channels(16000, 1, 2.0)[0, : 256 * 100] * 32768), sphere=True)
    (tmp_path / "b").write_bytes((tmp_path / "a").read_bytes()[:-3000])
    with pytest.raises(MediaError, match=r"cut off|damaged"):
        probe_audio(tmp_path / "b")


@pytest.mark.parametrize(
    "kind",
    [
        Kind(".wav", "adpcm_yamaha", 16000),
        Kind(".wav", "g722", 16000),
        Kind(".wav", "g726", 8000),
        Kind(".wav", "GSM610", 8000),
        Kind(".mov", "adpcm_ima_qt", 16000),
        Kind(".flv", "nellymoser", 16000),
        Kind(".flv", "adpcm_swf", 22050),
        Kind(".avi", "adpcm_ms", 16000),
        Kind(".rm", "real_144", 8000),
        Kind(".tta", "tta", 16000),
    ],
    ids=str,
)
def test_a_window_of_a_rare_codec_equals_the_slice(kind, tmp_path):
    path, _ = write_kind(tmp_path, kind, 3.0)
    whole = read_audio(path).samples
    np.testing.assert_array_equal(
        read_audio(path, 2.5, 2.8).samples, whole[:, kind.rate * 5 // 2 :][:, : kind.rate * 3 // 10]
    )


def test_further_windows_of_a_codec_that_cannot_be_entered_decode_nothing_again(tmp_path, monkeypatch):
    path, _ = write_kind(tmp_path, Kind(".wav", "g722", 16000), 3.0)
    whole = read_audio(path).samples
    read_audio(path, 2.0, 2.5)
    monkeypatch.setattr(packet_reader, "open_decoder", None)
    np.testing.assert_array_equal(read_audio(path, 1.0, 3.0).samples, whole[:, 16000:48000])


@pytest.mark.parametrize(("extradata", "enterable"), [("1408", True), ("f9464322", False)])
def test_usac_is_not_entered_like_other_aac(extradata, enterable):
    decoder = av.CodecContext.create("aac", "r")
    assert can_seek(AudioFormat("aac", 16000, 1, "mono", None, extradata), decoder) == enterable
