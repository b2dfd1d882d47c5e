"""General footage in the codecs of well-known corpora, encoded from the media's `scenes/` or from synthetic scenes."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, cycle, islice
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from PIL import Image

from avfeed._prepare import synthetic
from benchmarks.harness import Corpora

SOUND_RATE = 44100
LONG_GOP, LONG_FPS = 150, 30


def encode(
    path: Path,
    frames: Iterable[av.VideoFrame],
    size: tuple[int, int],
    fps: int,
    codec: str,
    options: dict[str, str],
    *,
    sound: bool = False,
    tag: str | None = None,
) -> None:
    """Write `frames` at this (width, height), with synthetic speech as stereo AAC if `sound`."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, rate=fps, options=options)
        video.width, video.height = size
        if tag:
            video.codec_context.codec_tag = tag
        audio = container.add_stream("aac", rate=SOUND_RATE, layout="stereo") if sound else None
        count = 0
        for frame in frames:
            # A new frame carries none of the source's picture type, pixel aspect and colour tags.
            planes = frame.reformat(*size, "yuv420p", interpolation="BICUBIC").to_ndarray()
            plain = av.VideoFrame.from_ndarray(planes, "yuv420p")
            plain.pts, count = count, count + 1
            container.mux(video.encode(plain))
        container.mux(video.encode())
        if audio:
            speech = synthetic.speech(count / fps, SOUND_RATE)
            samples = av.AudioFrame.from_ndarray(np.stack([speech, speech]), "fltp", "stereo")
            samples.sample_rate, samples.pts = SOUND_RATE, 0
            container.mux(audio.encode(samples) + audio.encode())


def decode(file: Path | BinaryIO) -> Iterator[av.VideoFrame]:
    with av.open(file) as container:
        yield from container.decode(video=0)


def scenes(corpora: Corpora, kind: str) -> list[Path]:
    """Clips of 10 s in H.264 with sound. `kind` is "720p", or "small" for about 340x256."""
    if corpora.media:
        paths = sorted((corpora.media / "scenes").glob(f"{kind}_*.mp4"))
        if not paths:
            raise FileNotFoundError(f"{corpora.media / 'scenes'} holds no {kind}_*.mp4")
        return paths

    def build(folder: Path) -> None:
        size = (1280, 720) if kind == "720p" else (340, 256)
        for seed in range(1 if corpora.quick else 3):
            frames = _panning(size, 72 if corpora.quick else 300, seed)
            encode(folder / f"{seed}.mp4", frames, size, 30, "libx264", _x264(corpora), sound=True)

    return sorted(corpora.once(f"scenes-{kind}", build).iterdir())


def ten_minutes(corpora: Corpora) -> list[Path]:
    """720p with a keyframe every 5 s. The scenes are encoded once, and their packets are repeated."""

    def build(folder: Path) -> None:
        sources = scenes(corpora, "720p")
        frames = islice(chain.from_iterable(map(decode, cycle(sources))), LONG_GOP * (2 * len(sources) - 1))
        options = {**_x264(corpora), "g": str(LONG_GOP), "sc_threshold": "0"}
        encode(folder / "once.mp4", frames, (1280, 720), LONG_FPS, "libx264", options, sound=True)
        _repeat(folder / "once.mp4", folder / "long.mp4", 20 if corpora.quick else 600)

    return [corpora.once("scenes-long", build) / "long.mp4"]


def xvid(corpora: Corpora) -> list[Path]:
    """As UCF101: 7 s of 320x240 at 25 fps, MPEG-4 part 2 tagged XVID in AVI, with a keyframe every 12 frames."""

    def build(folder: Path) -> None:
        for number, source in enumerate(scenes(corpora, "small")):
            frames, options = islice(decode(source), 175), {"g": "12", "b": "600k"}
            encode(folder / f"{number}.avi", frames, (320, 240), 25, "mpeg4", options, tag="XVID")

    return sorted(corpora.once("scenes-xvid", build).iterdir())


def vp9(corpora: Corpora) -> list[Path]:
    """As Something-Something v2: 4 s of 426x240 at 12 fps, VP9 in WebM, with one keyframe."""

    def build(folder: Path) -> None:
        for number, source in enumerate(scenes(corpora, "small")):
            frames, options = islice(decode(source), 0, 96, 2), {"b": "200k", "cpu-used": "4"}
            encode(folder / f"{number}.webm", frames, (426, 240), 12, "libvpx-vp9", options)

    return sorted(corpora.once("scenes-vp9", build).iterdir())


def av1(corpora: Corpora) -> list[Path]:
    """As a camera of LeRobot: 640x480 at 30 fps, AV1 in MP4, with a keyframe every 2 frames."""

    def build(folder: Path) -> None:
        for number, source in enumerate(scenes(corpora, "720p")):
            frames, options = islice(decode(source), 280), {"g": "2", "crf": "30", "preset": "10"}
            encode(folder / f"{number}.mp4", frames, (640, 480), 30, "libsvtav1", options)

    return sorted(corpora.once("scenes-av1", build).iterdir())


def _x264(corpora: Corpora) -> dict[str, str]:
    return {"crf": "23", "preset": "veryfast" if corpora.quick else "medium"}


def _panning(size: tuple[int, int], count: int, seed: int) -> Iterator[av.VideoFrame]:
    """A face before a textured wall that slides by, so that no frame is like its neighbour."""
    width, height = size
    step = width // 300
    coarse = np.random.default_rng(seed).integers(40, 215, (24, 80, 3), np.uint8)
    wall = Image.fromarray(coarse).resize((width + count * step, height), Image.Resampling.BICUBIC)
    for number in range(count):
        picture = wall.crop((number * step, 0, number * step + width, height))
        face = synthetic.face(height // 2, number / 30, number % 10 / 10, seed)
        picture.paste(face, (width // 2 - height // 4, height // 4))
        yield av.VideoFrame.from_image(picture)


def _repeat(source: Path, path: Path, seconds: int) -> None:
    """Write the source's packets again and again, up to `seconds`. Its GOPs must be whole."""
    with av.open(str(source)) as reader, av.open(str(path), "w") as writer:
        timeline = []
        copies = [writer.add_stream_from_template(stream) for stream in reader.streams]
        packets = [packet for packet in reader.demux() if packet.size and packet.pts >= 0]
        for stream, copy in zip(reader.streams, copies, strict=True):
            own = [packet for packet in packets if packet.stream_index == stream.index]
            step = own[0].duration
            for number in range(int(Fraction(seconds) / (step * stream.time_base))):
                turn, place = divmod(number, len(own))
                old, shift = own[place], turn * len(own) * step
                new = av.Packet(bytes(old))
                new.pts, new.dts, new.duration = old.pts + shift, old.dts + shift, step
                new.time_base, new.is_keyframe, new.stream = stream.time_base, old.is_keyframe, copy
                timeline.append(new)
        writer.mux(sorted(timeline, key=lambda packet: packet.dts * packet.time_base))
