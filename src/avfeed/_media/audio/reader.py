"""The base class of the audio readers. It handles bounds, size limits, downmixing, resampling and the dtype."""

from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import Self

from avfeed._base.errors import MediaError
from avfeed._media.audio.pcm import Samples, convert
from avfeed._media.limits import check_decoded_size
from avfeed._ops.resample import resample_window, resampled_length
from avfeed._storage import Blob

MAX_SAMPLE_RATE = 1 << 22
MAX_CHANNELS = 1024
HEAD_SIZE = 4096  # bytes read to tell the format; they hold nearly every WAV and FLAC header whole

Channels = Literal["mean", "all"] | int  # the mean of the channels, all of them, or one by its index


class AudioReader:
    """Random access to the audio of one file, for one thread at a time. Closing it closes the blob."""

    flaw: str | None = None  # a defect that does not prevent reading the file

    def __init__(
        self, blob: Blob, *, sample_rate: int, channels: int, num_samples: int, codec: str, bits: int | None
    ) -> None:
        check_format(blob.address, sample_rate, channels)
        self.address = blob.address
        self.sample_rate = sample_rate
        self.channels = channels
        self.num_samples = num_samples
        self.codec = codec
        self.bits = bits  # of a lossless integer source, else None
        self._blob = blob

    def read(
        self,
        start: int,
        stop: int,
        *,
        sample_rate: int | None = None,
        dtype: DTypeLike = np.float32,
        mono: bool = False,
    ) -> Samples:
        """Samples `[start, stop)` as `[C, N]`, counted at the output rate. `mono` gives the channels' mean, `[1, N]`.

        A range that the file does not have is a `MediaError`: the result is never short and never padded.
        """
        rate = self.sample_rate if sample_rate is None else checked_rate(sample_rate)
        start, stop, dtype = int(start), int(stop), np.dtype(dtype)
        if not 0 <= start <= stop:
            raise ValueError(f"expected 0 <= start <= stop, got {start} and {stop}")
        length = resampled_length(self.num_samples, self.sample_rate, rate)
        if stop > length:
            raise MediaError(self.address, f"samples up to {stop} at {rate} Hz are needed, but it has only {length}")
        if start == stop:
            return np.zeros((1 if mono else self.channels, 0), dtype)
        largest = (stop - start) * max(rate, self.sample_rate) // rate
        check_decoded_size(self.address, largest * self.channels * max(dtype.itemsize, 4))

        def floats(first: int, last: int) -> Samples:
            precision = np.float64 if dtype == np.float64 else np.float32
            if mono and self.channels > 1:
                return self._decode_mean(first, last, precision)
            return convert(self._decode(first, last), precision)

        if rate != self.sample_rate:
            return convert(resample_window(floats, self.num_samples, start, stop, self.sample_rate, rate), dtype)
        return convert(floats(start, stop) if mono and self.channels > 1 else self._decode(start, stop), dtype)

    def read_channels(
        self, start: int, stop: int, sample_rate: int, channels: Channels, dtype: DTypeLike = np.float32
    ) -> Samples:
        """Like `read`, but returns `[N]` for the mean or for one channel, and `[C, N]` for "all"."""
        if isinstance(channels, int) and channels >= self.channels:
            raise MediaError(self.address, f"it has no channel {channels}, only {self.channels}, counted from 0")
        samples = self.read(start, stop, sample_rate=sample_rate, dtype=dtype, mono=channels == "mean")
        if channels == "all":
            return samples
        chosen: Samples = samples[0 if channels == "mean" else channels]
        return chosen if len(samples) == 1 else chosen.copy()  # The copy frees the other channels' memory.

    def at_rate(self, sample_rate: int) -> "AudioReader":
        """Return a view that decodes directly at `sample_rate` if the codec can, as Opus can. Otherwise return `self`.

        That is faster than resampling, and the samples differ slightly. Closing either reader closes both.
        """
        return self

    def check_end(self) -> None:
        """Raise `MediaError` if the file is truncated. In some formats only decoding the last sample shows that."""
        if self.num_samples:
            self._decode(self.num_samples - 1, self.num_samples)

    def close(self) -> None:
        self._blob.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        shape = f"{self.channels} x {self.num_samples} samples at {self.sample_rate} Hz"
        return f"<AudioReader {self.address!r}: {self.codec}, {shape}>"

    def _decode(self, start: int, stop: int) -> Samples:
        """Decode exactly `[start, stop)`, a non-empty range within the file, as `[C, N]` of any dtype and strides."""
        raise NotImplementedError

    def _decode_mean(self, start: int, stop: int, dtype: DTypeLike) -> Samples:
        """The mean of what `_decode` gives, as `[1, N]`, computed in this type of float."""
        mean: Samples = convert(self._decode(start, stop), dtype).mean(axis=0, keepdims=True)
        return mean


def check_format(address: str, sample_rate: int, channels: int) -> None:
    """Validate the sample rate and the channel count that a header states."""
    if not (1 <= sample_rate <= MAX_SAMPLE_RATE and 1 <= channels <= MAX_CHANNELS):
        raise MediaError(address, f"its header is damaged: it states {channels} channels at {sample_rate} Hz")


def checked_rate(sample_rate: Any) -> int:
    """Validate a user's sample rate, and return it as an int."""
    if not 1 <= sample_rate <= MAX_SAMPLE_RATE or sample_rate != int(sample_rate):
        raise ValueError(f"sample_rate must be a whole number from 1 to {MAX_SAMPLE_RATE}, got {sample_rate!r}")
    return int(sample_rate)


def sink_channel(channels: Channels) -> int:
    """Encode a choice of channels as the integer that the C decoders take."""
    return {"mean": -1, "all": -2}[channels] if isinstance(channels, str) else min(channels, MAX_CHANNELS)


def native_file(blob: Blob, head: bytes) -> tuple[Any, ...]:
    """Describe a blob as the C parsers take it: (size, head, fd, start, read)."""
    return (blob.size, head, *(blob.local or (-1, 0)), blob.read)
