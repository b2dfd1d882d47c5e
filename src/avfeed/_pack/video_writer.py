"""Writes frames of a video as a small QuickTime file, and records the offset of each."""

import io
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType
from av.video.stream import VideoStream
from numpy.typing import NDArray

from avfeed._media.video.codec_headers import FULL_RANGE, LIMITED_RANGE
from avfeed._media.video.decoded_frame import MATRIX_OF_TAG, DecodedFrame
from avfeed._media.video.files import VideoFile
from avfeed._ops.pixels import Levels
from avfeed._ops.resize import Box
from avfeed._pack.audio import codec_name
from avfeed._pack.video_index import FRAME

_TIME_BASE = Fraction(1, 120_000)  # whole for all usual frame rates
_COLORSPACES = {matrix: number for number, matrix in MATRIX_OF_TAG.items()}
_RAW_TAGS = {"rgb24": "raw ", "yuv420p": "I420"}

Colours = tuple[str, bool]  # the matrix, and whether the range is full
DEFAULT_COLOURS: Colours = "bt601", False


@dataclass(frozen=True)
class Job:
    """What to store of a video."""

    video: VideoFile
    numbers: NDArray[np.int64]  # of the frames, ascending
    keyframes: frozenset[int]  # frames that must be keyframes, if they are stored
    size: tuple[int, int]
    box: Box  # the part of the frame that fills `size`, in fractions
    render: Callable[[DecodedFrame, Levels], None]  # writes that part in RGB, as the recipe would
    audio: NDArray[Any] | None
    sample_rate: int


@dataclass(frozen=True)
class Encoded:
    """A finished file, and where things lie in it."""

    data: bytes
    format: str
    extradata: bytes
    colorspace: int
    color_range: int
    frames: NDArray[np.void]
    audio_start: int
    psnr: float  # of the worst frame


