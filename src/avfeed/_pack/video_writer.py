"""Writes a video as a small QuickTime file that is fast to decode, and compares each frame with its source."""

import io
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import OutputContainer
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream
from numpy.typing import NDArray

from avfeed._media.video.files import VideoFile
from avfeed._media.video.picture import MATRIX_OF_TAG, Picture, Yuv420
from avfeed._ops.pixels import Levels, rgb_to_yuv
from avfeed._pack.audio import codec_name
from avfeed._pack.video_reader import FRAME

GOP = 8  # frames from one keyframe to the next
MIN_PSNR = 40.0

_TICKS = 120_000  # a second: whole for all usual frame rates
_LIMITED, _FULL = 1, 2
_COLORSPACES = {matrix: number for number, matrix in MATRIX_OF_TAG.items()}
_X264 = {
    "preset": "veryfast",
    "tune": "fastdecode",
    # One set of parameters for all files lets a reader keep its decoder; the bytes must not depend on the processor.
    "x264-params": f"keyint={GOP}:scenecut=0:bframes=0:ref=1:threads=1:stitchable=1:cpu-independent=1:aq-mode=0",
}

Render = Callable[[Picture, Levels], None]
"""Writes a picture into planes as the recipe would."""


class Form(NamedTuple):
    """A way to store frames: H.264 at a rate factor, or raw."""

    pixels: str
    crf: int | None = None


# Each list goes from the smallest to one that always passes. Sharp colour edges need chroma at full size.
LOSSY = (*(Form("yuv420p", crf) for crf in (18, 15, 12, 8)), Form("yuv444p", 12), Form("yuv444p", 6), Form("rgb24"))
LOSSLESS = (Form("yuv420p"), Form("rgb24"))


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
    psnr: float  # of the worst frame, in RGB


class _NotGoodEnough(Exception):
    pass


def encode(
    video: VideoFile, size: tuple[int, int], render: Render, audio: NDArray[Any] | None, rate: int, *, lossless: bool
) -> Encoded:
    """Store a video at `size` in the first form that keeps every frame exact, or above `MIN_PSNR`."""
    *forms, last = LOSSLESS if lossless else LOSSY
    for form in forms:
        if form.pixels != "yuv420p" or not (size[0] | size[1]) & 1:
            try:
                return _Attempt(video, size, render, form).run(audio, rate)
            except _NotGoodEnough:
                continue
    return _Attempt(video, size, render, last).run(audio, rate)


