"""Speech in the forms that large corpora come in, and the rooms and noises to augment it with."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.harness.corpora import SAMPLE_RATE, Corpora


@dataclass(frozen=True)
class Encoding:
    """How a corpus is stored."""

    name: str
    suffix: str
    rate: int
    channels: int = 1
    codec: str | None = None  # FFmpeg's encoder; None for 16 bits without loss
    options: Mapping[str, str] = field(default_factory=dict)
    opus_configs: range | None = None  # the mode that packets must have, by table 2 of RFC 6716


FLAC = Encoding("flac", ".flac", 16000)
STEREO_FLAC = Encoding("stereo-flac", ".flac", 44100, 2)
WAV = Encoding("wav", ".wav", 24000)
MP3 = Encoding("mp3", ".mp3", 48000, 1, "libmp3lame", {"b": "64k"})
AAC = Encoding("aac", ".m4a", 44100, 2, "aac", {"b": "128k", "aac_coder": "fast"})
SILK = Encoding("silk", ".opus", 16000, 1, "libopus", {"b": "32k", "application": "voip"}, range(12))
HYBRID = Encoding("hybrid", ".opus", 48000, 1, "libopus", {"b": "28k", "application": "voip"}, range(12, 16))


def clips(corpora: Corpora, encoding: Encoding) -> Path:
    """A folder of clips of 5 to 7 s, which `train.jsonl` lists. `rooms/` and `noises/` lie beside the folder."""
    import soundfile

    from avfeed._prepare import synthetic

    def build(folder: Path) -> None:
        rng = np.random.default_rng(0)
        speech = corpora.speech_source() / 32768
        # Encoding is slow, so most files are copies.
        distinct, count = (8, 48) if corpora.quick else (48, 480)
        paths = [folder / f"{number:04}{encoding.suffix}" for number in range(count)]
        sizes = rng.integers(5 * SAMPLE_RATE, 7 * SAMPLE_RATE, distinct)
        lengths = []
        for path, size in zip(paths, sizes, strict=False):
            sound = _record(speech, size, encoding, rng)
            _write(path, sound, encoding)
            # An MP3 may come out a few samples longer than it went in.
            lengths.append(soundfile.info(path).frames if encoding is MP3 else sound.shape[1])
        for number in range(distinct, count):
            shutil.copyfile(paths[number % distinct], paths[number])
        if encoding.opus_configs:
            _require_mode(paths[:distinct], encoding)
        rows = (
            {"path": str(path), "duration": lengths[number % distinct] / encoding.rate}
            for number, path in enumerate(paths)
        )
        (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    corpora.once("rooms", lambda folder: synthetic.write_rooms(folder, 12))
    corpora.once("noises", lambda folder: synthetic.write_noises(folder, 4, seconds=15))
    return corpora.once(f"clips-{encoding.name}", build)


@cache
def listed(folder: Path) -> tuple[list[str], list[float]]:
    """The paths of a corpus's clips, and their lengths in seconds."""
    rows = [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]
    return [row["path"] for row in rows], [row["duration"] for row in rows]


def beside(folder: Path, name: str) -> list[Path]:
    """The 16 kHz WAV files of "rooms" or "noises"."""
    return sorted(folder.with_name(name).iterdir())


def _record(speech: np.ndarray, size: int, encoding: Encoding, rng: np.random.Generator) -> np.ndarray:
    """[channels, N] at the encoding's rate. In stereo, two microphones hear two talkers at other levels and delays."""
    import soxr

    near, far = (np.take(speech, rng.integers(len(speech)) + np.arange(size), mode="wrap") for _ in range(2))
    if encoding.channels == 2:
        sound = np.stack([0.7 * near + 0.1 * far, 0.5 * np.roll(near, 1) + 0.25 * np.roll(far, -5)])
    else:
        sound = 0.8 * near[None]
    if encoding.rate == SAMPLE_RATE:
        return sound
    sound = soxr.resample(sound.T, SAMPLE_RATE, encoding.rate).T
    # The source has nothing above 8 kHz. Hiss that follows its loudness gives codecs and resamplers work there.
    hertz = np.fft.rfftfreq(sound.shape[1], 1 / encoding.rate)
    slope = np.where(hertz > 7600, (7600 / np.maximum(hertz, 1)) ** 2, 0)
    hiss = np.fft.irfft(np.fft.rfft(rng.normal(size=sound.shape)) * slope, sound.shape[1])
    loudness = np.convolve(np.abs(near), np.full(160, 1 / 160), "same")
    return sound + 0.1 * hiss * np.interp(np.linspace(0, size, sound.shape[1]), np.arange(size), loudness)


def _write(path: Path, sound: np.ndarray, encoding: Encoding) -> None:
    import av
    import soundfile

    if encoding.codec is None:
        soundfile.write(path, sound.T, encoding.rate, "PCM_16")
        return
    layout = "stereo" if encoding.channels == 2 else "mono"
    with av.open(path, "w") as container:
        stream = container.add_stream(encoding.codec, encoding.rate, dict(encoding.options), layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(sound, np.float32), format="fltp", layout=layout)
        frame.sample_rate, frame.pts = encoding.rate, 0
        container.mux(stream.encode(frame) + stream.encode())


def _require_mode(paths: list[Path], encoding: Encoding) -> None:
    """libopus picks the mode itself. The top five bits of a packet's first byte say which."""
    import av

    configs = []
    for path in paths:
        with av.open(path) as container:
            configs += [bytes(packet)[0] >> 3 for packet in container.demux() if packet.size]
    share = np.isin(configs, encoding.opus_configs).mean()
    if share < 0.95:
        raise OSError(f"this libopus wrote only {share:.0%} of the packets in {encoding.name} mode")
