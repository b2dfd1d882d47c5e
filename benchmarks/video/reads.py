"""What the peers are told, at no cost to them: the batch's form, frame times and keyframes, and what to read."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE, CLIP_SECONDS = 16000, 2


@dataclass(frozen=True, kw_only=True)
class BatchForm:
    batch_size: int
    num_frames: int
    size: int | None = 224  # of the central square, as float32 from -1 to 1; None gives whole frames as uint8
    keys: tuple[str, ...] = ("video",)  # of the frames
    sound: str | None = None  # the key of the audio or the mel
    episodes: bool = False  # many rows name the same two files, so the peers keep their decoders open

    @property
    def checked_steps(self) -> list[int]:
        return sorted({0, self.num_frames // 2, self.num_frames - 1})


@dataclass(frozen=True)
class VideoFacts:
    path: str
    height: int
    width: int
    pixel_aspect: float
    channels: int  # of its audio
    times: NDArray[np.float64]  # of the frames, in seconds and in display order
    keyframes: NDArray[np.int64]  # their numbers

    @property
    def step(self) -> float:
        """The seconds from one frame to the next."""
        return float(self.times[-1] - self.times[0]) / (len(self.times) - 1)

    @property
    def square(self) -> tuple[int, int]:
        """The stored height and width, both even, of the central square that a landscape video shows."""
        return self.height, 2 * round(self.height / self.pixel_aspect / 2)

    def covering_width(self, height: int) -> int:
        """The width after a resize to `height` that keeps the shape on display."""
        return int(height * round(self.width * self.pixel_aspect) / self.height)

    def numbers(self, times: NDArray[np.float64]) -> list[int]:
        """The frames that come on display at these times, counted from the first frame's."""
        return np.searchsorted(self.times - self.times[0], times - self.step / 2).tolist()

    def keyframe_before(self, number: int) -> int:
        return int(self.keyframes[np.searchsorted(self.keyframes, number, "right") - 1])


@dataclass(frozen=True)
class Read:
    video: VideoFacts
    frames: list[int]  # ascending

    @property
    def start(self) -> float:
        return float(self.video.times[self.frames[0]])


Row = dict[str, Read]  # by the key of the batch


@cache
def facts_of(path: Path) -> VideoFacts:
    import av  # not in the peers' processes, where it would count as their memory

    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        packets = sorted((packet.pts, packet.is_keyframe) for packet in container.demux(stream) if packet.size)
        ticks, keys = np.transpose(packets)
        aspect, times = float(stream.sample_aspect_ratio or 1), ticks * float(stream.time_base)
        channels = container.streams.audio[0].channels if container.streams.audio else 0
        return VideoFacts(str(path), stream.height, stream.width, aspect, channels, times, np.flatnonzero(keys))
