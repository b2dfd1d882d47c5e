"""Turns arrays into small files that browsers show and play, as `data:` URLs."""

import io
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from avfeed._ops.resample import resample
from avfeed._report.preview.markup import data_url

_CLIP_SIDE = 320
_RATES = 16000, 22050, 24000, 32000, 44100, 48000  # those that both AAC and MP3 take
_BT601 = 6  # FFmpeg's number for the matrix that its conversion from RGB uses
# From night blue to pale yellow, ever lighter, so that it reads without colour too.
_HEAT = np.array([(12, 14, 38), (58, 36, 118), (152, 48, 128), (230, 92, 78), (252, 172, 84), (253, 246, 196)])


class Audio(NamedTuple):
    samples: NDArray[Any]  # mono, of any scale
    rate: int


def as_picture(planes: NDArray[Any], black: Any, white: Any) -> Image.Image:
    """RGB from [C, H, W] of one to four channels. What is transparent shows a chequerboard.

    `black` and `white` are numbers, or [C, 1, 1].
    """
    levels = np.nan_to_num((planes.astype(np.float32).clip(black, white) - black) * (255 / (white - black)))
    if len(levels) in (2, 4):
        down, across = np.indices(levels.shape[1:]) // max(max(levels.shape[1:]) // 16, 1)
        opacity = levels[-1] / 255
        levels = levels[:-1] * opacity + (170 + 50 * ((down + across) % 2)) * (1 - opacity)
    return Image.fromarray(np.broadcast_to(levels, (3, *levels.shape[1:])).round().astype(np.uint8).transpose(1, 2, 0))


def picture_url(picture: Image.Image, side: int) -> str:
    """The image, no larger than `side`. A small one loses nothing."""
    picture, file = picture.copy(), io.BytesIO()
    picture.thumbnail((side, side))
    kind = "png" if max(picture.size) <= 48 else "jpeg"
    picture.save(file, kind, quality=85 if max(picture.size) > 100 else 95)
    return data_url(f"image/{kind}", file.getvalue())


def heatmap_url(values: NDArray[Any], low: float, high: float) -> str:
    """A PNG of [rows, columns], coloured from `low` to `high`. Beyond a screen's worth, some are skipped."""
    values = values[:: -(-len(values) // 256), :: -(-values.shape[1] // 1200)].astype(np.float64)
    shades = (np.nan_to_num(values, nan=low).clip(low, high) - low) * (63 / (high - low or 1))
    picture, file = Image.fromarray(shades.round().astype(np.uint8)), io.BytesIO()
    colours = [np.interp(np.arange(64), np.linspace(0, 63, len(_HEAT)), channel) for channel in _HEAT.T]
    picture.putpalette(np.stack(colours, axis=1).astype(np.uint8).tobytes())
    picture.save(file, "png")
    return data_url("image/png", file.getvalue())


def clip_url(pictures: list[Image.Image], ticks: Sequence[int], fps: float, audio: Audio | None) -> str:
    """H.264 and AAC in one MP4, so that the browser keeps them in sync. `ticks` are the frames' PTS, in 1 / `fps`."""
    longer = max(pictures[0].size)
    scale = _CLIP_SIDE // longer or _CLIP_SIDE / longer
    width, height = (max(round(side * scale / 2), 1) * 2 for side in pictures[0].size)
    method = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BICUBIC
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        options = {"crf": "21", "preset": "veryfast", "bf": "0", "threads": "1"}
        video = container.add_stream("libx264", rate=Fraction(fps).limit_denominator(1001), options=options)
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.colorspace = width, height, _BT601
        packets = _audio_packets(container, "aac", audio) if audio else []
        for tick, picture in zip(ticks, pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(np.asarray(picture.resize((width, height), method)), format="rgb24")
            frame.pts = tick
            packets += video.encode(frame)
        container.mux(packets + video.encode())
    return data_url("video/mp4", file.getvalue())


def audio_url(audio: Audio) -> str:
    file = io.BytesIO()
    with av.open(file, "w", format="mp3") as container:
        container.mux(_audio_packets(container, "libmp3lame", audio))
    return data_url("audio/mpeg", file.getvalue())


def _audio_packets(container: Any, codec: str, audio: Audio) -> list[Any]:
    samples = np.nan_to_num(audio.samples.astype(np.float32), posinf=0, neginf=0)
    samples /= max(float(np.abs(samples).max()), 1.0)  # normalised and integer audio would clip
    rate = next((rate for rate in _RATES if rate >= audio.rate), _RATES[-1])
    if rate != audio.rate:
        samples = resample(samples, audio.rate, rate)
    stream = container.add_stream(codec, rate=rate, layout="mono")
    stream.codec_context.bit_rate = 40_000 if rate <= 24000 else 64_000
    frame = av.AudioFrame.from_ndarray(np.pad(samples, (0, len(samples) == 0))[None], format="fltp", layout="mono")
    frame.sample_rate, frame.pts = rate, 0
    return [*stream.encode(frame), *stream.encode()]
