"""Formats that state the size of their samples, when that size is wrong."""

import io
import struct

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed._base.errors import MediaError
from avfeed._media.audio.data_chunk import find_data_chunk
from avfeed._media.audio.files import open_audio, probe_audio, read_audio
from avfeed._ops import native
from avfeed._storage import open_blob
from avfeed.recipes import Waveform
from tests.support.needs import needs_c
from tests.support.sound_files import marked_channels

SAMPLES = marked_channels(8000, 1, 0.5)[0]  # an odd number of them
WRAP = 1 << 32
SIZED = {
    "wav": ("WAV", "PCM_16", "FILE"),
    "wav-24": ("WAV", "PCM_24", "FILE"),
    "wav-ulaw": ("WAV", "ULAW", "FILE"),
    "rifx": ("WAV", "PCM_16", "BIG"),
    "rf64": ("RF64", "PCM_16", "FILE"),
    "w64": ("W64", "PCM_16", "FILE"),
    "aiff": ("AIFF", "PCM_24", "FILE"),
    "aiff-sowt": ("AIFF", "PCM_16", "LITTLE"),
    "caf": ("CAF", "PCM_16", "FILE"),
    "au": ("AU", "PCM_16", "FILE"),
}


class Sized:
    """A whole file without its pad byte, and what it decodes to."""

    def __init__(self, folder, format, subtype, endian):
        self.path = folder / "a"
        soundfile.write(self.path, SAMPLES, 8000, subtype, endian, format)
        assert "_flaw" not in probe_audio(self.path)
        self.samples = soundfile.read(self.path, len(SAMPLES), dtype="float32")[0]
        self.data = self.path.read_bytes()
        with open_blob(str(self.path)) as blob:
            self.chunk = find_data_chunk(blob, self.data)
        self.size = len(SAMPLES) * self.chunk.stride
        self.data = self.data[: self.chunk.offset + self.size]

    def stating(self, size):
        field, data = self.chunk.field, bytearray(self.data)
        struct.pack_into(field.format, data, field.offset, (size + field.extra) % 256 ** struct.calcsize(field.format))
        return bytes(data)

    def assert_read(self, data, flaw):
        self.path.write_bytes(data)
        np.testing.assert_array_equal(read_audio(self.path).samples[0], self.samples)
        assert flaw in probe_audio(self.path)["_flaw"]


@pytest.fixture(params=SIZED)
def sized(request, tmp_path):
    return Sized(tmp_path, *SIZED[request.param])


def test_a_size_that_counts_the_header_is_a_flaw(sized):
    sized.assert_read(sized.stating(sized.size + sized.chunk.offset), "counts its header")


def test_a_placeholder_means_to_the_end(sized):
    for size in (0, 0x7FFFF000, 0x7F000000, WRAP - 200):
        sized.assert_read(sized.stating(size), "states no size")
    sized.assert_read(sized.stating(0) + b"TAG" + bytes(125), "states no size")


def test_a_size_with_all_bits_set_is_no_flaw(sized):
    sized.path.write_bytes(sized.stating(-1 - sized.chunk.field.extra))
    np.testing.assert_array_equal(read_audio(sized.path).samples[0], sized.samples)
    assert "_flaw" not in probe_audio(sized.path)


def test_samples_beyond_a_size_that_is_too_small_are_read(sized):
    sized.assert_read(sized.stating(1200 * sized.chunk.stride), "more bytes of samples")


@pytest.mark.parametrize(
    "tail", [bytes(3000), b"junk\n" * 600, np.random.default_rng(0).bytes(3000), b"\1\2\3"], ids=len
)
def test_padding_and_junk_are_not_samples(sized, tail):
    sized.assert_read(sized.stating(sized.size) + tail, "are not read")


def test_a_header_that_is_written_twice_is_not_samples(sized):
    data = sized.stating(sized.size)
    sized.assert_read(data[: sized.chunk.offset] + data, "written twice")


@pytest.mark.parametrize("missing", [2, 6, 600])
def test_a_file_that_is_shorter_than_it_promises_stays_bad(sized, missing):
    sized.path.write_bytes(sized.stating(sized.size)[:-missing])
    with pytest.raises(MediaError, match="cut off"):
        probe_audio(sized.path)


@pytest.mark.parametrize("name", ["wav-24", "wav-ulaw", "aiff"])
def test_a_pad_byte_that_is_counted_and_not_written_is_a_flaw(name, tmp_path):
    sized = Sized(tmp_path, *SIZED[name])
    sized.assert_read(sized.stating(sized.size + 1), "pad byte")


def test_a_miscounted_size_does_not_make_samples_of_the_next_chunk(kernels, tmp_path):
    sized = Sized(tmp_path, *SIZED["wav"])
    sized.assert_read(sized.stating(sized.size + 36) + b"LIST" + struct.pack("<I", 100) + b"x" * 100, "its header")


def test_a_recording_whose_header_was_last_updated_midway_is_read_whole(kernels, tmp_path):
    sized = Sized(tmp_path, *SIZED["wav"])
    sized.assert_read(b"RIFF" + struct.pack("<I", 4036) + sized.stating(4000)[8:], "more bytes of samples")


def test_the_header_that_libsndfile_appends_in_a_pipe_is_not_samples(kernels, tmp_path):
    sized = Sized(tmp_path, *SIZED["wav"])
    sized.assert_read(sized.stating(0) + sized.data[:44], "states no size")


