"""A view of an audio file that applies a row's channel, speed and listed length."""

import numpy as np
from numpy.typing import DTypeLike

from avfeed._base.errors import MediaError
from avfeed._catalog.listing import (
    AudioFacts,
    Listing,
    channel_fault,
    disagreement,
    played_length,
    played_rate,
)
from avfeed._media.audio.files import open_audio
from avfeed._media.audio.pcm import Samples
from avfeed._media.audio.reader import AudioReader
from avfeed._ops.resample import resample_window, resampled_length


class RowAudio(AudioReader):
    """A view of an open file, which it closes."""

    def __init__(self, file: AudioReader, num_samples: int, channel: int | None, speed: float) -> None:
        super().__init__(
            file._blob,
            sample_rate=file.sample_rate,
            channels=file.channels if channel is None else 1,
            num_samples=num_samples,
            codec=file.codec,
            bits=file.bits if speed == 1 else None,
        )
        self.file = file
        self._rows = slice(None) if channel is None else slice(channel, channel + 1)
        self._channel, self._speed = channel, speed
        self._played_rate = played_rate(file.sample_rate, speed)

    def at_rate(self, sample_rate: int) -> AudioReader:
        file = self.file.at_rate(sample_rate)
        rate = file.sample_rate
        keeps_speed = played_rate(rate, self._speed) * self.sample_rate == self._played_rate * rate
        if file is self.file or not keeps_speed:
            return self
        return RowAudio(file, resampled_length(self.num_samples, self.sample_rate, rate), self._channel, self._speed)

    def close(self) -> None:
        self.file.close()

    def _decode(self, start: int, stop: int) -> Samples:
        if self._played_rate == self.sample_rate:
            return self._read_file(start, stop)
        length = self.file.num_samples
        samples = resample_window(self._read_file, length, start, stop, self._played_rate, self.sample_rate)
        # After `at_rate` the length has been rounded twice, and may be a sample beyond the file's.
        missing = stop - start - samples.shape[1]
        return np.pad(samples, [(0, 0), (0, missing)]) if missing else samples

    def _decode_mean(self, start: int, stop: int, dtype: DTypeLike) -> Samples:
        if self._played_rate == self.sample_rate and dtype == np.float32:
            return self.file.read(start, stop, mono=True)
        return super()._decode_mean(start, stop, dtype)

    def _read_file(self, start: int, stop: int) -> Samples:
        return self.file.read(start, stop, dtype=np.int16 if self.bits == 16 else np.float32)[self._rows]


def open_listed(address: str, listing: Listing) -> AudioReader:
    """Open an audio file and validate its row. An ordinary row gets the file's own reader."""
    file = open_audio(address)
    if cause := disagreement(listing, AudioFacts.of(file)):
        file.close()
        raise MediaError(address, cause)
    rate, speed = file.sample_rate, listing.speed or 1.0
    count = played_length(file.num_samples, rate, speed)
    if listing.num_samples is not None:  # Batches are planned for that many, so no more are read.
        count = min(count, resampled_length(listing.num_samples, listing.sample_rate or rate, rate))
    channel = listing.channel if file.channels > 1 else None
    if (count, channel, speed) == (file.num_samples, None, 1):
        return file
    return RowAudio(file, count, channel, speed)


def open_channel(address: str, channel: int | None) -> AudioReader:
    """Open the audio of a video, or the channel of it that its row picks."""
    file = open_audio(address)
    if cause := channel_fault(channel, file.channels):
        file.close()
        raise MediaError(address, cause)
    return file if channel is None or file.channels == 1 else RowAudio(file, file.num_samples, channel, 1.0)


def file_of(reader: AudioReader) -> AudioReader:
    """The reader of the file behind a row's audio."""
    return reader.file if isinstance(reader, RowAudio) else reader