class Writer(ABC):
    """One pass over a video. Each frame is decoded again as soon as it is encoded, and compared with its source."""

    def __init__(self, job: Job, format: str, pixels: str, size: tuple[int, int]) -> None:
        """`format` is a codec, or for raw frames the same as `pixels`. `size` is that of the encoded frames."""
        self._job, self._format, self._pixels, self._size = job, format, pixels, size
        self._colours = DEFAULT_COLOURS
        self._worst = math.inf

    @abstractmethod
    def _choose_colours(self, first: DecodedFrame) -> Colours:
        """The stream's colours, given its first frame."""

    @abstractmethod
    def _encoder(self) -> tuple[str, dict[str, str], Fraction | None]:
        """The encoder's name and options, and a time base if it is to count frames and not to see their times."""

    @abstractmethod
    def _frame(self, picture: DecodedFrame) -> tuple[av.VideoFrame, Levels]:
        """The frame to encode, and what to compare its decoded form with."""

    @abstractmethod
    def _compare(self, decoded: av.VideoFrame, expected: Levels) -> None:
        """Pass the two to `_measure` in one form."""

    def write(self) -> Encoded:
        job, audio = self._job, self._job.audio
        pictures = job.video.decode(job.numbers)
        first = next(pictures)
        self._colours = self._choose_colours(first[1])
        times = job.video.times[job.numbers]
        ticks = np.rint(np.append(times, job.video.duration) * _TIME_BASE.denominator).astype(np.int64)
        steps = np.arange(len(ticks))
        ticks = (np.maximum.accumulate(ticks - steps) + steps).tolist()  # no two alike
        file = io.BytesIO()
        # Without this leniency the muxer drops the tag that names raw 4:2:0.
        with av.open(file, "w", format="mov", options={"strict": "experimental"}) as container:
            audio_stream = None
            if audio is not None:
                audio_stream = container.add_stream(codec_name(audio), rate=job.sample_rate, layout="mono")
            stream = self._add_stream(container)
            container.start_encoding()
            if isinstance(audio_stream, av.AudioStream) and audio is not None:
                samples = av.AudioFrame.from_ndarray(audio[None], audio_stream.format.name, "mono")
                samples.sample_rate, samples.pts = job.sample_rate, 0
                container.mux(audio_stream.encode(samples))
            for position, packet in enumerate(self._packets(stream, chain([first], pictures), ticks)):
                packet.time_base, packet.pts, packet.dts = _TIME_BASE, ticks[position], ticks[position]
                packet.duration = ticks[position + 1] - ticks[position]
                container.mux(packet)
        file.seek(0)
        frames, extradata, audio_start = _locate(file, times)
        return Encoded(file.getvalue(), self._format, extradata, *self._tags, frames, audio_start, self._worst)

    @property
    def _is_raw(self) -> bool:
        return self._format == self._pixels

    @property
    def _tags(self) -> tuple[int, int]:
        """FFmpeg's numbers for the colours."""
        matrix, full_range = self._colours
        return _COLORSPACES[matrix], FULL_RANGE if full_range else LIMITED_RANGE

    def _add_stream(self, container: OutputContainer) -> VideoStream:
        codec, options, time_base = ("rawvideo", {}, None) if self._is_raw else self._encoder()
        stream = container.add_stream(codec, Fraction(self._job.video.fps).limit_denominator(1001), options)
        assert isinstance(stream, VideoStream)
        context = stream.codec_context
        context.height, context.width = self._size
        context.pix_fmt, context.thread_count = self._pixels, 1
        stream.time_base, context.time_base = _TIME_BASE, time_base or _TIME_BASE
        if self._pixels != "rgb24":
            context.colorspace, context.color_range = self._tags
            context.color_primaries, context.color_trc = self._tags[0], 1  # The muxer writes all three tags or none.
        if self._is_raw:
            context.codec_tag = _RAW_TAGS[self._pixels]
        return stream

    def _packets(
        self, stream: VideoStream, pictures: Iterable[tuple[int, DecodedFrame]], ticks: list[int]
    ) -> Iterator["av.Packet[Any]"]:
        decoder = av.CodecContext.create("rawvideo" if self._is_raw else self._format, "r")
        assert isinstance(decoder, VideoCodecContext)
        decoder.extradata, decoder.thread_count = stream.codec_context.extradata, 1
        sees_times = stream.codec_context.time_base == _TIME_BASE
        waiting: deque[Levels] = deque()

        def checked(frame: av.VideoFrame | None) -> list["av.Packet[Any]"]:
            packets = stream.encode(frame)
            if not self._is_raw:
                for packet in [*packets, None] if frame is None else packets:
                    for decoded in decoder.decode(packet):
                        self._compare(decoded, waiting.popleft())
            elif frame is not None:
                self._compare(frame, waiting.popleft())
            return packets

        for position, (number, picture) in enumerate(pictures):
            frame, expected = self._frame(picture)
            waiting.append(expected)
            frame.pts = ticks[position] if sees_times else position
            frame.colorspace, frame.color_range = self._tags
            if number in self._job.keyframes:
                frame.pict_type = PictureType.I
            yield from checked(frame)
        yield from checked(None)
        assert not waiting

    def _rgb(self, picture: DecodedFrame) -> Levels:
        levels = np.empty((3, *self._job.size), np.uint8)
        self._job.render(picture, levels)
        return levels

    def _measure(self, levels: Levels, expected: Levels) -> None:
        errors = np.subtract(levels, expected, dtype=np.int32).ravel()
        if errors.any():
            self._worst = min(self._worst, 10 * math.log10(255**2 / np.square(errors).mean()))


def _locate(file: io.BytesIO, times: NDArray[np.float64]) -> tuple[NDArray[np.void], bytes, int]:
    """The frame table, the decoder's parameters, and where the audio starts."""
    frames = np.zeros(len(times), FRAME)
    frames["time"] = times
    with av.open(file, "r", format="mov") as container:
        audio_start, number, key = 0, 0, 0
        for packet in container.demux():
            if packet.size and packet.stream.type == "video":
                key = number if packet.is_keyframe else key
                frames[number] = times[number], packet.pos, packet.size, key
                number += 1
            elif packet.size:
                audio_start = audio_start or packet.pos or 0
        assert number == len(times) and (np.diff(frames["start"]) == frames["size"][:-1]).all()
        return frames, container.streams.video[0].codec_context.extradata or b"", audio_start
