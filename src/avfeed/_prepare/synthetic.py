"""Synthetic media for the demo, tests and benchmarks: speech-like audio, and a face whose mouth follows it."""

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image, ImageDraw

_VOWELS = np.array([(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480), (570, 840, 2410)])
_WORDS = ["the", "quick", "river", "sings", "under", "a", "pale", "morning", "sky", "and", "nobody", "listens"]


def speech(seconds: float, rate: int = 16000, seed: int = 0) -> NDArray[np.float32]:
    """Voiced syllables with gliding pitch and vowel formants, between pauses, over faint noise. Mono, [N]."""
    rng = np.random.default_rng(seed)
    out = rng.normal(0, 0.002, round(seconds * rate))
    pitch, start = rng.uniform(95, 220), round(0.05 * rate)
    while start < len(out):
        count = round(rng.uniform(0.12, 0.32) * rate)
        cycles = np.cumsum(np.linspace(pitch * rng.uniform(0.85, 1.2), pitch * rng.uniform(0.85, 1.2), count)) / rate
        source = cycles % 1 - 0.5 + rng.normal(0, 0.03, count)
        hertz = np.fft.rfftfreq(count, 1 / rate)[:, None]
        formants = (1 / (1 + ((hertz - rng.choice(_VOWELS)) / 90) ** 2)).sum(axis=1) + 0.02
        voiced = np.fft.irfft(np.fft.rfft(source) * formants, count) * np.sin(np.linspace(0, np.pi, count))
        voiced *= rng.uniform(0.2, 0.5) / np.abs(voiced).max()
        out[start : start + count] += voiced[: len(out) - start]
        start += count + round(rng.choice([0.01, 0.03, 0.25]) * rate)
    return out.astype(np.float32)


def face(size: int, seconds: float, opening: float, seed: int = 0) -> Image.Image:
    """A cartoon face that sways and blinks with time, its mouth open by 0 to 1."""
    rng = np.random.default_rng(seed)
    wall, skin = rng.integers(40, 150, 3), np.array([240, 190, 150]) * rng.uniform(0.55, 1.0)
    picture = Image.new("RGB", (size, size), tuple(wall.tolist()))
    draw = ImageDraw.Draw(picture)
    x, y = 0.5 + 0.05 * np.sin(1.3 * seconds + seed), 0.5 + 0.02 * np.sin(2.1 * seconds)

    def oval(dx: float, dy: float, width: float, height: float, colour: NDArray[np.number] | list[int]) -> None:
        box = np.array([x + dx - width, y + dy - height, x + dx + width, y + dy + height]) * size
        draw.ellipse(box.tolist(), fill=tuple(int(level) for level in colour))

    oval(0, 0.62, 0.46, 0.3, wall[::-1] + 60)
    oval(0, -0.09, 0.33, 0.33, rng.integers(20, 110, 3))
    oval(0, 0.02, 0.29, 0.35, skin)
    oval(0, 0.05, 0.03, 0.045, skin * 0.85)
    lid = 0.15 if (seconds + seed) % 2.5 < 0.12 else 1.0
    for side in (-0.12, 0.12):
        oval(side, -0.07, 0.055, 0.035 * lid, [250, 250, 250])
        oval(side, -0.07, 0.022, 0.026 * lid, [35, 30, 30])
    oval(0, 0.2, 0.11 - 0.02 * opening, 0.018 + 0.07 * opening, [175, 60, 70])
    oval(0, 0.2, 0.09 - 0.02 * opening, 0.003 + 0.06 * opening, [60, 15, 25])
    return picture


def write_face_clip(
    path: str | Path,
    *,
    seconds: float = 3.0,
    size: int = 128,
    fps: int | Fraction = 25,
    seed: int = 0,
    sample_rate: int | None = 16000,
    gop: int = 250,
) -> None:
    """Write H.264 with B-frames, and AAC unless `sample_rate` is None. The mouth follows the loudness."""
    rate = sample_rate or 16000
    sound = speech(seconds, rate, seed)
    with open(path, "wb") as file, av.open(file, "w", format="mp4") as container:
        options = {"crf": "18", "preset": "faster", "g": str(gop), "threads": "1"}
        video = container.add_stream("libx264", rate=fps, options=options)
        video.codec_context.width = video.codec_context.height = size
        audio = container.add_stream("aac", rate=rate, layout="mono") if sample_rate else None
        for number, heard in enumerate(np.array_split(sound, round(seconds * fps))):
            picture = face(size, float(number / fps), min(float(heard.std()) * 7, 1.0), seed)
            frame = av.VideoFrame.from_ndarray(np.asarray(picture), format="rgb24")
            frame.pts = number
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            samples = av.AudioFrame.from_ndarray(sound[None], format="fltp", layout="mono")
            samples.sample_rate, samples.pts = rate, 0
            container.mux(audio.encode(samples) + audio.encode())


def write_faces(folder: Path, count: int, *, seconds: float = 3.0, size: int = 128) -> Path:
    """Fill a folder with face clips of `seconds` or a little more."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        write_face_clip(folder / f"{number:03d}.mp4", seconds=seconds + number % 3 * 0.4, size=size, seed=number)
    return folder


def write_speech(folder: Path, count: int, *, shortest: float = 1.0, longest: float = 4.0) -> Path:
    """Fill a folder with 16 kHz WAV files, listed in `train.tsv` and, with made-up text, in `train.jsonl`."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    table, lines = [str(folder.absolute())], []
    for number in range(count):
        name, sound = f"{number:03d}.wav", speech(rng.uniform(shortest, longest), seed=number)
        soundfile.write(folder / name, sound, 16000, "PCM_16")
        table.append(f"{name}\t{len(sound)}")
        lines.append(json.dumps({"path": name, "text": " ".join(rng.choice(_WORDS, 1 + len(sound) // 8000))}))
    (folder / "train.tsv").write_text("\n".join(table) + "\n", encoding="utf-8")
    (folder / "train.jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder


def write_rooms(folder: Path, count: int) -> Path:
    """Fill a folder with 16 kHz impulse responses of 0.5 to 1 s: a delay, a peak, and a tail that falls by 60 dB."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    for number, size in enumerate(np.linspace(8000, 16000, count).astype(int)):
        response = rng.normal(0, 0.05, size) * np.logspace(0, -3, size)
        delay = rng.integers(20, 200)
        response[:delay], response[delay] = 0, 0.9
        soundfile.write(folder / f"{number:03d}.wav", response, 16000, "PCM_16")
    return folder


def write_noises(folder: Path, count: int, *, seconds: float = 4.0) -> Path:
    """Fill a folder with 16 kHz noises, from white to nearly brown."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, size = np.random.default_rng(2), round(seconds * 16000)
    hertz = np.fft.rfftfreq(size, 1 / 16000)
    for number, tilt in enumerate(np.linspace(0, 0.9, count)):
        noise = np.fft.irfft(np.fft.rfft(rng.normal(size=size)) / (200 + hertz) ** tilt, size)
        soundfile.write(folder / f"{number:03d}.wav", 0.1 * noise / noise.std(), 16000, "PCM_16")
    return folder


def write_frame_folders(folder: Path, count: int, *, frames: int = 24, size: int = 64) -> Path:
    """Fill a folder with one folder of JPEG frames per video."""
    for number in range(count):
        (video := folder / f"{number:03d}").mkdir(parents=True, exist_ok=True)
        for index in range(frames):
            face(size, index / 8, abs(np.sin(index / 2)), number).save(video / f"{index:04d}.jpg")
    return folder