@pytest.mark.parametrize(
    ("offset", "value", "flaw"), [(4, b"\7\0", "whole file"), (28, b"\7\0", "byte rate"), (32, b"\7\0", "block align")]
)
def test_redundant_fields_of_a_wav_may_be_wrong(kernels, offset, value, flaw, tmp_path):
    sized = Sized(tmp_path, *SIZED["wav"])
    sized.assert_read(sized.data[:offset] + value + sized.data[offset + 2 :], flaw)


def test_an_incomplete_last_sample_is_dropped(kernels, tmp_path):
    sized = Sized(tmp_path, *SIZED["wav-24"])
    data = sized.stating(sized.size + 2) + b"\1\2\0"
    sized.assert_read(b"RIFF" + struct.pack("<I", len(data) - 8) + data[8:], "last sample is incomplete")


def test_a_sphere_file_may_miscount_but_not_be_cut_off(tmp_path):
    sized = Sized(tmp_path, "NIST", "PCM_16", "FILE")

    def counting(count):
        return sized.data.replace(b"sample_count -i %d" % len(SAMPLES), b"sample_count -i %4d" % count, 1)

    sized.assert_read(counting(len(SAMPLES) + 512), "counts its header")
    sized.assert_read(counting(2000), "more bytes of samples")
    sized.assert_read(sized.data + bytes(700), "are not read")
    sized.path.write_bytes(counting(len(SAMPLES) + 1))
    with pytest.raises(MediaError, match="cut off"):
        probe_audio(sized.path)


def test_a_streamed_adpcm_file_ends_with_its_last_whole_block(tmp_path):
    sized = Sized(tmp_path, "WAV", "IMA_ADPCM", "FILE")
    sized.path.write_bytes(sized.stating(0)[:-100])
    samples = read_audio(sized.path).samples[0]
    assert len(samples) == 7 * 505
    np.testing.assert_array_equal(samples, sized.samples[: len(samples)])


def write_huge(sized, stated):
    """A sparse file of over 4 GiB that begins and ends with the samples. Gives the number of all its samples."""
    size = WRAP // 6 * 6 + 6 * len(SAMPLES)
    with sized.path.open("wb") as file:
        file.write(sized.stating(size if stated is None else stated))
        file.seek(sized.chunk.offset + size - sized.size)
        file.write(sized.data[sized.chunk.offset :])
    return size // sized.chunk.stride


@pytest.mark.parametrize("name", ["wav", "wav-24", "wav-ulaw", "rifx", "aiff", "aiff-sowt", "au"])
@pytest.mark.parametrize("stated", [None, 0, WRAP - 9, 0x7FFFF000])
def test_a_file_of_over_4_gib_is_read_to_its_end(name, stated, tmp_path):
    sized = Sized(tmp_path, *SIZED[name])
    count = write_huge(sized, stated)
    assert probe_audio(sized.path)["num_samples"] == count
    with open_audio(sized.path) as reader:
        np.testing.assert_array_equal(reader.read(count - len(SAMPLES), count)[0], sized.samples)


@needs_c
@pytest.mark.parametrize("stated", [None, WRAP - 1])
def test_the_batch_kernel_reads_beyond_4_gib(stated, tmp_path):
    sized = Sized(tmp_path, *SIZED["wav"])
    count = write_huge(sized, stated)
    with open_blob(str(sized.path)) as blob:
        assert native.lib.wav_parse((blob.size, b"", -1, 0, blob.read))[5] == count
    rows = [{"path": str(sized.path), "offset": (count - 4000) / 8000, "duration": 0.5}]
    batch = next(iter(avfeed.Loader(rows, Waveform(sample_rate=8000), batch_size=1, workers=0, on_error="raise")))
    np.testing.assert_array_equal(batch["audio"][0, :4000], SAMPLES[-4000:])


def test_a_loader_reads_flawed_wav_files_exactly(kernels, tmp_path):
    file = io.BytesIO()
    soundfile.write(file, SAMPLES, 8000, "PCM_16", format="WAV")
    data = file.getvalue()
    unsized, over = (data[:40] + struct.pack("<I", size) + data[44:] for size in (0, len(data)))
    for number, flawed in enumerate([unsized, over, unsized + data[:44], data[:44] + data, data + bytes(99)]):
        (tmp_path / f"{number}.wav").write_bytes(flawed)
    batch = next(iter(avfeed.Loader(tmp_path, Waveform(sample_rate=8000), batch_size=5, workers=0, on_error="raise")))
    np.testing.assert_array_equal(batch["audio"][:, : len(SAMPLES)], np.tile(SAMPLES, (5, 1)))
    assert batch["lengths"].tolist() == [len(SAMPLES)] * 5


@pytest.mark.parametrize("stated", [0, 0x7FFF0000])
@pytest.mark.parametrize("name", ["wav", "wav-ulaw"])
def test_metadata_after_samples_of_no_stated_size_is_not_audio(tmp_path, name, stated):
    sized = Sized(tmp_path, *SIZED[name])
    metadata = b"LIST" + struct.pack("<I", 4) + b"INFO" + b"id3 " + struct.pack("<I", 201) + bytes(range(202))
    sized.assert_read(sized.stating(stated) + metadata, "states no size")