class _Attempt:
    def __init__(self, video: VideoFile, size: tuple[int, int], render: Render, form: Form) -> None:
        self._video, self._size, self._render, self._form = video, size, render, form
        self._info = replace(video.info, stored=size, shown=size, turn=(False, False, False))
        self._colours = "bt601", False
        self._expected: deque[Levels] = deque()
        self._worst = math.inf

    def run(self, audio: NDArray[Any] | None, rate: int) -> Encoded:
        for _, picture in self._video.decode([0]):
            # QuickTime has no tag for the range of raw frames.
            if (yuv := self._as_stored(picture)) and (self._form.crf or not yuv.full_range):
                self._colours = yuv.matrix, yuv.full_range
        colorspace, color_range = _COLORSPACES[self._colours[0]], _FULL if self._colours[1] else _LIMITED
        ticks = np.rint(np.append(self._video.times, self._video.duration) * _TICKS).astype(np.int64)
        steps = np.arange(len(ticks))
        ticks = (np.maximum.accumulate(ticks - steps) + steps).tolist()  # no two alike
        file = io.BytesIO()
        # Without this leniency the muxer drops the tag that names raw 4:2:0.
        with av.open(file, "w", format="mov", options={"strict": "experimental"}) as container:
            audio_stream = None if audio is None else container.add_stream(codec_name(audio), rate=rate, layout="mono")
            stream = self._add_stream(container, colorspace, color_range)
            container.start_encoding()
            if isinstance(audio_stream, av.AudioStream) and audio is not None:
                samples = av.AudioFrame.from_ndarray(audio[None], audio_stream.format.name, "mono")
                samples.sample_rate, samples.pts = rate, 0
                container.mux(audio_stream.encode(samples))
            for number, packet in enumerate(self._packets(stream, ticks, colorspace, color_range)):
                packet.duration = ticks[number + 1] - ticks[number]
                container.mux(packet)
        file.seek(0)
        frames, extradata, audio_start = _locate(file, self._video.times)
        stored = "h264" if self._form.crf else self._form.pixels
        return Encoded(file.getvalue(), stored, extradata, colorspace, color_range, frames, audio_start, self._worst)

    def _add_stream(self, container: OutputContainer, colorspace: int, color_range: int) -> VideoStream:
        pixels, crf = self._form
        codec, options = ("libx264", {**_X264, "crf": str(crf)}) if crf else ("rawvideo", {})
        stream = container.add_stream(codec, Fraction(self._video.fps).limit_denominator(1001), options)
        assert isinstance(stream, VideoStream)
        context = stream.codec_context
        context.height, context.width = self._size
        context.pix_fmt, context.thread_count = pixels, 1
        stream.time_base = context.time_base = Fraction(1, _TICKS)
        if pixels != "rgb24":
            context.colorspace, context.color_range = colorspace, color_range
            context.color_primaries, context.color_trc = colorspace, 1  # The muxer writes all three tags or none.
        if not crf:
            context.codec_tag = "raw " if pixels == "rgb24" else "I420"
        return stream

    def _packets(
        self, stream: VideoStream, ticks: list[int], colorspace: int, color_range: int
    ) -> Iterator["av.Packet[Any]"]:
        """Encode every frame, and check each one as soon as it comes back."""
        decoder = av.CodecContext.create("h264", "r")
        assert isinstance(decoder, VideoCodecContext)
        decoder.extradata, decoder.thread_count = stream.codec_context.extradata, 1

        def checked(frame: av.VideoFrame | None) -> list["av.Packet[Any]"]:
            packets = stream.encode(frame)
            if self._form.crf:
                for packet in [*packets, None] if frame is None else packets:
                    for decoded in decoder.decode(packet):
                        self._check(decoded)
            elif frame is not None:
                self._check(frame)
            return packets

        for number, picture in self._video.decode(np.arange(len(self._video))):
            self._expected.append(self._levels(picture))
            frame = self._frame(picture, self._expected[-1])
            frame.pts, frame.colorspace, frame.color_range = ticks[number], colorspace, color_range
            yield from checked(frame)
        yield from checked(None)
        assert not self._expected

    def _as_stored(self, picture: Picture) -> Yuv420 | None:
        """The picture's own planes, if they can be kept."""
        yuv = picture.planes() if self._form.pixels == "yuv420p" and picture.plain else None
        return yuv if yuv is not None and yuv.y.shape == self._size else None

    def _frame(self, picture: Picture, levels: Levels) -> av.VideoFrame:
        pixels = self._form.pixels
        if pixels == "rgb24":
            return av.VideoFrame.from_ndarray(levels.transpose(1, 2, 0).copy(), pixels)
        if pixels == "yuv444p":
            return av.VideoFrame.from_ndarray(np.stack(rgb_to_yuv(levels, halved=False)), pixels)
        yuv = self._as_stored(picture)
        planes = yuv[:3] if yuv and yuv[3:] == self._colours else rgb_to_yuv(levels, halved=True)
        return av.VideoFrame.from_ndarray(np.concatenate(planes, axis=None).reshape(-1, self._size[1]), pixels)

    def _levels(self, picture: Picture) -> Levels:
        levels = np.empty((3, *self._size), np.uint8)
        self._render(picture, levels)
        return levels

    def _check(self, frame: av.VideoFrame) -> None:
        levels = self._levels(Picture(frame, self._info, self._video.address))
        errors = np.subtract(levels, self._expected.popleft(), dtype=np.int32).ravel()
        if errors.any():
            self._worst = min(self._worst, 10 * math.log10(255**2 / np.square(errors).mean()))
            if self._worst <= MIN_PSNR or not self._form.crf:
                raise _NotGoodEnough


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
