"""Wraps a video so that its audio is the one channel that the row's `channel` column selects."""

import numpy as np
from numpy.typing import NDArray

from avfeed._base.errors import MediaError
from avfeed._catalog.listing import channel_fault
from avfeed._media.audio.reader import Channels
from avfeed._media.video.files import VideoFile


class ChannelVideo(VideoFile):
    """Its audio is mono. A channel that the file lacks is an error only when audio is read."""

    def __init__(self, address: str, offset: float, duration: float | None, channel: int) -> None:
        super().__init__(address, offset, duration)
        self._channel = channel

    def channel(self) -> int:
        """The channel of the file that is read."""
        channels = self.info.soundtrack.get("channels", 1)
        if cause := channel_fault(self._channel, channels):
            raise MediaError(self.address, cause)
        return self._channel if channels > 1 else 0

    def soundtrack(self, start: float, stop: float, sample_rate: int, channels: Channels) -> NDArray[np.float32]:
        if channels not in ("mean", "all", 0):
            raise MediaError(self.address, f"it has no channel {channels}, since its row picks a single one")
        samples = super().soundtrack(start, stop, sample_rate, self.channel())
        return samples[None] if channels == "all" else samples
